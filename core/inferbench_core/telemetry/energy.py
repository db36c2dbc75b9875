"""Computes the GPUs' energy from samples, which arrive at the source's own pace.

A point's "window" is its measured period, and samples seldom fall on its edges. This module guarantees the following.

- An energy is returned only if each estimate of its error is at most 3%. Otherwise the answer is None, never a guess.
- A total covers every GPU and every repeat, or it is None. A sum with a part missing is never returned.
- Only samples from inside the window count, so power from the warm-up or from a pause does not leak into it.
- A card's energy counter is preferred. Its power readings are integrated instead if the counter is missing, was reset,
  stood still, was not timed closely enough or implies an impossible power.

The stretches before the first sample and after the last are assumed to draw the mean power. The error of that is
estimated as their share of the window, times how much the power varies. Long gaps between power readings, and the
uncertainty in when a counter was read, are each held to the same limit.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.samples import GpuSample

MAX_ERROR_SHARE = 0.03
# However even the readings are, the unobserved ends of a window may differ from the mean power by this share.
STEADY_DEVIATION = 0.1  # in a window between a warm-up and a cool-down
UNSTEADY_DEVIATION = 0.15  # in a window that starts and ends idle
MIN_READINGS = 4
DENSE_GAP_US = 2_500_000  # a power reading is a mean over about a second
MAX_PLAUSIBLE_WATTS = 5000

Track = list[GpuSample]


class Energy(NamedTuple):
    joules: float
    method: Literal["counter", "power"]


class _Reading(NamedTuple):
    """These are the fields of a sample that its energy depends on. It is far quicker to make than a sample's copy."""

    uuid: str
    at_us: int
    doubt_us: int
    power_watts: float | None
    energy_joules: float | None


S = TypeVar("S", GpuSample, _Reading)


def split_by_gpu(samples: Iterable[S], start_us: int, end_us: int) -> list[list[S]]:
    """Return each GPU's samples inside a window. A GPU that has samples only outside it gets an empty track."""
    by_uuid: dict[str, list[S]] = defaultdict(list)
    for sample in samples:
        track = by_uuid[sample.uuid]
        if start_us <= sample.at_us <= end_us:
            track.append(sample)
    return list(by_uuid.values())


def average_over_time(times_us: Sequence[int], values: Sequence[float]) -> float:
    """Return the mean of the values over time, interpolating linearly between them."""
    span_us = times_us[-1] - times_us[0]
    return float(np.trapezoid(values, times_us) / span_us if span_us else np.mean(values))


def add_up(parts: Sequence[Energy | None]) -> Energy | None:
    """Return the sum of the parts, or None if any part is missing."""
    known = [part for part in parts if part]
    if not known or len(known) < len(parts):
        return None
    is_counted = all(part.method == "counter" for part in known)
    return Energy(sum(part.joules for part in known), "counter" if is_counted else "power")


def measure_window(measurement: Measurement, is_steady: bool) -> Energy | None:
    """Return the energy of all GPUs over one measurement's window."""
    deviation = STEADY_DEVIATION if is_steady else UNSTEADY_DEVIATION
    return _measure_between(measurement.telemetry.samples, 0, measurement.window_us, deviation)


def measure_run(measurements: Sequence[Measurement]) -> Energy | None:
    """Return the energy of all GPUs over a whole run, pauses included.

    The measurements must be in the order in which they were made. Each attempt is summed apart, as it may have had
    other cards.
    """
    return add_up([_measure_attempt(list(each)) for _, each in groupby(measurements, lambda each: each.attempt)])


def _measure_attempt(measurements: list[Measurement]) -> Energy | None:
    if not all(each.telemetry.samples for each in measurements):
        return None
    starts_us = [round((each.started_at - measurements[0].started_at).total_seconds() * 1e6) for each in measurements]
    samples = [
        _Reading(sample.uuid, sample.at_us + start_us, sample.doubt_us, sample.power_watts, sample.energy_joules)
        for each, start_us in zip(measurements, starts_us, strict=True)
        for sample in each.telemetry.samples
    ]
    end_us = starts_us[-1] + measurements[-1].window_us
    return _measure_between(samples, measurements[0].telemetry.since_us, end_us, UNSTEADY_DEVIATION)


def _measure_between(samples: Iterable[S], start_us: int, end_us: int, least_deviation: float) -> Energy | None:
    return add_up(
        [_measure_gpu(each, end_us - start_us, least_deviation) for each in split_by_gpu(samples, start_us, end_us)]
    )


def _measure_gpu(track: list[S], length_us: int, least_deviation: float) -> Energy | None:
    """Return one GPU's energy from its counter, or else from its power readings, or None if neither is exact enough."""
    powers = [(sample.at_us, sample.power_watts) for sample in track if sample.power_watts]
    counts = [(sample, sample.energy_joules) for sample in track if sample.energy_joules]
    step_watts = [(b - a) / max(after.at_us - before.at_us, 1) * 1e6 for (before, a), (after, b) in pairwise(counts)]
    deviation = _estimate_deviation([watts for _, watts in powers] if len(powers) >= MIN_READINGS else step_watts)
    # The counter's steps show how the power varies only if they are long. Short ones mostly show jitter in timing.
    if step_watts and min(step_watts) > 0 and length_us > DENSE_GAP_US * len(counts):
        deviation = max(deviation, _estimate_deviation(step_watts))

    def is_covered(span_us: int) -> bool:
        """Return whether samples over this span leave little enough of the window unobserved."""
        return span_us > 0 and (1 - span_us / length_us) * max(deviation, least_deviation) <= MAX_ERROR_SHARE

    if step_watts and min(step_watts) > 0:  # otherwise the counter was reset or stood still
        (first, first_joules), (last, last_joules) = counts[0], counts[-1]
        span_us = last.at_us - first.at_us
        is_timed = is_covered(span_us) and first.doubt_us + last.doubt_us <= MAX_ERROR_SHARE * span_us
        if is_timed and (watts := (last_joules - first_joules) / span_us * 1e6) < MAX_PLAUSIBLE_WATTS:
            return Energy(watts * length_us / 1e6, "counter")
    times_us = [at_us for at_us, _ in powers]
    if len(powers) < MIN_READINGS or not is_covered(times_us[-1] - times_us[0]):
        return None
    gaps_us = np.diff(times_us)
    # The power between readings that are far apart is unobserved too.
    if np.linalg.norm(gaps_us[gaps_us > DENSE_GAP_US]) / length_us * max(deviation, least_deviation) > MAX_ERROR_SHARE:
        return None
    return Energy(average_over_time(times_us, [watts for _, watts in powers]) * length_us / 1e6, "power")


def _estimate_deviation(watts: list[float]) -> float:
    """Return the share by which an unobserved stretch may differ from the mean power. Fewer readings give more."""
    readings = np.array(watts)
    if len(watts) < MIN_READINGS - 1 or (mean := readings.mean()) <= 0:
        return 1
    return min(float((1.5 + 6 / len(watts)) * readings.std(ddof=1) / mean), 1)
