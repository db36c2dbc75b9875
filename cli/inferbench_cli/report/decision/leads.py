"""Says how far one contender is ahead of another and whether that is more than noise, by the core's one rule."""

import math
from enum import Enum, auto
from statistics import fmean
from typing import NamedTuple

from inferbench_cli.report.decision.contest import Contender
from inferbench_cli.report.rankings import find_untested_changes
from inferbench_core.comparison.noise import ALPHA, Noise, estimate_repeat_noise, estimate_search_noise
from inferbench_core.comparison.rule import TIE_TOLERANCE, Change, classify_change, count_repeats_to_decide
from inferbench_core.status.figures import E2E, GOODPUT, WORK_RATE
from inferbench_core.status.results import Result, Spread
from inferbench_core.suites.objectives import convert_gain


class Standing(Enum):
    AHEAD = auto()
    TIED = auto()
    UNDECIDED = auto()
    """The noise could explain the lead."""
    UNTESTED = auto()
    """The two differ only in settings that had no effect on what ran."""


class Lead(NamedTuple):
    rival: Contender
    standing: Standing
    share: float
    """This is a share of the rival's own figure, so 0.2 is 20% less cost or 20% more goodput."""
    is_in_bill: bool = False
    """The share is of the bill for the demand, and not of the score."""
    noise: Noise | None = None
    interval: tuple[float, float] | None = None
    """This is the 95% interval of `share`."""
    repeats_to_decide: int | None = None


def measure_lead(leader: Contender, rival: Contender, is_by_bill: bool = False) -> Lead:
    noise = _estimate_noise(leader, rival)
    if is_by_bill and leader.bill and rival.bill:
        lead = _compare_bills(leader, rival, noise)
    else:
        lead = _compare_scores(leader, rival, noise)
    # A rehearsal has no noise, so a lead there comes from something that was simulated. A price needs no test.
    is_real = lead.standing is Standing.AHEAD and (leader.setup.simulated or leader.spec.cost != rival.spec.cost)
    if not is_real and find_untested_changes(leader.setup, rival.setup):
        return lead._replace(standing=Standing.UNTESTED, interval=None, repeats_to_decide=None)
    return lead


def _classify(lower: float, higher: float, noise: Noise | None) -> Standing:
    change = classify_change(
        lower,
        higher,
        higher_is_better=True,
        tolerance=TIE_TOLERANCE,
        noise=noise,
        comparisons=2,  # either one might have been the better
        is_symmetric=True,
    )
    return {Change.BETTER: Standing.AHEAD, Change.WITHIN_TOLERANCE: Standing.TIED}.get(change, Standing.UNDECIDED)


def _count_repeats(lower: float, higher: float, noise: Noise | None) -> int | None:
    if _classify(lower, higher, noise) is not Standing.UNDECIDED:
        return None
    return count_repeats_to_decide(noise, lambda each: _classify(lower, higher, each) is not Standing.UNDECIDED)


def _compare_scores(leader: Contender, rival: Contender, noise: Noise | None) -> Lead:
    def as_share(ratio: float) -> float:
        return convert_gain(leader.objective, ratio - 1)

    ratios = _bound_ratio(leader, rival, noise) if noise else None
    interval = (as_share(ratios[0]), as_share(ratios[1])) if ratios else None
    standing, repeats = _classify(rival.score, leader.score, noise), _count_repeats(rival.score, leader.score, noise)
    return Lead(rival, standing, as_share(leader.score / rival.score), False, noise, interval, repeats)


def _bound_ratio(leader: Contender, rival: Contender, noise: Noise) -> tuple[float, float] | None:
    """Return Fieller's 95% interval of the ratio of two scores, or None if the noise leaves it unbounded.

    It leaves out 1 exactly if the difference is significant, so it never contradicts the standing.
    """
    if not noise.standard_error:
        return None
    if noise.stdevs:
        weights = [stdev**2 / count_repeats(each) for stdev, each in zip(noise.stdevs, (leader, rival), strict=True)]
    else:  # The error of a search is a share of its answer.
        weights = [leader.score**2, rival.score**2]
    own, theirs = (noise.compute_margin(ALPHA / 2) ** 2 * each / sum(weights) for each in weights)
    square, product, constant = rival.score**2 - theirs, leader.score * rival.score, leader.score**2 - own
    if square <= 0 or constant <= 0:
        return None
    root = math.sqrt(max(product**2 - square * constant, 0))
    return (product - root) / square, (product + root) / square


def _compare_bills(leader: Contender, rival: Contender, noise: Noise | None) -> Lead:
    """Compare two bills. Replicas are whole, so the lead is sure only if noise could not change their number enough."""
    assert leader.need and leader.bill and rival.need and rival.bill
    ratio = leader.bill / rival.bill
    lead = Lead(rival, Standing.AHEAD, 1 - ratio, True, noise)
    if _classify(leader.bill, rival.bill, None) is Standing.TIED:
        return lead._replace(standing=Standing.TIED)
    factors = []  # A rate that was off by any of these would undo the lead.
    if affordable := math.floor(round(rival.need.replicas * ratio, 9)):
        factors.append(1 / rival.cover(affordable))
    if leader.need.lower_bound or find_precision(leader):  # A rate that was set has no noise.
        factors.append(leader.cover(math.floor(round(leader.need.replicas / ratio, 9))))
    if not factors or _classify(rival.score, rival.score * min(factors), noise) is Standing.AHEAD:
        return lead
    repeats = _count_repeats(rival.score, rival.score * min(factors), noise)
    return lead._replace(standing=Standing.UNDECIDED, repeats_to_decide=repeats)


def _estimate_noise(one: Contender, other: Contender) -> Noise | None:
    first, second = find_precision(one), find_precision(other)
    if not (either := first or second):
        repeats = count_repeats(one), count_repeats(other)
        return estimate_repeat_noise((_estimate_stdev(one), _estimate_stdev(other)), repeats)
    noise = estimate_search_noise((one.score, other.score), (first or either, second or either), is_whole=False)
    clients = {point.concurrency or 0 for each in (one, other) for point in each.points}
    if len(clients) > 1 and all(clients):  # An answer moves with one client more or less.
        return noise._replace(resolution=max(one.score, other.score) / max(clients))
    return noise


def find_precision(contender: Contender) -> float | None:
    """Return the coarsest precision of the searches that a score rests on, or None if it rests on none."""
    searches = (contender.spec.scenario(point.scenario).load.search for point in contender.points)
    return max((search.precision for search in searches if search), default=None)


def count_repeats(contender: Contender) -> int:
    return min(point.repeats for point in contender.points)


def find_spread(contender: Contender, point: Result) -> Spread | None:
    """Return the spread of the figure that varies over the repeats by the same share as this point's score."""
    figure = GOODPUT if point.goodput and contender.objective != "throughput" else WORK_RATE
    return point.spread.get((E2E if contender.objective == "latency" else figure).adapt_to(point).path)


def _estimate_stdev(contender: Contender) -> float | None:
    """Return how much a score varies over the repeats. At worst, all its scenarios vary together."""
    spreads = [find_spread(contender, point) for point in contender.points]
    return contender.score * fmean(each.cv for each in spreads if each) if all(spreads) else None
