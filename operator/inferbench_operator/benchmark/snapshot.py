"""Defines what a reconcile pass observes (`Snapshot`) and what it decides to do (`Decision`)."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from inferbench_core.comparison.baseline import Reference
from inferbench_core.deployment.node_labels import Labels, NodeGpu
from inferbench_core.deployment.topology import Deployment
from inferbench_core.failures.engine_log import EngineLog
from inferbench_core.measurement.protocol import Assignment, Closing, EndSignal, LoadgenState, RunPlan, Target
from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.runs.growth import VoidTry
from inferbench_core.schema import Json
from inferbench_core.scoring.result_cache import ResultCache
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Failure, Status
from inferbench_core.status.reasons import FailureReason
from inferbench_core.status.results import GpuSource
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime.pod_times import PodTimes
from inferbench_operator.timeouts import DEFAULT_TIMEOUTS, Timeouts
from inferbench_storage.identity import Owner


@dataclass(frozen=True)
class Candidate:
    """A pod that is being added to the load generator, and takes no load yet."""

    job: Json
    pod: Json | None = None
    state: LoadgenState | None = None  # None until it answers
    refusal: str | None = None  # why the Job has no pod

    @property
    def name(self) -> str:
        return str(self.job["metadata"]["name"])

    @property
    def is_bound(self) -> bool:
        return bool(self.state and self.state.bound)


@dataclass(frozen=True)
class Snapshot:
    """Everything that `decide` may depend on. `observe` leaves out what the run's current stage does not need."""

    now: datetime  # in whole seconds
    image: Image
    fresh_token: str
    owner: Owner
    generation: int
    status: Status
    spec: Spec | None  # as written; None if it is invalid
    timeouts: Timeouts = DEFAULT_TIMEOUTS
    microsecond: int = 0
    resource: Json = field(default_factory=dict)
    problem: Failure | None = None  # the spec or the store cannot be read
    children: list[Json] = field(default_factory=list)  # of this run and of earlier ones
    pod_times: PodTimes = field(default_factory=PodTimes)
    pod_events: list[Json] = field(default_factory=list)  # read only if a pod may have gone unseen
    # The pods and Jobs of a deleted benchmark with this name. The garbage collector can miss them if that one was
    # deleted and this one made while the API server restarted.
    strays: list[Json] = field(default_factory=list)
    plan: RunPlan | None = None
    altered_plans: list[Json] = field(default_factory=list)  # plans that do not match `run.planHash`
    measurements: list[Measurement] = field(default_factory=list)
    stored_row_bytes: int = 0
    result_cache: ResultCache | None = None  # which saves time, and changes no decision
    baseline: Reference | None = None
    baseline_is_stored: bool = False
    baseline_is_running: bool = False  # it is another benchmark, and will have its results later
    job: Json | None = None
    loadgen_pods: list[Json] = field(default_factory=list)  # by their index in the Job, and then the added ones
    candidates: list[Candidate] = field(default_factory=list)
    void_try: VoidTry | None = None  # the pods hold a measurement that saturated them
    deployment: Deployment[Json] = field(default_factory=Deployment)
    loadgen: LoadgenState | None = None  # the pods' combined state, if all of them answered
    loadgen_silent_since: datetime | None = None
    refusal: str | None = None  # why a child could not be created
    refused_s: float = 0
    unstorable: str | None = None  # why the point's measurement can never be stored
    mount_failures: dict[str, str] = field(default_factory=dict)  # by the pod's name
    lacking_api: Failure | None = None  # the cluster lacks or forbids a kind of object that the spec needs
    serving_resource: Json | None = None  # what `endpoint.resource` names
    why_no_resource: str | None = None
    # The first engine's log is read while it starts and once it has failed. For the artifacts, this is the log to keep.
    engine_log: EngineLog | None = None
    other_logs: dict[str, EngineLog] = field(default_factory=dict)  # by the pod's name
    # The rest is read only until the load generator is bound.
    has_cpu_fallback: bool = False  # some engine's log says that it runs on the CPU, although it was given GPUs
    claimed_gpus: dict[str, NodeGpu] = field(default_factory=dict)  # by the pod's name
    endpoint_claims: dict[str, tuple[int, NodeGpu]] = field(default_factory=dict)  # each claim's GPUs, by its name
    labels_by_node: dict[str, Labels] = field(default_factory=dict)
    nodes_are_hidden: bool = False  # the operator is not allowed to list nodes
    exporters_by_node: dict[str, tuple[GpuSource, Json]] = field(default_factory=dict)

    @property
    def time(self) -> datetime:
        """The exact time, which the meter needs."""
        return self.now + timedelta(microseconds=self.microsecond)

    @property
    def loadgen_silent_s(self) -> float:
        return (self.now - (self.loadgen_silent_since or self.now)).total_seconds()

    @property
    def is_scored(self) -> bool:
        """Whether the status has the figures of these measurements under this spec. A halted run's may be older."""
        status = self.status
        is_current = status.observed_generation == self.generation and status.phase != "Failed"
        return is_current and 0 < status.measurement_count == len(self.measurements)

    @property
    def awaits_endpoint(self) -> bool:
        """Whether an endpoint that took this run's load in an earlier attempt has yet to answer in this one."""
        run, is_bound = self.status.run, self.loadgen and self.loadgen.bound
        reasons = (FailureReason.UNREACHABLE, FailureReason.SERVER_CHANGED)
        has_answered = self.measurements or (run and any(each.reason in reasons for each in run.disruptions))
        return bool(self.spec and self.spec.endpoint and has_answered and not is_bound)

    @property
    def attempt_pods(self) -> list[Json]:
        """The pods that this attempt created. An endpoint's pods are not among them."""
        return [*self.deployment.owned, *self.loadgen_pods]

    def log_of(self, pod: Json) -> EngineLog | None:
        return self.engine_log if pod is self.deployment.primary else self.other_logs.get(pod["metadata"].get("name"))

    def mount_failure(self, pod: Json) -> str | None:
        return self.mount_failures.get(pod["metadata"].get("name"))

    @property
    def lacks_loadgen_pods(self) -> bool:
        return not self.job or len(self.loadgen_pods) < self.job["spec"]["completions"]


@dataclass(frozen=True)
class Create:
    manifest: Json


@dataclass(frozen=True)
class Delete:
    child: Json


@dataclass(frozen=True)
class Bind:
    """Tells every load generator pod which server to measure."""

    target: Target


@dataclass(frozen=True)
class BindCandidate:
    """Tells a pod that is being added to the load generator which server to measure."""

    pod: Json
    target: Target


@dataclass(frozen=True)
class Start:
    """Tells every load generator pod to measure a point."""

    assignment: Assignment


@dataclass(frozen=True)
class Release:
    """Lets load generator pods that are prepared for a point start sending, all at the same moment."""

    point: Point


@dataclass(frozen=True)
class End:
    """Tells every load generator pod that all have sent their load, so that they complete their measurements."""

    signal: EndSignal


@dataclass(frozen=True)
class Commit:
    """Fetches a point's measurement and stores it in a ConfigMap with this number.

    One that saturated the load generator is stored only if `growth_limit` says why the point is not measured again.
    """

    point: Point
    number: int
    server_change: str | None = None
    retry: int = 0
    growth_limit: str | None = None


@dataclass(frozen=True)
class Close:
    """Tells the first load generator pod to complete the artifacts."""

    closing: Closing


Action = Create | Delete | Bind | BindCandidate | Start | Release | End | Commit | Close


@dataclass(frozen=True)
class Decision:
    """The outcome of a pass. The status is written first, and the actions follow only if that write succeeds."""

    status: Status
    actions: list[Action] = field(default_factory=list)
