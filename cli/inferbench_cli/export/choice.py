"""Chooses the cell to export, and says why and how sure that choice is."""

from collections.abc import Iterator
from typing import NamedTuple

from inferbench_cli.inputs import BadInputError
from inferbench_cli.report.decision.contest import (
    Contender,
    Contest,
    choose_objective,
    find_currency,
    find_largest_need,
    hold_contest,
    score_repeated,
)
from inferbench_cli.report.decision.leads import Standing, measure_lead
from inferbench_cli.report.formatting import format_count, format_percent, join_names
from inferbench_cli.report.setups import make_setups
from inferbench_cli.study import Entry, Study
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.results import Capacity, Result
from inferbench_core.status.suite_status import Best
from inferbench_core.suites import objectives
from inferbench_core.suites.cells import REPEAT_AXIS, Values, title_of
from inferbench_core.suites.objectives import Objective

MAX_NAMED_CELLS = 8
_REHEARSED = "it is a rehearsal, and other cells were measured; --cell exports it"
_STANDINGS = {
    Standing.AHEAD: "which is more than the noise",
    Standing.TIED: "which is a tie",
    Standing.UNDECIDED: "which noise could explain",
    Standing.UNTESTED: "but what separates the two had no effect on what ran",
}


class Tuning(NamedTuple):
    objective: Objective
    best: Best | None
    """It is None until tuning has ended."""


class Choice(NamedTuple):
    entry: Entry
    points: list[Result]
    """These are the points that the cell was judged by."""
    need: Capacity | None
    """This is the capacity of the cell's most demanding scenario, if there is a demand."""
    reasons: list[str]


def choose_cell(
    study: Study, objective: Objective | None = None, cell: str | None = None, tuning: Tuning | None = None
) -> Choice:
    """Return the named cell, or else the one that tuning found, or else the best one by the objective."""
    best = tuning.best if tuning and objective in (None, tuning.objective) else None
    objective = objective or (tuning.objective if tuning else None)
    if cell is not None:
        named = _find_cell(study, cell)
        return _take(study, named, objective, f"Exporting {_describe(named)}, as --cell says.")
    if best and (winner := next((each for each in study.entries if each.name == best.cell), None)):
        name = winner.name if best.confirmed else _describe(winner)  # A confirmed gain's message has the settings.
        return _take(study, winner, objective, f"Exporting {name}, which tuning chose. {best.message}")
    if len(study.entries) == 1:
        return _take(study, study.entries[0], objective, f"Exporting {_describe(study.entries[0])}.")
    return _choose_best(study, objective, is_tuned=bool(tuning) or any(REPEAT_AXIS in e.values for e in study.entries))


def _take(study: Study, entry: Entry, objective: Objective | None, reason: str) -> Choice:
    objective = objective or choose_objective([entry])
    if refusal := _explain_refusal(entry, objective):
        raise BadInputError(f"{entry.name} cannot be exported: {refusal}")
    setups = make_setups(study)
    own = next(each for each in setups if each.entry is entry)
    repeats = [each for each in setups if each is not own and _has_same_settings(each.entry, entry)]
    found = score_repeated(own, repeats, objective)
    assert found
    contender, times = found
    median = f" That is the median of the {times} times that it was measured again." if times > 1 else ""
    return Choice(entry, contender.points, contender.need, [reason, _describe_result(contender) + median])


def _describe_result(contender: Contender) -> str:
    figure = objectives.describe_score(contender.objective, contender.spec, contender.score)
    return f"It reached {figure}, in {join_names(point.title for point in contender.points)}."


def _choose_best(study: Study, objective: Objective | None, is_tuned: bool) -> Choice:
    contest = hold_contest(make_setups(study), objective)
    objective = contest.objective
    fit = [each for each in contest.ranked if not _explain_unservable(each.spec)]
    if not fit:
        refusals = {each.name: _explain_refusal(each, objective) or _REHEARSED for each in study.entries}
        causes = {refusal: f"{name}: {refusal}" for name, refusal in reversed(refusals.items())}
        details = "".join(f"\n  {each}" for each in list(reversed(causes.values()))[:MAX_NAMED_CELLS])
        raise BadInputError(f"{study.title} has no cell that can be exported{details}")
    if objective == "cost" and len({find_currency(each.setup.entry) for each in fit}) > 1:
        raise BadInputError("the cells' prices are in different currencies; give another --objective, or a --cell")
    leader, entry = fit[0], fit[0].setup.entry
    measure = f"{'cost' if objective == 'cost' else 'size'} for the demand" if contest.is_by_bill else objective
    reason = f"Exporting {_describe(entry)}, the best by {measure} of {format_count(len(fit), 'cell')}."
    if left_out := len(study.entries) - len(fit):
        reason += f" Another {left_out} had no valid result to compare."
    if is_tuned:
        choice = _take(study, entry, objective, reason)
    else:
        choice = Choice(
            entry, leader.points, find_largest_need(entry.status.capacity), [reason, _describe_result(leader)]
        )
    rivals = [each for each in fit[1:] if not _has_same_settings(each.setup.entry, entry)]
    lead = [_describe_lead(leader, rivals[0], contest)] if rivals else []
    return choice._replace(reasons=[*choice.reasons, *lead, *_list_doubts(fit, is_tuned)])


def _describe_lead(leader: Contender, rival: Contender, contest: Contest) -> str:
    lead = measure_lead(leader, rival, contest.is_by_bill)
    text = f"It leads {rival.setup.entry.name} by {format_percent(lead.share)}"
    if lead.standing is Standing.AHEAD and not lead.noise:
        return f"{text}. Each was measured once, so the noise is unknown; `repeats` would show it."
    return f"{text}, {_STANDINGS[lead.standing]}."


def _list_doubts(ranked: list[Contender], is_tuned: bool) -> Iterator[str]:
    def list_traffic(contender: Contender) -> list[object]:
        scenarios = map(contender.spec.scenario, dict.fromkeys(point.scenario for point in contender.points))
        return [
            (each.api, each.workload, contender.spec.objective_of(each), contender.spec.demand_of(one))
            for one in scenarios
            for each in one.classes
        ]

    first = ranked[0]
    if is_tuned:
        yield "This is not a result that tuning confirmed, and the best of many trials flatters."
    if any(each.setup.model != first.setup.model for each in ranked):
        yield "The cells serve different models, whose answers were not compared. Use --cell to choose the model."
    if any(list_traffic(each) != list_traffic(first) for each in ranked):
        yield "The cells differ in their traffic or their SLO, which may be why this one leads. Use --cell to choose."
    counted = {point.scenario for point in first.points}
    if others := [each.name for each in first.spec.scenarios if each.name not in counted]:
        yield f"Not every cell ran {join_names(others)}, so the choice does not allow for that traffic."
    if missed := first.list_missed_scenarios():
        yield f"This cell misses the SLO in {join_names(missed)} at every load, so do not serve that traffic with it."


def _explain_unservable(spec: Spec) -> str | None:
    if not spec.engine:
        return "it measured an endpoint, so inferbench does not know how that server is set up"
    if spec.engine.type == "simulator":
        return "its engine is the simulator, which serves no model"
    return None


def _explain_refusal(entry: Entry, objective: Objective) -> str | None:
    spec, status = entry.spec, entry.status
    if refusal := _explain_unservable(spec) or objectives.explain_unscorable(objective, spec):
        return refusal
    if objectives.score_cell(objective, spec, status) is not None:
        return None
    if status.failure:
        return f"its run failed with {status.failure.reason}"
    if status.phase != "Succeeded":
        return "its run has not finished"
    if cause := entry.invalidated_by:
        return f"its run is not valid ({cause.reason})"
    if objective == "latency":
        return "the objective latency needs every point to be valid and to meet the SLO"
    if any(map(spec.has_slo, spec.scenarios)):
        return "a scenario has no valid point that meets the SLO; --slo tries other limits"
    return "a scenario has no valid point"


def _find_cell(study: Study, text: str) -> Entry:
    """Find a cell by its name, with or without its suite's, or by its values on enough axes to tell it apart."""
    wanted = {part.strip() for part in text.split(",")}
    found = [each for each in study.entries if each.name in (text, f"{study.title}-{text}")] or [
        each
        for each in study.entries
        if wanted <= {f"{axis}={value}" for axis, value in each.values.items()} or text == title_of(each.values) != ""
    ]
    if found and all(each is found[0] or _has_same_settings(each, found[0]) for each in found):
        return found[0]
    problem = "matches several cells" if found else f"matches no cell of {study.title}, which has"
    raise BadInputError(f"--cell {problem}: {join_names((e.name for e in found or study.entries), MAX_NAMED_CELLS)}")


def _settings_of(entry: Entry) -> Values:
    """Return a cell's values, without the number that tuning gives to a further measurement."""
    return {axis: value for axis, value in entry.values.items() if axis != REPEAT_AXIS}


def _has_same_settings(one: Entry, other: Entry) -> bool:
    is_same = (one.spec.engine, one.spec.gpu, one.spec.model) == (other.spec.engine, other.spec.gpu, other.spec.model)
    return bool(one.values) and _settings_of(one) == _settings_of(other) and is_same


def _describe(entry: Entry) -> str:
    return f"{entry.name} ({title_of(entry.values)})" if entry.values else entry.name
