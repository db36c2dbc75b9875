"""From a spec to its points. Sweeps, repeats and resuming all fall out of `next_point`."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from inferbench_core.answers import has_fixed_form
from inferbench_core.engine_spec import Engine
from inferbench_core.launch import default_image
from inferbench_core.measurement import Measurement, Point
from inferbench_core.scenario import Load, Scenario, Synthetic
from inferbench_core.schema import LONGEST_DURATION, Json, seconds
from inferbench_core.spec import Spec

DEFAULT_DURATION = "30s"
MAX_DEFAULT_WARMUP_S = 30

# Changing these never starts another run.
_LIVE_FIELDS = (
    *("slo", "cost", "baseline", "require", "artifacts"),
    *("schedule", "suspend", "retries", "timeout", "pending_timeout"),
)
_UNHASHED: dict[str, Any] = dict.fromkeys(_LIVE_FIELDS, True) | {
    "scenarios": {"__all__": {"slo"}},
    "engine": {"startup_timeout"},
}


def spec_hash(spec: Spec) -> str:
    """Covers the spec as written, so that new defaults in a later version start no run."""
    written = spec.model_dump(mode="json", exclude_unset=True, exclude=_UNHASHED)
    if not written.get("engine"):  # so that a timeout can be added to the default engine
        written.pop("engine", None)
    return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()[:16]


def set_up(spec: Spec) -> Json:
    """All of a resolved spec that decides what is measured."""
    return spec.model_dump(mode="json", exclude_none=True, exclude=_UNHASHED | {"run_id": True})


def resolve(spec: Spec) -> Spec:
    """Fills in the defaults that depend on other fields."""
    scenarios = [_resolve_scenario(scenario, spec.repeats) for scenario in spec.scenarios]
    if spec.endpoint:
        return spec.replace(scenarios=scenarios)
    engine = spec.engine or Engine()
    image = engine.image or default_image(spec, engine)
    return spec.replace(scenarios=scenarios, engine=engine.replace(image=image))


def _resolve_scenario(scenario: Scenario, repeats: int) -> Scenario:
    workload, request = scenario.workload, scenario.request
    if request.ignore_eos is None:
        request = request.replace(ignore_eos=not (request.json_schema or has_fixed_form(request.extra_body or {})))
    return scenario.replace(
        workload=workload if workload.source else workload.replace(synthetic=workload.synthetic or Synthetic()),
        request=request,
        load=_resolve_window(_resolve_pace(scenario), workload.synthetic or Synthetic()),
        repeats=scenario.repeats or repeats,
    )


def _resolve_pace(scenario: Scenario) -> Load:
    load = scenario.load
    if load.rate:
        return load.replace(arrivals=load.arrivals or ("gamma" if load.burstiness else "poisson"))
    return load.replace(concurrency=scenario.concurrency, speed=None if scenario.concurrency else load.speed or [1.0])


def _resolve_window(load: Load, synthetic: Synthetic) -> Load:
    if load.requests or (load.speed and not load.duration):
        return load.replace(warmup=load.warmup or "0s")
    duration = load.duration or DEFAULT_DURATION
    warmup_s = min(seconds(duration) / 4, MAX_DEFAULT_WARMUP_S)
    if load.rate:  # it is reached only once the first conversations end
        warmup_s = min(warmup_s + (synthetic.turns - 1) * seconds(synthetic.think_time), seconds(LONGEST_DURATION))
    return load.replace(duration=duration, warmup=load.warmup or f"{round(warmup_s, 3):.12g}s")


def with_live_fields(stored: Spec, live: Spec) -> Spec:
    """The spec that a run started with, under the SLOs and limits that the resource has now."""
    slos = {scenario.name: scenario.slo for scenario in live.scenarios}
    scenarios = [scenario.replace(slo=slos.get(scenario.name)) for scenario in stored.scenarios]
    engine = stored.engine and stored.engine.replace(startup_timeout=(live.engine or Engine()).startup_timeout)
    return stored.replace(scenarios=scenarios, engine=engine, **{name: getattr(live, name) for name in _LIVE_FIELDS})


def points(spec: Spec) -> list[Point]:
    """Repeats are the outermost loop, so that slow drift spreads over all points alike."""
    repeats = {scenario.name: scenario.repeats or spec.repeats for scenario in spec.scenarios}
    return [
        Point(scenario=scenario.name, repeat=repeat, **load)
        for repeat in range(1, max(repeats.values()) + 1)
        for scenario in spec.scenarios
        if repeat <= repeats[scenario.name]
        for load in _loads(_resolve_pace(scenario))
    ]


def _loads(load: Load) -> list[dict[str, Any]]:
    return [{kind: value} for kind in ("concurrency", "rate", "speed") for value in getattr(load, kind) or ()]


def next_point(spec: Spec, measurements: Sequence[Measurement]) -> Point | None:
    measured = {measurement.point for measurement in measurements}
    return next((point for point in points(spec) if point not in measured), None)


def most_measurements(spec: Spec, measurements: Sequence[Measurement] = ()) -> int:
    """How many the whole run takes, those made included."""
    return len(points(spec))


def least_seconds(spec: Spec) -> float:
    """The time that warm-ups and windows take, whatever the engine's speed."""
    total_s = 0.0
    for point in points(spec):
        load = spec.scenario(point.scenario).load
        sending_s = (load.requests - 1) / point.rate if load.requests and point.rate else 0
        total_s += seconds(load.warmup or "0s") + seconds(load.duration or "0s") + sending_s
    return total_s
