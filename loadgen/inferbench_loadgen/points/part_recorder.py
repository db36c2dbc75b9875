"""Sums up a point's requests for each class in each stage. A plain point has one such part, which is its whole."""

from collections.abc import Callable, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from inferbench_core.measurement import parts, recovery
from inferbench_core.measurement.parts import StageWindow
from inferbench_core.measurement.queue_growth import sum_waits_by_part
from inferbench_core.measurement.records import Breakdown, Histogram, Measurement, Part, Tally
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.statistics import Floats, round_coarsely, round_to_three_digits
from inferbench_core.measurement.successes import gather_rows, served_shares, time_inside_us, window_shares
from inferbench_core.measurement.tallies import get_tally, merge_tallies
from inferbench_core.measurement.totals import Totals, merge_totals
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.spec.slo_spec import Slo
from inferbench_loadgen import priority
from inferbench_loadgen.points.doubt_counts import DoubtCounts
from inferbench_loadgen.points.reply_counts import HistogramBuilder, OutcomeCounts
from inferbench_loadgen.points.reply_rows import join_gaps
from inferbench_loadgen.timing.worker_messages import Reply

SloOf = Callable[[str], Slo | None]
"""This gives the SLO of a class by its name."""


class PartRecorder:
    """Counts each part's replies as they come in, and sums its rows once the window is known."""

    def __init__(self, scenario: Scenario, is_open_loop: bool) -> None:
        self.gaps, self.sessions = HistogramBuilder(round_to_three_digits), HistogramBuilder(round_to_three_digits)
        self.doubts = DoubtCounts()
        self._scenario, self._names = scenario, [each.name for each in scenario.classes]
        self._stage_ends_us = [round(span.end_s * 1e6) for span in scenario.load.stage_spans]
        self._later_starts_us = np.array(self._stage_ends_us[:-1], np.int64)
        self._lull_offsets_us = recovery.find_lull_offsets_us(scenario.load)
        # An open loop can build a queue without limit, and a wait in it must not count as work that was served.
        self._find_shares = [
            served_shares if is_open_loop or each.is_pooling else window_shares for each in scenario.classes
        ]
        stages = range(len(self._later_starts_us) + 1)
        self._counts = [[OutcomeCounts() for _ in stages] for _ in self._names]
        self._sums: dict[tuple[int, int], Part] = {}  # by class and stage
        self._error_kinds: set[tuple[int, str]] = set()  # with the class that has had each
        # Forty histograms with three digits each might not fit in a ConfigMap.
        self._gaps_by_class = [HistogramBuilder(round_coarsely) for _ in scenario.mix or []]
        self._gaps_by_stage = [HistogramBuilder(round_coarsely) for _ in self._stage_ends_us]
        self._sessions_by_class = [HistogramBuilder(round_coarsely) for _ in scenario.mix or []]

    def add_replies(self, class_index: int, replies: Sequence[Reply], rows: Rows) -> None:
        """Count the measured ones among these replies of one class, which have these rows."""
        seen, due_us = gather_rows(rows), rows.due_us()
        stages = np.where(due_us < 0, -1, np.searchsorted(self._later_starts_us, due_us, "right"))
        has_succeeded = np.array([not reply.error for reply in replies])
        # Chunks that merged in a late read are the client's doing, which `ClientHealth` records.
        is_buffered = seen.is_buffered & np.array([not reply.late_chunks for reply in replies])
        is_timed, lacks_tpot = has_succeeded & ~seen.is_buffered, seen.lacks_tpot
        self.doubts.add_replies(class_index, replies, seen, has_succeeded & (stages >= 0), is_buffered)
        for stage in set(stages.tolist()) - {-1}:
            priority.give_way()
            is_own = stages == stage
            own, counts = list(compress(replies, is_own.tolist())), self._counts[class_index][stage]
            counts.add(own, int(is_buffered[is_own].sum()), int(lacks_tpot[is_own].sum()))
            self._keep_first_messages(class_index, own, counts)
            gaps = join_gaps(list(compress(replies, (is_own & is_timed).tolist())))
            counts.add_gaps(gaps)
            for builder in (self.gaps, *_pick(self._gaps_by_class, class_index), *_pick(self._gaps_by_stage, stage)):
                for weight, gaps_ns in gaps.timed_ns.items():
                    builder.add(gaps_ns, weight)
            lengths_ns = [max(each.end_ns - each.session_start_ns, 0) for each in own if each.is_session_whole]
            for sessions in (self.sessions, *_pick(self._sessions_by_class, class_index)):
                sessions.add(np.array(lengths_ns, np.int64))

    def add_arrivals(self, class_index: int, arrivals_ns: NDArray[np.int64], tokens: Floats) -> None:
        """Count output tokens in the stages in which they arrived. The times are from the window's start."""
        counts, by_stage = self._counts[class_index], [float(tokens.sum())]
        if len(counts) > 1:
            stages = np.searchsorted(1000 * self._later_starts_us, arrivals_ns)
            by_stage = np.bincount(stages, tokens, len(counts)).tolist()
        for each, count in zip(counts, by_stage, strict=True):
            each.window_output_tokens += count

    def _keep_first_messages(self, class_index: int, replies: Sequence[Reply], counts: OutcomeCounts) -> None:
        """Keep one message for each kind of failure in a class, as one in every stage might not fit."""
        for reply in replies:
            if reply.error and (class_index, reply.error) not in self._error_kinds:
                self._error_kinds.add((class_index, reply.error))
                counts.error_messages[reply.error] = reply.message

    def add_block(self, block: Measurement, slo_of: SloOf, due_span_us: int | None) -> None:
        """Add a block of the point's rows to their parts' sums.

        A point with no set end gives `due_span_us`, which is the time over which its successes were due.
        """
        windows = parts.find_stage_windows(self._stage_ends_us, block.window_us)
        for index, of_class in enumerate(parts.split_rows_by_class(block.rows, len(self._names))):
            slo = slo_of(self._names[index]) or (Slo() if self._scenario.mix else None)
            for stage, rows in enumerate(parts.split_rows_by_stage(of_class, windows)):
                if (before := self._sums.get((index, stage))) and not len(rows):
                    continue
                totals = _sum_rows(rows, windows[stage], self._find_shares[index](rows, windows[stage].length_us))
                if block.point.rate and self._can_queue_be_judged(stage):
                    totals = totals.replace(waits=sum_waits_by_part(rows, due_span_us or windows[stage].length_us))
                own = block.replace(rows=rows, totals=totals, window_us=windows[stage].length_us)
                tallies = {slo.limits: self._tally(own, stage, slo)} if slo else {}
                if before:
                    totals, tallies = merge_totals([before.totals, totals], 0), merge_tallies([before.tallies, tallies])
                self._sums[index, stage] = Part(totals=totals, tallies=tallies)

    def _can_queue_be_judged(self, stage: int) -> bool:
        """Return whether a queue that grows in this stage is a fault. A spike or a ramp is meant to build one."""
        stages = self._scenario.load.stages
        return not stages or (stage == len(stages) - 1 and not stages[-1].ramp)

    def _tally(self, own: Measurement, stage: int, slo: Slo) -> Tally:
        tally, offset_us = get_tally(own, slo), self._lull_offsets_us.get(stage)
        if offset_us is None or not slo.has_limit:
            return tally
        return tally.replace(lull=recovery.count_lull(own, slo, offset_us))

    def build_breakdown(self) -> Breakdown:
        """Return the parts. At least one block must have been added, even if it is empty."""
        return Breakdown(
            class_names=self._names if self._scenario.mix else [],
            stage_ends_us=self._stage_ends_us,
            parts=[
                [
                    self._sums[index, stage].replace(totals=counts.add_to(self._sums[index, stage].totals))
                    for stage, counts in enumerate(of_class)
                ]
                for index, of_class in enumerate(self._counts)
            ],
            gaps_by_class=_build(self._gaps_by_class),
            gaps_by_stage=_build(self._gaps_by_stage),
            sessions_by_class=_build(self._sessions_by_class),
        )


def _pick(builders: list[HistogramBuilder], index: int) -> list[HistogramBuilder]:
    """Return the builder of one class or stage, or none if the point has no mix or no stages."""
    return builders[index : index + 1]


def _build(builders: list[HistogramBuilder]) -> list[Histogram]:
    return [each.build() for each in builders]


def _sum_rows(rows: Rows, window: StageWindow, shares: Floats) -> Totals:
    """Return those totals of a block of rows that depend on the window, and can be added up over the blocks.

    `shares` says how much each row counts in the window's rates.
    """
    inside_us = time_inside_us(rows, window.length_us)
    measured, failed = rows.is_measured(), np.array([error is not None for error in rows.error], bool)
    input_tokens, output_tokens, hidden, inputs = (
        np.nan_to_num(np.array(rows.column(name), float))
        for name in ("input_tokens", "output_tokens", "hidden_tokens", "inputs")
    )
    stuck = failed & (rows.due_us() < -window.start_us)
    return Totals(
        succeeded=int((measured & ~failed).sum()),
        input_tokens=int(input_tokens[measured].sum()),
        output_tokens=int(output_tokens[measured].sum()),
        hidden_tokens=int(hidden[measured].sum()),
        window_requests=shares.sum(),
        window_input_tokens=(shares * input_tokens).sum(),
        window_inputs=(shares * inputs).sum(),
        in_flight_us=int(inside_us.sum()),
        stuck=0 if window.start_us else int(stuck.sum()),
        stuck_us=int(inside_us[stuck].sum()),
    )
