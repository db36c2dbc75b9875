"""Gathers the facts of one benchmark into a snapshot. An API error raises: it never reads as "gone"."""

import asyncio
import secrets
import time
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import httpx

from inferbench_core import gpus
from inferbench_core.manifest import ManifestError, parse_spec
from inferbench_core.measurement import MeasurementError
from inferbench_core.planning import spec_hash
from inferbench_core.protocol import LOADGEN_PORT, combined
from inferbench_core.schema import Json
from inferbench_core.status import Failure, Status
from inferbench_operator import pods, store
from inferbench_operator.identity import BENCHMARK_LABEL, Family, Owner, Role, is_owned_by
from inferbench_operator.kube import Kube
from inferbench_operator.loadgen_client import LoadgenCallError, LoadgenClient
from inferbench_operator.manifests import Image
from inferbench_operator.snapshot import Snapshot

# As the GPU operator labels it, and as the exporter's own chart does.
EXPORTER_SELECTORS = ("app=nvidia-dcgm-exporter", "app.kubernetes.io/name=dcgm-exporter")


@dataclass(frozen=True)
class Context:
    kube: Kube
    http: httpx.AsyncClient
    image: Image
    exporter_namespaces: tuple[str, ...]


@dataclass
class Memory:
    """Kept between the passes over one benchmark. Losing it costs only time."""

    stored_by_uid: dict[str, store.Stored] = field(default_factory=dict)
    silent_since_s: float | None = None
    refusal: str | None = None
    refused_since_s: float | None = None


async def observe(context: Context, resource: Json, memory: Memory) -> Snapshot:
    metadata = resource["metadata"]
    owner = Owner(metadata["namespace"], metadata["name"], metadata["uid"])
    selector = f"{BENCHMARK_LABEL}={owner.name}"
    all_pods, jobs, config_maps = await asyncio.gather(
        context.kube.find("Pod", owner.namespace, selector),
        context.kube.find("Job", owner.namespace, selector),
        context.kube.find("ConfigMap", owner.namespace, selector, metadata_only=True),
    )
    seen = Snapshot(
        now=datetime.now(UTC).replace(microsecond=0),
        image=context.image,
        fresh_token=secrets.token_urlsafe(),
        owner=owner,
        generation=metadata["generation"],
        status=Status.model_validate(resource.get("status", {})),
        spec=None,
        children=[child for child in (*all_pods, *jobs, *config_maps) if is_owned_by(child, owner.uid)],
        refusal=memory.refusal,
        refused_s=time.monotonic() - memory.refused_since_s if memory.refused_since_s else 0,
    )
    try:
        spec = parse_spec(resource.get("spec", {}))
    except ManifestError as error:
        return replace(seen, problem=Failure(reason="InvalidSpec", message="; ".join(str(error).splitlines())))
    seen, run = replace(seen, spec=spec), seen.status.run
    if not run or run.spec_hash != spec_hash(spec):
        return seen

    family = Family(owner, run.id, run.attempt)
    try:
        seen = await _with_store(context.kube, seen, family, memory)
    except MeasurementError as error:
        message = f"The stored run cannot be read: {error}. Change runId to measure again."
        return replace(seen, problem=Failure(reason="StoreUnreadable", message=message))
    if run.finished_at:
        return seen
    seen = await _with_pods(context.kube, seen, family, all_pods)
    return await _with_node(context, await _with_loadgen(context, seen, memory))


def loadgen_clients(context: Context, seen: Snapshot) -> list[LoadgenClient]:
    """One for each pod, or none until all are ready."""
    if not seen.plan or seen.lacks_loadgen_pods or not all(map(pods.is_ready, seen.loadgen_pods)):
        return []
    return [LoadgenClient(context.http, pods.url(pod, LOADGEN_PORT), seen.plan.token) for pod in seen.loadgen_pods]


def _children(seen: Snapshot, family: Family, kind: str, role: Role) -> list[Json]:
    return [child for child in seen.children if child["kind"] == kind and family.includes(child, role)]


async def _with_store(kube: Kube, seen: Snapshot, family: Family, memory: Memory) -> Snapshot:
    async def read(child: Json) -> Json | None:
        return await kube.get("ConfigMap", seen.owner.namespace, child["metadata"]["name"])

    for child in _children(seen, family, "ConfigMap", "plan"):
        if config_map := await read(child):
            seen = replace(seen, plan=store.read_plan(config_map))
    known, memory.stored_by_uid = memory.stored_by_uid, {}
    for child in _children(seen, family, "ConfigMap", "measurement"):
        if stored := known.get(child["metadata"]["uid"]):
            memory.stored_by_uid[child["metadata"]["uid"]] = stored
        elif config_map := await read(child):
            memory.stored_by_uid[child["metadata"]["uid"]] = store.read_measurement(config_map)
    return replace(
        seen,
        measurements=[stored.measurement for stored in memory.stored_by_uid.values()],
        stored_row_bytes=sum(stored.row_bytes for stored in memory.stored_by_uid.values()),
    )


async def _with_pods(kube: Kube, seen: Snapshot, family: Family, all_pods: list[Json]) -> Snapshot:
    seen = replace(seen, engine_pod=next(iter(_children(seen, family, "Pod", "engine")), None))
    if not (job := next(iter(_children(seen, family, "Job", "loadgen")), None)):
        return seen
    job_uid = job["metadata"]["uid"]
    loadgen_pods = sorted((pod for pod in all_pods if is_owned_by(pod, job_uid)), key=pods.job_index)
    seen = replace(seen, job=job, loadgen_pods=loadgen_pods)
    if not seen.lacks_loadgen_pods:
        return seen
    # A Job whose pod is refused says so only in an Event.
    refusals = await kube.find(
        "Event", seen.owner.namespace, fields=f"involvedObject.uid={job_uid},reason=FailedCreate"
    )
    return replace(seen, refusal=refusals[-1]["message"] if refusals else None)


async def _with_loadgen(context: Context, seen: Snapshot, memory: Memory) -> Snapshot:
    if not (clients := loadgen_clients(context, seen)):
        memory.silent_since_s = None
        return seen
    try:
        state = combined(await asyncio.gather(*(client.state() for client in clients)))
    except LoadgenCallError:
        memory.silent_since_s = memory.silent_since_s or time.monotonic()
        return replace(seen, loadgen_silent_s=time.monotonic() - memory.silent_since_s)
    memory.silent_since_s = None
    return replace(seen, loadgen=state)


async def _with_node(context: Context, seen: Snapshot) -> Snapshot:
    if not seen.engine_pod or not pods.gpu_count(seen.engine_pod) or (seen.loadgen and seen.loadgen.bound):
        return seen
    node = seen.engine_pod["spec"].get("nodeName")
    nodes = await context.kube.find(
        "Node", None, gpus.PRODUCT_LABEL, f"metadata.name={node}" if node else "", metadata_only=True
    )
    products = {each["metadata"]["name"]: each["metadata"]["labels"][gpus.PRODUCT_LABEL] for each in nodes}
    exporter_pod = await _exporter_on(context, node) if pods.is_ready(seen.engine_pod) else None
    return replace(seen, gpu_products=products, exporter_pod=exporter_pod)


async def _exporter_on(context: Context, node: str) -> Json | None:
    for namespace in context.exporter_namespaces:
        for selector in EXPORTER_SELECTORS:
            for pod in await context.kube.find(
                "Pod", namespace, selector, f"spec.nodeName={node},status.phase=Running"
            ):
                if "podIP" in pod["status"]:
                    return pod
    return None
