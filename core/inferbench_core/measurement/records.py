"""This module defines the stored record of one repeat of a point.

A record says only what happened. It holds no verdict, so results can be computed from it for any SLO. Its
`tallies` only count requests against the limits that applied at the time, which keeps those counts exact in a sample.

The "window" is the measured period of a point, which follows the warm-up.
"""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from inferbench_core.measurement.client_health import ClientHealth
from inferbench_core.measurement.rows import Count, Rows
from inferbench_core.measurement.samples import Telemetry
from inferbench_core.measurement.totals import Totals
from inferbench_core.schema import Model
from inferbench_core.spec.slo_spec import LimitName
from inferbench_core.status.benchmark_status import Environment
from inferbench_core.status.growth import LoadgenUse
from inferbench_core.status.results import ScenarioLoad


class SearchHints(Model):
    """These are the fields of `search` that steer it, as it began with them, which later edits must not change."""

    start: PositiveFloat | None = None
    give_up_below: PositiveFloat | None = None
    give_up_below_rate: PositiveFloat | None = None


class Point(ScenarioLoad):
    """A point is one scenario at one load. This also says which repeat of it is meant."""

    repeat: PositiveInt
    step: PositiveInt | None = None
    """In a search, this is the number of the measurement."""
    hints: SearchHints | None = None
    """Every point of a search that may use probes has these. A search without them is a plain bisection."""
    probe: Annotated[float, Field(gt=0, lt=1)] | None = None
    """A probe is a search's short look at a load, and has no result. This is its share of a full point's length."""
    warmup_s: PositiveFloat | None = None
    """A search's full point on a warm engine has this warm-up, in place of the scenario's longer default."""

    @property
    def title(self) -> str:
        """Return the point's name. A probe has its own, so that nothing pools it with the full points of its load."""
        return f"{super().title}, probe" if self.probe else super().title

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and self._identify() == other._identify()

    def __hash__(self) -> int:
        return hash(self._identify())

    def _identify(self) -> tuple[object, ...]:
        """Leave out the later fields, since an older load generator drops them, and measures the point in full."""
        return self.scenario, self.concurrency, self.rate, self.speed, self.repeat, self.step

    @model_validator(mode="after")
    def check_load(self) -> Self:
        if [load > 0 for load in (self.concurrency, self.rate, self.speed) if load is not None] != [True]:
            raise ValueError("it needs exactly one load, above 0")
        return self

    def __str__(self) -> str:
        return f"{self.title}, repeat {self.repeat}" if self.repeat > 1 else self.title


class Histogram(Model):
    """This counts lengths of time, each rounded by at most 0.5%. Their total and their maximum are exact."""

    counts_by_us: dict[Count, PositiveInt] = {}
    total_us: Count = 0
    max_us: Count = 0


class LullCounts(Model):
    """This counts the requests that were due after a spike, by the seconds since its end, rounded up to two digits."""

    sent: dict[PositiveInt, Count] = {}
    missed: dict[PositiveInt, Count] = {}
    """This counts those that were not good, failures included."""


class Tally(Model):
    """This counts the measured successes by how they did against the limits of an SLO.

    A count is a whole number, unless it is estimated from a sample of the rows.
    """

    good: NonNegativeFloat
    good_output_tokens: NonNegativeFloat
    output_tokens: NonNegativeFloat
    """These are the tokens of all the successes, good or not."""
    over: dict[LimitName, Count] = {}
    """This counts the successes that were slower than each limit."""
    unobserved: dict[LimitName, Count] = {}
    """This counts the successes that missed a limit because that latency could not be observed."""
    lull: LullCounts | None = None
    """Only a stage that follows a spike has this."""
    by_limit_use: dict[int, Count] | None = None
    """A search counts the successes by their worst latency as a multiple of its limit. A key is 100 times the
    logarithm of that, rounded up, so the good requests have keys up to 0."""


class Part(Model):
    """A part sums up the requests of one class in one stage."""

    totals: Totals
    tallies: dict[str, Tally] = {}
    """This has the exact tally for the SLO that the class was measured under, keyed by `Slo.limits`."""


class Breakdown(Model):
    """A breakdown divides the measurement of a mix, or of stages, by class and by stage."""

    class_names: list[str] = []
    stage_ends_us: list[Count] = []
    """This is when each stage was planned to end, counted from the window's start."""
    parts: list[list[Part]]
    """Each class has a part for each stage. There is one class without a mix, and one stage without stages."""
    gaps_by_class: list[Histogram] = []
    gaps_by_stage: list[Histogram] = []
    sessions_by_class: list[Histogram] = []

    @model_validator(mode="after")
    def check_shape(self) -> Self:
        classes, stages = len(self.class_names), len(self.stage_ends_us)
        histograms = (len(self.gaps_by_class), len(self.sessions_by_class), len(self.gaps_by_stage))
        if list(map(len, self.parts)) != [stages or 1] * (classes or 1) or histograms != (classes, classes, stages):
            raise ValueError("its parts do not match its classes and stages")
        return self


class Imported(Model):
    """This marks a measurement that another tool made, which has no queue times and no `ClientHealth` figures."""

    tool: str
    has_send_times: bool


class Measurement(Model):
    """A measurement is everything that was recorded during one repeat of a point."""

    format_version: Literal[1, 2] = 2
    point: Point
    attempt: PositiveInt = 1
    started_at: datetime
    lead_us: Count = 0
    """If the window opens with the first request, this is the time from the planned start to `started_at`."""
    window_us: Annotated[int, Field(gt=0, lt=2**53)]
    stopped_early: bool = False
    cut_short: bool = False
    """A search stopped the measurement, as too many requests had already missed the SLO's limits."""
    simulated: bool = False
    environment: Environment | None = None
    """This is what the measurement's own attempt ran on. Format 1 lacks it, and the status's is then used."""
    tokenizer: str = ""
    engine_version: str | None = None
    rows: Rows
    rows_sampled: bool = False
    """The rows are a uniform sample of the successes."""
    totals: Totals
    tallies: dict[str, Tally] = {}
    """This has the exact tally for the SLO that the point was measured under, keyed by `Slo.limits`. With a
    `breakdown`, its parts have the tallies instead."""
    gaps: Histogram = Histogram()
    """These are the gaps between output chunks. If only a share of the requests was timed, each gap counts for all
    those that it stands for, so that histograms with different shares add up without bias."""
    sessions: Histogram = Histogram()
    """These are the lengths of the whole sessions whose last request was due in the window."""
    breakdown: Breakdown | None = None
    unsent: list[str] = []
    """Each of these sentences names something that the scenario's files hold and its requests leave out."""
    client: ClientHealth = ClientHealth()
    loadgen: LoadgenUse | None = None
    """A load generator that cannot grow leaves this out, such as that of inferbench 0.1.0."""
    telemetry: Telemetry = Telemetry()
    requests_by_address: dict[str, Count] = {}
    """If the load generator spread the load itself, this counts the requests that it sent to each `host:port`, warm-up
    included."""
    server_change: str | None = None
    """If an endpoint's pods changed while the point was measured, this sentence says how."""
    imported: Imported | None = None

    @model_validator(mode="after")
    def check_classes(self) -> Self:
        if max(self.rows.class_index, default=0) >= (len(self.breakdown.parts) if self.breakdown else 1):
            raise ValueError("a row is of a class that it does not have")
        return self

    @property
    def has_queue_times(self) -> bool:
        return not (self.point.concurrency or self.imported)
