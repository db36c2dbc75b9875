"""Describes what a benchmark would do, and builds its Kubernetes objects, with no cluster."""

import math
from collections.abc import Iterator
from dataclasses import replace

from inferbench_cli.layouts import describe_layout, has_layout
from inferbench_cli.plan import estimates
from inferbench_cli.plan.facts import Fact
from inferbench_cli.plan.loadgen_plan import describe_loadgen
from inferbench_cli.plan.scenario_plan import describe_scenario
from inferbench_cli.terminal_text import printable
from inferbench_core.deployment import dra, launch, node_labels, router_launch
from inferbench_core.deployment.preflight import forecast
from inferbench_core.deployment.topology import FIRST_ENGINE, Place
from inferbench_core.manifest import Benchmark
from inferbench_core.measurement.circumstances import UNKNOWN
from inferbench_core.measurement.protocol import RunPlan
from inferbench_core.planning.loadgen_size import PodSize
from inferbench_core.planning.points import max_measurements, min_seconds, resolve
from inferbench_core.redaction import redact
from inferbench_core.schema import Json, seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.endpoint_spec import Endpoint
from inferbench_core.spec.gpu_spec import Gpu
from inferbench_core.suites import budgets
from inferbench_operator.manifests import deployment_objects
from inferbench_operator.manifests.loadgen_job import build_loadgen_job
from inferbench_operator.manifests.pod_parts import Image
from inferbench_storage import config_maps
from inferbench_storage.identity import Owner, RunIdentity, run_id

COMMAND_LABEL = "Command"


def describe(benchmark: Benchmark) -> str:
    spec = resolve(redact(benchmark.spec))
    bound = "at most " if any(scenario.load.search for scenario in spec.scenarios) else ""
    facts = [
        Fact("Benchmark", benchmark.name),
        *list_facts(spec),
        Fact("Measurements", f"{bound}{max_measurements(spec)}"),
        *_describe_spend(spec),
        *(Fact("WARNING", f"{warning.reason}: {warning.message}") for warning in forecast(spec)),
    ]
    return printable("\n".join(map(str, facts)))


def list_facts(spec: Spec) -> list[Fact]:
    """List what a resolved spec would measure: the model, the server, each scenario and the load generator."""
    scenarios = (describe_scenario(spec, scenario) for scenario in spec.scenarios)
    adapters = tuple(Fact("Adapter", f"{each.name}, from {each.source}") for each in spec.model.adapters or [])
    return [Fact("Model", spec.model.name, adapters), *_server_facts(spec), *scenarios, describe_loadgen(spec)]


def build_objects(benchmark: Benchmark, image: str, loadgen_size: PodSize | None = None) -> list[Json]:
    """Build the objects that the operator would create.

    Their names and the token are placeholders, because the operator derives names from the resource's UID and draws the
    token at random. So is any key that the spec holds as a plain value.
    """
    spec = resolve(redact(benchmark.spec))
    namespace = benchmark.resource["metadata"].get("namespace") or "default"
    owner = Owner(namespace, benchmark.name, "00000000-0000-0000-0000-000000000000")
    identity = RunIdentity(owner, run_id(owner, generation=1), attempt=1)
    arguments = (identity, spec, Image(image), math.ceil(seconds(spec.timeout)))
    return [
        config_maps.plan_config_map(
            identity, RunPlan(benchmark=benchmark.name, namespace=namespace, spec=spec, token="placeholder")
        ),
        build_loadgen_job(*arguments, size=loadgen_size),
        *deployment_objects.preview_objects(*arguments),
    ]


def _server_facts(spec: Spec) -> list[Fact]:
    if spec.endpoint:
        return [Fact("Endpoint", spec.endpoint.url, tuple(_describe_endpoint_pods(spec.endpoint)))]
    assert spec.engine
    engine: str = spec.engine.type
    if spec.engine.image:
        engine += f", from {spec.engine.image}"
    if launch.describe_missing_image(spec):
        engine += ", with no image, so for `inferbench run` only"
    if spec.engine.type == "simulator":
        engine += ", whose results are SIMULATED"
    facts = [Fact("Engine", engine)]
    if has_layout(spec, UNKNOWN):
        in_all = f"; {spec.gpu_count} GPUs in all" if spec.gpu_count > 1 else ""
        facts.append(Fact("Layout", f"{describe_layout(spec, UNKNOWN)}{in_all}"))
    facts += [_command_fact(spec, FIRST_ENGINE), _node_fact(spec.gpu or Gpu(count=0))]
    if prefill := spec.for_prefill():
        facts.append(replace(_command_fact(spec, Place("prefill")), label="Prefill"))
        if prefill.gpu and prefill.gpu != spec.gpu:
            facts.append(replace(_node_fact(prefill.gpu), label="Prefill node"))
        if _prices_other_gpus_alike(spec, prefill):
            facts.append(Fact("Prefill price", "cost.perGpuHour, although the GPUs differ; set cost.perPrefillGpuHour"))
    if router := spec.engine.router:
        command = router_launch.build_router_command(spec, router_launch.preview_backends(spec), "0.0.0.0")
        facts.append(Fact("Router", f"{router.type}, from {router.image}", (Fact("command", str(command)),)))
    return [*facts, Fact("Queue", spec.queue)] if spec.queue else facts


def _prices_other_gpus_alike(spec: Spec, prefill: Spec) -> bool:
    """Return whether the prefill replicas name another GPU model, and yet take the price of the others' GPUs."""
    if not (spec.cost and spec.gpu and prefill.gpu and prefill.gpu.model):
        return False
    return bool(spec.cost.per_gpu_hour and not spec.cost.per_prefill_gpu_hour and prefill.gpu.model != spec.gpu.model)


def _describe_endpoint_pods(endpoint: Endpoint) -> Iterator[Fact]:
    if endpoint.resource:
        yield Fact("after", f"{endpoint.resource} has rolled out")
    if endpoint.per_pod:
        yield Fact("load", "goes to each pod's own address")


def _command_fact(spec: Spec, place: Place) -> Fact:
    """Describe the command of a replica's first pod. The name of its place stands in for its address."""
    command = launch.build_pod_command(spec, place=place, leader_host=place.name)
    files = tuple(Fact(path.rpartition("/")[2], _summarize_file(path, text)) for path, text in command.files.items())
    return Fact(COMMAND_LABEL, str(command), files)


def _summarize_file(path: str, text: str) -> str:
    return "a script, which --manifests prints" if path.endswith(".sh") else "; ".join(text.splitlines())


def _node_fact(gpu: Gpu) -> Fact:
    needs = f"{gpu.count} x {gpu.resource_name}" if gpu.count else "no GPU"
    if dra.is_claimed(gpu):
        needs = f"{gpu.count} x {gpu}, from a claim on the class {dra.device_class(gpu)}"
    if gpu.exclusive_node:
        needs += ", with no other workload"
    choices = [f"{term[0]['key']} is {' or '.join(term[0]['values'])}" for term in node_labels.affinity_terms(gpu)]
    if gpu.node_selector:
        choices.append(" and ".join(f"{key} is {value}" for key, value in gpu.node_selector.items()))
    return Fact("Node", needs, tuple(Fact("   or" if index else "where", text) for index, text in enumerate(choices)))


def _describe_spend(spec: Spec) -> list[Fact]:
    likely, largest = estimates.estimate_likely(spec), estimates.estimate_largest(spec)
    is_capped = largest != estimates.estimate_largest(spec.replace(budget=None))
    facts = [
        estimates.describe_likely(likely, largest, [spec]),
        Fact("Largest", f"{largest}, at the {'budget' if is_capped else f'timeout of {spec.timeout}'}"),
    ]
    if spec.budget:
        startup, limit = estimates.estimate_startup(spec).count_in(spec.budget), budgets.limit_of(spec.budget)
        of_points = likely.count_in(spec.budget) - startup
        share = max(limit - startup, 0) / of_points if of_points > 0 else 0
        facts.append(estimates.describe_budget(spec.budget, likely, f"{math.floor(share * 100)}% of the measuring"))
    if likely.seconds >= seconds(spec.timeout):
        verb = "will" if min_seconds(spec) >= seconds(spec.timeout) else "is likely to"
        facts.append(Fact("WARNING", f"The run {verb} fail at its timeout of {spec.timeout}; raise spec.timeout"))
    return facts
