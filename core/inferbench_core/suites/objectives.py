"""Scores a cell under an objective. A higher score is always better, and only valid points within the SLO count.

| Objective    | A scenario's score is                                         | At                       |
|--------------|---------------------------------------------------------------|--------------------------|
| `goodput`    | requests a second that met the SLO, per GPU                   | its best point           |
| `throughput` | output tokens a second, per GPU                               | its best point           |
| `cost`       | millions of output tokens that met the SLO, per unit of money | its best point           |
| `latency`    | 1 / the median end-to-end latency in seconds                  | every one of its points  |

The best point of a search is its answer. Input tokens count too if a point has embeddings or rerank. Dividing by the
GPUs keeps a cell from winning by holding more of them. Several points and several scenarios are combined by the
geometric mean, so that 10% in one weighs as much as 10% in another, whatever their sizes.
"""

from collections.abc import Mapping
from statistics import geometric_mean
from typing import Literal

from inferbench_core.checks.validity import explain_invalid_points
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.benchmark_status import Status
from inferbench_core.status.results import Result

Objective = Literal["cost", "goodput", "throughput", "latency"]
LOWER_IS_BETTER = ("cost", "latency")


def score_cell(objective: Objective, spec: Spec, status: Status) -> float | None:
    """Return the cell's score, or None if it has not succeeded or some scenario has no point that counts."""
    points = _find_points(objective, spec, status)
    if not all(points):
        return None
    return geometric_mean(geometric_mean(_score_point(objective, spec, status, each) for each in own) for own in points)


def find_scored_points(objective: Objective, spec: Spec, status: Status) -> list[Result]:
    """Return the points that the cell's score is made from. There are none if it has no score."""
    points = _find_points(objective, spec, status)
    return [each for own in points for each in own] if all(points) else []


def find_best(objective: Objective, cells: Mapping[str, tuple[Spec, Status]]) -> str | None:
    """Return the name of the cell with the highest score, or None if none has one."""
    scores = {name: score for name, cell in cells.items() if (score := score_cell(objective, *cell))}
    return max(scores, key=scores.__getitem__, default=None)


def weigh_cell(objective: Objective, spec: Spec, gpu_count: int | None = None) -> float:
    """Return what a cell's work is divided by: its price for an hour, its GPUs, or its replicas if it has no GPU."""
    gpus = gpu_count or spec.gpu_count
    if objective == "cost":
        return spec.hourly_price(gpus)
    return gpus or (spec.engine.replicas if spec.engine else 1)


def describe_score(objective: Objective, spec: Spec, score: float) -> str:
    """Return a score as the figure that people know, with its unit."""
    figure, unit = convert_score(objective, score), name_unit(objective, spec)
    if objective == "latency":
        return f"a median latency of {figure:,.1f} ms"
    digits = {"goodput": ",.4g", "throughput": ",.1f", "cost": ".3g"}[objective]
    return f"{figure:{digits}} {unit}"


def convert_score(objective: Objective, score: float) -> float:
    """Return the figure that a score stands for, in the unit that `name_unit` gives."""
    return {"cost": 1 / score, "latency": 1000 / score}[objective] if objective in LOWER_IS_BETTER else score


def name_unit(objective: Objective, spec: Spec) -> str:
    tokens = "tokens" if any(each.is_pooling for each in spec.classes) else "output tokens"
    per_gpu = " per GPU" if spec.gpu_count else " per replica" if spec.engine and spec.engine.replicas > 1 else ""
    match objective:
        case "goodput":
            return f"good requests/s{per_gpu}"
        case "throughput":
            return f"{tokens}/s{per_gpu}"
        case "cost":
            return f"{spec.cost.currency if spec.cost else ''} per million {tokens}"
        case "latency":
            return "ms of median latency"


def convert_gain(objective: Objective, share_of_score: float) -> float:
    """Return a gain of the score as a share of the objective's own figure. Twice the score is 50% less cost."""
    return 1 - 1 / (1 + share_of_score) if objective in LOWER_IS_BETTER else share_of_score


def explain_unscorable(objective: Objective, spec: Spec) -> str | None:
    """Say why a cell with this spec could never have a score that means something, if that is so."""
    if objective == "cost" and not spec.cost:
        return "the objective cost needs a price; add the field cost, such as {perGpuHour: 2.5}"
    for scenario in spec.scenarios:
        if objective == "goodput" and not spec.has_slo(scenario):
            return (
                f"the objective goodput needs an SLO, and scenario {scenario.name} has none; add the field slo, such "
                "as {ttft: 500ms}, or use the objective throughput"
            )
        if objective == "latency" and scenario.load.search:
            return (
                f"the objective latency compares cells at the same load, and scenario {scenario.name} searches for "
                "its own; give it a rate or a concurrency"
            )
    return None


def _find_points(objective: Objective, spec: Spec, status: Status) -> list[list[Result]]:
    """Return the points that count, for each scenario."""
    valid = [
        result
        for result, fault in zip(status.results, explain_invalid_points(status.results), strict=True)
        if not fault and status.phase == "Succeeded"
    ]

    def find(scenario: Scenario) -> list[Result]:
        good = [
            each
            for each in valid
            if each.scenario == scenario.name
            and (not each.goodput or each.goodput.slo_met)
            and (each.search_answer or not scenario.load.search)
            and _score_point(objective, spec, status, each) > 0
        ]
        if objective == "latency":
            return good if len(good) == sum(each.scenario == scenario.name for each in status.results) else []
        return sorted(good, key=lambda each: _score_point(objective, spec, status, each))[-1:]

    return [find(scenario) for scenario in spec.scenarios]


def _score_point(objective: Objective, spec: Spec, status: Status, point: Result) -> float:
    """Return a point's score, or 0 if it lacks the figure."""
    rates, good = point.throughput, point.goodput
    tokens = rates.total_tokens_per_second if rates.has_inputs else rates.output_tokens_per_second or 0
    weight = weigh_cell(objective, spec, status.environment.gpu_count)
    match objective:
        case "goodput":
            return good.requests_per_second / weight if good else 0
        case "throughput":
            return tokens / weight
        case "cost":
            if good:
                tokens = tokens * (good.attainment or 0) if rates.has_inputs else good.output_tokens_per_second or 0
            return tokens * 3600 / 1e6 / point.cost.per_hour if point.cost else 0
        case "latency":
            return 1000 / point.e2e_ms.p50 if point.e2e_ms and point.e2e_ms.p50 else 0
