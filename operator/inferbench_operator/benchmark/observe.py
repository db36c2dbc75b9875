"""Gathers the facts about one benchmark into a snapshot.

An API error is raised, so that it is never mistaken for a missing object.
"""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import httpx

from inferbench_core.comparison.baseline import Reference
from inferbench_core.deployment import launch
from inferbench_core.deployment.node_labels import NodeGpu
from inferbench_core.failures.engine_log import EngineLog
from inferbench_core.measurement.encoding import MeasurementError
from inferbench_core.measurement.protocol import LOADGEN_PORT, RunPlan, combine_states
from inferbench_core.planning.points import check_planned, resolve
from inferbench_core.runs.growth import VoidTry
from inferbench_core.schema import Json
from inferbench_core.scoring.result_cache import ResultCache
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.validation import ManifestError, parse_spec
from inferbench_core.status.benchmark_status import Failure
from inferbench_core.status.reasons import FailureReason
from inferbench_operator.benchmark import (
    baselines,
    cpu_use,
    deployment_pods,
    finished_run,
    first_cause,
    memory_limits,
    metering,
    new_run,
    observe_logs,
    observe_servers,
    pod_status,
)
from inferbench_operator.benchmark.config_map_lister import ConfigMapLister
from inferbench_operator.benchmark.loadgen_client import LoadgenCallError, LoadgenClient
from inferbench_operator.benchmark.snapshot import Candidate, Snapshot
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime import status_recovery
from inferbench_operator.runtime.kube import Kube, gather_all
from inferbench_operator.runtime.packed_measurements import read_packed
from inferbench_operator.runtime.pod_times import PodTimes
from inferbench_operator.timeouts import DEFAULT_TIMEOUTS, Timeouts
from inferbench_storage import config_maps
from inferbench_storage.identity import BENCHMARK_LABEL, Owner, Role, RunIdentity, is_owned_by, is_owned_by_namesake


@dataclass(frozen=True)
class Context:
    """What the passes over all benchmarks share."""

    kube: Kube
    http: httpx.AsyncClient
    image: Image
    exporter_namespaces: tuple[str, ...]
    timeouts: Timeouts = DEFAULT_TIMEOUTS
    pod_times: PodTimes = field(default_factory=PodTimes)


@dataclass
class Memory:
    """Caches and timers that last between the passes over one benchmark. Losing them costs only time."""

    lister: ConfigMapLister = field(default_factory=ConfigMapLister)
    stored_by_uid: dict[str, config_maps.Stored] = field(default_factory=dict)
    result_cache: ResultCache = field(default_factory=ResultCache)
    plans_by_version: dict[tuple[str, str, str | None], RunPlan] = field(default_factory=dict)  # with the hash
    baselines_by_uid: dict[str, Reference] = field(default_factory=dict)
    claimed_gpus_by_uid: dict[str, NodeGpu] = field(default_factory=dict)  # by the pod's UID
    archived_log: EngineLog | None = None
    cpu_spans: list[cpu_use.CpuSpan] = field(default_factory=list)
    refusal: str | None = None
    refused_since_s: float | None = None
    unstorable: str | None = None
    failing_since_s: float | None = None
    void_try: tuple[RunIdentity, VoidTry] | None = None  # with the attempt that made it


async def observe(context: Context, resource: Json, memory: Memory) -> Snapshot:
    return await _add_pod_history(context, await _observe_run(context, resource, memory))


async def _add_pod_history(context: Context, seen: Snapshot) -> Snapshot:
    """Add what the watch showed of the engine's pods and, if one may have gone unseen, the Events about pods."""
    if not seen.status.run or not (meter := seen.status.run.meter):
        return seen
    uids = {pod["metadata"]["uid"] for pod in metering.list_pods(seen)} | {hold.id for hold in meter.holds}
    seen = replace(seen, pod_times=context.pod_times.select(uids))
    if not metering.needs_events(seen):
        return seen
    scheduled, stopped = await gather_all(
        context.kube.find("Event", seen.owner.namespace, fields=f"involvedObject.kind=Pod,reason={reason}")
        for reason in ("Scheduled", "Killing")
    )
    return replace(seen, pod_events=scheduled + stopped)


async def _observe_run(context: Context, resource: Json, memory: Memory) -> Snapshot:
    owner = Owner.of(resource)
    selector = f"{BENCHMARK_LABEL}={owner.name}"
    all_pods, jobs, listed_maps = await asyncio.gather(
        context.kube.find("Pod", owner.namespace, selector),
        context.kube.find("Job", owner.namespace, selector),
        memory.lister.find(context.kube, resource),
    )
    exact_now = datetime.now(UTC)
    now = exact_now.replace(microsecond=0)
    seen = Snapshot(
        now=now,
        microsecond=exact_now.microsecond,
        image=context.image,
        fresh_token=secrets.token_urlsafe(),
        owner=owner,
        generation=resource["metadata"]["generation"],
        status=status_recovery.read_status(resource, now),
        spec=None,
        timeouts=context.timeouts,
        resource=resource,
        children=[child for child in (*all_pods, *jobs, *listed_maps) if is_owned_by(child, owner.uid)],
        strays=[child for child in (*all_pods, *jobs) if is_owned_by_namesake(child, owner)],
        refusal=memory.refusal,
        unstorable=memory.unstorable,
        refused_s=time.monotonic() - memory.refused_since_s if memory.refused_since_s else 0,
    )
    try:
        spec = parse_spec(resource.get("spec", {}))
    except ManifestError as error:
        seen = await observe_servers.add_support_objects(context.kube, seen)
        return replace(
            seen, problem=Failure(reason=FailureReason.INVALID_SPEC, message="; ".join(str(error).splitlines()))
        )
    if missing := launch.describe_missing_image(resolve(spec)):
        return replace(seen, problem=Failure(reason=FailureReason.INVALID_SPEC, message=missing))
    if spec.baseline and (unusable := spec.baseline.explain_unusable_in_cluster()):
        return replace(seen, problem=Failure(reason=FailureReason.INVALID_SPEC, message=unusable))
    seen, run = await observe_servers.add_support_objects(context.kube, replace(seen, spec=spec)), seen.status.run
    if not run:
        return seen
    identity = RunIdentity(owner, run.id, run.attempt)
    if new_run.is_due(seen, spec) or finished_run.is_settled(seen, spec):
        memory.stored_by_uid, memory.baselines_by_uid, memory.result_cache = {}, {}, ResultCache()
        with contextlib.suppress(MeasurementError):  # the plan is needed here only to describe a baseline
            return await _add_plan(context.kube, seen, identity, memory)
        return seen

    try:
        seen = await _add_plan(context.kube, seen, identity, memory)
        seen = await _add_measurements(context.kube, seen, identity, memory)
        check_planned(seen.plan.spec if seen.plan else spec, seen.measurements)
    except MeasurementError as error:
        message = f"The stored run cannot be read: {error}. Change runId to measure again."
        return replace(seen, problem=Failure(reason=FailureReason.STORE_UNREADABLE, message=message))
    if not run.finished_at or finished_run.is_archiving(seen.status):
        seen = await _add_pods(context.kube, seen, identity, all_pods)
        seen = await _add_attempt(context, seen, resolve(spec), memory)
        seen = await _add_candidate_states(context, seen)
        if memory.void_try and memory.void_try[0] == identity:
            seen = replace(seen, void_try=memory.void_try[1])
    if not spec.baseline:
        return seen
    clients = loadgen_clients(context, seen)
    return await baselines.add_baseline(context.kube, clients, seen, spec.baseline, memory.baselines_by_uid)


def loadgen_clients(context: Context, seen: Snapshot) -> list[LoadgenClient]:
    """Return a client for each load generator pod, or an empty list until all are ready."""
    if not seen.plan or seen.lacks_loadgen_pods or not all(map(pod_status.is_ready, seen.loadgen_pods)):
        return []
    return [connect_to_loadgen(context, seen, pod) for pod in seen.loadgen_pods]


def connect_to_loadgen(context: Context, seen: Snapshot, pod: Json) -> LoadgenClient:
    assert seen.plan
    return LoadgenClient(context.http, pod_status.url(pod, LOADGEN_PORT), seen.plan.token)


def _children(seen: Snapshot, identity: RunIdentity, kind: str, role: Role) -> list[Json]:
    return [child for child in seen.children if child["kind"] == kind and identity.includes(child, role)]


async def _add_plan(kube: Kube, seen: Snapshot, identity: RunIdentity, memory: Memory) -> Snapshot:
    wanted_hash = seen.status.run.plan_hash if seen.status.run else None
    for child in _children(seen, identity, "ConfigMap", "plan"):
        version = child["metadata"]["uid"], child["metadata"]["resourceVersion"], wanted_hash
        if plan := memory.plans_by_version.get(version):
            return replace(seen, plan=plan)
        if config_map := await kube.get("ConfigMap", seen.owner.namespace, child["metadata"]["name"]):
            # Pods are built from the plan, so the right to edit ConfigMaps must not be enough to change it.
            if config_maps.plan_hash(config_map) != wanted_hash:
                return replace(seen, altered_plans=[config_map])
            memory.plans_by_version = {version: (plan := config_maps.read_plan(config_map))}
            return replace(seen, plan=plan)
    return seen


async def _add_measurements(kube: Kube, seen: Snapshot, identity: RunIdentity, memory: Memory) -> Snapshot:
    children = _children(seen, identity, "ConfigMap", "measurement")
    listed_uids = {child["metadata"]["uid"] for child in children}
    known = memory.stored_by_uid = {uid: each for uid, each in memory.stored_by_uid.items() if uid in listed_uids}
    for metadata in (child["metadata"] for child in children if child["metadata"]["uid"] not in known):
        if config_map := await kube.get("ConfigMap", seen.owner.namespace, metadata["name"]):
            used_bytes = sum(stored.memory_bytes for stored in known.values())
            left_bytes = memory_limits.max_run_bytes(seen, len(children)) - used_bytes
            known[metadata["uid"]] = await asyncio.to_thread(read_packed, config_map, left_bytes)
    return replace(
        seen,
        measurements=[stored.measurement for stored in memory.stored_by_uid.values()],
        result_cache=memory.result_cache,
        stored_row_bytes=sum(stored.row_bytes for stored in memory.stored_by_uid.values()),
    )


async def _add_pods(kube: Kube, seen: Snapshot, identity: RunIdentity, all_pods: list[Json]) -> Snapshot:
    assert seen.spec
    engines = _children(seen, identity, "Pod", "engine")
    seen = replace(seen, deployment=deployment_pods.from_pods(resolve(seen.spec), engines))
    jobs = {each["metadata"]["name"]: each for each in _children(seen, identity, "Job", "loadgen")}
    if not (job := jobs.pop(identity.name("loadgen", identity.attempt), None)):
        return seen
    assert seen.status.run
    recorded = seen.status.run.loadgen_pod_uids
    loadgen_pods, candidates = sorted(identity.pods_of(job, all_pods, recorded), key=pod_status.job_index), []
    for _, added in sorted(jobs.items()):
        pods = identity.pods_of(added, all_pods, [])
        if joined := [pod for pod in pods if pod["metadata"]["uid"] in recorded]:
            loadgen_pods += joined
        else:
            candidates.append(
                Candidate(added, pods[0]) if pods else Candidate(added, refusal=await _read_refusal(kube, added))
            )
    seen = replace(seen, job=job, loadgen_pods=loadgen_pods, candidates=candidates)
    return replace(seen, refusal=await _read_refusal(kube, job)) if seen.lacks_loadgen_pods else seen


async def _read_refusal(kube: Kube, job: Json) -> str | None:
    """Return why a Job's pod was refused, which it says only in an Event."""
    metadata = job["metadata"]
    refusals = await kube.find(
        "Event", metadata["namespace"], fields=f"involvedObject.uid={metadata['uid']},reason=FailedCreate"
    )
    return refusals[-1]["message"] if refusals else None


async def _add_candidate_states(context: Context, seen: Snapshot) -> Snapshot:
    async def add_state(candidate: Candidate) -> Candidate:
        if seen.plan and candidate.pod and pod_status.is_ready(candidate.pod):
            with contextlib.suppress(LoadgenCallError):  # it has until its deadline
                return replace(candidate, state=await connect_to_loadgen(context, seen, candidate.pod).state())
        return candidate

    return replace(seen, candidates=list(await asyncio.gather(*map(add_state, seen.candidates))))


async def _add_attempt(context: Context, seen: Snapshot, spec: Spec, memory: Memory) -> Snapshot:
    kube = context.kube
    seen = await _add_loadgen_state(context, await _add_mount_failures(kube, seen))
    # The pods are read after the load generator's state, so a point that has ended was measured before this read.
    seen = await observe_servers.add_endpoint_pods(kube, seen, spec)
    if seen.loadgen and seen.loadgen.bound:
        span = await observe_servers.read_cpu_use(kube, seen, spec)
        if span and span not in memory.cpu_spans:
            memory.cpu_spans = [*memory.cpu_spans[-cpu_use.MAX_SPANS :], span]
    else:
        seen = await observe_servers.add_nodes(kube, seen, spec)
        seen = await observe_servers.add_claimed_gpus(kube, seen, spec, memory.claimed_gpus_by_uid)
        seen = await observe_servers.add_endpoint_claims(kube, seen)
        seen = await observe_servers.add_exporters(kube, seen, spec, context.exporter_namespaces)
    if not finished_run.is_archiving(seen.status):
        memory.archived_log = None
        return await observe_logs.add_logs(kube, context.http, seen, spec)
    if not memory.archived_log:  # its pod goes before the artifacts are done
        seen = await observe_logs.add_logs(kube, context.http, seen, spec)
        memory.archived_log = first_cause.choose_log(seen, spec)
    return replace(seen, engine_log=memory.archived_log)


async def _add_mount_failures(kube: Kube, seen: Snapshot) -> Snapshot:
    """Add why a pod's volume cannot be mounted, which Kubernetes reports only in an Event."""
    pods = [*seen.attempt_pods, *(each.pod for each in seen.candidates if each.pod)]
    waiting = [pod["metadata"] for pod in pods if pod_status.is_awaiting_volumes(pod)]
    lists = await gather_all(
        kube.find("Event", seen.owner.namespace, fields=f"involvedObject.uid={metadata['uid']},reason=FailedMount")
        for metadata in waiting
    )
    failures = {
        metadata["name"]: events[-1]["message"] for metadata, events in zip(waiting, lists, strict=True) if events
    }
    return replace(seen, mount_failures=failures)


async def _add_loadgen_state(context: Context, seen: Snapshot) -> Snapshot:
    assert seen.status.run
    if not (clients := loadgen_clients(context, seen)):
        return seen
    try:
        state = combine_states(await asyncio.gather(*(client.state() for client in clients)))
    except LoadgenCallError:  # the status keeps the time, so a restart of the operator does not reset it
        return replace(seen, loadgen_silent_since=seen.status.run.loadgen_silent_since or seen.now)
    return replace(seen, loadgen=state)
