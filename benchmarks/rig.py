"""This module runs a server on one core, and a client on another while it samples the client's CPU and memory.

The usual server is the metronome (metronome.c). It sends tokens on a fixed schedule and records when it really sent
them, which is the truth that a client's figures are compared with.
"""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import pandas as pd
import psutil

from inferbench_cli.local import ports

TTFT_MS = 100
ITL_MS = 19.5  # so that 1,024 streams offer just over 50,000 tokens/s, waits for first tokens included
LIFETIME_S = 1200  # of any server or client
SAMPLE_S = 0.1
# Clients have all that they need on disk, and talk to the loopback server only.
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "no_proxy": "*"}


class BenchError(Exception):
    """A run gave no figure that could be trusted."""


class Rig(NamedTuple):
    folder: Path
    server_core: int
    client_core: int
    scale: float

    def scaled(self, size: int) -> int:
        return max(1, round(size * self.scale))


class Usage(NamedTuple):
    """This is the CPU time and memory that a process and all its descendants used."""

    times_s: np.ndarray  # on the wall clock
    cpu_s: np.ndarray  # used by each of those times
    peak_mib: float

    def cpu_s_between(self, start_s: float, end_s: float) -> float:
        before, after = np.interp([start_s, end_s], self.times_s, self.cpu_s)
        return float(after - before)


class Server(NamedTuple):
    port: int
    process: psutil.Process

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def compile_program(rig: Rig, name: str, *flags: str) -> Path:
    if not (program := rig.folder / name).exists():
        subprocess.check_call(["cc", "-O2", "-o", program, Path(__file__).with_name(f"{name}.c"), *flags])
    return program


@contextlib.contextmanager
def running(core: int, command: Sequence[object], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    pinned = ["taskset", "--cpu-list", str(core), *map(str, command)]
    with log.open("wb") as output:
        process = subprocess.Popen(
            pinned, stdout=output, stderr=output, cwd=log.parent, env=os.environ | OFFLINE, process_group=0
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-15:])


def free_port() -> int:
    """Choose a port outside the range that the kernel gives to connections."""
    with ports.reserve(1) as [block]:
        return block.http


@contextlib.contextmanager
def serving(
    rig: Rig, port: int, command: Sequence[object], health_path: str | None = None, core: int | None = None
) -> Iterator[Server]:
    log = rig.folder / f"server-{port}.log"
    with running(rig.server_core if core is None else core, command, log) as process:
        server, deadline = Server(port, psutil.Process(process.pid)), time.monotonic() + 60
        while not is_ready(server, health_path):
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchError(f"the server did not start:\n{last_lines(log)}")
            time.sleep(0.05)
        yield server


def is_ready(server: Server, health_path: str | None) -> bool:
    with contextlib.suppress(OSError, httpx.HTTPError), socket.create_connection(("127.0.0.1", server.port)):
        return not health_path or httpx.get(server.url + health_path, trust_env=False).is_success
    return False


def metronome(
    rig: Rig, pem: Path | None = None, is_uneven: bool = False, early_share: float = 0
) -> contextlib.AbstractContextManager[Server]:
    port, program = free_port(), compile_program(rig, "metronome", "-lssl", "-lcrypto")
    options = ["-e", early_share, *(["-u"] if is_uneven else [])]
    arguments = [port, TTFT_MS, ITL_MS, LIFETIME_S, rig.folder / "truth", *filter(None, [pem])]
    return serving(rig, port, [program, *options, *arguments])


def truth(rig: Rig) -> pd.DataFrame:
    """Return the last metronome's records of its finished requests, in the order of their arrival."""
    rows = np.fromfile(rig.folder / "truth", np.int64).reshape(-1, 4)
    frame = pd.DataFrame(rows[rows[:, 0] > 0], columns=["arrived_ns", "first_ns", "last_ns", "tokens"])
    frame["ttftMs"] = (frame.first_ns - frame.arrived_ns) / 1e6
    frame["e2eMs"] = (frame.last_ns - frame.arrived_ns) / 1e6
    return frame.sort_values("arrived_ns", ignore_index=True)


def true_tokens(rig: Rig) -> pd.DataFrame:
    """Return when the last metronome sent each token, and the gap before it, which is NaN for a reply's first."""
    rows = np.fromfile(rig.folder / "tokens", np.int64).reshape(-1, 2)
    left_ns, gap_ns = rows[rows[:, 0] > 0].T
    return pd.DataFrame({"left_ns": left_ns, "itlMs": np.where(gap_ns > 0, gap_ns / 1e6, np.nan)})


def run_client(rig: Rig, command: Sequence[object], report: Path) -> Usage:
    """Run a client until it ends, and raise unless it wrote `report`. Its output goes to client.log."""
    report.unlink(missing_ok=True)
    log, deadline = rig.folder / "client.log", time.monotonic() + LIFETIME_S
    samples = [(time.time(), 0.0, 0.0)]
    with running(rig.client_core, command, log) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None and time.monotonic() < deadline:
            time.sleep(SAMPLE_S)
            samples.append(sample(root))
    if not report.exists():
        raise BenchError(f"the client left no {report.name}:\n{last_lines(log)}")
    times_s, cpu_s, resident_mib = np.array(samples).T
    return Usage(times_s, np.maximum.accumulate(cpu_s), resident_mib.max())


def sample(root: psutil.Process) -> tuple[float, float, float]:
    cpu_s, resident_bytes = 0.0, 0
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            cpu_s += cpu_seconds(process)
            resident_bytes += process.memory_info().rss
    return time.time(), cpu_s, resident_bytes / 2**20


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system  # children that have ended
