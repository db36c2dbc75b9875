"""Describes the size of the load generator in a cluster, and what that size rests on."""

import math

from inferbench_cli.plan.facts import Fact
from inferbench_core.planning import loadgen_size
from inferbench_core.spec.benchmark_spec import MAX_REPLICAS, Spec
from inferbench_operator.manifests.loadgen_job import choose_resources


def describe_loadgen(spec: Spec) -> Fact:
    pods, most = spec.loadgen.replicas, spec.loadgen.most_replicas
    requests = choose_resources(spec).get("requests")
    asked = " and ".join(f"{name} {amount}" for name, amount in requests.items()) if isinstance(requests, dict) else ""
    text = f"{pods} {'pod' if pods == 1 else 'pods'} with {asked or 'no requests'}"
    text += f", and up to {most} if a point saturates it" if most > pods else ", and no more"
    if loadgen_size.size_pod(spec) == loadgen_size.SMALLEST_POD:
        return Fact("Load generator", text)
    demand = max(loadgen_size.list_demands(spec), key=lambda each: each.cores)
    load = f"{demand.tokens_per_second:,.0f} streamed tokens and {demand.requests_per_second:,.0f} requests a second"
    speed = f"{loadgen_size.ASSUMED_TOKENS_PER_SECOND} tokens a second in each stream"
    details = [Fact("needs", f"about {demand.cores:.1f} cores, for {load}"), Fact("assuming", speed)]
    if (needed := math.ceil(demand.cores * 1000 / loadgen_size.LARGEST_POD.millicores)) > pods:
        advice = f"loadgen.replicas: {min(needed, MAX_REPLICAS)}, as each step of growth measures a point again"
        details.append(Fact("consider", advice))
    return Fact("Load generator", text, tuple(details))
