"""Starts a point's worker processes, keeps them supplied with requests, and passes on their reports."""

import asyncio
import contextlib
import itertools
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import NamedTuple

import msgspec

from inferbench_core.failures.errors import RunError
from inferbench_core.status.reasons import FailureReason
from inferbench_loadgen import priority
from inferbench_loadgen.points.early_stop import MissCounter
from inferbench_loadgen.threads import DaemonThread
from inferbench_loadgen.timing.worker_messages import (
    Conversation,
    Order,
    WorkerConfig,
    WorkerReport,
    frame,
    take_frames,
)

SUPPLY_BATCH_BYTES = 1 << 16


class WorkerLoad(NamedTuple):
    """The config and the conversations of one worker."""

    config: WorkerConfig
    warmup: Iterator[Conversation]
    measured: Iterator[Conversation]
    misses: MissCounter | None = None
    """In a search, the workers of a pod share this."""


class WorkerProcess(NamedTuple):
    process: asyncio.subprocess.Process
    channel: socket.socket


async def run_workers(
    loads: list[WorkerLoad],
    start_ns: Callable[[], Awaitable[int]],
    on_report: Callable[[WorkerReport], bool],
    background: DaemonThread,
) -> None:
    """Run one worker for each load until all have ended, or stop them once `on_report` returns True.

    `start_ns` is called when all workers are ready. Requests are built, and `on_report` is called, on the `background`
    thread.
    """
    armed = asyncio.Barrier(len(loads) + 1)
    in_flight, undecoded, stopping = [0] * len(loads), [0] * len(loads), asyncio.Event()
    overdue: list[list[int]] = [[] for _ in loads]

    async def command(workers: list[WorkerProcess]) -> None:
        await armed.wait()
        await _send_to(workers, Order(await start_ns()))
        await stopping.wait()
        await _send_to(workers, Order())

    async def listen(number: int, worker: WorkerProcess) -> None:
        async for report in _reports(worker):
            if report.armed:
                await armed.wait()
            if report.stopping:
                stopping.set()
            in_flight[number], overdue[number] = report.in_flight, report.overdue_by_class
            undecoded[number] = report.undecoded
            report.in_flight, report.undecoded = sum(in_flight), sum(undecoded)
            report.overdue_by_class = [sum(counts) for counts in itertools.zip_longest(*overdue, fillvalue=0)]
            if await background.run(on_report, report):
                stopping.set()

    async with contextlib.AsyncExitStack() as stack:
        tasks: list[asyncio.Task[None]] = []
        workers = [await _start(stack, load, tasks, background) for load in loads]
        tasks.append(asyncio.create_task(command(workers)))
        listeners = [asyncio.create_task(listen(number, worker)) for number, worker in enumerate(workers)]
        stack.push_async_callback(_cancel, [*tasks, *listeners])
        pending = {*tasks, *listeners}
        while pending.intersection(listeners):
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    await background.run(priority.give_way)  # so that a batch that is still being built does not outlast the point


async def _start(
    stack: contextlib.AsyncExitStack, load: WorkerLoad, tasks: list[asyncio.Task[None]], background: DaemonThread
) -> WorkerProcess:
    """Start a worker, and add the tasks that supply it with conversations to `tasks`."""
    ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
    for end in ours:
        stack.enter_context(end).setblocking(False)
    descriptors = [end.fileno() for end in theirs]
    try:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "inferbench_loadgen.timing.worker", *map(str, descriptors)),
            pass_fds=descriptors,
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
    finally:
        for end in theirs:
            end.close()
    stack.push_async_callback(_stop, process)
    worker = WorkerProcess(process, ours[0])
    await _send_to([worker], load.config)  # not as an argument, where anyone could read its API key
    for end, conversations in zip(ours[1:], (load.warmup, load.measured), strict=True):
        tasks.append(asyncio.create_task(_supply(end, conversations, background)))
    return worker


async def _reports(worker: WorkerProcess) -> AsyncIterator[WorkerReport]:
    """Yield a worker's reports up to its last one. Raise RunError if it exits before that."""
    buffer = bytearray()
    with contextlib.suppress(ConnectionResetError):
        while data := await asyncio.get_running_loop().sock_recv(worker.channel, 1 << 20):
            buffer += data
            for payload in take_frames(buffer):
                report = msgspec.msgpack.decode(payload, type=WorkerReport)
                yield report
                if report.ending:
                    return
    _, errors = await worker.process.communicate()
    cause = errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {worker.process.returncode}"
    raise RunError(
        FailureReason.LOADGEN_FAILED,
        f"A process that sends the load ended early: {cause}.",
        "If it was killed, give the load generator more memory.",
    )


async def _send_to(workers: list[WorkerProcess], message: WorkerConfig | Order) -> None:
    for worker in workers:
        with contextlib.suppress(ConnectionError):  # it has ended, which its reports show
            await asyncio.get_running_loop().sock_sendall(worker.channel, frame(message))


async def _supply(end: socket.socket, conversations: Iterator[Conversation], background: DaemonThread) -> None:
    """Build a worker's requests as its socket makes room for them."""
    loop = asyncio.get_running_loop()
    with contextlib.suppress(ConnectionError):
        while batch := await background.run(_next_batch, conversations):
            # Each part of a request that does not fit would wait for the worker's turn. The kernel caps the size.
            if len(batch) > end.getsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF):
                with contextlib.suppress(OSError):  # macOS refuses too large a size instead
                    end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, len(batch))
            await loop.sock_sendall(end, batch)
        end.shutdown(socket.SHUT_WR)


def _next_batch(conversations: Iterator[Conversation]) -> bytearray:
    batch = bytearray()
    while len(batch) < SUPPLY_BATCH_BYTES and (conversation := next(conversations, None)):
        batch += frame(conversation)
        priority.give_way()
    return batch


async def _stop(process: asyncio.subprocess.Process) -> None:
    # process.kill() would reap one that has just ended, and asyncio would then warn of an unknown child.
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGKILL)
    await process.communicate()


async def _cancel(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
