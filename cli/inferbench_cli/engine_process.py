"""An engine as a process on this machine."""

import asyncio
import contextlib
import os
import shutil
import signal
import socket
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import httpx

from inferbench_core import engines
from inferbench_core.spec import Spec
from inferbench_core.status import Failure

HOST = "127.0.0.1"
GRACE_S = 5
LOG_TAIL_BYTES = 2048


@dataclass(frozen=True)
class EngineProcess:
    process: asyncio.subprocess.Process
    url: str
    health_path: str
    log: Path

    async def until_ready(self) -> None:
        async with httpx.AsyncClient(trust_env=False) as client:
            while True:
                with contextlib.suppress(httpx.TransportError):
                    if (await client.get(self.url + self.health_path)).is_success:
                        return
                await asyncio.sleep(0.1)

    async def until_crashed(self) -> Failure:
        status = await self.process.wait()
        with self.log.open("rb") as log:
            log.seek(max(log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES, 0))
            tail = log.read().decode(errors="replace")
        message = f"The engine exited with status {status}."
        return Failure(reason="EngineCrashed", message=message, hint=f"Its log is {self.log}.", log_tail=tail or None)


def find_program(spec: Spec) -> list[str] | None:
    name, *rest = engines.adapter(spec).program
    beside_python = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    path = sys.executable if name == "python" else shutil.which(name, path=beside_python)
    return [path, *rest] if path else None


@contextlib.asynccontextmanager
async def start(spec: Spec, log: Path) -> AsyncIterator[EngineProcess]:
    with socket.create_server((HOST, 0)) as free:
        port = free.getsockname()[1]
    program = find_program(spec)
    assert program, "the command checks this before it starts a run"
    with log.open("wb") as output:
        # In a session of its own, so that the workers that it starts can be ended with it.
        process = await asyncio.create_subprocess_exec(
            *program,
            *engines.arguments(spec, spec.weights, HOST, port),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield EngineProcess(process, f"http://{HOST}:{port}", engines.adapter(spec).health_path, log)
    finally:
        try:
            _signal_group(process, signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), GRACE_S)
        finally:
            _signal_group(process, signal.SIGKILL)
        await process.wait()


def _signal_group(process: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
