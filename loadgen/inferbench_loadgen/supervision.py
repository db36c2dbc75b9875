"""Starts a worker process, keeps it supplied with requests, and passes on its reports."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import AsyncGenerator, Iterator
from itertools import islice

import msgspec

from inferbench_loadgen.errors import LoadgenError
from inferbench_loadgen.wire import Drive, Report, frame, take_frames

SUPPLY_BATCH = 8


async def reports(drive: Drive, warmup: Iterator[bytes], measured: Iterator[bytes]) -> AsyncGenerator[Report]:
    """The last report has the ending."""
    ours, theirs = zip(*(socket.socketpair() for _ in range(3)), strict=True)
    async with contextlib.AsyncExitStack() as stack:
        for end in ours:
            stack.enter_context(end).setblocking(False)
        worker = await _start(drive, theirs)
        stack.push_async_callback(_stop, worker)
        for end, requests in zip(ours[1:], (warmup, measured), strict=True):
            stack.push_async_callback(_cancel, asyncio.create_task(_supply(end, requests)))

        buffer = bytearray()
        while data := await asyncio.get_running_loop().sock_recv(ours[0], 1 << 20):
            buffer += data
            for payload in take_frames(buffer):
                report = msgspec.msgpack.decode(payload, type=Report)
                yield report
                if report.ending:
                    return
        _, errors = await worker.communicate()
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {worker.returncode}"
        raise LoadgenError(
            "LoadgenFailed",
            f"The process that sends the load ended early: {cause}.",
            "If it was killed, give the load generator more memory.",
        )


async def _start(drive: Drive, ends: tuple[socket.socket, ...]) -> asyncio.subprocess.Process:
    descriptors = [end.fileno() for end in ends]
    try:
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "inferbench_loadgen.worker"),
            *(msgspec.json.encode(drive).decode(), *map(str, descriptors)),
            pass_fds=descriptors,
            stdin=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.PIPE,
        )
    finally:
        for end in ends:
            end.close()


async def _stop(worker: asyncio.subprocess.Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


async def _supply(end: socket.socket, requests: Iterator[bytes]) -> None:
    """Builds each request as the socket makes room for it."""
    with contextlib.suppress(OSError):  # the worker has ended, which its reports show
        while batch := b"".join(map(frame, islice(requests, SUPPLY_BATCH))):
            await asyncio.get_running_loop().sock_sendall(end, batch)
            await asyncio.sleep(0)
        end.shutdown(socket.SHUT_WR)
