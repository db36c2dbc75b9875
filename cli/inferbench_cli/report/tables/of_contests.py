"""The tables that compare set-ups over the whole study."""

from collections.abc import Iterator
from dataclasses import replace

from inferbench_cli.report import measures
from inferbench_cli.report.contests import Ranking, Score, along, choices, fought, margin, scalings, score, value
from inferbench_cli.report.measures import GOODPUT, THROUGHPUT, Measure
from inferbench_cli.report.sentences import place
from inferbench_cli.report.setups import Measured, Setup, by_scenario, grouped, valid
from inferbench_cli.report.tables.table import INVALID, Row, Table, is_part_simulated, keys_of, marks, table_of
from inferbench_cli.report.wording import listed, number, percent


def scoreboards(setups: list[Setup]) -> Iterator[Table]:
    for axis in choices(setups):
        contests = along(axis, setups)
        scores = {each.name: tally for each in measures.SCORED if (tally := score(axis, contests, each)).contests}
        rows: list[tuple[Row, Row]] = [
            ({axis: text}, {title: _wins(text, each) for title, each in scores.items()})
            for text in dict.fromkeys(setup.values[axis] for setup in setups)
            if any(each.entered[text] for each in scores.values())
        ]
        shared = {
            title: sum(len(won) for leaders, won in each.wins.items() if len(leaders) > 1)
            for title, each in scores.items()
        }
        note = "A comparison is of valid points at one load, with all else equal. Within 3% or the noise is a tie."
        if any(shared.values()):
            rows.append(({axis: "(shared)"}, {each: f"{shared[each]} of {scores[each].contests}" for each in scores}))
            note += " In brackets are the leads that each shared."
        rows.append(({axis: "(tied)"}, {title: f"{each.ties} of {each.contests}" for title, each in scores.items()}))
        about = {point.setup for group in contests for point in group}
        if table := table_of(f"Wins by {axis}", rows, about, note + " Some are simulated." * is_part_simulated(about)):
            yield table


def _wins(text: str, tally: Score) -> str | None:
    shared = sum(len(won) for leaders, won in tally.wins.items() if text in leaders and len(leaders) > 1)
    alone = len(tally.wins.get((text,), ()))
    return f"{alone}{f' (+{shared})' * bool(shared)} of {tally.entered[text]}" if tally.entered[text] else None


def head_to_head(setups: list[Setup], measure: Measure) -> Table | None:
    """Who wins on the first axis: a row for each choice on the others, and a column for each scenario."""
    if len(axes := choices(setups)) < 2:
        return None
    axis, is_mixed = axes[0], is_part_simulated(setups)

    def row_of(ranking: Ranking) -> tuple[tuple[str, str | None], ...]:
        setup = ranking.leader.setup
        others = [(key, text) for key, text in keys_of(setup).items() if key.strip() != axis]
        return *others, ("", "simulated" if is_mixed and setup.simulated else None)

    def weight(ranking: Ranking) -> float:
        return value(ranking.leader, measure) if measure.higher_is_better else -ranking.leader.load

    def cells(own: list[Ranking]) -> dict[str, str]:
        by_name = grouped(own, lambda each: each.leader.result.scenario)
        return {name: _winner(axis, max(some, key=weight)) for name, some in by_name.items()}

    every = fought(along(axis, setups), measure)
    rows = [(dict(keys), cells(own)) for keys, own in grouped(every, row_of).items()]
    note = (
        f"At the shared load with the most {measure.name}."
        if measure.higher_is_better
        else "At the lightest shared load."
    )
    note += " * Its rival ran without CUDA graphs." * any(
        text.endswith(" *") for _, row in rows for text in row.values()
    )
    table = table_of(f"The best {axis} on {measure.name}", rows, (each.leader.setup for each in every), note)
    return table and replace(table, kind="winners")


def _winner(axis: str, ranking: Ranking) -> str:
    if not ranking.beaten:
        return "tie"
    who = listed(each.setup.values[axis] for each in ranking.leaders)
    return who + (f" by {percent(lead)}" if (lead := margin(ranking)) else "") + " *" * ranking.rests_on_cuda_graphs


def across_scenarios(setups: list[Setup], measure: Measure) -> Table | None:
    """Each set-up's highest figure in each. Goodput counts only at points that meet the SLO."""
    if len(setups) < 2 or len(by_scenario(setups)) < 2:
        return None

    def cell(own: list[Measured]) -> str | None:
        if measure.of(own[0].result) is None:
            return None
        able = [each for each in valid(own) if each.meets_slo or measure is not GOODPUT]
        return number(max(value(each, measure) for each in able)) if able else "missed" if valid(own) else INVALID

    is_mixed, measured = is_part_simulated(setups), [setup for setup in setups if setup.points]
    rows = [
        (
            keys_of(setup) | {"": "simulated" if is_mixed and setup.simulated else None},
            {name: cell(own) for name, own in by_scenario([setup]).items()},
        )
        for setup in measured
    ]
    title = f"The most {measure.name}{' within the SLO' * (measure is GOODPUT)} in each scenario"
    return table_of(title, rows, measured, f"In {measure.unit}, each at its own best load.")


def scaling(setups: list[Setup]) -> Table | None:
    steps, is_mixed = list(scalings(setups)), is_part_simulated(setups)
    rows = [
        (
            keys_of(step.point.setup) | {"point": place(step.point), "": marks(step.point, is_mixed)},
            {
                "step": f"{step.base.setup.gpu_count} to {step.point.setup.gpu_count} GPUs",
                "output tokens/s": " to ".join(number(value(each, THROUGHPUT)) for each in step),
                "speed-up": f"{step.speed_up:.2f}",
                "efficiency": percent(step.efficiency),
            },
        )
        for step in steps
    ]
    note = "The speed-up at the same load, as a share of the rise in GPUs."
    return table_of("Scaling over GPUs", rows, (step.point.setup for step in steps), note)
