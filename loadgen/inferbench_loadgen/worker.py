"""The process that sends one point's load. Requests come in ready-made and raw replies go out, so it only times.

It is a process of its own because a thread that scrapes or counts would hold the interpreter's lock against it.
"""

import gc
import resource
import socket
import sys
import time
from collections import deque

import msgspec

from inferbench_loadgen.clients import Clients
from inferbench_loadgen.wire import Drive, Ending, Report, frame, take_frames

REPORT_EVERY_NS = 50_000_000
CLOCK_STEP_NS = 1_000_000
SPARE_FILES = 64


class Stock:
    """Requests built by the parent, read ahead so that every client could take one at once."""

    def __init__(self, source: socket.socket, wanted: int) -> None:
        self._source, self._wanted = source, wanted
        self._buffer = bytearray()
        self._requests: deque[bytes] = deque()
        self.top_up()
        source.setblocking(False)

    def take(self) -> bytes | None:
        if not self._requests:
            self.top_up()
        return self._requests.popleft() if self._requests else None

    def top_up(self) -> None:
        try:
            while len(self._requests) < self._wanted and (data := self._source.recv(1 << 18)):
                self._buffer += data
                self._requests.extend(take_frames(self._buffer))
        except BlockingIOError:
            return


def wall_clock_offset_ns() -> int:
    """Constant unless the wall clock is stepped. The narrowest of three readings was not interrupted."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(3)]
    before_ns, wall_ns, _ = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall_ns - before_ns


def run(drive: Drive, warmup: Stock, measured: Stock, parent: socket.socket) -> None:
    clients = Clients(drive, lambda stage: (warmup if stage == "warm-up" else measured).take())
    pacer, offset_ns, clock_step_ns = clients.pacer, wall_clock_offset_ns(), 0
    outbox = bytearray()

    def report(ending: Ending | None) -> None:
        in_flight = sum(pacer.in_flight.values())
        outbox.extend(frame(msgspec.msgpack.encode(Report(clients.replies, pacer.window, in_flight, ending))))
        clients.replies = []

    parent.setblocking(False)
    over = False
    while not over:
        report_at_ns = time.monotonic_ns() + REPORT_EVERY_NS
        while time.monotonic_ns() < report_at_ns:
            clients.step()
        now_ns = time.time_ns()
        if (step_ns := abs(wall_clock_offset_ns() - offset_ns)) > CLOCK_STEP_NS:
            clock_step_ns = max(clock_step_ns, step_ns)
            pacer.stop(now_ns)
        clients.expire(now_ns)
        warmup.top_up()
        measured.top_up()
        over = pacer.is_over(now_ns)
        report(Ending(pacer.stopped_early, clients.stamp_balance >= 0, clock_step_ns) if over else None)
        try:
            del outbox[: parent.send(outbox)]  # this also ends the worker if its parent is gone
        except BlockingIOError:
            continue
    parent.setblocking(True)
    parent.sendall(outbox)


def allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if count > hard != resource.RLIM_INFINITY:
        sys.exit(f"this concurrency needs {count} open files, and the limit (ulimit -Hn) is {hard}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count), hard))


def main(drive_json: str, *descriptors: str) -> None:
    drive = msgspec.json.decode(drive_json, type=Drive)
    parent, warmup, measured = (socket.socket(fileno=int(descriptor)) for descriptor in descriptors)
    allow_open_files(drive.concurrency + SPARE_FILES)
    gc.disable()  # a collection would stall every stream, and the loop leaves no cycles behind
    wanted = max(2 * drive.concurrency, 256)
    run(drive, Stock(warmup, wanted), Stock(measured, wanted), parent)


if __name__ == "__main__":
    main(*sys.argv[1:])
