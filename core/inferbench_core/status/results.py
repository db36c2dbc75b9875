"""The models of a point's result in a status. A figure that was not measured is absent, never 0."""

from typing import Annotated, Literal

from pydantic import Field

from inferbench_core.schema import Json, Model
from inferbench_core.status.warning_reasons import WarningReason

Clock = Literal["kernel", "user", "virtual"]  # from the most to the least exact about when a token arrived
GpuSource = Literal["dcgm", "amd", "nvml"]
ReplicaRole = Literal["replica", "prefill", "decode"]


class ScenarioLoad(Model):
    """One scenario at one load. Exactly one kind of load is set."""

    scenario: str
    """The scenario's name."""
    concurrency: Annotated[int, Field(ge=1)] | None = None
    """The number of clients, in a closed loop."""
    rate: float | None = None
    """The requests a second that were asked for, in an open loop."""
    speed: float | None = None
    """How many times as fast as recorded a trace was sent."""

    @property
    def load_kind(self) -> str:
        return "concurrency" if self.concurrency else "rate" if self.rate else "speed"

    @property
    def load(self) -> str:
        return f"{getattr(self, self.load_kind):.10g}"

    @property
    def title(self) -> str:
        return f"{self.scenario} at {self.load_kind} {self.load}"

    def load_fields(self) -> Json:
        return {name: getattr(self, name) for name in ScenarioLoad.model_fields}

    def __str__(self) -> str:
        return self.title


class Distribution(Model):
    mean: float
    """The mean."""
    p50: float
    """The median."""
    p90: float
    """The 90th percentile."""
    p95: float
    """The 95th percentile."""
    p99: float
    """The 99th percentile."""
    max: float
    """The largest value."""


class RequestCounts(Model):
    succeeded: int
    """Requests with status 200 and a whole reply: some output, no error event and a finish reason, or an embedding or a
    score for each input."""
    failed: int
    """All other requests."""
    errors: dict[str, int] = {}
    """The failures, counted by kind."""
    commonest_error: str | None = None
    """The commonest kind of failure and its first message, such as `Http429: Rate limit reached`."""
    correct: int | None = None
    """Successes whose answer held the needle and followed the JSON Schema. Absent if there is neither."""
    resent: int = 0
    """Requests sent again on a new connection, because the server closed their idle one without reading them."""


class TokenCounts(Model):
    input: int
    """Input tokens of the successes, as the engine counted them."""
    output: int | None = None
    """Output tokens of the successes, as the engine counted them. Absent for embeddings and rerank."""


class Throughput(Model):
    requests_per_second: float
    """Successes per second."""
    inputs_per_second: float | None = None
    """Texts embedded and documents ranked per second. Absent unless the API is `embeddings` or `rerank`."""
    input_tokens_per_second: float
    """Input tokens per second."""
    output_tokens_per_second: float | None = None
    """Output tokens per second. Absent for embeddings and rerank."""
    total_tokens_per_second: float
    """Input and output tokens per second."""
    output_tokens_per_second_per_gpu: float | None = None
    """Output tokens per second, divided by every GPU that the deployment held. Absent in a class or a stage."""
    peak_output_tokens_per_second: float | None = None
    """Output tokens in the busiest whole second, and never less than the mean."""
    decode_tokens_per_second_per_user: float | None = None
    """The speed at which one user's reply streams: 1000 / median TPOT."""
    e2e_tokens_per_second_per_user: float | None = Field(None, alias="e2eTokensPerSecondPerUser")
    """The median of output tokens / E2E, which includes the wait for the first token."""

    @property
    def has_inputs(self) -> bool:
        """Return whether some requests were for embeddings or rerank, whose work is all input."""
        return self.inputs_per_second is not None


class Goodput(Model):
    requests_per_second: float
    """Successes that met every limit and passed any answer check, per second."""
    output_tokens_per_second: float | None = None
    """Their output tokens per second. Absent for embeddings and rerank."""
    attainment: float | None = None
    """Their share of all requests, failures included."""
    slo_met: bool
    """Whether the attainment reached its target in each class and each stage. A whole point must also not have been cut
    short, and its queue must not have kept growing."""
    limits: str = ""
    """The SLO limits that this result was computed for."""
    why_missed: str | None = None
    """If `sloMet` is false, this says which limits were missed and by how much, or what else kept the point from it."""


class GpuUse(Model):
    source: GpuSource
    """Where the samples came from."""
    simulated: bool = False
    """The exporter was simulated, so no GPU was measured."""
    utilization_percent: float | None = None
    """Mean utilisation of the engine's GPUs."""
    mean_memory_mib: float | None = Field(None, alias="meanMemoryMiB")
    """Mean memory in use, per GPU."""
    peak_memory_mib: float | None = Field(None, alias="peakMemoryMiB")
    """The most memory in use on any one GPU."""
    mean_power_watts: float | None = None
    """Mean power of all the engine's GPUs together."""
    energy_joules: float | None = None
    """The GPUs' energy over the measured period. Absent, with the warning `EnergyWithheld`, if it could be over 3%
    off."""
    energy_from: Literal["counter", "power"] | None = None
    """`counter` if the energy is from the cards' own counters, `power` if it is integrated from power readings."""
    joules_per_output_token: float | None = None
    """That energy, divided by the output tokens that arrived in the measured period."""
    joules_per_input_token: float | None = None
    """That energy, divided by the input tokens. Absent unless the point has embeddings or rerank."""
    max_temperature_celsius: float | None = None
    """The highest temperature of any one GPU."""
    throttled_share: float | None = None
    """The share of the time that the worst GPU was slowed by heat or by its hardware's protection."""
    power_capped_share: float | None = None
    """The share of the time that the worst GPU was held at its power limit, as a busy one often is."""


class EngineUse(Model):
    peak_queue_depth: float | None = None
    """The most requests that waited at once in all replicas together, sampled each second."""
    peak_kv_cache_usage: float | None = None
    """The fullest that any replica's KV cache was, from 0 to 1."""
    prefix_cache_hit_rate: float | None = None
    """The share of prompt tokens that came from the cache. Tokens that went from prefill to decode are no hits."""
    preemptions: int | None = None
    """How often a running request was preempted for lack of KV cache."""
    speculation_acceptance: float | None = None
    """The share of drafted tokens that were accepted."""
    output_tokens: int | None = None
    """The output tokens that the engine's own counter shows for the whole point, warm-up included."""
    kv_transferred_bytes: int | None = None
    """The KV cache that went from prefill to decode replicas during the whole point."""
    mean_cpu_cores: float | None = None
    """The engine's CPU use, in cores. In a cluster it needs metrics-server."""


class Cost(Model):
    currency: str
    """The currency of `spec.cost`."""
    per_hour: float
    """The price of the whole deployment for an hour."""
    per_million_input_tokens: float | None = None
    """The cost of a million input tokens at this point's throughput. Absent unless the point has embeddings or
    rerank."""
    per_million_output_tokens: float | None = None
    """The cost of a million output tokens at this point's throughput."""
    per_million_good_output_tokens: float | None = None
    """The same, counting only requests that met the SLO. Absent if none did."""
    tokens_per_second_per_hourly_price: float | None = None
    """Output tokens per second, divided by the hourly price. Absent for embeddings and rerank."""


class Spread(Model):
    mean: float
    """The mean of the repeats' own figures."""
    median: float
    """Their median."""
    stdev: float
    """Their sample standard deviation."""
    cv: float
    """The standard deviation as a share of the mean."""
    ci95: Annotated[list[float], Field(min_length=2, max_length=2)]
    """Student's 95% interval of the mean."""


class Caveat(Model):
    reason: str
    """A stable name, such as `ClientSaturated`."""
    message: str
    """What was seen, and what to do about it."""


class Sessions(Model):
    count: int
    """Sessions of several requests that all succeeded, and whose last request was due in the measured period."""
    duration_ms: Distribution
    """The time from a session's first request to the end of its last, with its pauses; percentiles are within 0.5%."""


class PrefixCache(Model):
    hit_rate: float | None = None
    """The share of the input tokens that came from the prefix cache."""
    hit_rate_from: Literal["usage", "metrics"] | None = None
    """`usage` if the hit rate is from the replies' own counts, `metrics` if it is from the engine's metrics."""
    ideal_hit_rate: float | None = None
    """The hit rate that the workload allows: that of a cache which never forgets."""


class Figures(Model):
    """A point, each of its classes and each of its stages all have these figures."""

    requests: RequestCounts
    """The requests that were due in the measured period."""
    tokens: TokenCounts
    """Their tokens."""
    ttft_ms: Distribution | None = None
    """Time to first token."""
    tpot_ms: Distribution | None = None
    """Time per output token after the first, per request."""
    itl_ms: Distribution | None = None
    """Gaps between output chunks, pooled; percentiles are within 0.5%."""
    itl_share: float | None = None
    """ITL comes from this random share of the requests, counted by their chunks. Absent if it comes from all."""
    e2e_ms: Distribution | None = Field(None, alias="e2eMs")
    """End-to-end latency."""
    queue_ms: Distribution | None = None
    """In an open loop, from when a request was due until it was sent."""
    throughput: Throughput
    """Rates over the measured period."""
    goodput: Goodput | None = None
    """Rates of the requests that met the SLO. Absent without an SLO."""
    sessions: Sessions | None = None
    """The conversations and the agents' sessions. Absent if none ended, and in a stage."""
    prefix_cache: PrefixCache | None = None
    """The hit rate that conversations or a trace reached, and the one that they allow."""
    spread: dict[str, Spread] = {}
    """How the main figures, and those in `baseline.metrics`, vary over the repeats: `mean`, `median`, `stdev`, `cv` and
    `ci95` by the figure's name."""


class ClassResult(Figures):
    name: str
    """The name of the entry of `mix`."""


class StageResult(Figures):
    rate: float
    """The requests a second that the stage asked for. A ramp reaches them at its end."""
    ramp: bool = False
    """The rate moved evenly to `rate` during the stage."""
    seconds: float
    """The length of the stage, summed over the repeats."""


class ReplicaResult(Model):
    name: str
    """The replica's name, such as `engine-0` or `prefill-1`. For an endpoint it is the name of a pod."""
    role: ReplicaRole
    """`replica` if it serves whole requests, or else the half of each request that it serves."""
    requests: int | None = None
    """How many requests it finished during the whole point, warm-up included."""
    share: float | None = None
    """Its share of the requests of all replicas with its role."""
    engine: EngineUse | None = None
    """What its own metrics showed."""
    gpu: GpuUse | None = None
    """What its GPUs did."""


class Result(Figures, ScenarioLoad):
    repeats: int
    """How many measurements the figures cover."""
    simulated: bool = False
    """The figures come from the simulator."""
    estimated: bool = False
    """Latencies come from a sample of the requests. Counts and throughput are exact, and so is goodput unless the
    SLO's limits were edited after the point was measured."""
    search_answer: bool = False
    """This is the load that its scenario's search found."""
    seconds: float
    """The length of the measured period, which follows the warm-up, summed over the repeats."""
    peak_concurrency: int
    """The most requests that were in flight at one instant."""
    classes: list[ClassResult] = []
    """The figures of each class of a `mix`, held against that class's own SLO."""
    stages: list[StageResult] = []
    """The figures of the requests that were due in each of `load.stages`."""
    recovery_seconds: float | None = None
    """How long after a spike's end the engine met the SLO again, in the slowest repeat. Absent without a spike and an
    SLO, and with the warning `NotRecovered` or `RecoveryUnknown`."""
    gpu: GpuUse | None = None
    """What all of the deployment's GPUs did in the measured period."""
    engine: EngineUse | None = None
    """What the engine's own metrics showed in the measured period, for all replicas together."""
    replicas: list[ReplicaResult] = []
    """What each replica did. It is empty for a lone engine with no router."""
    cost: Cost | None = None
    """What the tokens cost. Absent without `spec.cost`."""
    warnings: list[Caveat] = []
    """What a reader of these figures should know."""

    def find_warning(self, reason: WarningReason) -> Caveat | None:
        return next((warning for warning in self.warnings if warning.reason == reason), None)


class Summary(ScenarioLoad):
    output_tokens_per_second: float | None = None
    """Output tokens per second at that point. Absent for embeddings and rerank."""
    inputs_per_second: float | None = None
    """Texts embedded and documents ranked per second at that point."""
    ttft_p50_ms: float | None = None
    """Median time to first token at that point."""
    ttft_p99_ms: float | None = None
    """99th percentile of the time to first token at that point."""
    goodput_requests_per_second: float | None = None
    """Goodput at that point."""
    simulated: bool = False
    """The figures come from the simulator."""


class Probe(Model):
    load: float
    """The load that was probed."""
    seconds: float
    """How long it was measured."""
    slo_met: bool | None = None
    """Whether it met the SLO for that short time. Absent if the probe could not tell."""


class SearchResult(Model):
    scenario: str
    """The scenario's name."""
    over: Literal["rate", "concurrency", "speed"]
    """The kind of load that was searched."""
    outcome: Literal["Searching", "Found", "MinFails", "MaxPasses", "Inconclusive", "GaveUp"]
    """`MinFails` if even `min` misses the SLO, and `MaxPasses` if even `max` meets it. It is `Inconclusive` if no load
    met the SLO and the load generator's own faults voided the lowest, and `GaveUp` if the answer is clearly below
    `giveUpBelow`."""
    load: float | None = None
    """The highest load that meets the SLO. Absent while searching, and if there is none."""
    at_least: bool = False
    """The measurements do not show that the limit is just above `load`, so it may lie higher."""
    highest_passed: float | None = None
    """After `GaveUp`, the highest load that met the SLO in a full point, if any did. It is not the limit."""
    lowest_missed: float | None = None
    """After `GaveUp`, the lowest load above that which missed the SLO."""
    probes: list[Probe] | None = None
    """The short measurements that led the search towards the limit, in order. They are not in `results`."""
    confirmed: bool | None = None
    """Whether the search's other measurements confirm `load`."""
    precision: float | None = None
    """The search's `precision`, from which a comparison knows how uncertain `load` is."""
    objective: str
    """The limits and the attainment that it was searched for."""
    message: str
    """The outcome, in a sentence."""


class Capacity(Model):
    scenario: str
    """The scenario's name."""
    rate_per_replica: float
    """The requests a second that one replica served within the SLO, which is the deployment's divided by
    `engine.replicas`. For stages or a trace this is their mean, so it holds for traffic of the same shape."""
    peak_rate_per_replica: float | None = None
    """With `load.stages`, one replica's rate in the highest stage. It was held only as long as that stage lasts."""
    speed_per_replica: float | None = None
    """With a trace at a speed, how many times the recorded traffic one replica served within the SLO."""
    replicas: int
    """How many replicas `slo.rate` needs, if they scale linearly. With `engine.prefill`, a replica is the whole group
    of prefill and decode replicas, so that their ratio is kept."""
    pods: int | None = None
    """For an endpoint, a replica is all that stands behind it. If its pods are known, this is how many that makes."""
    lower_bound: bool = False
    """The rate is from a closed loop, which has no bursts, so real traffic needs more. Measure at a `rate`."""
    upper_bound: bool = False
    """No higher load was seen to miss the SLO, so fewer replicas may do. Find the limit with `load.search`."""
    gpus: int | None = None
    """Their GPUs together."""
    cost_per_hour: float | None = None
    """Their price together, in the currency of `spec.cost`."""
