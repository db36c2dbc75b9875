"""Computes the figures of a status from the measurements so far. `verdict` sets its conditions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import get_args

from inferbench_core.checks.environment_checks import check_environment, check_environments
from inferbench_core.deployment.preflight import forecast
from inferbench_core.measurement import circumstances
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.rows import Rows
from inferbench_core.planning import search
from inferbench_core.planning.points import max_measurements, sort_as_measured
from inferbench_core.runs.capacity_bound import is_upper_bound
from inferbench_core.scoring.capacity import estimate_capacity
from inferbench_core.scoring.point_results import find_best_point, score, score_replicas
from inferbench_core.scoring.result_cache import ResultCache
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Environment, Status
from inferbench_core.status.results import Capacity, Caveat, Clock, Result, SearchResult, Summary
from inferbench_core.status.warning_reasons import WarningReason
from inferbench_core.telemetry.usage import count_gpus, measure_run_joules


def score_status(
    status: Status, spec: Spec, measurements: Sequence[Measurement], cache: ResultCache | None = None
) -> Status:
    """Return the status with its results, searches, capacity, warnings and progress computed anew."""
    measurements = sort_as_measured(spec, measurements)
    if status.run and (earlier := status.run.earlier_environment):
        measurements = [each if each.environment else each.replace(environment=earlier) for each in measurements]
    environment = _update_environment(status, spec, measurements)
    scored = score(spec, measurements, environment, cache)
    searches = {
        each.name: search.build_result(spec, each, measurements, scored) for each in spec.scenarios if each.load.search
    }
    results = _sort_searches(scored, searches)
    bests = [find_best_point(results, scenario.name) for scenario in spec.scenarios]
    given_up = {name for name, found in searches.items() if found.outcome == "GaveUp"}
    needs = [
        _estimate_capacity(spec, best, measurements, environment)
        for best in bests
        if best and best.scenario not in given_up
    ]
    return status.replace(
        run=status.run and status.run.replace(energy_joules=measure_run_joules(measurements, environment)),
        progress=f"{len(measurements)}/{max_measurements(spec, measurements)}",
        environment=environment,
        warnings=forecast(spec, environment.gpu_product) + _check_attempts(spec, measurements, environment),
        results=results,
        summary=_summarize(bests[0]) if bests[0] else None,
        searches=list(searches.values()),
        capacity=[
            need.replace(upper_bound=is_upper_bound(need, results, searches.get(need.scenario)))
            for need in needs
            if need
        ],
    )


def restore_replicas(status: Status, spec: Spec, measurements: Iterable[Measurement]) -> Status:
    """Return the status with the replicas' details that `trim_status` left out, computed from the measurements.

    Nothing else is scored again. A point stays as it is if one of its measurements is missing, and so does the warning.
    """
    repeats_by_title: dict[str, list[Measurement]] = defaultdict(list)
    for each in measurements:
        repeats_by_title[each.point.title].append(each.replace(rows=Rows()))
    results, is_whole = [], True
    for result in status.results:
        repeats = repeats_by_title[result.title]
        if len(repeats) == result.repeats:
            result = result.replace(replicas=score_replicas(spec, repeats, status.environment))
        else:
            is_whole = False
        results.append(result)
    warnings = [each for each in status.warnings if each.reason != WarningReason.REPLICAS_TRIMMED or not is_whole]
    return status.replace(results=results, warnings=warnings)


def _sort_searches(results: list[Result], searches: dict[str, SearchResult]) -> list[Result]:
    """Sort each search's points by load, and flag the one that is its answer."""
    arranged = []
    for scenario, own in groupby(results, lambda result: result.scenario):
        if found := searches.get(scenario):
            by_load = sorted(own, key=lambda result: float(result.load))
            arranged += [result.replace(search_answer=float(result.load) == found.load) for result in by_load]
        else:
            arranged += own
    return arranged


def _check_attempts(spec: Spec, measurements: Sequence[Measurement], current: Environment) -> list[Caveat]:
    """Return the warnings about each attempt that measured, and about the current one, which may not have yet."""
    warnings = check_environments(spec, measurements, current)
    reasons = {warning.reason for warning in warnings}
    return warnings + [warning for warning in check_environment(spec, current) if warning.reason not in reasons]


def _estimate_capacity(
    spec: Spec, best: Result, measurements: Sequence[Measurement], fallback: Environment
) -> Capacity | None:
    """Estimate the capacity from the GPUs and pods that the best point itself was measured on."""
    own = [each for each in measurements if each.point.title == best.title]
    environment = circumstances.environment_of(own, fallback)
    # Telemetry that failed in this point may have counted the GPUs in another.
    gpus = count_gpus(spec, environment, own) or count_gpus(spec, environment, measurements)
    return estimate_capacity(spec, best, gpus, environment.server_pods)


def _update_environment(status: Status, spec: Spec, measurements: Sequence[Measurement]) -> Environment:
    """Return the current attempt's environment, with what the load generator recorded.

    Once the run has ended, it is that of the points which count, even if a later attempt had another.
    """
    known = status.environment
    simulated = known.simulated or bool(spec.engine and spec.engine.type == "simulator")
    if not measurements:
        return known.replace(simulated=simulated)
    last = measurements[-1]
    if status.run and status.run.finished_at:
        last = _find_last_of_first_setup(measurements)
        own = circumstances.environment_of([last], known)
        known = circumstances.merge_environments(known, own) if last.attempt == status.run.attempt else own
    recorded = last.environment or known
    return known.replace(
        inferbench_version=recorded.inferbench_version,
        data_digests=_collect_data_digests(measurements),
        tokenizer_digest=recorded.tokenizer_digest,
        simulated=simulated or any(measurement.simulated for measurement in measurements),
        clock=max((measurement.client.clock for measurement in measurements), key=get_args(Clock).index),
        telemetry=_describe_telemetry(spec, last),
        tokenizer=last.tokenizer,
        engine_version=last.engine_version or known.engine_version,
    )


def _find_last_of_first_setup(measurements: Sequence[Measurement]) -> Measurement:
    """Return the last measurement whose circumstances do not differ from those of the first."""
    (first,) = circumstances.list_environments(measurements[:1])
    return next(
        each
        for each in reversed(measurements)
        if not circumstances.find_differences(first, *circumstances.list_environments([each]))
    )


def _collect_data_digests(measurements: Sequence[Measurement]) -> dict[str, str]:
    """Return the digest of the data that each scenario was first measured with."""
    digests: dict[str, str] = {}
    for environment in circumstances.list_environments(measurements):
        digests = environment.data_digests | digests
    return digests


def _describe_telemetry(spec: Spec, measurement: Measurement) -> str:
    if spec.telemetry.source == "none":
        return "none, as telemetry.source says"
    if not spec.wants_gpu_figures:
        return "none: " + ("set endpoint.podSelector or telemetry.url" if spec.endpoint else "the engine has no GPU")
    telemetry = measurement.telemetry
    return f"none: {telemetry.problem}" if telemetry.problem and not telemetry.samples else telemetry.source


def _summarize(best: Result) -> Summary:
    output_rate, input_rate = best.throughput.output_tokens_per_second, best.throughput.inputs_per_second
    return Summary(
        **best.load_fields(),
        output_tokens_per_second=None if output_rate is None else round(output_rate, 1),
        inputs_per_second=None if input_rate is None else round(input_rate, 1),
        ttft_p50_ms=round(best.ttft_ms.p50, 1) if best.ttft_ms else None,
        ttft_p99_ms=round(best.ttft_ms.p99, 1) if best.ttft_ms else None,
        goodput_requests_per_second=round(best.goodput.requests_per_second, 3) if best.goodput else None,
        simulated=best.simulated,
    )
