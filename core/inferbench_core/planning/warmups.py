"""Shortens the default warm-up of a search's full points, once earlier points have warmed the engine."""

import math
from collections.abc import Sequence

from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.planning.limit_belief import Reading
from inferbench_core.planning.probes import MIN_SECONDS, REQUEST_LENGTHS, can_probe, take_reading
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario


def can_shorten_warmup(scenario: Scenario) -> bool:
    """Check that a warm-up has only a queue to fill.

    Prefixes and repeated prompts must reach the cache first, and a mix's mean latency hides its slowest class.
    """
    synthetic = scenario.workload.synthetic
    fills_cache = synthetic and (synthetic.shared_prefix_tokens or synthetic.prompts)
    return can_probe(scenario) and not (scenario.mix or fills_cache)


def choose_warmup(load: float, readings: Sequence[Reading], default_s: float) -> float:
    """Return the seconds of warm-up for a full point at this load, on the engine that gave these readings."""
    if not readings:
        return default_s
    nearest = min(readings, key=lambda each: (abs(math.log(each.load / load)), -each.request_s))
    settling_s = REQUEST_LENGTHS * nearest.request_s * max(load / nearest.load, 1)
    # The engine is warm once it has been under load for as long as the default warm-up.
    warming_s = default_s - sum(each.window_s for each in readings)
    return min(round(max(settling_s, warming_s, MIN_SECONDS), 3), default_s)


def shorten_warmup(written: Spec, spec: Spec, point: Point, measurements: Sequence[Measurement], attempt: int) -> Point:
    """Return the point with the warm-up that it needs. `written` is the user's spec, and `spec` the resolved one.

    Only this attempt's measurements count, since each attempt starts its engine anew.
    """
    scenario = spec.scenario(point.scenario)
    is_default = any(each.name == scenario.name and not each.load.warmup for each in written.scenarios)
    if point.hints is None or point.probe or not (is_default and can_shorten_warmup(scenario)):
        return point
    own = [each for each in measurements if (each.point.scenario, each.attempt) == (point.scenario, attempt)]
    default_s = seconds(scenario.load.warmup or "0s")
    warmup_s = choose_warmup(float(point.load), [take_reading(spec, each, None) for each in own], default_s)
    return point.replace(warmup_s=warmup_s) if warmup_s < default_s else point
