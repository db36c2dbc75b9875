"""Builds the tables that have a row for each point. A function that takes points takes those of one scenario."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pandas as pd

from inferbench_cli.report import columns
from inferbench_cli.report.formatting import format_number, format_percent
from inferbench_cli.report.phrases import label_of
from inferbench_cli.report.rankings import find_saturation, value_of
from inferbench_cli.report.setups import (
    NO_VALUE,
    Setup,
    SetupPoint,
    find_best_points,
    group_by,
    group_by_scenario,
    group_by_setup,
    select_valid,
)
from inferbench_cli.report.tables.table import (
    AXIS_MARK,
    Keys,
    Row,
    Table,
    build_table,
    describe_flags,
    is_part_simulated,
    keys_of,
    split_row,
)
from inferbench_core.status.figures import COMPARABLE_FIGURES, GOODPUT, WORK_RATE, Figure
from inferbench_core.status.part_results import PartResult, list_classes, list_stages
from inferbench_core.status.results import Result

MAX_SIDE_BY_SIDE = 8
MAX_LOADS_SIDE_BY_SIDE = 3
LOAD_HEADINGS = {"concurrency": "clients", "rate": "req/s", "speed": "speed"}


def format_cells(point: SetupPoint, shown: Iterable[Figure]) -> dict[str, str | None]:
    return {columns.format_heading(each, point.result): columns.format_cell(each, point) for each in shown}


def tabulate_points(
    title: str,
    points: list[SetupPoint],
    rows: Callable[[SetupPoint], list[Row]],
    note: str = "",
    best: Iterable[SetupPoint] = (),
    key_headings: Sequence[str] = (),
    name_setup: Callable[[Setup], Row] = keys_of,
) -> Table | None:
    """Build a table in which each point has the rows that `rows` gives it. The `best` points get a star.

    The cells under `key_headings` tell a point's rows apart, so they join the cells that name the row.
    """
    setups, starred = list(group_by_setup(points)), set(best)
    is_mixed, kinds = is_part_simulated(setups), {point.result.load_kind for point in points}
    heading = LOAD_HEADINGS[kinds.pop()] if len(kinds) == 1 else "load"
    has_scenarios = len({point.result.scenario for point in points}) > 1
    if is_one_load := len(setups) > 1 and not starred and len({point.load_text for point in points}) == 1:
        title += f" at {points[0].load_text}"

    def keys(point: SetupPoint) -> Keys:
        load = point.load_text if heading == "load" else point.result.load
        if point in starred:
            load = f"* {load}"
        scenario = point.result.scenario if has_scenarios else None
        own = {"scenario": scenario, heading: None if is_one_load else load, "": describe_flags(point, is_mixed)}
        return Keys({**name_setup(point.setup), **own}, point.setup)

    pairs = (split_row(keys(point), row, key_headings) for point in points for row in rows(point))
    return build_table(title, pairs, setups, note)


def build_figures(title: str, points: list[SetupPoint], shown: Sequence[Figure], note: str = "") -> Table | None:
    return tabulate_points(title, points, lambda point: [format_cells(point, shown)], note)


def build_trial_points(scenario: str, points: list[SetupPoint], labels: Mapping[str, str]) -> Table | None:
    """Return every point of a study that tunes. `labels` has the short names of its trials, by their benchmarks."""
    shown = columns.choose_columns(columns.MAIN, points)
    return tabulate_points(
        f"Every point of {scenario}",
        points,
        lambda point: [format_cells(point, shown)],
        name_setup=lambda setup: {f"{AXIS_MARK}run": labels.get(setup.entry.name, setup.label)},
    )


def build_results(points: list[SetupPoint]) -> Table | None:
    """Return a table of every point's main metrics."""
    best = [each for each in find_best_points(points) if len(points) > len(group_by_setup(points))]
    note = "* the best point of its set-up" if len(group_by_setup(points)) > 1 else "* the best point"
    shown = columns.choose_columns(columns.MAIN, points)
    return tabulate_points("Results", points, lambda point: [format_cells(point, shown)], note if best else "", best)


def build_parts(points: list[SetupPoint]) -> list[Table]:
    """Return the tables of the classes of a mix, of stages and of sessions, as far as the points have any."""
    main = columns.choose_columns(columns.PARTS, points)

    def cells(result: Result, shown: Iterable[Figure]) -> dict[str, str | None]:
        return {columns.format_heading(each, result): columns.format_part_cell(each, result) for each in shown}

    def class_rows(point: SetupPoint) -> list[Row]:
        return [{"class": part.class_name} | cells(part, main) for part in list_classes(point.result)]

    def stage_rows(point: SetupPoint) -> list[Row]:
        return [{"stage": _label_stage(part)} | cells(part, main) for part in list_stages(point.result)]

    def session_rows(point: SetupPoint) -> list[Row]:
        results: dict[str | None, Result] = {part.class_name: part for part in list_classes(point.result)}
        return [
            {"class": name} | cells(result, columns.DETAILS["sessions"])
            for name, result in (results or {None: point.result}).items()
            if result.sessions or result.prefix_cache
        ]

    stage_note = "A request belongs to the stage in which it was due. The rates count all the work done in a stage."
    has_ideal = any(point.result.prefix_cache and point.result.prefix_cache.ideal_hit_rate for point in points)
    cache_note = "A cache that never forgets would give the possible hits." if has_ideal else ""
    found = [
        tabulate_points("Classes", points, class_rows, _describe_class_slos(points), key_headings=["class"]),
        tabulate_points("Stages", points, stage_rows, stage_note, key_headings=["stage"]),
        tabulate_points("Sessions and the prefix cache", points, session_rows, cache_note, key_headings=["class"]),
    ]
    return [table for table in found if table]


def _label_stage(part: PartResult) -> str:
    return f"{part.stage}: {'ramp to ' if part.ramp else ''}{part.stage_rate:g}/s for {part.seconds / part.repeats:g} s"


def _describe_class_slos(points: list[SetupPoint]) -> str:
    limits = {point.result.goodput.limits for point in points if point.result.goodput}
    if len(limits) == 1:
        return f"Each class is held against its own SLO ({limits.pop()})."
    return "Each class is held against its own SLO." if limits else ""


def build_ranking(points: list[SetupPoint]) -> Table | None:
    """Return each set-up's best point, the best first, or None if that would only repeat the table of results."""
    sweeps = group_by_setup(select_valid(points))
    if len(sweeps) < 2 or len(points) == len(group_by_setup(points)) <= MAX_SIDE_BY_SIDE:
        return None
    shown = columns.choose_columns(columns.HEADLINE, points)

    def cells(point: SetupPoint) -> Row:
        knee = None if point.is_searched else find_saturation(sweeps[point.setup])
        where = None
        if knee:
            where = f"below {knee.result.load}" if knee.has_growing_queue else knee.result.load
        return format_cells(point, shown) | {"saturates\nat": where}

    def rank(point: SetupPoint) -> tuple[bool, float]:
        return point.meets_slo, value_of(point, GOODPUT if point.meets_slo else WORK_RATE)

    note = "Those that meet the SLO come first, by goodput; the rest follow by throughput."
    has_slo = any(point.result.goodput for point in points)
    best = sorted(find_best_points(points), key=rank, reverse=True)
    title = "The best point of each set-up" if len(points) > len(group_by_setup(points)) else "The set-ups in order"
    return tabulate_points(title, best, lambda point: [cells(point)], note if has_slo else "")


def build_best_of_scenarios(setups: list[Setup]) -> Table | None:
    """Return the best point of each scenario, if the study is one benchmark with several scenarios."""
    best = [point for own in group_by_scenario(setups).values() for point in find_best_points(own)]
    if len(setups) > 1 or len(best) < 2:
        return None
    return build_figures("The best point of each scenario", best, columns.choose_columns(columns.HEADLINE, best))


def build_side_by_side(points: list[SetupPoint]) -> Iterator[Table]:
    """Yield a table for each shared load, with a column for each set-up. Of many loads, only the highest gets one."""
    shown = (*columns.DETAILS["volume"], *columns.PERFORMANCE)
    setups = group_by_setup(points)
    by_load = group_by(sorted(points, key=lambda point: point.load), lambda point: point.load_text)
    shared = [(load, group) for load, group in by_load.items() if 1 < len(group) <= MAX_SIDE_BY_SIDE]
    for load, group in shared if len(shared) <= MAX_LOADS_SIDE_BY_SIDE else shared[-1:]:
        by_label = {
            label_of(point): {"": describe_flags(point, is_part_simulated(setups))} | format_cells(point, shown)
            for point in group
        }
        frame = pd.DataFrame(by_label, dtype=object).dropna(how="all").fillna(NO_VALUE)
        frame.index = pd.MultiIndex.from_arrays([frame.index.str.strip().str.replace("\n", " ")], names=[""])
        yield Table(f"Side by side at {load}", frame, simulated=all(point.setup.simulated for point in group))


def _title_with_unit(figure: Figure) -> str:
    return f"{figure.title}, {figure.unit}" if figure.latency else figure.title


def build_repeats(points: list[SetupPoint]) -> Table | None:
    """Return a table of how each metric varies over the repeats."""

    def rows(point: SetupPoint) -> list[Row]:
        return [
            {
                "figure": _title_with_unit(COMPARABLE_FIGURES[path]),
                "repeats": str(point.result.repeats),
                "median": format_number(spread.median),
                "mean ± stdev": f"{format_number(spread.mean)} ± {format_number(spread.stdev)}",
                "95% interval": " to ".join(map(format_number, spread.ci95)),
                "CV": format_percent(spread.cv),
            }
            for path, spread in point.result.spread.items()
        ]

    note = "These are statistics of each repeat's own figure. The other tables pool the requests of all repeats."
    return tabulate_points("Repeats", [point for point in points if point.result.spread], rows, note)
