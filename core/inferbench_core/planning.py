"""From a spec to its points. Sweeps, repeats and resuming all fall out of `next_point`."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from inferbench_core.engines import adapter
from inferbench_core.measurement import Measurement, Point
from inferbench_core.schema import seconds
from inferbench_core.spec import Engine, Load, Spec

DEFAULT_DURATION = "30s"
MAX_DEFAULT_WARMUP_S = 30

# Changing these never starts another run.
_LIVE_FIELDS = ("slo", "retries", "timeout", "pending_timeout")


def spec_hash(spec: Spec) -> str:
    """Covers the spec as written, so that new defaults in a later version start no run."""
    unhashed: dict[str, Any] = dict.fromkeys(_LIVE_FIELDS, True) | {"scenarios": {"__all__": {"slo"}}}
    written = spec.model_dump(mode="json", exclude_unset=True, exclude=unhashed)
    return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()[:16]


def resolve(spec: Spec) -> Spec:
    """Fills in the defaults that depend on other fields."""
    scenarios = [
        scenario.replace(load=_resolve_load(scenario.load), repeats=scenario.repeats or spec.repeats)
        for scenario in spec.scenarios
    ]
    if spec.endpoint:
        return spec.replace(scenarios=scenarios)
    engine = spec.engine or Engine()
    known = adapter(spec.replace(engine=engine))
    image = engine.image or (known.gpu_image if spec.gpu else known.cpu_image)
    return spec.replace(scenarios=scenarios, engine=engine.replace(image=image))


def _resolve_load(load: Load) -> Load:
    if load.requests:
        return load.replace(warmup=load.warmup or "0s")
    duration = load.duration or DEFAULT_DURATION
    warmup_s = round(min(seconds(duration) / 4, MAX_DEFAULT_WARMUP_S), 3)
    return load.replace(duration=duration, warmup=load.warmup or f"{warmup_s:g}s")


def with_live_fields(stored: Spec, live: Spec) -> Spec:
    """The spec that a run started with, under the SLOs and limits that the resource has now."""
    slos = {scenario.name: scenario.slo for scenario in live.scenarios}
    scenarios = [scenario.replace(slo=slos.get(scenario.name)) for scenario in stored.scenarios]
    return stored.replace(scenarios=scenarios, **{name: getattr(live, name) for name in _LIVE_FIELDS})


def points(spec: Spec) -> list[Point]:
    """Repeats are the outermost loop, so that slow drift spreads over all points alike."""
    repeats = {scenario.name: scenario.repeats or spec.repeats for scenario in spec.scenarios}
    return [
        Point(scenario=scenario.name, concurrency=concurrency, repeat=repeat)
        for repeat in range(1, max(repeats.values()) + 1)
        for scenario in spec.scenarios
        if repeat <= repeats[scenario.name]
        for concurrency in scenario.load.concurrency
    ]


def next_point(spec: Spec, measurements: Sequence[Measurement]) -> Point | None:
    measured = {measurement.point for measurement in measurements}
    return next((point for point in points(spec) if point not in measured), None)


def least_seconds(spec: Spec) -> float:
    """The time that warm-ups and windows take, whatever the engine's speed."""
    loads = [spec.scenario(point.scenario).load for point in points(spec)]
    return sum(seconds(load.warmup or "0s") + seconds(load.duration or "0s") for load in loads)
