"""Counts what a point's rows do not show, while the replies are at hand: their outcomes, gaps and sessions."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from inferbench_core.measurement.records import Histogram
from inferbench_core.measurement.totals import Totals
from inferbench_loadgen.points.reply_checks import is_prompt_cut
from inferbench_loadgen.points.reply_rows import Gaps, to_us
from inferbench_loadgen.timing.worker_messages import Reply

Rounding = Callable[[NDArray[np.int64]], NDArray[np.int64]]


class OutcomeCounts:
    """Counts the outcomes of the measured requests of one class in one stage."""

    def __init__(self) -> None:
        self.window_output_tokens = 0.0
        self._counts: Counter[str] = Counter()  # by the names of the fields of `Totals`
        self._errors: Counter[str] = Counter()
        self.error_messages: dict[str, str] = {}

    def add(self, replies: Sequence[Reply], buffered: int, without_tpot: int) -> None:
        successes = [reply for reply in replies if not reply.error]
        cached = [reply.cached_tokens for reply in successes if reply.cached_tokens is not None]
        # For recorded text this is an estimate, which may exceed the server's count of the whole prompt.
        cacheable = [
            min(reply.cacheable_tokens, reply.input_tokens or 0)
            for reply in successes
            if reply.cacheable_tokens is not None
        ]
        self._counts.update(
            marked=sum([reply.marked for reply in replies]),
            wrong=sum([reply.wrong for reply in replies]),
            resent=sum([reply.resent for reply in replies]),
            replaced_models=sum([reply.is_model_replaced for reply in replies]),
            short=sum([(reply.output_tokens or 0) < reply.forced_tokens for reply in successes]),
            cut_prompts=sum(map(is_prompt_cut, successes)),
            recounted=sum([reply.is_recounted for reply in successes]),
            buffered=buffered,
            without_tpot=without_tpot,
            cached_tokens=sum(cached),
            with_cached=len(cached),
            cacheable_tokens=sum(cacheable),
            with_cacheable=len(cacheable),
        )
        self._errors.update(reply.error for reply in replies if reply.error)

    def add_gaps(self, gaps: Gaps) -> None:
        self._counts.update(timed_gaps=sum(map(len, gaps.timed_ns.values())), untimed_gaps=gaps.untimed)

    def add_to(self, totals: Totals) -> Totals:
        return totals.replace(
            **self._counts,
            errors=dict(self._errors),
            error_messages=self.error_messages,
            window_output_tokens=self.window_output_tokens,
        )


class HistogramBuilder:
    """Collects lengths of time in a histogram."""

    def __init__(self, round_us: Rounding) -> None:
        self._round_us = round_us
        self._counts: Counter[int] = Counter()
        self._total_ns = self._max_ns = 0

    def add(self, lengths_ns: NDArray[np.int64], weight: int = 1) -> None:
        """Count each of these lengths `weight` times."""
        if not len(lengths_ns):
            return
        # Rounding is the slow step, so each distinct length is rounded only once.
        lengths_us, counts = np.unique((lengths_ns + 500) // 1000, return_counts=True)
        rounded_us, firsts = np.unique(self._round_us(lengths_us), return_index=True)
        self._counts.update(
            dict(zip(rounded_us.tolist(), (weight * np.add.reduceat(counts, firsts)).tolist(), strict=True))
        )
        self._total_ns += weight * int(lengths_ns.sum())
        self._max_ns = max(self._max_ns, int(lengths_ns.max()))

    def build(self) -> Histogram:
        counts_by_us = dict(sorted(self._counts.items()))  # keys in order pack better
        return Histogram(counts_by_us=counts_by_us, total_us=to_us(self._total_ns), max_us=to_us(self._max_ns))
