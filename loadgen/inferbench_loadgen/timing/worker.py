"""The process that sends one share of a point's load. It receives ready-made requests, and sends back raw replies.

It is a process of its own because a thread that scrapes metrics or counts tokens would hold the interpreter's lock
while a request is due.
"""

import contextlib
import gc
import resource
import socket
import sys
import time
from collections import deque
from typing import Generic, TypeVar

import msgspec

from inferbench_loadgen.timing.clients import Clients
from inferbench_loadgen.timing.pacing import NEVER_NS, Pacer, create_pacer, split_warmup
from inferbench_loadgen.timing.worker_messages import (
    Conversation,
    Ending,
    Order,
    Window,
    WorkerConfig,
    WorkerReport,
    frame,
    take_frames,
)

TOP_UP_EVERY_NS = 5_000_000
REPORT_EVERY_NS = 50_000_000
MAX_REPORT_DELAY_NS = 400_000_000
CLOCK_STEP_NS = 1_000_000
SPARE_FILES = 64
WANTED_FILES = 1 << 20
MIN_REQUESTS_AHEAD = 256
MIN_CONVERSATIONS_AHEAD = 8
READ_AHEAD_BYTES = 32 << 20
# Large requests are read a part at a time, between the steps of the timing loop, so that they delay nothing for long.
READ_BYTES = 1 << 16
READS_PER_TOP_UP = 4

Message = TypeVar("Message")


class Inbox(Generic[Message]):
    """Reads messages from the parent ahead of need: up to `wanted` of them if they are small, and at least `needed`."""

    def __init__(self, source: socket.socket, kind: type[Message], needed: int = 1, wanted: int = 1) -> None:
        self._source, self._needed, self._wanted = source, needed, wanted
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._buffer = bytearray()
        self._frames: deque[bytearray] = deque()
        self._bytes = 0
        self._next: Message | None = None
        self._ended = False
        while source.getblocking() and self._has_room():
            self.top_up()
        source.setblocking(False)

    @property
    def is_behind(self) -> bool:
        """Return whether there is room for a message of which only a part has been read."""
        return bool(self._buffer) and self._has_room()

    @property
    def exhausted(self) -> bool:
        return self.peek() is None and self._ended

    def peek(self) -> Message | None:
        if self._next is None:
            if not self._frames:
                self.top_up()
            if self._frames:
                self._bytes -= len(self._frames[0])
                self._next = self._decode(self._frames.popleft())
        return self._next

    def pop(self) -> Message:
        message, self._next = self.peek(), None
        assert message is not None
        return message

    def top_up(self) -> None:
        """Read some of what the socket has, unless enough messages are waiting."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(READS_PER_TOP_UP):
                if not self._has_room():
                    return
                data = self._source.recv(READ_BYTES)
                self._ended = not data
                self._buffer += data
                for payload in take_frames(self._buffer):
                    self._frames.append(payload)
                    self._bytes += len(payload)

    def _has_room(self) -> bool:
        most = self._wanted if self._bytes < READ_AHEAD_BYTES else self._needed
        return not self._ended and len(self._frames) < most


def wall_clock_offset_ns() -> int:
    """Return the wall clock's offset from the monotonic clock, which changes only if the wall clock is set.

    It uses the quickest of three readings, since that one is the least likely to have been interrupted.
    """
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(3)]
    before_ns, wall_ns, _ = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall_ns - before_ns


class Worker:
    """Runs the timing loop for one point, and exchanges messages with the parent over three sockets."""

    def __init__(self, parent: socket.socket, warmup: socket.socket, measured: socket.socket) -> None:
        self._parent, self._outbox = parent, bytearray()
        self._config = Inbox(parent, WorkerConfig).pop()
        clients = len(self._config.first_due_ns or [0])
        raise_file_limit()
        requests_ahead = max(self._config.rate, MIN_REQUESTS_AHEAD)
        wanted = max(2 * clients, round(requests_ahead / self._config.mean_turns), MIN_CONVERSATIONS_AHEAD)
        self._supplies = [Inbox(source, Conversation, clients, wanted) for source in (warmup, measured)]
        self._orders = Inbox(parent, Order)
        self._clients = Clients(self._config, self._create_pacer(self._config, NEVER_NS))
        self._offset_ns, self._clock_step_ns = wall_clock_offset_ns(), 0

    def run(self) -> None:
        """Connect, report that it is ready, wait for the order to start, and then send the load."""
        clients, (warmup, config) = self._clients, split_warmup(self._config)
        clients.pre_open()
        if warmup:
            self._run_until_over(self._create_pacer(warmup, time.time_ns()), Window())
            clients.pacer = self._create_pacer(config, NEVER_NS)
            clients.pre_open()
        self._report(WorkerReport([], Window(), armed=True))
        while not self._orders.peek():
            if self._orders.exhausted:
                return
            self._flush()
            clients.step()  # a server may close idle connections meanwhile
        pacer = self._create_pacer(config, self._orders.pop().start_ns or 0)
        self._run_until_over(pacer)
        ending = Ending(pacer.stopped_early, clients.stamp_balance >= 0, self._clock_step_ns)
        self._report(WorkerReport([], pacer.window, ending=ending))
        self._parent.setblocking(True)
        self._parent.sendall(self._outbox)

    def _create_pacer(self, config: WorkerConfig, start_ns: int) -> Pacer:
        return create_pacer(config, start_ns, *self._supplies)

    def _run_until_over(self, pacer: Pacer, window: Window | None = None) -> None:
        """Step the timing loop until the pacer is done, and report to the parent at intervals."""
        clients, over = self._clients, False
        clients.pacer = pacer
        while not over:
            self._step_until(time.monotonic_ns() + REPORT_EVERY_NS)
            latest_ns = time.monotonic_ns() + MAX_REPORT_DELAY_NS
            while clients.is_in_burst and time.monotonic_ns() < latest_ns:  # a report would delay the burst's sends
                self._step_until(time.monotonic_ns() + TOP_UP_EVERY_NS)
            now_ns = time.time_ns()
            if (step_ns := abs(wall_clock_offset_ns() - self._offset_ns)) > CLOCK_STEP_NS:
                self._clock_step_ns = max(self._clock_step_ns, step_ns)
            if self._clock_step_ns or self._orders.peek():  # a further order can only be to stop
                pacer.stop(now_ns)
            clients.do_housekeeping(now_ns)
            over = pacer.is_over(now_ns)
            replies, clients.replies = clients.replies, []
            report = WorkerReport(
                replies,
                window or pacer.window,
                in_flight=sum(pacer.in_flight.values()) - clients.undecoded,
                stopping=pacer.stopped_early and not window,  # the end of a separate warm-up is not that of the point
                overdue_by_class=clients.count_overdue(now_ns),
                undecoded=clients.undecoded,
            )
            self._report(report)

    def _step_until(self, end_ns: int) -> None:
        """Step the timing loop, and read further requests at intervals. The time is on the monotonic clock."""
        step, supplies = self._clients.step, self._supplies
        while (now_ns := time.monotonic_ns()) < end_ns:
            # A socket holds only a part of a large request, so the parent waits until that part has been read.
            top_up_ns = now_ns if any(supply.is_behind for supply in supplies) else now_ns + TOP_UP_EVERY_NS
            step()
            while time.monotonic_ns() < top_up_ns:
                step()
            for supply in supplies:
                supply.top_up()

    def _report(self, report: WorkerReport) -> None:
        self._outbox += frame(report)
        self._flush()

    def _flush(self) -> None:
        with contextlib.suppress(BlockingIOError):
            del self._outbox[: self._parent.send(self._outbox)]  # this also ends the worker if its parent is gone


def raise_file_limit() -> None:
    """Raise this process's limit on open files as far as the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, WANTED_FILES)
    while soft != resource.RLIM_INFINITY and most > soft:
        try:
            return resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))
        except (ValueError, OSError):  # macOS has a lower limit than the one it reports
            most //= 2
    return None


if __name__ == "__main__":
    gc.disable()  # a collection would stall every stream, and the loop leaves no cycles behind
    Worker(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:])).run()
