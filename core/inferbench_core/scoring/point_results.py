"""Computes the result of each point. A result is a pure function of the stored measurements, the SLO and the price."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from inferbench_core.checks import all_checks
from inferbench_core.checks.check import Severity
from inferbench_core.checks.evidence import Evidence
from inferbench_core.checks.load_checks import check_client_saturated
from inferbench_core.checks.slo_checks import check_slo_inconclusive
from inferbench_core.checks.validity import filter_warnings, is_usable
from inferbench_core.measurement.circumstances import environment_of, list_environments
from inferbench_core.measurement.parts import (
    PartRepeats,
    list_parts,
    select_class,
    select_stage,
    split_by_class,
    split_by_stage,
)
from inferbench_core.measurement.records import Histogram, Measurement
from inferbench_core.measurement.recovery import find_worst_recovery
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.successes import pool
from inferbench_core.measurement.tallies import has_stored_count
from inferbench_core.schema import Json, microseconds
from inferbench_core.scoring.prefix_cache import add_prefix_caches
from inferbench_core.scoring.request_figures import compute_figures, count_seconds
from inferbench_core.scoring.result_cache import ResultCache
from inferbench_core.scoring.spread import add_spreads
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.benchmark_status import Environment
from inferbench_core.status.results import ClassResult, Figures, ReplicaResult, Result, StageResult, Throughput
from inferbench_core.telemetry import engine_use, replica_use, usage


def score(
    spec: Spec, measurements: Sequence[Measurement], fallback: Environment, cache: ResultCache | None = None
) -> list[Result]:
    """Return one result for each point, in which its repeats are pooled.

    Each measurement is judged by its own environment. `fallback` stands in for one that has none, as in format 1. A
    search's probes have no result.
    """
    repeats_by_point = defaultdict(list)
    for measurement in measurements:
        if not measurement.point.probe:
            repeats_by_point[measurement.point.title].append(measurement)
    first_attempt = min((measurement.attempt for measurement in measurements), default=1)
    run_environments = list_environments(measurements, fallback)
    inputs, cache = (fallback, first_attempt, run_environments), cache or ResultCache()
    return [
        cache.find_or_score(repeats, (spec, inputs), partial(_score_point, spec, repeats, *inputs))
        for repeats in repeats_by_point.values()
    ]


def _score_point(
    spec: Spec,
    repeats: list[Measurement],
    fallback: Environment,
    first_attempt: int,
    run_environments: Sequence[Environment],
) -> Result:
    scenario, environment = spec.scenario(repeats[0].point.scenario), environment_of(repeats, fallback)
    evidence = _gather_evidence(spec, repeats)
    recovery = find_worst_recovery(scenario.load, evidence.parts)
    gpu_count = usage.count_gpus(spec, environment, repeats)

    def complete_figures(some: Evidence) -> Result:
        own_environment, has_inputs = environment_of(some.repeats, fallback), some.result.throughput.has_inputs
        return some.result.replace(
            throughput=usage.add_rate_per_gpu(some.result.throughput, gpu_count),
            classes=[ClassResult(name=each.scenario.name, **_read_figures(each.result)) for each in some.classes],
            stages=_score_stages(scenario, some.repeats, some.parts),
            gpu=usage.summarize_gpus(some.repeats, own_environment, _is_steady(scenario), has_inputs),
        )

    result = complete_figures(evidence)
    if len(repeats) > 1:
        by_repeat = [complete_figures(_gather_evidence(spec, [each])) for each in repeats]
        result = add_spreads(result, by_repeat, spec.baseline.metrics if spec.baseline else [])
    result = result.replace(
        recovery_seconds=float(recovery.seconds) if recovery and recovery.outcome == "recovered" else None,
        engine=engine_use.summarize_engine(repeats),
        replicas=score_replicas(spec, repeats, fallback),
        cost=usage.compute_cost(spec, gpu_count, result.throughput, result.goodput),
    )
    result = add_prefix_caches(result, evidence.parts)
    evidence = replace(
        evidence,
        result=result,
        environment=environment,
        first_attempt=first_attempt,
        run_environments=run_environments,
        recovery=recovery,
    )
    result = result.replace(warnings=all_checks.check_point(evidence))
    if result.goodput and result.goodput.slo_met and (warnings := filter_warnings(result, Severity.MISSES_SLO)):
        return result.replace(goodput=result.goodput.replace(slo_met=False, why_missed=warnings[0].message))
    return result


def score_replicas(spec: Spec, repeats: Sequence[Measurement], fallback: Environment) -> list[ReplicaResult]:
    """Return what each replica did in the repeats of one point."""
    return replica_use.summarize_replicas(spec, repeats, fallback, _is_steady(spec.scenario(repeats[0].point.scenario)))


def _gather_evidence(spec: Spec, repeats: list[Measurement]) -> Evidence:
    """Return the figures that the requests give, for the whole and for each class, with what they came from."""
    scenario = spec.scenario(repeats[0].point.scenario)
    parts = list_parts(spec, scenario, repeats)
    whole = _describe_requests(spec, scenario, repeats, parts)
    if not scenario.mix:
        return whole
    classes = [
        _describe_requests(spec, own, list(of_class), select_class(parts, own.name))
        for own, of_class in zip(scenario.classes, zip(*map(split_by_class, repeats), strict=True), strict=True)
    ]
    return replace(whole, classes=classes)


def _describe_requests(
    spec: Spec, scenario: Scenario, repeats: list[Measurement], parts: Sequence[PartRepeats]
) -> Evidence:
    successes = pool(repeats)
    result = Result(
        **repeats[0].point.load_fields(),
        **_read_figures(compute_figures(repeats, successes, parts)),
        repeats=len(repeats),
        simulated=any(measurement.simulated for measurement in repeats),
        estimated=any(measurement.rows_sampled for measurement in repeats),
        seconds=count_seconds(repeats),
        peak_concurrency=max(measurement.totals.peak_concurrency for measurement in repeats),
    )
    return Evidence(spec, scenario, repeats, successes, parts, result)


def _score_stages(scenario: Scenario, repeats: list[Measurement], parts: Sequence[PartRepeats]) -> list[StageResult]:
    """Return the result of each stage, but for any last ones that a stopped point did not reach."""
    if not (stages := scenario.load.stages):
        return []
    results = [
        StageResult(
            **_read_figures(compute_figures(list(own), pool(own), select_stage(parts, index), is_stage=True)),
            rate=stage.rate,
            ramp=stage.ramp,
            seconds=count_seconds(own),
        )
        for index, (stage, own) in enumerate(zip(stages, zip(*map(split_by_stage, repeats), strict=True), strict=True))
    ]
    end_s, spans = max(each.window_us for each in repeats) / 1e6, scenario.load.stage_spans
    last_sent = max((part.stage or 0 for part in parts if part.sent), default=0)
    return results[: max(sum(span.start_s < end_s for span in spans), last_sent + 1)]


def _read_figures(figures: Figures) -> Json:
    return {name: getattr(figures, name) for name in Figures.model_fields}


def repeats_meet_slo(spec: Spec, repeats: list[Measurement]) -> bool | None:
    """Return whether these repeats meet the SLO, or None if the load generator spoiled them or a class had no request.

    It skips the per-request rows when the exact totals are enough, which is far quicker.
    """
    if not spec.has_slo(spec.scenario(repeats[0].point.scenario)):
        return False
    evidence = _gather_evidence(spec, _keep_only_totals(repeats))
    if not all(has_stored_count(each, part.slo) for part in evidence.parts if part.slo for each in part.repeats):
        evidence = _gather_evidence(spec, repeats)
    if all_checks.has_client_fault(evidence) or (evidence.classes and check_slo_inconclusive(evidence)):
        return None
    goodput = evidence.result.goodput
    return bool(goodput and goodput.slo_met) and not all_checks.is_slo_ruled_out(evidence)


def _keep_only_totals(repeats: list[Measurement]) -> list[Measurement]:
    """Leave out what is slow to score. The gaps stay if a read was late, as `ClientSaturated` then needs them."""
    if any(each.client.has_doubt("itl") for each in repeats):
        return [each.replace(rows=Rows()) for each in repeats]
    return [each.replace(rows=Rows(), gaps=Histogram()) for each in repeats]


def is_saturated(spec: Spec, measurement: Measurement) -> bool:
    """Return whether this measurement by itself would get `ClientSaturated`. It reads only the exact totals."""
    return bool(check_client_saturated(_gather_evidence(spec, _keep_only_totals([measurement]))))


def meets_slo(result: Result) -> bool:
    """Return whether the point reached the SLO's attainment, and has no warning that invalidates it."""
    return is_usable(result) and result.goodput is not None and result.goodput.slo_met


def find_best_point(results: Sequence[Result], scenario: str) -> Result | None:
    """Return a scenario's best point among those that no warning invalidates, or None if there is none.

    The best is the answer of the scenario's search, or else the point with the most requests per second within the SLO,
    or else the point with the most output tokens per second. With embeddings or rerank, input tokens count as well.
    """
    usable = [result for result in results if result.scenario == scenario and is_usable(result)]
    if answer := next((result for result in usable if result.search_answer), None):
        return answer  # a point above it may have passed by luck
    if good := [result for result in usable if meets_slo(result)]:
        return max(good, key=lambda result: result.throughput.requests_per_second)
    return max(usable, key=lambda result: _count_work(result.throughput), default=None)


def _count_work(throughput: Throughput) -> float:
    return throughput.total_tokens_per_second if throughput.has_inputs else throughput.output_tokens_per_second or 0


def _is_steady(scenario: Scenario) -> bool:
    """Return whether the same load already runs when the measured period starts, and still runs when it ends."""
    load = scenario.load
    return bool(load.duration and microseconds(load.warmup or "0s") and not (scenario.workload.trace or load.stages))
