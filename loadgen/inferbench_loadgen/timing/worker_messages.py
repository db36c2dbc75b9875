"""Defines the messages between the load generator and its worker processes, and how they are framed on a socket."""

import struct
from collections.abc import Sequence
from typing import Literal

import msgspec

from inferbench_loadgen.apis.codec import ToolCall

# Warm-up and cool-down requests hold the load steady around the window. Only measured ones are counted.
Stage = Literal["warm-up", "measured", "cool-down"]

_LENGTH = struct.Struct("!I")
_STAMP = struct.Struct("q")


class Address(msgspec.Struct, frozen=True):
    """One of the IP addresses that take the load."""

    host: str
    port: int
    tls_name: str | None = None


class Route(msgspec.Struct, frozen=True, kw_only=True):
    """Says how the requests of one class are sent and read. A scenario with no mix has one class."""

    heads: Sequence[bytes] = (b"",)  # for each address, the start of a request, up to the value of Content-Length
    session_header: bytes = b""  # the name of the header that carries a conversation's id
    api: str = "chat"  # the name of the codec that reads the replies
    streamed: bool = True
    keeps_answers: bool = False
    think_ns: int = 0
    timeout_ns: int
    # In a search, a request is overdue once it has waited longer than this for its first token or for its end.
    ttft_limit_ns: int = 0
    e2e_limit_ns: int = 0

    def is_overdue(self, waited_ns: int, awaits_first_token: bool) -> bool:
        return (awaits_first_token and 0 < self.ttft_limit_ns < waited_ns) or 0 < self.e2e_limit_ns < waited_ns


class WorkerConfig(msgspec.Struct, frozen=True, kw_only=True):
    """Tells one worker where to send its share of a point's load, and how to pace it."""

    addresses: Sequence[Address] = (Address("", 0),)  # pacing needs only their number
    ca_file: str | None = None
    routes: list[Route]  # in the order of the scenario's classes
    first_due_ns: list[int] | None = None  # each client's delay after the start; None in an open loop
    max_in_flight: int | None = None
    rate: float = 0  # approximate, and only used to size the pool of connections of an open loop
    mean_turns: float = 1  # of a conversation; only used to decide how many to read ahead
    duration_ns: int | None = None  # None means until the requests run out
    warmup_ns: int = 0
    max_error_rate: float


class Turn(msgspec.Struct, array_like=True, gc=False):
    """One encoded request. Its body is the conversation so far, then `opening`, then `closing`."""

    opening: bytes
    closing: bytes
    forced_tokens: int = 0  # the reply's length, if the engine is told not to stop earlier
    least_input_tokens: int = 0  # the known length of the user's messages so far
    max_tokens: int = 0  # the limit on the reply's length, if it is known
    class_index: int = 0  # the place of its route among the worker's
    after: list[int] | None = None  # the earlier turns that must end first; None means the one before
    pause_ns: int | None = None  # the wait after those, or after the conversation's start; None means the think time
    has_history: bool = False  # the opening is the whole recorded history, so nothing is put before it
    # A recorded history repeats an earlier one, so `opening` leaves out the bytes that it shares with that turn's.
    shared_turn: int = 0
    shared_bytes: int = 0
    tool_results: Sequence[str] = ()  # they answer the tool calls of the turn that this one continues
    inputs: int = 0  # the texts to embed, or the documents to rank
    cacheable_tokens: int | None = None  # the input tokens that an ideal prefix cache would hit
    is_model_replaced: bool = False  # the server does not serve the recorded model, so the spec's is asked for
    is_other_model: bool = False  # it asks for a model that may count tokens in another way than the spec's


class Conversation(msgspec.Struct, array_like=True, gc=False):
    """The requests that one client sends, one after another unless its turns say otherwise."""

    index: int  # its place among the point's conversations; negative among the warm-up's
    due_ns: int  # in an open loop, from the start of the warm-up or of the window
    turns: list[Turn]
    session_id: bytes = b""  # only if a route has a header for it
    is_cut: bool = False  # its last turns were left out, as the point had its number of requests
    address: int = 0  # the place among the worker's addresses of the one that gets all its turns


class Order(msgspec.Struct):
    """Tells a worker to start at this time or, if there is no time, to stop."""

    start_ns: int | None = None


class GapWeight(msgspec.Struct, array_like=True, gc=False):
    """Says that each gap which begins at this time or later stands for so many. With a weight of 0, it is not timed."""

    from_ns: int
    weight: int


class MergedRead(msgspec.Struct, array_like=True, gc=False):
    """A late read of several chunks, which all got the last one's timestamp."""

    span_ns: int  # from the chunk before them to that timestamp, or 0 if they are the reply's first
    uncertainty_ns: int  # how much earlier they may have arrived
    chunks: int
    weight: int = 1  # of their gaps


class Reply(msgspec.Struct, array_like=True, gc=False):
    """The outcome of one request. Its times are on the wall clock, as the kernel's timestamps are."""

    stage: Stage
    sent_ns: int
    end_ns: int
    chunk_ns: bytes = b""  # the arrival of each output chunk, as int64; an unstreamed reply is one chunk
    input_tokens: int | None = None
    output_tokens: int | None = None
    answer: str = ""  # only if it is to be checked, carried into the next turn, or counted
    other_output: str = ""  # reasoning and tool calls, only if the server reported no usage
    error: str | None = None
    message: str = ""
    ttft_uncertainty_ns: int = 0  # how much earlier the first token may have arrived, if it was read late
    late_chunks: int = 0  # chunks that were read too late to have a timestamp of their own
    queue_ns: int = 0  # in an open loop, from due until sent
    send_lag_ns: int = 0  # how long the request waited for the worker itself
    resent: bool = False
    conversation: int = 0
    turn: int = 0
    wrong: bool = False  # the answer failed its check
    marked: bool = False  # the prompt was given a unique prefix, to keep it out of the prefix cache
    forced_tokens: int = 0
    least_input_tokens: int = 0
    max_tokens: int = 0
    hidden_tokens: int = 0  # output tokens that the server left out of the stream, or only summarized
    summary_chunks: int = 0  # the chunks of such a summary, which come before the answer
    first_chunk_share: float = 0  # the share of the text that was in the first chunk, both without the summary
    is_withheld: bool = False  # the server counted tokens and sent none, so the only chunk stands for the finish
    is_recounted: bool = False  # the server gave no count of the tokens, in or out, so they were counted here
    class_index: int = 0  # the place of the request's class among the scenario's classes
    inputs: int = 0  # the texts to embed, or the documents to rank
    tool_calls: Sequence[ToolCall] = ()  # only if the answer is kept
    cached_tokens: int | None = None  # the input tokens that the server says it found in its prefix cache
    cacheable_tokens: int | None = None  # those that an ideal prefix cache would have found
    is_model_replaced: bool = False  # the server does not serve the recorded model, so the spec's was asked for
    is_other_model: bool = False  # it asked for a model that may count tokens in another way than the spec's
    # A session is a conversation of several turns. Its first request is turn 0. The next four are unset outside one.
    session_turns: int = 0
    session_start_ns: int = 0  # when its first request was due or, in a closed loop, sent
    ends_session: bool = False  # this is the last of its replies, whether all its turns were sent or not
    is_session_whole: bool = False  # it ends here, and every turn that the workload gave it has succeeded
    address: int = 0  # as its conversation's
    e2e_uncertainty_ns: int = 0  # how much earlier it may have finished, if the finish was read late and not alone
    trailer_ns: int = 0  # from the finish to the end of the response, if they were read apart
    merged_reads: Sequence[MergedRead] = ()
    # Gaps have a weight of 1 until the first of these. Where the weight is 0, `chunk_ns` may be interpolated.
    gap_weights: Sequence[GapWeight] = ()

    @property
    def chunks(self) -> int:
        return len(self.chunk_ns) // _STAMP.size

    @property
    def ttft_ns(self) -> int:
        return int(_STAMP.unpack_from(self.chunk_ns)[0]) - self.sent_ns


class Window(msgspec.Struct):
    """The span of time in which the measured requests are due."""

    start_ns: int | None = None
    end_ns: int | None = None  # None if the window lasts until the last request ends


class Ending(msgspec.Struct):
    """What a worker says about the whole point in its last report."""

    stopped_early: bool = False
    kernel_stamps: bool = True
    clock_step_ns: int = 0
    is_hopeless: bool = False  # the point could no longer meet the SLO of its search


class WorkerReport(msgspec.Struct):
    """What happened in a worker since its last report."""

    replies: list[Reply]
    window: Window
    in_flight: int = 0
    stopping: bool = False
    armed: bool = False  # the worker is ready, and waits for the order to start
    ending: Ending | None = None
    overdue_by_class: list[int] = []  # the measured requests in flight that have already missed their class's SLO
    undecoded: int = 0  # the requests that have ended, and whose replies will be in a later report


def frame(message: object) -> bytes:
    """Encode a message, with its length in front."""
    payload = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(payload)) + payload


def take_frames(buffer: bytearray) -> list[bytearray]:
    """Remove the complete frames from the start of the buffer, and return their payloads."""
    frames, start = [], 0
    while (body := start + _LENGTH.size) <= len(buffer):
        end = body + _LENGTH.unpack_from(buffer, start)[0]
        if end > len(buffer):
            break
        frames.append(buffer[body:end])
        start = end
    del buffer[:start]
    return frames
