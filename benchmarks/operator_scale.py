"""Measure what many running and many finished benchmarks cost the operator. `make bench-operator` runs this.

The operator, the API server, etcd and the Job controller are real. The pods are stand-ins, and their measurements are
made up.
"""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import click
import httpx
import numpy as np
import pandas as pd
import psutil
from operator_stand_ins import Pods, connect

from inferbench_core.measurement.client_health import ClientHealth
from inferbench_core.measurement.encoding import encode, fit_rows
from inferbench_core.measurement.statistics import round_to_three_digits
from inferbench_core.schema import Json
from inferbench_storage import config_maps
from integration.control_plane import Operator, control_plane
from support.kube import Cluster, Namespace, conditions, manifest
from support.long_points import busy_point, sampled_gpus
from support.specs import scenario, simulated
from support.system import CACHE, background, eventually, free_port

CONCURRENCIES = [2**power for power in range(9)]  # a usual sweep
SPEC = simulated(scenario(concurrency=CONCURRENCIES, duration="60s"), slo={"ttft": "1s"})
GPUS = 8
IDLE_S = 20
SCRAPE_INTERVAL_S = 30
PATIENCE_S = 900  # A machine that cannot keep up should give long gaps, and not an error.
PASSES = "inferbench_operator_reconciles_total"  # Every write is made in a pass.


@dataclass(frozen=True)
class Scrape:
    page: str
    seconds: float

    def add_up(self, prefix: str) -> float:
        return sum(float(line.rpartition(" ")[2]) for line in self.page.splitlines() if line.startswith(prefix))


@dataclass(frozen=True)
class RunningOperator:
    process: psutil.Process
    url: str

    def scrape(self) -> Scrape:
        with httpx.Client(timeout=120, trust_env=False) as http:
            response = http.get(self.url).raise_for_status()
        return Scrape(response.text, response.elapsed.total_seconds())

    def is_listening(self) -> bool:
        return any(each.status == psutil.CONN_LISTEN for each in self.process.net_connections())

    def read_cpu_s(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def read_peak_mib(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


@contextlib.contextmanager
def start_operator(cluster: Cluster) -> Iterator[RunningOperator]:
    access, port = Operator(cluster), free_port()
    command = (sys.executable, "-m", "inferbench_operator", "--image", "inferbench", "--metrics-port", port)
    with background(access.log, *command, env=access.environment) as process:
        operator = RunningOperator(psutil.Process(process.pid), f"http://127.0.0.1:{port}/metrics")
        eventually(operator.is_listening, access.log.read_text)
        yield operator


def make_measurements(requests: int) -> dict[int, bytes]:
    """Return the measurement of each point as a load generator would send it, within its share of the rows."""
    (telemetry, _), stored = sampled_gpus(60, GPUS), {}
    for concurrency in CONCURRENCIES:
        made = busy_point(concurrency, requests, 60, seed=concurrency)
        ttfts_us = round_to_three_digits(np.array(made.rows.ttft_us)).tolist()
        made = made.replace(telemetry=telemetry, client=ClientHealth(ttfts_by_us=dict(Counter(ttfts_us))))
        stored[concurrency] = encode(fit_rows(made, config_maps.row_allowance(0, len(CONCURRENCIES))))
    return stored


def create(namespace: Namespace, name: str) -> Json:
    response = namespace.cluster.http.post(namespace.path(namespace.plural), json=manifest(SPEC, name))
    return dict(response.raise_for_status().json())


def is_finished(status: Json) -> bool:
    return bool(conditions(status)["Finished"] == "True")


async def run_benchmarks(
    namespace: Namespace, operator: RunningOperator, count: int, point_s: float, stored: dict[int, bytes]
) -> tuple[list[float], list[Scrape]]:
    """Create the benchmarks at once, and scrape the operator until all have finished. Return the gaps and the pages."""
    names, scrapes = [f"run-{number}" for number in range(count)], []

    async def keep_scraping() -> None:
        while True:
            await asyncio.sleep(SCRAPE_INTERVAL_S)
            scrapes.append(await asyncio.to_thread(operator.scrape))

    async with connect(namespace.cluster.kubeconfig) as api, asyncio.TaskGroup() as tasks:
        pods = Pods(api, point_s, stored)
        helpers = [tasks.create_task(pods.run(namespace.name)), tasks.create_task(keep_scraping())]
        await asyncio.gather(*(asyncio.to_thread(create, namespace, name) for name in names))
        await asyncio.sleep(len(CONCURRENCIES) * point_s)
        for name in names:
            status = await asyncio.to_thread(namespace.until, is_finished, name, patience_s=PATIENCE_S)
            assert (status["phase"], status["run"]["attempt"]) == ("Succeeded", 1), status.get("failure") or status
            assert len(status["results"]) == len(CONCURRENCIES)
            await asyncio.to_thread(namespace.until_no_pods, name)
        for helper in helpers:
            helper.cancel()
    return [gap_s for each in pods.loadgens.values() for gap_s in each.gaps_s], scrapes


def measure_running(cluster: Cluster, count: int, point_s: float, stored: dict[int, bytes]) -> dict[str, float]:
    namespace = cluster.restricted_namespace()
    with start_operator(cluster) as operator:
        wait_until_idle(operator)
        before_cpu_s, began_s = operator.read_cpu_s(), time.monotonic()
        gaps_s, scrapes = asyncio.run(run_benchmarks(namespace, operator, count, point_s, stored))
        cpu_s, wall_s = operator.read_cpu_s() - before_cpu_s, time.monotonic() - began_s
        scrapes.append(last := operator.scrape())
        return {
            "s between two points, median": statistics.median(gaps_s),
            "s between two points, p90": statistics.quantiles(gaps_s, n=10)[-1],
            "s between two points, max": max(gaps_s),
            "peak MiB": operator.read_peak_mib(),
            "CPU ms for a point": 1000 * cpu_s / count / len(CONCURRENCIES),
            "passes for a point": last.add_up(PASSES) / count / len(CONCURRENCIES),
            "passes that failed": last.add_up(PASSES + '{outcome="error"}'),
            "cores used": cpu_s / wall_s,
            "s for a scrape, max": max(each.seconds for each in scrapes),
            "MiB of a scrape, max": max(len(each.page) for each in scrapes) / 2**20,
            "load average": os.getloadavg()[0],
        }


def make_finished_status(cluster: Cluster, stored: dict[int, bytes]) -> Json:
    """Run one benchmark with short points, and return the status that it ended with."""
    namespace = cluster.restricted_namespace()
    with start_operator(cluster) as operator:
        asyncio.run(run_benchmarks(namespace, operator, 1, 0.1, stored))
        eventually(lambda: "countedAt" not in namespace.status("run-0")["run"].get("meter", {}))
    status = namespace.status("run-0")
    namespace.kubectl("delete", "ibench/run-0")
    return dict(status)


def add_finished(namespace: Namespace, numbers: range, status: Json) -> None:
    def add(number: int) -> None:
        path, created = namespace.path(namespace.plural, f"old-{number}/status"), create(namespace, f"old-{number}")
        namespace.cluster.http.put(path, json=created | {"status": status}).raise_for_status()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, numbers))


def wait_until_idle(operator: RunningOperator) -> None:
    def is_idle() -> bool:
        before_s = operator.read_cpu_s()
        time.sleep(3)
        return operator.read_cpu_s() - before_s < 0.02

    eventually(is_idle)


def measure_at_rest(namespace: Namespace, count: int) -> dict[str, float]:
    with start_operator(namespace.cluster) as operator, ThreadPoolExecutor(1) as pool:
        wait_until_idle(operator)
        first = operator.scrape()
        assert first.add_up("inferbench_benchmark_info") == count, "the operator has not listed them all"
        start_cpu_s = operator.read_cpu_s()
        time.sleep(IDLE_S)
        idle_cpu_s, later = operator.read_cpu_s(), operator.scrape()
        scrape_cpu_s = operator.read_cpu_s() - idle_cpu_s
        pool.submit(operator.scrape)  # This is the worst moment for a new benchmark.
        began_s = time.monotonic()
        create(namespace, "new")
        eventually(lambda: namespace.children("jobs", name="new"))
        figures = {
            "s until a new one has its Job": time.monotonic() - began_s,
            "CPU s to start and be scraped once": start_cpu_s,
            "peak MiB": operator.read_peak_mib(),
            "passes when idle": later.add_up(PASSES) - first.add_up(PASSES),
            "s for the first scrape": first.seconds,
            "s for a later scrape": later.seconds,
            "CPU s for a later scrape": scrape_cpu_s,
            "MiB of a scrape": len(later.page) / 2**20,
            "benchmarks with results in it": count - later.add_up("inferbench_benchmark_results_omitted"),
        }
    namespace.kubectl("delete", "ibench/new", "--cascade=foreground")
    namespace.until_no_pods("new")  # Their end would wake the next operator.
    return figures


@click.command(help=__doc__)
@click.option("--finished", type=click.IntRange(0), default=1000, show_default=True, help="Finished benchmarks.")
@click.option("--running", type=click.IntRange(0), default=50, show_default=True, help="Benchmarks to run beside them.")
@click.option("--point-seconds", type=click.FloatRange(0.1), default=60, show_default=True, help="A point's length.")
@click.option("--requests", type=click.IntRange(1), default=5000, show_default=True, help="Requests in each point.")
def main(finished: int, running: int, point_seconds: float, requests: int) -> None:
    stored = make_measurements(requests)
    with tempfile.TemporaryDirectory() as folder, control_plane(Path(folder), CACHE / "kubernetes/bin") as cluster:
        if finished:
            namespace, status, figures = cluster.restricted_namespace(), make_finished_status(cluster, stored), {}
            for before, count in pairwise([0, *sorted({0, finished // 10, finished})]):
                add_finished(namespace, range(before, count), status)
                figures[count] = measure_at_rest(namespace, count)
            print(pd.DataFrame(figures).rename_axis(columns="finished benchmarks").round(2).to_string(), flush=True)
        if running:
            print(f"\n{running} running on stand-in pods, with points of {point_seconds:g} s and {requests:,} requests")
            print(pd.Series(measure_running(cluster, running, point_seconds, stored)).round(2).to_string())


if __name__ == "__main__":
    main()
