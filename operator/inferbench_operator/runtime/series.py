"""Turns the status of a benchmark or a suite into Prometheus series, which therefore outlive the pods of a run."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from inferbench_core.schema import Json
from inferbench_core.scoring.point_results import find_best_point
from inferbench_core.spec.benchmark_spec import Budget
from inferbench_core.status.benchmark_status import Phase, Spend, Status
from inferbench_core.status.figures import FIGURES, THROUGHPUT_PER_GPU
from inferbench_core.status.part_results import list_classes, list_stages
from inferbench_core.status.results import Figures, ReplicaResult, Result

SPEND_PARTS = ("startup", "warmup", "measuring", "other")

# A class and a stage have metrics of their own, so that a sum over a point's metric counts no request twice.
PREFIXES = {"result": "", "result_class": " In one class of a mix.", "result_stage": " In one stage."}
PART_SECTIONS = {"result_class": set(Figures.model_fields), "result_stage": set(Figures.model_fields) - {"sessions"}}

# All of these are gauges, because a status holds a figure's current value and a rerun can lower it.
DESCRIPTIONS = {
    "benchmark_info": "What the benchmark measures. Always 1.",
    "benchmark_phase": "1 for the phase that the run is in, 0 for the others.",
    "benchmark_condition": "A condition with its status and reason. Always 1.",
    "benchmark_failure_info": "Why the run failed. Always 1.",
    "benchmark_results_omitted": "The run has results, and this page has no room for them. Always 1.",
    "benchmark_measurements_done": "Measurements that the run has made.",
    "benchmark_measurements_planned": "Measurements that the run plans.",
    "benchmark_run_start_timestamp_seconds": "When the run began.",
    "benchmark_run_finish_timestamp_seconds": "When the run succeeded or failed.",
    "benchmark_run_energy_joules": "The GPUs' energy over the whole run.",
    **{
        f"{owner}_{name}": description
        for owner in ("benchmark", "suite")
        for name, description in {
            "spend_gpu_seconds": f"The GPU time that the {owner}'s run has held, by what it was used for.",
            "spend_cost": f"What the {owner}'s run has cost.",
            "budget_gpu_seconds": f"The most GPU time that the {owner}'s run may hold.",
            "budget_cost": f"The most that the {owner}'s run may cost.",
        }.items()
    },
    **{
        f"{prefix}_requests": f"A point's requests by outcome: Success, or the failure.{scope}"
        for prefix, scope in PREFIXES.items()
    },
    **{
        f"{prefix}_{figure.metric.name}": figure.metric.description + scope
        for prefix, scope in PREFIXES.items()
        for figure in FIGURES
        if figure.metric
        and (prefix == "result" or (figure.section in PART_SECTIONS[prefix] and figure is not THROUGHPUT_PER_GPU))
    },
    "result_stage_rate": "The requests a second that a stage asked for. A ramp reaches them at its end.",
    "result_replica_request_share_ratio": "A replica's share of the requests of its role, at the best point.",
    "result_replica_peak_queue_depth": "The most requests that waited in a replica, at the best point.",
    "result_replica_cache_hit_ratio": "The share of prompt tokens from a replica's cache, at the best point.",
    "result_replica_gpu_utilization_ratio": "The mean utilisation of a replica's GPUs, at the best point.",
}

Labels = dict[str, str]
Reading = tuple[str, Labels, float | None]


class Series(NamedTuple):
    name: str  # a key of DESCRIPTIONS
    labels: Labels
    value: float


def read_status_series(resource: Json, status: Status) -> Iterator[Series]:
    """Yield the few series that describe a benchmark as a whole. Raise ValueError if its status makes no sense."""
    yield from _add_labels(_owner_labels(resource), _read_benchmark(resource, status))


def read_result_series(resource: Json, status: Status) -> Iterator[Series]:
    """Yield the series of each point, and of its classes, stages and replicas."""
    # Only the best points have their replicas, as 64 replicas at every point would make the page six times as long.
    with_replicas = {result.scenario for result in status.results if result.replicas}
    best_points = {name: find_best_point(status.results, name) for name in with_replicas}
    for result in status.results:
        point = {"scenario": result.scenario, "load_kind": result.load_kind, "load": result.load}
        labels = _owner_labels(resource) | _run_label(status) | point | _simulated_label(result.simulated)
        yield from _add_labels(labels, _read_result("result", result))
        for part in list_classes(result):
            yield from _add_labels(labels | {"class": str(part.class_name)}, _read_result("result_class", part))
        for part in list_stages(result):
            of_stage: list[Reading] = [*_read_result("result_stage", part), ("result_stage_rate", {}, part.stage_rate)]
            yield from _add_labels(labels | {"stage": str(part.stage)}, of_stage)
        for replica in result.replicas if result is best_points.get(result.scenario) else []:
            of_replica = labels | {"replica": replica.name, "role": replica.role}
            yield from _add_labels(of_replica, _read_replica(result, replica))


def read_suite_series(resource: Json) -> Iterator[Series]:
    """Yield a suite's spend and budget. Its cells are benchmarks, which have all other metrics."""
    status = resource.get("status", {})
    spend = Spend.model_validate(written) if (written := status.get("run", {}).get("spend")) else None
    owner = {"namespace": resource["metadata"]["namespace"], "suite": resource["metadata"]["name"]}
    simulated = _simulated_label(status.get("simulated", False))
    yield from _add_labels(owner, _read_spend("suite", resource, spend, simulated))


def describe_omission(resource: Json, status: Status, reason: str) -> Series:
    """Return the series that takes the place of a benchmark's results on a page that has no room for them."""
    return Series("benchmark_results_omitted", _owner_labels(resource) | _run_label(status) | {"reason": reason}, 1)


def _add_labels(shared: Labels, readings: Iterable[Reading]) -> Iterator[Series]:
    return (Series(name, shared | own, value) for name, own, value in readings if value is not None)


def _owner_labels(resource: Json) -> Labels:
    return {"namespace": resource["metadata"]["namespace"], "benchmark": resource["metadata"]["name"]}


def _read_spend(prefix: str, resource: Json, spend: Spend | None, labels: Labels) -> Iterator[Reading]:
    if written := resource.get("spec", {}).get("budget"):
        budget = Budget.model_validate(written)
        yield f"{prefix}_budget_gpu_seconds", {}, budget.gpu_hours and budget.gpu_hours * 3600
        yield f"{prefix}_budget_cost", {}, budget.cost
    if not spend:
        return
    for part in SPEND_PARTS if spend.gpu_seconds else ():
        yield f"{prefix}_spend_gpu_seconds", labels | {"part": part}, getattr(spend, f"{part}_seconds")
    yield f"{prefix}_spend_cost", labels | {"currency": spend.currency or ""}, spend.cost


def _run_label(status: Status) -> Labels:
    return {"run": status.run.id if status.run else ""}


def _simulated_label(*parts: bool) -> Labels:
    return {"simulated": str(any(parts)).lower()}


def _read_benchmark(resource: Json, status: Status) -> Iterator[Reading]:
    run, simulated = _run_label(status), status.environment.simulated
    # Just after an edit, the new spec's model would be credited with the old run.
    if status.observed_generation == resource["metadata"]["generation"]:
        spec = resource.get("spec", {})
        subject = {
            "model": spec.get("model", {}).get("name", ""),
            "engine": "endpoint" if "endpoint" in spec else spec.get("engine", {}).get("type", "vllm"),
            "gpu": status.environment.gpu_product or "",
        }
        yield "benchmark_info", subject | run | _simulated_label(simulated), 1
    spend = status.run.spend if status.run else None
    yield from _read_spend("benchmark", resource, spend, run | _simulated_label(simulated))
    if status.phase:
        for phase in get_args(Phase):
            yield "benchmark_phase", {"phase": phase}, int(phase == status.phase)
    for condition in status.conditions:
        labels = {"condition": condition.type, "status": condition.status, "reason": condition.reason}
        yield "benchmark_condition", labels, 1
    if status.failure:
        yield "benchmark_failure_info", {"reason": status.failure.reason}, 1
    if status.progress:
        if not status.progress_counts:
            raise ValueError(f"status.progress is {status.progress!r}, which is not two counts")
        done, planned = status.progress_counts
        yield "benchmark_measurements_done", run, done
        yield "benchmark_measurements_planned", run, planned
    if status.run:
        finished_at = status.run.finished_at
        has_simulated_gpu = any(result.gpu.simulated for result in status.results if result.gpu)
        yield "benchmark_run_start_timestamp_seconds", run, status.run.started_at.timestamp()
        yield "benchmark_run_finish_timestamp_seconds", run, finished_at.timestamp() if finished_at else None
        yield (
            "benchmark_run_energy_joules",
            run | _simulated_label(simulated, has_simulated_gpu),
            status.run.energy_joules,
        )


def _read_result(prefix: str, result: Result) -> Iterator[Reading]:
    for outcome, count in ({"Success": result.requests.succeeded} | result.requests.errors).items():
        yield f"{prefix}_requests", {"outcome": outcome}, count
    labels_by_section = {
        "gpu": _simulated_label(result.simulated, bool(result.gpu and result.gpu.simulated)),
        "cost": {"currency": result.cost.currency} if result.cost else {},
    }
    for figure in FIGURES:
        if not figure.metric or (value := figure.read(result)) is None:
            continue
        name = f"{prefix}_{figure.metric.name}"
        if figure.statistic:
            yield name, {"statistic": figure.statistic}, value / 1000
        else:
            yield name, labels_by_section.get(figure.section, {}), value


def _read_replica(result: Result, replica: ReplicaResult) -> Iterator[Reading]:
    yield "result_replica_request_share_ratio", {}, replica.share
    if engine := replica.engine:
        yield "result_replica_peak_queue_depth", {}, engine.peak_queue_depth
        yield "result_replica_cache_hit_ratio", {}, engine.prefix_cache_hit_rate
    if (gpu := replica.gpu) and gpu.utilization_percent is not None:
        simulated = _simulated_label(result.simulated, gpu.simulated)
        yield "result_replica_gpu_utilization_ratio", simulated, gpu.utilization_percent / 100
