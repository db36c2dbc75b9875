"""Decides when each request is sent, and when a point is over. It is given the time, and reads no clock."""

import heapq
import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from inferbench_loadgen.timing.balancing import BalancedSupply, Supply
from inferbench_loadgen.timing.sessions import PlannedRequest, Session
from inferbench_loadgen.timing.worker_messages import Conversation, Reply, Stage, Window, WorkerConfig

NEVER_NS = 1 << 63
MIN_REQUESTS_TO_STOP = 50
WARMUP_FAILURE_PAUSE_NS = 100_000_000
# A few failures of a cold engine are what a warm-up is for, so a strict `max_error_rate` alone does not end it.
MIN_WARMUP_ERROR_RATE = 0.5
CLIENT_FAILED = "ClientFailed"  # the kind of a failure that is the load generator's own


class Pacer:
    """The base of the closed and the open loop. It tracks the stages, later turns, and the limit on errors."""

    def __init__(self, config: WorkerConfig, start_ns: int, warmup: Supply, measured: Supply) -> None:
        self.stopped_early = False
        self.in_flight: dict[Stage, int] = {"warm-up": 0, "measured": 0, "cool-down": 0}
        self._config, self._warmup, self._measured = config, warmup, measured
        self._start_ns, self._warm_ns = start_ns, start_ns + config.warmup_ns
        self._end_ns = NEVER_NS if config.duration_ns is None else self._warm_ns + config.duration_ns
        self._waiting: list[
            tuple[int, int, PlannedRequest | None]
        ] = []  # later turns, and free clients of a closed loop
        self._order = itertools.count()
        self._ended = self._failed = 0  # measured requests only
        self._warmup_ended = self._warmup_failed = 0
        self._is_warmup_stopped = False

    @property
    def window(self) -> Window:
        return Window(self._warm_ns, None if self._config.duration_ns is None else self._end_ns)

    def next_due_ns(self) -> int:
        return self._waiting[0][0] if self._waiting else NEVER_NS

    def begin_next(self, now_ns: int) -> PlannedRequest | None:
        """Return a request that is due and count it as in flight, or return None if none may be sent now."""
        raise NotImplementedError

    def give_up_unsent(self, now_ns: int) -> Iterator[Reply]:
        """Yield a failed reply for each request that was due and will never be sent."""
        return iter(())

    def release(self, request: PlannedRequest, free_ns: int) -> bool:
        """Let the next request go before `end` has this one's outcome. Return False if that would not work or help."""
        return False

    def end(self, request: PlannedRequest, reply: Reply, free_ns: int) -> None:
        """Record that a request has ended. Schedule the turns of its conversation that waited for it."""
        self.in_flight[request.stage] -= 1
        self._count(request, reply, free_ns)

    def stop(self, now_ns: int) -> None:
        """Stop sending. The requests in flight still run to their end."""
        if not self.stopped_early and self._has_more_to_measure(now_ns):
            self.stopped_early, self._end_ns = True, min(self._end_ns, now_ns)

    def is_over(self, now_ns: int) -> bool:
        """Check that nothing is left to send or in flight, so that the engine is idle when the next point starts."""
        return not any(self.in_flight.values()) and (self.stopped_early or not self._has_more_to_measure(now_ns))

    def _has_more_to_measure(self, now_ns: int) -> bool:
        if self._config.duration_ns is not None:
            return now_ns < self._end_ns
        return not self._measured.exhausted or any(request for _, _, request in self._waiting)

    def _stage(self, at_ns: int) -> Stage | None:
        """Return the stage of a request that is sent at this time, or None if no more are to be sent."""
        if self.stopped_early:
            return None
        if at_ns < self._end_ns:
            return "warm-up" if at_ns < self._warm_ns else "measured"
        # Without this load, the last measured requests would finish on an emptier engine.
        unfinished = self.in_flight["warm-up"] or self.in_flight["measured"]
        return "cool-down" if unfinished and self._config.duration_ns else None

    def _wait(self, due_ns: int, request: PlannedRequest | None) -> None:
        if self._is_warmup_stopped and due_ns < self._warm_ns:
            due_ns = self._warm_ns
            if request:
                request.due_ns = due_ns
        heapq.heappush(self._waiting, (due_ns, next(self._order), request))

    def _open_conversation(self, conversation: Conversation, start_ns: int) -> PlannedRequest:
        """Return a conversation's first request, and schedule any other that does not wait for it."""
        routes = self._config.routes
        request = PlannedRequest(conversation, routes[conversation.turns[0].class_index], start_ns)
        if len(conversation.turns) > 1:
            request.session = Session(conversation, routes, start_ns)
            for later in request.session.plan_independent_turns():
                self._wait(later.due_ns, later)
        return request

    def _begin(self, request: PlannedRequest, stage: Stage, lag_ns: int) -> PlannedRequest:
        request.stage, request.lag_ns = stage, lag_ns
        self.in_flight[stage] += 1
        return request

    def _count(self, request: PlannedRequest, reply: Reply, now_ns: int) -> None:
        reply.conversation, reply.turn, reply.send_lag_ns = request.conversation.index, request.turn, request.lag_ns
        turn = request.conversation.turns[request.turn]
        reply.forced_tokens, reply.least_input_tokens = turn.forced_tokens, turn.least_input_tokens
        reply.max_tokens, reply.class_index, reply.inputs = turn.max_tokens, turn.class_index, turn.inputs
        reply.cacheable_tokens, reply.is_model_replaced = turn.cacheable_tokens, turn.is_model_replaced
        reply.is_other_model, reply.address = turn.is_other_model, request.conversation.address
        if request.session:
            for later in request.session.end(request, reply, now_ns):
                self._wait(later.due_ns, later)
        if reply.error == CLIENT_FAILED:
            self.stop(now_ns)
        elif request.stage == "warm-up":
            self._count_warmup(reply, now_ns)
        elif request.stage == "measured":
            self._ended += 1
            self._failed += bool(reply.error)
            # Failures tend to end sooner than successes, so the requests in flight count too.
            begun = self._ended + self.in_flight["measured"]
            if self._ended >= MIN_REQUESTS_TO_STOP and self._failed > self._config.max_error_rate * begun:
                self.stop(now_ns)

    def _count_warmup(self, reply: Reply, now_ns: int) -> None:
        """Stop the warm-up once most of its requests have failed. The window still opens at its planned time."""
        if self._is_warmup_stopped or reply.error == "NeverSent":
            return
        self._warmup_ended += 1
        self._warmup_failed += bool(reply.error)
        allowed = max(self._config.max_error_rate, MIN_WARMUP_ERROR_RATE)
        begun = self._warmup_ended + self.in_flight["warm-up"]
        if self._warmup_failed < MIN_REQUESTS_TO_STOP or self._warmup_failed <= allowed * begun:
            return
        self._is_warmup_stopped = True
        waiting, self._waiting = self._waiting, []
        for due_ns, _, request in waiting:
            self._wait(due_ns, request)
        if self._config.duration_ns == 0:  # a separate warm-up has no window to wait for
            self.stop(now_ns)


def create_pacer(config: WorkerConfig, start_ns: int, warmup: Supply, measured: Supply) -> Pacer:
    return (ClosedLoop if config.first_due_ns else OpenLoop)(config, start_ns, warmup, measured)


def split_warmup(config: WorkerConfig) -> tuple[WorkerConfig | None, WorkerConfig]:
    """Return the config of a separate warm-up, if one is needed, and that of the measured part.

    A point with a number of requests instead of a duration finishes its warm-up before its first measured request
    leaves.
    """
    if config.duration_ns is not None or not config.warmup_ns:
        return None, config
    all_at_once = config.first_due_ns and [0] * len(config.first_due_ns)
    return replace(config, duration_ns=0), replace(config, warmup_ns=0, first_due_ns=all_at_once)


class ClosedLoop(Pacer):
    """Paces a fixed number of clients, each of which begins a conversation when its last one has ended."""

    def __init__(self, config: WorkerConfig, start_ns: int, warmup: Supply, measured: Supply) -> None:
        self._open_by_address = [0] * len(config.addresses)
        self._last_send_ns = 0
        warmup, measured = (BalancedSupply(each, self._open_by_address) for each in (warmup, measured))
        super().__init__(config, start_ns, warmup, measured)
        for offset_ns in config.first_due_ns or ():
            self._wait(start_ns + offset_ns, None)

    def begin_next(self, now_ns: int) -> PlannedRequest | None:
        while self.next_due_ns() <= now_ns and (stage := self._stage(now_ns)):
            due_ns, _, request = self._waiting[0]
            supply = self._warmup if stage == "warm-up" else self._measured
            if not (request or supply.peek() or supply.exhausted):
                return None
            heapq.heappop(self._waiting)
            if not request and supply.peek():
                request = self._open_conversation(supply.pop(), now_ns)
                request.due_ns = due_ns
            if request:
                self._last_send_ns = now_ns
                # The first requests are all due at once, so their waiting in line does not count as lag.
                return self._begin(request, stage, now_ns - due_ns if due_ns > self._warm_ns else 0)
        return None

    def release(self, request: PlannedRequest, free_ns: int) -> bool:
        if request.session:  # its next turn may need the answer
            return False
        request.is_released = True
        self._free_client(request, free_ns)
        return True

    def end(self, request: PlannedRequest, reply: Reply, free_ns: int) -> None:
        # A failure that becomes known late must not end the window before requests that have left since.
        super().end(request, reply, max(free_ns, self._last_send_ns) if request.is_released else free_ns)
        if not request.is_released and (not request.session or reply.ends_session):
            pause_ns = WARMUP_FAILURE_PAUSE_NS if reply.error and request.stage != "measured" else 0
            self._free_client(request, free_ns + pause_ns)

    def _free_client(self, request: PlannedRequest, due_ns: int) -> None:
        self._open_by_address[request.conversation.address] -= 1
        self._wait(due_ns, None)


class OpenLoop(Pacer):
    """Begins conversations on a fixed schedule, however slowly the earlier ones are answered."""

    def __init__(self, config: WorkerConfig, start_ns: int, warmup: Supply, measured: Supply) -> None:
        super().__init__(config, start_ns, warmup, measured)
        self._room_since_ns = 0  # when it last fell below the limit of requests in flight
        self._longest_timeout_ns = max(route.timeout_ns for route in config.routes)
        self._given_up: list[Reply] = []

    def next_due_ns(self) -> int:
        return min(super().next_due_ns(), self._next_arrival()[0])

    def begin_next(self, now_ns: int) -> PlannedRequest | None:
        while (due_ns := self.next_due_ns()) <= now_ns and not self._is_full() and (stage := self._stage(due_ns)):
            request = self._take()
            # A class with a shorter timeout can run out of it further back in line than `give_up_unsent` looks.
            if due_ns < self._end_ns and request.route.timeout_ns < min(now_ns - due_ns, self._longest_timeout_ns):
                self._given_up.append(self._give_up(request, now_ns))
            else:
                return self._begin(request, stage, now_ns - max(due_ns, self._room_since_ns))
        return None

    def end(self, request: PlannedRequest, reply: Reply, free_ns: int) -> None:
        if self._is_full():
            self._room_since_ns = free_ns
        reply.queue_ns = reply.sent_ns - request.due_ns
        super().end(request, reply, free_ns)

    def give_up_unsent(self, now_ns: int) -> Iterator[Reply]:
        given_up, self._given_up = self._given_up, []
        yield from given_up
        while (due_ns := self.next_due_ns()) < self._end_ns:
            if not self.stopped_early and due_ns + self._longest_timeout_ns > now_ns:
                return
            yield self._give_up(self._take(), now_ns)

    def is_over(self, now_ns: int) -> bool:
        return not self._given_up and super().is_over(now_ns)

    def _give_up(self, request: PlannedRequest, now_ns: int) -> Reply:
        request.stage = "warm-up" if request.due_ns < self._warm_ns else "measured"
        cause = "the point was stopped" if self.stopped_early else "it waited for all of request.timeout"
        reply = Reply(request.stage, now_ns, now_ns, error="NeverSent", message=cause, queue_ns=now_ns - request.due_ns)
        self._count(request, reply, now_ns)
        return reply

    def _has_more_to_measure(self, now_ns: int) -> bool:
        supply = self._next_arrival()[1]
        unbuilt = not (supply.peek() or supply.exhausted)
        return super()._has_more_to_measure(now_ns) or unbuilt or self.next_due_ns() < self._end_ns

    def _is_full(self) -> bool:
        return sum(self.in_flight.values()) == self._config.max_in_flight

    def _next_arrival(self) -> tuple[int, Supply]:
        supply, origin_ns = (
            (self._warmup, self._start_ns)
            if self._config.warmup_ns and not (self._is_warmup_stopped or self._warmup.exhausted)
            else (self._measured, self._warm_ns)
        )
        conversation = supply.peek()
        return origin_ns + conversation.due_ns if conversation else NEVER_NS, supply

    def _take(self) -> PlannedRequest:
        arrival_ns, supply = self._next_arrival()
        if arrival_ns < super().next_due_ns():
            return self._open_conversation(supply.pop(), arrival_ns)
        request = heapq.heappop(self._waiting)[2]
        assert request
        return request
