"""This module defines the messages between the load generator and its driver: the operator or `inferbench run`."""

from collections.abc import Sequence
from typing import Literal

from inferbench_core import locations
from inferbench_core.measurement.records import Point
from inferbench_core.measurement.rows import Offset
from inferbench_core.measurement.samples import EngineSample
from inferbench_core.schema import Json, Model
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.slo_spec import Slo
from inferbench_core.status.benchmark_status import Environment, Failure, Status, StoredArtifacts
from inferbench_core.status.growth import LoadgenUse
from inferbench_core.status.results import GpuSource, ReplicaRole

LOADGEN_PORT = 8080
LAST_SCRAPE_WAIT_S = 40
TOKENIZER_MOUNT = "/inferbench/tokenizer"
# A load generator's pod gets variables with this prefix only so that it can redact their values in the engine's log.
SECRET_PREFIX = "INFERBENCH_SECRET_"
CORES_VARIABLE = "INFERBENCH_CORES"


def data_mount(location: str) -> str:
    """Return where a load generator's pod mounts the claim or ConfigMap that holds one of `Spec.files`."""
    volume = locations.parse_volume_path(location)
    return f"/inferbench/{volume.scheme}/{volume.name}" if volume else ""


class RunPlan(Model):
    """The plan is fixed when a run starts, so that upgrading the operator during the run does not change it."""

    benchmark: str
    namespace: str = ""
    spec: Spec
    token: str
    folders: list[str] = []  # The benchmark's folders in the artifact store.
    artifacts_url: str | None = None  # The folder for this run's artifacts.


class Exporter(Model):
    """This names a source of GPU figures, and which of its GPUs belong to the engine. By default, all of them do."""

    url: str | None = None  # If this is None, this machine's NVML is read.
    source: GpuSource | None = None  # If this is None, the kind of exporter is detected from its metrics.
    namespace: str = ""
    pods: list[str] = []
    indices: list[int] | None = None  # The GPUs to keep, by NVML's index.

    @property
    def title(self) -> str:
        if self.source != "nvml":
            return f"the exporter at {self.url}"
        return "NVML (the engine's image needs python3 for it)" if self.url else "NVML"


class ReplicaTarget(Model):
    """This says where one replica's own metrics are, and which of the sampled GPUs are its."""

    name: str
    role: ReplicaRole = "replica"
    url: str | None = None  # The base URL of its first pod or process. It is None if no port is known.
    pods: list[str] = []  # Its pods, by the names that an exporter's page gives them.
    exporter_urls: list[str] = []  # Those of `Target.exporters` whose GPUs are all its own, such as its NVML agents.
    gpu_indices: list[int] = []  # Its GPUs on this machine, by NVML's index.
    pids: list[int] = []  # Its processes, if it runs on this machine.


class Target(Model):
    """The target is the server to measure, together with the sources of its GPU figures."""

    url: str
    more_urls: list[str] = []  # The load is spread evenly over `url` and these.
    replicas: list[ReplicaTarget] = []  # If there are none, the metrics are read at `url`.
    exporters: list[Exporter] = []
    why_no_exporter: str | None = None  # This is also set if only some of the server's nodes lack one.
    pid: int | None = None  # The engine's process, if it runs on this machine. Replicas have their own.

    @property
    def urls(self) -> set[str]:
        """Return every URL of the server itself: those that take load, and its replicas'."""
        return {self.url, *self.more_urls, *(each.url for each in self.replicas if each.url)}


class Assignment(Model):
    """An assignment tells one load generator to measure its share of a point."""

    point: Point
    attempt: int = 1
    run_id: str | None = None  # Differs between runs and between a suite's cells, so that each gets fresh prompts.
    max_row_bytes: int | None = None
    max_gpu_samples: int | None = None  # For the measured period. The engine's samples are thinned in proportion.
    slo: Slo | None = None  # The current SLO, for the live count of good requests.
    class_slos: dict[str, Slo] | None = None  # A mix has these instead of `slo`, for the classes that have an SLO.
    retry: int = 0  # How often the point has saturated a smaller load generator. Each retry gets fresh prompts.
    # The stored points in their order, each with its `retry`. This is empty until the load generator has grown.
    earlier: list[tuple[Point, int]] = []
    min_processes: int = 0  # The pod runs at least this many sending processes, if it has clients for them.
    pod: int = 0
    pods: int = 1
    """If several pods share the point, each waits for a `Signal` before its load, and for an `EndSignal` after it."""

    def slo_of(self, class_name: str) -> Slo | None:
        """Return the SLO of one of the scenario's `classes`."""
        return (self.class_slos or {}).get(class_name, self.slo)


class Signal(Model):
    """A signal tells a waiting pod to start. It gives a delay and not a time, so the pods' clocks need not agree."""

    point: Point
    delay_s: float


class Span(Model):
    """This is a measured period. Its times count from the same moment as a measurement's `lead_us`."""

    start_us: Offset
    end_us: Offset


class EndSignal(Model):
    """This tells a waiting pod that all pods have sent their load, so the first one can stop sampling telemetry."""

    point: Point
    retry: int = 0
    span: Span | None = None  # The measured period of all pods together, if any of them had a request in it.


class LogText(Model):
    """This carries an engine's log to a load generator, which has the run's keys and can therefore redact them."""

    text: str


class Committed(Model):
    """This names the attempt whose measurement of a point was stored, with what the operator added to it."""

    point: Point
    attempt: int
    cpu_samples: list[EngineSample] = []
    server_change: str | None = None
    loadgen: LoadgenUse | None = None


class Closing(Model):
    """This carries everything that the first pod needs to complete the run's artifacts."""

    resource: Json
    status: Status
    committed: list[Committed]
    environments_by_attempt: dict[int, Environment] = {}
    engine_log: str | None = None


class Progress(Model):
    """This says how far a load generator is with its current point."""

    stage: Literal["warm-up", "measuring", "draining"] = "warm-up"
    share_done: float = 0
    succeeded: int = 0
    failed: int = 0


class LoadgenState(Model):
    """A load generator reports this state whenever its driver polls it."""

    busy: bool = False
    ready: bool = False
    """It has loaded its tokenizer and its data, so the engine may claim a GPU."""
    bound: bool = False
    """It has been given its `Target`."""
    point: Point | None = None
    """This is the point that it is measuring, or whose measurement it holds."""
    retry: int = 0
    """This is the `retry` of that point's assignment."""
    armed: bool = False
    """Its connections are open and its first requests are built."""
    signalled: bool = False
    sent: bool = False
    """Its share of a point of several pods is over. Pods of earlier releases never say so, and need no `EndSignal`."""
    span: Span | None = None
    """This is the measured period of that share, if it had any request."""
    ended: bool = False
    """It has been given its `EndSignal`."""
    measured: bool = False
    progress: Progress = Progress()
    failure: Failure | None = None
    artifacts: StoredArtifacts | None = None
    """This is set once it has been told to complete the run's artifacts."""

    @property
    def awaits_signal(self) -> bool:
        return self.armed and not self.signalled

    @property
    def awaits_end(self) -> bool:
        return self.sent and not self.ended


def combine_states(states: Sequence[LoadgenState]) -> LoadgenState:
    """Combine the states of all pods into one, in which a step is done only if every pod has done it.

    Every call to a load generator is idempotent, so a step that some pods have missed can be sent to all of them again.
    """
    agree = len({(state.point, state.retry) for state in states}) == 1
    spans = [state.span for state in states if state.span]
    return LoadgenState(
        busy=(any if agree else all)(state.busy for state in states),
        ready=all(state.ready for state in states),
        bound=all(state.bound for state in states),
        point=states[0].point if agree else None,
        retry=states[0].retry,
        armed=agree and all(state.armed for state in states),
        signalled=agree and all(state.signalled for state in states),
        sent=agree and all(state.sent for state in states),
        span=_join_spans(spans) if spans else None,
        ended=agree and all(state.ended for state in states),
        measured=agree and all(state.measured for state in states),
        progress=states[0].progress.replace(failed=sum(state.progress.failed for state in states)),
        failure=next((state.failure for state in states if state.failure), None),
        artifacts=states[0].artifacts,
    )


def _join_spans(spans: Sequence[Span]) -> Span:
    return Span(start_us=min(each.start_us for each in spans), end_us=max(each.end_us for each in spans))
