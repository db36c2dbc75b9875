"""Says why a set-up has no score, and what to do when no set-up has one."""

from collections import Counter
from collections.abc import Sequence

from inferbench_cli.report.decision.contest import narrow_spec
from inferbench_cli.report.decision.facts import describe_load, describe_slo
from inferbench_cli.report.decision.parts import Concern, Decision
from inferbench_cli.report.formatting import format_all, join_names
from inferbench_cli.report.phrases import NOTABLE_FAILURES, failed_share, find_remedy, shorten_miss
from inferbench_cli.report.rankings import value_of
from inferbench_cli.report.setups import Setup, SetupPoint, select_valid
from inferbench_core.runs.slo_verdict import explain_miss
from inferbench_core.status.figures import ATTAINMENT
from inferbench_core.status.reasons import FailureReason
from inferbench_core.status.warning_reasons import WarningReason

FAILED, UNFINISHED, INVALID = "failed", "not finished", "not valid"
MISSED, INCONCLUSIVE, SIMULATED = "missed the SLO", "with an undecided SLO", "only simulated"
UNSEARCHED = "with an unfinished search"


def find_obstacle(setup: Setup, shared: Sequence[str]) -> str:
    """Return why a set-up is not ranked, in a few words."""
    if setup.entry.status.failure:
        return FAILED
    if setup.is_unfinished:
        return UNFINISHED
    if not (unmet := list_unmet(setup, shared)):
        return SIMULATED if setup.simulated else INVALID
    if not all(unmet.values()):
        return INVALID
    if all(any(point.meets_slo for point in points) for points in unmet.values()):
        return UNSEARCHED
    outcomes = {point.slo_outcome for points in unmet.values() for point in points}
    return INCONCLUSIVE if "inconclusive" in outcomes else MISSED


def list_unmet(setup: Setup, shared: Sequence[str]) -> dict[str, list[SetupPoint]]:
    """Return the valid points of each scenario in which no point counts."""
    found = {}
    for scenario in narrow_spec(setup.entry.spec, shared).scenarios:
        points = [each for each in select_valid(setup.points) if each.result.scenario == scenario.name]
        counted = (each for each in points if each.result.search_answer or not each.is_searched)
        if not any(each.meets_slo or not each.result.goodput for each in counted):
            found[scenario.name] = points
    return found


def count_obstacles(setups: Sequence[Setup], shared: Sequence[str]) -> str:
    """Return why these set-ups are not ranked, such as "3 failed and 1 missed the SLO"."""
    counts = Counter(find_obstacle(each, shared) for each in setups)
    return join_names((f"{count:,} {why}" for why, count in counts.most_common()), most=len(counts))


def explain_no_answer(setups: list[Setup], shared: Sequence[str]) -> Decision:
    """Return the decision of a study in which no set-up has a score."""
    obstacles = {each: find_obstacle(each, shared) for each in setups}
    is_alone, kinds = len(setups) == 1, set(obstacles.values())
    if UNFINISHED in kinds or not setups:
        count = list(obstacles.values()).count(UNFINISHED)
        who = (
            "the run has"
            if len(setups) <= 1
            else f"{count:,} of {len(setups):,} set-ups {'has' if count == 1 else 'have'}"
        )
        return Decision(
            "open", f"No answer yet: {who} not finished.", next_steps=["Report again when the run has ended."]
        )
    if INCONCLUSIVE in kinds:
        step = "Change runId to measure again, or report on the run's artifacts, which keep every request."
        return Decision("open", "No answer yet: too few requests were stored to decide the SLO.", next_steps=[step])
    if UNSEARCHED in kinds:
        return Decision(
            "open",
            "No answer yet: some loads met the SLO, but no search confirmed the highest one.",
            next_steps=["Run it again with this SLO in the manifest, so that the search aims at these limits."],
        )
    if missed := [each for each in setups if obstacles[each] == MISSED]:
        return _explain_misses(missed, shared, is_alone)
    if kinds == {FAILED}:
        return _explain_failures(setups)
    return Decision(
        "stop",
        "No answer: no run is valid." if len(setups) > 1 else "No answer: the run is not valid.",
        next_steps=["Remove the cause, and run it again."],
    )


def _explain_failures(setups: list[Setup]) -> Decision:
    failures = [failure for each in setups if (failure := each.entry.status.failure)]
    reasons = {each.reason for each in failures}
    if reasons == {FailureReason.INTERRUPTED}:
        return Decision("stop", "No answer: the run was interrupted.", next_steps=["Run it again."])
    if reasons == {FailureReason.BUDGET_SPENT}:
        return Decision("stop", "No answer: the budget ran out.", next_steps=["Raise the budget, and run it again."])
    who = "the run" if len(setups) == 1 else format_all(len(setups), "set-up")
    where = " in simulation" if all(each.simulated for each in setups) else ""
    step = f"{'Apply the remedy' if any(map(find_remedy, failures)) else 'Remove the cause'}, and run it again."
    return Decision("stop", f"No answer: {who} failed{where}.", next_steps=[step])


def _explain_misses(setups: list[Setup], shared: Sequence[str], is_alone: bool) -> Decision:
    def find_closest(points: list[SetupPoint]) -> SetupPoint:
        return max(points, key=lambda point: value_of(point, ATTAINMENT))

    # A set-up is as far from the SLO as its worst scenario.
    worst = [
        min(map(find_closest, list_unmet(each, shared).values()), key=lambda point: value_of(point, ATTAINMENT))
        for each in setups
    ]
    closest = find_closest(worst)
    spec, result = closest.setup.entry.spec, closest.result
    unmet = list(list_unmet(closest.setup, shared))
    where = f" in {join_names(unmet)}" if len(spec.scenarios) > 1 else ""
    claim = f"it misses the SLO{where} at every load tried" if is_alone else "no set-up meets the SLO"
    if not is_alone and len(narrow_spec(spec, shared).scenarios) > 1:
        claim += " in every scenario"
    place = ("" if is_alone else f"{closest.setup.label} ") + (f"in {result.scenario} " if where else "")
    text = shorten_miss(explain_miss(result) or "It missed the SLO.")
    is_hopeless = any(point.result.find_warning(WarningReason.SLO_UNREACHABLE) for point in closest.setup.points)
    step = "Measure a lighter load, or try other limits with --slo."
    if failed_share(result) >= NOTABLE_FAILURES and not is_hopeless:
        step = "Remove the cause of the failed requests, or measure a lighter load."
    elif is_hopeless or result.concurrency == 1:
        step = (
            "Even one request at a time is too slow. Try a faster GPU or a smaller model, or other limits with --slo."
        )
    return Decision(
        "stop",
        f"{'In simulation, ' + claim if closest.setup.simulated else 'Do not deploy yet: ' + claim}.",
        basis=describe_slo(spec, result.scenario),
        concerns=[Concern(f"The closest is {place}at {describe_load(result)}", text, is_failure=True)],
        next_steps=[step],
    )
