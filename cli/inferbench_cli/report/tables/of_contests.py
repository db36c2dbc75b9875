"""The tables that compare set-ups over the whole study."""

from collections.abc import Iterator

from inferbench_cli.report import measures
from inferbench_cli.report.contests import along, scalings, score, value
from inferbench_cli.report.measures import THROUGHPUT
from inferbench_cli.report.sentences import place
from inferbench_cli.report.setups import (
    Setup,
    axes_of,
)
from inferbench_cli.report.tables.table import Row, Table, is_part_simulated, keys_of, marks, table_of
from inferbench_cli.report.wording import number, percent


def scoreboards(setups: list[Setup]) -> Iterator[Table]:
    for axis in axes_of(setups):
        contests = along(axis, setups)
        scores = {each.name: tally for each in measures.SCORED if (tally := score(axis, contests, each)).contests}
        rows: list[tuple[Row, Row]] = [
            ({axis: text}, {title: f"{each.wins[text]} of {each.entered[text]}" for title, each in scores.items()})
            for text in dict.fromkeys(setup.values[axis] for setup in setups)
            if any(each.entered[text] for each in scores.values())
        ]
        rows.append(({axis: "(tied)"}, {title: f"{each.ties} of {each.contests}" for title, each in scores.items()}))
        about = {point.setup for group in contests for point in group}
        note = "Of valid points, with all else equal. Within 3% or the noise is a tie; a shared lead counts for each."
        if table := table_of(f"Wins by {axis}", rows, about, note + " Some are simulated." * is_part_simulated(about)):
            yield table


def scaling(setups: list[Setup]) -> Table | None:
    steps, is_mixed = list(scalings(setups)), is_part_simulated(setups)
    rows = [
        (
            keys_of(step.point.setup) | {"point": place(step.point), "": marks(step.point, is_mixed)},
            {
                "GPUs": f"{step.base.setup.gpu_count} to {step.point.setup.gpu_count}",
                "output tokens/s": " to ".join(number(value(each, THROUGHPUT)) for each in step),
                "speed-up": f"{step.speed_up:.2f}",
                "efficiency": percent(step.efficiency),
            },
        )
        for step in steps
    ]
    note = "The speed-up at the same load, as a share of the rise in GPUs."
    return table_of("Scaling over GPUs", rows, (step.point.setup for step in steps), note)
