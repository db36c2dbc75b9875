"""A study's tables, as text in DataFrames. The index names each row; a heading may have its unit on a second line."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Literal

import pandas as pd

from inferbench_cli.report import measures
from inferbench_cli.report.contests import along, saturation, scalings, score, value
from inferbench_cli.report.findings import run_watt_hours
from inferbench_cli.report.measures import GOODPUT, THROUGHPUT, Measure
from inferbench_cli.report.sentences import name, name_and_load, names, place
from inferbench_cli.report.setups import (
    NO_VALUE,
    Measured,
    Setup,
    axes_of,
    best_points,
    by_setup,
    grouped,
    points_of,
    speaks,
    valid,
)
from inferbench_cli.report.wording import listed, number, percent
from inferbench_core.figures import METRICS
from inferbench_core.results import Caveat

MAX_SIDE_BY_SIDE = 8
MAX_LOADS_SIDE_BY_SIDE = 3
MAX_MATRIX_COLUMNS = 8
LOAD_HEADINGS = {"concurrency": "clients", "rate": "req/s", "speed": "speed"}
INVALID = "invalid"

Row = Mapping[str, str | None]


@dataclass(frozen=True)
class Table:
    title: str
    frame: pd.DataFrame
    note: str = ""
    simulated: bool = False
    """Wholly. Where only some rows are, they say so."""
    kind: Literal["figures", "facts", "outcomes", "prose"] = "figures"

    @property
    def key_count(self) -> int:
        return self.frame.index.nlevels

    @property
    def headings(self) -> list[str]:
        return [str(each) for each in (*self.frame.index.names, *self.frame.columns)]

    @property
    def rows(self) -> list[list[str]]:
        rows = zip(self.frame.index, self.frame.to_numpy().tolist(), strict=True)
        return [[*keys, *cells] for keys, cells in rows]

    def name_of(self, row: list[str]) -> str:
        """Its keys as one, for a narrow screen."""
        pairs = zip(self.frame.index.names, row, strict=False)
        return " / ".join(text if speaks(text) else f"{heading} {text}".strip() for heading, text in pairs if text)

    def is_invalid(self, row: list[str]) -> bool:
        return not self.frame.index.names[-1] and row[self.key_count - 1].startswith(INVALID)

    def is_bad(self, text: str) -> bool:
        return self.kind == "outcomes" and not text.startswith(("ran", NO_VALUE))


def overall(setups: list[Setup]) -> list[Table]:
    """Those of the whole study that a short form has room for."""
    found = [*scoreboards(setups), scaling(setups), capacity(setups), run_energy(setups), outcomes(setups)]
    return [table for table in (*found, failures(setups), warnings(setups)) if table]


def _table(title: str, rows: Iterable[tuple[Row, Row]], about: Iterable[Setup], note: str = "") -> Table | None:
    """From each row's keys and cells. A column with no value is left out, and so is a table with none."""
    if not (pairs := list(rows)):
        return None
    keys, cells = (pd.DataFrame(side, dtype=object).dropna(axis=1, how="all") for side in zip(*pairs, strict=True))
    if cells.empty:
        return None
    frame = cells.fillna(NO_VALUE).set_axis(pd.MultiIndex.from_frame(keys.fillna("")))
    return Table(title, frame, note, all(setup.simulated for setup in about))


def _keys(setup: Setup) -> dict[str, str]:
    return {f"\n{axis}": text for axis, text in setup.values.items()}  # so that none collides with another heading


def _is_mixed(setups: Iterable[Setup]) -> bool:
    return len({setup.simulated for setup in setups}) > 1


def marks(point: Measured, is_mixed: bool) -> str | None:
    setup = point.setup
    found = {
        f"{INVALID}: {point.flaw}": point.flaw,
        "simulated": is_mixed and setup.simulated,
        "simulated GPU": point.has_simulated_gpu and not setup.simulated,
        "run failed": setup.entry.status.failure,
        "cut short": any(warning.reason == "CutShort" for warning in point.result.warnings),
        "estimated": point.result.estimated,
    }
    return ", ".join(mark for mark, applies in found.items() if applies) or None


def _cells(point: Measured, shown: Iterable[Measure]) -> dict[str, str | None]:
    result = point.result
    cells = {each.heading(result): None if (figure := each.of(result)) is None else each.text(figure) for each in shown}
    if measures.ATTAINMENT in shown and result.goodput:
        heading = measures.ATTAINMENT.heading(result)
        cells[heading] = cells[heading] and f"{cells[heading]} {'met' if result.goodput.slo_met else 'missed'}"
    return cells


def _of_points(
    title: str,
    points: list[Measured],
    rows: Callable[[Measured], list[Row]],
    note: str = "",
    best: Iterable[Measured] = (),
) -> Table | None:
    setups, starred = list(by_setup(points)), set(best)
    is_mixed, kinds = _is_mixed(setups), {point.result.load_kind for point in points}
    heading = LOAD_HEADINGS[kinds.pop()] if len(kinds) == 1 else "load"

    def keys(point: Measured) -> Row:
        load = "* " * (point in starred) + (point.load_text if heading == "load" else point.result.load)
        return _keys(point.setup) | {heading: load, "": marks(point, is_mixed)}

    return _table(title, ((keys(point), row) for point in points for row in rows(point)), setups, note)


def figures(title: str, points: list[Measured], shown: Sequence[Measure], note: str = "") -> Table | None:
    return _of_points(title, points, lambda point: [_cells(point, shown)], note)


def results(points: list[Measured]) -> Table | None:
    """Like all that take points, of one scenario."""
    best = [each for each in best_points(points) if len(points) > len(by_setup(points))]
    note = f"* the best point{' of its set-up' * (len(by_setup(points)) > 1)}" * bool(best)
    return _of_points("Results", points, lambda point: [_cells(point, measures.MAIN)], note, best)


def ranking(points: list[Measured]) -> Table | None:
    """Nothing where it would repeat the results."""
    sweeps = by_setup(valid(points))
    if len(sweeps) < 2 or len(points) == len(by_setup(points)) <= MAX_SIDE_BY_SIDE:
        return None

    def cells(point: Measured) -> Row:
        knee = None if point.is_searched else saturation(sweeps[point.setup])
        return _cells(point, measures.HEADLINE) | {"saturates\nat": knee.result.load if knee else None}

    def rank(point: Measured) -> tuple[bool, float]:
        return point.meets_slo, value(point, GOODPUT if point.meets_slo else THROUGHPUT)

    note = "Those that meet the SLO come first, by goodput; the rest follow by throughput."
    has_slo = any(point.result.goodput for point in points)
    best = sorted(best_points(points), key=rank, reverse=True)
    title = "Each set-up at its best point" if len(points) > len(by_setup(points)) else "The set-ups in order"
    return _of_points(title, best, lambda point: [cells(point)], note * has_slo)


def side_by_side(points: list[Measured]) -> Iterator[Table]:
    """A column for each set-up: at each load, or at the highest of many."""
    shown = (*measures.VOLUME, *measures.MAIN[4:])
    setups = by_setup(points)
    by_load = grouped(sorted(points, key=lambda point: point.load), lambda point: point.load_text)
    shared = [(load, group) for load, group in by_load.items() if 1 < len(group) <= MAX_SIDE_BY_SIDE]
    for load, group in shared if len(shared) <= MAX_LOADS_SIDE_BY_SIDE else shared[-1:]:
        columns = {name(point): {"": marks(point, _is_mixed(setups))} | _cells(point, shown) for point in group}
        frame = pd.DataFrame(columns, dtype=object).dropna(how="all").fillna(NO_VALUE)
        frame.index = pd.MultiIndex.from_arrays([frame.index.str.strip().str.replace("\n", " ")], names=[""])
        yield Table(f"Side by side at {load}", frame, simulated=all(point.setup.simulated for point in group))


def repeats(points: list[Measured]) -> Table | None:
    def rows(point: Measured) -> list[Row]:
        return [
            {
                "figure": METRICS[metric].title + ", ms" * ("Ms." in metric),
                "repeats": str(point.result.repeats),
                "median": number(spread.median),
                "mean ± stdev": f"{number(spread.mean)} ± {number(spread.stdev)}",
                "95% interval": " to ".join(map(number, spread.ci95)),
                "CV": percent(spread.cv),
            }
            for metric, spread in point.result.spread.items()
        ]

    note = "Of each repeat's own figure. The other tables pool the requests of all repeats."
    return _of_points("Repeats", [point for point in points if point.result.spread], rows, note)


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
        if table := _table(f"Wins by {axis}", rows, about, note + " Some are simulated." * _is_mixed(about)):
            yield table


def scaling(setups: list[Setup]) -> Table | None:
    steps, is_mixed = list(scalings(setups)), _is_mixed(setups)
    rows = [
        (
            _keys(step.point.setup) | {"point": place(step.point), "": marks(step.point, is_mixed)},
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
    return _table("Scaling over GPUs", rows, (step.point.setup for step in steps), note)


def _of_setups(title: str, setups: list[Setup], rows: Callable[[Setup], Iterable[Row]], note: str = "") -> Table | None:
    is_mixed = _is_mixed(setups)

    def keys(setup: Setup) -> Row:
        found = {
            "simulated": is_mixed and setup.simulated,
            "simulated GPU": not setup.simulated and any(point.has_simulated_gpu for point in setup.points),
            INVALID: setup.points and not valid(setup.points),
        }
        mark = ", ".join(each for each, applies in found.items() if applies) or None
        return (_keys(setup) or {"benchmark": setup.label}) | {"": mark}

    return _table(title, ((keys(setup), row) for setup in setups for row in rows(setup)), setups, note)


def run_energy(setups: list[Setup]) -> Table | None:
    note = "From the first warm-up to the end of the last point, pauses included."
    measured = [setup for setup in setups if run_watt_hours(setup)]
    return _of_setups("Energy of each run", measured, lambda each: [{"energy\nWh": number(run_watt_hours(each))}], note)


def capacity(setups: list[Setup]) -> Table | None:
    def rows(setup: Setup) -> Iterator[Row]:
        status, price = setup.entry.status, setup.entry.spec.cost
        found: dict[str, dict[str, str | None]] = {}
        for search in status.searches:
            load = search.load and f"{search.load:.4g}"
            found[search.scenario] = {"search": search.outcome, f"highest\n{search.over}": load or None}
        for need in status.capacity:
            found.setdefault(need.scenario, {}).update(
                {
                    "a replica serves\nrequests/s": number(need.rate_per_replica),
                    "replicas": "at least " * need.lower_bound + str(need.replicas),
                    "GPUs": str(need.gpus) if need.gpus else None,
                    f"price\n{price and price.currency}/h": f"{need.cost_per_hour:,.2f}"
                    if need.cost_per_hour
                    else None,
                }
            )
        return ({"scenario": scenario} | row for scenario, row in found.items())

    return _of_setups("Capacity within the SLO", setups, rows)


def compatibility(setups: list[Setup]) -> Table | None:
    """Each cell's outcome, with the smallest axes across the top. Nothing if every one ran."""
    axes = axes_of(setups)
    if not axes or all(setup.outcome == "ran" for setup in setups):
        return None
    sizes = {axis: len({setup.values[axis] for setup in setups}) for axis in axes}
    across: list[str] = []
    for axis in sorted(axes, key=sizes.__getitem__)[:-1]:
        across += [axis] * (prod(sizes[each] for each in (*across, axis)) <= MAX_MATRIX_COLUMNS)
    down, is_mixed = [axis for axis in axes if axis not in across], _is_mixed(setups)
    rows = [
        (
            {axis: some[0].values[axis] for axis in down},
            {
                "\n".join(each.words[axis] for axis in across) or "outcome": each.outcome
                + " (simulated)" * (is_mixed and each.simulated)
                for each in some
            },
        )
        for some in grouped(setups, lambda setup: tuple(setup.values[axis] for axis in down)).values()
    ]
    table = _table("Compatibility", rows, setups)
    return table and replace(table, kind="outcomes")


def outcomes(setups: list[Setup]) -> Table | None:
    """How many ended how, for each value of each axis."""
    if len(axes := axes_of(setups)) < 2 or all(setup.outcome == "ran" for setup in setups):
        return None
    cells = pd.DataFrame(
        [(axis, setup.values[axis], setup.outcome) for axis in axes for setup in setups],
        columns=["axis", "value", "outcome"],
    )
    counts = cells.groupby(["axis", "value", "outcome"], sort=False).size().unstack(fill_value=0, sort=False)
    counts = pd.DataFrame(counts)[counts.sum().sort_values(ascending=False, kind="stable").index]
    counts.insert(0, "cells", counts.sum(axis=1))
    frame = counts.map(lambda count: str(count or NO_VALUE))
    return Table("Outcomes by axis", frame, simulated=all(setup.simulated for setup in setups))


def failures(setups: list[Setup]) -> Table | None:
    """Those with the same message share a row."""
    failed = [(setup, failure) for setup in setups if (failure := setup.entry.status.failure)]
    rows = [
        (
            {"cause": reason},
            {
                "where": names((setup for setup, _ in some), setups) if len(setups) > 1 else None,
                "message": message,
                "remedy": some[0][1].hint,
            },
        )
        for (reason, message), some in sorted(grouped(failed, lambda pair: (pair[1].reason, pair[1].message)).items())
    ]
    return _prose(_table("Causes of failure", rows, (setup for setup, _ in failed)))


def warnings(setups: list[Setup]) -> Table | None:
    """A row for each reason, with the message of its first case."""
    cases: list[tuple[Caveat, Setup, Measured | None]] = [
        (warning, point.setup, point) for point in points_of(setups) for warning in point.result.warnings
    ]
    at_points = {(warning.reason, setup) for warning, setup, _ in cases}
    cases += [
        (warning, setup, None)
        for setup in setups
        for warning in setup.entry.status.warnings
        if (warning.reason, setup) not in at_points
    ]
    rows = []
    for reason, some in grouped(cases, lambda case: case[0].reason).items():
        first, setup, point = some[0]
        scenarios = grouped((point for _, _, point in some if point), lambda point: point.result.scenario)
        places = "; ".join(f"{name} at {listed(each.result.load for each in own)}" for name, own in scenarios.items())
        where = names((setup for _, setup, _ in some), setups) if len(setups) > 1 else places
        example = f"{name_and_load(point) if point else setup.label}" if len(setups) > 1 else point and place(point)
        differ = any(warning.message != first.message for warning, _, _ in some)
        rows.append(
            ({"warning": reason}, {"where": where or None, "message": f"For {example}: " * differ + first.message})
        )
    return _prose(_table("Warnings", rows, (setup for _, setup, _ in cases)))


def _prose(table: Table | None) -> Table | None:
    return table and replace(table, kind="prose")


def what_ran(setups: list[Setup]) -> Iterator[Table]:
    """What all set-ups share, then what they do not."""
    facts = {setup: _facts(setup) for setup in setups if setup.entry.status.phase}
    if not facts:
        return
    frame = pd.DataFrame([dict(each) for each in facts.values()], dtype=object)
    measured = frame[[bool(setup.points) for setup in facts]]  # a start that failed records less
    shared = [fact for fact in frame if frame[fact].nunique() == 1 and measured[fact].notna().all()]
    rows = [({"": str(fact)}, {"\n": frame[fact].dropna().iloc[0]}) for fact in shared]
    if common := _prose(_table("Common to all" if len(setups) > 1 else "What ran", rows, facts)):
        yield common
    rest = {setup: {fact: text for fact, text in own.items() if fact not in shared} for setup, own in facts.items()}
    if table := _of_setups("Each set-up", list(facts), lambda setup: [rest[setup]]):
        yield replace(table, kind="facts")


def _facts(setup: Setup) -> Row:
    spec, run, found = setup.entry.spec, setup.entry.status.run, setup.entry.status.environment
    card = found.gpu_product or (spec.gpu and spec.gpu.model and f"{spec.gpu.model} (asked for)") or "GPU"
    return {
        "model": spec.model.name,
        "engine": spec.engine.type if spec.engine else None,
        "endpoint": spec.endpoint.url if spec.endpoint else None,
        "engine version": found.engine_version,
        "GPUs": f"{setup.gpu_count} x {card}" if setup.gpu_count else None,
        "GPU partition": found.gpu_partition,
        "GPU sharing": found.gpu_sharing,
        "driver": found.driver_version,
        "node": found.node,
        "CUDA graphs": {True: "on", False: "off", None: None}[found.cuda_graphs],
        "KV cache, tokens": f"{found.kv_cache_tokens:,}" if found.kv_cache_tokens else None,
        "start-up, s": number(found.startup_seconds) if found.startup_seconds else None,
        "started": f"{run.started_at:%Y-%m-%d %H:%M:%S %Z}" if run else None,
        "finished": f"{run.finished_at:%Y-%m-%d %H:%M:%S %Z}" if run and run.finished_at else None,
        "GPU telemetry": found.telemetry,
        "tokenizer": found.tokenizer or None,
        "clock": found.clock,
        "image": found.image,
        "image digest": found.image_digest,
        "command": found.command,
    }
