"""Describes a chart over time for each figure of a series."""

from inferbench_cli.report.charts import Chart, marks
from inferbench_cli.report.formatting import format_number
from inferbench_cli.sources.inventory import describe_verdict
from inferbench_cli.trend import tables
from inferbench_cli.trend.changes import NODE
from inferbench_cli.trend.series import FOLLOWED, Series, Step
from inferbench_core.comparison.rule import Change
from inferbench_core.schema import Json
from inferbench_core.status.figures import Figure

KEY = (
    "A line joins only runs that can be compared. A red ring marks a move for the worse, a green square one for the "
    "better, and a dotted line names what changed there. A hollow dot is a run that does not count, and a cross one "
    "with no valid point."
)
MANY_RUNS = 60  # above this, the dots are drawn small
MAX_LABELS = 16
HEADROOM = 1.1  # keeps the highest dot and its ring inside the chart
GOOD = "var(--good)"
_CROSSES = {"data": {"name": "crosses"}, **marks.crosses()}


def draw_series(series: Series) -> list[Chart]:
    """Return a chart for each figure. Costs in different currencies get a chart each."""
    groups: dict[tuple[Figure, str], list[Step]] = {}
    for figure in FOLLOWED:
        for step in (each for each in series.steps if figure in each.readings):
            groups.setdefault((figure, step.unit_of(figure)), []).append(step)
    return [_draw_figure(series, figure, unit, steps) for (figure, unit), steps in groups.items()]


def _draw_figure(series: Series, figure: Figure, unit: str, steps: list[Step]) -> Chart:
    numbers = {step: number for number, step in enumerate(series.steps)}
    rows = [_build_row(step, figure) | {"line": numbers[step.origin_of(figure)]} for step in steps]
    top = HEADROOM * max(row["y"] for row in rows) or 1
    labels = [
        {"x": row["x"], "label": label, "side": "below" if row["y"] > top / 2 else "above"}
        for step, row in zip(steps, rows, strict=True)
        if (label := _label(step, figure))
    ]
    time = {
        "field": "x",
        "type": "temporal",
        "scale": {"type": "utc", "padding": 14},
        "axis": {"title": "start of the run, UTC", "tickCount": 5, "grid": False},
    }
    value = {"y": marks.quantity("y", unit)}
    value["y"]["scale"]["domainMax"] = top
    line, dots = marks.lines(), marks.dots(size=8 if len(steps) > MANY_RUNS else 30)
    line["encoding"] |= value | {"detail": {"field": "line"}}
    dots["encoding"] |= value
    rings = [_ring("worse", marks.ALERT, "circle", value), _ring("better", GOOD, "square", value)]
    view = {"encoding": {"x": time}, "layer": [*_draw_labels(len(labels) <= MAX_LABELS), line, dots, *rings, _CROSSES]}
    notice = ""
    if any(step.summary.is_simulated for step in steps):
        notice = "SIMULATED" if series.is_simulated else "PARTLY SIMULATED"
    title = figure.name[0].upper() + figure.name[1:]
    failed = [step for step in series.steps if not step.point]
    crosses = [{"series": 0, "x": _to_ms(step), "tip": "\n".join(_name_run(step))} for step in failed]
    datasets = {"rows": rows, "labels": labels, "crosses": crosses}
    return marks.make_chart(title, view, datasets, [{"name": series.title}], notice, has_legend=False)


def _to_ms(step: Step) -> int:
    return round(step.summary.started_at.timestamp() * 1000)


def _name_run(step: Step) -> list[str]:
    verdict = describe_verdict(step.summary) + (" (simulated)" if step.summary.is_simulated else "")
    return [f"{tables.format_time(step)} UTC, run {step.summary.id}", verdict]


def _build_row(step: Step, figure: Figure) -> Json:
    assert step.point
    value, move = step.readings[figure].value, step.moves.get(figure)
    lines = [
        *_name_run(step),
        f"{format_number(value)} {step.unit_of(figure)} at {step.point.load_kind} {step.point.load}",
    ]
    if move:
        lines.append(f"{tables.format_share(move)}: {tables.WORDS[move.change]}")
    if step.changes or step.is_new_workload or (move and move.is_real):
        lines.append(tables.describe_changes(step))
    row = {"series": 0, "x": _to_ms(step), "y": marks.round_value(value), "valid": step.counts, "tip": "\n".join(lines)}
    return row | ({"moved": tables.WORDS[move.change]} if move and move.is_real else {})


def _label(step: Step, figure: Figure) -> str | None:
    """Name what changed, if the figure moved at this step or its line breaks there."""
    move = step.moves.get(figure)
    if step.is_new_workload:
        return "new workload"
    names = [change.name for change in step.changes if move or change.name != NODE]
    if not step.previous or (move and not move.is_real) or not (names or (step.slo_turn and not move)):
        return None
    if not names:
        return "SLO missed" if step.slo_turn is Change.WORSE else "SLO met"
    return names[0].removeprefix("engine.") + (f" +{len(names) - 1}" if len(names) > 1 else "")


def _draw_labels(has_room_for_text: bool) -> list[Json]:
    """Return the dotted lines, and their labels on the side of the dot that has more room."""
    data = {"data": {"name": "labels"}}
    text = {"type": "text", "angle": 270, "baseline": "top", "dy": 3, "limit": marks.HEIGHT_PX / 2}
    sides = {"below": ("left", "height"), "above": ("right", 0)} if has_room_for_text else {}
    rule: Json = {"mark": {"type": "rule", "color": marks.FAINT, "strokeDash": [2, 3]}}
    texts: list[Json] = [
        {
            "transform": [{"filter": {"field": "side", "equal": side}}],
            "mark": text | {"align": align, "dx": 4 if align == "left" else 0},
            "encoding": {"y": {"value": y}, "text": {"field": "label"}},
        }
        for side, (align, y) in sides.items()
    ]
    return [data | layer for layer in (rule, *texts)]


def _ring(word: str, colour: str, shape: str, value: Json) -> Json:
    mark = {"type": "point", "shape": shape, "size": 150, "stroke": colour, "strokeWidth": 1.6, "opacity": 1}
    return {"transform": [{"filter": {"field": "moved", "equal": word}}], "mark": mark, "encoding": value}
