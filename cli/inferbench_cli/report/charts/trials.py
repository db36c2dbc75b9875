"""Builds the chart of a tuned suite, which has the objective's figure for each trial, and then for each repeat."""

from collections.abc import Mapping

from inferbench_cli.report.charts import marks
from inferbench_cli.report.charts.chart import Chart
from inferbench_cli.report.setups import Setup
from inferbench_cli.report.tables.spend_tables import describe_result
from inferbench_cli.report.tuning import Trial, TunedSuite
from inferbench_core.schema import Json
from inferbench_core.suites import objectives
from inferbench_core.suites.cells import title_of

TEMPLATE_SERIES, BEST_SERIES, OTHER_SERIES = range(3)
MAX_TICKS = 12
HEADROOM = 1.1  # keeps the highest dot below the words "measured again"


def plot_trials(suite: TunedSuite, setups: list[Setup], numbers: Mapping[Setup, int]) -> Chart | None:
    """Plot every cell that has ended. `setups` are those of the whole study, and `numbers` are the page's for them."""
    by_name = {setup.entry.name: setup for setup in setups}
    # With more budget, trials follow earlier repeats. Sorting keeps each trial at its own number.
    cells = [(trial, by_name[trial.entry.name]) for trial in sorted(suite.trials, key=lambda it: bool(it.repeat))]
    if len(cells) < 2 or not (scored := next((trial for trial in suite.trials if trial.score), None)):
        return None
    rows = [
        _make_row(suite, trial, setup) | {"x": place, "setup": numbers[setup]}
        for place, (trial, setup) in enumerate(cells, 1)
        if not setup.is_unfinished
    ]
    tried = sum(not trial.repeat for trial in suite.trials)
    best = next((trial.title for trial in suite.trials if trial.is_best and not trial.repeat), "")
    across = marks.quantity("x", "trial")
    across["scale"] = {"domain": [0.5, len(cells) + 0.5], "nice": False, "zero": False}
    across["axis"] |= {"values": [*range(1, tried + 1, -(-tried // MAX_TICKS))], "tickCount": MAX_TICKS, "grid": False}
    up = marks.quantity("y", objectives.name_unit(suite.objective, scored.entry.spec))
    up["scale"]["domainMax"] = marks.round_value(HEADROOM * max(row.get("y", 0) for row in rows))
    dots = {"transform": [{"filter": "isValid(datum.y)"}], "encoding": {"y": up}, "layer": [marks.dots()]}
    crosses = marks.crosses() | {"transform": [{"filter": "!isValid(datum.y)"}]}
    again = [{"x": tried + 0.5}] if tried < len(cells) else []
    hints = [
        "Lower is better." if suite.objective in objectives.LOWER_IS_BETTER else "Higher is better.",
        "Each dot is one noisy measurement.",
        "A gain must hold when it is measured again." if again else "",
        "Cross: no score." if any("y" not in row for row in rows) else "",
    ]
    return marks.make_chart(
        f"{suite.objective.capitalize()} of each trial of {suite.name}",
        {"encoding": {"x": across}, "layer": [*_draw_divide(), dots, crosses]},
        {"rows": rows, "again": again},
        [{"name": "the template"}, {"name": f"{best}, the best"}, {"name": "other trials"}],
        "SIMULATED" if any(setup.simulated for _, setup in cells) else "",
        " ".join(filter(None, hints)),
    )


def _make_row(suite: TunedSuite, trial: Trial, setup: Setup) -> Json:
    series = TEMPLATE_SERIES if not trial.settings else BEST_SERIES if trial.is_best else OTHER_SERIES
    lines = [*([title_of(trial.settings)] if trial.settings else []), describe_result(suite, trial, setup)]
    row: Json = {"series": series, "name": trial.title, "valid": True, "tip": "\n".join(lines)}
    return row | (
        {"y": marks.round_value(objectives.convert_score(suite.objective, trial.score))} if trial.score else {}
    )


def _draw_divide() -> list[Json]:
    """Return the layers that mark where the trials end and measuring again begins."""
    label = {"type": "text", "text": "measured again", "align": "left", "baseline": "top", "dx": 4, "y": 0}
    return [
        {"data": {"name": "again"}, "mark": {"type": "rule", "color": marks.FAINT, "strokeDash": [2, 3]}},
        {"data": {"name": "again"}, "mark": label | {"color": marks.FAINT}},
    ]
