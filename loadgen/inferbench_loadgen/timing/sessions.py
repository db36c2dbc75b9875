"""Follows a conversation of several turns, and says which turns may go once a request has ended. It reads no clock.

A turn waits for the earlier turns that it names, and then for its pause. So sub-agents run side by side, and a turn
that names the last of each joins them.

A turn either continues an earlier one, whose live answer it carries, or has a recorded history of its own. If a request
fails, the turns that needed its answer are not sent, and neither are those that wait for them. Recorded turns go on, so
that failures do not lighten the load of a replay.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from inferbench_loadgen.apis import CODECS
from inferbench_loadgen.timing.worker_messages import Conversation, Reply, Route, Stage, Turn


@dataclass(slots=True)
class PlannedRequest:
    """One turn of a conversation, with the time at which it is due."""

    conversation: Conversation
    route: Route
    due_ns: int
    turn: int = 0
    history: bytes = b""
    session: "Session | None" = None
    stage: Stage = "warm-up"
    lag_ns: int = 0
    is_released: bool = False  # its client has gone on, without waiting for its outcome

    @property
    def pieces(self) -> list[bytes | memoryview]:
        """Return the body in pieces, as it can be too large to copy more than once."""
        turns = self.conversation.turns
        return [self.history, *_gather_opening(turns, self.turn), turns[self.turn].closing]

    @property
    def body(self) -> bytes:
        return b"".join(self.pieces)

    @property
    def has_next_turn(self) -> bool:
        """Return whether a later turn carries this one's answer."""
        return bool(self.session and self.session.is_continued(self.turn))

    def encode(self) -> list[bytes | memoryview]:
        """Return the pieces of the whole HTTP request."""
        route, pieces = self.route, self.pieces
        session_line = route.session_header and b"%b: %b\r\n" % (route.session_header, self.conversation.session_id)
        head = route.heads[self.conversation.address]
        return [b"%b%d\r\n%b\r\n" % (head, sum(map(len, pieces)), session_line), *pieces]


def _gather_opening(turns: list[Turn], number: int) -> list[bytes | memoryview]:
    """Return a turn's whole opening, with the bytes that it shares with earlier turns put back."""
    turn = turns[number]
    pieces: list[bytes | memoryview] = [turn.opening]
    missing = turn.shared_bytes
    while missing:
        turn = turns[turn.shared_turn]
        if missing > turn.shared_bytes:
            pieces.append(memoryview(turn.opening)[: missing - turn.shared_bytes])
            missing = turn.shared_bytes
    return pieces[::-1]


def find_awaited(number: int, after: Sequence[int] | None) -> Sequence[int]:
    """Return the turns that must end before the turn with this number is sent."""
    if not number:
        return ()
    return (number - 1,) if after is None else after


def find_continued(number: int, after: Sequence[int] | None, has_history: bool) -> int | None:
    """Return the turn whose history and answer come before this one's messages, or None if nothing does."""
    return None if has_history else max(find_awaited(number, after), default=None)


class Session:
    """The state of one conversation that has begun."""

    def __init__(self, conversation: Conversation, routes: list[Route], start_ns: int) -> None:
        self._conversation, self._routes, self._start_ns = conversation, routes, start_ns
        turns = conversation.turns
        self._awaited = [set(find_awaited(number, turn.after)) for number, turn in enumerate(turns)]
        self._continued = [find_continued(number, turn.after, turn.has_history) for number, turn in enumerate(turns)]
        self._followers: list[list[int]] = [[] for _ in turns]
        for number, awaited in enumerate(self._awaited):
            for earlier in awaited:
                self._followers[earlier].append(number)
        self._ready_ns = [start_ns] * len(turns)
        self._histories: dict[int, bytes] = {}  # by the turn that will be sent with it
        self._unfinished = 1  # the requests that wait for their time or are in flight, starting with the first
        self._succeeded = 0

    def plan_independent_turns(self) -> list[PlannedRequest]:
        """Return the later turns that wait for no other, whose pauses count from the start."""
        return [self._plan(number) for number, awaited in enumerate(self._awaited) if number and not awaited]

    def is_continued(self, number: int) -> bool:
        return any(self._continued[follower] == number for follower in self._followers[number])

    def end(self, request: PlannedRequest, reply: Reply, free_ns: int) -> list[PlannedRequest]:
        """Note on the reply where the session stands, and return the turns that waited only for this request."""
        ready = []
        for follower in self._followers[request.turn]:
            if self._continued[follower] == request.turn:
                if reply.error:
                    continue
                self._histories[follower] = self._extend_history(request, reply, follower)
            self._ready_ns[follower] = max(self._ready_ns[follower], free_ns)
            self._awaited[follower].remove(request.turn)
            if not self._awaited[follower]:
                ready.append(self._plan(follower))
        self._unfinished -= 1
        self._succeeded += not reply.error
        reply.session_turns, reply.session_start_ns = len(self._conversation.turns), self._start_ns
        reply.ends_session = not self._unfinished
        reply.is_session_whole = self._succeeded == reply.session_turns and not self._conversation.is_cut
        return ready

    def _plan(self, number: int) -> PlannedRequest:
        turn = self._conversation.turns[number]
        route = self._routes[turn.class_index]
        due_ns = self._ready_ns[number] + (route.think_ns if turn.pause_ns is None else turn.pause_ns)
        self._unfinished += 1
        return PlannedRequest(self._conversation, route, due_ns, number, self._histories.pop(number, b""), self)

    def _extend_history(self, request: PlannedRequest, reply: Reply, follower: int) -> bytes:
        encode_answer = CODECS[request.route.api].encode_answer
        assert encode_answer, "the spec allows several turns only with an API that has conversations"
        answer = encode_answer(reply.answer, reply.tool_calls, self._conversation.turns[follower].tool_results)
        return b"".join([*request.pieces[:-1], answer])
