"""Turns the runs of an inventory into the rows of `inferbench list`, as a table or as JSON."""

import shlex
from datetime import UTC, datetime

from inferbench_cli.report.formatting import format_number, format_percent
from inferbench_cli.sources.inventory import KnownRun, describe_replicas, describe_verdict
from inferbench_cli.terminal_text import format_table
from inferbench_core.schema import Model
from inferbench_core.spec.benchmark_spec import KIND
from inferbench_core.spec.suite_spec import SUITE_KIND
from inferbench_core.status.benchmark_status import BaseStatus, PastRun, Spend, Status
from inferbench_core.status.results import Capacity, Summary
from inferbench_core.status.suite_status import Best, CellCounts, PastSuiteRun, SuiteStatus

NO_VALUE = "-"


class Row(Model):
    """A row is one run of a benchmark or a suite. Its fields are those of the JSON."""

    kind: str
    name: str
    title: str
    namespace: str | None = None
    suite: str | None = None
    values: dict[str, str] | None = None
    id: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    verdict: str
    ready: bool | None = None
    reason: str | None = None
    valid: bool | None = None
    slo_met: bool | None = None
    simulated: bool = False
    summary: Summary | None = None
    capacity: list[Capacity] | None = None
    counts: CellCounts | None = None
    best: Best | None = None
    spend: Spend | None = None
    source: str | None = None


def build_row(run: KnownRun) -> Row:
    item, record = run.item, run.record
    row = Row(
        kind=SUITE_KIND if isinstance(item.status, SuiteStatus) else KIND,
        name=item.name,
        title=item.title,
        namespace=item.namespace,
        suite=item.suite,
        values=item.values or None,
        id=run.id,
        started_at=run.started_at,
        finished_at=record.finished_at if record else None,
        verdict=_describe_phase(item.status),
        spend=record.spend if record else None,
        source=run.source,
    )
    if summary := run.summarize():
        return _add_summary(row, summary)
    status, ready = item.status, item.status.condition("Ready")
    if isinstance(run.past, PastSuiteRun):
        assert isinstance(status, SuiteStatus)
        verdict = "Ready" if run.past.ready else "Not ready"
        # The history does not say whether a run was simulated, so the suite's current run stands in.
        return row.replace(verdict=verdict, ready=run.past.ready, counts=run.past.counts, simulated=status.simulated)
    if ready and status.holds("Finished"):
        row = row.replace(ready=ready.status == "True", reason=ready.reason)
    if isinstance(status, Status):
        return row.replace(simulated=status.environment.simulated)
    return row.replace(counts=status.counts, best=status.best, simulated=status.simulated)


def _add_summary(row: Row, run: PastRun) -> Row:
    return row.replace(
        verdict=describe_verdict(run),
        ready=run.ready,
        reason=run.reason,
        valid=run.valid,
        slo_met=run.slo_met,
        simulated=run.is_simulated,
        summary=run.summary,
        capacity=run.capacity or None,
    )


def _describe_phase(status: BaseStatus) -> str:
    ready = status.condition("Ready")
    if not ready or not status.holds("Finished"):
        return " ".join(filter(None, [status.phase or "Pending", status.progress]))
    if ready.status == "True":
        return "Ready"
    return f"{'Failed' if status.phase == 'Failed' else 'Not ready'}: {ready.reason}"


def format_rows(rows: list[Row], cluster_flags: list[str], is_every_namespace: bool) -> str:
    """Return the rows as a table with one line for each. `cluster_flags` chose the cluster, and `report` needs them."""
    cells = [_format_cells(row, cluster_flags, is_every_namespace) for row in rows]
    headings = [heading for heading in cells[0] if any(each[heading] for each in cells)]
    return format_table(
        [[each[heading] or NO_VALUE for heading in headings] for each in cells],
        headings=headings,
        right_aligned=[index for index, heading in enumerate(headings) if heading in _NUMERIC_HEADINGS],
    )


_NUMERIC_HEADINGS = (
    "output\ntokens/s",
    "inputs/s",
    "TTFT p99\nms",
    "goodput\nreq/s",
    "replicas",
    "GPU-\nhours",
    "cost",
)


def _format_cells(row: Row, cluster_flags: list[str], is_every_namespace: bool) -> dict[str, str | None]:
    best, spend = row.summary or Summary(scenario=""), row.spend or Spend()
    # A scenario that missed its SLO has no capacity, so the others' would be too few.
    need = None if row.slo_met is False else max(row.capacity or [], key=lambda each: each.replicas, default=None)
    numbers = [
        *map(_format_figure, (best.output_tokens_per_second, best.inputs_per_second, best.ttft_p99_ms)),
        _format_figure(best.goodput_requests_per_second),
        describe_replicas(need) if need else None,
        _format_figure(spend.gpu_seconds / 3600 or None),
        None if spend.cost is None else f"{format_number(spend.cost)} {spend.currency}",
    ]
    return {
        "started\nUTC": f"{row.started_at.astimezone(UTC):%Y-%m-%d %H:%M}" if row.started_at else None,
        "namespace": row.namespace if is_every_namespace else None,
        "name": row.title,
        "verdict": f"{row.verdict} (simulated)" if row.simulated else row.verdict,
        "result": best.title if row.summary else _describe_gain(row.best) or _describe_counts(row.counts),
        **dict(zip(_NUMERIC_HEADINGS, numbers, strict=True)),
        "source": _format_source(row, cluster_flags, is_every_namespace),
    }


def _format_figure(value: float | None) -> str | None:
    return None if value is None else format_number(value)


def _describe_gain(best: Best | None) -> str | None:
    if not best:
        return None
    if not best.confirmed:
        return "no confirmed gain"
    return f"a confirmed gain of {format_percent(best.improvement)}" if best.improvement else "a confirmed gain"


def _describe_counts(counts: CellCounts | None) -> str | None:
    if not counts:
        return None
    return f"{counts.ready:,} of {counts.ready + counts.failed + counts.running + counts.waiting:,} cells ready"


def _format_source(row: Row, cluster_flags: list[str], is_every_namespace: bool) -> str | None:
    """Return the arguments with which `report` reads the run, as a shell takes them."""
    if not row.source:
        return None
    if not row.namespace or "://" in row.source:
        return shlex.quote(row.source)
    return shlex.join([row.source, *(["-n", row.namespace] if is_every_namespace else []), *cluster_flags])
