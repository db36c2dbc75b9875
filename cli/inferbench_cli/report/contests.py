"""Comparisons that are like for like, and who wins them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from statistics import median
from typing import NamedTuple

from inferbench_cli.report.measures import THROUGHPUT, Measure
from inferbench_cli.report.setups import Measured, Setup, axes_of, grouped, points_of, valid
from inferbench_core.comparison import difference_in

TIE = 0.03
SATURATED_GAIN = 1.1
SATURATED_LOAD = 1.5


class Ranking(NamedTuple):
    measure: Measure
    leader: Measured
    tied: list[Measured]
    beaten: list[Measured]
    """The closest first."""


class Score(NamedTuple):
    contests: int
    ties: int
    """Contests in which nobody was beaten."""
    wins: Counter[str]
    """By the axis's value. A lead that several share counts for each."""
    entered: Counter[str]
    leads: dict[str, float]
    """The median ratio of its wins to the best that it beat."""


class Scaling(NamedTuple):
    base: Measured
    point: Measured

    @property
    def speed_up(self) -> float:
        return value(self.point, THROUGHPUT) / value(self.base, THROUGHPUT)

    @property
    def efficiency(self) -> float:
        return self.speed_up * self.base.setup.gpu_count / self.point.setup.gpu_count


def value(point: Measured, measure: Measure) -> float:
    return measure.of(point.result) or 0


def is_close(one: float, other: float) -> bool:
    return max(one, other) <= (1 + TIE) * min(one, other)


def beats(one: Measured, other: Measured, measure: Measure) -> bool:
    """By more than 3% and, where there are repeats, by more than their noise."""
    mine, theirs = measure.of(one.result), measure.of(other.result)
    if mine is None or theirs is None or measure.basis(one.result) != measure.basis(other.result):
        return False
    if is_close(mine, theirs) or (mine > theirs) != measure.higher_is_better:
        return False
    if measure.is_priced:  # the test below knows no prices, so the intervals must lie apart
        spans = measure.interval(one.result) or (mine, mine), measure.interval(other.result) or (theirs, theirs)
        return min(high for _, high in spans) < max(low for low, _ in spans)
    if measure.metric not in one.result.spread | other.result.spread:
        return True
    difference = difference_in(measure.metric, other.result, one.result)
    return bool(difference and difference.worse_by < 0 and difference.exceeds_noise(comparisons=2))  # two-sided


def rankings(points: Iterable[Measured], measure: Measure) -> list[Ranking]:
    """One for each currency or SLO among them."""
    known = [point for point in valid(points) if measure.of(point.result) is not None]
    found = []
    for some in grouped(known, lambda point: measure.basis(point.result)).values():
        leader, *rest = sorted(some, key=lambda point: value(point, measure), reverse=measure.higher_is_better)
        ranking = Ranking(measure, leader, [], [])
        for point in rest:
            (ranking.beaten if beats(leader, point, measure) else ranking.tied).append(point)
        found.append(ranking)
    return found


def _comparable(points: Iterable[Measured]) -> list[Measured]:
    return [point for point in valid(points) if not point.is_searched]


def at_each_load(points: Iterable[Measured]) -> list[list[Measured]]:
    """Those of one traffic that have a rival at their load, the lightest load first."""
    groups = grouped(sorted(_comparable(points), key=lambda point: point.load), lambda point: point.load_text)
    return [group for group in groups.values() if len(group) > 1]


def along(axis: str, setups: list[Setup]) -> list[list[Measured]]:
    """Groups of valid points that differ on this axis and in nothing else: not on another, in workload or in load."""
    rest = {setup: tuple(text for name, text in setup.values.items() if name != axis) for setup in setups}
    groups = grouped(_comparable(points_of(setups)), lambda point: (rest[point.setup], point.traffic, point.load_text))
    return [group for group in groups.values() if len(group) > 1]


def closest_contests(setups: list[Setup]) -> list[list[Measured]]:
    """Along every axis. Different models meet only if nothing else does."""
    every = [group for axis in axes_of(setups) for group in along(axis, setups)]
    split = [some for group in every for some in grouped(group, lambda point: point.setup.model).values()]
    return [group for group in split if len(group) > 1] or every


def score(axis: str, contests: list[list[Measured]], measure: Measure) -> Score:
    entered: Counter[str] = Counter()
    wins: Counter[str] = Counter()
    ratios: dict[str, list[float]] = {}
    fought = [each for group in contests for each in rankings(group, measure) if each.tied or each.beaten]
    for _, leader, tied, beaten in fought:
        entered.update(point.setup.values[axis] for point in (leader, *tied, *beaten))
        for winner in (leader, *tied) if beaten else ():
            wins[text := winner.setup.values[axis]] += 1
            if rival := value(beaten[0], measure):
                ratios.setdefault(text, []).append(value(winner, measure) / rival)
    leads = {text: median(each) for text, each in ratios.items()}
    return Score(len(fought), sum(not each.beaten for each in fought), wins, entered, leads)


def scalings(setups: list[Setup]) -> Iterator[Scaling]:
    """Each point against the one with the fewest of the same GPUs."""

    def kind(point: Measured) -> tuple[object, ...]:
        spec, card = point.setup.entry.spec, point.setup.entry.status.environment.gpu_product
        return point.setup.model, spec.engine and spec.engine.type, card or (spec.gpu and spec.gpu.model)

    for group in (group for axis in axes_of(setups) for group in along(axis, setups)):
        for alike in grouped((point for point in group if point.setup.gpu_count), kind).values():
            base, *rest = sorted(alike, key=lambda point: point.setup.gpu_count)
            if value(base, THROUGHPUT) and all(each.setup.gpu_count > base.setup.gpu_count for each in rest):
                yield from (Scaling(base, point) for point in rest)


def saturation(own: list[Measured]) -> Measured | None:
    """Of one set-up's valid points in a scenario, the first that half as much load again, or more, adds little to."""
    peak = max(value(point, THROUGHPUT) for point in own)
    knee = next(point for point in own if value(point, THROUGHPUT) * SATURATED_GAIN >= peak)
    return knee if own[-1].load >= SATURATED_LOAD * knee.load else None
