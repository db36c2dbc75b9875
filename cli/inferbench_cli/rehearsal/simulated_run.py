"""Rehearses any manifest for `inferbench run --simulate`, with the simulator as its engine and on a virtual clock."""

import contextlib
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from inferbench_cli.inputs import Machine, localize
from inferbench_cli.local.benchmark_run import LocalRun
from inferbench_cli.local.local_gpus import LocalGpus
from inferbench_cli.local.metering import LocalMeter
from inferbench_cli.rehearsal import stand_in
from inferbench_cli.rehearsal.virtual_deployment import VirtualDeployment, VirtualReplica
from inferbench_cli.rehearsal.virtual_load import LoadPlayer
from inferbench_core.deployment import launch
from inferbench_core.deployment.topology import ROUTER, Place, list_places, replica_role
from inferbench_core.engines.adapters import ADAPTERS
from inferbench_core.failures import engine_log
from inferbench_core.failures.errors import RunError, failure_of
from inferbench_core.manifest import Benchmark
from inferbench_core.measurement.protocol import Assignment, Target
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.samples import Telemetry
from inferbench_core.planning.points import max_measurements, resolve
from inferbench_core.runs import spending
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.benchmark_status import Environment, Failure
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import FailureReason, ProgressReason
from inferbench_loadgen.generator import Generator, OtherPods, pacing_config
from inferbench_loadgen.points.load_split import Traffic, split_load
from inferbench_loadgen.points.recorder import Recorder
from inferbench_loadgen.points.requests import RequestEncoder
from inferbench_loadgen.timing.worker_messages import Address
from inferbench_simulator import command, protocol, sizing

TOKENIZER = "the simulator's"


class Rehearsal(LocalRun):
    """A local run that starts no process and uses no artifacts. The results are computed from the spec as written."""

    def __init__(self, benchmark: Benchmark, machine: Machine, output: Path) -> None:
        simulated = stand_in.replace_engine(benchmark.spec)
        super().__init__(Benchmark(benchmark.resource, stand_in.drop_router(simulated)), machine, output)
        self._simulator_spec, paths = localize(resolve(simulated), *machine)
        self.spec = stand_in.drop_remote_storage(resolve(benchmark.spec))
        self.generator = self._virtual = VirtualGenerator(benchmark.name, self._simulator_spec, paths, self.spec)
        self._meter = LocalMeter(self.spec, output, self._read_clock)
        self._began_at, self._startup_s = datetime.now(UTC), 0.0
        unused = stand_in.list_unused_fields(self.spec)
        self.gpus = LocalGpus(
            [], Environment(simulated=True, gpu_count=self.spec.gpu_count or None, unused_fields=unused)
        )

    async def _measure(self, stack: contextlib.AsyncExitStack) -> Failure | None:
        self._report(Activity("Starting", ProgressReason.LOADING_MODEL, "Sizing the model."))
        stack.enter_context(self._meter.hold())
        self._startup_s = min(spending.assume_startup_seconds(self.spec), self._meter.seconds_left())
        if failure := self._meter.find_spent_budget():
            return failure
        if failure := stand_in.predict_failure(self.spec):
            return failure
        leaders = [place for place in list_places(self._simulator_spec) if place != ROUTER and not place.is_worker]
        replicas = []
        for place in leaders:
            try:
                flags = self._read_flags(place)
                settings = command.build_settings(flags)
            except sizing.StartError as error:
                name = "simulator" if len(leaders) == 1 else f"simulated replica {place.name}"
                return engine_log.diagnose(engine_log.redact_log([str(error)]), f"The {name} did not start")
            except click.UsageError as error:
                hint = "Correct engine.prefill.args." if place.role == "prefill" else "Correct engine.args."
                return Failure(reason=FailureReason.BAD_ARGUMENT, message=error.format_message(), hint=hint)
            replicas.append(VirtualReplica(place.name, replica_role(self.spec, place), settings))
        self._record_sizes(replicas)
        serving = command.build_serving(flags, settings)._replace(
            model=self.spec.model.name,
            max_model_len=min(each.settings.max_model_len for each in replicas),
            serves_any_model=self.spec.endpoint is not None,
        )
        router = self.spec.engine.router if self.spec.engine else None
        deployment, now_ns = VirtualDeployment(serving, replicas, router, self.spec.seed), time.time_ns() // 1000 * 1000
        lifetime_s = min(seconds(self.spec.timeout), self._meter.seconds_left())
        self._virtual.play_on(LoadPlayer(deployment, now_ns, round(lifetime_s * 1e9)))
        try:
            return await self._measure_points(Target(url="the simulator"))
        except RunError as error:
            return failure_of(error)

    def _read_clock(self) -> datetime:
        """Return the time that a real run would have reached, after the assumed start-up and the load so far."""
        return self._began_at + timedelta(seconds=self._startup_s + self._virtual.played_s)

    def _read_flags(self, place: Place) -> dict[str, Any]:
        """Parse the command that would start the simulator at this place, and record that of a role's first replica."""
        started = launch.build_command(self._simulator_spec, "127.0.0.1", 0, "", place=place)
        if place.replica == 0:
            field = "prefill_command" if place.role == "prefill" else "command"
            self.status = self.status.replace(environment=self.status.environment.replace(**{field: str(started)}))
        return command.engine.make_context("engine", started.arguments()).params

    def _record_sizes(self, replicas: Sequence[VirtualReplica]) -> None:
        environment, first = self.status.environment, replicas[0].settings
        if not any(each.settings.card for each in replicas):
            environment = environment.replace(unused_fields=[*environment.unused_fields, *stand_in.SIZING_FIELDS])
        lines = sizing.build_start_lines(first)
        environment = engine_log.update_environment(environment, ADAPTERS["simulator"].log, lines)
        self.status = self.status.replace(environment=environment)

    def _report(self, activity: Activity) -> None:
        """Update only the progress, as computing and saving results after each point would outlast the point."""
        progress = f"{len(self._measurements)}/{max_measurements(self.spec, self._measurements)}"
        self.status = self.status.replace(message=activity.message, progress=progress)


class VirtualGenerator(Generator):
    """A load generator that sends through a `LoadPlayer`. It checks no answers, as the simulator's have no meaning."""

    player: LoadPlayer

    def __init__(self, benchmark: str, simulator_spec: Spec, paths: Mapping[str, str], real_spec: Spec) -> None:
        super().__init__(benchmark, simulator_spec, paths)
        self._real_spec, self._first_ns, self.played_s = real_spec, 0, 0.0

    def play_on(self, player: LoadPlayer) -> None:
        self.player, self._first_ns = player, player.now_ns

    def traffic(self, scenario: Scenario, assignment: Assignment) -> Traffic:
        """Ask for the models that the real run would, since an endpoint is sent any model that a log names."""
        return super().traffic(scenario, assignment)._replace(encoder=RequestEncoder(self._real_spec, scenario))

    async def bind(self, target: Target) -> None:
        self.read_inputs().use_tokenizer(lambda text: len(protocol.TOKEN.findall(text)))

    async def measure(self, assignment: Assignment, others: OtherPods | None = None) -> Measurement:
        scenario = self.spec.scenario(assignment.point.scenario)
        addresses = self.player.deployment.addresses
        config = replace(pacing_config(scenario), addresses=[Address(name, 0) for name in addresses])
        (lane,) = split_load(self.traffic(scenario, assignment), config, cores=1)
        recorder = Recorder(assignment.point, scenario)
        try:
            recorder.add(await self.player.play(lane))
        except TimeoutError:
            message = f"In simulated time, the run did not end within {self.spec.timeout}."
            raise RunError(FailureReason.TIMEOUT, message, "Raise timeout, and run again.") from None
        finally:
            self.played_s = (self.player.now_ns - self._first_ns) / 1e9
        found = recorder.finish(assignment.slo_of)
        start_at_ns = recorder.bounds_ns()[0] + 1000 * found.lead_us
        sensed = self.player.sensors.telemetry(start_at_ns, start_at_ns + 1000 * found.window_us)
        sent = {name: self.player.sent_by_address[number] for number, name in enumerate(addresses)}
        return found.replace(
            attempt=assignment.attempt,
            simulated=True,
            requests_by_address=sent if len(sent) > 1 else {},
            tokenizer=TOKENIZER,
            unsent=self.read_inputs().notes[scenario.name],
            client=found.client.replace(clock="virtual"),
            telemetry=Telemetry() if self.spec.telemetry.source == "none" else sensed,
        )
