"""This benchmark measures each of the load generator's targets on one core, and says whether it is met."""

import errors
import flags
import numpy as np
import open_loop
import peers
import product
import sampled
import table
from rig import Rig, metronome
from workloads import steady, synthetic

COLUMNS = ("target", "met")


def measure_closed_loop(rig: Rig) -> list[tuple[str, bool, str]]:
    peer, own = (peers.measure(rig, client, peers.load_for(rig, client)) for client in ("vllm-rs", "inferbench"))
    assert own.e2e_errors_ms is not None
    ratio, errors_ms = own.chunk_us / peer.chunk_us, np.concatenate([own.ttft_errors_ms, own.e2e_errors_ms])
    costs = f"{own.chunk_us:.1f} µs against {peer.chunk_us:.1f} for vllm-rs, or {ratio:.2f} of it; at most 0.5"
    return [
        ("CPU a token", ratio <= 0.5, costs),
        judge_errors("errors, in step", errors_ms, own.note),
        ("memory", own.peak_mib < 250, f"{own.peak_mib:.0f} MiB; under 250"),
    ]


def measure_staggered(rig: Rig) -> list[tuple[str, bool, str]]:
    """Measure the errors again with clients that start one by one, and so do not all need a new request at once."""
    with metronome(rig) as server:
        result, _ = product.run(rig, {"url": server.url}, synthetic(steady(rig, peers.STREAMS), inputTokens=128))
    found_ms = errors.find_errors_ms(result, errors.find_true_ms(rig))
    errors_ms = np.concatenate([found_ms[latency][[0, -1]] for latency in ("ttftMs", "e2eMs")])
    return [judge_errors("errors, staggered", errors_ms, product.warnings(result))]


def judge_errors(name: str, errors_ms: np.ndarray, warnings: str) -> tuple[str, bool, str]:
    listed_ms = ", ".join(f"{error_ms:.3f}" for error_ms in errors_ms)
    text = f"TTFT and E2E off by {listed_ms} ms at p50 and p99; at most 0.1, and no warning. {warnings}"
    return name, np.abs(errors_ms).max() <= 0.1 and not warnings, text


def measure_sampled_itl(rig: Rig) -> list[tuple[str, bool, str]]:
    found = sampled.measure(rig, early_share=0)
    p50, p99 = found.itl_errors
    text = f"off by {p50:+.2%} at p50 and {p99:+.2%} at p99, from {found.itl_share:.1%} of the gaps; within 2%"
    return [("sampled ITL", np.abs(found.itl_errors).max() <= 0.02, text)]


def measure_open_loop(rig: Rig) -> list[tuple[str, bool, str]]:
    table.head("Open loop.", open_loop.COLUMNS)
    result, _ = open_loop.measure_schedule(rig)
    late_ms = result["queueMs"]["p99"]
    return [("open loop", late_ms < 1, f"{late_ms:.3f} ms late at p99, at {result['rate']:,.0f} a second; under 1")]


def measure_flags(rig: Rig) -> list[tuple[str, bool, str]]:
    verdicts = flags.run(rig, runs=1)
    is_met = verdicts.in_vain < 0.05 * verdicts.flagged and not verdicts.missed
    return [("ClientSaturated", is_met, f"{verdicts}; under 5%, and none")]


def run(rig: Rig, runs: int) -> None:
    rows, measures = [], [measure_closed_loop, measure_staggered, measure_sampled_itl, measure_open_loop]
    for measure in [*measures * runs, measure_flags]:
        with table.attempt(measure.__name__):
            rows += measure(rig)
    table.head(f"Targets, with {rig.scaled(peers.STREAMS):,} streams in the closed loops.", COLUMNS)
    for name, is_met, text in rows:
        table.row(COLUMNS, [name, "yes" if is_met else "NO"], text)
