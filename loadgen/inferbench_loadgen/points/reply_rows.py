"""Turns replies into rows. The recorder, the live metrics and a search's early stop all judge replies through them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferbench_core.measurement.arrivals import are_plainly_apart, count_joined_tokens
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.successes import Successes, gather_rows
from inferbench_loadgen.timing.worker_messages import Reply

_STAMP_BYTES = 8


def build_rows(replies: Sequence[Reply], streamed: bool, start_ns: int = 0) -> Rows:
    """Return a row for each reply, with its time of sending counted from `start_ns`."""
    times_ns = [(each.sent_ns, each.queue_ns, each.end_ns, each.ttft_uncertainty_ns) for each in replies]
    sent_ns, queue_ns, end_ns, doubt_ns = np.array(times_ns, np.int64).reshape(-1, 4).T
    due_us = (sent_ns - queue_ns - start_ns) // 1000
    due_us = np.where([each.stage == "measured" for each in replies], np.maximum(due_us, 0), np.minimum(due_us, -1))
    sent_us = np.maximum((sent_ns - start_ns) // 1000, due_us)
    return Rows.model_construct(
        sent_us=sent_us.tolist(),
        queue_us=(sent_us - due_us).tolist(),
        e2e_us=_to_us(end_ns - sent_ns).tolist(),
        input_tokens=[each.input_tokens for each in replies],
        output_tokens=[each.output_tokens if each.error else each.output_tokens or 0 for each in replies],
        ttft_doubt_us=_to_us(doubt_ns).tolist(),
        wrong=[each.wrong for each in replies],
        error=[each.error for each in replies],
        extra_input_tokens=list(map(_count_extra_input, replies)),
        extra_output_tokens=list(map(_count_extra_output, replies)),
        class_index=[each.class_index for each in replies],
        inputs=[each.inputs for each in replies],
        **_describe_streams(replies, streamed),
    )


def gather_replies(successes: Sequence[Reply], streamed: bool) -> Successes:
    """Return the successful replies as scoring will see them."""
    return gather_rows(build_rows(successes, streamed))


class Gaps(NamedTuple):
    """The gaps between the chunks of some replies."""

    timed_ns: dict[int, NDArray[np.int64]]  # by how many gaps each of them stands for
    untimed: int


def find_gaps(replies: Sequence[Reply], successes: Successes) -> Gaps:
    """Return the gaps between the chunks of these replies. A buffer's gaps are not the engine's."""
    return join_gaps(list(compress(replies, (~successes.is_buffered).tolist())))


def join_gaps(replies: Sequence[Reply]) -> Gaps:
    """Return the gaps between the chunks of each of these replies, after any summary."""
    runs: defaultdict[int, list[memoryview]] = defaultdict(list)  # by weight; a run has the stamps at both its ends
    for reply in replies:
        stamps_ns, weight = memoryview(reply.chunk_ns).cast("q")[reply.summary_chunks :], 1
        for change in reply.gap_weights:
            place = max(bisect_right(stamps_ns, change.from_ns) - 1, 0)
            runs[weight].append(stamps_ns[: place + 1])
            stamps_ns, weight = stamps_ns[place:], change.weight
        runs[weight].append(stamps_ns)
    untimed = sum([len(run[1:]) for run in runs.pop(0, [])])
    return Gaps({weight: _subtract_neighbours(each) for weight, each in runs.items()}, untimed)


def _subtract_neighbours(runs: Sequence[memoryview]) -> NDArray[np.int64]:
    later_ns = np.frombuffer(b"".join([run[1:] for run in runs]), np.int64)
    earlier_ns = np.frombuffer(b"".join([run[:-1] for run in runs]), np.int64)
    return np.asarray(np.maximum(later_ns - earlier_ns, 0))


def join_stamps_ns(replies: Sequence[Reply]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the arrivals of all these replies' chunks in one array, and how many chunks each reply has."""
    stamps = [reply.chunk_ns for reply in replies]
    return np.frombuffer(b"".join(stamps), np.int64), np.array(list(map(len, stamps)), np.int64) // _STAMP_BYTES


def to_us(nanoseconds: int) -> int:
    """Round to microseconds. A negative time, which only a change of the clock can cause, becomes 0."""
    return max(nanoseconds + 500, 0) // 1000


def _to_us(nanoseconds: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.maximum(nanoseconds + 500, 0) // 1000


def _describe_streams(replies: Sequence[Reply], streamed: bool) -> dict[str, Any]:
    """Return the columns of what was seen of the streams. A reply without one has the values that say nothing."""
    places = [place for place, reply in enumerate(replies) if not reply.error] if streamed else []
    streams = [replies[place] for place in places]
    stamps_ns, chunks = join_stamps_ns(streams)
    counts = [(each.sent_ns, each.summary_chunks, each.hidden_tokens, each.output_tokens or 0) for each in streams]
    sent_ns, summary_chunks, hidden, output_tokens = np.array(counts, np.int64).reshape(-1, 4).T
    ends = np.cumsum(chunks)
    starts, tokens = ends - chunks, output_tokens - hidden
    firsts = starts + summary_chunks
    joined = np.zeros((len(streams), 2), np.int64)
    for at in np.flatnonzero(~are_plainly_apart(stamps_ns, firsts, ends - 1, tokens)).tolist():
        reply, timed_ns = streams[at], stamps_ns[firsts[at] : ends[at]]
        gaps_ns = timed_ns[1:] - timed_ns[:-1]
        joined[at] = count_joined_tokens(reply.ttft_ns, gaps_ns, int(tokens[at]), reply.first_chunk_share)
    columns = np.zeros((4, len(replies)), np.int64)
    columns[:, places] = hidden, _to_us(stamps_ns[firsts] - stamps_ns[starts]), *joined.T
    ttfts_us: list[int | None] = [None] * len(replies)
    for place, reply, ttft_us in zip(places, streams, _to_us(stamps_ns[starts] - sent_ns).tolist(), strict=True):
        if not reply.is_withheld:
            ttfts_us[place] = ttft_us
    names = ("hidden_tokens", "summary_us", "joined_tokens", "early_tokens")
    return {"ttft_us": ttfts_us, **dict(zip(names, columns.tolist(), strict=True))}


def _count_extra_input(reply: Reply) -> int | None:
    # A later turn also holds the earlier answers, whose length in the template is not known.
    if reply.turn or not reply.least_input_tokens or reply.input_tokens is None:
        return None
    return reply.input_tokens - reply.least_input_tokens


def _count_extra_output(reply: Reply) -> int | None:
    asked = reply.forced_tokens or reply.max_tokens
    if not asked or reply.output_tokens is None or (reply.output_tokens < asked and not reply.forced_tokens):
        return None
    return reply.output_tokens - asked
