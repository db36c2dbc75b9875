"""Adds pods to the load generator of a running attempt, and shrinks one that the cluster has no room for.

`inferbench_core.runs.growth` decides on the size. The pods that are there keep the saturated try meanwhile, so it can
still be stored if no other pod comes.

Each added pod has a Job of its own, since the operator may not edit a Job. It is a candidate until it is connected to
the server and its UID is in `status.run.loadgenPodUids`. Whatever happens to a candidate costs the run neither its
engine nor a retry. After that it is a load generator pod like any other.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from inferbench_core.measurement.records import Point
from inferbench_core.planning.loadgen_size import SMALLEST_POD
from inferbench_core.runs import growth, lifecycle, spending
from inferbench_core.schema import Json, seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Run
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import ProgressReason
from inferbench_operator.benchmark import deployment_pods, pod_status
from inferbench_operator.benchmark.snapshot import Action, BindCandidate, Candidate, Create, Snapshot
from inferbench_operator.manifests import pod_parts
from inferbench_operator.manifests.loadgen_job import build_added_job, choose_resources
from inferbench_storage.identity import RunIdentity

FEWER_PODS = "Starting anew with the load generator's first number of pods, as the added ones cannot all start."
SMALLER_PODS = "Starting anew with the smallest load generator, as the cluster has no room for the planned one."
SERVER_CHANGED = "It did not grow, as the endpoint's pods changed during the point. Measure again."


class GrowthStep(NamedTuple):
    run: Run
    activity: Activity | None = None
    """If this is None, the attempt takes its usual next step."""
    actions: Sequence[Action] = ()
    limit: str | None = None
    """If this is set, the saturated try is to be stored, with this as the reason."""


def awaits_pods(run: Run) -> bool:
    return bool(run.growth and run.growth.wanted_pods)


def take_step(seen: Snapshot, run: Run, spec: Spec, point: Point) -> GrowthStep:
    """Go on with the growth that is under way, or answer a saturated try."""
    if awaits_pods(run):
        return _await_candidates(seen, run, spec, point)
    void, loadgen = seen.void_try, seen.loadgen
    if not (void and loadgen and loadgen.measured and void.point == point == loadgen.point):
        return GrowthStep(run)
    if not void.use.retry == loadgen.retry == growth.count_retries(run, point):
        return GrowthStep(run)
    if run.endpoint_pods and run.endpoint_pods.change:
        return GrowthStep(run, limit=SERVER_CHANGED)
    grown = growth.grow_in_cluster(spec, run, void, lifecycle.seconds_left(run, spec, seen.now))
    if isinstance(grown, str):
        return GrowthStep(run, limit=grown)
    return GrowthStep(run.replace(growth=grown), growth.describe_growth(grown))


def list_unneeded_jobs(seen: Snapshot, run: Run) -> list[Json]:
    """Return the Jobs of the candidates that have not joined and are no longer waited for."""
    if awaits_pods(run) and not run.finished_at:
        return []
    return [
        each.job for each in seen.candidates if not (each.pod and each.pod["metadata"]["uid"] in run.loadgen_pod_uids)
    ]


def must_reduce(seen: Snapshot, run: Run, spec: Spec) -> bool:
    """Check whether an attempt cannot start, and the load generator is larger than the spec itself asks for."""
    has_grown = bool(run.growth and run.growth.pods > spec.loadgen.replicas)
    if not seen.plan or (seen.loadgen and seen.loadgen.bound) or seen.status.phase == "Running":
        return False
    if not has_grown and (run.loadgen_reduced or choose_resources(spec) == choose_resources(spec, SMALLEST_POD)):
        return False
    if seen.refusal:
        return bool(re.search(r"\b(cpu|memory)\b" + (r"|\bpods=" if has_grown else ""), seen.refusal))
    patience_s = min(seen.timeouts.loadgen_growth_s, seconds(spec.pending_timeout) / 2)
    stuck = list(filter(_lacks_room, seen.attempt_pods))
    if has_grown:  # a pod may also wait for a claim that only one node can mount, or for a queue
        stuck += [pod for pod in seen.loadgen_pods if not pod_status.is_running(pod)]
    return any((seen.now - pod_status.created_at(pod)).total_seconds() > patience_s for pod in stuck)


def reduce(run: Run, spec: Spec) -> tuple[Run, Activity]:
    """Move on to an attempt without the added pods or, if there are none, with the smallest pods.

    The load generator may grow again from there. This uses none of `retries`.
    """
    run = lifecycle.next_attempt(run)
    if run.growth and run.growth.pods > spec.loadgen.replicas:
        fewer = run.growth.replace(pods=spec.loadgen.replicas, message=FEWER_PODS)
        run, message = run.replace(growth=fewer), FEWER_PODS
    else:
        run, message = run.replace(loadgen_reduced=True), SMALLER_PODS
    return run, Activity("Pending", ProgressReason.CREATING_LOADGEN, message)


def _lacks_room(pod: Json) -> bool:
    wait = pod_status.explain_wait(pod)
    if wait.reason != ProgressReason.UNSCHEDULABLE:
        return False
    # On a small cluster the load generator may have taken the engine's room. It cannot have taken a GPU.
    lacking = set(re.findall(r"Insufficient ([\w/-]+)", wait.cluster_message))
    return pod_status.role(pod) == "loadgen" or bool(lacking and lacking <= {"cpu", "memory"})


def _await_candidates(seen: Snapshot, run: Run, spec: Spec, point: Point) -> GrowthStep:
    """Create and connect the candidates. Once none is still on its way, take those that are connected."""
    assert run.growth and run.growth.wanted_pods
    wanted, given_up = run.growth.wanted_pods, run.growth.replace(wanted_pods=None)
    point_s = seen.void_try.seconds if seen.void_try else spending.least_seconds(spec, point)
    why_not = growth.explain_lack_of_time(point_s, lifecycle.seconds_left(run, spec, seen.now))
    if run.endpoint_pods and run.endpoint_pods.change:
        why_not = SERVER_CHANGED
    if run.growth.point != str(point):
        why_not = "It did not grow, as the point has been stored meanwhile."
    if why_not:
        return _give_up(run.replace(growth=given_up), why_not)

    causes = [cause for each in seen.candidates if (cause := _explain_failure(seen, each))]
    actions: list[Action] = []
    if seen.refusal:
        causes.append(f"was refused: {seen.refusal}")
    else:
        actions += _create_missing_jobs(seen, run, range(run.growth.pods, wanted))
    coming = [each for each in seen.candidates if not each.is_bound and not _explain_failure(seen, each)]
    if actions or coming:
        idle = [each.pod for each in coming if each.pod and each.state and each.state.ready and not each.state.busy]
        if idle:  # only the first pod samples telemetry, so these need no exporter
            target = deployment_pods.build_target(seen.deployment, spec, seen.owner.namespace, {})
            actions += [BindCandidate(pod, target) for pod in idle]
        return GrowthStep(run, growth.describe_growth(run.growth), actions)

    limit = growth.describe_missing_pod(causes[0]) if causes else None
    joined = [each.pod["metadata"]["uid"] for each in seen.candidates if each.pod and not _explain_failure(seen, each)]
    if not joined:
        return _give_up(run.replace(growth=given_up.replace(limit=limit)), str(limit))
    grown = run.growth.with_pods(run.growth.pods + len(joined)).replace(limit=limit)
    run = run.replace(growth=grown, loadgen_pod_uids=[*run.loadgen_pod_uids, *joined])
    return GrowthStep(run, growth.describe_growth(grown))


def _give_up(run: Run, why: str) -> GrowthStep:
    assert run.growth
    message = f"{run.growth.point} saturated the load generator. {why}"
    run = run.replace(growth=run.growth.replace(message=message))
    return GrowthStep(run, Activity("Running", ProgressReason.LOADGEN_CANNOT_GROW, message))


def _create_missing_jobs(seen: Snapshot, run: Run, numbers: range) -> list[Action]:
    assert seen.plan and seen.job
    identity, present = RunIdentity(seen.owner, run.id, run.attempt), {each.name for each in seen.candidates}
    # The pods of one point must be of one version, even if the operator has been upgraded since the first ones.
    image = replace(seen.image, name=pod_parts.container_of(seen.job["spec"]["template"], "loadgen")["image"])
    deadline_s = math.ceil(lifecycle.seconds_left(run, seen.spec or seen.plan.spec, seen.now))
    size = SMALLEST_POD if run.loadgen_reduced else None
    return [
        Create(build_added_job(identity, seen.plan.spec, image, deadline_s, seen.timeouts, number, size))
        for number in numbers
        if identity.added_job_name(number) not in present
    ]


def _explain_failure(seen: Snapshot, candidate: Candidate) -> str | None:
    """Return the rest of a sentence that says why a candidate will not join, or None if it has or still may."""
    pod, state, limit_s = candidate.pod, candidate.state, seen.timeouts.loadgen_growth_s
    if not pod and candidate.refusal:
        return f"was refused: {candidate.refusal}"
    if candidate.job.get("status", {}).get("failed") or (
        pod and (pod_status.find_disruption(pod) or pod_status.ended_container(pod))
    ):
        return "ended before it could send any load"
    if state and state.failure:
        return f"failed: {state.failure.message}"
    if (state and state.ready) or (seen.now - pod_status.created_at(candidate.job)).total_seconds() <= limit_s:
        return None
    if pod and not pod_status.is_running(pod):
        wait = pod_status.explain_wait(pod, seen.mount_failure(pod))
        return f"did not start within {limit_s:g} s. It {wait.description}"
    return f"was not ready within {limit_s:g} s"
