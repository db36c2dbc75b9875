"""Builds a measurement from the workers' reports. It reads no clock, since every time comes with the reports."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

import numpy as np

from inferbench_core.measurement.client_health import LATE_SEND_US, ClientHealth, merge_health
from inferbench_core.measurement.records import Breakdown, Measurement, Point
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.successes import count_most_in_flight
from inferbench_core.measurement.timing_doubt import count_ttfts
from inferbench_core.measurement.totals import Totals, merge_totals
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_loadgen import priority
from inferbench_loadgen.points.part_recorder import PartRecorder, SloOf
from inferbench_loadgen.points.reply_rows import build_rows, join_stamps_ns, to_us
from inferbench_loadgen.points.row_store import RowStore
from inferbench_loadgen.timing.worker_messages import Ending, Reply, Window, WorkerReport

SECOND_NS = 1_000_000_000
EPOCH = datetime.fromtimestamp(0, UTC)
# A class's replies are turned into rows once there are this many, since each batch has a fixed cost.
BATCH_REPLIES = 128


class Recorder:
    """Collects the rows and the totals of one point."""

    def __init__(self, point: Point, scenario: Scenario) -> None:
        self.point = point
        self.window = Window()
        self.succeeded = 0
        self.errors: Counter[str] = Counter()
        self.all_failed = 0  # this includes the warm-up and the cool-down
        self._streamed = [each.request.stream for each in scenario.classes]
        self._batches: list[list[Reply]] = [[] for _ in self._streamed]  # by class
        self._parts = PartRecorder(scenario, is_open_loop=not point.concurrency)
        self._rows = RowStore()
        self._error_messages: dict[str, str] = {}
        self._first_due_us: int | None = None
        self._last_success_due_us = 0
        self._ending = Ending()
        self._last_end_ns = 0
        self._tokens_by_second: defaultdict[int, float] = defaultdict(float)
        self._chunks = self._late_chunks = self._send_lag_ns = self._late_sends = self._all_output_tokens = 0

    def add(self, report: WorkerReport) -> None:
        """Record a worker's report. Its successful replies must already have their token counts."""
        self.all_failed += sum([bool(reply.error) for reply in report.replies])
        self._all_output_tokens += sum([reply.output_tokens or 0 for reply in report.replies])
        if ending := report.ending:
            self._ending = Ending(
                self._ending.stopped_early or ending.stopped_early,
                self._ending.kernel_stamps and ending.kernel_stamps,
                max(self._ending.clock_step_ns, ending.clock_step_ns),
                self._ending.is_hopeless or ending.is_hopeless,
            )
        if (start_ns := report.window.start_ns) is None:
            return
        if start_ns != self.window.start_ns:
            self._record_batches(1)
        ends_ns = [end_ns for end_ns in (self.window.end_ns, report.window.end_ns) if end_ns]
        self.window = Window(start_ns, min(ends_ns, default=None))  # a worker that stops early ends it for all
        for reply in report.replies:
            if reply.stage == "measured":
                self._count_outcome(reply)
            elif reply.stage != "warm-up" or reply.end_ns <= start_ns:
                continue
            self._batches[reply.class_index].append(reply)
        self._record_batches(BATCH_REPLIES)

    def bounds_ns(self) -> tuple[int, int]:
        """Return the start and the end of the measured period, as far as they are known."""
        start_ns = self.window.start_ns or 0
        return start_ns, max(self.window.end_ns or self._last_end_ns, start_ns + 1000)

    def finish(self, slo_of: SloOf = lambda name: None) -> Measurement:
        """Return the measurement. Its totals, and its tallies for the SLOs, cover every request, even in a sample."""
        self._record_batches(1)
        outline, spans_us, health = self._outline(), [], self._describe_client()
        due_span_us = None if self.window.end_ns else max(self._last_success_due_us - outline.lead_us, 0) + 1
        for block in self._rows.read_blocks():
            rows = block.counted_from(outline.lead_us)
            self._parts.add_block(outline.replace(rows=rows), slo_of, due_span_us)
            spans_us.append(np.array([rows.sent_us, rows.e2e_us], np.int64))
            health = merge_health([health, count_ttfts(rows)], start_skew_us=0)
        peak = count_most_in_flight(*np.concatenate(spans_us, axis=1))
        del spans_us
        breakdown = self._parts.build_breakdown()
        is_plain = not (breakdown.class_names or breakdown.stage_ends_us)
        return outline.replace(
            rows=self._rows.read_rows().counted_from(outline.lead_us),
            rows_sampled=self._rows.is_too_large,
            totals=self._sum_parts(breakdown, peak),
            tallies=breakdown.parts[0][0].tallies if is_plain else {},
            gaps=self._parts.gaps.build(),
            sessions=self._parts.sessions.build(),
            breakdown=None if is_plain else breakdown,
            client=self._parts.doubts.add_to(health),
        )

    def _outline(self) -> Measurement:
        """Return a measurement that has only the point and its window."""
        start_ns, end_ns = self.bounds_ns()
        # With no set end, the window opens when its first request was due or, in a closed loop, sent.
        lead_us = 0 if self.window.end_ns else self._first_due_us or 0
        return Measurement(
            point=self.point,
            started_at=EPOCH + timedelta(microseconds=start_ns // 1000 + lead_us),
            lead_us=lead_us,
            window_us=max(to_us(end_ns - start_ns) - lead_us, 1),
            stopped_early=self._ending.stopped_early,
            cut_short=self._ending.stopped_early and self._ending.is_hopeless,
            rows=Rows(),
            totals=Totals(),
        )

    def _describe_client(self) -> ClientHealth:
        return ClientHealth(
            clock="kernel" if self._ending.kernel_stamps else "user",
            clock_step_us=to_us(self._ending.clock_step_ns),
            chunks=self._chunks,
            late_chunks=self._late_chunks,
            send_lag_us=to_us(self._send_lag_ns),
            late_sends=self._late_sends,
            ttfts_by_us={},
        )

    def _count_outcome(self, reply: Reply) -> None:
        """Count what the point's progress and the load generator's health need to know of a measured reply."""
        self._last_end_ns = max(self._last_end_ns, reply.end_ns)
        self._send_lag_ns += reply.send_lag_ns
        self._late_sends += reply.send_lag_ns > 1000 * LATE_SEND_US
        if reply.error:
            self.errors[reply.error] += 1
            self._error_messages.setdefault(reply.error, reply.message)
        else:
            self.succeeded += 1
            self._chunks += reply.chunks
            self._late_chunks += reply.late_chunks

    def _record_batches(self, least_replies: int) -> None:
        for class_index, replies in enumerate(self._batches):
            if len(replies) >= least_replies:
                self._batches[class_index] = []
                rows = build_rows(replies, self._streamed[class_index], self.window.start_ns or 0)
                self._add_rows(rows)
                priority.give_way()
                self._parts.add_replies(class_index, replies, rows)
                priority.give_way()
                self._count_arrivals(class_index, [each for each in replies if each.output_tokens and not each.error])

    def _add_rows(self, rows: Rows) -> None:
        self._rows.add(rows)
        due_us, has_succeeded = rows.due_us(), [error is None for error in rows.error]
        first_us = int(due_us.min())
        self._first_due_us = first_us if self._first_due_us is None else min(self._first_due_us, first_us)
        self._last_success_due_us = int(due_us[has_succeeded].max(initial=self._last_success_due_us))

    def _count_arrivals(self, class_index: int, replies: list[Reply]) -> None:
        """Count the output tokens that arrived in each second of the measured period.

        Engines do not say how many tokens a chunk holds, so a reply's tokens are spread evenly over its chunks.
        """
        (stamps_ns, chunks), start_ns = join_stamps_ns(replies), self.window.start_ns or 0
        tokens = np.repeat(np.array([reply.output_tokens for reply in replies]) / chunks, chunks)
        inside = (stamps_ns > start_ns) & (stamps_ns <= (self.window.end_ns or stamps_ns))
        if not inside.any():
            return
        arrivals_ns, tokens = stamps_ns[inside] - start_ns, tokens[inside]
        self._parts.add_arrivals(class_index, arrivals_ns, tokens)
        seconds = (arrivals_ns - 1) // SECOND_NS
        first = int(seconds.min())
        for second, count in enumerate(np.bincount(seconds - first, tokens).tolist(), first):
            self._tokens_by_second[second] += count

    def _sum_parts(self, breakdown: Breakdown, peak_concurrency: int) -> Totals:
        """Return the totals of the whole point, with those that only the whole has."""
        seconds = range(max(self._tokens_by_second, default=-1) + 1)
        return merge_totals([part.totals for each in breakdown.parts for part in each], peak_concurrency).replace(
            all_output_tokens=self._all_output_tokens,
            all_failed=self.all_failed,
            error_messages=self._error_messages,
            tokens_by_second=[self._tokens_by_second[second] for second in seconds],
        )
