"""The catalogue of a point's figures: the numbers in its result, such as throughput or median TTFT.

A figure's one entry in `FIGURES` gives it a CSV column, a Prometheus metric, a column in the report's detail tables
and a name for `baseline.metrics` and `compare --metric`, as far as the entry asks for each.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from inferbench_core.status.part_results import PartResult
from inferbench_core.status.results import Distribution, Result

Read = Callable[[Result], float | None]
DetailTable = Literal["volume", "latency", "sessions", "cost", "gpu", "engine"]


class ExportedMetric(NamedTuple):
    """This is a gauge on the operator's metrics page. Its full name starts with `inferbench_result_`."""

    name: str
    description: str


@dataclass(frozen=True, eq=False)
class Figure:
    """A figure is one number of a result, together with the name that each kind of output gives it."""

    source: str | Read
    """This is the attribute of `Result` that holds the figure, or a function that computes it."""
    name: str = ""
    """Reports call the figure by this name."""
    unit: str = ""
    """Reports show this unit, in which `{}` stands for the currency."""
    _: KW_ONLY
    column: str | None = None
    """CSV and the notebook's `points` have the figure in this column."""
    metric: ExportedMetric | None = None
    table: DetailTable | None = None
    """The HTML report lists the figure in this detail table."""
    title: str = ""
    """A figure with a title can be compared between runs, and the comparison's messages call it by that title."""
    higher_is_better: bool = False
    needs_same_slo: bool = False
    """The figure can be compared only between results that were computed for the same SLO limits."""
    proportional_to: "Figure | None" = None
    """The figure has no spread of its own, and takes its noise from this one."""
    inverse_of: "Figure | None" = None
    """The figure takes its noise from this one, and falls as that rises."""
    is_count: bool = False
    rounding: Literal["significant", "whole", "down"] = "significant"
    """Reports round the figure in this way, unless it is a count."""
    scale: float = 1
    """Reports multiply the stored value by this, for example to turn a share into a percentage."""
    latency: str = ""
    """This names the latency, such as `ttft`, if the figure is a statistic of one."""
    statistic: str = ""
    without_output: "Figure | None" = None
    """This figure is read instead for embeddings and rerank, which have no output tokens."""

    def adapt_to(self, result: Result) -> "Figure":
        return self.without_output if self.without_output and not has_output(result) else self

    @cached_property
    def _attributes(self) -> list[str]:
        return self.source.split(".") if isinstance(self.source, str) else []

    @property
    def section(self) -> str:
        """Return the section of a result that holds the figure, such as `gpu`, or "" if the figure is computed."""
        return self._attributes[0] if self._attributes else ""

    @cached_property
    def path(self) -> str:
        """Return the name that `baseline.metrics` and a result's `spread` use, such as `ttftMs.p50`."""
        return re.sub("_(.)", lambda match: match[1].upper(), ".".join(self._attributes))

    @property
    def noise_source(self) -> "Figure":
        """Return the figure whose spread over the repeats tells how noisy this one is."""
        return self.proportional_to or self.inverse_of or self

    @property
    def is_priced(self) -> bool:
        return "{}" in self.unit

    def read(self, result: Result) -> float | None:
        """Return the figure as a status stores it, or None if it was not measured."""
        if (adapted := self.adapt_to(result)) is not self:
            return adapted.read(result)
        if callable(self.source):
            return self.source(result)
        value: object = result
        for attribute in self._attributes:
            value = None if value is None else getattr(value, attribute)
        assert value is None or isinstance(value, int | float)
        return value

    def read_scaled(self, result: Result) -> float | None:
        """Return the figure in the unit that reports show, or None if it was not measured."""
        return None if (value := self.read(result)) is None else value * self.scale

    def unit_of(self, result: Result) -> str:
        return self.adapt_to(result).unit.format(result.cost.currency if result.cost else "")

    def basis_of(self, result: Result) -> tuple[str, str]:
        """Return the unit and the SLO limits, which two results must share for the figure to be comparable."""
        return self.unit_of(result), result.goodput.limits if self.needs_same_slo and result.goodput else ""

    def interval_of(self, result: Result) -> tuple[float, float] | None:
        """Return the 95% confidence interval of the figure's mean over the repeats, in the unit that reports show."""
        if (adapted := self.adapt_to(result)) is not self:
            return adapted.interval_of(result)
        spread, value = result.spread.get(self.noise_source.path), self.read_scaled(result)
        if not spread or not value or not (pooled := self.noise_source.read(result)):
            return None
        low, high = (max(end, 0) / pooled for end in spread.ci95)
        if self.inverse_of:
            return value / high, value / low if low else math.inf
        return value * low, value * high


def has_output(result: Result) -> bool:
    """Return whether some requests ask for output tokens, as those for embeddings and rerank do not."""
    return result.tokens.output is not None


def _divide_by(numerator: float, figure: Figure) -> Read:
    return lambda result: numerator / value if (value := figure.read(result)) else None


def _per_success(count_tokens: Callable[[Result], int | None]) -> Read:
    def read(result: Result) -> float | None:
        tokens, count = count_tokens(result), result.requests.succeeded
        return round(tokens / count, 2) if count and tokens is not None else None

    return read


def _count_timeouts(result: Result) -> int:
    return result.requests.errors.get("Timeout", 0)


def _count_other_errors(result: Result) -> int:
    return sum(result.requests.errors.values()) - _count_timeouts(result)


def _compute_success_percent(result: Result) -> float | None:
    sent = result.requests.succeeded + result.requests.failed
    return 100 * result.requests.succeeded / sent if sent else None


def _read_itl_share(result: Result) -> float | None:
    return (result.itl_share or 1.0) if result.itl_ms else None


def _define_latencies() -> Iterator[Figure]:
    """Yield a figure for each statistic of each latency."""
    all_but_max, median_and_tail = ("mean", "p50", "p90", "p95", "p99"), ("p50", "p99")
    for latency, label, description, tabulated, comparable in (
        ("ttft", "TTFT", "Time to first token.", all_but_max, all_but_max),
        ("tpot", "TPOT", "Time per output token after the first.", all_but_max, all_but_max),
        ("itl", "ITL", "Gaps between output chunks.", median_and_tail, all_but_max),
        ("e2e", "E2E", "End-to-end latency.", all_but_max, all_but_max),
        ("queue", "queue", "In an open loop, from due until sent.", median_and_tail, ()),
    ):
        for statistic in Distribution.model_fields:
            yield Figure(
                f"{latency}_ms.{statistic}",
                f"{label} {statistic}",
                "ms",
                column=f"{latency}_{statistic}_ms",
                metric=ExportedMetric(f"{latency}_seconds", description),
                table="latency" if statistic in tabulated else None,
                title=f"{label} {statistic}" if statistic in comparable else "",
                latency=latency,
                statistic=statistic,
            )


def _define_session_times() -> Iterator[Figure]:
    for statistic in Distribution.model_fields:
        yield Figure(
            f"sessions.duration_ms.{statistic}",
            f"session {statistic}",
            "s",
            column=f"session_{statistic}_ms",
            metric=ExportedMetric("session_seconds", "The time from a session's first request to the end of its last."),
            table="sessions" if statistic in ("p50", "p99") else None,
            scale=0.001,
            statistic=statistic,
        )


LATENCIES = {(figure.latency, figure.statistic): figure for figure in _define_latencies()}
TTFT, TPOT, E2E = (LATENCIES[latency, "p50"] for latency in ("ttft", "tpot", "e2e"))
TTFT_P99, TPOT_P99, E2E_P99 = (LATENCIES[latency, "p99"] for latency in ("ttft", "tpot", "e2e"))

# An entry has a name of its own if other code refers to it. Columns appear in the order of the entries.
# fmt: off
FIGURES = (
    Figure("repeats", column="repeats", is_count=True),
    Figure("seconds", "duration", "s", column="seconds", table="volume"),
    Figure("peak_concurrency", column="peak_concurrency", is_count=True),
    SUCCEEDED := Figure("requests.succeeded", "requests", "ok", column="succeeded", table="volume", is_count=True),
    FAILED := Figure("requests.failed", "", "failed", column="failed", is_count=True),
    CORRECT := Figure("requests.correct", "answers", "correct", column="correct", table="volume", is_count=True),
    Figure(_count_timeouts, "timeouts", column="timeouts", table="volume", is_count=True),
    Figure(_count_other_errors, "other errors", table="volume", is_count=True),
    SUCCESS := Figure(_compute_success_percent, "success", "%", table="volume", higher_is_better=True, rounding="down"),
    Figure(
        "tokens.input", "input", "tokens", column="input_tokens", table="volume", is_count=True,
        metric=ExportedMetric("input_tokens", "Input tokens of a point's successes."),
    ),
    Figure(
        "tokens.output", "output", "tokens", column="output_tokens", table="volume", is_count=True,
        metric=ExportedMetric("output_tokens", "Output tokens of a point's successes."),
    ),
    Figure(_per_success(lambda result: result.tokens.input), column="input_tokens_per_request"),
    Figure(_per_success(lambda result: result.tokens.output), column="output_tokens_per_request"),

    REQUEST_RATE := Figure(
        "throughput.requests_per_second", "throughput", "requests/s", column="requests_per_second", table="volume",
        title="requests/s", higher_is_better=True,
        metric=ExportedMetric("requests_per_second", "Successes per second."),
    ),
    INPUT_RATE := Figure(
        "throughput.inputs_per_second", "throughput", "inputs/s", column="inputs_per_second", table="volume",
        title="inputs/s", higher_is_better=True,
        metric=ExportedMetric("inputs_per_second", "Texts embedded and documents ranked per second."),
    ),
    INPUT_TOKEN_RATE := Figure(
        "throughput.input_tokens_per_second", "throughput", "input tokens/s", column="input_tokens_per_second",
        table="volume", metric=ExportedMetric("input_tokens_per_second", "Input tokens per second."),
    ),
    THROUGHPUT := Figure(
        "throughput.output_tokens_per_second", "throughput", "output tokens/s", column="output_tokens_per_second",
        table="volume", title="output tokens/s", higher_is_better=True,
        metric=ExportedMetric("output_tokens_per_second", "Output tokens per second."),
    ),
    THROUGHPUT_PER_GPU := Figure(
        "throughput.output_tokens_per_second_per_gpu", "throughput per GPU", "output tokens/s",
        column="output_tokens_per_second_per_gpu", table="volume", title="output tokens/s per GPU",
        higher_is_better=True, proportional_to=THROUGHPUT,
        metric=ExportedMetric("output_tokens_per_second_per_gpu", "Output tokens per second for each GPU held."),
    ),
    Figure(
        "throughput.total_tokens_per_second", "throughput", "total tokens/s", column="total_tokens_per_second",
        table="volume",
    ),
    Figure("throughput.peak_output_tokens_per_second", column="peak_output_tokens_per_second"),
    Figure("throughput.decode_tokens_per_second_per_user", column="decode_tokens_per_second_per_user"),
    USER_SPEED := Figure(
        _divide_by(1000, TPOT), "speed per user", "tokens/s", table="volume", higher_is_better=True, inverse_of=TPOT,
    ),
    Figure(_divide_by(1000, TPOT_P99), "speed per user at p99", "tokens/s", table="volume"),
    QUERY_SPEED := Figure(
        "throughput.e2e_tokens_per_second_per_user", "speed per query", "tokens/s",
        column="e2e_tokens_per_second_per_user", table="volume", higher_is_better=True,
    ),

    *LATENCIES.values(),
    Figure(_read_itl_share, column="itl_share"),

    ATTAINMENT := Figure(
        "goodput.attainment", "attainment", "%", column="attainment", scale=100, rounding="down",
        title="attainment", higher_is_better=True, needs_same_slo=True,
        metric=ExportedMetric("slo_attainment_ratio", "The share of all requests that met the SLO."),
    ),
    GOODPUT := Figure(
        "goodput.requests_per_second", "goodput", "requests/s", column="good_requests_per_second",
        title="good requests/s", higher_is_better=True, needs_same_slo=True,
        metric=ExportedMetric("good_requests_per_second", "Requests that met the SLO, per second."),
    ),
    Figure(
        "goodput.output_tokens_per_second", column="good_output_tokens_per_second",
        metric=ExportedMetric(
            "good_output_tokens_per_second", "Output tokens of the requests that met the SLO, per second."
        ),
    ),
    RECOVERY := Figure(
        "recovery_seconds", "recovery", "s", column="recovery_seconds", rounding="whole", needs_same_slo=True,
        metric=ExportedMetric("recovery_seconds", "The time from a spike's end until the SLO was met again."),
    ),

    Figure("sessions.count", "sessions", column="sessions", table="sessions", is_count=True),
    *_define_session_times(),
    Figure(
        "prefix_cache.hit_rate", "cache hits", "% reached", column="cache_hit_rate", table="sessions", scale=100,
        metric=ExportedMetric("cache_hit_ratio", "The share of the input tokens that came from the prefix cache."),
    ),
    Figure(
        "prefix_cache.ideal_hit_rate", "cache hits", "% possible", column="ideal_cache_hit_rate", table="sessions",
        scale=100, metric=ExportedMetric("ideal_cache_hit_ratio", "The hit rate that the workload allows."),
    ),

    Figure("gpu.utilization_percent", "GPU busy", "%", column="gpu_utilization_percent", table="gpu"),
    Figure(
        "gpu.mean_memory_mib", "mean memory", "MiB per GPU", column="gpu_mean_memory_mib", table="gpu",
        rounding="whole",
    ),
    Figure(
        "gpu.peak_memory_mib", "peak memory", "MiB per GPU", column="gpu_peak_memory_mib", table="gpu",
        rounding="whole",
    ),
    POWER := Figure(
        "gpu.mean_power_watts", "power", "W", column="gpu_mean_power_watts", table="gpu",
        metric=ExportedMetric("gpu_power_watts", "Mean power of all the engine's GPUs together."),
    ),
    Figure(
        "gpu.energy_joules", column="gpu_energy_joules",
        metric=ExportedMetric("gpu_energy_joules", "The GPUs' energy over a point's window."),
    ),
    ENERGY := Figure(
        "gpu.joules_per_output_token", "energy", "J/token", column="gpu_joules_per_output_token", table="gpu",
        title="joules per output token",
        metric=ExportedMetric("gpu_energy_per_output_token_joules", "The GPUs' energy for each output token."),
    ),
    INPUT_ENERGY := Figure(
        "gpu.joules_per_input_token", "energy", "J/input token", column="gpu_joules_per_input_token", table="gpu",
        metric=ExportedMetric("gpu_energy_per_input_token_joules", "The GPUs' energy for each input token."),
    ),
    Figure(_divide_by(1, ENERGY), "efficiency", "tokens/s per W", table="gpu"),
    Figure(
        "gpu.max_temperature_celsius", "hottest GPU", "°C", column="gpu_max_temperature_celsius", table="gpu",
        rounding="whole",
    ),

    Figure("engine.mean_cpu_cores", "CPU", "cores", column="mean_cpu_cores", table="engine"),
    Figure(
        "engine.peak_queue_depth", "peak queue", "requests", column="peak_queue_depth", table="engine",
        rounding="whole",
    ),
    Figure("engine.peak_kv_cache_usage", "peak KV cache", "%", column="peak_kv_cache_usage", table="engine", scale=100),
    Figure(
        "engine.prefix_cache_hit_rate", "prefix hits", "%", column="prefix_cache_hit_rate", table="engine", scale=100,
    ),
    Figure(
        "engine.speculation_acceptance", "drafts accepted", "%", column="speculation_acceptance", table="engine",
        scale=100,
    ),
    Figure("engine.preemptions", "preemptions", column="preemptions", table="engine", is_count=True),
    Figure("engine.output_tokens", column="engine_output_tokens", is_count=True),
    KV_TRANSFERRED := Figure(
        "engine.kv_transferred_bytes", "KV transferred", "MiB", column="kv_transferred_bytes", table="engine",
        scale=2**-20,
        metric=ExportedMetric("kv_transferred_bytes", "The KV cache that went from prefill to decode replicas."),
    ),

    PRICE := Figure("cost.per_hour", "price", "{}/h", column="cost_per_hour", table="cost"),
    INPUT_COST := Figure(
        "cost.per_million_input_tokens", "cost", "{}/1M input tokens", column="cost_per_million_input_tokens",
        table="cost", inverse_of=INPUT_RATE,
        metric=ExportedMetric("cost_per_million_input_tokens", "The cost of a million input tokens."),
    ),
    COST := Figure(
        "cost.per_million_output_tokens", "cost", "{}/1M output tokens", column="cost_per_million_output_tokens",
        table="cost", inverse_of=THROUGHPUT,
        metric=ExportedMetric("cost_per_million_output_tokens", "The cost of a million output tokens."),
    ),
    GOOD_COST := Figure(
        "cost.per_million_good_output_tokens", "cost", "{}/1M good output tokens",
        column="cost_per_million_good_output_tokens", table="cost", inverse_of=GOODPUT, needs_same_slo=True,
        metric=ExportedMetric(
            "cost_per_million_good_output_tokens", "The cost of a million output tokens that met the SLO."
        ),
    ),
    THROUGHPUT_PER_PRICE := Figure(
        "cost.tokens_per_second_per_hourly_price", "throughput per price", "tokens/s per {}/h",
        column="tokens_per_second_per_hourly_price", table="cost", higher_is_better=True, proportional_to=THROUGHPUT,
    ),
)
# fmt: on

# `baseline.metrics` and `compare --metric` accept these, by their paths.
COMPARABLE_FIGURES = {figure.path: figure for figure in FIGURES if figure.title}
# These always get a spread when there are repeats. Giving every figure one would make each status much longer.
MAIN_FIGURE_PATHS = tuple(
    figure.path
    for figure in (THROUGHPUT, INPUT_RATE, GOODPUT, TTFT, LATENCIES["ttft", "p95"], TTFT_P99, TPOT, TPOT_P99, E2E)
)
# `compare` shows these by default. `choose_figures` adds inputs a second wherever they apply.
DEFAULT_COMPARED_PATHS = tuple(path for path in MAIN_FIGURE_PATHS if path != INPUT_RATE.path)

# Reports rank by these, which every API has. Results in different units are never ranked together.
WORK_RATE = replace(THROUGHPUT, without_output=INPUT_RATE)
WORK_COST = replace(COST, without_output=INPUT_COST)
GOOD_WORK_COST = replace(GOOD_COST, without_output=INPUT_COST)
WORK_ENERGY = replace(ENERGY, without_output=INPUT_ENERGY)


def choose_figures(paths: Iterable[str], result: Result) -> list[Figure]:
    """Return the comparable figures that these paths stand for in this result.

    Inputs a second are the throughput of embeddings and rerank. Their whole reply comes at once, so E2E stands for
    TTFT, and they have no other figure about output tokens.

    A class or a stage has no GPU figures. A stage's throughput is left out too, as a slower engine carries more work
    over from a spike, and so has the higher throughput in the next stage.
    """
    lacked = []
    if isinstance(result, PartResult):
        lacked = ["gpu", "throughput"] if result.stage else ["gpu"]
    chosen = []
    for figure in (COMPARABLE_FIGURES[path] for path in paths):
        if has_output(result):
            chosen += [] if figure is INPUT_RATE else [figure]
        elif figure.latency == "ttft":
            chosen.append(LATENCIES["e2e", figure.statistic])
        elif figure.latency not in ("tpot", "itl") and figure not in (THROUGHPUT, THROUGHPUT_PER_GPU, ENERGY):
            chosen.append(figure)
        if figure in (THROUGHPUT, INPUT_RATE) and result.throughput.has_inputs:
            chosen.append(INPUT_RATE)
    if lacked:
        chosen = [figure for figure in chosen if figure is not THROUGHPUT_PER_GPU]
    return [figure for figure in dict.fromkeys(chosen) if figure.section not in lacked]
