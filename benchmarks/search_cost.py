"""Compare the GPU seconds and the accuracy of today's load search with the release's, on the same seeded problems."""

import heapq
import importlib
import io
import math
import random
import subprocess
import sys
import tarfile
import tempfile
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import click
import numpy as np
import searching
from searching import ALLOWED_MISSES, TIMEOUT_S, Order, Over, Sample, Strategy, Trial

from inferbench_core.measurement import queue_growth
from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.statistics import Floats
from inferbench_core.measurement.totals import Totals, Waits
from inferbench_core.planning import bisection
from inferbench_core.planning.bisection import LoadOutcomes
from inferbench_core.planning.limit_belief import Reading
from inferbench_core.planning.probes import MIN_REQUESTS, has_settled
from inferbench_core.planning.probing import Step
from inferbench_core.spec.load_spec import Search
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_loadgen.points.early_stop import MIN_MISSES

RELEASE = "e28d62b"
RELEASE_HOPELESS_SHARE = 0.04
PACKAGE = "inferbench_core"
SLOTS = (4, 7, 12, 20, 35, 60)
SPEED_NOISE = 0.01  # of the engine, from one full point to the next; the rest of the noise comes from the requests
CALIBRATION_POINTS = 300


def load_release() -> Strategy | None:
    """Return the release's own choice of loads, read from git, or None if this clone lacks the release."""
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", f"{RELEASE}:core", PACKAGE]
    if (archive := subprocess.run(command, capture_output=True, check=False)).returncode:
        return None

    def take_modules() -> dict[str, object]:
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == PACKAGE}

    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        todays = take_modules()
        sys.path.insert(0, folder)
        try:
            old = importlib.import_module(f"{PACKAGE}.bisection")
        finally:
            sys.path.remove(folder)
            take_modules()
            sys.modules.update(todays)  # type: ignore[arg-type]

    def choose_step(scenario: Scenario, repeats: int, outcomes: LoadOutcomes, readings: list[Reading]) -> Step:
        search = scenario.load.search
        assert search
        move = old.move(search, repeats, {load: old.Tried(*each[:3]) for load, each in outcomes.items()})
        at_least = bool(move.answer and bisection.is_lower_bound(search, outcomes, move.answer))
        return Step(move.next_load, answer=move.answer, at_least=at_least)

    return Strategy(choose_step, lambda load, readings, usual_s: usual_s, RELEASE_HOPELESS_SHARE)


class Queue(NamedTuple):
    """This is an engine with slots, which each request holds for 0.5 to 1.5 s, and an SLO on one latency."""

    over: Over
    slots: int
    figure: str
    """This is `ttft`, which is the wait for a slot and 0.1 s more, or `e2e`."""
    limit_s: float
    duration_s: int

    def measure(self, draw: np.random.Generator, order: Order) -> Sample:
        """Play one point request by request, and stop it early by the load generator's rule."""
        load, probe, warmup_s, hopeless_share = order
        window_s = self.duration_s * (probe or 1)
        slowdown = 1 + SPEED_NOISE * draw.normal() / math.sqrt(probe or 1)
        due_s, begun_s, end_s = self._serve(draw, load, warmup_s, window_s, slowdown)
        first_s = begun_s - due_s + 0.1 * slowdown
        latency_s = first_s if self.figure == "ttft" else end_s - due_s
        is_measured = due_s >= 0
        allowed = max(math.floor((ALLOWED_MISSES + hopeless_share) * is_measured.sum()), MIN_MISSES - 1)
        overdue_s = due_s[is_measured & (latency_s > self.limit_s)] + self.limit_s
        ran_s = min(float(overdue_s[allowed]), window_s) if len(overdue_s) > allowed else window_s
        is_cut, was_sent = ran_s < window_s, due_s < ran_s
        drain_s = min(end_s[was_sent].max(initial=ran_s) - ran_s, TIMEOUT_S)
        kept = is_measured & was_sent
        missed = float((latency_s[kept] > self.limit_s).mean()) if kept.any() else 1
        use = float(np.quantile(latency_s[kept], 1 - ALLOWED_MISSES, method="inverted_cdf")) if kept.any() else 0
        has_grown = self.over == "rate" and _has_grown(due_s[kept], first_s[kept], (end_s - due_s)[kept], window_s)
        served = float(((end_s.clip(0, ran_s) - begun_s.clip(0, ran_s)) / (end_s - begun_s)).sum())
        request_s = float((end_s.clip(0, ran_s) - due_s.clip(0, ran_s)).sum()) / served if served else math.inf
        passed: bool | None = missed <= ALLOWED_MISSES and not (is_cut or has_grown)
        if probe and use <= self.limit_s and not (kept.any() and has_settled(ran_s, request_s)):
            passed = None
        served_rate = served / ran_s if self.over == "rate" and served >= MIN_REQUESTS else None
        reading = Reading(load, passed, use / self.limit_s, probe, is_cut, served_rate, request_s, ran_s)
        return Sample(reading, missed, warmup_s + ran_s + drain_s, is_cut or has_grown)

    def _serve(
        self, draw: np.random.Generator, load: float, warmup_s: float, window_s: float, slowdown: float
    ) -> Floats:
        """Return when each request was due, got its slot and ended, in seconds from the end of the warm-up."""
        rows = []
        free_s = [-warmup_s] * self.slots
        if self.over == "rate":  # As in the load generator, the number of Poisson arrivals is fixed.
            spans = ((-warmup_s, 0), (0, window_s))
            due = sorted(at for a, b in spans for at in draw.uniform(a, b, math.ceil(load * (b - a))).tolist())
        else:
            due = [warmup_s * (client / load - 1) for client in range(int(load))]
        lengths = iter((slowdown * draw.uniform(0.5, 1.5, len(due) + int(3 * self.slots * window_s))).tolist())
        while due and due[0] < window_s:
            due_s = heapq.heappop(due)
            begun_s = max(due_s, free_s[0])
            heapq.heapreplace(free_s, end_s := begun_s + next(lengths))
            rows.append((due_s, begun_s, end_s))
            if self.over == "concurrency":
                heapq.heappush(due, end_s)
        return np.array(rows).T


def _has_grown(due_s: Floats, first_s: Floats, whole_s: Floats, window_s: float) -> bool:
    parts = (due_s * queue_growth.PARTS / window_s).astype(int)
    columns = (np.ones(len(parts)), 1e6 * due_s, 1e6 * first_s, 1e6 * whole_s)
    sums = np.array([np.bincount(parts, each, queue_growth.PARTS) for each in columns]).T.astype(int).tolist()
    measurement = Measurement(
        point=Point(scenario="chat", rate=1, repeat=1),
        started_at=datetime.fromtimestamp(0, UTC),
        window_us=round(1e6 * window_s),
        rows=Rows(),
        totals=Totals(waits=[Waits(*part) for part in sums]),
    )
    return bool(queue_growth.detect_growth([measurement]))


@cache
def find_true_limit(queue: Queue) -> float:
    """Return the load at which a full point passes half of the time, or the most clients that pass more often."""
    draw, load, loads = np.random.default_rng(queue.slots), float(queue.slots), []
    for index in range(CALIBRATION_POINTS):
        tried = round(load) if queue.over == "concurrency" else load
        passed = queue.measure(draw, Order(tried, None, queue.duration_s / 4, RELEASE_HOPELESS_SHARE)).reading.passed
        load *= math.exp((1 if passed else -1) * max(0.1 * 0.93**index, 0.005))
        loads.append(load)
    return fmean(loads[CALIBRATION_POINTS // 4 :])


def queue_trials(kind: Queue, count: int, seed: int, strategy: Strategy, has_guess: bool) -> list[Trial]:
    """Search engines of several sizes. The range varies, so that the loads fall differently around each limit."""
    found = []
    for index in range(count):
        queue, draw = kind._replace(slots=SLOTS[index % len(SLOTS)]), random.Random(f"{seed}/{index}")
        limit, search = find_true_limit(queue), Search(over=queue.over, min=1, max=draw.randint(150, 250))
        search = searching.add_guess(search, limit, draw) if has_guess else search
        measure = partial(queue.measure, np.random.default_rng([seed, index]))
        found.append(searching.run_search(search, limit, measure, strategy=strategy, duration_s=queue.duration_s))
    return found


QUEUES = {
    "queue, TTFT 1 s, 2m": Queue("rate", 0, "ttft", 1, 120),
    "queue, TTFT 1 s, 30s": Queue("rate", 0, "ttft", 1, 30),
    "queue, E2E 2 s, 2m": Queue("rate", 0, "e2e", 2, 120),
    "queue, growth only, 2m": Queue("rate", 0, "e2e", 60, 120),
    "queue, E2E 2.5 s, 2m": Queue("concurrency", 0, "e2e", 2.5, 120),
    "queue, E2E 2.5 s, 30s": Queue("concurrency", 0, "e2e", 2.5, 30),
}


def print_row(title: str, over: str, before: list[Trial], *afters: list[Trial]) -> None:
    before_s = fmean(each.gpu_seconds for each in before)
    cells = [f"{before_s:>7.0f} s {fmean(each.is_right for each in before):>6.1%}"]
    for after in afters:
        ratio = fmean(each.gpu_seconds for each in after) / before_s
        cells.append(f"{ratio:>9.3f} {fmean(each.is_right for each in after):>6.1%}")
    print(f"{title:<23} {over:<11}", *cells, flush=True)


def run(count: int = 300, seed: int = 0, gates: int = 0) -> None:
    if not (release := load_release()):
        print(f"search: skipped, as this clone lacks the release {RELEASE}. Run git fetch --unshallow.")
        return
    print(f"SIMULATED. {count} searches a cell: GPU seconds, or their ratio to the release's, and answers within 5%\n")
    print(f"{'problem':<23} {'over':<11} {'release':>16} {'from cold':>16} {'with a guess':>16}")
    problems = [
        (f"{curve}, {noise:.0%}", over, partial(searching.trials, over, curve, count, noise, seed))
        for curve, noise, over in searching.ROWS
    ] + [(title, queue.over, partial(queue_trials, queue, count, seed)) for title, queue in QUEUES.items()]
    columns, rows = ((release, False), (searching.TODAY, False), (searching.TODAY, True)), []
    for title, over, run_trials in problems:
        rows.append([run_trials(*column) for column in columns])
        print_row(title, over, *rows[-1])
    print_row("all problems", "", *(list(chain(*column)) for column in zip(*rows, strict=True)))
    if gates:
        print(f"\nA gate at 5% on {gates} pairs: Regressed / Unknown with nothing lost, and then with 15% lost")
        print(f"{'problem':<23} {'over':<11} {'release':>31} {'today':>31}")
        for curve, noise, over in searching.ROWS:
            verdicts = [
                each
                for strategy in (release, searching.TODAY)
                for each in searching.gate_verdicts(over, curve, gates, noise, seed, (0.15,), strategy).values()
            ]
            cells = (f"{each['False'] / gates:>6.1%} / {each['Unknown'] / gates:>6.1%}" for each in verdicts)
            print(f"{f'{curve}, {noise:.0%}':<23} {over:<11}", *cells, flush=True)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--trials", "count", type=click.IntRange(5), default=300, help="For each cell.")
@click.option("--gates", type=click.IntRange(0), default=0, help="Also gate this many pairs of each one's searches.")
@click.option("--seed", default=0)
def main(count: int, gates: int, seed: int) -> None:
    run(count, seed, gates)


if __name__ == "__main__":
    main()
