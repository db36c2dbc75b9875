"""Renders a comparison for a pull request. B passes or fails by the rule of a regression gate, with A as baseline."""

from inferbench_cli.comparing.comparison import Comparison, Pair
from inferbench_cli.comparing.notes import note_unpaired
from inferbench_cli.report.changes import refer_to
from inferbench_cli.report.formatting import format_count
from inferbench_cli.report.markdown import before_after, blocks, verdicts
from inferbench_cli.report.markdown.before_after import Contrast, Mark
from inferbench_cli.report.markdown.verdicts import Outcome, Verdict
from inferbench_core.comparison.coverage import ACCEPT_HINT, explain_untested_changes, list_gaps
from inferbench_core.spec.gate_spec import DEFAULT_METRICS, Baseline
from inferbench_core.status.figures import DEFAULT_COMPARED_PATHS, THROUGHPUT_PER_GPU

# These figures are compared unasked, so it is no gap if a workload lacks one.
OPTIONAL_PATHS = {*DEFAULT_COMPARED_PATHS, THROUGHPUT_PER_GPU.path} - {*DEFAULT_METRICS}


def as_markdown(comparison: Comparison) -> str:
    count = sum(len(pair.differences) for pair in comparison.pairs)
    contrasts = [_contrast(pair, count) for pair in comparison.pairs]
    verdict = _judge(comparison, contrasts)
    notes = [
        f"{pair.title}: {note}" if pair.title else note
        for pair in comparison.pairs
        for note in (_find_gap(pair), *pair.notes)
        if note
    ]
    notes += note_unpaired(comparison)
    sides = "Before is A, {}. After is B, {}.".format(*comparison.titles)

    def lay_out(most: int) -> list[str]:
        shown = blocks.format_list(map(blocks.escape, notes), min(most + 1, blocks.MAX_ITEMS))
        return [
            *verdicts.lay_out(verdict, most),
            blocks.escape(sides),
            shown if verdict.outcome is not Outcome.PASS else "",
            *before_after.lay_out(contrasts, most),
            blocks.fold("What the figures leave out", shown) if verdict.outcome is Outcome.PASS else "",
        ]

    return blocks.fit_comment(lay_out)


def _contrast(pair: Pair, comparisons: int) -> Contrast:
    gate = (pair.b.spec.baseline or Baseline()).replace(metrics=list(pair.metrics))
    others = comparisons - len(pair.differences)
    return before_after.contrast_entries(pair.title, pair.a, pair.b, gate, other_comparisons=others)


def _find_gap(pair: Pair) -> str:
    """Return the first place in which a regression could have gone unseen, or "" if there is none."""
    if not pair.differences:
        return ""
    metrics = [path for path in pair.metrics if path not in OPTIONAL_PATHS]
    gap = next(list_gaps(refer_to(pair.a, "A"), pair.b.status, metrics, pair.differences), "")
    gap = gap.removesuffix(ACCEPT_HINT).replace("baseline.metrics", "--metric")
    return gap.replace("This run", "B").replace("this run", "B").strip()


def _judge(comparison: Comparison, contrasts: list[Contrast]) -> Verdict:
    entries = [entry for pair in comparison.pairs for entry in (pair.a, pair.b)]
    marks: list[Mark] = [row.mark for each in contrasts for row in each.rows if row.mark is not Mark.NOT_RATED]
    figures = format_count(len(marks), "figure")
    if any(pair.b.status.failure and pair.a.status.holds("Valid") for pair in comparison.pairs):
        outcome, reason = Outcome.FAIL, "B failed, and A did not"
    elif regressed := marks.count(Mark.REGRESSED):
        outcome, reason = Outcome.FAIL, f"{regressed:,} of {figures} regressed"
    elif doubt := _explain_undecided(comparison, contrasts, marks):
        outcome, reason = Outcome.UNDECIDED, doubt
    else:
        tolerance = max(contrast.tolerance for contrast in contrasts)
        outcome, reason = Outcome.PASS, f"no regression of over {tolerance * 100:g}% in {figures}"
    return verdicts.conclude(outcome, reason, entries, [path for pair in comparison.pairs for path in pair.metrics])


def _explain_undecided(comparison: Comparison, contrasts: list[Contrast], marks: list[Mark]) -> str | None:
    """Return what keeps a comparison without a regression from passing, or None if nothing does."""
    if not marks:
        return "nothing was compared"
    if any(pair.a.is_simulated != pair.b.is_simulated for pair in comparison.pairs):
        return "only one side is simulated"
    if not all(each.status.holds("Valid") for each in (*comparison.all_of_b, *(pair.a for pair in comparison.pairs))):
        return "a run is invalid, failed or unfinished"
    if not all(each.status.holds("Ready") for each in comparison.all_of_b):
        return "no figure regressed, but B failed a required check of its own"
    if any(explain_untested_changes(contrast.changes) for contrast in contrasts):
        return "a change had no effect on what ran"
    if comparison.unpaired[0] or any(_find_gap(pair) or not pair.differences for pair in comparison.pairs):
        return "not everything could be compared"
    if noisy := marks.count(Mark.TOO_NOISY):
        return f"noise could hide a regression in {format_count(noisy, 'figure')}"
    return None
