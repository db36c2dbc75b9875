"""Builds the charts that have a curve for each set-up: over the load, as a trade-off, and as a distribution."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from inferbench_cli.report.charts import marks
from inferbench_cli.report.charts.chart import Chart
from inferbench_cli.report.charts.legends import Legend
from inferbench_cli.report.charts.points import (
    describe_simulation,
    find_limits_ms,
    join_hints,
    make_row,
    read_interval,
    read_value,
    select_measured,
)
from inferbench_cli.report.charts.series import SHARES
from inferbench_cli.report.frontier import find_frontier, select_per_gpu
from inferbench_cli.report.setups import SetupPoint, group_by, group_by_setup
from inferbench_core.measurement.statistics import Floats
from inferbench_core.schema import Json
from inferbench_core.status.figures import THROUGHPUT_PER_GPU, TPOT, USER_SPEED, WORK_RATE, Figure

LOAD_LABELS = {"concurrency": "concurrency, clients", "rate": "rate, requests/s", "speed": "speed, times the trace's"}
LOAD_LOG_RATIO = 8
NARROW_LOAD_RATIO = 2
TRADE_OFF_LOG_RATIO = 100
MAX_LOAD_TICKS = 10
LABEL_SHARES = {"x": 0.11, "y": 0.06}  # what a load's label takes of each axis of a small chart
FRONTIER_HINT = "Band: the frontier, which no valid point beats on both axes."


class Curve(NamedTuple):
    point: SetupPoint
    series: int
    values_ms: Floats
    """These are the latencies at the quantiles in `SHARES`."""


def plot_over_load(
    title: str, points: list[SetupPoint], legend: Legend, figure: Figure, dashed: Figure | None = None, top: float = 0
) -> Chart | None:
    """Plot a figure against the load, with a line for each set-up.

    `dashed` is a second figure to draw with dashed lines. The y-axis reaches at least the value `top`, so that charts
    side by side can be given the same height of axis.
    """
    if not (shown := select_measured(figure, points)):
        return None
    rows = [_make_load_row(point, legend, figure, dashed) for point in shown]
    limits = find_limits_ms(shown, figure)
    loads = sorted({point.load for point in shown})
    across = marks.quantity("x", LOAD_LABELS[shown[0].result.load_kind], loads, LOAD_LOG_RATIO)
    if loads[0] < loads[-1] < NARROW_LOAD_RATIO * loads[0]:  # A search's loads would otherwise be one blot.
        across["scale"] = {"zero": False, "nice": False, "padding": 10}
    if len(loads) <= MAX_LOAD_TICKS:
        across["axis"] |= {"values": loads, "labelOverlap": "greedy", "tickCount": MAX_LOAD_TICKS}
    heights = [*(row[field] for row in rows for field in ("y", "second") if field in row), *limits]
    up = marks.quantity("y", figure.unit_of(shown[0].result), heights, marks.LOG_RATIO if figure.latency else math.inf)
    if top:
        up["scale"]["domainMax"] = marks.round_value(1.05 * top)
    has_intervals = any("low" in row for row in rows)
    layers = [
        *(marks.intervals() if has_intervals else []),
        *(marks.intervals("second", "secondLow", "secondHigh") if any("secondLow" in row for row in rows) else []),
        *([_make_dashed_lines()] if dashed else []),
        marks.lines(),
        marks.dots(),
        *(marks.limits("y") if limits else []),
    ]
    lines = f"Solid: {figure.statistic}. Dashed: {dashed.statistic}." if dashed else ""
    return marks.make_chart(
        title,
        {"encoding": {"x": across, "y": up}, "layer": layers},
        {"rows": rows, "limits": marks.limit_rows(limits)},
        legend.entries,
        describe_simulation(shown),
        join_hints(shown, lines, "Bars: 95% intervals." if has_intervals else ""),
        legend.is_shown,
    )


def _make_load_row(point: SetupPoint, legend: Legend, figure: Figure, dashed: Figure | None) -> Json:
    value = read_value(point, figure)
    if not dashed or dashed.read(point.result) is None:
        return make_row(point, legend, point.load, value, figure) | read_interval(point, figure)
    row = make_row(point, legend, point.load, value, figure, dashed) | read_interval(point, figure)
    if point.invalid_reason:
        return row
    second = {"second": marks.round_value(read_value(point, dashed))}
    return row | second | read_interval(point, dashed, "secondLow", "secondHigh")


def _make_dashed_lines() -> Json:
    """Return the layers with the prominent series' second figure. The axis has room for that of every series."""
    second = [{"filter": "isValid(datum.second)"}, {"calculate": "datum.second", "as": "y"}]
    top = {"aggregate": [{"op": "max", "field": side, "as": side} for side in "xy"]}
    line = {"type": "line", "strokeDash": [5, 3], "strokeWidth": 1.2}
    looks = marks.paint() | {"detail": {"field": "series"}}
    layers = [
        {"transform": [top], "mark": {"type": "point", "opacity": 0}},
        {"transform": [{"filter": marks.IS_PROMINENT}], "mark": line, "encoding": looks},
    ]
    return {"transform": second, "layer": layers}


def plot_against_throughput(points: list[SetupPoint], legend: Legend, figure: Figure) -> Chart | None:
    """Plot a latency against the throughput."""
    if len(shown := select_measured(WORK_RATE, select_measured(figure, points))) < 2:
        return None
    datasets, layers = _make_trade_off(shown, legend, WORK_RATE, figure)
    rows, limits = datasets["rows"], find_limits_ms(shown, figure)
    axes = {
        "x": marks.quantity("x", WORK_RATE.unit_of(shown[0].result), (row["x"] for row in rows), TRADE_OFF_LOG_RATIO),
        "y": marks.quantity("y", f"{figure.name}, ms", [*(row["y"] for row in rows), *limits]),
    }
    return marks.make_chart(
        f"{figure.latency.upper()} against throughput",
        {"encoding": axes, "layer": [*layers, *(marks.limits("y") if limits else [])]},
        datasets | {"limits": marks.limit_rows(limits)},
        legend.entries,
        describe_simulation(shown),
        join_hints(shown, "Lower right is better.", FRONTIER_HINT if datasets["frontier"] else ""),
        legend.is_shown,
    )


def plot_per_gpu(points: list[SetupPoint], legend: Legend) -> Chart | None:
    """Plot the throughput per GPU against the speed per user. Other tools count differently, so the axes say how."""
    if len(shown := select_per_gpu(points)) < 2:
        return None
    datasets, layers = _make_trade_off(shown, legend, USER_SPEED, THROUGHPUT_PER_GPU)
    # Neither axis shows the wait for the first token, so a point far past the SLO can lie on the frontier.
    missed = [row for point, row in zip(shown, datasets["rows"], strict=True) if point.slo_outcome == "missed"]
    for row in missed:
        row["missed"] = True
    ring = {"type": "point", "stroke": marks.ALERT, "strokeWidth": 1, "size": 230}
    rings = {
        "transform": [{"filter": "datum.missed"}],
        "layer": marks.split_by_prominence(ring, {"size": 55, "opacity": 0.3}, {"opacity": marks.paint()["opacity"]}),
    }
    speeds = (row["x"] for row in datasets["rows"])
    axes = {
        "x": marks.quantity("x", f"tokens/s per user (1000 / {TPOT.name})", speeds, TRADE_OFF_LOG_RATIO),
        "y": marks.quantity("y", "output tokens/s per GPU held"),
    }
    hints = [FRONTIER_HINT if datasets["frontier"] else "", "Ring: misses the SLO." if missed else ""]
    return marks.make_chart(
        "Throughput per GPU against speed per user",
        {"encoding": axes, "layer": [*layers, *([rings] if missed else [])]},
        datasets,
        legend.entries,
        describe_simulation(shown),
        join_hints(shown, "Upper right is better.", *hints),
        legend.is_shown,
    )


def _make_trade_off(
    points: list[SetupPoint], legend: Legend, across: Figure, up: Figure
) -> tuple[dict[str, list[Json]], list[Json]]:
    """Return the datasets and the layers of one figure against another. Each traffic has its own frontier."""
    rows: dict[SetupPoint, Json] = {
        point: make_row(point, legend, read_value(point, across), read_value(point, up), across, up)
        | {"load": point.load}
        for point in points
    }
    frontier = []
    for traffic, some in enumerate(group_by(points, lambda point: point.traffic).values()):
        for point in find_frontier(some, across, up):
            rows[point]["tip"] += "\non the frontier"
            frontier.append({"x": rows[point]["x"], "y": rows[point]["y"], "traffic": traffic})
    band = {"type": "line", "color": marks.FRONTIER, "strokeWidth": 14, "strokeJoin": "round"}
    band["point"] = {"color": marks.FRONTIER, "size": 330, "opacity": 1}
    layers = [
        {"data": {"name": "frontier"}, "mark": band, "encoding": {"detail": {"field": "traffic"}}},
        marks.lines(order="load"),
        marks.dots(),
    ]
    if len(group_by_setup(points)) == 1 and len(points) <= MAX_LOAD_TICKS:
        answer_first = [rows[point] for point in sorted(points, key=lambda point: not point.result.search_answer)]
        for row in _select_apart(answer_first, find_limits_ms(points, up)):
            row["isLabelled"] = True
        label = {"type": "text", "align": "right", "dx": -7, "dy": -9}
        text = {"text": {"field": "load", "format": ",.3~r"}}
        layers.append({"transform": [{"filter": "datum.isLabelled"}], "mark": label, "encoding": text})
    return {"rows": list(rows.values()), "frontier": frontier}, layers


def _select_apart(rows: list[Json], limits_ms: list[float]) -> list[Json]:
    """Return the rows whose labels would not overlap that of an earlier one."""
    across = marks.locate([row["x"] for row in rows], TRADE_OFF_LOG_RATIO)
    up = marks.locate([*(row["y"] for row in rows), *limits_ms])
    kept: list[int] = []
    for at in range(len(rows)):
        gaps = ((abs(across[at] - across[each]), abs(up[at] - up[each])) for each in kept)
        if all(wide > LABEL_SHARES["x"] or high > LABEL_SHARES["y"] for wide, high in gaps):
            kept.append(at)
    return [rows[at] for at in kept]


def plot_distribution(curves: Sequence[Curve], legend: Legend, figure: Figure, hint: str) -> Chart | None:
    """Plot the cumulative distribution of a latency, with a curve for each point."""
    if not curves:
        return None
    points = [curve.point for curve in curves]
    # A row holds a whole curve, which the browser unfolds.
    rows = [
        {"setup": legend.places[point.setup], "series": series, "isValid": not point.invalid_reason}
        | {"x": [marks.round_value(each) for each in values_ms]}
        for point, series, values_ms in curves
    ]
    unfold = [
        {"calculate": str([round(100 * float(share), 1) for share in SHARES]), "as": "y"},
        {"flatten": ["x", "y"]},
        {"calculate": "datum.y + '% within ' + format(datum.x, ',.3r') + ' ms'", "as": "tip"},
    ]
    line, dots = marks.lines(order="y"), marks.dots()
    line["encoding"] |= marks.TIP
    dots["transform"] = [
        {"filter": f"{marks.IS_COLOURED} && datum.y % 32 === 4 * datum.style + 2"},
        {"calculate": "datum.isValid", "as": "valid"},
    ]
    limits, kind = find_limits_ms(points, figure), figure.latency.upper()
    ends = [*(float(end) for each in curves for end in each.values_ms[[0, -1]]), *limits]
    axes = {"x": marks.quantity("x", f"{kind}, ms", ends), "y": marks.quantity("y", "% of successes within it")}
    return marks.make_chart(
        f"{kind} distribution",
        {"transform": unfold, "encoding": axes, "layer": [line, dots, *(marks.limits("x") if limits else [])]},
        {"rows": rows, "limits": marks.limit_rows(limits)},
        legend.entries,
        describe_simulation(points),
        join_hints(points, hint),
        legend.is_shown,
    )
