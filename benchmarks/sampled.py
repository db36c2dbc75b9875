"""This benchmark measures the figures of a client that times only a share of its requests against the truth."""

from typing import NamedTuple

import errors
import numpy as np
import pandas as pd
import product
import table
from product import Json
from rig import Rig, metronome, true_tokens
from workloads import steady, synthetic, waves

STREAMS = 2048
# The share of the replies that end at a random place, although they were told to ignore EOS.
EARLY_SHARES = {"uneven gaps": 0, "0.1% end early": 0.001, "20% end early": 0.2}
COLUMNS = ("case", "ITL from", "ITL p50", "ITL p99", "TTFT p50", "TTFT p99", "E2E p50", "E2E p99", "worst E2E")
RATE_COLUMNS = ("case", "ITL from", "tokens/s", "its error", "peak's error")


class SampledResult(NamedTuple):
    itl_share: float
    itl_errors: np.ndarray  # at p50 and p99, as shares of the true values
    errors_ms: list[float]  # of TTFT and E2E, at p50 and p99
    worst_e2e_error_ms: float
    warnings: str


def measure(rig: Rig, early_share: float) -> SampledResult:
    with metronome(rig, is_uneven=True, early_share=early_share) as server:
        result, _ = product.run(rig, {"url": server.url}, synthetic(waves(rig, 4, STREAMS), inputTokens=128))
    true_ms = errors.find_true_ms(rig)
    errors_ms = errors.find_errors_ms(result, true_ms)
    # Requests that left together may arrive in another order, so they are paired by their rank.
    reported_ms = np.sort(pd.read_parquet(rig.folder / "results" / "requests.parquet").e2e_ms)
    return SampledResult(
        result.get("itlShare", 1),
        (errors_ms["itlMs"] / true_ms["itlMs"])[[0, -1]],
        [*errors_ms["ttftMs"][[0, -1]], *errors_ms["e2eMs"][[0, -1]]],
        np.abs(reported_ms - np.sort(product.measured_truth(rig).e2eMs)).max(),
        product.warnings(result),
    )


def measure_rates(rig: Rig) -> None:
    """Print the errors of the rates, for which the times of gathered tokens are interpolated."""
    with metronome(rig, is_uneven=True) as server:
        result, _ = product.run(rig, {"url": server.url}, synthetic(steady(rig, STREAMS), inputTokens=128))
    by_second = count_true_tokens_by_second(rig, result)
    rate, peak = (result["throughput"][name] for name in ("outputTokensPerSecond", "peakOutputTokensPerSecond"))
    cells = [f"{result.get('itlShare', 1):.1%}", f"{rate:,.0f}", f"{rate / by_second.mean() - 1:+.3%}"]
    table.row(RATE_COLUMNS, ["uneven gaps", *cells, f"{peak / by_second.max() - 1:+.3%}"], product.warnings(result))


def count_true_tokens_by_second(rig: Rig, result: Json) -> np.ndarray:
    edges_ns = product.read_window_start_ns(rig) + 10**9 * np.arange(round(result["seconds"]) + 1)
    return np.asarray(np.diff(np.searchsorted(true_tokens(rig).left_ns, edges_ns)))


def run(rig: Rig, runs: int) -> None:
    table.head(f"Sampled ITL at {rig.scaled(STREAMS):,} streams. All but the share are errors, in % or ms.", COLUMNS)
    for case, early_share in EARLY_SHARES.items():
        for _ in range(runs):
            with table.attempt(case):
                found = measure(rig, early_share)
                cells = [
                    *(case, f"{found.itl_share:.1%}"),
                    *(f"{error:+.2%}" for error in found.itl_errors),
                    *(f"{error_ms:.3f}" for error_ms in (*found.errors_ms, found.worst_e2e_error_ms)),
                ]
                table.row(COLUMNS, cells, found.warnings)
    table.head("Output tokens a second in a window of 3 s, whose edges cut through gathered reads.", RATE_COLUMNS)
    for _ in range(runs):
        with table.attempt("rates"):
            measure_rates(rig)
