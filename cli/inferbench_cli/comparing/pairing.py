"""Pairs the benchmarks of two studies, and finds what differs within each pair."""

from collections.abc import Sequence
from dataclasses import replace

from inferbench_cli.comparing import notes
from inferbench_cli.comparing.comparison import Comparison, Pair
from inferbench_cli.report.changes import find_cache_hits, format_setting, mark_if_unused, refer_to
from inferbench_cli.study import Entry, Study
from inferbench_core.comparison.coverage import explain_untested_changes
from inferbench_core.comparison.differences import find_differences
from inferbench_core.comparison.setup_changes import SetupChange, find_setup_changes
from inferbench_core.status.figures import THROUGHPUT, THROUGHPUT_PER_GPU
from inferbench_core.suites.cells import title_of


def compare(titles: tuple[str, str], a: Study, b: Study, metrics: Sequence[str]) -> Comparison:
    """Pair the benchmarks of two studies, and compare each pair.

    A study of one benchmark is compared with every benchmark of the other. Otherwise cells are paired by their values
    on the axes, and other benchmarks by their names.
    """
    is_alone = [len(side.entries) == 1 for side in (a, b)]
    first, second = ({_title_of(entry): entry for entry in side.entries} for side in (a, b))
    if any(is_alone):
        found = [
            ("" if all(is_alone) else _title_of(two if is_alone[0] else one), one, two)
            for one in a.entries
            for two in b.entries
        ]
    else:
        twins = {_pairing_key(entry): entry for entry in b.entries}
        found = [
            (title, entry, twins[_pairing_key(entry)]) for title, entry in first.items() if _pairing_key(entry) in twins
        ]
    pairs = [_compare_pair(*each, metrics) for each in found]
    paired = {id(entry) for _, *entries in found for entry in entries}
    only_a, only_b = ([title for title, entry in side.items() if id(entry) not in paired] for side in (first, second))
    tests = sum(each.noise is not None for pair in pairs for each in pair.differences)
    return Comparison(titles, pairs, (only_a, only_b), tests, b.entries)


def _title_of(entry: Entry) -> str:
    return title_of(entry.values) or entry.name


def _pairing_key(entry: Entry) -> object:
    return frozenset(entry.values.items()) or entry.name


def _compare_pair(title: str, a: Entry, b: Entry, metrics: Sequence[str]) -> Pair:
    remarks = list(notes.note_states(a, b))
    ours, theirs = ([scenario.name for scenario in entry.spec.scenarios] for entry in (a, b))
    if len(ours) == len(theirs) == 1 and ours != theirs:
        remarks.append(f"The scenario {theirs[0]} of B is compared with {ours[0]} of A, as each has only one.")
        b = _rename_scenario(b, ours[0])
    # With more GPUs, a higher throughput does not say that each of them does more.
    if a.gpu_count and b.gpu_count and a.gpu_count != b.gpu_count and THROUGHPUT.path in metrics:
        after_throughput = metrics.index(THROUGHPUT.path) + 1
        metrics = [*metrics[:after_throughput], THROUGHPUT_PER_GPU.path, *metrics[after_throughput:]]
    found = find_differences(a.status, b.status, metrics)
    changes = find_setup_changes(refer_to(a), refer_to(b))
    changed = [mark_if_unused(_describe_change(each), each) for each in changes]
    if untested := explain_untested_changes(changes):
        remarks.append(untested)
    remarks += notes.note_results(a, b, found, metrics)
    return Pair(title, a, b, metrics, found, find_cache_hits(a.status, b.status), changed, remarks)


def _rename_scenario(entry: Entry, name: str) -> Entry:
    status = entry.status.replace(
        results=[each.replace(scenario=name) for each in entry.status.results],
        searches=[each.replace(scenario=name) for each in entry.status.searches],
    )
    return replace(
        entry, status=status, spec=entry.spec.replace(scenarios=[entry.spec.scenarios[0].replace(name=name)])
    )


def _describe_change(change: SetupChange) -> str:
    """Describe a change with its values. A whole section of the spec that only one side has is just named."""
    if not change.is_spec_field:
        return str(change)
    if isinstance(change.before, dict) or isinstance(change.after, dict):
        return f"{change.name} is only in {'A' if isinstance(change.before, dict) else 'B'}"
    old, new = format_setting(change.before), format_setting(change.after)
    return change.name if old == new else f"{change.name} from {old} to {new}"
