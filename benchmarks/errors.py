"""This module holds the figures of the last `inferbench run` against what the metronome really sent."""

import numpy as np
import pandas as pd
import product
from product import Json
from rig import Rig, true_tokens

PERCENTILES = (50, 90, 95, 99)


def find_true_ms(rig: Rig) -> dict[str, np.ndarray]:
    """Return the true percentiles of each latency. ITL covers all that was sent, so the run must have no warm-up."""
    rows = product.measured_truth(rig)
    values: dict[str, pd.Series] = {
        "ttftMs": rows.ttftMs,
        "tpotMs": ((rows.e2eMs - rows.ttftMs) / (rows.tokens - 1))[rows.tokens > 1],
        "itlMs": true_tokens(rig).itlMs.dropna(),
        "e2eMs": rows.e2eMs,
    }
    return {latency: np.percentile(each, PERCENTILES) for latency, each in values.items()}


def find_errors_ms(result: Json, true_ms: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each reported percentile minus the true one. A latency that was not reported is infinitely wrong."""
    return {
        latency: np.array([result.get(latency, {}).get(f"p{each}", np.inf) for each in PERCENTILES]) - values_ms
        for latency, values_ms in true_ms.items()
    }
