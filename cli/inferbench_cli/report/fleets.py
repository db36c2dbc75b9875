"""Says how exact the size for the demand in `slo.rate` is, or why there is none."""

from inferbench_cli.report.setups import Setup, select_valid
from inferbench_core.runs.capacity_bound import is_upper_bound
from inferbench_core.status.results import Capacity


def explain_unsized(setup: Setup) -> dict[str, str]:
    """Return why each scenario that has a demand has no capacity, by its name, once the run has ended."""
    spec, sized = setup.entry.spec, {need.scenario for need in setup.entry.status.capacity}
    if setup.is_unfinished:
        return {}
    return {
        each.name: _explain_no_capacity(setup, each.name)
        for each in spec.scenarios
        if spec.demand_of(each) and each.name not in sized
    }


def _explain_no_capacity(setup: Setup, scenario: str) -> str:
    if not (points := [point for point in setup.points if point.result.scenario == scenario]):
        return "no point was measured"
    outcomes = {point.slo_outcome for point in select_valid(points)}
    if not outcomes:
        return "no point is valid"
    if outcomes == {"missed"}:
        return "no point meets the SLO"
    return "no valid point is known to meet the SLO"


def _may_need_fewer(setup: Setup, need: Capacity) -> bool:
    return is_upper_bound(need, setup.entry.status.results, setup.find_search(need.scenario))


def describe_bound(setup: Setup, need: Capacity) -> str:
    """Return the words that go before a fleet's size. With reasons to need both more and fewer, it is no bound."""
    if _may_need_fewer(setup, need):
        return "roughly " if need.lower_bound else "at most "
    return "at least " if need.lower_bound else ""


def advise_higher_load(setup: Setup, need: Capacity) -> str | None:
    """Say how to find the load at which a replica misses the SLO, or return None if there is no need to."""
    if not _may_need_fewer(setup, need):
        return None
    load = setup.entry.spec.scenario(need.scenario).load
    remedy = "Use load.search"
    if load.search:
        remedy = "Raise load.search.max"
    elif load.stages:
        remedy = "Raise the stages' rates, or use load.search in their place,"
    text = f"No higher load was seen to miss the SLO, so fewer may do. {remedy} to find the limit."
    return f"{text} A closed loop has no bursts, so search over rate." if need.lower_bound else text
