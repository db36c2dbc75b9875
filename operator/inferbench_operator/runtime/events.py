"""Derives Kubernetes Events from the difference between two statuses, so a pass that changes nothing posts nothing."""

from typing import NamedTuple

from inferbench_core.status.benchmark_status import FINAL_PHASES, BaseStatus, Status
from inferbench_core.status.reasons import FailureReason, ProgressReason
from inferbench_core.status.results import Result
from inferbench_core.status.suite_status import SuiteStatus
from inferbench_core.suites.cells import title_of

WARNING_REASONS = frozenset(
    {
        ProgressReason.DISRUPTED,
        "ErrImagePull",
        ProgressReason.FAILED_MOUNT,
        ProgressReason.GROUP_INCOMPLETE,
        "ImagePullBackOff",
        ProgressReason.LOADGEN_CANNOT_GROW,
        FailureReason.LOADGEN_SILENT,
        ProgressReason.REFUSED,
        ProgressReason.UNSCHEDULABLE,
    }
)


class KubeEvent(NamedTuple):
    type: str
    reason: str
    message: str


def benchmark_events(before: Status, after: Status) -> list[KubeEvent]:
    repeats_before = {result.title: result.repeats for result in before.results}
    found = [
        KubeEvent("Normal", "PointMeasured", _describe_result(result))
        for result in after.results
        if result.repeats > repeats_before.get(result.title, 0)
    ]
    found += [KubeEvent("Warning", each.reason, each.message) for each in after.warnings if each not in before.warnings]
    if changed := _reason_change_events(before, after):
        found += changed
    elif after.phase == "Succeeded" and (before.results, before.message) != (after.results, after.message):
        found.append(KubeEvent("Normal", "Rescored", str(after.message)))
    return found


def suite_events(before: SuiteStatus, after: SuiteStatus) -> list[KubeEvent]:
    unfinished = {cell.name for cell in before.cells if cell.phase not in FINAL_PHASES}
    found = [
        KubeEvent("Warning" if cell.message else "Normal", "CellFinished", f"{title_of(cell.values)}: {cell.reason}")
        for cell in after.cells
        if cell.name in unfinished and cell.phase in FINAL_PHASES
    ]
    return found + _reason_change_events(before, after)


def _reason_change_events(before: BaseStatus, after: BaseStatus) -> list[KubeEvent]:
    if not (now := after.latest) or (before.latest and before.latest.reason == now.reason):
        return []
    is_warning = (after.holds("Finished") and after.holds("Stalled")) or now.reason in WARNING_REASONS
    return [KubeEvent("Warning" if is_warning else "Normal", now.reason, now.message)]


def _describe_result(result: Result) -> str:
    rates = {"tokens/s": result.throughput.output_tokens_per_second, "inputs/s": result.throughput.inputs_per_second}
    figures = [f"{rate:,.1f} {unit}" for unit, rate in rates.items() if rate is not None]
    if result.ttft_ms:
        figures.append(f"TTFT p50 {result.ttft_ms.p50:,.1f} ms")
    if result.requests.failed:
        figures.append(f"{result.requests.failed} failed")
    figures += [warning.reason for warning in result.warnings]
    subject = f"{result} (simulated)" if result.simulated else str(result)
    return f"{subject}: {', '.join(figures)}"
