"""Describes the size of the load generator in a cluster, and what that size rests on."""

import contextlib
import math

from inferbench_cli.plan.facts import Fact
from inferbench_core.planning import loadgen_size
from inferbench_core.planning.loadgen_size import LARGEST_POD, SMALLEST_POD, Demand
from inferbench_core.spec.benchmark_spec import MAX_REPLICAS, Spec
from inferbench_operator.manifests.loadgen_job import choose_resources, parse_quantity


def describe_loadgen(spec: Spec) -> Fact:
    pods, most = spec.loadgen.replicas, spec.loadgen.most_replicas
    requests = choose_resources(spec).get("requests")
    asked = " and ".join(f"{name} {amount}" for name, amount in requests.items()) if isinstance(requests, dict) else ""
    subject = "1 pod that requests" if pods == 1 else f"{pods} pods that each request"
    growth = f"it grows to at most {most} pods if a point saturates it" if most > pods else "it adds no pods"
    return Fact("Load generator", f"{subject} {asked or 'nothing'}; {growth}", tuple(_explain_size(spec)))


def _explain_size(spec: Spec) -> list[Fact]:
    """Say what the highest load needs, unless the smallest pods are enough."""
    demand = max(loadgen_size.list_demands(spec), key=lambda each: each.cores)
    if 1000 * demand.cores <= SMALLEST_POD.millicores * spec.loadgen.replicas:
        return []
    load = f"{demand.requests_per_second:,.0f} requests a second"
    if demand.tokens_per_second:
        load = f"{demand.tokens_per_second:,.0f} streamed tokens and {load}"
    facts = [Fact("needs", f"about {demand.cores:,.1f} cores in all, for {load}")]
    if demand.assumption:
        facts.append(Fact("assuming", demand.assumption))
    if advice := _advise_on_pods(spec, demand):
        facts.append(Fact("consider", advice))
    return facts


def _advise_on_pods(spec: Spec, demand: Demand) -> str | None:
    """Return what to change if the first pods are likely to be too few."""
    pod_cores = LARGEST_POD.millicores / 1000
    with contextlib.suppress(LookupError, TypeError, ValueError):  # the API server reports those
        pod_cores = parse_quantity(choose_resources(spec, LARGEST_POD)["requests"]["cpu"]) or pod_cores
    needed = math.ceil(round(demand.cores / pod_cores, 6))
    if needed <= spec.loadgen.replicas:
        return None
    if needed > MAX_REPLICAS:
        return f"a lower load or more CPU in loadgen.podTemplate, as even {MAX_REPLICAS} such pods are too few"
    if spec.loadgen.max_replicas and spec.loadgen.max_replicas < needed:
        return f"loadgen.replicas: {needed} and a maxReplicas of at least that, or the highest loads may be void"
    return f"loadgen.replicas: {needed}, as each step of growth measures a point again"
