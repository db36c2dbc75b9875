"""This module defines a scenario's load, which says how hard and how long its requests drive the engine."""

import math
from itertools import accumulate
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import Field

from inferbench_core.schema import (
    LONGEST_DURATION,
    MAX_CONCURRENCY,
    Duration,
    DurationOrZero,
    Rule,
    Share,
    SpecSection,
    at_most_one,
    between,
    microseconds,
)

SPARE_MEASUREMENTS = 5  # A search may take this many measurements more than plain bisection would.
MAX_REQUESTS = 10_000_000
MAX_STAGES = 32

Points = Field(min_length=1, max_length=32)
DISTINCT = Rule(
    "self.all(one, self.exists_one(other, other == one))",
    lambda values: len(set(values)) == len(values),
    "must not name a value twice: use the field repeats to measure a point again",
)
Rate = Annotated[float, between(0.001, 100_000)]


DEFAULT_SPEED_BOUNDS = {"min": 0.5, "max": 32.0}
_IS_OVER_SPEED = "has(self.over) && self.over == 'speed'"
_SEARCH_MIN = f"(has(self.min) ? double(self.min) : {_IS_OVER_SPEED} ? {DEFAULT_SPEED_BOUNDS['min']} : 1.0)"
_SEARCH_MAX = f"(has(self.max) ? double(self.max) : {_IS_OVER_SPEED} ? {DEFAULT_SPEED_BOUNDS['max']} : 200.0)"


class Search(SpecSection):
    over: Literal["rate", "concurrency", "speed"] = "rate"
    """Whether the search varies the request rate, the concurrency, or the speed at which a trace is replayed."""
    min: Rate = 1
    """The lowest load that the search tries. A search over `speed` starts from 0.5 unless this is given."""
    max: Rate = 200
    """The highest load that the search tries. A search over `speed` goes up to 32 unless this is given."""
    precision: Annotated[float, between(0.01, 0.5)] = 0.05
    """How close the search's answer must be to the true limit, as a share of the answer. Halving it takes one more
    measurement."""
    start: Rate | None = None
    """A guess of the answer, from which the search starts. A wrong guess costs measurements, but not accuracy. A suite
    fills it in from its finished cells. Editing it starts no run."""
    give_up_below: Rate | None = None
    """Ends the search as soon as its answer is clearly below this load. Tuning fills it in, to stop a losing trial.
    Editing it starts no run."""
    give_up_below_rate: Rate | None = None
    """Likewise ends a search over concurrency, if its answer clearly serves fewer requests a second than this."""

    rules: ClassVar = [
        Rule(
            f"{_SEARCH_MIN} < {_SEARCH_MAX}",
            lambda search: search.min < search.max,
            "search.min must be below search.max; they default to 1 and 200, or to 0.5 and 32 for a speed",
        ),
        Rule(
            f"!has(self.over) || self.over != 'concurrency' || [{_SEARCH_MIN}, {_SEARCH_MAX}]"
            f".all(end, end == double(int(end)) && end <= {MAX_CONCURRENCY}.0)",
            lambda search: (
                search.over != "concurrency"
                or all(end % 1 == 0 and end <= MAX_CONCURRENCY for end in (search.min, search.max))
            ),
            f"with search.over: concurrency, search.min and search.max must be whole numbers up to {MAX_CONCURRENCY}",
        ),
    ]

    def model_post_init(self, context: Any) -> None:
        if self.over == "speed":  # These do not count as written, so they stay out of the spec's hash.
            vars(self).update({end: at for end, at in DEFAULT_SPEED_BOUNDS.items() if end not in self.model_fields_set})


class Stage(SpecSection):
    rate: Rate
    """The request rate in this stage, in requests a second. A `ramp` reaches it at the stage's end."""
    duration: Duration
    """How long the stage lasts."""
    ramp: bool = False
    """Changes the rate steadily from that of the stage before, instead of in one step."""


def _total_us(stages: list[Stage]) -> int:
    return sum(microseconds(stage.duration) for stage in stages)


Stages = Annotated[
    list[Stage],
    Field(min_length=1, max_length=MAX_STAGES),
    Rule(
        "size(self) == 0 || !has(self[0].ramp) || !self[0].ramp",
        lambda stages: not stages[0].ramp,
        "a ramp starts from the rate of the stage before it, so put a stage with the starting rate first",
    ),
    Rule(
        None,
        lambda stages: _total_us(stages) <= microseconds(LONGEST_DURATION),
        f"must last at most {LONGEST_DURATION} together",
    ),
]


class StageSpan(NamedTuple):
    """A span places a stage in the measured period. Its rate changes linearly from its start to its end."""

    start_s: float
    end_s: float
    start_rate: float
    end_rate: float

    @property
    def mean_rate(self) -> float:
        return (self.start_rate + self.end_rate) / 2

    @property
    def expected_requests(self) -> float:
        return self.mean_rate * (self.end_s - self.start_s)


def searches_in_cel(load: str, over: str) -> str:
    """Return the CEL expression for whether the load at this path names `over` as what its search varies."""
    return f"(has({load}.search) && has({load}.search.over) && {load}.search.over == '{over}')"


def has_rate_in_cel(load: str) -> str:
    """Return the CEL expression that makes the test of `Load.has_rate` on the load at this path."""
    searches_rate = f"has({load}.search) && (!has({load}.search.over) || {load}.search.over == 'rate')"
    return f"(has({load}.rate) || has({load}.stages) || {searches_rate})"


class Load(SpecSection):
    concurrency: Annotated[list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]], Points, DISTINCT] | None = None
    """The numbers of concurrent clients to measure, as a list such as `[4]` or `[1, 8]`, one point for each. This is a
    closed loop: a client sends its next request when its last one ends. Default: `[1, 4, 16, 64]`, unless there is a
    `rate`, a `search`, a `speed`, `stages` or a trace with arrival times."""
    rate: Annotated[list[Rate], Points, DISTINCT] | None = None
    """The request rates to measure, in requests a second, as a list such as `[2.5]` or `[1, 8]`, one point for each.
    This is an open loop: requests are sent on time, however slowly they are answered."""
    search: Search | None = None
    """Searches for the highest rate, concurrency or speed that meets the SLO. Changing the SLO's limits or its
    attainment runs the search again."""
    speed: Annotated[list[Rate], Points, DISTINCT] | None = None
    """The speeds at which to replay a trace's arrival times, as a list such as `[1, 2]`, one point for each: 2 is twice
    as fast as recorded. This is an open loop. Default for a trace: `[1]`."""
    stages: Stages | None = None
    """Steps and ramps of the request rate, which are sent as one unbroken point. This is an open loop. Results are
    given for each stage, and the point meets the SLO only if every stage does."""
    arrivals: Literal["poisson", "constant", "gamma"] | None = None
    """The distribution of the gaps between requests at a `rate` or in `stages`. Default: `poisson`, or `gamma` if
    there is a `burstiness`."""
    burstiness: Annotated[float, between(0.01, 100)] | None = None
    """The shape of `gamma` arrivals: 1 is Poisson, less is burstier, and more is steadier."""
    max_in_flight: Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)] | None = None
    """The most requests that an open loop has in flight at once. Further requests wait, and the wait shows in
    `queueMs`."""
    duration: Duration | None = None
    """How long each point is measured, after the warm-up. Default: `30s`, unless `requests` or `stages` are given.
    With neither `duration` nor `requests`, a trace is replayed once in full at each `speed`, also in a search."""
    requests: Annotated[int, Field(ge=1, le=MAX_REQUESTS)] | None = None
    """How many requests each repeat of a point sends, over all pods, instead of running for a `duration`. If it
    equals the concurrency, the point is a single burst."""
    warmup: DurationOrZero | None = None
    """How long the load runs unmeasured before each point. Default: a quarter of `duration`, at most `30s`. At a
    `rate`, the `thinkTime`s of one conversation are added. Without a `duration` there is no warm-up. A search shortens
    the default once the engine is warm."""
    max_error_rate: Share = 0.2
    """The highest share of failed requests that a valid point may have. A point that exceeds it after 50 or more
    requests is stopped early."""

    rules: ClassVar = [
        at_most_one("concurrency", "rate", "search", "speed", "stages"),
        at_most_one("duration", "requests"),
        # Python lets the stages' own total pass, because a resolved load holds it. In CEL, a sum costs too much.
        Rule(
            "!has(self.stages) || !has(self.requests) && !has(self.duration)",
            lambda load: (
                not load.stages
                or (not load.requests and (not load.duration or microseconds(load.duration) == _total_us(load.stages)))
            ),
            "load.stages decide how long the point lasts: remove load.duration and load.requests",
        ),
        Rule(
            "!has(self.requests) || !has(self.concurrency) || self.concurrency.all(c, c <= self.requests)",
            lambda load: not load.requests or max(load.concurrency or [1]) <= load.requests,
            "load.requests must be at least the highest value in load.concurrency, or that load is never reached",
        ),
        Rule(
            f"!has(self.requests) || !{searches_in_cel('self', 'concurrency')}"
            " || (has(self.search.max) ? double(self.search.max) : 200.0) <= double(self.requests)",
            lambda load: not (load.requests and load.searches("concurrency")) or load.search.max <= load.requests,
            "load.requests must be at least load.search.max, or that concurrency is never reached",
        ),
        Rule(
            f"{has_rate_in_cel('self')} || !(has(self.arrivals) || has(self.burstiness))",
            lambda load: load.has_rate or not (load.arrivals or load.burstiness),
            "load.arrivals and load.burstiness apply only to a request rate: add load.rate, or a load.search over the "
            "rate",
        ),
        Rule(
            "!has(self.arrivals) || (self.arrivals == 'gamma') == has(self.burstiness)",
            lambda load: not load.arrivals or (load.arrivals == "gamma") == bool(load.burstiness),
            "load.arrivals: gamma needs load.burstiness, and no other value of load.arrivals takes it",
        ),
    ]

    @property
    def highest_rate(self) -> float:
        """Return the highest rate of a sweep or of stages, or 0 if the load has neither."""
        return max(self.rate or [stage.rate for stage in self.stages or []], default=0)

    @property
    def has_rate(self) -> bool:
        return bool(self.rate or self.stages or self.searches("rate"))

    @property
    def has_speed(self) -> bool:
        """Return whether a resolved load replays a trace's own arrival times."""
        return bool(self.speed or self.searches("speed"))

    def searches(self, over: str) -> bool:
        return bool(self.search and self.search.over == over)

    @property
    def stage_spans(self) -> list[StageSpan]:
        """Return the span of each stage, in seconds from the end of the warm-up. A load without stages has none."""
        stages = self.stages or []
        edges_s = [edge_us / 1e6 for edge_us in accumulate((microseconds(each.duration) for each in stages), initial=0)]
        return [
            StageSpan(edges_s[at], edges_s[at + 1], stages[at - 1].rate if stage.ramp else stage.rate, stage.rate)
            for at, stage in enumerate(stages)
        ]

    @property
    def mean_stage_rate(self) -> float:
        """Return the mean rate over all stages. It names their point, so it is rounded to six digits."""
        spans = self.stage_spans
        return float(f"{sum(span.expected_requests for span in spans) / spans[-1].end_s:.6g}")


def search_budget(search: Search, repeats: int) -> int:
    """Return the most full points that a search may take. A probe counts by its share of one.

    Each repeat is allowed two, because it may overturn the answer and a lower load must then be measured.
    """
    places = math.log(search.max / search.min) / math.log1p(search.precision)
    if search.over == "concurrency":
        places = min(places, search.max - search.min + 1)
    return math.ceil(math.log2(max(places, 2))) + SPARE_MEASUREMENTS + 2 * (repeats - 1)
