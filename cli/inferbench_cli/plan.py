"""What a benchmark would do, worked out offline."""

import math
import shlex
from datetime import timedelta

from inferbench_core import engines, gpus, locations
from inferbench_core.manifest import Benchmark
from inferbench_core.planning import least_seconds, points, resolve
from inferbench_core.protocol import RunPlan
from inferbench_core.schema import Json, seconds
from inferbench_core.spec import Scenario, Spec
from inferbench_operator import manifests, store
from inferbench_operator.identity import Family, Owner, run_id


def describe(benchmark: Benchmark) -> str:
    spec = resolve(benchmark.spec)
    facts = [("Benchmark", benchmark.name), ("Model", spec.model.name), *_server(spec)]
    for scenario in spec.scenarios:
        facts += _scenario(spec, scenario)
    facts += [("Measurements", str(len(points(spec)))), ("Time", _time(spec))]
    return "\n".join(f"{label:<13} {text}" for label, text in facts)


def objects(benchmark: Benchmark, image: str) -> list[Json]:
    """The operator derives names from the resource's UID, and draws a token. These are placeholders."""
    spec = resolve(benchmark.spec)
    namespace = benchmark.resource["metadata"].get("namespace", "default")
    owner = Owner(namespace, benchmark.name, "00000000-0000-0000-0000-000000000000")
    family = Family(owner, run_id(owner, generation=1), attempt=1)
    arguments = (family, spec, manifests.Image(image), math.ceil(seconds(spec.timeout)))
    return [
        store.plan_config_map(family, RunPlan(benchmark=benchmark.name, spec=spec, token="placeholder")),
        manifests.loadgen_job(*arguments),
        *([manifests.engine_pod(*arguments)] if spec.engine else []),
    ]


def _server(spec: Spec) -> list[tuple[str, str]]:
    if spec.endpoint:
        return [("Endpoint", spec.endpoint.url)]
    assert spec.engine
    weights = locations.mounted(spec.weights, manifests.WEIGHTS_MOUNT)
    command = [*engines.adapter(spec).program, *engines.arguments(spec, weights, "0.0.0.0", manifests.ENGINE_PORT)]
    node = f"{spec.gpu.count} x {gpus.RESOURCE}" if spec.gpu else "any, with no GPU"
    if spec.gpu and spec.gpu.model:
        node += f", where {gpus.PRODUCT_LABEL} is {' or '.join(gpus.products(spec.gpu.model))}"
    image = f"from {spec.engine.image}" if spec.engine.image else "whose results are SIMULATED"
    return [("Engine", f"{spec.engine.type}, {image}"), ("Command", shlex.join(command)), ("Node", node)]


def _scenario(spec: Spec, scenario: Scenario) -> list[tuple[str, str]]:
    load, tokens = scenario.load, scenario.workload.synthetic
    length = load.duration or f"{load.requests} requests"
    length += f" after {load.warmup} of warm-up" * bool(seconds(load.warmup or "0s"))
    length += f", {scenario.repeats} times" * (scenario.repeats != 1)
    objective = "none"
    if slo := spec.slo_of(scenario):
        limits = {"TTFT": slo.ttft, "TPOT": slo.tpot, "E2E": slo.e2e}
        objective = " and ".join(f"{name} <= {limit}" for name, limit in limits.items() if limit)
        objective += f" for {slo.attainment * 100:g}% of requests"
    return [
        (
            "Scenario",
            f"{scenario.name}: {scenario.api} API, {tokens.input_tokens} tokens in, {tokens.output_tokens} out",
        ),
        ("  Points", f"concurrency {', '.join(map(str, load.concurrency))}; each {length}"),
        ("  SLO", objective),
    ]


def _time(spec: Spec) -> str:
    least_s = least_seconds(spec)
    if not least_s:
        return "depends on the engine's speed"
    text = f"at least {timedelta(seconds=math.ceil(least_s))}"
    if spec.gpu:
        text += f" ({least_s * spec.gpu.count / 3600:.2g} GPU-hours)"
    if least_s >= seconds(spec.timeout):
        text += f". WARNING: the run will fail at its timeout of {spec.timeout}; raise spec.timeout"
    return text
