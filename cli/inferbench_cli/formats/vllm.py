"""Writes `--format vllm`: one line for each point, as `vllm bench serve --save-result --append-result` writes it."""

import json
from collections.abc import Iterator

import numpy as np

from inferbench_cli.inputs import BadInputError
from inferbench_cli.study import Entry, Study
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.statistics import Floats
from inferbench_core.measurement.successes import pool
from inferbench_core.schema import Json
from inferbench_core.status.part_results import list_classes, list_stages
from inferbench_core.status.results import Result

BACKENDS = {
    "chat": "openai-chat",
    "completions": "openai",
    "responses": "openai-responses",
    "embeddings": "openai-embeddings",
    "rerank": "vllm-rerank",
    "messages": "anthropic-messages",  # vLLM has no backend for this API, so the name is ours
}
DATE = "%Y%m%d-%H%M%S"  # in local time
LATENCIES = {"ttft": "ttft_ms", "tpot": "tpot_ms", "itl": "itl_ms", "e2el": "e2e_ms"}
STATISTICS = {"mean": "mean", "median": "p50", "p50": "p50", "p90": "p90", "p95": "p95", "p99": "p99"}


def render(study: Study) -> str:
    lines = [json.dumps(record) for entry in study.entries for record in _build_records(entry)]
    if not lines:
        raise BadInputError(
            f"{study.title} has no measured point, and this format has no place for the cause; see --format json"
        )
    return "\n".join(lines)


def figures(result: Result) -> Json:
    """Return a result's figures under vLLM's names. A figure that was not measured is left out, where vLLM writes 0."""
    throughput = result.throughput
    found = {
        "duration": result.seconds,
        "completed": result.requests.succeeded,
        "failed": result.requests.failed,
        "total_input_tokens": result.tokens.input,
        "total_output_tokens": result.tokens.output,
        "request_throughput": throughput.requests_per_second,
        "output_throughput": throughput.output_tokens_per_second,
        "total_token_throughput": throughput.total_tokens_per_second,
    }
    for theirs, ours in LATENCIES.items():
        if latency := getattr(result, ours):
            found |= {f"{name}_{theirs}_ms": getattr(latency, field) for name, field in STATISTICS.items()}
    return {name: value for name, value in found.items() if value is not None}


def _build_records(entry: Entry) -> Iterator[Json]:
    status = entry.status
    measurements = list(entry.measurements()) if status.results else []
    for result in status.results:
        scenario, peak = entry.spec.scenario(result.scenario), result.throughput.peak_output_tokens_per_second
        repeats = [each for each in measurements if each.point.title == result.title][: result.repeats]
        ended = status.run and (status.run.finished_at or status.run.started_at)
        backend = ",".join(dict.fromkeys(BACKENDS[each.api] for each in scenario.classes))
        yield {
            "date": ended and f"{ended.astimezone():{DATE}}",
            "endpoint_type": backend,
            "backend": backend,
            "label": scenario.name,
            "model_id": entry.spec.model.name,
            "tokenizer_id": status.environment.tokenizer,
            "num_prompts": result.requests.succeeded + result.requests.failed,
            # These are extra fields, such as vLLM's --metadata would add.
            "benchmark": entry.name,
            **{f"axis_{axis}": value for axis, value in entry.values.items()},
            "simulated": entry.is_simulated,
            "valid": status.holds("Valid"),
            "warnings": ",".join(warning.reason for warning in result.warnings),
            **({"speed": result.speed} if result.speed else {}),
            **_list_extras(result),
            "request_rate": result.rate or "inf",
            "burstiness": "inf" if scenario.load.arrivals == "constant" else scenario.load.burstiness or 1.0,
            "max_concurrency": result.concurrency or scenario.load.max_in_flight,
            **figures(result),
            "request_goodput": result.goodput and result.goodput.requests_per_second,
            **({"max_output_tokens_per_s": peak} if peak else {}),
            "max_concurrent_requests": result.peak_concurrency,
            **(_compute_deviations(repeats) if len(repeats) == result.repeats else {}),
        }


def _list_extras(result: Result) -> Json:
    """Return the figures that vLLM has no place for, as far as the point has them."""

    def describe(part: Result) -> Json:
        return (
            figures(part) | _list_extras(part) | {"request_goodput": part.goodput and part.goodput.requests_per_second}
        )

    found = {
        "inputs_per_second": result.throughput.inputs_per_second,
        "itl_share": result.itl_share,
        "recovery_seconds": result.recovery_seconds,
        "classes": [{"name": part.class_name} | describe(part) for part in list_classes(result)] or None,
        "stages": [{"request_rate": part.stage_rate} | describe(part) for part in list_stages(result)] or None,
    }
    return {name: value for name, value in found.items() if value is not None}


def _compute_deviations(repeats: list[Measurement]) -> dict[str, float]:
    """Return the standard deviation of each latency, which a status does not hold."""
    successes = pool(repeats)
    gaps = np.array([pair for each in repeats for pair in each.gaps.counts_by_us.items()], float).reshape(-1, 2)
    samples: dict[str, tuple[Floats, Floats]] = {
        "ttft": successes.select_measured(successes.ttft_us),
        "tpot": successes.select_measured(successes.tpot_us),
        "itl": (gaps[:, 0], gaps[:, 1]),
        "e2el": successes.select_measured(successes.e2e_us),
    }
    return {
        f"std_{name}_ms": round(float(np.sqrt(np.cov(values_us, aweights=weights, ddof=0))) / 1000, 3)
        for name, (values_us, weights) in samples.items()
        if len(values_us)
    }
