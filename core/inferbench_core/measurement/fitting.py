"""This module makes a measurement of any length fit in a ConfigMap.

Totals, tallies, histograms and the breakdown are never touched, so counts, rates and verdicts stay exact. Only if
nothing else helps are the bounds of late reads left out, and `ClientSaturated` then goes by the count of late chunks.
"""

import math

import numpy as np

from inferbench_core.measurement.encoding import MAX_STORED_BYTES, MeasurementError, encode, fit_rows
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.rows import Rows

MAX_SPANS = 3600
_SPARE_BYTES = 20_000  # rows and the rest pack a little worse together than apart


def encode_to_fit(measurement: Measurement, max_row_bytes: int) -> bytes:
    """Return a stored form of at most `MAX_STORED_BYTES`. Raise `MeasurementError` if there is none."""
    measurement = _even_out_seconds(measurement)
    if (room_bytes := _find_room_for_rows(measurement)) < 0:
        measurement = measurement.replace(client=measurement.client.replace(doubts=None))
        room_bytes = _find_room_for_rows(measurement)
    stored = encode(fit_rows(measurement, max(min(max_row_bytes, room_bytes), 0)))
    if len(stored) > MAX_STORED_BYTES:
        raise MeasurementError(
            f"a measurement takes {len(stored):,} bytes with the fewest rows, and the limit is {MAX_STORED_BYTES:,}"
        )
    return stored


def _find_room_for_rows(measurement: Measurement) -> int:
    return MAX_STORED_BYTES - _SPARE_BYTES - len(encode(measurement.replace(rows=Rows())))


def _even_out_seconds(measurement: Measurement) -> Measurement:
    """Divide a long point into `MAX_SPANS` spans, and give each second the mean count of tokens of its span.

    Runs of equal numbers pack into almost nothing. The busiest second keeps its own count, so the peak stays exact.
    """
    counts = np.array(measurement.totals.tokens_by_second)
    whole_seconds = counts[: measurement.window_us // 1_000_000]  # a view, which leaves out the last, shorter second
    if len(whole_seconds) <= MAX_SPANS:
        return measurement
    busiest, span_s = int(whole_seconds.argmax()), math.ceil(len(whole_seconds) / MAX_SPANS)
    peak = whole_seconds[busiest]
    for span in np.split(whole_seconds, sorted({*range(span_s, len(whole_seconds), span_s), busiest, busiest + 1})):
        if len(span):
            span[:] = min(round(span.mean(), 2), peak)
    whole_seconds[busiest] = peak
    return measurement.replace(totals=measurement.totals.replace(tokens_by_second=counts.tolist()))
