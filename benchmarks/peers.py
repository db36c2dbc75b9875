"""This benchmark measures how many tokens each client can receive from the metronome on one core, and at what cost."""

from collections.abc import Sequence
from typing import NamedTuple

import install
import numpy as np
import table
from clients import CLIENTS, ClosedLoop
from rig import ITL_MS, TTFT_MS, Rig, cpu_seconds, metronome, truth

STREAMS = 2048
SLOW = ("aiperf", "guidellm")  # These need many cores, so they get less load. The full load would take minutes.
COLUMNS = (
    *("client", "streams", "replies", "tokens/s", "x vllm-rs", "of offered"),
    *("TTFT p50", "TTFT p99", "µs/chunk", "x floor", "server CPU", "MiB"),
)


class PeerResult(NamedTuple):
    tokens_per_second: float
    share_of_offered: float
    ttft_errors_ms: np.ndarray
    chunk_us: float
    server_busy: float
    peak_mib: float
    note: str
    e2e_errors_ms: np.ndarray | None


def load_for(rig: Rig, client: str) -> ClosedLoop:
    streams = rig.scaled(STREAMS)
    return ClosedLoop(streams, streams, 128, 100) if client in SLOW else ClosedLoop(streams, 3 * streams, 128, 200)


def measure(rig: Rig, client: str, load: ClosedLoop) -> PeerResult:
    with metronome(rig) as server:
        report = CLIENTS[client](rig, server, load)
        server_cpu_s = cpu_seconds(server.process)
    rows = truth(rig)
    # From the first arrival for as long as the client was receiving, which leaves out its start-up and its report.
    start_s = rows.arrived_ns.min() / 1e9
    cpu_s = report.usage.cpu_s_between(start_s, start_s + report.seconds)
    offered = load.streams * load.output_tokens / (TTFT_MS + (load.output_tokens - 1) * ITL_MS) * 1000
    received, sent = report.output_tokens, rows.tokens.sum()
    return PeerResult(
        received / report.seconds,
        received / report.seconds / offered,
        report.ttft_ms - np.percentile(rows.ttftMs, [50, 99]),
        cpu_s / received * 1e6,
        server_cpu_s / report.seconds,
        report.usage.peak_mib,
        report.warnings if received == sent else f"reported {received:,} of {sent:,} tokens",
        report.e2e_ms and report.e2e_ms - np.percentile(rows.e2eMs, [50, 99]),
    )


def run(rig: Rig, clients: Sequence[str], runs: int) -> None:
    for peer in install.PINS.keys() & clients:
        install.program(peer)
    table.head("Peers. TTFT is its error, in ms; µs/chunk is CPU time over all of a client's processes.", COLUMNS)
    for _ in range(runs):
        outcomes: dict[str, PeerResult] = {}
        for client in clients:
            with table.attempt(client):
                load = load_for(rig, client)
                outcomes[client] = measure(rig, client, load)
                show(client, load, outcomes)


def show(client: str, load: ClosedLoop, outcomes: dict[str, PeerResult]) -> None:
    outcome, vllm_rs, floor = outcomes[client], outcomes.get("vllm-rs"), outcomes.get("floor")
    cells = [
        f"{client} {install.version(client)}" if client in install.PINS else client,
        f"{load.streams:,}",
        f"{load.requests // load.streams} x {load.output_tokens}",
        f"{outcome.tokens_per_second:,.0f}",
        table.ratio(outcome.tokens_per_second, vllm_rs.tokens_per_second if vllm_rs else None),
        f"{outcome.share_of_offered:.1%}",
        *(f"{error_ms:,.2f}" for error_ms in outcome.ttft_errors_ms),
        f"{outcome.chunk_us:.1f}",
        table.ratio(outcome.chunk_us, floor.chunk_us if floor else None),
        f"{outcome.server_busy:.0%}",
        f"{outcome.peak_mib:,.0f}",
    ]
    table.row(COLUMNS, cells, outcome.note)
