"""Builds the small table of a decision: the best set-ups, the best for each question, or a lone set-up's scenarios."""

from collections.abc import Mapping

from inferbench_cli.report.decision import facts
from inferbench_cli.report.decision.contest import Contender, score_setup
from inferbench_cli.report.decision.leads import Lead, Standing
from inferbench_cli.report.decision.obstacles import count_obstacles, find_obstacle
from inferbench_cli.report.decision.parts import Option, Shortlist
from inferbench_cli.report.decision.questions import Question, join_words, list_varying_axes
from inferbench_cli.report.formatting import format_number, format_percent, join_names
from inferbench_cli.report.setups import NO_VALUE, Setup

MAX_RIVALS = 5
MAX_QUESTIONS = 16
MAX_SCENARIO_COLUMNS = 2
MAX_OPEN_ROWS = 3
_STANDINGS = {Standing.TIED: "tie", Standing.UNDECIDED: "too close to call", Standing.UNTESTED: "not told apart"}

Row = tuple[Mapping[str, str], Setup | None, bool]


def _tabulate(title: str, rows: list[Row], note: str = "") -> Shortlist:
    """Return the rows as a shortlist, without the columns that are empty. The first row gives their order."""
    every = dict.fromkeys(heading for cells, _, _ in rows for heading in cells)
    headings = [each for each in every if any(cells.get(each) for cells, _, _ in rows)]
    options = [
        Option([cells.get(each) or NO_VALUE for each in headings], setup, is_chosen) for cells, setup, is_chosen in rows
    ]
    return Shortlist(title, headings, options, note)


def _describe_figures(contender: Contender, with_load: bool = True) -> dict[str, str]:
    is_one_point = with_load and len(contender.points) == 1
    return {
        "How many": facts.describe_size(contender),
        "Cost a month": facts.describe_monthly_cost(contender) if contender.need else "",
        facts.name_score(contender): facts.format_score(contender),
        "Best load": facts.describe_load(contender.points[0]) if is_one_point else "",
    }


def _describe_gap(lead: Lead, question: Question) -> str:
    if lead.standing is Standing.UNDECIDED and lead not in question.close:
        return f"{format_percent(lead.share)}, not proven"
    return _STANDINGS.get(lead.standing) or format_percent(lead.share)


def _score_scenarios(contender: Contender) -> dict[str, Contender]:
    names = dict.fromkeys(point.scenario for point in contender.points)
    return {name: own for name in names if (own := score_setup(contender.setup, contender.objective, [name]))}


def _describe_rival(contender: Contender) -> dict[str, str]:
    """Return a contender's figures. Those of a few scenarios stand beside their average."""
    scenarios = _score_scenarios(contender) if 1 < len(contender.points) <= MAX_SCENARIO_COLUMNS else {}
    of_scenarios = {f"In {name}": facts.format_score(own) for name, own in scenarios.items()}
    return {"Set-up": contender.setup.label, **_describe_figures(contender), **of_scenarios}


def list_rivals(question: Question) -> Shortlist:
    """Return the best contenders, each at its own best load, and then the set-ups that have no score."""
    gaps = ["", *(_describe_gap(lead, question) for lead in question.leads[:MAX_RIVALS])]
    rows: list[Row] = [
        (_describe_rival(each) | {"Winner's lead": gap}, each.setup, each.setup in question.leaders)
        for each, gap in zip(question.ranked[:MAX_RIVALS], gaps, strict=False)
    ]
    scored = {each.setup for each in question.ranked}
    unranked, shared = [each for each in question.setups if each not in scored], question.contest.shared
    notes = [f"These are the best {len(rows)} of {len(scored):,}."] if len(rows) < len(scored) else []
    if 0 < len(unranked) <= MAX_RIVALS:
        named = (f"{each.label} ({find_obstacle(each, shared)})" for each in unranked)
        notes.append(f"Not ranked: {join_names(named, MAX_RIVALS)}.")
    elif unranked:
        notes.append(f"Not ranked: {count_obstacles(unranked, shared)}.")
    return _tabulate("The best set-ups", rows, " ".join(notes))


def list_tuned(best: Contender, template: Contender) -> Shortlist:
    rows: list[Row] = [
        ({"Settings": name, **_describe_figures(each)}, None, each is best)
        for name, each in [("The best", best), ("Your current", template)]
    ]
    note = "Each row is the median of the times it was measured again. The lead compares means, so it may differ."
    return _tabulate("Before and after tuning", rows, note)


def name_winner(question: Question) -> str:
    """Return what all of a question's leaders have in common, or "" if that is nothing."""
    if not (open_axes := list_varying_axes(question.leaders)):
        return question.name(question.leaders[0])
    return join_words(question.leaders[0], [axis for axis in question.axes if axis not in open_axes])


def list_answers(questions: list[Question], noun: str) -> Shortlist | None:
    """Return a row for each question. Many that have no winner are named in the note instead."""
    unwon = [each for each in questions if each.ranked and each.standing is Standing.UNTESTED and not name_winner(each)]
    noted = unwon if len(unwon) > MAX_OPEN_ROWS else []
    listed = [each for each in questions if each not in noted]
    rows: list[Row] = [
        ({noun.capitalize(): each.subject} | _describe_answer(each), next(iter(each.leaders), None), False)
        for each in listed[:MAX_QUESTIONS]
    ]
    notes = [f"These are the first {len(rows)} of {len(listed):,}."] if len(rows) < len(listed) else []
    if noted:
        notes.append(f"There is no winner for {join_names(each.subject for each in noted)}.")
    return _tabulate(f"The best for each {noun}", rows, " ".join(notes)) if rows else None


def _describe_answer(question: Question) -> dict[str, str]:
    if not question.ranked:
        return {"Best set-up": f"none: {count_obstacles(question.setups, question.contest.shared)}"}
    gain, open_axes = "", list_varying_axes(question.leaders)
    if lead := question.clear:
        rival, differing = lead.rival.setup, list_varying_axes([question.leaders[0], lead.rival.setup])
        name = join_words(rival, [axis for axis in differing if axis not in open_axes]) or question.name(rival)
        gain = f"{facts.describe_gain(lead.share, lead.rival, lead.is_in_bill)} than {name}"
    return {
        "Best set-up": name_winner(question) or _STANDINGS[question.standing],
        **_describe_figures(question.ranked[0], with_load=False),
        "Lead": gain,
        "Not decided": join_names(open_axes),
        "Misses the SLO in": join_names(name for each in question.front for name in each.list_missed_scenarios()),
    }


def list_scenarios(contender: Contender) -> Shortlist | None:
    """Return what a lone set-up does in each of its scenarios, if it has several."""
    rows: list[Row] = [
        ({"Scenario": name, **_describe_figures(own), "Requests/s": _format_rate(own)}, None, False)
        for name, own in _score_scenarios(contender).items()
    ]
    return _tabulate("Each scenario on its own", rows) if len(rows) > 1 else None


def _format_rate(contender: Contender) -> str:
    is_shown = contender.objective == "goodput"
    return "" if is_shown else format_number(contender.points[0].throughput.requests_per_second)
