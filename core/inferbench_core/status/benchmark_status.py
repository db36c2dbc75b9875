"""Defines the status of an InferenceBenchmark. The fields' docstrings become the descriptions in the CRD."""

import re
from datetime import datetime
from typing import Annotated, Literal

from pydantic import FailFast, Field

from inferbench_core.schema import Json, Model
from inferbench_core.status.growth import Growth
from inferbench_core.status.meter import Meter
from inferbench_core.status.results import Capacity, Caveat, Clock, Result, ScenarioLoad, SearchResult, Summary

Phase = Literal["Pending", "Starting", "Running", "Succeeded", "Failed", "Suspended"]
FINAL_PHASES = ("Succeeded", "Failed")
Truth = Literal["True", "False", "Unknown"]


class Disruption(Model):
    at: datetime
    """When the operator noticed the disruption."""
    reason: str
    """A stable name for the cause, such as `Evicted`."""
    message: str
    """What happened to which pod."""


class Environment(Model):
    node: str | None = None
    """The node that the engine ran on."""
    node_unread: bool = False
    """True if the operator is not allowed to read nodes. The fields that come from node labels are then absent."""
    gpu_product: str | None = None
    """The GPU model, from the node's labels."""
    gpu_count: int | None = None
    """How many GPUs all of the engine's pods had together."""
    prefill_gpu_product: str | None = None
    """The GPU model of the prefill replicas. `gpuProduct` is then that of the others."""
    server_pods: int | None = None
    """How many pods `endpoint.podSelector` or `endpoint.resource` found."""
    server_digest: str | None = None
    """A digest of those pods' images and arguments."""
    gpu_sharing: str | None = None
    """How the node shares each GPU among pods, if it does."""
    gpu_partition: str | None = None
    """The MIG profile or AMD partition, if the engine had only a part of a card."""
    driver_version: str | None = None
    """The version of the GPU driver, from the node's labels."""
    image: str | None = None
    """The name of the engine's image."""
    image_digest: str | None = None
    """The digest of the image that the node ran."""
    program: str | None = None
    """The path of the program that `inferbench run` started as the engine. No image runs there."""
    engine_version: str | None = None
    """The version that the engine reported."""
    command: str | None = None
    """The engine's variables and command line. Values from Secrets and ConfigMaps are left out."""
    prefill_command: str | None = None
    """The same for the first prefill replica."""
    router_command: str | None = None
    """The router's command line."""
    router_image_digest: str | None = None
    """The digest of the router's image."""
    files: dict[str, str] = {}
    """The files that were written to configure the engine, by path."""
    cuda_graphs: bool | None = None
    """Whether CUDA graphs were on. It is absent if the engine's log does not say."""
    kv_cache_tokens: int | None = None
    """How many tokens the KV cache holds, according to the engine's log."""
    quantization: str | None = None
    """How the weights are quantized, such as `Q4_K_M`, if Ollama's log says."""
    overridden_settings: Annotated[list[str], FailFast()] = []
    """The fields of the spec whose values the engine lowered by itself, according to its log."""
    cpu_fallback: bool = False
    """True if the engine had GPUs but its log says that it ran wholly or partly on the CPU."""
    proxies: Annotated[list[str], FailFast()] = []
    """The service meshes' proxies that the measured requests went through."""
    startup_seconds: float | None = None
    """The time from the engine's start until it was ready. In a cluster it is in whole seconds, and leaves out pulling
    the image."""
    telemetry: str | None = None
    """Where the GPU figures came from, or why there are none."""
    tokenizer: str | None = None
    """The tokenizer that sized the prompts."""
    tokenizer_digest: str | None = None
    """The SHA-256 digest of the tokenizer's file. It is absent if the engine counted the tokens."""
    clock: Clock | None = None
    """The clock that timed the tokens: `kernel` for the kernel's receive timestamps, `user` for the load generator's
    own clock, or `virtual` in a rehearsal."""
    simulated: bool = False
    """True if the engine is the simulator."""
    unused_fields: Annotated[list[str], FailFast()] = []
    """The fields that the spec sets and that had no effect on what ran, such as `spec.engine.image` with no cluster.
    One flag of a list is written as `spec.engine.args --flag`."""
    inferbench_version: str | None = None
    """The version of inferbench that measured."""
    model_commit: str | None = None
    """The commit of the model's repository that the engine loaded, or the digest of Ollama's weights. It is absent
    unless the engine's log, the local hub cache or a pinned `model.revision` shows it."""
    data_digests: dict[str, str] = {}
    """The SHA-256 digest of each scenario's dataset or trace, by the scenario's name. A class of a mix that has a
    file of its own is named `scenario/class`."""


class GroupWait(Model):
    tries: int
    """How many times in a row only some of the pods got a node."""
    until: datetime
    """When the next try begins."""
    missing: str
    """What the last try lacked."""


class EndpointPods(Model):
    count: int
    """How many of the pods were ready."""
    digest: str
    """A hash of their UIDs."""
    restarts: int
    """How often their containers had restarted."""
    ready_at: datetime | None = None
    """When the last of them had become ready."""
    generation: int | None = None
    """The generation of `endpoint.resource`."""
    change: str | None = None
    """How the pods have changed since then."""


class Spend(Model):
    gpu_seconds: float = 0
    """The seconds for which each GPU was held, added up over all GPUs and attempts. The four parts below sum to it."""
    cost: float | None = None
    """What that time cost. Absent without a price."""
    currency: str | None = None
    """The currency of `cost`."""
    startup_seconds: float = 0
    """The GPU-seconds until the engine was ready, the image's pull and the wait for other pods included."""
    warmup_seconds: float = 0
    """The GPU-seconds of the stored points' warm-ups."""
    measuring_seconds: float = 0
    """The GPU-seconds of the stored points' measured periods."""
    other_seconds: float = 0
    """The rest, such as last requests, pauses between points, points that were lost or that saturated the load
    generator and were measured again, and stopping."""


class Run(Model):
    id: str
    """The run's identifier, which is part of the names of its pods and ConfigMaps."""
    spec_hash: str
    """A hash of the fields that decide what is measured. When it changes, another run starts."""
    plan_hash: str | None = None
    """A hash of the run's plan. If the plan's ConfigMap no longer matches it, the operator replaces the ConfigMap."""
    attempt: int = Field(ge=1)
    """The number of the current attempt. It starts at 1, and rises each time the run gives up its pods."""
    scheduled_for: datetime | None = None
    """The time in `schedule` that started this run."""
    started_at: datetime
    """When the run began."""
    finished_at: datetime | None = None
    """When the run succeeded or failed."""
    suspended_at: datetime | None = None
    """When the current suspension began."""
    resumed_at: datetime | None = None
    """When the last suspension ended."""
    suspended_seconds: int = 0
    """The total length of the suspensions that have ended. It does not count against `timeout`."""
    passed: bool = False
    """Whether the run has been `Ready`, which makes it the next run's baseline. A later edit clears this only if the
    results then count as not valid or as a possible regression."""
    last_passed: str | None = None
    """The id of the last run before this one that passed."""
    energy_joules: float | None = None
    """The energy that the GPUs used from the first warm-up to the end of the last point, including pauses."""
    spend: Spend | None = None
    """The GPU time that the run has held so far, and its price. It is absent if there is nothing to count."""
    meter: Meter | None = None
    """The record from which `spend` is worked out."""
    loadgen_pod_uids: list[str] = []
    """The UIDs of the load generator's pods in this attempt."""
    loadgen_silent_since: datetime | None = None
    """When the load generator stopped answering. It is absent while the load generator answers."""
    growth: Growth | None = None
    """How the load generator has grown. It is absent until a point saturates it."""
    loadgen_reduced: bool = False
    """True if the cluster had no room for the load generator's planned size, so that it started at its smallest."""
    engine_pod_uid: str | None = None
    """The UID of the engine's first pod in this attempt."""
    server_pod_uids: dict[str, str] = {}
    """The UID of each pod of the deployment in this attempt, by its place, such as `engine-1` or `router`."""
    group_wait: GroupWait | None = None
    """It is set from when a partly scheduled deployment gives its GPUs back until all its pods have nodes."""
    endpoint_pods: EndpointPods | None = None
    """The endpoint's pods when this attempt connected to it."""
    earlier_environment: Environment | None = None
    """What the measurements of inferbench 0.1.0 ran on, which do not record that themselves. It is set only if the run
    had another attempt after an upgrade."""
    disruptions: list[Disruption] = []
    """The disruptions that ended earlier attempts."""


class Failure(Model):
    reason: str
    """A stable name for the cause, such as `OutOfMemory`."""
    message: str
    """What went wrong, with the log line that shows it."""
    hint: str | None = None
    """What to change so that the run can succeed."""
    log_tail: str | None = None
    """The end of the failed container's log, with keys removed."""


class StoredArtifacts(Model):
    url: str
    """The run's own folder, which `inferbench report` and `baseline.from` can read."""
    state: Literal["Pending", "Written", "Failed"] = "Pending"
    """Whether the artifacts are complete. They are `Pending` until the run has ended and the last file is written."""
    message: str | None = None
    """Why the artifacts could not be written."""


class PointProgress(Model):
    scenario: str
    """The scenario that the point belongs to."""
    percent: int
    """How much of the point's measured period has passed, in steps of 10."""


class BestPoint(ScenarioLoad):
    workload: str | None = None
    """A digest of the model's name and of the scenario's requests, data and loads. Only runs that share it compare."""
    limits: str | None = None
    """The SLO limits that the point was scored for."""
    slo_met: bool | None = None
    """Whether the point met the SLO."""
    repeats: int = 1
    """How many measurements the figures cover."""
    precision: float | None = None
    """The search's `precision`, if the point is the answer of a search."""
    currency: str | None = None
    """The currency of the costs."""
    figures: dict[str, float] = {}
    """The point's main figures, by their paths in a result, such as `ttftMs.p99`."""
    stdevs: dict[str, float] = {}
    """Their standard deviations over the repeats."""


class PastRun(Model):
    id: str
    """The run's id."""
    started_at: datetime
    """When the run began."""
    finished_at: datetime
    """When the run ended."""
    ready: bool
    """Whether the run was `Ready`."""
    reason: str
    """The reason of the run's `Ready` condition."""
    valid: bool | None = None
    """Whether the run was `Valid`. Absent if it failed."""
    slo_met: bool | None = None
    """Whether its `SLOMet` condition held. Absent if that was not decided."""
    image: str | None = None
    """The engine's image."""
    artifacts: str | None = None
    """The URL of the run's artifacts."""
    summary: Summary | None = None
    """The best point of the run's first scenario."""
    spend: Spend | None = None
    """What the run spent."""
    capacity: list[Capacity] = []
    """The capacity that was needed to serve `slo.rate`."""
    best_points: list[BestPoint] = []
    """The best point of each scenario, which `inferbench report --trend` plots."""
    environment: Environment | None = None
    """The facts of the run's environment that comparisons look at, such as the driver and the image's digest."""
    settings: dict[str, str] = {}
    """The fields of the spec that decided what was measured and that differed from their defaults, by their paths. Keys
    are removed, a long value is cut short, and a scenario is given by a digest."""

    @property
    def is_simulated(self) -> bool:
        return any(each and each.simulated for each in (self.environment, self.summary))


class Condition(Model):
    type: str
    """The condition's name: `Ready`, `Reconciling`, `Stalled`, `Finished`, or one that `require` can name."""
    status: Truth
    """Whether the condition holds."""
    reason: str
    """A stable name for the cause of this status."""
    message: str
    """A sentence that explains this status."""
    last_transition_time: datetime
    """When `status` last changed."""


class BaseStatus(Model):
    """The fields that the statuses of a benchmark and of a suite share."""

    observed_generation: int | None = None
    """The generation of the spec that this status describes. It is -1 until the operator has seen the resource."""
    phase: Phase | None = None
    """The stage that the run has reached."""
    message: str | None = None
    """What the run is doing or waiting for, or how it ended."""
    progress: str | None = None
    """How many measurements are done and how many are planned, such as `3/9`. A suite counts its cells."""
    conditions: list[Condition] = []
    """The standard conditions, which `kubectl wait` and GitOps tools read."""
    next_run_at: datetime | None = None
    """When `schedule` will start the next run."""

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == kind), None)

    def holds(self, kind: str) -> bool:
        """Check whether the condition of this type is True."""
        return any(condition.type == kind and condition.status == "True" for condition in self.conditions)

    @property
    def latest(self) -> Condition | None:
        """The condition that says what the run is doing, or how it ended.

        Until the run ends this is the `Finished` condition, because a scheduled rerun keeps the previous run's `Ready`.
        """
        return self.condition("Ready" if self.holds("Finished") else "Finished")

    @property
    def progress_counts(self) -> tuple[int, int] | None:
        """The two numbers of `progress`: how many are done, and how many are planned."""
        counts = re.fullmatch("([0-9]{1,9})/([1-9][0-9]{0,8})", self.progress or "")
        return (int(counts[1]), int(counts[2])) if counts else None

    def to_json(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)


class Status(BaseStatus):
    run: Run | None = None
    """The current run."""
    point_progress: PointProgress | None = None
    """How far the current point has come. The operator sets it only during a point's measured period, which follows the
    warm-up."""
    environment: Environment = Environment()
    """The hardware and software that the run really used."""
    warnings: list[Caveat] = []
    """Warnings about the whole run and not one point, such as a setting that cannot work on this GPU."""
    failure: Failure | None = None
    """Why the run failed."""
    summary: Summary | None = None
    """The first scenario's best point, rounded for `kubectl get`."""
    searches: list[SearchResult] = []
    """What each `load.search` found."""
    capacity: list[Capacity] = []
    """The capacity that is needed to serve `slo.rate`, for each scenario with a point that meets the SLO."""
    artifacts: StoredArtifacts | None = None
    """Where the run's full data is stored, and whether it is complete."""
    history: list[PastRun] = []
    """The last ten runs that ended before this one, newest first."""
    results: list[Result] = []
    """The figures of each point that has been measured."""

    @property
    def measurement_count(self) -> int:
        """How many measurements the results were made from."""
        return sum(result.repeats for result in self.results)
