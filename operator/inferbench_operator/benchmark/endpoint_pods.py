"""Follows the pods of a server that already runs: waits until they are there, and notices when they change.

The pass that binds the load generator first records the ready pods in `status.run.endpointPods`, and each later pass
compares them with that. A change stays in the status, so neither a restart of the operator nor a return to the old
pods hides it. The point under way is stored with the change. Another attempt then connects to the pods as they are.
"""

import hashlib

from inferbench_core.deployment import rollouts
from inferbench_core.measurement.records import Point
from inferbench_core.runs import growth
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import EndpointPods, Failure, Run
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import FailureReason, ProgressReason
from inferbench_operator.benchmark import pod_status
from inferbench_operator.benchmark.snapshot import Snapshot

MAX_WAIT_CHARS = 500  # another controller's message may be of any length


def describe_wait(seen: Snapshot, spec: Spec, run: Run) -> Activity | None:
    """Say why the load generator cannot be bound to an endpoint yet. Return None once it can."""
    if not (endpoint := spec.endpoint):
        return None
    ready = len(seen.deployment.servers)
    if named := endpoint.resource:
        why = rollouts.describe_wait(seen.serving_resource) if seen.serving_resource else seen.why_no_resource
        if not why and not (ready and seen.deployment.urls):
            why = "it has no ready pod that takes requests"
            why += " and matches endpoint.podSelector" if endpoint.pod_selector else ""
        message = f"Waiting for the {named.kind} {named.name} to roll out: {(why or '')[:MAX_WAIT_CHARS]}."
        return Activity("Pending", ProgressReason.AWAITING_ROLLOUT, message) if why else None
    needed = _count_needed_pods(seen, run)
    if ready < needed:
        message = f"Waiting for the pods of endpoint.podSelector: {ready} of {needed} are ready."
    elif not seen.deployment.urls:
        message = (
            "Waiting for a ready pod that matches endpoint.podSelector, as endpoint.perPod sends the load to those."
        )
    else:
        return None
    return Activity("Pending", ProgressReason.CONNECTING, message)


def record(seen: Snapshot, spec: Spec, run: Run) -> Run:
    """Record the pods that the load generator is bound to, unless the attempt has done so."""
    if run.endpoint_pods or not (spec.endpoint and spec.endpoint.has_pods):
        return run
    return run.replace(endpoint_pods=_sum_up(seen))


def note_change(seen: Snapshot, spec: Spec, run: Run) -> Run:
    """Record how the endpoint's pods differ from those that the load generator was bound to, if they do."""
    if not (before := run.endpoint_pods) or before.change:
        return run
    return run.replace(endpoint_pods=before.replace(change=_describe_change(spec, before, _sum_up(seen))))


def find_stale_target(seen: Snapshot, run: Run, point: Point) -> Failure | None:
    """Return the change that calls for another attempt, once the point that it fell into is stored."""
    if not run.endpoint_pods or not run.endpoint_pods.change or not seen.loadgen:
        return None
    if seen.loadgen.point == point and seen.loadgen.retry >= growth.count_retries(run, point):
        return None
    return Failure(reason=FailureReason.SERVER_CHANGED, message=run.endpoint_pods.change)


def _count_needed_pods(seen: Snapshot, run: Run) -> int:
    """Return how many pods earlier points were measured on. With fewer it would be another set-up.

    A server that kept answering may have been scaled down for good, so the run does not wait long for it.
    """
    last = run.disruptions[-1] if run.disruptions else None
    was_changed = last and last.reason == FailureReason.SERVER_CHANGED
    if last and was_changed and (seen.now - last.at).total_seconds() >= seen.timeouts.endpoint_return_s:
        return 0
    return max((each.environment.server_pods or 0 for each in seen.measurements if each.environment), default=0)


def _sum_up(seen: Snapshot) -> EndpointPods:
    pods = seen.deployment.servers
    uids = " ".join(sorted(pod["metadata"].get("uid", "") for pod in pods))
    return EndpointPods(
        count=len(pods),
        digest=hashlib.sha256(uids.encode()).hexdigest()[:16],
        restarts=sum(map(pod_status.count_restarts, pods)),
        ready_at=max(filter(None, map(pod_status.ready_at, pods)), default=None),
        generation=seen.serving_resource["metadata"].get("generation") if seen.serving_resource else None,
    )


def _describe_change(spec: Spec, before: EndpointPods, now: EndpointPods) -> str | None:
    if now.generation != before.generation and spec.endpoint and (named := spec.endpoint.resource):
        how = f"went from generation {before.generation} to {now.generation}" if now.generation else "was deleted"
        return f"The {named.kind} {named.name} {how}."
    if now.count != before.count:
        return f"The number of the endpoint's ready pods changed from {before.count} to {now.count}."
    if now.digest != before.digest:
        return "A pod of the endpoint was replaced."
    if now.restarts != before.restarts:
        return "A container of the endpoint's pods restarted."
    if now.ready_at != before.ready_at:
        return "A pod of the endpoint was not ready for a while."
    return None
