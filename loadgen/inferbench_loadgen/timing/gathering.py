"""Decides which streams are read chunk by chunk, and lets the kernel gather the chunks of the others.

A read costs ten times as much as decoding its chunk, and only ITL needs the time of every chunk. So a worker that is
short of CPU times the gaps of a random share of its requests, and reads the others rarely. It keeps these rules:

- A request is in the share by a draw of its own, and each gap that is timed stands for `weight` gaps. The weight
  changes only between two gaps, so long gaps are as likely to be timed as short ones.
- Every reply is read chunk by chunk until two of its tokens have arrived apart, and again for its last few. That keeps
  TTFT, TPOT and E2E exact. It needs the reply's length, so only replies that are told to ignore EOS are gathered.
- A mark counts bytes, and chunks differ in size. So a mark assumes the smallest size that the class's chunks have had.
- A reply may still end after fewer chunks than it has tokens: it may fail, or have several tokens in a chunk. Each
  class therefore stops gathering before the point at which its recent replies ended.
- All gathered streams are read on each second of the window and at its end. That finds a reply which ended
  unforeseen, and the reply records how far that could have moved its times. A closed connection is seen at once.

This module has no socket and no clock. `clients` sets the low-water marks that it returns.
"""

import random
from dataclasses import dataclass
from typing import NamedTuple

from inferbench_loadgen.timing.stream import Stream
from inferbench_loadgen.timing.worker_messages import Reply, Window

# A worker is under pressure once it is this busy, and until it would be less busy even if it timed every chunk.
PRESSED_SHARE = 0.6
PRESSED_SPAN_NS = 90_000_000
RELIEVED_SHARE = 0.5
RELIEVED_SPAN_NS = 2_000_000_000  # long enough to hold a whole sweep
READ_COST_NS = 12_000
MIN_READING_SHARE = 0.1  # below this it is busy with something else, such as a burst of sends

MAX_WEIGHT = 16
MIN_TIMED_STREAMS = 32  # of each class, on average
MIN_TOKENS = 12  # a shorter reply would save no read
SWEEP_NS = 1_000_000_000
MAX_MARK_BYTES = 1 << 15  # half of what one read takes, and well within the default receive buffer
# A server without TCP_NODELAY holds chunks back until we acknowledge the earlier ones. The kernel does that at once
# for data that is read, but after 40 ms for data that is not. So the end must be read by chunks for longer than that.
TAIL_NS = 50_000_000
MIN_TAIL_CHUNKS = 2
# Gathering would hide a buffer, so it begins only after a small read that came apart from the first one.
MIN_START_NS = 1_000_000
MAX_START_CHUNKS = 16
MIN_SIZED_CHUNKS = 4  # a gathered read of fewer says little about the size of its class's chunks

REPLIES_PER_SURPRISE = 256  # at most about one reply in so many ends before its class stops gathering
SHORTFALL_MARGIN = 1.5
# Until a class has this many replies, it assumes a shortfall, and takes long texts for chunks of several tokens.
MIN_KNOWN_REPLIES = 16
ASSUMED_SHORTFALL = 0.02
MAX_TOKEN_CHARS = 7
MAX_STEP_CHUNKS = 8  # if more than this arrive at a time, the reply is buffered, which only timing them all can show


@dataclass(slots=True)
class Reading:
    """How one reply of a known length is being read."""

    class_index: int
    tokens: int
    deadline_ns: int
    draw: float  # its gaps are timed as long as this is below 1 / weight
    weight: int = 1
    mark_bytes: int = 1  # the socket is readable once it holds this much
    first_token_ns: int = 0  # the stamp of the first read after which it was known to have a token
    read_ns: int = 0  # when it was last read, if it is being gathered
    chunk_bytes: int = 0  # the mean size of a chunk in the last read


class Work(NamedTuple):
    """What a worker has done up to some time."""

    at_ns: int
    idle_ns: int
    token_reads: int  # the reads of one token each, in the middle of a reply
    saved_reads: int  # the further ones that it would have made without gathering


class Pressure:
    """Tells whether the worker is short of CPU, from how much of its time it spends waiting."""

    def __init__(self) -> None:
        self.is_on = False
        self._before: Work | None = None

    def update(self, work: Work) -> None:
        self._before = self._before or work
        span_ns, idle_ns, token_reads, saved_reads = (now - then for now, then in zip(work, self._before, strict=True))
        if span_ns < (RELIEVED_SPAN_NS if self.is_on else PRESSED_SPAN_NS):
            return
        needed_ns = span_ns - idle_ns + READ_COST_NS * saved_reads
        is_busy = needed_ns > span_ns * (RELIEVED_SHARE if self.is_on else PRESSED_SHARE)
        self.is_on = is_busy and READ_COST_NS * (token_reads + saved_reads) > MIN_READING_SHARE * span_ns
        self._before = work


class Shortfalls:
    """Remembers by what share the chunks of a class's recent replies fell short of their tokens."""

    def __init__(self) -> None:
        self.replies = 0
        self.streams = 0  # how many of the class's replies are under way
        # How many chunks a reply can be trusted to have, as a share of its tokens. It may be negative.
        self.safe_share = 1 - SHORTFALL_MARGIN * ASSUMED_SHORTFALL
        # The replies are counted in rounds, and only the worst shortfalls of the last two are kept.
        self._older: list[float] = []
        self._newer: list[float] = []
        self._in_round = 0

    def add(self, shortfall: float) -> None:
        if self._in_round >= max(self.streams, REPLIES_PER_SURPRISE):
            self._older, self._newer, self._in_round = self._newer, [], 0
        self.replies += 1
        self._in_round += 1
        # Among thousands of streams, one failure must not end the gathering of all the others.
        ignored = self.streams // REPLIES_PER_SURPRISE
        if self.replies > MIN_KNOWN_REPLIES and shortfall <= 0 and self.safe_share == 1:
            return  # this is the usual case, and it changes nothing
        self._newer = sorted([*self._newer, shortfall], reverse=True)[: ignored + 1]
        worst = sorted(self._older + self._newer, reverse=True)[ignored:]
        assumed = ASSUMED_SHORTFALL if self.replies < MIN_KNOWN_REPLIES else 0
        self.safe_share = 1 - SHORTFALL_MARGIN * max([assumed, *worst])


class Gatherer:
    """Chooses the low-water mark of each of a worker's streams."""

    def __init__(self, classes: int, seed: int | None = None) -> None:
        self.pressure = Pressure()
        self.saved_reads = 0
        self._weights = [1] * classes
        self._shortfalls = [Shortfalls() for _ in range(classes)]
        self._least_chunk_bytes = [0] * classes  # the lowest mean size in any gathered read, or 0 before the first
        self._draw = random.Random(seed).random

    def begin(self, class_index: int, forced_tokens: int, deadline_ns: int) -> Reading | None:
        """Return the state of a streamed reply, or None if it must be read chunk by chunk in any case."""
        return Reading(class_index, forced_tokens, deadline_ns, self._draw()) if forced_tokens >= MIN_TOKENS else None

    def update_weights(self, streams_by_class: list[int]) -> bool:
        """Choose each class's weight. Return True if one rose, so that its streams must be planned again."""
        for shortfalls, streams in zip(self._shortfalls, streams_by_class, strict=True):
            shortfalls.streams = streams
        before = self._weights
        self._weights = [
            _choose_weight(streams, weight) if self.pressure.is_on and shortfalls.safe_share > 0 else 1
            for weight, streams, shortfalls in zip(before, streams_by_class, self._shortfalls, strict=True)
        ]
        return any(new > old for new, old in zip(self._weights, before, strict=True))

    def plan(self, reading: Reading, stream: Stream, read_bytes: int, read_chunks: int, now_ns: int) -> int:
        """Return the low-water mark for a stream that has a chunk and was just read.

        It is 0 if the stream is to be read chunk by chunk from now on, and 1 if it is to be planned again after that.
        """
        if reading.mark_bytes > 1 and read_chunks:
            self._count_gathered_read(reading.class_index, read_bytes, read_chunks)
        if stream.is_ending or stream.complete:
            return 0
        if not reading.first_token_ns and stream.has_tokens:
            reading.first_token_ns = stream.chunk_ns[-1]
        if read_chunks:
            reading.weight = weight = max(reading.weight, self._weights[reading.class_index])
            is_timed = reading.draw * weight < 1
            stream.stamps.weigh_gaps(weight if is_timed else 0)
            if is_timed:
                return 0
            reading.chunk_bytes = read_bytes // read_chunks
        if reading.mark_bytes == 1 and not (0 < read_chunks <= MAX_START_CHUNKS and _has_tokens_apart(reading, stream)):
            return 1
        if read_bytes > 1.5 * MAX_MARK_BYTES:  # the socket may hold more than this read took
            return 1
        chunks = self._count_safe_chunks(reading, stream)
        if chunks < 2 or reading.deadline_ns - now_ns < 2 * SWEEP_NS:
            return 0
        # The chunk that began the gathering may be unusually large, as the one that names a tool call is.
        chunk_bytes = min(reading.chunk_bytes, self._least_chunk_bytes[reading.class_index] or reading.chunk_bytes // 2)
        # Later chunks may be smaller still, so a mark leaves out their text, and some more.
        least_bytes = max(chunk_bytes - stream.text_chars // len(stream.chunk_ns), 1)
        return min((chunks - chunks // 32) * least_bytes, MAX_MARK_BYTES)

    def learn(self, reading: Reading, stream: Stream, reply: Reply) -> bool:
        """Note a reply that the server ended. Return True if other streams may now be gathered for too long."""
        if not (chunks := len(stream.chunk_ns)):
            return False
        if stream.stamps.weight and not reply.late_chunks and chunks > MAX_STEP_CHUNKS * len(set(stream.chunk_ns)):
            chunks = 0
        if reply.summary_chunks:  # TPOT starts after these, and only the usage at the end may show that
            chunks = 0
        shortfalls = self._shortfalls[reading.class_index]
        before = shortfalls.safe_share
        shortfalls.add(1 - chunks / reading.tokens)
        # A sweep is costly, and is not needed for a reply that ended within the margin.
        return shortfalls.safe_share < before and chunks < before * reading.tokens

    def _count_gathered_read(self, class_index: int, read_bytes: int, chunks: int) -> None:
        self.saved_reads += chunks - 1
        if chunks >= MIN_SIZED_CHUNKS and not 0 < self._least_chunk_bytes[class_index] <= read_bytes // chunks:
            self._least_chunk_bytes[class_index] = read_bytes // chunks

    def _count_safe_chunks(self, reading: Reading, stream: Stream) -> int:
        """Return how many more chunks can arrive before the end of the reply may be near."""
        shortfalls, chunk_ns = self._shortfalls[reading.class_index], stream.chunk_ns
        arrived = len(chunk_ns)
        if shortfalls.replies < MIN_KNOWN_REPLIES and stream.text_chars > MAX_TOKEN_CHARS * (arrived + 1):
            return 0
        tail = max(TAIL_NS * (arrived - 1) // max(chunk_ns[-1] - chunk_ns[0], 1) + 1, MIN_TAIL_CHUNKS)
        return int(reading.tokens * shortfalls.safe_share) - tail - arrived


def _has_tokens_apart(reading: Reading, stream: Stream) -> bool:
    return 0 < reading.first_token_ns <= stream.chunk_ns[-1] - MIN_START_NS


def _choose_weight(streams: int, weight: int) -> int:
    """Return a power of two. So that it seldom changes, it falls only once half of the timed streams are gone."""
    while weight < MAX_WEIGHT and streams >= 2 * weight * MIN_TIMED_STREAMS:
        weight *= 2
    while weight > 1 and 2 * streams < weight * MIN_TIMED_STREAMS:
        weight //= 2
    return weight


def find_next_sweep_ns(now_ns: int, window: Window) -> int:
    """Return when to read all gathered streams next, so that few tokens can be placed in the wrong second."""
    next_ns = now_ns + SWEEP_NS - (now_ns - (window.start_ns or 0)) % SWEEP_NS
    return window.end_ns if window.end_ns and now_ns < window.end_ns < next_ns else next_ns
