"""Measure on seeded models how often a search lands within its precision, how often a gate on its answer is right, and
how often a growing queue is caught."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

import click

from inferbench_core.comparison import regression
from inferbench_core.comparison.baseline import Reference
from inferbench_core.measurement import queue_growth
from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.totals import Totals
from inferbench_core.planning.bisection import LoadOutcome, LoadOutcomes
from inferbench_core.planning.limit_belief import Reading
from inferbench_core.planning.probes import choose_length
from inferbench_core.planning.probing import Step, next_step
from inferbench_core.planning.warmups import choose_warmup
from inferbench_core.spec.gate_spec import Baseline
from inferbench_core.spec.load_spec import Load, Search
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.benchmark_status import Status
from inferbench_core.status.results import SearchResult
from inferbench_loadgen.points import arrivals
from inferbench_loadgen.points.early_stop import HOPELESS_SHARE, MIN_MISSES

ALLOWED_MISSES = 0.01
NOISE = 0.03
SCATTER = NormalDist(0, 0.1)  # of the logarithm of latency, from request to request
KNEE_UTILIZATION = 0.8
DURATION_S, REQUEST_S, TIMEOUT_S = 120, 1, 600  # of a full point, of a request, and the longest wait for one
LOSSES = (0.10, 0.15, 0.25)  # of the true limit, in a real regression

Over = Literal["rate", "concurrency"]
# From the load, as a share of the true limit, and one measurement's noise factor, to the share of requests that miss
# and the 99th percentile of latency as a multiple of its limit.
Curve = Callable[[float, float], tuple[float, float]]


def _scatter(slowdown: float) -> tuple[float, float]:
    """Return the share of requests that miss the limit at this slowdown. At 1, it is exactly the allowed share."""
    return 1 - SCATTER.cdf(SCATTER.inv_cdf(1 - ALLOWED_MISSES) - math.log(slowdown)), slowdown


def _knee(load: float, noise: float) -> tuple[float, float]:
    """Model an M/M/1 queue, whose latency is exponential with rate service minus arrivals."""
    room = max((1 / noise - KNEE_UTILIZATION * load) / (1 - KNEE_UTILIZATION), 0)
    return ALLOWED_MISSES**room, 1 / room if room else math.inf


CURVES: dict[str, Curve] = {
    "knee": _knee,
    "proportional": lambda load, noise: _scatter(load * noise),
    "cliff": lambda load, noise: (1, 10) if load * noise > 1 else (0, 0.5),
    "shallow": lambda load, noise: _scatter((25 + 10 * load) / 35 * noise),
}
OVERS: tuple[Over, ...] = ("rate", "concurrency")
ROWS = [
    (curve, noise, over)
    for curve, noise in [*((each, NOISE) for each in CURVES), ("knee", 2 * NOISE)]
    for over in OVERS
]


class Sample(NamedTuple):
    """This is what a model gives for one measurement."""

    reading: Reading
    missed_share: float
    gpu_seconds: float
    """These cover the warm-up, the measured period as far as it ran, and the wait until the engine is idle."""
    is_ruled_out: bool = False
    """It was cut short, or its queue grew."""


class Order(NamedTuple):
    """This is what a search asks of the load generator."""

    load: float
    probe: float | None
    warmup_s: float
    hopeless_share: float


Measure = Callable[[Order], Sample]


class Strategy(NamedTuple):
    """This is how one version of the search works."""

    choose_step: Callable[[Scenario, int, LoadOutcomes, list[Reading]], Step]
    """It gets the scenario, the repeats, the outcomes of the full points and all readings."""
    choose_warmup: Callable[[float, list[Reading], float], float]
    hopeless_share: float


class Trial(NamedTuple):
    answer: float
    truth: float
    measurements: int
    at_least: bool
    gpu_seconds: float

    @property
    def is_right(self) -> bool:
        return abs(self.answer - self.truth) <= 0.05 * self.truth


def choose_step(scenario: Scenario, repeats: int, outcomes: LoadOutcomes, readings: list[Reading]) -> Step:
    assert scenario.load.search
    return next_step(scenario.load.search, repeats, outcomes, readings, partial(choose_length, scenario, readings))


TODAY = Strategy(choose_step, choose_warmup, HOPELESS_SHARE)


def run_search(
    search: Search,
    limit: float,
    measure: Measure,
    repeats: int = 1,
    strategy: Strategy = TODAY,
    duration_s: int = DURATION_S,
) -> Trial:
    scenario = Scenario(name="chat", load=Load(search=search, duration=f"{duration_s}s"))
    full: dict[float, list[Sample]] = defaultdict(list)
    outcomes: dict[float, LoadOutcome] = {}
    samples: list[Sample] = []
    readings: list[Reading] = []
    while load := (step := strategy.choose_step(scenario, repeats, outcomes, readings)).next_load:
        usual_s = duration_s / 4
        warmup_s = step.probe * usual_s if step.probe else strategy.choose_warmup(load, readings, usual_s)
        samples.append(measure(Order(load, step.probe, warmup_s, strategy.hopeless_share)))
        readings.append(samples[-1].reading)
        if not step.probe:
            (own := full[load]).append(samples[-1])
            is_ruled_out = any(each.is_ruled_out for each in own)
            holds = fmean(each.missed_share for each in own) <= ALLOWED_MISSES and not is_ruled_out
            outcomes[load] = LoadOutcome(len(own), sum(bool(each.reading.passed) for each in own), holds)
    truth = math.floor(limit) if search.over == "concurrency" else limit
    return Trial(step.answer or 0, truth, len(samples), step.at_least, sum(each.gpu_seconds for each in samples))


def measure_curve(over: str, limit: float, curve: Curve, noise: Callable[[], float]) -> Measure:
    """Measure on a curve. Noise grows with the square root of how much shorter than a full point a measurement is."""

    def measure(order: Order) -> Sample:
        load, probe, warmup_s, hopeless_share = order
        share = probe or 1
        factor = max(1 + (noise() - 1) / math.sqrt(share), 0.1)
        missed, limit_use = curve(load / limit, factor)
        window_s = share * DURATION_S
        to_stop = max((ALLOWED_MISSES + hopeless_share) * window_s, MIN_MISSES / load)
        ran_s = min(to_stop / missed + REQUEST_S, window_s) if missed else window_s
        if is_cut := ran_s < window_s:
            factor += (noise() - 1) * math.sqrt((window_s / ran_s - 1) / share)
            limit_use = max(curve(load / limit, max(factor, 0.1))[1], 1.01)
        sent_s, capacity = warmup_s + ran_s, limit / KNEE_UTILIZATION / max(factor, 0.5)
        overload = max(load / capacity - 1, 0)
        drain_s = REQUEST_S + min(overload * (sent_s if over == "rate" else REQUEST_S), TIMEOUT_S)
        served = min(load, capacity) if over == "rate" and curve is _knee else None  # the others have no capacity
        reading = Reading(load, missed <= ALLOWED_MISSES, limit_use, probe, is_cut, served, REQUEST_S, ran_s)
        return Sample(reading, missed, sent_s + (drain_s if curve is _knee else REQUEST_S), is_cut)

    return measure


def trial(
    search: Search,
    limit: float,
    curve: Curve,
    noise: Callable[[], float],
    repeats: int = 1,
    strategy: Strategy = TODAY,
) -> Trial:
    return run_search(search, limit, measure_curve(search.over, limit, curve, noise), repeats, strategy)


def add_guess(search: Search, limit: float, draw: random.Random) -> Search:
    """Start from a neighbour's answer, which is off by up to 30%."""
    return search.replace(start=limit * draw.uniform(0.7, 1.3))


def trials(
    over: Over,
    curve: str,
    count: int,
    noise: float = NOISE,
    seed: int = 0,
    strategy: Strategy = TODAY,
    has_guess: bool = False,
) -> list[Trial]:
    """Run `count` searches, whose true limits are spread evenly on a log scale from 1 to 200."""
    found, search = [], Search(over=over, min=1, max=200, precision=0.05)
    for index in range(count):
        limit, draw = 200 ** ((index + 0.5) / count), random.Random(f"{seed}/{over}/{curve}/{index}")
        own = add_guess(search, limit, draw) if has_guess else search
        found.append(trial(own, limit, CURVES[curve], partial(draw.gauss, 1, noise), strategy=strategy))
    return found


def gate_verdicts(
    over: Over,
    curve: str,
    count: int,
    noise: float = NOISE,
    seed: int = 0,
    losses: tuple[float, ...] = LOSSES,
    strategy: Strategy = TODAY,
) -> dict[float, Counter[str]]:
    """Gate `count` pairs of searches at 5%, and count the statuses of NoRegression for each loss of capacity.

    The entry for 0 is of a server that did not change. The true limits are spread on a log scale from 2 to 180.
    """
    draw, search = random.Random(f"{seed}/{over}/{curve}"), Search(over=over, min=1, max=200, precision=0.05)

    def measure(limit: float) -> Reference:
        found = trial(search, limit, CURVES[curve], lambda: draw.gauss(1, noise), strategy=strategy)
        result = SearchResult(
            scenario="chat",
            over=over,
            outcome="Found" if found.answer else "MinFails",
            load=found.answer or None,
            at_least=found.at_least,
            precision=search.precision,
            objective="",
            message="",
        )
        return Reference(status=Status(searches=[result]))

    verdicts: dict[float, Counter[str]] = {loss: Counter() for loss in (0, *losses)}
    for limit in (2 * 90 ** ((index + 0.5) / count) for index in range(count)):
        baseline = measure(limit)
        for loss, counts in verdicts.items():
            counts[regression.judge_against(baseline, measure(limit * (1 - loss)), Baseline()).status] += 1
    return verdicts


def print_gate_verdicts(count: int, seed: int) -> None:
    print("\nA gate at 5% on the answer: the shares that are Regressed / Unknown, by the capacity that was really lost")
    print(f"{'curve':<13} noise  {'over':<12}", *(f"{loss:>15.0%}" for loss in (0, *LOSSES)))
    for curve, noise, over in ROWS:
        verdicts = gate_verdicts(over, curve, count, noise, seed).values()
        cells = (f"{each['False'] / count:>6.1%} / {each['Unknown'] / count:>6.1%}" for each in verdicts)
        print(f"{curve:<13} {noise:>5.0%}  {over:<12}", *cells, flush=True)


def queue(utilization: float, requests: int, seed: int) -> Measurement:
    """Simulate Poisson arrivals at eight slots that each take 0.5 to 1.5 s, after a warm-up of a quarter of the
    window."""
    rate, draw, free_s = 8 * utilization, random.Random(seed), [0.0] * 8
    warmup, rows = requests // 4, Rows()
    for count, start_s in ((warmup, -warmup / rate), (requests, 0)):
        for due_ns, _ in zip(arrivals.at_rate(rate, 1, count, f"{seed}/{count}"), range(count), strict=False):
            due_s, slot = start_s + due_ns / 1e9, free_s.index(min(free_s))
            begun_s = max(due_s + warmup / rate, free_s[slot])
            free_s[slot] = begun_s + draw.uniform(0.5, 1.5)
            rows.sent_us.append(round(due_s * 1e6))
            rows.ttft_us.append(round((begun_s - warmup / rate - due_s + 0.05) * 1e6))
            rows.e2e_us.append(round((free_s[slot] - warmup / rate - due_s) * 1e6))
            rows.queue_us.append(0)
            rows.error.append(None)
    window_us = round(requests / rate * 1e6)
    return Measurement(
        point=Point(scenario="chat", rate=rate, repeat=1),
        started_at=datetime.fromtimestamp(0, UTC),
        window_us=window_us,
        rows=Rows(),
        totals=Totals(waits=queue_growth.sum_waits_by_part(rows, window_us)),
    )


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--trials", "count", type=click.IntRange(5), default=1000, help="For each row.")
@click.option("--seed", default=0)
def main(count: int, seed: int) -> None:
    print("SIMULATED\n")
    print("curve         noise  over         within 5%  or 1 client  over 5% high  measurements: mean  most")
    for curve, noise, over in ROWS:
        found = trials(over, curve, count, noise, seed)
        near = fmean(each.is_right or abs(each.answer - each.truth) <= 1 for each in found)
        high = fmean(each.answer > 1.05 * each.truth for each in found)
        used = [each.measurements for each in found]
        print(
            f"{curve:<13} {noise:>5.0%}  {over:<12} {fmean(each.is_right for each in found):>9.1%}  "
            f"{'' if over == 'rate' else f'{near:.1%}':>11}  {high:>12.1%}  {fmean(used):>18.1f}  {max(used):>4}"
        )
    print_gate_verdicts(count // 5, seed)
    utilizations = (0.5, 0.8, 0.9, 0.95, 1.05, 1.1, 1.2, 1.5)
    print("\nQueueGrowing, by the rate's share of what the engine can serve")
    print("requests", *(f"{each:>6.0%}" for each in utilizations))
    for requests in (100, 300, 3000):
        seeds = range(seed * count, seed * count + count // 5)
        shares = (
            fmean(bool(queue_growth.detect_growth([queue(each, requests, n)])) for n in seeds) for each in utilizations
        )
        print(f"{requests:>8}", *(f"{share:>6.1%}" for share in shares))


if __name__ == "__main__":
    main()
