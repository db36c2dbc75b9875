"""Follows a scenario's best point through a benchmark's runs, and finds where a figure moved.

A valid run is compared with the last valid one that measured the same workload. A figure continues that run's line only
if the two values mean the same, so a line never joins values that cannot be compared.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple

from inferbench_cli.trend.changes import NODE, KnownChange, list_changes
from inferbench_cli.trend.runs import TrendRun
from inferbench_core.comparison.differences import Reading, estimate_noise
from inferbench_core.comparison.rule import TIE_TOLERANCE, Change, classify_change, compute_relative_change
from inferbench_core.runs.history import FIGURES_OF_GENERATION, FIGURES_OF_POOLING
from inferbench_core.status.benchmark_status import BestPoint, PastRun
from inferbench_core.status.figures import GOODPUT, PRICE, Figure
from inferbench_core.status.results import Capacity

CAPACITY = Figure(
    "capacity.rate_per_replica",
    "capacity",
    "requests/s per replica",
    column="rate_per_replica",
    higher_is_better=True,
    needs_same_slo=True,
)
_KEPT = dict.fromkeys((FIGURES_OF_POOLING[0], *FIGURES_OF_GENERATION, *FIGURES_OF_POOLING))
FOLLOWED = (*sorted((each for each in _KEPT if each is not PRICE), key=lambda each: each.is_priced), CAPACITY)


class Move(NamedTuple):
    """A move is how one figure compares with an earlier run's."""

    figure: Figure
    since: datetime
    """This is when the earlier run began."""
    before: float
    after: float
    change: Change
    is_noise_known: bool

    @property
    def share(self) -> float:
        return compute_relative_change(self.before, self.after)

    @property
    def is_real(self) -> bool:
        return self.change in (Change.BETTER, Change.WORSE)


@dataclass(frozen=True, eq=False)
class Step:
    """A step is one run of one scenario."""

    run: TrendRun
    point: BestPoint | None
    capacity: Capacity | None
    readings: dict[Figure, Reading]
    previous: "Step | None" = field(default=None, repr=False)
    """The moves and the changes are counted from this step."""
    moves: dict[Figure, Move] = field(default_factory=dict)
    changes: list[KnownChange] = field(default_factory=list)
    origins: dict[Figure, "Step"] = field(default_factory=dict, repr=False)
    """For each figure that continues a line, this is the step at which the line began."""

    @property
    def summary(self) -> PastRun:
        return self.run.summary

    @property
    def counts(self) -> bool:
        return self.run.counts and self.point is not None

    @property
    def workload(self) -> tuple[str, bool] | None:
        """Return what two steps must share to be compared, or None if the run did not record it."""
        return (self.point.workload, self.summary.is_simulated) if self.point and self.point.workload else None

    @property
    def is_new_workload(self) -> bool:
        """Return whether this step measured something that no earlier step did."""
        before = self.previous and self.previous.workload
        return bool(before and self.workload and before != self.workload)

    @property
    def real_moves(self) -> list[Move]:
        return [move for move in self.moves.values() if move.is_real]

    @property
    def slo_turn(self) -> Change | None:
        """Return whether the scenario began or ceased to meet an SLO that stayed the same."""
        return _find_slo_turn(self.previous, self) if self.previous else None

    @property
    def is_notable(self) -> bool:
        """Return whether something moved or changed. Another node alone is routine."""
        has_changed = any(change.name != NODE for change in self.changes)
        return bool(self.real_moves or self.slo_turn or self.is_new_workload or has_changed)

    def origin_of(self, figure: Figure) -> "Step":
        return self.origins.get(figure, self)

    def unit_of(self, figure: Figure) -> str:
        return figure.unit.format(self.point.currency if self.point else "")


@dataclass(frozen=True)
class Series:
    """A series is one scenario of one benchmark over time, oldest first."""

    benchmark: str
    scenario: str | None
    """This is None if no run of the benchmark has a valid point."""
    steps: list[Step]
    latest: Step | None
    """This is the last step that counts."""
    drift: dict[Figure, Move]
    """This holds each figure of `latest` against the first run that it compares with, so that small moves add up."""

    @property
    def has_lost_slo(self) -> bool:
        """Return whether the last step that counts misses an SLO which an earlier one met."""
        latest = self.latest
        return any(latest and step.counts and _find_slo_turn(step, latest) is Change.WORSE for step in self.steps)

    @property
    def is_simulated(self) -> bool:
        return {step.summary.is_simulated for step in self.steps if step.point} == {True}

    @property
    def title(self) -> str:
        name = f"{self.benchmark}, {self.scenario}" if self.scenario else self.benchmark
        return f"{name} (simulated)" if self.is_simulated else name


class Trend(NamedTuple):
    title: str
    series: list[Series]
    problems: list[str]
    """Each of these says what could not be read."""


def follow_benchmark(title: str, runs: list[TrendRun]) -> list[Series]:
    """Return a series for each scenario. A run that lacks the scenario is no part of it, unless it failed at it."""
    points = [{point.scenario: point for point in run.best_points} for run in runs]
    scenarios: list[str | None] = list(dict.fromkeys(name for own in reversed(points) for name in own))
    found = []
    for name in scenarios or [None]:
        own = zip(runs, (each.get(name or "") for each in points), strict=True)
        steps = _link(
            [_make_step(run, point) for run, point in own if point or not name or _has_failed_at(run, name, scenarios)]
        )
        counted = [step for step in steps if step.counts]
        latest = counted.pop() if counted else None
        found.append(Series(title, name, steps, latest, _find_drift(counted, latest) if latest else {}))
    return found


def _has_failed_at(run: TrendRun, name: str, followed: list[str | None]) -> bool:
    """Check whether a run without a valid point of this scenario belongs in its series, and not only in another's."""
    own = [each for each in followed if f"scenarios.{each}" in run.summary.settings]
    return not run.counts and (name in own or not own)


def _find_drift(earlier: list[Step], latest: Step) -> dict[Figure, Move]:
    return {
        figure: _compare(figure, first, latest)
        for figure in latest.readings
        if (first := next((step for step in earlier if _is_comparable(figure, step, latest)), None))
    }


def _make_step(run: TrendRun, point: BestPoint | None) -> Step:
    if not point:
        return Step(run, None, None, {})
    values, stdevs = dict(point.figures), dict(point.stdevs)
    if capacity := next((each for each in run.summary.capacity if each.scenario == point.scenario), None):
        values[CAPACITY.path] = capacity.rate_per_replica
        if GOODPUT.path in stdevs and values.get(GOODPUT.path):  # it varies by the same share as the goodput
            stdevs[CAPACITY.path] = capacity.rate_per_replica * stdevs[GOODPUT.path] / values[GOODPUT.path]
    readings = {
        figure: Reading(values[figure.path], stdevs.get(figure.path), point.repeats, point.precision, point.concurrency)
        for figure in FOLLOWED
        if figure.path in values
    }
    return Step(run, point, capacity, readings)


def _link(steps: list[Step]) -> list[Step]:
    """Compare each valid step with the last of its workload, or else list its changes from the last of all."""
    linked: list[Step] = []
    last: Step | None = None
    last_by_workload: dict[object, Step] = {}
    for step in steps:
        if step.counts and last:
            step = _follow(last_by_workload.get(step.workload, last) if step.workload else last, step)
        if step.counts:
            last = last_by_workload[step.workload] = step
        linked.append(step)
    return linked


def _follow(before: Step, after: Step) -> Step:
    assert before.point and after.point
    shared = [figure for figure in after.readings if _is_comparable(figure, before, after)]
    return replace(
        after,
        previous=before,
        moves={figure: _compare(figure, before, after) for figure in shared},
        changes=list_changes(before.run, after.run, before.point, after.point),
        origins={figure: before.origin_of(figure) for figure in shared},
    )


def _is_comparable(figure: Figure, before: Step, after: Step) -> bool:
    """Check whether a figure means the same in two steps.

    At the same load it does. At different loads a latency never does, and a rate or a cost does only if both points
    were chosen by the same rule: as the best within the same SLO, or as the busiest of all.
    """
    old, new = before.point, after.point
    if not (old and new and after.workload and before.workload == after.workload and figure in before.readings):
        return False
    if before.unit_of(figure) != after.unit_of(figure) or (figure.needs_same_slo and old.limits != new.limits):
        return False
    return old.title == new.title or (not figure.latency and (old.limits, old.slo_met) == (new.limits, new.slo_met))


def _compare(figure: Figure, before: Step, after: Step) -> Move:
    old, new = before.readings[figure], after.readings[figure]
    if figure.latency:  # it is compared at the same load, so a search's precision says nothing about it
        old, new = old._replace(precision=None), new._replace(precision=None)
    noise = estimate_noise(old, new)
    change = classify_change(
        old.value,
        new.value,
        higher_is_better=figure.higher_is_better,
        tolerance=TIE_TOLERANCE,
        noise=noise,
        comparisons=2 * len(after.readings),
        is_symmetric=True,
    )
    return Move(figure, before.summary.started_at, old.value, new.value, change, noise is not None)


def _find_slo_turn(before: Step, after: Step) -> Change | None:
    old, new = before.point, after.point
    if not (old and new and after.workload and before.workload == after.workload and old.limits == new.limits):
        return None
    return None if old.slo_met == new.slo_met else Change.BETTER if new.slo_met else Change.WORSE
