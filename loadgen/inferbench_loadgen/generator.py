"""The steps of the load generator: prepare, bind to a server, and then measure one point after another."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Mapping
from importlib import metadata
from typing import NamedTuple

import httpx
from msgspec.structs import replace

from inferbench_core.deployment import launch
from inferbench_core.engines.adapter import VLLM_DIALECT, MetricNames
from inferbench_core.engines.adapters import ADAPTERS
from inferbench_core.engines.routers import ROUTERS
from inferbench_core.failures.errors import RunError
from inferbench_core.measurement.merging import has_requests, shift_telemetry
from inferbench_core.measurement.protocol import CORES_VARIABLE, Assignment, Exporter, Progress, Span, Target
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.samples import Telemetry
from inferbench_core.planning.probes import shorten_scenario
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.engine_spec import SERVER_TOKENIZER
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.benchmark_status import Environment
from inferbench_core.status.growth import LoadgenUse
from inferbench_loadgen import priority
from inferbench_loadgen.apis import get_codec
from inferbench_loadgen.apis.codec import Codec, Prompt
from inferbench_loadgen.live_metrics import LiveMetrics
from inferbench_loadgen.points import spare_cores
from inferbench_loadgen.points.client_limits import prepare_limits
from inferbench_loadgen.points.failure_watch import AddressWatch, FailureWatch
from inferbench_loadgen.points.load_split import Traffic, nanoseconds, planned_requests, split_load
from inferbench_loadgen.points.recorder import Recorder
from inferbench_loadgen.points.reply_checks import ReplyChecker
from inferbench_loadgen.points.requests import RequestEncoder, encode_head
from inferbench_loadgen.points.worker_pool import run_workers
from inferbench_loadgen.server.access import Access, read_access
from inferbench_loadgen.server.binding import Binding, bind_target
from inferbench_loadgen.server.client import Server, version
from inferbench_loadgen.server.liveness import ask_once, confirm_alive, confirm_all, confirm_generating
from inferbench_loadgen.server.tokenizer import WORD_COUNTER, Tokenizer, engine_tokenizer, own_tokenizer
from inferbench_loadgen.telemetry.sampler import Sampler
from inferbench_loadgen.threads import DaemonThread, run_in_thread
from inferbench_loadgen.timing.worker_messages import Address, Route, Window, WorkerConfig, WorkerReport
from inferbench_loadgen.workloads.run_workloads import RunWorkloads
from inferbench_loadgen.workloads.volume_files import check_volume_files

DISTRIBUTION = "inference-benchmark-operator"
ORDER_TRAVEL_NS = 20_000_000  # so that every worker has its order before the start
MAX_LATE_START_S = 5  # A pod that seems to have started later than this has had its clock set back.
PROBE = Prompt([{"role": "user", "content": "Hello"}], max_tokens=1)
# With a lower limit, OpenAI and SGLang refuse a request of the Responses API before it reaches the model.
RESPONSES_PROBE = PROBE._replace(max_tokens=16)

StartTime = Callable[[], Awaitable[int]]


class OtherPods(NamedTuple):
    """How a pod keeps in step with the others that share its point."""

    note_sampling: Callable[[], None]  # The engine's counters have been read, so the others may begin to warm up.
    start_ns: StartTime
    # This takes the pod's own measured period, and returns that of all pods once the last has sent its share.
    wait_for_end: Callable[[Span | None], Awaitable[Span | None]]


async def start_now() -> int:
    """Return the earliest time at which all workers of this pod can start together."""
    return time.time_ns() + ORDER_TRAVEL_NS


class Generator:
    """Measures the points of one run. Each step raises RunError if the run cannot go on."""

    def __init__(self, benchmark: str, spec: Spec, paths: Mapping[str, str] | None = None, namespace: str = "") -> None:
        """Set up the run. `paths` maps each file that the spec names to its path on this machine."""
        self.spec = spec
        self.metrics = LiveMetrics(benchmark, namespace)
        self.progress = Progress()
        self._paths = paths or {}
        self._access = Access()
        self._workloads: RunWorkloads | None = None
        self._tokenizer: Tokenizer | None = None
        self._counts_with_engine = False
        self._binding: Binding | None = None
        self._adapter = ADAPTERS[spec.engine.type] if spec.engine else None
        self._dialect = self._adapter.dialect if self._adapter else VLLM_DIALECT
        self._engine_version: str | None = None
        self._is_tei = False  # Text Embeddings Inference has a rerank API of its own
        self._has_served = False

    def read_inputs(self) -> RunWorkloads:
        """Read the credentials, datasets and traces, unless that has been done already."""
        if not self._workloads:
            self._access = read_access(self.spec, self._paths, os.environ)
            check_volume_files(self._paths)
            self._workloads = RunWorkloads(self.spec, self._paths)
        return self._workloads

    async def prepare(self) -> None:
        """Do everything that needs no server, so that a mistake shows before a GPU is claimed."""
        prepare_limits(self.spec, self.spec.loadgen.replicas, _usable_cores())
        workloads = await run_in_thread(self.read_inputs)
        self._tokenizer = await run_in_thread(own_tokenizer, self.spec, self._dialect)
        if self._tokenizer:
            workloads.use_tokenizer(self._tokenizer.count)

    async def bind(self, target: Target) -> None:
        """Connect to the servers, in place of any earlier ones. If no tokenizer was found before, use the engine's."""
        if url := self.spec.telemetry.url:
            target = target.replace(exporters=[Exporter(url=url)], why_no_exporter=None)
        binding = await run_in_thread(bind_target, self.spec, target, self._access)
        if self._binding:
            self._binding.close()
        self._binding, engine = binding, binding.engine
        if self._adapter and self._adapter.version_at:
            self._engine_version = await run_in_thread(version, engine, *self._adapter.version_at)
        if any(each.api == "rerank" for each in self.spec.classes):
            self._is_tei = bool(await run_in_thread(version, engine, "/info", "model_dtype"))
        if self._counts_with_engine or not self._tokenizer:
            self._counts_with_engine = True
            self._tokenizer = await run_in_thread(self._count_with_engine, engine)

    def _count_with_engine(self, engine: Server) -> Tokenizer:
        """Give the workloads the engine's tokenizer or, if that fails and the spec allows it, an estimate."""
        tokenizer = engine_tokenizer(engine, self.spec.model.name)
        if self.spec.model.tokenizer == SERVER_TOKENIZER:
            try:
                tokenizer.count("The")  # a dataset needs no count until the load is under way
                self.read_inputs().use_tokenizer(tokenizer.count)
                return tokenizer
            except RunError:
                tokenizer = WORD_COUNTER
        self.read_inputs().use_tokenizer(tokenizer.count)
        return tokenizer

    async def wake(self) -> None:
        """Send one tiny request and wait for its answer, for a server that loads its model only when asked."""
        assert self._binding, "bind comes first"
        first = self.spec.classes[0]
        with contextlib.suppress(httpx.HTTPError):  # the first point will show what is wrong
            timeout_s = seconds(first.request.timeout)
            await run_in_thread(ask_once, self._binding.servers[0], *self._encode_probe(first), timeout_s)

    async def measure(self, assignment: Assignment, others: OtherPods | None = None) -> Measurement:
        """Send this pod's share of one point's load, and return the measurement. Its telemetry covers all shares."""
        binding = self._binding
        assert binding and self._tokenizer, "bind comes first"
        scenario = shorten_scenario(self.spec.scenario(assignment.point.scenario), assignment.point)
        recorder = Recorder(assignment.point, scenario)
        watch = FailureWatch(max(nanoseconds(each.request.timeout) for each in scenario.classes), self._has_served)
        names = [] if assignment.pod else self._metric_names()  # only the first pod samples telemetry
        sampler = Sampler(binding.without_telemetry() if assignment.pod else binding, names, self.metrics)
        self.progress, measurement, whole = Progress(), None, None
        with self.metrics.point(assignment, binding.simulated, scenario):
            async with sampler.running():
                if others:
                    others.note_sampling()
                start_ns = others.start_ns if others else start_now
                is_hopeless, use = await self._send_load(scenario, assignment, recorder, watch, start_ns)
                self._has_served = watch.has_served
                await self._confirm_alive(binding, watch)  # at once, as the server may be back when all pods have ended
                if others:
                    measurement = await run_in_thread(recorder.finish, assignment.slo_of)
                    if whole := await others.wait_for_end(_span_of(measurement) if has_requests(measurement) else None):
                        # The pods are merged as if they had started together, but this one may have been a little late.
                        left_s = (recorder.bounds_ns()[0] + 1000 * whole.end_us - time.time_ns()) / 1e9
                        await asyncio.sleep(min(left_s, MAX_LATE_START_S))
        await self._confirm_generating(binding, scenario, watch)
        sent = {server.host_and_port: watch.by_address[place].sent for place, server in enumerate(binding.servers)}
        measurement = measurement or await run_in_thread(recorder.finish, assignment.slo_of)
        return measurement.replace(
            attempt=assignment.attempt,
            environment=self.describe_environment(),
            client=watch.add_to(measurement.client),
            loadgen=use,
            cut_short=is_hopeless and measurement.stopped_early,
            simulated=binding.simulated,
            requests_by_address=sent if len(sent) > 1 else {},
            tokenizer=self._tokenizer.name,
            engine_version=self._engine_version,
            unsent=self.read_inputs().notes[scenario.name],
            telemetry=await run_in_thread(
                _build_telemetry, sampler, recorder.bounds_ns()[0], measurement, whole, assignment.max_gpu_samples
            ),
        )

    def describe_environment(self) -> Environment:
        """Return what the load generator knows of a measurement's circumstances. The driver adds the rest."""
        return Environment(
            inferbench_version=metadata.version(DISTRIBUTION),
            data_digests=self.read_inputs().digests,
            engine_version=self._engine_version,
            tokenizer=self._tokenizer.name if self._tokenizer else None,
            tokenizer_digest=self._tokenizer.digest if self._tokenizer else None,
            simulated=bool(self._binding and self._binding.simulated),
        )

    def traffic(self, scenario: Scenario, assignment: Assignment) -> Traffic:
        """Return the description of a point's whole load, across all pods."""
        if assignment.point.probe or assignment.point.warmup_s:
            scenario = shorten_scenario(self.spec.scenario(scenario.name), assignment.point)
        workloads, encoder = self.read_inputs(), RequestEncoder(self.spec, scenario, self._dialect, self._is_tei)
        conversations, trace = workloads.conversations(scenario, assignment), workloads.traces.get(scenario.name)
        return Traffic(scenario, assignment, conversations, trace, encoder, self.spec.seed, self.spec.run_id)

    def close(self) -> None:
        if self._binding:
            self._binding.close()
        if self._workloads:
            self._workloads.close()

    async def _confirm_alive(self, binding: Binding, watch: FailureWatch) -> None:
        """Raise RunError if an address at which requests failed has died, or a replica behind it."""
        if not (suspects := [binding.servers[place] for place, seen in watch.by_address.items() if seen.failed]):
            return
        engine = self.spec.engine
        path = launch.health_path(engine) if engine else None
        # The replicas come first, as a router that has lost them all is not to blame.
        await confirm_all(confirm_alive(server, path) for server in binding.behind_router.values())
        if engine and engine.router and engine.router.type:
            path = ROUTERS[engine.router.type].health_path
        await confirm_all(confirm_alive(server, path) for server in suspects)

    async def _confirm_generating(self, binding: Binding, scenario: Scenario, watch: FailureWatch) -> None:
        """Raise RunError if an address that ended unanswered hangs, or a replica behind a router."""
        # The other replicas' successes hide a hang behind a router. Prefill or decode alone cannot answer a request.
        if watch.by_address[0].had_unanswered and all(each.target.role == "replica" for each in binding.replicas):
            replicas = binding.behind_router.values()
            await confirm_all(self._probe(server, scenario, watch, watch.by_address[0]) for server in replicas)
        await confirm_all(
            self._probe(binding.servers[place], scenario, watch, seen)
            for place, seen in watch.by_address.items()
            if seen.ended_unanswered
        )

    async def _probe(self, server: Server, scenario: Scenario, watch: FailureWatch, seen: AddressWatch) -> None:
        """Raise RunError if the server does not answer a tiny request of each class's form."""
        for each in scenario.classes:
            (codec, body), timeout_s = self._encode_probe(each), seconds(each.request.timeout)
            await confirm_generating(server, codec, body, timeout_s, seen.backlog_s, watch.outage_statuses)

    def _encode_probe(self, traffic_class: Scenario) -> tuple[Codec, bytes]:
        prompt = RESPONSES_PROBE if traffic_class.api == "responses" else PROBE
        (turn,) = RequestEncoder(self.spec, traffic_class, self._dialect, self._is_tei).encode([prompt])
        return get_codec(traffic_class.api, self._is_tei), turn.opening + turn.closing

    def _metric_names(self) -> list[MetricNames]:
        """Return the metric names to look for. An endpoint or a custom engine may use those of any known engine."""
        if self.spec.telemetry.source == "none":
            return []
        is_known = self._adapter and self._adapter.name != "custom"
        return [
            each.metrics
            for each in ADAPTERS.values()
            if each.metrics.series and (each is self._adapter or not is_known)
        ]

    async def _send_load(
        self,
        scenario: Scenario,
        assignment: Assignment,
        recorder: Recorder,
        watch: FailureWatch,
        start_ns: StartTime,
    ) -> tuple[bool, LoadgenUse]:
        """Run the workers. Return whether the point can no longer meet the SLO of its search, and what sent it."""
        assert self._binding and self._tokenizer
        most = len(spare_cores.list_allowed_cores())  # It may have grown on a larger machine than this one.
        assignment = assignment.replace(min_processes=min(assignment.min_processes, most))
        traffic = await run_in_thread(self.traffic, scenario, assignment)
        checker = ReplyChecker(scenario, traffic.conversations, self._tokenizer.count)
        planned = planned_requests(traffic)
        config = _worker_config(scenario, self._binding.servers, self._is_tei)
        loads = split_load(traffic, config, _usable_cores())
        misses = loads[0].misses if loads else None
        use = LoadgenUse(pods=assignment.pods, processes=len(loads), retry=assignment.retry)

        def on_report(report: WorkerReport) -> bool:
            report.replies = watch.take_servers(report.replies)
            for reply in report.replies:
                checker.complete(reply)
                reply.message = self._access.without_key(reply.message)
            priority.give_way()
            recorder.add(report)
            priority.give_way()
            self.metrics.observe_replies(report.replies, report.in_flight)
            if report.window.start_ns:
                self.metrics.observe_time((time.time_ns() - report.window.start_ns) / 1e9)
            self.progress = _progress(recorder, planned and planned / assignment.pods, time.time_ns())
            if misses:
                misses.add(report, time.time_ns())
            return watch.should_stop or bool(misses and misses.is_hopeless)

        if not loads:  # there are more pods than clients
            warm_ns = await start_ns() + (config.warmup_ns if config.duration_ns else 0)
            end_ns = config.duration_ns and warm_ns + config.duration_ns
            recorder.add(WorkerReport([], Window(warm_ns, end_ns)))
            return False, use
        ticks = spare_cores.read_cpu_ticks()
        with contextlib.closing(DaemonThread()) as background:
            await background.run(priority.lower)
            await run_workers(loads, start_ns, on_report, background)
        spare = spare_cores.count_spare_processes(len(loads), ticks, spare_cores.read_cpu_ticks())
        return bool(misses and misses.is_hopeless), use.replace(spare_processes=spare)


def _span_of(measurement: Measurement) -> Span:
    return Span(start_us=measurement.lead_us, end_us=measurement.lead_us + measurement.window_us)


def _build_telemetry(
    sampler: Sampler, origin_ns: int, own: Measurement, whole: Span | None, max_samples: int | None
) -> Telemetry:
    """Choose the samples for the measured period of all pods. Their times count from the start of this pod's own."""
    span = whole or _span_of(own)
    found = sampler.telemetry(origin_ns + 1000 * span.start_us, origin_ns + 1000 * span.end_us, max_samples)
    return shift_telemetry(found, span.start_us - own.lead_us)


def _usable_cores() -> int:
    """Return how many cores workers use before any growth. In a pod, that is the number that it requests."""
    allowed = len(spare_cores.list_allowed_cores())
    return max(min(allowed, int(os.environ.get(CORES_VARIABLE, allowed))), 1)


def _worker_config(scenario: Scenario, servers: list[Server], is_tei: bool) -> WorkerConfig:
    def complete_route(route: Route, traffic_class: Scenario) -> Route:
        heads = [encode_head(server.url, traffic_class, server.access.headers, is_tei) for server in servers]
        return replace(route, heads=heads)

    config = pacing_config(scenario)
    return replace(
        config,
        addresses=[Address(server.address, server.port, server.tls_name) for server in servers],
        ca_file=servers[0].access.ca_file,
        routes=list(map(complete_route, config.routes, scenario.classes)),
    )


def pacing_config(scenario: Scenario) -> WorkerConfig:
    """Return a worker's config for the scenario, without the servers' addresses."""
    load = scenario.load
    return WorkerConfig(
        routes=[_build_route(each) for each in scenario.classes],
        duration_ns=nanoseconds(load.duration) or None,
        warmup_ns=nanoseconds(load.warmup),
        max_error_rate=load.max_error_rate,
    )


def _build_route(traffic_class: Scenario) -> Route:
    request, synthetic = traffic_class.request, traffic_class.workload.synthetic
    return Route(
        session_header=(request.session_header or "").encode(),
        api=traffic_class.api,
        streamed=request.stream,
        keeps_answers=traffic_class.checks_answers,
        think_ns=nanoseconds(synthetic.think_time if synthetic else None),
        timeout_ns=nanoseconds(request.timeout),
    )


def _progress(recorder: Recorder, planned: float | None, now_ns: int) -> Progress:
    succeeded, failed = recorder.succeeded, recorder.errors.total()
    if recorder.window.start_ns is None or now_ns < recorder.window.start_ns:
        return Progress()
    start_ns, end_ns = recorder.bounds_ns()
    done = (succeeded + failed) / planned if planned else (now_ns - start_ns) / (end_ns - start_ns)
    return Progress(
        stage="measuring" if done < 1 else "draining", share_done=min(done, 1), succeeded=succeeded, failed=failed
    )
