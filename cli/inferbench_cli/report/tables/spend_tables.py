"""Builds the tables of tuning's trials, and of what each run spent."""

from dataclasses import replace

from inferbench_cli.report.formatting import format_number, format_whole
from inferbench_cli.report.setups import Setup
from inferbench_cli.report.spending import PARTS, list_bills
from inferbench_cli.report.tables.table import AXIS_MARK, Keys, Row, Table, build_table, is_part_simulated
from inferbench_cli.report.tuning import Trial, TunedSuite
from inferbench_cli.study import Study
from inferbench_core.status.benchmark_status import Spend
from inferbench_core.suites import objectives
from inferbench_core.suites.budgets import spend_of

_SEARCH_OUTCOMES = {"GaveUp": "stopped early", "Inconclusive": "inconclusive"}


def build_trials(suite: TunedSuite, setups: list[Setup]) -> Table | None:
    """Return a tuned suite's cells in the order in which they were chosen. `setups` are those of the whole study."""
    by_name = {setup.entry.name: setup for setup in setups}
    axes = dict.fromkeys(axis for trial in suite.trials for axis in trial.settings)

    def cells(trial: Trial) -> Row:
        result = describe_result(suite, trial, by_name[trial.entry.name])
        return {AXIS_MARK + axis: trial.settings.get(axis) for axis in axes} | {"result": result}

    rows = [
        (Keys({"trial": f"* {each.label}" if each.is_best else each.label}, by_name[each.entry.name]), cells(each))
        for each in suite.trials
    ]
    note = "Each result is one noisy measurement, so the trials are not ranked. "
    if suite.best:
        note += "* marks the best. "
    note += f"The report's other figures are of {suite.shown.title}."
    table = build_table(f"Trials of {suite.name}", rows, (by_name[each.entry.name] for each in suite.trials), note)
    return table and replace(table, kind="facts")


def describe_result(suite: TunedSuite, trial: Trial, setup: Setup) -> str:
    """Give a trial's score, or say why it has none."""
    if trial.score:
        return objectives.describe_score(suite.objective, trial.entry.spec, trial.score)
    if trial.entry.status.failure:
        return f"failed: {setup.outcome}"
    if not setup.is_unfinished:
        for search in trial.entry.status.searches:
            if outcome := _SEARCH_OUTCOMES.get(search.outcome):
                return f"{outcome}, below {search.over} {search.lowest_missed:.4g}" if search.lowest_missed else outcome
    return "missed the SLO" if setup.has_valid_run else setup.outcome


def label_trials(study: Study, tuned: list[TunedSuite]) -> dict[str, str]:
    """Return a short name for each trial, by the name of its benchmark."""
    return {
        each.entry.name: f"{f'{suite.name}, ' if len(study.resources) > 1 else ''}{each.title}"
        for suite in tuned
        for each in suite.trials
    }


def build_spend(study: Study, setups: list[Setup], tuned: list[TunedSuite]) -> Table | None:
    """Return what each suite spent, followed by each cell and each benchmark."""
    is_mixed, labels = is_part_simulated(setups), label_trials(study, tuned)

    def keys(name: str, is_simulated: bool, *own: Setup) -> Keys:
        return Keys({"run": f"{name} (simulated)" if is_mixed and is_simulated else name}, *own)

    rows = [
        (keys(f"all of {it.name}", it.simulated), _format_spend(it.spend)) for it in list_bills(study) if it.is_suite
    ]
    rows += [
        (keys(labels.get(setup.entry.name, setup.label), setup.simulated, setup), _format_spend(spend))
        for setup in setups
        if (spend := spend_of(setup.entry.status))
    ]
    return build_table("Spend", rows, setups)


def _format_spend(spend: Spend) -> Row:
    held = {"held\nGPU-hours": format_number(spend.gpu_seconds / 3600)}
    held |= {f"{part}\nGPU-s": format_whole(getattr(spend, name)) for part, name in PARTS.items()}
    cost = {} if spend.cost is None else {f"cost\n{spend.currency}": format_number(spend.cost)}
    return (held if spend.gpu_seconds else {}) | cost
