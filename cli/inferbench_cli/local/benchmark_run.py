"""Runs one benchmark on this machine.

It follows the same life cycle as the operator, with a process in place of each pod and a folder in place of
ConfigMaps.
"""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable, Coroutine, Sequence
from pathlib import Path

from inferbench_cli.inputs import BadInputError, Machine, list_unused_fields, localize, stored_at
from inferbench_cli.local import local_gpus, processes, resuming, same_setup
from inferbench_cli.local.metering import LocalMeter
from inferbench_cli.local.resuming import now
from inferbench_cli.local.server_process import ServerProcess
from inferbench_core.comparison.baseline import Reference
from inferbench_core.deployment.topology import Deployment
from inferbench_core.failures.errors import RunError, describe, failure_of
from inferbench_core.manifest import Benchmark
from inferbench_core.measurement.circumstances import add_environment, list_environments, merge_environments
from inferbench_core.measurement.protocol import Assignment, Target
from inferbench_core.measurement.records import Measurement
from inferbench_core.planning.points import next_point, resolve
from inferbench_core.planning.warmups import shorten_warmup
from inferbench_core.runs import growth, lifecycle, verdict
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Loadgen
from inferbench_core.status.benchmark_status import Environment, Failure, Status, StoredArtifacts
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import FailureReason, ProgressReason
from inferbench_loadgen.generator import Generator
from inferbench_loadgen.threads import run_in_thread
from inferbench_storage import archive, artifact_paths, results_folder
from inferbench_storage.folder import folder_at

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class LocalRun:
    """Continues the run that a results folder holds. `resuming.start_over` puts a new run there first."""

    def __init__(self, benchmark: Benchmark, machine: Machine, output: Path) -> None:
        """Check the benchmark without writing anything. Raise BadInputError if the run could not start."""
        self._output = output
        self._benchmark, self._machine, self._folder = benchmark, machine, folder_at(output)
        self.name, self.spec = benchmark.name, resolve(benchmark.spec)
        local, paths = localize(self.spec, *machine)
        if local.engine:
            processes.check(local)
        resuming.locate_baseline(output, benchmark, machine)
        self._locate_artifacts(local.artifacts_url or "")
        self.generator = Generator(benchmark.name, local.replace(loadgen=Loadgen()), paths)  # It is never several pods.
        gpus = local_gpus.find(local)
        self._gpu_variables = local_gpus.choose_variables(local, gpus)
        unused = list_unused_fields(benchmark.spec, has_known_gpu=bool(gpus.indices))
        self.gpus = gpus._replace(environment=gpus.environment.replace(unused_fields=unused))
        self.other_cells: Sequence[same_setup.MeasuredCell] = []
        self.status, self._meter = Status(), LocalMeter(self.spec, output)
        self.interruption: Failure | None = None  # set even if the signal came after the last point
        self.on_change: Callable[[LocalRun], None] = lambda run: None
        self._measurements: list[Measurement] = []
        self._earlier_environments: list[Environment] = []
        self._began_s = time.monotonic()

    def read_inputs(self) -> None:
        try:
            self.generator.read_inputs()
        except RunError as error:
            raise BadInputError("\n".join(filter(None, [error.failure.message, error.failure.hint]))) from None

    def describe_machine(self) -> Environment:
        """Return what is known of the environment before an engine starts. Call `read_inputs` first."""
        return merge_environments(self.gpus.environment, self.generator.describe_environment())

    def check_can_resume(self) -> None:
        """Raise BadInputError if the folder's points were measured on another GPU or with other data."""
        earlier = same_setup.read_environments(self._output, self.spec)
        same_setup.check_same_gpu(self._output, earlier, self.gpus.environment)
        self.read_inputs()
        same_setup.check_unchanged(self._output, earlier, self.describe_machine())

    async def run(self) -> Status:
        """Measure the remaining points. However this ends, the finished points are stored and the engine is stopped.

        Raise BadInputError, and put the folder's status back, if the engine is not the one that measured the others.
        """
        stored = resuming.read_run(self._output)
        assert stored
        self._begin(stored.status)
        baseline = await run_in_thread(resuming.load_baseline, self._output, self._benchmark, self._machine)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self.generator.close)
            failure = None
            point = next_point(self.spec, self._measurements)  # a run with all its points needs no engine
            if point and not (failure := self._meter.check_budget(point, must_start=True)):
                try:
                    failure = await _first_of(self._measure(stack), self._wait_for_timeout(), self._wait_for_signal())
                except BadInputError:
                    await stack.aclose()
                    earlier = self._meter.record_spend(stored.status, self._measurements)
                    results_folder.write_result(self._folder, stored.benchmark.resource, earlier)
                    raise
                if failure and not resuming.is_halted(failure):  # the guard's deadline would look like a crash
                    failure = self._meter.find_spent_budget() or failure
        self.status = self._meter.record_spend(self.status, self._measurements)
        await self._finish(failure, baseline)
        return self.status

    def _begin(self, status: Status) -> None:
        assert status.run
        self._measurements = resuming.read_measurements(self._output, self.spec)
        run = lifecycle.reopen(status, now(), bool(self._measurements))
        self._meter.take_up(run)
        self._began_s = time.monotonic()
        fallback = run.earlier_environment or status.environment
        if not all(each.environment for each in self._measurements):
            run = run.replace(earlier_environment=fallback)
        self._earlier_environments = list_environments(self._measurements, fallback)
        planned = artifact_paths.planned(
            self.spec, artifact_paths.folders_of(self._benchmark.resource["metadata"]), run
        )
        self.status = status.replace(run=run, failure=None, environment=self.gpus.environment, artifacts=planned)

    def _locate_artifacts(self, url: str) -> str:
        return stored_at("spec.artifacts.url", url, self._machine.volumes)

    async def _finish(self, failure: Failure | None, baseline: Reference | None) -> None:
        """Write the tables, the artifacts and then the final status.

        The status comes last, so that a run whose disk fills up or that is killed here can be resumed.
        """

        def judge(stored: StoredArtifacts | None) -> Status:
            status = self.status.replace(artifacts=stored)
            return verdict.finish_run(status, self.spec, self._measurements, failure, now(), baseline)

        results_folder.write_tables(self._folder, self._measurements)
        if not (planned := self.status.artifacts) or resuming.is_halted(failure):
            return self._save(judge(None))
        status = judge(planned.replace(state="Written"))
        if problem := await _first_of(self._write_artifacts(planned.url, status), self._wait_for_signal()):
            status = judge(planned.replace(state="Failed", message=f"Cannot write to {planned.url}: {problem.message}"))
        return self._save(status)

    async def _write_artifacts(self, url: str, status: Status) -> Failure | None:
        def write() -> None:
            destination = folder_at(self._locate_artifacts(url))
            results_folder.copy_data(self._folder, destination)
            results_folder.write_result(destination, self._benchmark.resource, status)

        try:
            await run_in_thread(write)
        except OSError as error:
            return Failure(reason=FailureReason.ARTIFACTS_UNWRITABLE, message=describe(error))
        return None

    async def _measure(self, stack: contextlib.AsyncExitStack) -> Failure | None:
        try:
            self._report(Activity("Pending", ProgressReason.PREPARING_LOADGEN, "Loading the tokenizer."))
            if artifacts := self.status.artifacts:
                await run_in_thread(archive.check_writable, artifacts.url, self._locate_artifacts(artifacts.url))
            await self.generator.prepare()
            deployment = await self._start_deployment(stack)
            crashes = (processes.wait_for_crash(server, deployment.owned) for server in deployment.owned)
            return await _first_of(*crashes, self._measure_deployment(deployment), self._meter.wait_for_budget())
        except (OSError, BadInputError):  # the command reports these itself, such as a full disk
            raise
        except Exception as error:
            return failure_of(error)

    async def _start_deployment(self, stack: contextlib.AsyncExitStack) -> Deployment[ServerProcess]:
        """Start the processes, and leave it to the exit stack to stop them. An endpoint has no process to start."""
        if self.spec.endpoint:
            return Deployment(urls=(self.spec.endpoint.url,))
        stack.enter_context(self._meter.hold())
        self._report(Activity("Starting", ProgressReason.LOADING_MODEL, "The engine is loading the model."))
        assert self.status.run
        log_files = {
            place: resuming.rotate_engine_log(self._output, self.status.run.attempt, name)
            for place, name in processes.name_logs(self.spec).items()
        }
        deployment = await stack.enter_async_context(
            processes.start(self.generator.spec, log_files, self._gpu_variables, self._meter.seconds_left())
        )
        self.status = self.status.replace(environment=processes.describe(deployment, self.status.environment))
        return deployment

    async def _measure_deployment(self, deployment: Deployment[ServerProcess]) -> Failure | None:
        """Wait until the deployment is ready, and measure the remaining points on it."""
        if failure := await processes.wait_until_ready(deployment):
            return failure
        environment = processes.describe(deployment, self.gpus.environment, is_ready=True)
        self.status = self.status.replace(environment=environment)
        target = processes.build_target(self.spec, deployment, self.gpus)
        try:
            return await self._measure_points(target, deployment.owned)
        except RunError:
            if failure := processes.find_fatal_log_error(deployment.owned):
                return failure
            raise

    async def _measure_points(self, target: Target, engines: Sequence[ServerProcess] = ()) -> Failure | None:
        """Measure and store each remaining point. If an engine gives up, drop that point and return why."""
        assert self.status.run
        self._meter.mark_ready()
        # Scoring adds facts of earlier measurements to the status's environment, so it is read first.
        environment = self.status.environment
        self._report(Activity("Starting", ProgressReason.CONNECTING, f"Connecting to {target.url}."))
        await self.generator.bind(target)
        environment = merge_environments(environment, self.generator.describe_environment())
        same_setup.check_unchanged(self._output, self._earlier_environments, environment)
        same_setup.check_other_cells(self.spec, self.other_cells, environment)
        while point := next_point(self.spec, self._measurements):
            run = self.status.run
            assert run
            point = shorten_warmup(self._benchmark.spec, self.spec, point, self._measurements, run.attempt)
            if failure := self._meter.check_budget(point):
                return failure
            assignment = growth.assign_next_try(self.spec, point, run, self._measurements)
            grown = run.growth if assignment.retry else None
            self._report(growth.describe_growth(grown) if grown else lifecycle.measuring_activity(point))
            measurement = await self._measure_point(assignment)
            if not measurement:
                continue
            if measurement.totals.errors and (failure := processes.find_fatal_log_error(engines)):
                return failure
            if void := growth.find_void_try(self.spec, measurement):
                if not (limit := self._grow(void)):
                    continue
                measurement = measurement.replace(loadgen=void.use.replace(limit=limit))
            measurement = add_environment(measurement, environment)
            self._measurements.append(measurement)
            resuming.add_measurement(self._output, measurement)
        return None

    def _grow(self, void: growth.VoidTry) -> str | None:
        """Add processes, so that the point is measured again. Return the reason if that cannot be done."""
        assert self.status.run
        grown = growth.grow_on_one_machine(self.spec, self.status.run, void, self._seconds_left())
        if isinstance(grown, str):
            return grown
        self.status = self.status.replace(run=self.status.run.replace(growth=grown))
        return None

    def _seconds_left(self) -> float:
        """Return the time until the run is ended for taking too long."""
        return seconds(self.spec.timeout) - (time.monotonic() - self._began_s)

    async def _measure_point(self, assignment: Assignment) -> Measurement | None:
        """Measure one point. A subclass may change the spec instead, and then returns None."""
        return await self.generator.measure(assignment)

    async def _wait_for_timeout(self) -> Failure:
        await asyncio.sleep(seconds(self.spec.timeout))
        return lifecycle.timeout_failure(self.status, self.spec)

    async def _wait_for_signal(self) -> Failure | None:
        received = asyncio.Event()

        def stop(name: str) -> None:
            self.interruption = Failure(reason=FailureReason.INTERRUPTED, message=f"The run was interrupted by {name}.")
            received.set()

        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                asyncio.get_running_loop().add_signal_handler(number, stop, number.name)
        await received.wait()
        return self.interruption

    def _report(self, activity: Activity) -> None:
        status = self._meter.record_spend(self.status, self._measurements)
        self._save(verdict.report_activity(status, self.spec, self._measurements, activity, now()))

    def _save(self, status: Status) -> None:
        self.status = status
        results_folder.write_result(self._folder, self._benchmark.resource, status)
        self.on_change(self)


async def _first_of(*endings: Coroutine[None, None, Failure | None]) -> Failure | None:
    """Return the result of whichever coroutine ends first, and cancel the others."""
    tasks = [asyncio.create_task(ending) for ending in endings]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
