"""Estimates where a search's limit lies from all that its measurements show, and not only from their verdicts.

A measurement's latency says how far its load is from the limit, once it is known how latency rises with load. That is
not known, so the belief weighs a family of curves, from a shallow one to a cliff, together with several levels of
noise. On a cliff, latency says nothing, and the belief is that of the verdicts alone.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from inferbench_core.measurement.statistics import Floats
from inferbench_core.planning.bisection import FLUKE_CHANCE, Belief
from inferbench_core.spec.load_spec import Search

# A curve is log(latency / limit) = depth * ((load / true limit) ** steepness - 1).
DEPTHS, STEEPNESSES = (
    grid.ravel() for grid in np.meshgrid(np.geomspace(0.15, 8, 9), [0.12, 0.25, 0.5, 1, 1.7, 3, 5, 9, 20, 200])
)
CURVE_TOLERANCE = 0.25  # how far a real curve may be from the nearest of these, as a share of the logarithm
MIN_TOLERANCE = 0.01
OFF_CURVE_WEIGHT = 0.01  # of a latency that fits no curve, whose verdict still counts
MAX_EXCESS = 0.7  # Beyond twice the limit, latency depends on how long a queue had to grow.
# These are in units of the bisection's noise.
NOISE_LEVELS, NOISE_CHANCES = np.array([0.4, 1, 2.2, 6]), np.array([0.25, 0.5, 0.22, 0.03])
# All probes may err alike, as when a queue needs longer than a probe to show. These are the chance of each such error,
# and the range of the logarithm of the factor by which the probes' limit then exceeds the true one.
PROBE_ERRORS = ((0.4, 0.0, 0.0), (0.57, -0.02, 0.2), (0.03, -0.5, 1.5))
COARSENING = 4  # The likelihood is computed at every fourth limit, and interpolated.
GUESS_CHANCE, GUESS_SPREAD = 0.8, 0.2  # that `start` is about right, and then its deviation as a share
OVERLOAD_SHARE = 0.75  # An engine that serves less than this share of a rate is at its capacity.
CAPACITY_MARGIN, OVER_CAPACITY_WEIGHT = 1.3, 0.03


class Reading(NamedTuple):
    """A reading is what one measurement says about the limit."""

    load: float
    passed: bool | None
    """This is None if the measurement has no verdict."""
    limit_use: float | None = None
    """This is the latency that the SLO's attainment asks about, as a multiple of its limit."""
    probe: float | None = None
    """A probe has its share of a full point's length."""
    is_cut_short: bool = False
    served_rate: float | None = None
    """In a search over rate, these are the requests a second that the engine served."""
    request_s: float = 0
    """This is how long a request took on average."""
    window_s: float = 0
    """This is how long the measured period ran."""


class LimitBelief(Belief):
    """The probability of each possible limit, given the readings and a guess."""

    def __init__(self, search: Search, readings: Sequence[Reading], guess: float | None) -> None:
        super().__init__(search, {})
        logs = np.log(self._limits)
        grid = _Grid(float(logs[0]), float(logs[-1]), len(logs) // COARSENING + 2, self._noise)
        judged = sorted((each for each in readings if each.passed is not None), key=lambda each: not each.probe)
        joint = _combine_readings(grid, tuple(judged))
        if judged and judged[-1].probe:
            joint = _allow_for_probe_errors(grid, joint.sum(axis=(0, 1), keepdims=True))
        likelihood = np.exp(np.interp(logs, grid.logs, np.log(joint.sum(axis=(0, 1), dtype=float) + 1e-30)))
        prior = self._weights
        if guess:
            guess = min(max(guess, search.min), search.max)
            near = np.exp(-0.5 * (np.log(self._limits / guess) / GUESS_SPREAD) ** 2)
            prior = (1 - GUESS_CHANCE) * prior + GUESS_CHANCE * near / near.sum()
        self._set_weights(prior * likelihood)

    def quantile(self, share: float) -> float:
        """Return the load, within the search's range, below which the limit lies with this probability."""
        at = min(int(np.searchsorted(np.cumsum(self._weights), share)), len(self._limits) - 1)
        return min(max(float(self._limits[at]), self._search.min), self._search.max)

    def chance_to_pass(self, load: float, times: int) -> float:
        return float(self._weights @ self._chance_to_pass(load) ** times)

    def chance_too_high(self, load: float) -> float:
        """Return the probability that the load is above the true answer by more than the precision."""
        least = load / (1 + self._search.precision)
        return self.chance_below(math.ceil(least) if self._is_whole else least)

    def chance_below(self, load: float) -> float:
        return float(self._weights[self._limits < load].sum())


class _Grid(NamedTuple):
    """These are the evenly spaced logarithms of the limits for which likelihoods are computed."""

    low: float
    high: float
    size: int
    noise: float

    @property
    def logs(self) -> Floats:
        return np.linspace(self.low, self.high, self.size)


@lru_cache(maxsize=4)  # Each step adds one reading to those of the step before.
def _combine_readings(grid: _Grid, readings: tuple[Reading, ...]) -> Floats:
    """Return the likelihood of the readings, probes first, for each level of noise, each curve and each limit."""
    if not readings:
        return np.tile(NOISE_CHANCES.astype(np.float32)[:, None, None], (1, len(DEPTHS), grid.size))
    earlier, last = readings[:-1], readings[-1]
    joint = _combine_readings(grid, earlier)
    if earlier and earlier[-1].probe and not last.probe:
        joint = _allow_for_probe_errors(grid, joint)
    joint = joint * _compute_likelihood(grid, last)
    return np.asarray(np.maximum(joint / joint.max(), 1e-25))


def _compute_likelihood(grid: _Grid, reading: Reading) -> Floats:
    scales = (0.85 * math.sqrt(reading.probe or 1) / (grid.noise * NOISE_LEVELS)).astype(np.float32)[:, None, None]
    excess = (math.log(reading.load) - grid.logs).astype(np.float32)

    def chance_under(bounds: Floats) -> Floats:
        """Return the chance that the load, as noise made it seem, exceeded the limit by less than each bound."""
        return np.asarray(0.5 + 0.5 * np.tanh(scales * (bounds.astype(np.float32)[:, None] - excess)))

    passing = chance_under(np.zeros(1))
    chance = FLUKE_CHANCE + (passing if reading.passed else 1 - passing)
    if bounds := _bound_latency(reading):
        low, high = (_invert_curves(each) for each in bounds)
        chance = OFF_CURVE_WEIGHT * chance + np.maximum(chance_under(high) - chance_under(low), 0)
    if not reading.passed and reading.served_rate and reading.served_rate < OVERLOAD_SHARE * reading.load:
        is_over = grid.logs > math.log(CAPACITY_MARGIN * reading.served_rate)
        chance = chance * np.where(is_over, OVER_CAPACITY_WEIGHT, 1).astype(np.float32)
    return np.asarray(chance)


def _allow_for_probe_errors(grid: _Grid, joint: Floats) -> Floats:
    """Turn the likelihood of the probes' limit into that of the true limit."""
    size, step = grid.size, (grid.high - grid.low) / (grid.size - 1)
    reach = math.ceil(max(max(-low, high) for _, low, high in PROBE_ERRORS) / step) + 1
    sums = np.cumsum(np.pad(joint, ((0, 0), (0, 0), (reach, reach)), "edge"), axis=2, dtype=float)
    mixed = np.zeros(joint.shape)
    for chance, low, high in PROBE_ERRORS:
        before, last = reach + round(low / step) - 1, reach + round(high / step)
        mixed += chance / (last - before) * (sums[..., last : last + size] - sums[..., before : before + size])
    return np.asarray(mixed, np.float32)


def _bound_latency(reading: Reading) -> tuple[float, float] | None:
    """Return the range of log(latency / limit) that the reading stands for, unless latency did not decide it."""
    if not reading.limit_use or reading.passed != (reading.limit_use <= 1):
        return None
    level = min(math.log(reading.limit_use), MAX_EXCESS)
    tolerance = CURVE_TOLERANCE * abs(level) + MIN_TOLERANCE
    if reading.passed:
        return level - tolerance, min(level + tolerance, 0)
    if reading.is_cut_short:  # it was stopped at a bad moment, and had no time to get worse
        return level / 2, math.inf
    return max(level - tolerance, 0), level + tolerance if level < MAX_EXCESS else math.inf


def _invert_curves(level: float) -> Floats:
    """Return, for each curve, the log(load / true limit) at which it has this level, or -inf if it is never so low."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.maximum(1 + level / DEPTHS, 0)) / STEEPNESSES)
