"""This benchmark checks that an open loop keeps its schedule, and how time and memory grow up to a million requests."""

import product
import table
from product import Json
from rig import Rig, Usage, metronome, truth

RATE = 2000
DURATION_S = 60
SIZES = (100_000, 1_000_000)
COLUMNS = ("requests", "asked/s", "arrived/s", "off by", "queue p50", "queue p99", "wall s", "CPU s", "MiB")


def measure(rig: Rig, rate: int, length: Json) -> tuple[Json, Usage]:
    scenario = {
        "workload": {"synthetic": {"inputTokens": 128, "outputTokens": 16}},
        "load": {"rate": [rate], "arrivals": "poisson"} | length,
    }
    with metronome(rig) as server:
        result, usage = product.run(rig, {"url": server.url}, scenario)
    arrived_ns = (product.measured_truth(rig) if "duration" in length else truth(rig)).arrived_ns
    arrival_rate = (len(arrived_ns) - 1) / (arrived_ns.max() - arrived_ns.min()) * 1e9
    cells = [
        f"{len(arrived_ns):,}",
        f"{rate:,}",
        f"{arrival_rate:,.1f}",
        f"{arrival_rate / rate - 1:+.2%}",
        *(f"{result['queueMs'][percentile]:.3f}" for percentile in ("p50", "p99")),
        f"{wall_s(usage):.1f}",
        f"{usage.cpu_s[-1]:.1f}",
        f"{usage.peak_mib:,.0f}",
    ]
    table.row(COLUMNS, cells, product.warnings(result))
    return result, usage


def measure_schedule(rig: Rig) -> tuple[Json, Usage]:
    return measure(rig, RATE, {"warmup": "1s", "duration": f"{rig.scaled(DURATION_S)}s"})


def wall_s(usage: Usage) -> float:
    return float(usage.times_s[-1] - usage.times_s[0])


def run_schedule(rig: Rig, runs: int) -> None:
    table.head("Open loop. Arrivals are as the server saw them; queue is queueMs.", COLUMNS)
    for _ in range(runs):
        with table.attempt("open-loop"):
            measure_schedule(rig)


def run_million(rig: Rig, rate: int, runs: int) -> None:
    table.head("A long open loop against a short one. Time and memory cover the whole command.", COLUMNS)
    for _ in range(runs):
        with table.attempt("million"):
            short, long = (measure(rig, rate, {"requests": rig.scaled(size)})[1] for size in SIZES)
            pairs = (wall_s(long), wall_s(short)), (long.cpu_s[-1], short.cpu_s[-1]), (long.peak_mib, short.peak_mib)
            table.row(COLUMNS, [f"x {SIZES[1] // SIZES[0]}", *[""] * 5, *(table.ratio(*pair) for pair in pairs)])
