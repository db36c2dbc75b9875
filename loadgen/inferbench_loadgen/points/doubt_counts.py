"""Counts how far late reads could have moved a point's TPOT, ITL and E2E."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from inferbench_core.measurement.client_health import ClientHealth, Doubt
from inferbench_core.measurement.statistics import Floats, round_to_three_digits
from inferbench_core.measurement.successes import Successes
from inferbench_loadgen.timing.worker_messages import MergedRead, Reply

MIN_KNOWN_TRAILERS = 32


class DoubtBuilder:
    """Collects the `Doubt` of one latency."""

    def __init__(self) -> None:
        self._counts, self._lowest, self._highest = Counter[int](), Counter[int](), Counter[int]()

    def add_values(self, values_us: Floats, less_us: Floats, more_us: Floats) -> None:
        """Count values that may really be less or more by so much. A value that is NaN was not observed."""
        is_observed, ones = np.isfinite(values_us), np.ones(len(values_us))
        _count(self._counts, values_us[is_observed], ones[is_observed])
        if (kept := is_observed & (less_us + more_us > 0)).any():
            self.add_bounds(values_us[kept], (values_us - less_us)[kept], (values_us + more_us)[kept], ones[kept])

    def add_bounds(self, values_us: Floats, lowest_us: Floats, highest_us: Floats, weights: Floats) -> None:
        """Record the bounds of values that are counted already."""
        for changes, bounds_us in ((self._lowest, lowest_us), (self._highest, highest_us)):
            _count(changes, np.concatenate([values_us, bounds_us]), np.concatenate([-weights, weights]))

    def build(self) -> Doubt:
        counts, lowest, highest = (
            {value_us: count for value_us, count in sorted(each.items()) if count}
            for each in (self._counts, self._lowest, self._highest)
        )
        return Doubt(counts_by_us=counts, lowest_changes=lowest, highest_changes=highest)


class DoubtCounts:
    """Counts the doubts about the measured successes of a whole point."""

    def __init__(self) -> None:
        self._tpot, self._itl, self._e2e = DoubtBuilder(), DoubtBuilder(), DoubtBuilder()
        self._bunched = 0
        self._known_trailers, self._longest_trailers_ns = Counter[int](), Counter[int]()  # by class

    def add_replies(
        self,
        class_index: int,
        replies: Sequence[Reply],
        seen: Successes,
        counts: NDArray[np.bool_],
        was_buffered: NDArray[np.bool_],
    ) -> None:
        """Count the replies that `counts` marks. `was_buffered` marks those that the server's side buffered."""
        e2e_doubt_us = self._bound_ends_us(class_index, replies)
        self._e2e.add_values(seen.e2e_us[counts], e2e_doubt_us[counts], np.zeros(counts.sum()))
        # TPOT is the time between the first token and the end, so it changes in proportion to that.
        per_us = seen.tpot_us / np.maximum(seen.e2e_us - seen.ttft_us - seen.summary_us, 1)
        self._tpot.add_values(
            seen.tpot_us[counts], (per_us * e2e_doubt_us)[counts], (per_us * seen.ttft_doubt_us)[counts]
        )
        self._bunched += int((counts & seen.is_buffered & ~was_buffered).sum())
        timed = compress(replies, (counts & ~seen.is_buffered).tolist())
        if reads := [read for reply in timed for read in reply.merged_reads]:
            self._itl.add_bounds(*_bound_gaps_us(reads))

    def _bound_ends_us(self, class_index: int, replies: Sequence[Reply]) -> Floats:
        """Return how much earlier each reply may have finished.

        A finish that is read late gets the timestamp of the response's end. The replies that were read in time show
        how long the server takes from the one to the other, which is usually no time at all.
        """
        self._known_trailers[class_index] += sum([not (each.error or each.e2e_uncertainty_ns) for each in replies])
        longest_ns = max([self._longest_trailers_ns[class_index], *(each.trailer_ns for each in replies)])
        self._longest_trailers_ns[class_index] = longest_ns
        most_ns = longest_ns if self._known_trailers[class_index] >= MIN_KNOWN_TRAILERS else None
        return np.asarray(np.array([each.e2e_uncertainty_ns for each in replies]).clip(0, most_ns) / 1000)

    def add_to(self, health: ClientHealth) -> ClientHealth:
        return health.replace(
            doubts={"tpot": self._tpot.build(), "itl": self._itl.build(), "e2e": self._e2e.build()},
            bunched=self._bunched,
        )


def _bound_gaps_us(reads: Sequence[MergedRead]) -> tuple[Floats, Floats, Floats, Floats]:
    """Return the gaps of these reads as recorded, as short and as long as they may really be, and their weights.

    A read's first gap was recorded as its whole span, and the others as 0. Really the gaps share the span in some way,
    so the longest has at least an even share, and the nth longest has at most an nth. All but the first also lie
    within the read's uncertainty.
    """
    table = np.array([(each.span_ns, each.uncertainty_ns, each.chunks, each.weight) for each in reads])
    chunks = table[:, 2]
    ranks = np.arange(chunks.sum()) - np.repeat(np.cumsum(chunks) - chunks, chunks)
    span_ns, uncertainty_ns, of_read, weights = np.repeat(table, chunks, axis=0).T.astype(float)
    is_first, has_span = ranks == 0, span_ns > 0
    lowest_ns = np.where(is_first, np.maximum(span_ns - uncertainty_ns, span_ns / of_read), 0)
    later_ns = np.minimum(uncertainty_ns / np.maximum(ranks, 1), np.where(has_span, span_ns / (ranks + 1), np.inf))
    recorded_ns, highest_ns = np.where(is_first, span_ns, 0), np.where(is_first, span_ns, later_ns)
    kept = has_span | ~is_first  # no gap comes before a reply's first chunk
    return recorded_ns[kept] / 1000, lowest_ns[kept] / 1000, highest_ns[kept] / 1000, weights[kept]


def _count(counts: Counter[int], values_us: Floats, weights: Floats) -> None:
    rounded_us = round_to_three_digits((values_us.clip(min=0) + 0.5).astype(np.int64))
    keys, places = np.unique(rounded_us, return_inverse=True)
    counts.update(dict(zip(keys.tolist(), np.bincount(places, weights).astype(int).tolist(), strict=True)))
