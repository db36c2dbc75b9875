"""How far are the figures of `inferbench run` from the truth? The client has one core, and the server another."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import httpx
import numpy as np
import pandas as pd
import psutil

TTFT_MS = 100
ITL_MS = 19.5  # so that 1,024 streams offer just over 50,000 tokens/s, waits for first tokens included
OUTPUT_TOKENS = 200
SERVER_LIFETIME_S = 300

CASES: dict[str, dict[str, Any]] = {
    "waves": {"concurrency": [1024], "requests": 4096},
    "steady": {"concurrency": [1024], "duration": "15s", "warmup": "4s"},
    "overload": {"concurrency": [4096], "requests": 8192},
}


class Outcome(NamedTuple):
    tokens_per_second: float
    errors_ms: list[float]  # reported minus true: TTFT p50 and p99, then E2E p50 and p99
    peak_mib: float
    warnings: list[str]


def on_core(core: int, *command: object) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def peak_mib(process: subprocess.Popen[bytes]) -> float:
    """Resident memory, summed over the process and its children, until it ends."""
    peak_bytes, root = 0, psutil.Process(process.pid)
    while process.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            peak_bytes = max(peak_bytes, sum(each.memory_info().rss for each in [root, *root.children()]))
        time.sleep(0.1)
    return peak_bytes / 2**20


def true_latencies_ms(url: str, requests: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """TTFT and E2E, as the server recorded them, of the requests that the client measured."""
    truth = np.array(httpx.get(f"{url}/truth", trust_env=False).text.split(), np.int64).reshape(-1, 3)
    truth = truth[np.argsort(truth[:, 0])]
    first = np.searchsorted(truth[:, 0], requests.sent_at.min().value - 1000)  # sent_at is in microseconds
    arrived_ns, first_ns, last_ns = truth[first : first + len(requests)].T
    return (first_ns - arrived_ns) / 1e6, (last_ns - arrived_ns) / 1e6


def measure(load: dict[str, Any], tokenizer: str, folder: Path, server_core: int, client_core: int) -> Outcome:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    scenario = {"name": "timing", "workload": {"synthetic": {"outputTokens": OUTPUT_TOKENS}}, "load": load}
    spec = {"model": {"name": "metronome", "tokenizer": tokenizer}, "endpoint": {"url": url}, "scenarios": [scenario]}
    manifest = {"apiVersion": "inferbench.dev/v1alpha1", "kind": "InferenceBenchmark", "metadata": {"name": "timing"}}
    (folder / "timing.json").write_text(json.dumps(manifest | {"spec": spec}))
    inferbench = Path(sys.executable).with_name("inferbench")

    server = subprocess.Popen(on_core(server_core, folder / "metronome", port, TTFT_MS, ITL_MS, SERVER_LIFETIME_S))
    try:
        command = on_core(client_core, inferbench, "run", folder / "timing.json", "-o", folder, "--overwrite")
        memory_mib = peak_mib(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        status = json.loads((folder / "result.json").read_text())["status"]
        if status["phase"] != "Succeeded" or status["results"][0]["requests"]["failed"]:
            sys.exit(f"timing: requests failed: {status['message']} {status.get('results')}")
        truths_ms = true_latencies_ms(url, pd.read_parquet(folder / "requests.parquet"))
    finally:
        server.kill()
        server.wait()
    (result,) = status["results"]
    errors_ms = [
        result[metric][f"p{percentile}"] - float(np.percentile(true_ms, percentile))
        for metric, true_ms in zip(("ttftMs", "e2eMs"), truths_ms, strict=True)
        for percentile in (50, 99)
    ]
    warnings = [warning["reason"] for warning in result.get("warnings", [])]
    return Outcome(result["throughput"]["outputTokensPerSecond"], errors_ms, memory_mib, warnings)


@click.command(help=__doc__)
@click.option("--runs", default=3, show_default=True)
@click.option("--case", "cases", multiple=True, type=click.Choice(list(CASES)), default=list(CASES))
@click.option("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", show_default=True)
def main(runs: int, cases: tuple[str, ...], tokenizer: str) -> None:
    if len(cores := sorted(os.sched_getaffinity(0))) < 2:
        sys.exit("timing: this needs two cores")
    os.sched_setaffinity(0, {cores[0]})  # the server's lag is part of the truth, so sampling goes there
    print(f"{'':<29}{'error of TTFT, ms':>18}{'error of E2E, ms':>18}")
    print(f"{'case':<10}{'streams':>8}{'tokens/s':>11}{'p50':>9}{'p99':>9}{'p50':>9}{'p99':>9}{'MiB':>6}  warnings")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.check_call(["cc", "-O2", "-o", folder / "metronome", Path(__file__).with_name("metronome.c")])
        for case in [case for case in cases for _ in range(runs)]:
            load = CASES[case]
            outcome = measure(load, tokenizer, folder, cores[0], cores[-1])
            errors = "".join(f"{error_ms:>9.3f}" for error_ms in outcome.errors_ms)
            figures = f"{load['concurrency'][0]:>8,}{outcome.tokens_per_second:>11,.0f}{errors}{outcome.peak_mib:>6.0f}"
            print(f"{case:<10}{figures}  {' '.join(outcome.warnings)}", flush=True)


if __name__ == "__main__":
    main()
