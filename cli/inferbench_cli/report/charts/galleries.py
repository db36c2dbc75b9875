"""Chooses a study's charts, so that a report of 300 set-ups is as readable as one of a few."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from inferbench_cli.report.charts import series
from inferbench_cli.report.charts.bars import plot_bars, plot_cost
from inferbench_cli.report.charts.chart import Chart, Gallery
from inferbench_cli.report.charts.curves import (
    Curve,
    plot_against_throughput,
    plot_distribution,
    plot_over_load,
    plot_per_gpu,
)
from inferbench_cli.report.charts.legends import Legend, choose_bar_colours, list_setups, rank_setups, regroup
from inferbench_cli.report.charts.marks import COLOURS
from inferbench_cli.report.charts.timelines import plot_stages, plot_timeline
from inferbench_cli.report.setups import (
    Setup,
    SetupPoint,
    axes_of,
    group_by,
    group_by_scenario,
    group_by_setup,
    points_of,
    select_valid,
)
from inferbench_core.measurement.statistics import Floats
from inferbench_core.status.figures import (
    E2E,
    E2E_P99,
    GOODPUT,
    LATENCIES,
    QUERY_SPEED,
    SUCCESS,
    THROUGHPUT_PER_PRICE,
    TPOT,
    TPOT_P99,
    TTFT,
    TTFT_P99,
    USER_SPEED,
    WORK_COST,
    WORK_RATE,
    has_output,
)

MAX_PANELS = 16
MAX_TIMELINES = 6
MAX_STAGE_CHARTS = 8
MAX_DISTRIBUTIONS = 48  # each needs a set-up's measurements to be read
MAX_SCENARIOS = 16
MAX_FULL_SCENARIOS = 4
MAX_LEADING_SCENARIOS = 2

Latencies = Callable[[Setup], dict[tuple[str, str], Floats]]


class StudyCharts(NamedTuple):
    frontiers: Gallery
    costs: Gallery
    """These two cover the first scenarios that have several loads. Any other has such charts among its own."""
    scenarios: dict[str, list[Gallery]]
    timelines: Gallery


def build_charts(setups: list[Setup], has_overview: bool = True) -> StudyCharts:
    """Return all charts of a study. A study with many scenarios gets fewer charts for each.

    Without an overview, the frontiers and the costs are among their scenarios' charts.
    """
    every, latencies = group_by_scenario(setups), cache(series.read_latencies_ms)
    scenarios, is_full = dict(islice(every.items(), MAX_SCENARIOS)), len(every) <= MAX_FULL_SCENARIOS
    swept = [name for name, points in scenarios.items() if len(points) > len(group_by_setup(points))]
    leading = (swept or list(scenarios))[:MAX_LEADING_SCENARIOS] if has_overview else []
    frontiers, costs, galleries = [], [], {}
    for name, points in scenarios.items():
        own: list[Gallery] = []
        for some in group_by(points, lambda point: (point.result.load_kind, has_output(point.result))).values():
            legend = list_setups(setups, some)
            trade_offs = _plot_trade_offs(some, legend, is_full)
            count = MAX_LEADING_SCENARIOS // len(leading) if name in leading else 0
            frontiers += _name_scenario(trade_offs[:count], name, every)
            own += _build_galleries(setups, some, legend, trade_offs[count:], latencies, is_full)
        if name in leading:
            costs += _name_scenario(_plot_costs(setups, points), name, every)
        else:
            own.insert(0, Gallery("The cost of a token", _plot_costs(setups, points), is_folded=not is_full))
        galleries[name] = [gallery for gallery in own if gallery.charts]
    note = "The other scenarios have their charts in their own sections." if len(every) > len(leading) else ""
    return StudyCharts(
        Gallery("The frontier", frontiers, note),
        Gallery("The cost of a token", costs, note),
        galleries,
        _build_timelines(setups),
    )


def _name_scenario(charts: list[Chart], name: str, scenarios: dict[str, list[SetupPoint]]) -> list[Chart]:
    return [chart._replace(title=f"{name}: {chart.title}") for chart in charts] if len(scenarios) > 1 else charts


def _plot_trade_offs(points: list[SetupPoint], legend: Legend, is_full: bool) -> list[Chart]:
    # A few dots at one load do not deserve a chart for each of the three latencies.
    has_shape = len(points) > min(len(group_by_setup(points)), len(COLOURS))
    first = TTFT_P99 if has_output(points[0].result) else E2E_P99
    latencies = (TTFT_P99, TPOT_P99, E2E_P99) if is_full and has_shape else (first,)
    return _drop_empty(
        [plot_per_gpu(points, legend), *(plot_against_throughput(points, legend, each) for each in latencies)]
    )


def _plot_costs(setups: list[Setup], points: list[SetupPoint]) -> list[Chart]:
    """Plot the cost for each traffic and currency. A set-up on its own gets its cost over the load."""
    charts = []
    traffics = group_by(points, lambda point: point.traffic).values()
    for some in traffics:
        currencies = dict.fromkeys(point.result.cost.currency for point in some if point.result.cost)
        if len(some) == 1:
            continue
        if len(group_by_setup(some)) == 1:
            title = f"Cost of a million {'output' if has_output(some[0].result) else 'input'} tokens, at any latency"
            found = _drop_empty([plot_over_load(title, some, list_setups(setups, some), WORK_COST)])
        else:
            found = _drop_empty(plot_cost(some, choose_bar_colours(setups, some), each) for each in currencies)
        shared = [word for axis, word in some[0].setup.words.items() if {p.setup.words[axis] for p in some} == {word}]
        if len(traffics) > 1 and any(shared):
            found = [chart._replace(title=f"{chart.title} ({' / '.join(filter(None, shared))})") for chart in found]
        charts += found
    return charts


def _build_galleries(
    setups: list[Setup],
    points: list[SetupPoint],
    legend: Legend,
    trade_offs: list[Chart],
    latencies: Latencies,
    is_full: bool,
) -> Iterator[Gallery]:
    rivals = group_by_setup(points)
    stages = (
        plot_stages(point, legend, latency)
        for point in points
        if point.result.stages and legend.series[point.setup] < len(COLOURS)
        for latency in series.read_staged_latencies(point)
    )
    yield Gallery("Stages over time", list(islice(stages, MAX_STAGE_CHARTS)))
    if len(points) > len(rivals):
        yield Gallery("Over load", _drop_empty(_plot_over_load(points, legend)))
        if len(rivals) > len(COLOURS):
            yield from _build_panels(setups, points, legend)
    elif len(rivals) > 1:
        yield Gallery("At a glance", _drop_empty(_plot_bars(points, choose_bar_colours(setups, points), is_full)))
    distributions = _plot_distributions(points, legend, latencies, is_full)
    yield Gallery("Latency", [*trade_offs, *_drop_empty(distributions)], is_folded=not is_full)


def _build_timelines(setups: list[Setup]) -> Gallery:
    points = points_of(setups)
    ranked, legend = rank_setups(points), list_setups(setups, points)
    shown = sorted(ranked[:MAX_TIMELINES], key=legend.places.__getitem__)
    charts = [plot_timeline(setup, legend, run) for setup in shown if (run := series.read_timeline(setup))]
    note = "The measured periods are shaded."
    if len(shown) < len(ranked):
        note = f"These are the {len(shown)} set-ups with the most throughput. {note}"
    return Gallery("Over time", charts, note)


def _drop_empty(charts: Iterable[Chart | None]) -> list[Chart]:
    return [chart for chart in charts if chart]


def _group_by_currency(points: list[SetupPoint]) -> Iterable[list[SetupPoint]]:
    return group_by(points, lambda point: THROUGHPUT_PER_PRICE.unit_of(point.result)).values()


def _plot_over_load(points: list[SetupPoint], legend: Legend) -> Iterator[Chart | None]:
    yield plot_over_load("Throughput", points, legend, WORK_RATE)
    yield plot_over_load("Speed per user (1000 / TPOT)", points, legend, USER_SPEED)
    yield plot_over_load("Speed per query (tokens / E2E)", points, legend, QUERY_SPEED)
    yield plot_over_load("Time to first token", points, legend, TTFT, TTFT_P99)
    yield plot_over_load("Time per output token", points, legend, TPOT, TPOT_P99)
    yield plot_over_load("End-to-end latency", points, legend, E2E, LATENCIES["e2e", "mean"])
    yield plot_over_load("Goodput", points, legend, GOODPUT)
    for some in _group_by_currency(points):
        yield plot_over_load("Throughput per hourly price", some, legend, THROUGHPUT_PER_PRICE)
        if not has_output(some[0].result) and len(group_by_setup(some)) > 1:
            yield plot_over_load("Cost", some, legend, WORK_COST)
    if any(point.result.requests.failed for point in points):
        yield plot_over_load("Success rate", points, legend, SUCCESS)


def _plot_bars(points: list[SetupPoint], legend: Legend, is_full: bool) -> Iterator[Chart | None]:
    yield plot_bars("Throughput", points, legend, WORK_RATE)
    yield plot_bars("Time to first token", points, legend, TTFT, TTFT_P99)
    yield plot_bars("Goodput", points, legend, GOODPUT)
    if is_full:
        yield plot_bars("Speed per user (1000 / TPOT)", points, legend, USER_SPEED)
        yield plot_bars("End-to-end latency", points, legend, E2E, E2E_P99)
        for some in _group_by_currency(points):
            yield plot_bars("Throughput per hourly price", some, legend, THROUGHPUT_PER_PRICE)


def _build_panels(setups: list[Setup], points: list[SetupPoint], legend: Legend) -> Iterator[Gallery]:
    """Plot a chart for each value of the longest axis, if that leaves few enough lines to name them all on paper."""
    rivals = list(group_by_setup(points))
    axis = max(axes_of(setups), key=lambda axis: len({setup.values[axis] for setup in rivals}))
    lines = group_by(
        rivals, lambda setup: " / ".join(word for name, word in setup.words.items() if name != axis and word)
    )
    panels = group_by(points, lambda point: point.setup.words[axis])
    if 1 < len(lines) <= len(COLOURS) and len(panels) <= MAX_PANELS:
        top, legend = max(WORK_RATE.read(point.result) or 0 for point in points), regroup(legend, lines)
        charts = _drop_empty(plot_over_load(word, some, legend, WORK_RATE, top=top) for word, some in panels.items())
        yield Gallery(f"Throughput by {axis}", charts, is_folded=True)


def _plot_distributions(
    points: list[SetupPoint], legend: Legend, latencies: Latencies, is_full: bool
) -> Iterator[Chart | None]:
    """Plot a single set-up at each of its loads, or several at their searches' answers or at one shared load."""
    ranked, hint = sorted(group_by_setup(points), key=legend.series.__getitem__), ""
    leaders = set(ranked[: MAX_DISTRIBUTIONS if is_full else len(COLOURS)])
    if len(ranked) == 1 and len(points) > 1:
        step = -(-len(points) // len(COLOURS))
        chosen = {point: at for at, point in enumerate(points[::-step][::-1])}
        legend = legend._replace(entries=[{"name": point.load_text} for point in chosen], is_shown=True)
    else:
        by_load = group_by(
            (point for point in points if point.setup in leaders),
            lambda point: "each search's answer" if point.result.search_answer else point.load_text,
        )
        load = max(by_load, key=lambda load: (len(select_valid(by_load[load])), by_load[load][0].load))
        chosen, hint = {point: legend.series[point.setup] for point in by_load[load]}, f"At {load}."
        if len(leaders) < len(ranked):
            hint = f"At {load}, for {len(leaders)} of the {len(ranked)} set-ups."
    for figure in (TTFT, TPOT, E2E) if is_full else (TTFT, E2E):
        curves = [
            Curve(point, at, found)
            for point, at in chosen.items()
            if (found := latencies(point.setup).get((point.result.title, figure.latency))) is not None
        ]
        yield plot_distribution(curves, legend, figure, hint)
