"""Fills in a spec's defaults and plans its points.

Sweeps, repeats, searches and resuming all go through `next_point`.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from inferbench_core.deployment.launch import default_image
from inferbench_core.deployment.router_launch import resolve_router
from inferbench_core.measurement.encoding import MeasurementError
from inferbench_core.measurement.parts import has_parts_of
from inferbench_core.measurement.records import Measurement, Point, SearchHints
from inferbench_core.planning import search
from inferbench_core.planning.bisection import CONFIRMATIONS
from inferbench_core.planning.warmups import can_shorten_warmup
from inferbench_core.schema import LONGEST_DURATION, Json, seconds
from inferbench_core.spec.answer_checks import has_fixed_form
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.engine_spec import Engine
from inferbench_core.spec.load_spec import Load, search_budget
from inferbench_core.spec.scenario_spec import Request, Scenario
from inferbench_core.spec.workload_spec import Synthetic, Workload

DEFAULT_DURATION = "30s"
MAX_DEFAULT_WARMUP_S = 30

# Editing these fields starts no new run. The exception is the SLO of a search, which decides its points.
_LIVE_FIELDS = (
    *("slo", "cost", "baseline", "require", "artifacts"),
    *("schedule", "suspend", "retries", "timeout", "pending_timeout", "budget"),
)
_UNHASHED: dict[str, Any] = dict.fromkeys(_LIVE_FIELDS, True) | {
    "scenarios": {
        "__all__": {"slo": True, "mix": {"__all__": {"slo"}}, "load": {"search": set(SearchHints.model_fields)}}
    },
    "engine": {"startup_timeout"},
}


def spec_hash(spec: Spec) -> str:
    """Hash the fields that decide what is measured.

    Only fields that the user wrote count, so that new defaults in a later version start no run.
    """
    written = spec.model_dump(mode="json", exclude_unset=True, exclude=_UNHASHED)
    if not written.get("engine"):  # so that a timeout can be added to the default engine
        written.pop("engine", None)
    for scenario in spec.scenarios:
        if scenario.load.search and (objective := spec.objective_of(scenario)):
            written[f"objective of {scenario.name}"] = objective
    return hashlib.sha256(json.dumps(written, sort_keys=True).encode()).hexdigest()[:16]


def measured_settings(spec: Spec, *, without_defaults: bool = False) -> Json:
    """Return every setting of a resolved spec that decides what is measured.

    Without the defaults, the result stays the same when a later version adds a field.
    """
    unmeasured = _UNHASHED | {"run_id": True}
    return spec.model_dump(mode="json", exclude_none=True, exclude_defaults=without_defaults, exclude=unmeasured)


def resolve(spec: Spec) -> Spec:
    """Fill in the defaults that depend on other fields. The result is called a resolved spec."""
    scenarios = [_resolve_scenario(scenario, spec.repeats) for scenario in spec.scenarios]
    if spec.endpoint:
        return spec.replace(scenarios=scenarios)
    engine = spec.engine or Engine()
    image = engine.image or default_image(spec, engine)
    return spec.replace(scenarios=scenarios, engine=engine.replace(image=image, router=resolve_router(engine)))


def _resolve_scenario(scenario: Scenario, repeats: int) -> Scenario:
    classes = [_resolve_class(each) for each in scenario.classes]
    load = _resolve_window(_resolve_pace(scenario), max(map(_think_seconds, classes)))
    if scenario.mix:
        # The classes go on inheriting their SLO, which may be edited, and a trace, which they share.
        mix = [
            entry.replace(api=each.api, request=each.request, workload=None if each.workload.trace else each.workload)
            for entry, each in zip(scenario.mix, classes, strict=True)
        ]
        shared = Workload(trace=scenario.workload.trace)
        scenario = scenario.replace(mix=mix, api="chat", workload=shared, request=Request())
    else:
        [scenario] = classes
    return scenario.replace(load=load, repeats=scenario.repeats or repeats)


def _resolve_class(scenario: Scenario) -> Scenario:
    workload, request = scenario.workload, scenario.request
    if scenario.is_pooling:
        request = request.replace(stream=False, ignore_eos=False)
    elif request.ignore_eos is None:
        request = request.replace(ignore_eos=not (request.json_schema or has_fixed_form(request.extra_body or {})))
    if not workload.source:
        workload = workload.replace(synthetic=workload.synthetic or Synthetic())
    return scenario.replace(workload=workload, request=request)


def _think_seconds(scenario: Scenario) -> float:
    """Return the time that one conversation of a class spends between its turns."""
    synthetic = scenario.workload.synthetic or Synthetic()
    return (synthetic.turns - 1) * seconds(synthetic.think_time)


def _resolve_pace(scenario: Scenario) -> Load:
    load = scenario.load
    if load.has_rate:
        return load.replace(arrivals=load.arrivals or ("gamma" if load.burstiness else "poisson"))
    if load.search:
        return load
    return load.replace(concurrency=scenario.concurrency, speed=None if scenario.concurrency else load.speed or [1.0])


def _resolve_window(load: Load, think_s: float) -> Load:
    if load.requests or (load.has_speed and not load.duration):
        return load.replace(warmup=load.warmup or "0s")
    duration = f"{load.stage_spans[-1].end_s:.13g}s" if load.stages else load.duration or DEFAULT_DURATION
    warmup_s = min(seconds(duration) / 4, MAX_DEFAULT_WARMUP_S)
    if load.has_rate:  # the rate is steady only once the first conversations have ended
        warmup_s = min(warmup_s + think_s, seconds(LONGEST_DURATION))
    return load.replace(duration=duration, warmup=load.warmup or f"{round(warmup_s, 3):.12g}s")


def with_live_fields(stored: Spec, live: Spec) -> Spec:
    """Return the spec that a run started with, but with the SLOs, prices and timeouts that the resource has now."""
    edited = {scenario.name: scenario for scenario in live.scenarios}
    scenarios = [_with_slos(each, edited.get(each.name) or Scenario(name=each.name)) for each in stored.scenarios]
    engine = stored.engine and stored.engine.replace(startup_timeout=(live.engine or Engine()).startup_timeout)
    return stored.replace(scenarios=scenarios, engine=engine, **{name: getattr(live, name) for name in _LIVE_FIELDS})


def _with_slos(stored: Scenario, live: Scenario) -> Scenario:
    slos = {entry.name: entry.slo for entry in live.mix or []}
    mix = stored.mix and [entry.replace(slo=slos.get(entry.name)) for entry in stored.mix]
    return stored.replace(slo=live.slo, mix=mix)


def sweep_points(spec: Spec) -> list[Point]:
    """Return the points that are known before the run, in order. A search's points are not among them."""
    return [point for scenario, repeat in _scenario_repeats(spec) for point in _sweep_points(scenario, repeat)]


def _scenario_repeats(spec: Spec) -> Iterator[tuple[Scenario, int]]:
    """Yield each scenario with each of its repeats, in the order of measuring.

    Repeats are the outermost loop, so that slow drift affects all points alike. A search is yielded once, and does its
    own repeats.
    """
    repeats = {scenario.name: 1 if scenario.load.search else spec.repeats_of(scenario) for scenario in spec.scenarios}
    for repeat in range(1, max(repeats.values()) + 1):
        yield from ((scenario, repeat) for scenario in spec.scenarios if repeat <= repeats[scenario.name])


def _sweep_points(scenario: Scenario, repeat: int) -> list[Point]:
    load = _resolve_pace(scenario)
    if load.stages:
        return [Point(scenario=scenario.name, repeat=repeat, rate=load.mean_stage_rate)]
    loads: list[Json] = [
        {kind: each} for kind in ("concurrency", "rate", "speed") for each in getattr(load, kind) or ()
    ]
    return [Point(scenario=scenario.name, repeat=repeat, **each) for each in loads]


def next_point(spec: Spec, measurements: Sequence[Measurement]) -> Point | None:
    """Return the point to measure next, or None if the run is complete. The measurements may be in any order."""
    measured = {measurement.point for measurement in measurements}
    for scenario, repeat in _scenario_repeats(spec):
        if scenario.load.search and (point := search.next_point(spec, scenario, measurements)):
            return point
        if point := next((point for point in _sweep_points(scenario, repeat) if point not in measured), None):
            return point
    return None


def check_planned(spec: Spec, measurements: Sequence[Measurement]) -> None:
    """Raise MeasurementError if a measurement is of a point that the spec does not have, or is there twice."""
    planned = set(sweep_points(spec))
    searched = {each.name: each.load.search.over for each in spec.scenarios if each.load.search}
    steps = {each.point for each in measurements if each.point.step}
    planned |= {point for point in steps if searched.get(point.scenario) == point.load_kind}
    for point in (each.point for each in measurements):
        if point not in planned:
            raise MeasurementError(f"it holds a measurement of {point} that its run did not plan")
        planned.remove(point)
    for measurement in measurements:
        check_parts(spec, measurement)


def check_parts(spec: Spec, measurement: Measurement) -> None:
    """Raise MeasurementError if the measurement's classes or stages are not those of its scenario."""
    if not has_parts_of(measurement, spec.scenario(measurement.point.scenario)):
        raise MeasurementError(f"the classes or stages in the measurement of {measurement.point} are not the plan's")


def sort_as_measured(spec: Spec, measurements: Sequence[Measurement]) -> list[Measurement]:
    """Sort the measurements into the order in which the run makes them."""
    scenarios = {scenario.name: index for index, scenario in enumerate(spec.scenarios)}
    position = {point: index for index, point in enumerate(sweep_points(spec))}

    def place(measurement: Measurement) -> tuple[int, int, int]:
        point = measurement.point
        return 1 if point.step else point.repeat, scenarios[point.scenario], point.step or position[point]

    return sorted(measurements, key=place)


def max_measurements(spec: Spec, measurements: Sequence[Measurement] = ()) -> int:
    """Return the most measurements that the whole run can take, including those already made."""
    count = len(sweep_points(spec))
    for scenario in spec.scenarios:
        if scenario.load.search:
            made = sum(measurement.point.scenario == scenario.name for measurement in measurements)
            has_ended = made and not search.next_point(spec, scenario, measurements)
            count += made if has_ended else search.measurement_budget(spec, scenario)
    return count


def min_seconds(spec: Spec) -> float:
    """Return a lower bound on the run's length: the seconds that the spec fixes for warm-ups and measured periods.

    A faster engine does not shorten those. For a search, only the measurements that confirm the answer are counted,
    and only one of their warm-ups if the others may be shortened.
    """
    total_s = sum(_point_seconds(spec.scenario(point.scenario).load, point.rate) for point in sweep_points(spec))
    for scenario in spec.scenarios:
        if scenario.load.search:
            count = max(spec.repeats_of(scenario), CONFIRMATIONS)
            spared_s = (count - 1) * seconds(scenario.load.warmup or "0s") if can_shorten_warmup(scenario) else 0
            total_s += count * _point_seconds(scenario.load) - spared_s
    return total_s


def max_search_seconds(spec: Spec, scenario: Scenario) -> float:
    """Return the seconds of warm-up and measuring in a search that uses its whole budget and cuts no point short."""
    assert scenario.load.search
    return search_budget(scenario.load.search, spec.repeats_of(scenario)) * _point_seconds(scenario.load)


def _point_seconds(load: Load, rate: float | None = None) -> float:
    sending_s = (load.requests - 1) / rate if load.requests and rate else 0
    return seconds(load.warmup or "0s") + seconds(load.duration or "0s") + sending_s
