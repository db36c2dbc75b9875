"""One pass over one benchmark: observe, decide, write the status, act."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from inferbench_core.measurement import decode
from inferbench_core.schema import Json
from inferbench_core.spec import KIND
from inferbench_operator import pods, store
from inferbench_operator.decide import decide
from inferbench_operator.events import Event, events
from inferbench_operator.identity import Family
from inferbench_operator.kube import ApiError
from inferbench_operator.loadgen_client import LoadgenCallError, LoadgenClient
from inferbench_operator.observe import Context, Memory, loadgen_client, observe
from inferbench_operator.snapshot import Action, Bind, Commit, Create, Delete, Snapshot, Start

log = logging.getLogger(__name__)

# Watches report most changes. This is for deadlines, and for refusals that may have passed.
RECHECK_S = 5
MAX_EVENT_CHARS = 1024

Pause = Callable[[], Awaitable[object]]


async def reconcile(context: Context, namespace: str, name: str, memory: Memory) -> Pause | None:
    """Returns what to wait for before the next pass, or None if only a change can give it more to do."""
    resource = await context.kube.get(KIND, namespace, name)
    if not resource or "deletionTimestamp" in resource["metadata"]:
        return None  # the garbage collector removes its children
    seen = await observe(context, resource, memory)
    decision = decide(seen)
    if decision.status != seen.status:
        await context.kube.write_status(resource, decision.status.to_json())
        for event in events(seen.status, decision.status):
            await _post(context, seen, event)

    client = loadgen_client(context, seen)
    memory.refusal = None
    try:
        for action in decision.actions:
            await _act(context, client, seen, action)
    except ApiError as error:
        if error.status not in (400, 403, 422):
            raise
        memory.refusal = str(error)
        return lambda: asyncio.sleep(RECHECK_S if seen.refusal else 0)

    if decision.status.holds("Finished"):
        return None
    if decision.actions:
        return lambda: asyncio.sleep(0.02)
    if client and seen.loadgen and seen.loadgen.busy:
        return lambda: _until_step_ends(client)
    return lambda: asyncio.sleep(RECHECK_S)


async def _act(context: Context, client: LoadgenClient | None, seen: Snapshot, action: Action) -> None:
    match action:
        case Create(manifest):
            await context.kube.create(manifest)
        case Delete(child):
            await context.kube.delete(child)
        case Bind(target) if client:
            await client.bind(target)
        case Start(assignment) if client:
            await client.start(assignment)
        case Commit() if client:
            await _commit(context, client, seen, action)


async def _commit(context: Context, client: LoadgenClient, seen: Snapshot, commit: Commit) -> None:
    """Stores the measurement only if the pods that made it outlived it."""
    encoded = await client.measurement()
    if decode(encoded).point != commit.point:
        raise LoadgenCallError(f"/measurement: it is not of {commit.point}")
    for before in filter(None, (seen.loadgen_pod, seen.engine_pod)):
        now = await context.kube.get("Pod", seen.owner.namespace, before["metadata"]["name"])
        if not now or not _is_same_and_well(before, now):
            return
    assert seen.status.run
    family = Family(seen.owner, seen.status.run.id, seen.status.run.attempt)
    await context.kube.create(store.measurement_config_map(family, commit.number, encoded))


def _is_same_and_well(before: Json, now: Json) -> bool:
    return now["metadata"]["uid"] == before["metadata"]["uid"] and pods.is_running(now) and not pods.disruption(now)


async def _until_step_ends(client: LoadgenClient) -> None:
    with contextlib.suppress(LoadgenCallError):  # the next pass finds out why
        await client.state(wait=True)


async def _post(context: Context, seen: Snapshot, event: Event) -> None:
    owner, at = seen.owner, seen.now.isoformat()
    log.info("%s/%s: %s: %s", owner.namespace, owner.name, event.reason, event.message)
    manifest = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": owner.namespace, "generateName": f"{owner.name}-"},
        "involvedObject": owner.reference() | {"namespace": owner.namespace},
        "type": event.type,
        "reason": event.reason,
        "message": event.message[:MAX_EVENT_CHARS],
        "source": {"component": "inferbench"},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
    try:
        await context.kube.create(manifest)
    except ApiError as error:
        log.warning("%s/%s: an Event was refused: %s", owner.namespace, owner.name, error)
