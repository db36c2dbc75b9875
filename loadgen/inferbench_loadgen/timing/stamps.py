"""Keeps account of the chunks of one reply that have no timestamp of their own.

Unread segments merge and keep the last one's timestamp, so only a read's last chunk has its own. That happens by
accident if a read is late, and on purpose if the kernel is told to gather chunks (see `gathering`).
"""

from array import array

from inferbench_loadgen.timing.worker_messages import GapWeight, MergedRead

LATE_READ_NS = 2_000_000
# So many chunks, this close together on average, were written as one block and not generated one by one.
MIN_BLOCK_CHUNKS = 17
MAX_BLOCK_GAP_NS = 500_000


class Stamps:
    """Records how far the times in `chunk_ns` can be trusted. `Reply` describes the attributes."""

    __slots__ = (
        "_chunk_ns",
        "_sent_ns",
        "e2e_uncertainty_ns",
        "gap_weights",
        "late_chunks",
        "merged_reads",
        "ttft_uncertainty_ns",
        "weight",
    )

    def __init__(self, chunk_ns: "array[int]", sent_ns: int) -> None:
        self._chunk_ns, self._sent_ns = chunk_ns, sent_ns
        self.ttft_uncertainty_ns = self.e2e_uncertainty_ns = self.late_chunks = 0
        self.merged_reads: list[MergedRead] = []
        self.gap_weights: list[GapWeight] = []
        self.weight = 1

    def weigh_gaps(self, weight: int) -> None:
        """Make each gap from the latest chunk onwards stand for this many."""
        if weight != self.weight:
            self.weight = weight
            self.gap_weights.append(GapWeight(self._chunk_ns[-1], weight))

    def note_merged_chunks(self, before: int, stamp_ns: int, unread_since_ns: int, stamp_is_arrival: bool) -> None:
        """Record a read that added the chunks after the first `before`, if it was late."""
        previous_ns = self._find_previous_ns(before)
        uncertainty_ns = stamp_ns - max(unread_since_ns, previous_ns)
        if uncertainty_ns <= LATE_READ_NS:
            return
        chunks = len(self._chunk_ns) - before
        if self.weight:
            span_ns = stamp_ns - previous_ns if before else 0
            self.merged_reads.append(MergedRead(span_ns, uncertainty_ns, chunks, self.weight))
        # The count of late chunks leaves out those that a buffer on the way had most likely merged already.
        is_dense = chunks >= MIN_BLOCK_CHUNKS and uncertainty_ns < chunks * MAX_BLOCK_GAP_NS
        # A stream that had just been silent for longer than this read was late did not send two chunks apart in it.
        follows_silence = before > 0 and unread_since_ns - previous_ns > uncertainty_ns
        if late := (1 if is_dense or follows_silence else chunks) - stamp_is_arrival:
            self.late_chunks += late
            if not before:
                self.ttft_uncertainty_ns = uncertainty_ns

    def note_merged_finish(self, before: int, stamp_ns: int, unread_since_ns: int) -> None:
        """Record a read in which the finish was followed by more, such as the usage, if it was late."""
        uncertainty_ns = stamp_ns - max(unread_since_ns, self._find_previous_ns(before))
        if uncertainty_ns > LATE_READ_NS:
            self.e2e_uncertainty_ns = uncertainty_ns
            if not before and len(self._chunk_ns) == 1:
                self.ttft_uncertainty_ns = uncertainty_ns

    def spread_chunks(self, before: int, stamp_ns: int, unread_since_ns: int) -> None:
        """Give the chunks of a gathered read even gaps, which places their tokens in time but is no ITL."""
        if (chunks := len(self._chunk_ns) - before) < 2:
            return
        previous_ns = self._find_previous_ns(before)
        first_ns = max(previous_ns + (stamp_ns - previous_ns) // chunks, unread_since_ns)
        if (gap_ns := (stamp_ns - first_ns) // (chunks - 1)) > 0:
            self._chunk_ns[before:] = array("q", range(stamp_ns - (chunks - 1) * gap_ns, stamp_ns + 1, gap_ns))

    def _find_previous_ns(self, before: int) -> int:
        return self._chunk_ns[before - 1] if before else self._sent_ns
