"""Measurements as pandas tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from inferbench_core.measurement import Measurement


def requests_frame(measurements: Sequence[Measurement]) -> pd.DataFrame:
    """A row for each request that was due in a window."""
    return pd.concat([_requests(measurement) for measurement in measurements], ignore_index=True)


def _requests(measurement: Measurement) -> pd.DataFrame:
    point, rows = measurement.point, measurement.rows
    numbers = pd.DataFrame(
        {name: pd.array(column, "Int64") for name, column in rows if name.endswith(("_us", "_tokens"))}
    )
    error = pd.Series(rows.error, dtype="string")
    e2e_us = numbers.e2e_us.where(error.isna())
    frame = pd.DataFrame(
        {
            "scenario": point.scenario,
            "concurrency": pd.Series(point.concurrency, numbers.index, "Int64"),
            "rate": pd.Series(point.rate, numbers.index, "Float64"),
            "speed": pd.Series(point.speed, numbers.index, "Float64"),
            "repeat": point.repeat,
            "sent_at": pd.Timestamp(measurement.started_at) + pd.to_timedelta(numbers.sent_us, unit="us"),
            "queue_ms": numbers.queue_us.mask(np.full(len(rows), bool(point.concurrency))) / 1000,
            "ttft_ms": numbers.ttft_us / 1000,
            "tpot_ms": (e2e_us - numbers.ttft_us) / (numbers.output_tokens - 1).replace(0, pd.NA) / 1000,
            "e2e_ms": e2e_us / 1000,
            "input_tokens": numbers.input_tokens,
            "output_tokens": numbers.output_tokens,
            "wrong_answer": np.array(rows.wrong, bool),
            "error": error,
            "simulated": measurement.simulated,
        }
    )
    return frame[rows.measured()]
