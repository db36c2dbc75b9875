"""Puts a trend into the few sentences and tables that the terminal, Markdown and HTML all show."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC
from typing import Literal

from inferbench_cli.report.formatting import format_count, format_number, format_percent, join_names
from inferbench_cli.report.tables.table import Highlighted, Row, Table, build_table
from inferbench_cli.sources.inventory import describe_replicas, describe_verdict
from inferbench_cli.trend.series import CAPACITY, FOLLOWED, Move, Series, Step, Trend
from inferbench_core.comparison.rule import TIE_TOLERANCE, Change
from inferbench_core.status.figures import Figure

MAX_NAMED_CHANGES = 8
TIME_FORMAT = "%Y-%m-%d %H:%M"
NOTHING_KNOWN = "Nothing known changed."
WORDS = {
    Change.BETTER: "better",
    Change.WORSE: "worse",
    Change.WITHIN_TOLERANCE: "steady",
    Change.INCONCLUSIVE: "within the noise",
}


def format_time(step: Step) -> str:
    return f"{step.summary.started_at.astimezone(UTC):{TIME_FORMAT}}"


def format_share(move: Move) -> str:
    if math.isinf(move.share):
        return "up from 0"
    if move.share >= 1:
        return f"x{1 + move.share:,.1f}"
    return f"{'-' if move.share < 0 else '+'}{format_percent(abs(move.share))}"


def describe_moves(moves: Iterable[Move]) -> str:
    """Name the figures that got worse and those that got better, with their changes."""
    real = [move for move in moves if move.is_real]
    groups = {word: [move for move in real if WORDS[move.change] == word] for word in ("worse", "better")}
    return " ".join(
        f"{word.capitalize()}: {', '.join(f'{move.figure.name} {format_share(move)}' for move in own)}."
        for word, own in groups.items()
        if own
    )


def describe_step(step: Step) -> str:
    """Say what moved from the run that this one is compared with, or why nothing can be compared."""
    before = step.previous
    assert before and before.point and step.point
    if not (before.workload and step.workload):
        return "Not compared, as the workload of one run is unknown."
    if step.is_new_workload:
        is_alike = before.summary.is_simulated == step.summary.is_simulated
        return f"Not compared, as {'the workload differs' if is_alike else 'only one run is simulated'}."
    turn = {Change.WORSE: "The SLO is no longer met.", Change.BETTER: "The SLO is met again."}
    parts = [turn[step.slo_turn] if step.slo_turn else "", describe_moves(step.moves.values())]
    if step.moves and not any(parts):
        is_noisy = any(move.change is Change.INCONCLUSIVE for move in step.moves.values())
        parts.append("No figure moved beyond the noise." if is_noisy else "No figure moved.")
    if before.point.load != step.point.load:
        parts.append(f"The best point went from {before.point.load_kind} {before.point.load} to {step.point.load}.")
    return " ".join(filter(None, parts)) or "No figure can be compared."


def describe_changes(step: Step) -> str:
    if not step.changes:
        return "The workload's data changed." if step.is_new_workload and _is_alike(step) else NOTHING_KNOWN
    texts = [change.text for change in step.changes]
    if len(texts) > MAX_NAMED_CHANGES + 1:
        texts[MAX_NAMED_CHANGES:] = [f"and {len(texts) - MAX_NAMED_CHANGES} more"]
    return f"Changed: {'; '.join(texts)}."


def _is_alike(step: Step) -> bool:
    return bool(step.previous and step.previous.summary.is_simulated == step.summary.is_simulated)


def judge_series(series: Series) -> Change | None:
    """Return whether the series has got worse in any way, or else better, or None if nothing can be compared."""
    found = {move.change for move in series.drift.values()}
    if series.has_lost_slo:
        found.add(Change.WORSE)
    order = (Change.WORSE, Change.BETTER, Change.INCONCLUSIVE, Change.WITHIN_TOLERANCE)
    return next((change for change in order if change in found), None)


def describe_drift(series: Series) -> str:
    """Say in short how the last valid run compares with the first that it can be compared with."""
    if not series.latest:
        return "No run has a valid point."
    lost = "The SLO is no longer met." if series.has_lost_slo else ""
    if not series.drift:
        return lost or "No earlier run can be compared with the last valid one."
    verdict = judge_series(series)
    moves = [move for move in series.drift.values() if move.change is verdict]
    if not moves:
        return lost
    since = f"{min(move.since for move in moves).astimezone(UTC):%Y-%m-%d}"
    if not moves[0].is_real:
        return f"No figure has moved{' beyond the noise' if verdict is Change.INCONCLUSIVE else ''} since {since}."
    named = join_names(f"{move.figure.name} {format_share(move)}" for move in moves)
    others = describe_moves(move for move in series.drift.values() if move.change is not verdict)
    return f"{lost} {WORDS[moves[0].change].capitalize()} since {since}: {named}. {others}".strip()


def write_headline(trend: Trend) -> str:
    if len(trend.series) == 1:
        return describe_drift(trend.series[0])
    found = [judge_series(each) for each in trend.series]
    if not any(found):
        return f"None of the {len(found):,} scenarios has two runs that can be compared."
    counts = {
        "got worse": found.count(Change.WORSE),
        "got better": found.count(Change.BETTER),
        "did not move": found.count(Change.INCONCLUSIVE) + found.count(Change.WITHIN_TOLERANCE),
        "cannot be compared": found.count(None),
    }
    return f"Of {len(found):,} scenarios, {join_names(f'{n:,} {words}' for words, n in counts.items() if n)}."


def describe_scope(trend: Trend) -> str:
    steps = [step for each in trend.series for step in each.steps]
    first, last = (pick(steps, key=lambda step: step.summary.started_at) for pick in (min, max))
    count = format_count(len({id(step.run) for step in steps}), "run")
    return f"{count}, from {format_time(first)} to {format_time(last)} UTC" if first.run is not last.run else count


def list_alerts(trend: Trend) -> Iterator[str]:
    """Yield what would otherwise make the figures pass for more than they are."""
    steps = [step for each in trend.series for step in each.steps if step.point]
    if simulated := [step for step in steps if step.summary.is_simulated]:
        yield "SIMULATED: " + ("no real engine was measured." if simulated == steps else "some runs, which are marked.")
    ended_badly = {each.benchmark: each.steps[-1] for each in trend.series if not each.steps[-1].run.counts}
    if len(ended_badly) == 1:
        [(name, step)] = ended_badly.items()
        yield f"The last run of {name} does not count. {describe_verdict(step.summary)}."
    elif ended_badly:
        yield f"The last runs of {join_names(ended_badly)} failed or are not valid, and do not count."
    if fallen := [each.title for each in trend.series if _has_just_fallen(each)]:
        yield f"In {join_names(fallen)}, the last valid run is worse than the one before it."
    if trend.problems:
        yield f"Left out: {format_count(len(trend.problems), 'result')} that could not be read. {trend.problems[0]}"


def _has_just_fallen(series: Series) -> bool:
    """Check for a move for the worse in the last run that earlier gains would hide from the headline."""
    moves = series.latest.real_moves if series.latest else []
    return judge_series(series) is not Change.WORSE and any(move.change is Change.WORSE for move in moves)


def list_notes(trend: Trend) -> Iterator[str]:
    """Yield what the trend cannot vouch for."""
    steps = [step for each in trend.series for step in each.steps if step.counts]
    if any(not move.is_noise_known for step in steps for move in step.moves.values()):
        yield f"Without repeats the noise is unknown, and any change of over {TIE_TOLERANCE:.0%} counts as a move."
    if any(not step.workload for step in steps):
        yield "Some runs did not record their workload, as in the history of inferbench 0.1.0. No line joins them."
    environments = [step.summary.environment for step in steps if "endpoint.url" in step.summary.settings]
    if any(each and not each.server_digest for each in environments):
        yield "Little is known of the server behind an endpoint, so it may have changed unseen."


def choose_series(trend: Trend, most: int) -> tuple[list[Series], str]:
    """Return the series to show in full, those that got worse first, and a sentence about the rest if there are any."""
    rest = f"Only {most} scenarios are shown in full. Name one cell or benchmark, or use --format csv."
    return _sort_by_concern(trend)[:most], rest if len(trend.series) > most else ""


def _sort_by_concern(trend: Trend) -> list[Series]:
    places: dict[Change | None, int] = {Change.WORSE: 0, Change.BETTER: 1, None: 3}
    return sorted(trend.series, key=lambda each: places.get(judge_series(each), 2))


def build_overview(trend: Trend) -> Table | None:
    """Build a row for each series, if there are several."""
    if len(trend.series) == 1:
        return None
    rows = [
        ({"benchmark, scenario": each.title}, {"runs": f"{len(each.steps):,}", "overall": _mark_drift(each)})
        for each in _sort_by_concern(trend)
    ]
    note = "The last valid run is held against the first that it can be compared with."
    return _build("Scenarios", rows, "outcomes", note)


def _mark_drift(series: Series) -> str:
    return Highlighted(describe_drift(series)) if judge_series(series) is Change.WORSE else describe_drift(series)


def build_drift(series: Series) -> Table | None:
    """Build a row for each figure, with its latest value and the first that compares with it."""
    if not (latest := series.latest):
        return None
    rows = [
        (
            {"figure": f"{figure.name}, {latest.unit_of(figure)}"},
            {
                "since": f"{move.since.astimezone(UTC):{TIME_FORMAT}}",
                "then": format_number(move.before),
                "now": format_number(move.after),
                "change": format_share(move),
                "verdict": WORDS[move.change],
            },
        )
        for figure, move in series.drift.items()
    ]
    return _build("From the first comparable run to the last", rows, "figures")


def build_moves(series: Series, most: int | None = None) -> Table | None:
    """Build a row for each run at which a figure moved or the set-up changed, newest first."""
    neighbours = {after: before for before, after in zip(series.steps, series.steps[1:], strict=False)}

    def describe(step: Step) -> str:
        assert step.previous
        against = "" if neighbours[step] is step.previous else f"Against {format_time(step.previous)}. "
        return against + describe_step(step)

    steps = [step for step in reversed(series.steps) if step.is_notable]
    rows = [
        ({"started, UTC": format_time(step)}, {"figures": describe(step), "set-up": describe_changes(step)})
        for step in steps[:most]
    ]
    return _build("What moved, and what changed", rows, "prose", _describe_cut(len(rows), len(steps)))


def build_runs(series: Series, most: int | None = None) -> Table | None:
    """Build a row for each run, newest first."""
    steps = series.steps[::-1][:most]
    headings = dict.fromkeys(_head(each, step) for each in FOLLOWED for step in steps if each in step.readings)
    is_mixed = not series.is_simulated

    def build_row(step: Step) -> tuple[Row, Row]:
        verdict = describe_verdict(step.summary) + (" (simulated)" if is_mixed and step.summary.is_simulated else "")
        figures = {_head(figure, step): format_number(reading.value) for figure, reading in step.readings.items()}
        return {"started, UTC": format_time(step), "verdict": verdict if step.run.counts else Highlighted(verdict)}, {
            "run": step.summary.id,
            "best point": f"{step.point.load_kind} {step.point.load}" if step.point else None,
            **headings,
            **figures,
            "replicas\nneeded": describe_replicas(step.capacity) if step.capacity else None,
        }

    return _build("Runs", list(map(build_row, steps)), "figures", _describe_cut(len(steps), len(series.steps)))


def _head(figure: Figure, step: Step) -> str:
    unit = "req/s per replica" if figure is CAPACITY else step.unit_of(figure)
    return f"{figure.name}\n{unit}"


def _describe_cut(shown: int, count: int) -> str:
    return f"The newest {shown} of {count:,}; --format html and csv have them all." if shown < count else ""


def _build(
    title: str, rows: Iterable[tuple[Row, Row]], kind: Literal["figures", "outcomes", "prose"], note: str = ""
) -> Table | None:
    table = build_table(title, rows, [], note)
    return table and replace(table, kind=kind, simulated=False)
