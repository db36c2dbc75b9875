"""Measurements as pandas tables."""

from collections.abc import Sequence

import pandas as pd

from inferbench_core.measurement import Measurement


def requests_frame(measurements: Sequence[Measurement]) -> pd.DataFrame:
    """A row for each request that was sent in a window."""
    return pd.concat([_requests(measurement) for measurement in measurements], ignore_index=True)


def _requests(measurement: Measurement) -> pd.DataFrame:
    numbers = pd.DataFrame(measurement.rows.model_dump(by_alias=False, exclude={"error"}), dtype="Int64")
    error = pd.Series(measurement.rows.error, dtype="string")
    e2e_us = numbers.e2e_us.where(error.isna())
    frame = pd.DataFrame(
        {
            "scenario": measurement.point.scenario,
            "concurrency": measurement.point.concurrency,
            "repeat": measurement.point.repeat,
            "sent_at": pd.Timestamp(measurement.started_at) + pd.to_timedelta(numbers.sent_us, unit="us"),
            "ttft_ms": numbers.ttft_us / 1000,
            "tpot_ms": (e2e_us - numbers.ttft_us) / (numbers.output_tokens - 1).replace(0, pd.NA) / 1000,
            "e2e_ms": e2e_us / 1000,
            "input_tokens": numbers.input_tokens,
            "output_tokens": numbers.output_tokens,
            "error": error,
            "simulated": measurement.simulated,
        }
    )
    return frame[numbers.sent_us >= 0]
