"""Chooses the next step of a healthy attempt.

The order is: store the plan, start the load generator, start the deployment, connect the two, and measure each point.
The load generator comes first so that no GPU is held while it loads its data.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from inferbench_core.deployment.topology import ROUTER
from inferbench_core.measurement.protocol import EndSignal, LoadgenState, RunPlan, Target
from inferbench_core.measurement.records import Point
from inferbench_core.planning.loadgen_size import SMALLEST_POD
from inferbench_core.planning.points import max_measurements, with_live_fields
from inferbench_core.runs import growth, lifecycle
from inferbench_core.schema import Json
from inferbench_core.spec import schedule
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Phase, Run
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import FailureReason, ProgressReason
from inferbench_operator.benchmark import budget, deployment_pods, endpoint_pods, group_start, pod_status
from inferbench_operator.benchmark.snapshot import Action, Bind, Commit, Create, End, Release, Snapshot, Start
from inferbench_operator.manifests import pod_parts
from inferbench_operator.manifests.deployment_objects import build_engine_objects
from inferbench_operator.manifests.engine_pod import ClusterFacts
from inferbench_operator.manifests.loadgen_job import build_loadgen_job
from inferbench_operator.manifests.router_pod import build_router_pod
from inferbench_storage import artifact_paths, config_maps
from inferbench_storage.identity import RunIdentity


class NextStep(NamedTuple):
    activity: Activity
    actions: Sequence[Action] = ()


def next_step(seen: Snapshot, run: Run, spec: Spec, point: Point, seconds_left: float) -> NextStep:
    """Return what the attempt is doing, and the actions that take it further."""
    if group_start.is_pausing(seen, run):
        return NextStep(group_start.describe_pause(run))
    activity, actions = _choose_step(seen, run, spec, point, math.ceil(seconds_left))
    if seen.refusal:
        phase: Phase = "Running" if activity.phase == "Running" else "Pending"
        activity = Activity(phase, ProgressReason.REFUSED, f"Waiting, as the cluster refused an object: {seen.refusal}")
    return NextStep(group_start.describe_next_try(run, activity), actions)


def _choose_step(seen: Snapshot, run: Run, spec: Spec, point: Point, deadline_s: int) -> NextStep:
    identity = RunIdentity(seen.owner, run.id, run.attempt)
    if not seen.plan:
        return _create_loadgen(Create(config_maps.plan_config_map(identity, _build_plan(seen, spec))))
    if not seen.job:  # it must mount what the plan names, whatever has been edited since
        pods, size = run.growth.pods if run.growth else None, SMALLEST_POD if run.loadgen_reduced else None
        job = build_loadgen_job(identity, seen.plan.spec, seen.image, deadline_s, seen.timeouts, pods, size)
        return _create_loadgen(Create(job))
    if seen.lacks_loadgen_pods:
        return _create_loadgen()
    if late := next((pod for pod in seen.loadgen_pods if not pod_status.is_running(pod)), None):
        return _wait_for_pod(seen, late, "Pending")
    if not seen.loadgen or not seen.loadgen.ready:
        if seen.status.phase in ("Starting", "Running"):
            return _step(seen.status.phase, FailureReason.LOADGEN_SILENT, "The load generator does not answer.")
        return _step(
            "Pending", ProgressReason.PREPARING_LOADGEN, "The load generator is loading its data and tokenizer."
        )
    if seen.loadgen.bound:
        return _measure(seen, seen.loadgen, run, spec, point)
    if spec.engine and (starting := _start_deployment(seen, run, spec, deadline_s)):
        return starting
    if waiting := endpoint_pods.describe_wait(seen, spec, run):
        return NextStep(waiting)
    target = deployment_pods.build_target(seen.deployment, spec, seen.owner.namespace, seen.exporters_by_node)
    return _bind(seen, seen.loadgen, target)


def row_allowance(seen: Snapshot) -> int:
    """Return how many bytes of rows the next measurement may store."""
    assert seen.plan and seen.spec
    left = max_measurements(with_live_fields(seen.plan.spec, seen.spec), seen.measurements) - len(seen.measurements)
    return config_maps.row_allowance(seen.stored_row_bytes, left, config_maps.row_budget(seen.resource))


def _start_deployment(seen: Snapshot, run: Run, spec: Spec, deadline_s: int) -> NextStep | None:
    """Create the deployment's pods and wait for them. Return None once it can take load."""
    deployment, lacking = seen.deployment, group_start.list_uncreated(seen, spec)
    if any(place != ROUTER for place in lacking):
        return _create_engines(seen, run, spec, deadline_s)
    if not group_start.are_engines_scheduled(seen, spec):
        return NextStep(group_start.describe_shortage(seen, spec))
    waiting = _wait_for_servers(seen)
    if ROUTER in lacking and all(pod_status.has_address(each.server) for each in deployment_pods.leaders(deployment)):
        backends = deployment_pods.list_backends(deployment, spec)
        identity = RunIdentity(seen.owner, run.id, run.attempt)
        router = build_router_pod(identity, spec, backends, deadline_s, _read_cluster_facts(seen, spec))
        return _step("Starting", ProgressReason.CREATING_ROUTER, "Creating the router's pod.", Create(router))
    return waiting


def _create_engines(seen: Snapshot, run: Run, spec: Spec, deadline_s: int) -> NextStep:
    """Create each of the deployment's objects that does not exist yet, except the router."""
    present = {(each["kind"], each["metadata"]["name"]) for each in seen.children if each["kind"] != "Pod"}
    present |= {("Pod", pod["metadata"]["name"]) for pod in seen.deployment.owned}
    identity = RunIdentity(seen.owner, run.id, run.attempt)
    objects = [
        budget.limit_pod(seen, run, spec, each) if each["kind"] == "Pod" else each
        for each in build_engine_objects(identity, spec, seen.image, deadline_s, _read_cluster_facts(seen, spec))
    ]
    count = sum(each["kind"] == "Pod" for each in objects)
    message = "Creating the engine's pod." if count == 1 else f"Creating the engine's {count} pods."
    creations = [Create(each) for each in objects if (each["kind"], each["metadata"]["name"]) not in present]
    return _step("Pending", ProgressReason.CREATING_ENGINE, message, *creations)


def _wait_for_servers(seen: Snapshot) -> NextStep | None:
    """Say what a deployment whose engines all have nodes is waiting for. Return None if all its pods are ready."""
    deployment = seen.deployment
    if late := next((pod for pod in deployment.owned if not pod_status.is_running(pod)), None):
        is_stuck = pod_status.explain_wait(late).reason in (ProgressReason.UNSCHEDULABLE, ProgressReason.QUEUED)
        return _wait_for_pod(seen, late, "Pending" if is_stuck else "Starting")
    leaders = [each.server for each in deployment_pods.leaders(deployment)]
    if not (loading := next((pod for pod in deployment.owned if not pod_status.is_ready(pod)), None)):
        return None
    if loading is deployment.at(ROUTER):
        return _step("Starting", ProgressReason.CONNECTING, "The router is connecting to the engines.")
    message = f"The {pod_status.title(loading)} is loading the model on {loading['spec']['nodeName']}."
    if len(leaders) > 1:
        message += f" {sum(map(pod_status.is_ready, leaders))} of {len(leaders)} replicas are ready."
    return _step("Starting", ProgressReason.LOADING_MODEL, message)


def _read_cluster_facts(seen: Snapshot, spec: Spec) -> ClusterFacts:
    """Learn from the load generator's pod what the engine's pod must allow for in this cluster."""
    loadgen = seen.loadgen_pods[0]
    asked_uid = pod_parts.chosen_uid(spec.loadgen.pod_template or {}, "loadgen")
    return ClusterFacts(
        has_exporter=bool(seen.exporters_by_node),
        is_ipv6=pod_status.has_ipv6_address(loadgen),
        assigns_uids=asked_uid is None and bool(pod_parts.chosen_uid(loadgen, "loadgen")),
    )


def _build_plan(seen: Snapshot, spec: Spec) -> RunPlan:
    assert seen.status.run
    folders = artifact_paths.folders_of(seen.resource.get("metadata", {}) | {"name": seen.owner.name})
    artifacts = artifact_paths.planned(spec, folders, seen.status.run)
    if slot := seen.status.run.scheduled_for:  # so that an endpoint gets fresh prompts
        spec = spec.replace(run_id=schedule.run_id_at(slot, spec.run_id))
    return RunPlan(
        benchmark=seen.owner.name,
        namespace=seen.owner.namespace,
        spec=spec,
        token=seen.fresh_token,
        folders=folders,
        artifacts_url=artifacts.url if artifacts else None,
    )


def _step(phase: Phase, reason: str, message: str, *actions: Action) -> NextStep:
    return NextStep(Activity(phase, reason, message), actions)


def _create_loadgen(*actions: Action) -> NextStep:
    return _step("Pending", ProgressReason.CREATING_LOADGEN, "Creating the load generator's pod.", *actions)


def _wait_for_pod(seen: Snapshot, pod: Json, phase: Phase) -> NextStep:
    wait = pod_status.explain_wait(pod, seen.mount_failure(pod))
    return _step(phase, wait.reason, f"The {pod_status.title(pod)}'s pod {wait.description}")


def _bind(seen: Snapshot, loadgen: LoadgenState, target: Target) -> NextStep:
    actions = [] if loadgen.busy else [Bind(target)]
    if seen.awaits_endpoint:
        return _step("Pending", ProgressReason.CONNECTING, "Waiting for the endpoint to answer again.", *actions)
    return _step("Starting", ProgressReason.CONNECTING, "The load generator is connecting to the server.", *actions)


def _measure(seen: Snapshot, loadgen: LoadgenState, run: Run, spec: Spec, point: Point) -> NextStep:
    """Start the point, release the pods that wait for each other, or store the measurement, whichever is next."""
    assignment = growth.assign_next_try(spec, point, run, seen.measurements)
    if loadgen.point != point or loadgen.retry < assignment.retry:
        count = len(seen.loadgen_pods)
        samples = config_maps.sample_allowance(max_measurements(spec, seen.measurements))
        start = Start(
            assignment.replace(max_row_bytes=row_allowance(seen) // count, max_gpu_samples=samples, pods=count)
        )
        # Pods that are busy with another point must be allowed to finish it.
        return NextStep(lifecycle.measuring_activity(point), _answer_waiting_pods(loadgen) if loadgen.busy else [start])
    progress = loadgen.progress
    # Progress moves in steps of 10%, because each change is a write to the API server.
    percent = int(progress.share_done * 10) * 10 if progress.stage == "measuring" else None
    activity = lifecycle.measuring_activity(point, progress.stage, percent)
    if (answers := _answer_waiting_pods(loadgen)) or not loadgen.measured:
        return NextStep(activity, answers)
    if (shown := seen.status.latest) and shown.reason == ProgressReason.MEASURING:
        # The GPUs idle until the next point starts, so no time goes into writing this one's last step of progress.
        activity = activity._replace(message=shown.message, point_progress=seen.status.point_progress)
    change = run.endpoint_pods.change if run.endpoint_pods else None
    return NextStep(activity, [Commit(point, _next_number(seen, run), change, assignment.retry)])


def _answer_waiting_pods(loadgen: LoadgenState) -> list[Action]:
    """Return the signal that the pods wait for once all are ready to start their point, or have all sent it."""
    if loadgen.point and loadgen.awaits_signal:
        return [Release(loadgen.point)]
    if loadgen.point and loadgen.awaits_end:
        return [End(EndSignal(point=loadgen.point, retry=loadgen.retry, span=loadgen.span))]
    return []


def _next_number(seen: Snapshot, run: Run) -> int:
    identity = RunIdentity(seen.owner, run.id, run.attempt)
    names = [child["metadata"]["name"] for child in seen.children if identity.includes(child, "measurement")]
    return lifecycle.next_measurement_number(int(name.rpartition("-")[2]) for name in names)
