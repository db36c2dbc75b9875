"""Builds the parts of Vega-Lite that all charts share: axes, layers, colours and the specification around them.

A chart's layers read the dataset `rows`, whose fields are:

| Field | Holds |
|---|---|
| `x`, `y` | The position |
| `series` | The place in the chart's legend |
| `setup` | The set-up's place in the study, by which the page's filter hides the row |
| `valid` | False for a hollow marker that no line joins |
| `low`, `high` | The ends of an interval |
| `tip` | What hovering shows below the name of the series |

The browser sets two parameters: `coloured` lists the series that have a colour, and `focus` is the one pointed at.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from inferbench_cli.report.charts.chart import Chart
from inferbench_core.schema import Json

Side = Literal["x", "y"]

HEIGHT_PX = 220
LOG_RATIO = 20
# Colours are variables of the page's style, so that a dark theme and paper need no second drawing.
INK, FAINT, RULE, PAPER, ALERT = (f"var(--{name})" for name in ("ink", "faint", "rule", "paper", "alert"))
FRONTIER, OTHERS = "var(--frontier)", "var(--others)"
# Each colour has its own shape, which is a path within the square from -1 to 1.
SHAPES = (
    "M-1,0A1,1 0 1 0 1,0A1,1 0 1 0 -1,0Z",
    "M-.85,-.85H.85V.85H-.85Z",
    "M0,-1.1L1.1,.85H-1.1Z",
    "M0,-1.15L1.15,0L0,1.15L-1.15,0Z",
    "M0,1.1L1.1,-.85H-1.1Z",
    "M-.4,-1.1H.4V-.4H1.1V.4H.4V1.1H-.4V.4H-1.1V-.4H-.4Z",
    "M1.1,0L-.85,1.1V-1.1Z",
    "M0,-1.2L.4,-.4L1.2,-.3L.6,.3L.75,1.1L0,.7L-.75,1.1L-.6,.3L-1.2,-.3L-.4,-.4Z",
)
COLOURS = tuple(f"var(--series-{number})" for number in range(1, len(SHAPES) + 1))
STYLES = [*range(len(COLOURS)), -1]  # -1 is the style of a series that has no colour

IS_COLOURED, IS_FOCUS = "datum.style >= 0", "datum.series === focus"
IS_PROMINENT = f"({IS_COLOURED} || {IS_FOCUS})"
ASSIGN_STYLE = {"calculate": "indexof(coloured, datum.series)", "as": "style"}
TIP = {"tooltip": {"field": "tip"}}
CONFIG = {
    "font": "system-ui, sans-serif",
    "background": None,
    "padding": {"left": 0, "top": 6, "right": 12, "bottom": 2},
    "view": {"stroke": None},
    "mark": {"aria": False},
    "text": {"color": INK, "fontSize": 11},
    "title": {"anchor": "end", "color": ALERT, "fontSize": 10, "offset": 4},
    "axis": {
        "domainColor": FAINT,
        "tickColor": FAINT,
        "gridColor": RULE,
        "labelColor": FAINT,
        "titleColor": FAINT,
        "labelFontSize": 11,
        "titleFontSize": 11,
        "titleFontWeight": "normal",
        "labelSeparation": 6,
    },
    "axisX": {"labelFlush": False},
    "axisY": {"minExtent": 42, "domain": False, "ticks": False, "labelPadding": 5},
}


def make_chart(
    title: str,
    view: Json,
    datasets: dict[str, list[Json]],
    legend: Sequence[Json],
    notice: str = "",
    caption: str = "",
    has_legend: bool = True,
    most_rows: int | None = None,
) -> Chart:
    """Make a chart of a view and its data.

    `legend` has a `name` for each series, and a `setup` if it stands for one. Of those that the filter leaves, the
    first eight get a colour. The notice, such as SIMULATED, is drawn into the picture, so that a copy keeps it. Only
    the first `most_rows` rows are drawn until the reader asks for all.
    """
    spec = {
        "datasets": datasets,
        "data": {"name": "rows"},
        "params": [{"name": "coloured", "value": STYLES[:-1]}, {"name": "focus", "value": -1}],
        **({} if "vconcat" in view else {"height": HEIGHT_PX}),
        **view,
        "transform": [ASSIGN_STYLE, *view.get("transform", [])],
        **({"title": notice} if notice else {}),
        "config": CONFIG,
        "usermeta": {
            "title": title,
            "series": list(legend),
            "hasLegend": has_legend,
            "mostRows": most_rows,
            "colours": COLOURS,
            "shapes": SHAPES,
        },
    }
    return Chart(title, spec, caption)


def round_value(value: float) -> float:
    """Round a position to five digits, which is finer than any screen and keeps the page small."""
    return float(f"{value:.5g}")


def quantity(side: Side, title: str, values: Iterable[float] = (), log_ratio: float = LOG_RATIO) -> Json:
    """Return an axis that starts at zero, or a logarithmic one if the values lie far apart."""
    known = list(values)
    axis = {"title": title, "format": ",~f", "tickCount": 5}
    scale: Json = {"zero": True}
    if _is_logarithmic(known, log_ratio):
        scale = {"type": "log", "nice": False, "padding": 10}
        axis = {"title": f"{title} (log)", "format": ",~f", "values": _choose_log_ticks(side, min(known), max(known))}
    return {"field": side, "type": "quantitative", "scale": scale, "axis": axis}


def locate(values: Sequence[float], log_ratio: float = LOG_RATIO) -> list[float]:
    """Return about where each value lies on the axis that `quantity` gives them, as a share of its length."""
    low, high = min(values), max(values)
    if _is_logarithmic(values, log_ratio):
        return [math.log(each / low, high / low) for each in values]
    return [each / (high or 1) for each in values]


def _is_logarithmic(values: Sequence[float], log_ratio: float) -> bool:
    return bool(values) and min(values) > 0 and max(values) >= log_ratio * min(values)


def _choose_log_ticks(side: Side, low: float, high: float) -> list[float]:
    span = high / low * (10 if side == "x" else 1)  # labels side by side need more room
    steps = (1, 2, 5) if span < 500 else (1, 3) if span < 10_000 else (1,)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    return [round_value(step * 10.0**power) for power in powers for step in steps]


def by_style(values: Sequence[object], kind: str = "ordinal") -> Json:
    """Return an encoding with a value for each style."""
    scale = {"type": "ordinal", "domain": STYLES, "range": list(values)}
    return {"field": "style", "type": kind, "scale": scale, "legend": None}


def paint(opacity: float = 1) -> Json:
    """Return the encodings that colour the prominent series, and that bring out the one which is pointed at."""
    return {
        "color": by_style([*COLOURS, INK]),
        "opacity": {"condition": {"test": f"focus < 0 || {IS_FOCUS}", "value": opacity}, "value": 0.2 * opacity},
    }


def hollow_if_invalid() -> Json:
    return {"fillOpacity": {"condition": {"test": "datum.valid", "value": 1}, "value": 0}}


def split_by_prominence(mark: Json, grey: Json, looks: Json) -> list[Json]:
    """Return a plain layer for the grey series, and a layer above it for the coloured ones and the one pointed at.

    Hundreds of grey series are then quick to draw, and pointing leaves them alone.
    """
    return [
        {"transform": [{"filter": "datum.style < 0"}], "mark": mark | grey},
        {"transform": [{"filter": IS_PROMINENT}], "mark": mark, "encoding": looks},
    ]


def dots(size: int = 84) -> Json:
    """Return a marker for each row. Each style is smaller than the one before, so that equal points can all be seen."""
    painted = paint()
    looks = {
        "fill": painted["color"],
        "stroke": painted["color"],
        "opacity": painted["opacity"],
        "shape": by_style([*SHAPES, SHAPES[0]], "nominal"),
        "size": by_style([*(size - size // 12 * style for style in STYLES[:-1]), 40]),
    }
    grey = {"fill": OTHERS, "stroke": OTHERS, "size": 14}
    layers = split_by_prominence({"type": "point", "strokeWidth": 1.3, "opacity": 1}, grey, looks)
    return {"encoding": hollow_if_invalid() | TIP, "layer": layers}


def crosses() -> Json:
    """Return a cross on the x-axis for each row, which marks a run that has no figure to draw."""
    mark = {"type": "point", "shape": "M-1,-1L1,1M1,-1L-1,1", "size": 50, "stroke": ALERT, "opacity": 1}
    return {"mark": mark, "encoding": {"y": {"value": "height"}, **TIP}}


def lines(order: str = "x") -> Json:
    """Return a line through the valid rows of each series."""
    looks = paint() | {"strokeWidth": by_style([*(round(2.4 - 0.15 * style, 2) for style in STYLES[:-1]), 2])}
    return {
        "transform": [{"filter": "datum.valid !== false"}],
        "encoding": {"detail": {"field": "series"}, "order": {"field": order}},
        "layer": split_by_prominence(
            {"type": "line", "strokeJoin": "round"}, {"color": OTHERS, "strokeWidth": 0.6}, looks
        ),
    }


def intervals(field: str = "y", low: str = "low", high: str = "high") -> list[Json]:
    """Return the layers with the intervals of the coloured series.

    The axis makes room for up to twice the value. A longer interval runs off the chart, and does not squash it.
    """
    has_interval = {"filter": f"isValid(datum.{low}) && {IS_PROMINENT}"}
    ends = {
        "y": {"value": {"expr": f"scale('y', max(datum.{low}, domain('y')[0]))"}},
        "y2": {"value": {"expr": f"scale('y', min(datum.{high}, domain('y')[1]))"}},
    }
    room = {"calculate": f"min(datum.{high}, 2 * datum.{field})", "as": "y"}
    return [
        {"transform": [{"filter": f"isValid(datum.{low})"}, room], "mark": {"type": "point", "opacity": 0}},
        {"transform": [has_interval], "mark": {"type": "rule", "strokeWidth": 5}, "encoding": paint(0.35) | ends},
    ]


def limit_rows(limits_ms: Iterable[float]) -> list[Json]:
    return [{"limit": limit, "text": f"SLO {limit:,g} ms"} for limit in limits_ms]


def limits(side: Side) -> list[Json]:
    """Return the layers that draw the dataset `limits` across an axis, as dotted lines with their labels."""
    at = {side: {"field": "limit", "type": "quantitative"}}
    across: Json
    place: Json
    if side == "y":
        across, place = {"x": {"value": 0}, "x2": {"value": "width"}}, {"x": {"value": 4}}
    else:
        across, place = {"y": {"value": 0}, "y2": {"value": "height"}}, {"y": {"value": "height"}}
    label = {"type": "text", "color": ALERT, "align": "left", "baseline": "bottom", "dy": -3}
    turned = {"angle": 270, "dx": 4} if side == "x" else {}
    rule = {"type": "rule", "color": ALERT, "strokeDash": [2, 3], "strokeWidth": 1.3}
    return [
        {"data": {"name": "limits"}, "mark": rule, "encoding": at | across},
        {"data": {"name": "limits"}, "mark": label | turned, "encoding": at | place | {"text": {"field": "text"}}},
    ]
