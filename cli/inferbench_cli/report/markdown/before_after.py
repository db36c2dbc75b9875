"""Builds the table of before and after. Each figure is marked by the same functions that decide a regression gate."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from inferbench_cli.report import changes
from inferbench_cli.report.changes import ShareChange
from inferbench_cli.report.markdown import blocks
from inferbench_cli.report.phrases import failed_share
from inferbench_cli.study import Entry
from inferbench_core.checks.validity import explain_unusable
from inferbench_core.comparison import regression
from inferbench_core.comparison.baseline import Reference
from inferbench_core.comparison.differences import Difference, find_differences, match_points
from inferbench_core.comparison.rule import Change
from inferbench_core.comparison.setup_changes import SetupChange, find_setup_changes
from inferbench_core.spec.gate_spec import Baseline

MAX_OPEN_ROWS = 16


class Mark(Enum):
    """A mark says what a gate makes of one figure. The table keeps the first kinds if it has no room for all."""

    REGRESSED = auto()
    TOO_NOISY = auto()
    INVALID = auto()
    WITHIN_NOISE = auto()
    BETTER = auto()
    WITHIN_TOLERANCE = auto()
    NOT_JUDGED = auto()
    NOT_RATED = auto()
    """The figure only explains the others, and no gate reads it."""


WORDS = {
    Mark.REGRESSED: "❌ regressed",
    Mark.TOO_NOISY: "⚠️ too noisy",
    Mark.INVALID: "⚠️ invalid",
    Mark.WITHIN_NOISE: "within the noise",
    Mark.BETTER: "better",
    Mark.WITHIN_TOLERANCE: "within {:g}%",
    Mark.NOT_JUDGED: "not judged",
    Mark.NOT_RATED: "",
}


class Row(NamedTuple):
    point: str
    figure: str
    cells: list[str]
    """These are the values before and after, and the change."""
    mark: Mark
    size: float
    """Among rows with the same mark, those with the largest size are kept."""


class Contrast(NamedTuple):
    """A contrast holds one run against its baseline."""

    title: str
    rows: list[Row]
    changes: list[SetupChange]
    tolerance: float
    is_simulated: bool
    is_noise_known: bool


def contrast_entries(title: str, before: Entry, after: Entry, gate: Baseline, other_comparisons: int) -> Contrast:
    """Hold one benchmark against another, which unlike a kept baseline may have failed or be invalid."""
    found = contrast_run(title, changes.refer_to(before), after, gate, other_comparisons)
    if before.status.holds("Valid"):
        return found
    return found._replace(rows=_withhold_marks(found.rows, before))


def contrast_run(title: str, baseline: Reference, own: Entry, gate: Baseline, other_comparisons: int = 0) -> Contrast:
    """Hold a run against its baseline. `other_comparisons` counts those that share the risk of a false alarm."""
    before, after = baseline.status, own.status
    found = find_differences(before, after, gate.metrics)
    comparisons = len(found) + other_comparisons
    rows = [_build_row(each, gate.tolerance, comparisons) for each in found]
    rows += _list_failures(baseline, own, gate.tolerance, comparisons)
    rows += [
        Row(each.point, changes.CACHE_HITS, each.format_cells(), Mark.NOT_RATED, abs(each.after - each.before))
        for each in changes.find_cache_hits(before, after)
    ]
    points = {point: place for place, point in enumerate(dict.fromkeys(row.point for row in rows))}
    rows.sort(key=lambda row: points[row.point])
    if not after.holds("Valid") or before.environment.simulated != own.is_simulated:
        rows = _withhold_marks(rows, own)
    return Contrast(
        title,
        rows,
        find_setup_changes(baseline, changes.refer_to(own)),
        gate.tolerance,
        is_simulated=own.is_simulated or before.environment.simulated,
        is_noise_known=all(each.noise for each in found),
    )


def _build_row(difference: Difference, tolerance: float, comparisons: int) -> Row:
    if regression.has_regressed(difference, tolerance, comparisons):
        mark = Mark.REGRESSED
    elif not regression.is_cleared(difference, tolerance):
        mark = Mark.TOO_NOISY
    elif difference.classify(tolerance, comparisons) is Change.BETTER:
        mark = Mark.BETTER
    else:
        is_large = difference.worse_by > tolerance or difference.classify(tolerance, comparisons) is Change.INCONCLUSIVE
        mark = Mark.WITHIN_NOISE if is_large else Mark.WITHIN_TOLERANCE
    figure = f"{difference.figure}, {difference.latency_unit}" if difference.latency_unit else difference.figure
    return Row(difference.point, figure, changes.format_cells(difference), mark, abs(difference.relative_change))


def _list_failures(baseline: Reference, own: Entry, tolerance: float, comparisons: int) -> Iterator[Row]:
    """Yield a row for each point that is void or has failed requests, as those enter no other figure."""
    for earlier, later in match_points(baseline.status, own.status):
        shares, warning = ShareChange(later.title, failed_share(earlier), failed_share(later)), explain_unusable(later)
        if regression.describe_new_failures(earlier, later, baseline.title, tolerance, comparisons):
            mark = Mark.REGRESSED
        elif warning or shares.before or shares.after:
            mark = Mark.INVALID if warning else Mark.NOT_RATED
        else:
            continue
        figure = f"failed requests ({warning.reason})" if warning else "failed requests"
        yield Row(later.title, figure, shares.format_cells(), mark, shares.after - shares.before)


def _withhold_marks(rows: list[Row], side: Entry) -> list[Row]:
    """Return the rows of a run that no gate would judge. Those that rest on its invalid points say so."""
    validity = side.validity_by_point

    def withhold(row: Row) -> Mark:
        if row.mark is Mark.INVALID or validity.get(row.point, side.is_valid) is False:
            return Mark.INVALID
        return Mark.NOT_JUDGED

    return [row if row.mark is Mark.NOT_RATED else row._replace(mark=withhold(row)) for row in rows]


def lay_out(contrasts: list[Contrast], most: int) -> list[str]:
    """Return the table with its weightiest rows, and folded below it every row and what changed in the set-up."""
    if not (rows := [(contrast, row) for contrast in contrasts for row in contrast.rows]):
        return [_fold_changes(contrasts, most)]
    title = "Before and after" + (" (simulated)" if any(each.is_simulated for each in contrasts) else "")
    weightiest = sorted(range(len(rows)), key=lambda index: (rows[index][1].mark.value, -rows[index][1].size))

    def format_some(count: int) -> str:
        return _format_rows([rows[index] for index in sorted(weightiest[:count])])

    shown, notes, folded = min(most, MAX_OPEN_ROWS), [], ""
    if len(rows) > shown:
        notes.append(f"These {shown} of {len(rows):,} rows matter most.")
    if len(rows) > shown < (room := 4 * most):  # its rows are short
        folded = blocks.fold(f"All {len(rows)} rows" if len(rows) <= room else f"{room} of the rows", format_some(room))
    if any(".workload." in f"{change.name}." for each in contrasts for change in each.changes):
        notes.append("**The workload changed**, so before and after are not the same work.")
    if not all(each.is_noise_known for each in contrasts):
        notes.append("Where a figure has no repeats, its noise is unknown and the tolerance alone decides.")
    return [blocks.format_section(title, format_some(shown), " ".join(notes)), folded, _fold_changes(contrasts, most)]


def _format_rows(rows: list[tuple[Contrast, Row]]) -> str:
    headings = ["Set-up", "Point", "Figure", "Before", "After", "Change", "Verdict"]
    cells, last = [], None
    for contrast, row in rows:
        names = [contrast.title, row.point]
        verdict = WORDS[row.mark].format(contrast.tolerance * 100)
        cells.append([*(["", ""] if names == last else names), row.figure, *row.cells, verdict])
        last = names
    first = 0 if any(contrast.title for contrast, _ in rows) else 1
    return blocks.format_table(
        headings[first:],
        [each[first:] for each in cells],
        len(cells),
        right_aligned=range(3 - first, 6 - first),
        bold_rows={index for index, (_, row) in enumerate(rows) if row.mark is Mark.REGRESSED},
    )


def _fold_changes(contrasts: list[Contrast], most: int) -> str:
    rows = [
        [
            contrast.title,
            changes.mark_if_unused(each.name, each),
            *map(changes.format_setting, (each.before, each.after)),
        ]
        for contrast in contrasts
        for each in contrast.changes
    ]
    first = 0 if any(each.title for each in contrasts) else 1
    headings = ["Set-up", "Setting", "Before", "After"]
    table = blocks.format_table(headings[first:], [row[first:] for row in rows], most)
    return blocks.fold("What changed in the set-up", table)
