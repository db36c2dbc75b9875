"""Builds the tables that compare set-ups over the whole study."""

from collections.abc import Iterator
from dataclasses import replace

from inferbench_cli.report import columns
from inferbench_cli.report.formatting import format_number, format_percent, join_names
from inferbench_cli.report.phrases import place_of
from inferbench_cli.report.rankings import (
    Ranking,
    WinCounts,
    count_wins,
    find_scalings,
    group_along,
    margin_of,
    order_axes,
    rank_groups,
    value_of,
)
from inferbench_cli.report.setups import Setup, SetupPoint, group_by, group_by_scenario, points_of, select_valid
from inferbench_cli.report.tables.table import (
    INVALID,
    Highlighted,
    Keys,
    Row,
    Table,
    build_table,
    describe_flags,
    is_part_simulated,
    keys_of,
)
from inferbench_core.status.figures import GOODPUT, THROUGHPUT_PER_GPU, WORK_RATE, Figure


def build_scoreboards(setups: list[Setup]) -> Iterator[Table]:
    """Yield a table for each axis, which counts how often each value of the axis wins on each metric."""
    for axis in order_axes(setups):
        groups = group_along(axis, setups)
        has_unequal_gpus = any(len({point.setup.gpu_count for point in group}) > 1 for group in groups)
        figures = [each for each in columns.SCOREBOARD if has_unequal_gpus or each is not THROUGHPUT_PER_GPU]
        scores = {each.name: counts for each in figures if (counts := count_wins(axis, groups, each)).comparisons}
        rows: list[tuple[Row, Row]] = [
            ({axis: text}, {title: _format_wins(text, each) for title, each in scores.items()})
            for text in dict.fromkeys(setup.values[axis] for setup in setups)
            if any(each.entered[text] for each in scores.values())
        ]
        shared = {
            title: sum(len(won) for leaders, won in each.wins.items() if len(leaders) > 1)
            for title, each in scores.items()
        }
        note = "A comparison is of valid points at one load, with all else equal. Within 3% is a tie."
        if any(shared.values()):
            rows.append(
                ({axis: "(shared)"}, {each: f"{shared[each]} of {scores[each].comparisons}" for each in scores})
            )
            note += " A win is shared if several tie for the lead and beat the rest."
        rows.append(({axis: "(tied)"}, {title: f"{each.ties} of {each.comparisons}" for title, each in scores.items()}))
        if any(each.inconclusive for each in scores.values()):
            undecided = {title: f"{len(each.inconclusive)} of {each.comparisons}" for title, each in scores.items()}
            rows.append(({axis: "(inconclusive)"}, undecided))
        about = {point.setup for group in groups for point in group}
        if is_part_simulated(about):
            note += " Some are simulated."
        if table := build_table(f"Wins by {axis}", rows, about, note):
            yield table


def _format_wins(text: str, counts: WinCounts) -> str | None:
    shared = sum(len(won) for leaders, won in counts.wins.items() if text in leaders and len(leaders) > 1)
    alone = len(counts.wins.get((text,), ()))
    if not (entered := counts.entered[text]):
        return None
    return f"{alone} of {entered} alone, {shared} shared" if shared else f"{alone} of {entered}"


def build_head_to_head(setups: list[Setup], figure: Figure) -> Table | None:
    """Return who wins on the first axis, with a row for each choice on the others and a column for each scenario."""
    if len(axes := order_axes(setups)) < 2:
        return None
    axis, is_mixed = axes[0], is_part_simulated(setups)

    def row_of(ranking: Ranking) -> tuple[tuple[str, str | None], ...]:
        setup = ranking.leader.setup
        return *keys_of(setup, without_axis=axis).items(), ("", "simulated" if is_mixed and setup.simulated else None)

    def weight(ranking: Ranking) -> float:
        return value_of(ranking.leader, figure) if figure.higher_is_better else -ranking.leader.load

    def pick_by_scenario(own: list[Ranking]) -> dict[str, Ranking]:
        by_name = group_by(own, lambda each: each.leader.result.scenario)
        return {name: max(some, key=weight) for name, some in by_name.items()}

    every = rank_groups(group_along(axis, setups), figure)
    shown = {keys: pick_by_scenario(own) for keys, own in group_by(every, row_of).items()}
    rivals: dict[tuple[tuple[str, str | None], ...], list[Setup]] = group_by(
        setups, lambda setup: tuple(keys_of(setup, without_axis=axis).items())
    )
    rows = [
        (Keys(dict(keys), *rivals[keys[:-1]]), {name: _format_winner(axis, each) for name, each in own.items()})
        for keys, own in shown.items()
    ]
    note = (
        f"At the shared load with the most {figure.name}."
        if figure.higher_is_better
        else "At the lightest shared load."
    )
    if any(each.rests_on_cuda_graphs for own in shown.values() for each in own.values()):
        note += " * Its rival ran without CUDA graphs."
    table = build_table(f"The best {axis} on {figure.name}", rows, (each.leader.setup for each in every), note)
    return table and replace(table, kind="winners")


def _format_winner(axis: str, ranking: Ranking) -> str:
    if ranking.undecided:
        return "inconclusive"
    if not ranking.beaten:
        return "tie"
    who = join_names(each.setup.values[axis] for each in ranking.leaders)
    text = f"{who} by {format_percent(lead)}" if (lead := margin_of(ranking)) else who
    return Highlighted(f"{text} *" if ranking.rests_on_cuda_graphs else text)


def build_scenario_peaks(setups: list[Setup], figure: Figure) -> Table | None:
    """Return each set-up's highest value of a metric in each scenario.

    Goodput counts only at points that meet the SLO.
    """
    if len(setups) < 2 or len(group_by_scenario(setups)) < 2:
        return None

    def cell(own: list[SetupPoint]) -> str | None:
        if figure.read_scaled(own[0].result) is None:
            return None
        eligible = [each for each in select_valid(own) if each.meets_slo or figure is not GOODPUT]
        if eligible:
            return format_number(max(value_of(each, figure) for each in eligible))
        if not select_valid(own):
            return INVALID
        return "missed" if all(each.slo_outcome == "missed" for each in own) else "inconclusive"

    is_mixed, measured = is_part_simulated(setups), [setup for setup in setups if setup.points]
    rows = [
        (
            Keys(keys_of(setup) | {"": "simulated" if is_mixed and setup.simulated else None}, setup),
            {name: cell(own) for name, own in group_by_scenario([setup]).items()},
        )
        for setup in measured
    ]
    what = "goodput within the SLO" if figure is GOODPUT else figure.name
    title = f"The most {what} in each scenario"
    units = " or ".join(dict.fromkeys(figure.unit_of(point.result) for point in points_of(setups)))
    return build_table(title, rows, measured, f"In {units}, each at its own best load.")


def build_scaling(setups: list[Setup]) -> Table | None:
    steps, is_mixed = list(find_scalings(setups)), is_part_simulated(setups)
    rows = [
        (
            Keys(
                keys_of(step.point.setup) | {"point": place_of(step.point), "": describe_flags(step.point, is_mixed)},
                step.point.setup,
            ),
            {
                "step": f"{step.base.setup.gpu_count} to {step.point.setup.gpu_count} GPUs",
                WORK_RATE.unit_of(step.point.result): " to ".join(
                    format_number(value_of(each, WORK_RATE)) for each in step
                ),
                "speed-up": f"{step.speed_up:.2f}",
                "efficiency": format_percent(step.efficiency),
            },
        )
        for step in steps
    ]
    note = "The speed-up at the same load, as a share of the rise in GPUs."
    return build_table("Scaling over GPUs", rows, (step.point.setup for step in steps), note)
