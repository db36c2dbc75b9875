"""Chooses a search's next measurement: short probes while the limit is far, and full points once it is near.

It gives the guarantees of `bisection`, and these:

- It has the same budget of full points, against which a probe counts by its share of one.
- A probe only steers. It is never the answer, and a search does not end without a full point.
- The search ends once no further point is likely enough to give a better answer.
- It gives up only if the limit is very likely below `giveUpBelow`, and a full point at or below that load has missed.

Stored runs are scored by replaying these choices. To change them, or those of `limit_belief` or `probes`, mark the new
method in `SearchHints` and keep this one for the runs that lack the mark.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from inferbench_core.planning import bisection
from inferbench_core.planning.bisection import CLOSING_MEASUREMENTS, CONFIRMATIONS, LoadOutcome, LoadOutcomes
from inferbench_core.planning.limit_belief import LimitBelief, Reading
from inferbench_core.spec.load_spec import Search, search_budget

MAX_PROBES = 6
# A probe's share of a full point is at least the first divided by the belief's width, up to the second.
PROBE_GROWTH, MAX_PROBE_GROWTH = 0.8, 0.25
PROBE_QUANTILE = 0.45  # A load that is too high leaves a queue to wait for, so a probe errs on the low side.
# These are the widths of the belief's middle 80%, in units of the precision, below which probes and halving end.
PROBING_WIDTH, HALVING_WIDTH = 2.5, 9
MIN_GAIN = 0.04  # A full point must add this much to the chance of a right answer.
RETRY_VALUE = 0.8  # the chance of a right answer that is left when a load misses
MAX_CHANCE_TOO_HIGH = 0.02  # by more than the precision, for an answer that has passed only once
GIVE_UP_CONFIDENCE = 0.98
BOUND_CONFIDENCE = 0.9

ProbeLength = Callable[[float, float], float | None]
"""This gives the share of a full point that a probe at a load takes, from the least share that is wanted. It gives
None if that load needs a full point."""


class Step(NamedTuple):
    next_load: float | None = None
    """This is None once the search is over."""
    probe: float | None = None
    answer: float | None = None
    at_least: bool = False
    confirmed: bool = False
    gave_up: bool = False


def next_step(
    search: Search, repeats: int, outcomes: LoadOutcomes, readings: Sequence[Reading], probe_length: ProbeLength
) -> Step:
    """Choose the next measurement, or end the search. `outcomes` are those of the full points among the readings."""
    steering = bisection.treat_ceiling_as_misses(outcomes)
    ceiling = [Reading(load, passed=False) for load, each in sorted(steering.items()) if each.is_ceiling]
    belief = LimitBelief(search, [*readings, *ceiling], search.start)
    left = math.floor(search_budget(search, repeats) - sum(each.probe or 1 for each in readings) + 1e-9)
    if (least := _find_least_load(search, readings)) and _is_clearly_losing(search, least, belief, outcomes):
        passed = max((load for load, each in outcomes.items() if each.holds), default=0)
        if any(each.misses and passed < load <= least for load, each in outcomes.items()):
            return Step(gave_up=True)
        likely_misses = belief.loads_near(belief.quantile(GIVE_UP_CONFIDENCE))
        load = next((each for each in likely_misses if each <= least and each not in outcomes), None)
        if load and left > CLOSING_MEASUREMENTS:
            return Step(load)
    may_probe = not outcomes and len(readings) < MAX_PROBES
    if may_probe and _measure_width(search, belief) > PROBING_WIDTH:
        load = belief.loads_near(belief.quantile(PROBE_QUANTILE))[0]
        # The nearer the limit, the less noise a probe may have.
        return Step(load, probe_length(load, min(PROBE_GROWTH / _measure_width(search, belief), MAX_PROBE_GROWTH)))
    if left > 0 and (full_load := _choose_full_point(search, repeats, steering, belief, left)):
        return Step(full_load)
    if not (answer := _choose_answer(search, repeats, outcomes, belief)):
        return Step()
    is_bounded = not ceiling and belief.quantile(BOUND_CONFIDENCE) < min(_find_reach(search, answer), search.max)
    at_least = bisection.is_lower_bound(search, outcomes, answer) and not is_bounded
    return Step(answer=answer, at_least=at_least, confirmed=_is_confirmed(outcomes, belief, answer))


def _find_least_load(search: Search, readings: Sequence[Reading]) -> float:
    """Return the load below which the search gives up, or 0 if it never does.

    By Little's law, a rate takes at least as many clients as it has requests under way at the shortest latency seen.
    """
    least = search.give_up_below or 0
    if search.over != "concurrency" or not search.give_up_below_rate:
        return least
    request_s = min((each.request_s for each in readings), default=math.inf)
    return max(least, search.give_up_below_rate * request_s) if math.isfinite(request_s) else least


def _is_clearly_losing(search: Search, least: float, belief: LimitBelief, outcomes: LoadOutcomes) -> bool:
    if least <= search.min:
        return False
    bar = min(least, search.max)
    if any(each.holds and load >= bar for load, each in outcomes.items()):
        return False
    return belief.chance_below(bar / (1 + search.precision)) >= GIVE_UP_CONFIDENCE


def _measure_width(search: Search, belief: LimitBelief) -> float:
    """Return how far apart the likely answers are, in units of the precision."""
    low, high = belief.quantile(0.1), belief.quantile(0.9)
    if search.over == "concurrency":
        low, high = math.floor(low), math.floor(high)
    return math.log(high / low) / math.log1p(search.precision)


def _find_reach(search: Search, answer: float) -> float:
    """Return the load up to which a limit counts as near the answer, as in `bisection.is_lower_bound`."""
    return max(answer * (1 + search.precision) ** 2, answer + 1 if search.over == "concurrency" else 0)


def _is_confirmed(outcomes: LoadOutcomes, belief: LimitBelief, load: float) -> bool:
    """Check that a second full point passed at this load or above, or that two or more show that it is not too high."""
    if bisection.count_evidence(outcomes, load) >= CONFIRMATIONS:
        return True
    full_points = sum(each.times for each in outcomes.values() if not each.is_void)
    return full_points >= CONFIRMATIONS and belief.chance_too_high(load) <= MAX_CHANCE_TOO_HIGH


def _count_needed(repeats: int, outcomes: LoadOutcomes, belief: LimitBelief, load: float) -> int:
    """Count the full points that a load still needs to be a confirmed answer."""
    if times := outcomes.get(load, LoadOutcome()).times:
        return max(repeats - times, 0 if _is_confirmed(outcomes, belief, load) else 1)
    is_supported = bisection.count_evidence(outcomes, load) or belief.chance_too_high(load) <= 2 * MAX_CHANCE_TOO_HIGH
    return max(repeats, 1 if is_supported else CONFIRMATIONS)


def _choose_answer(search: Search, repeats: int, outcomes: LoadOutcomes, belief: LimitBelief) -> float | None:
    def merit(load: float) -> float:
        weight = bisection.UNCONFIRMED_WEIGHT if _count_needed(repeats, outcomes, belief, load) else 1
        return weight * belief.chance_to_be_right(load)

    passing = sorted((load for load, each in outcomes.items() if each.holds), reverse=True)
    if (
        search.max in passing
        and not _count_needed(repeats, outcomes, belief, search.max)
        and len(passing) == len(outcomes)
    ):
        return search.max
    return max(passing, key=merit, default=None)


def _choose_full_point(
    search: Search, repeats: int, outcomes: LoadOutcomes, belief: LimitBelief, left: int
) -> float | None:
    """Return the load of the next full point, or None if no point is worth its time."""
    passing = sorted(load for load, each in outcomes.items() if each.holds)
    untried = [load for load in belief.nearest if load not in outcomes]
    if not passing and (search.min in outcomes or belief.nearest[0] == search.min):
        return search.min if bisection.may_measure_again(outcomes, search.min) else None
    if not passing and outcomes and left <= CLOSING_MEASUREMENTS:
        # Noise has kept the belief too high, so step well down.
        lower = min(outcomes) / (1 + search.precision) ** (1 + 3 * (CLOSING_MEASUREMENTS - left))
        below = belief.loads_near(min(belief.quantile(0.1 if left > 1 else 0.001), lower))
        return next((load for load in below if load < min(outcomes)), search.min)
    if belief.nearest[0] == search.max and all(each.holds for each in outcomes.values()):
        needed = _count_needed(repeats, outcomes, belief, search.max)
        if needed <= left:
            return search.max if needed else None
    halving_load = next((load for load in belief.nearest[:3] if load in untried), None)
    has_room = left > CLOSING_MEASUREMENTS + 2 * (repeats - 1)
    if halving_load and has_room and _measure_width(search, belief) > HALVING_WIDTH:
        return halving_load
    needs = {load: _count_needed(repeats, outcomes, belief, load) for load in (*passing, *untried)}
    fallback = max((load for load in passing if not needs[load]), key=belief.chance_to_be_right, default=None)
    # Without a confirmed answer, a miss is not the end as long as there is room to try another load.
    retry = 0 if fallback else RETRY_VALUE * min(max(left - 2, 0) / 2, 1)
    gains = {
        load: belief.gain(load, count, fallback) - retry * belief.chance_to_pass(load, count) - MIN_GAIN * count
        for load, count in needs.items()
        if 0 < count <= left
    }
    if gains and (max(gains.values()) > 0 or not fallback):
        return max(gains, key=gains.__getitem__)
    if not fallback:
        return None if passing else search.min
    # An answer that may lie far below the limit is worth a point above it, even if that is unlikely to pass.
    reach = _find_reach(search, fallback)
    if belief.quantile(BOUND_CONFIDENCE) >= reach and bisection.is_lower_bound(search, outcomes, fallback):
        return next(
            (load for load in belief.loads_near(belief.quantile(0.7)) if load > fallback and load in untried), None
        )
    return None
