"""Folds a worker's reports into a measurement. Pure: every time comes with the reports."""

from collections import Counter, defaultdict
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from inferbench_core.measurement import ClientHealth, Gaps, Measurement, Point, Rows, Totals
from inferbench_core.statistics import round_to_three_digits
from inferbench_core.successes import window_shares
from inferbench_loadgen.wire import Ending, Reply, Report, Window

SECOND_NS = 1_000_000_000


def gaps_ns(replies: list[Reply]) -> NDArray[np.int64]:
    """The gaps within each reply, pooled."""
    arrivals_ns, chunks = _arrivals_ns(replies)
    return np.delete(np.diff(arrivals_ns), np.cumsum(chunks)[:-1] - 1).clip(min=0)


def _arrivals_ns(replies: list[Reply]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """All chunks in one array, and how many each reply has."""
    arrivals_ns = np.frombuffer(b"".join(reply.chunk_ns for reply in replies), np.int64)
    return arrivals_ns, np.array([reply.chunks for reply in replies], np.int64)


class Recorder:
    def __init__(self, point: Point) -> None:
        self.point = point
        self.window = Window()
        self.succeeded = 0
        self.errors: Counter[str] = Counter()
        self._error_messages: dict[str, str] = {}
        self._rows = Rows()
        self._last_end_ns = 0
        self._tokens_by_second: defaultdict[int, float] = defaultdict(float)
        self._gap_counts: Counter[int] = Counter()
        self._gap_total_ns = self._gap_max_ns = 0
        self._chunks = self._late_chunks = self._turnaround_ns = self._resent = 0

    def add(self, report: Report) -> None:
        """Successes must have their token counts by now."""
        self.window = report.window
        if (start_ns := self.window.start_ns) is None:
            return
        alive = [r for r in report.replies if r.stage == "measured" or (r.stage == "warm-up" and r.end_ns > start_ns)]
        for reply in alive:
            self._add_row(reply, start_ns)
            if reply.stage == "measured":
                self._count_outcome(reply)
        if successes := [reply for reply in alive if not reply.error]:
            self._count_arrivals(successes, start_ns)
            self._count_gaps(gaps_ns([reply for reply in successes if reply.stage == "measured"]))

    def bounds_ns(self) -> tuple[int, int]:
        start_ns = self.window.start_ns or 0
        return start_ns, max(self.window.end_ns or self._last_end_ns, start_ns + 1000)

    def finish(self, ending: Ending) -> Measurement:
        start_ns, end_ns = self.bounds_ns()
        window_us = _us(end_ns - start_ns)
        rows = self._rows.take(sorted(range(len(self._rows)), key=self._rows.sent_us.__getitem__))
        return Measurement(
            point=self.point,
            started_at=datetime.fromtimestamp(start_ns / 1e9, UTC),
            window_us=window_us,
            stopped_early=ending.stopped_early,
            rows=rows,
            totals=self._totals(rows, window_us),
            gaps=Gaps(counts_by_us=self._gap_counts, total_us=_us(self._gap_total_ns), max_us=_us(self._gap_max_ns)),
            client=ClientHealth(
                clock="kernel" if ending.kernel_stamps else "user",
                clock_step_us=_us(ending.clock_step_ns),
                chunks=self._chunks,
                late_chunks=self._late_chunks,
                turnaround_us=_us(self._turnaround_ns),
            ),
        )

    def _add_row(self, reply: Reply, start_ns: int) -> None:
        rows, sent_us = self._rows, (reply.sent_ns - start_ns) // 1000
        rows.sent_us.append(max(sent_us, 0) if reply.stage == "measured" else min(sent_us, -1))
        rows.ttft_us.append(None if reply.error else _us(reply.ttft_ns))
        rows.e2e_us.append(_us(reply.end_ns - reply.sent_ns))
        rows.input_tokens.append(reply.input_tokens)
        rows.output_tokens.append(reply.output_tokens)
        rows.ttft_doubt_us.append(_us(reply.ttft_doubt_ns))
        rows.error.append(reply.error)

    def _count_arrivals(self, replies: list[Reply], start_ns: int) -> None:
        """Engines do not say how many tokens each chunk holds, so a reply's tokens are spread over its chunks."""
        arrivals_ns, chunks = _arrivals_ns(replies)
        tokens = np.repeat(np.array([reply.output_tokens for reply in replies]) / chunks, chunks)
        inside = (arrivals_ns > start_ns) & (arrivals_ns <= (self.window.end_ns or arrivals_ns))
        if inside.any():
            seconds = (arrivals_ns[inside] - start_ns - 1) // SECOND_NS
            first = int(seconds.min())
            for second, count in enumerate(np.bincount(seconds - first, tokens[inside]).tolist(), first):
                self._tokens_by_second[second] += count

    def _count_outcome(self, reply: Reply) -> None:
        self._last_end_ns = max(self._last_end_ns, reply.end_ns)
        self._turnaround_ns += reply.turnaround_ns
        self._resent += reply.resent
        if reply.error:
            self.errors[reply.error] += 1
            self._error_messages.setdefault(reply.error, reply.message)
        else:
            self.succeeded += 1
            self._chunks += reply.chunks
            self._late_chunks += reply.late_chunks

    def _count_gaps(self, lengths_ns: NDArray[np.int64]) -> None:
        lengths_us, counts = np.unique(round_to_three_digits((lengths_ns + 500) // 1000), return_counts=True)
        self._gap_counts.update(dict(zip(lengths_us.tolist(), counts.tolist(), strict=True)))
        self._gap_total_ns += int(lengths_ns.sum())
        self._gap_max_ns = max(self._gap_max_ns, int(lengths_ns.max(initial=0)))

    def _totals(self, rows: Rows, window_us: int) -> Totals:
        shares = window_shares(rows, window_us)
        measured = np.array(rows.sent_us) >= 0
        inputs, outputs = (np.nan_to_num(np.array(column, float)) for column in (rows.input_tokens, rows.output_tokens))
        whole_seconds = [self._tokens_by_second.get(second, 0) for second in range(window_us // 1_000_000)]
        return Totals(
            succeeded=self.succeeded,
            resent=self._resent,
            errors=self.errors,
            error_messages=self._error_messages,
            input_tokens=int(inputs[measured].sum()),
            output_tokens=int(outputs[measured].sum()),
            window_requests=shares.sum(),
            window_input_tokens=(shares * inputs).sum(),
            window_output_tokens=sum(self._tokens_by_second.values()),
            busiest_second_tokens=max(whole_seconds, default=None),
            peak_concurrency=_peak_concurrency(rows),
        )


def _peak_concurrency(rows: Rows) -> int:
    starts_us = np.array(rows.sent_us)
    ends_us = np.sort(starts_us + np.array(rows.e2e_us))
    in_flight = np.searchsorted(starts_us, starts_us, "right") - np.searchsorted(ends_us, starts_us, "right")
    return int(in_flight.max(initial=0))


def _us(nanoseconds: int) -> int:
    """Never negative, which only a clock step could cause."""
    return max(nanoseconds + 500, 0) // 1000
