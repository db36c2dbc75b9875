"""Runs one reconcile pass over one benchmark: it observes, decides, writes the status, and then acts.

The pass gives these guarantees, even if the operator is killed between any two calls or two operators run at once:

- It derives everything from the cluster. `Memory` only caches and keeps timers, so a restart loses no result.
- It writes the status before it acts, and that write fails if the resource has changed since it was read. It writes
  even an unchanged status before it tidies up, so a stale pass cannot remove the pods or measurements of a later run.
- Every action can be repeated. Children have derived names, and the calls to a load generator are idempotent.
- A measurement is stored only if every pod of the attempt is still running after it was fetched. Once stored, it stays
  for as long as its run is the current one. One that can never be stored ends the run, and is not measured again.
- A measurement that saturated the load generator is either stored, or measured again by a larger one.
- No GPU stays held. The pods are deleted when the run ends or is suspended, when the resource is being deleted, when
  its status cannot be stored, and when passes keep failing. If the operator is gone, their own deadline ends them.
- The status accounts for each pod before it is deleted, and no pod is created with a deadline beyond the budget.
"""

import asyncio
import contextlib
import logging
import time
from itertools import groupby

from inferbench_core.measurement.encoding import MeasurementError
from inferbench_core.measurement.protocol import LoadgenState, Signal, combine_states
from inferbench_core.measurement.records import Point
from inferbench_core.runs import lifecycle
from inferbench_core.runs.growth import VoidTry
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import KIND
from inferbench_core.status.benchmark_status import Failure, Status
from inferbench_operator.benchmark import budget, finished_run
from inferbench_operator.benchmark.commit import commit_point
from inferbench_operator.benchmark.decide import decide
from inferbench_operator.benchmark.loadgen_client import LoadgenCallError, LoadgenClient
from inferbench_operator.benchmark.observe import Context, Memory, connect_to_loadgen, loadgen_clients, observe
from inferbench_operator.benchmark.snapshot import (
    Action,
    Bind,
    BindCandidate,
    Close,
    Commit,
    Create,
    Delete,
    End,
    Release,
    Snapshot,
    Start,
)
from inferbench_operator.runtime import status_recovery
from inferbench_operator.runtime.events import benchmark_events
from inferbench_operator.runtime.kube import REFUSED_STATUSES, ApiError, Kube, gather_all
from inferbench_operator.runtime.publish import publish
from inferbench_operator.runtime.work_queue import CAN_WAIT, MAX_POSTPONEMENT_S, Pause, pause_until
from inferbench_storage.identity import BENCHMARK_LABEL, Owner, RunIdentity, is_owned_by

log = logging.getLogger(__name__)

START_DELAY_S = 0.5  # long enough for the signal to reach every load generator pod
CANDIDATE_POLL_S = 0.5  # no watch reports that an added load generator pod has loaded its data


async def reconcile(context: Context, memory: Memory, namespace: str, name: str) -> Pause | None:
    """Run one pass. Return what to wait for before the next, or None if only a change can bring more work."""
    failing_since_s, memory.failing_since_s = memory.failing_since_s, None  # stays reset if the API server is down
    resource = await context.kube.get(KIND, namespace, name)
    if not resource:
        return None  # the garbage collector removes its children
    if "deletionTimestamp" in resource["metadata"]:  # a finalizer may keep the garbage collector waiting
        await _free_gpus(context.kube, Owner.of(resource))
        return None
    try:
        return await _run_pass(context, memory, resource)
    except (Exception, asyncio.CancelledError):  # a pass that hangs is cancelled
        memory.failing_since_s = failing_since_s or time.monotonic()
        if time.monotonic() - memory.failing_since_s >= context.timeouts.failing_passes_s:
            await _free_gpus(context.kube, Owner.of(resource))
        raise


async def _run_pass(context: Context, memory: Memory, resource: Json) -> Pause | None:
    seen = await observe(context, resource, memory)
    decision = await asyncio.to_thread(decide, seen)  # scoring must not hold up the other benchmarks' passes
    if not lifecycle.is_valid_transition(seen.status.phase, decision.status.phase):
        log.warning(
            "%s/%s: unexpected change of phase from %s to %s",
            seen.owner.namespace,
            seen.owner.name,
            seen.status.phase,
            decision.status.phase,
        )
    has_changed = decision.status != seen.status or not status_recovery.is_readable(Status, resource)
    if has_changed or any(isinstance(action, Delete) for action in decision.actions):
        try:
            resource = await publish(
                context.kube, resource, decision.status, benchmark_events(seen.status, decision.status), seen.now
            )
        except ApiError as error:
            if status_recovery.is_content_refused(error):
                await _fail_for_refused_status(context.kube, seen, status_recovery.refusal_failure(error))
            raise

    clients = loadgen_clients(context, seen)
    memory.refusal = memory.unstorable = None
    try:
        for _, batch in groupby(decision.actions, _name_batch):
            await gather_all(_act(context, clients, seen, action, memory) for action in batch)
    except MeasurementError as error:
        memory.unstorable = str(error)
        return lambda: asyncio.sleep(0)
    except ApiError as error:
        if error.status not in REFUSED_STATUSES:
            raise
        memory.refusal, memory.refused_since_s = str(error), memory.refused_since_s or time.monotonic()
        return lambda: asyncio.sleep(context.timeouts.recheck_s if seen.refusal else 0)

    memory.refused_since_s = None
    memory.lister.end_pass(resource)
    if decision.actions or (finished_run.is_archiving(decision.status) and not finished_run.is_archiving(seen.status)):
        return lambda: asyncio.sleep(0.02)
    if (run := decision.status.run) and run.growth and seen.status.run and not run.finished_at:
        if run.growth != seen.status.run.growth:
            return lambda: asyncio.sleep(0.02)
        if run.growth.wanted_pods:
            return lambda: asyncio.sleep(min(CANDIDATE_POLL_S, context.timeouts.recheck_s))
    if (
        seen.spec
        and finished_run.lacks_baseline_benchmark(decision.status, seen.spec)
        and decision.status.holds("Finished")
    ):
        return lambda: asyncio.sleep(context.timeouts.baseline_recheck_s)
    is_stopping = decision.status.run and decision.status.run.meter and decision.status.run.meter.is_running
    if (decision.status.holds("Finished") or decision.status.phase == "Suspended") and not is_stopping:
        return None if not seen.spec or seen.spec.suspend else pause_until(decision.status.next_run_at)
    if (left_s := budget.find_time_left(seen)) < context.timeouts.recheck_s:  # no deadline keeps a lowered budget
        return lambda: asyncio.sleep(max(left_s, 0.1))
    if (loadgen := seen.loadgen) and loadgen.busy:
        watches_endpoint = bool(run and run.endpoint_pods)  # only a pass sees its pods come and go
        has_time = left_s > MAX_POSTPONEMENT_S + context.timeouts.recheck_s and not watches_endpoint
        return lambda: _wait_for_state_change(clients, loadgen, has_time)
    return lambda: asyncio.sleep(context.timeouts.recheck_s)


async def _fail_for_refused_status(kube: Kube, seen: Snapshot, cause: Failure) -> None:
    """Store a smaller, failed status in place of one that the cluster refused, and free the GPUs."""
    for fallback in status_recovery.fallback_statuses(
        seen.status.replace(observed_generation=seen.generation), cause, seen.now
    ):
        try:
            await publish(kube, seen.resource, fallback, benchmark_events(seen.status, fallback), seen.now)
            break
        except ApiError as error:
            if not status_recovery.is_content_refused(error):
                raise
    await _free_gpus(kube, seen.owner)


async def _free_gpus(kube: Kube, owner: Owner) -> None:
    """Delete the benchmark's pods and Jobs. If later passes succeed, the run treats this as a disruption."""
    for kind in ("Pod", "Job"):
        found = await kube.find(kind, owner.namespace, f"{BENCHMARK_LABEL}={owner.name}", metadata_only=True)
        await gather_all(kube.delete(child) for child in found if is_owned_by(child, owner.uid))


def _name_batch(action: Action) -> object:
    """Neighbouring actions with the same name are taken side by side: all deletions, and creations of one kind."""
    return action.manifest["kind"] if isinstance(action, Create) else type(action)


async def _act(context: Context, clients: list[LoadgenClient], seen: Snapshot, action: Action, memory: Memory) -> None:
    match action:
        case Create(manifest):
            created = await context.kube.create(manifest)
            if manifest["kind"] == "ConfigMap":
                memory.lister.note(created)
        case Delete(child):
            await context.kube.delete(child)
        case Bind(target):
            await asyncio.gather(*(client.bind(target) for client in clients))
        case BindCandidate(pod, target):
            with contextlib.suppress(LoadgenCallError):  # the next pass finds out why
                await connect_to_loadgen(context, seen, pod).bind(target)
        case Start(assignment):
            await clients[0].start(assignment)  # it must read the engine's counters before another pod warms up
            await asyncio.gather(*(clients[pod].start(assignment.replace(pod=pod)) for pod in range(1, len(clients))))
        case Release(point):
            start_s = time.monotonic() + START_DELAY_S
            await asyncio.gather(*(_signal(client, point, start_s) for client in clients))
        case End(signal):
            await asyncio.gather(*(client.end(signal) for client in clients))
        case Commit():
            assert seen.status.run
            outcome = await commit_point(context.kube, clients, seen, action, memory.cpu_spans)
            if isinstance(outcome, VoidTry):
                memory.void_try = RunIdentity(seen.owner, seen.status.run.id, seen.status.run.attempt), outcome
            elif outcome:
                memory.lister.note(outcome)
        case Close(closing):
            await asyncio.gather(*(client.flush() for client in clients[1:]), return_exceptions=True)
            await clients[0].close(closing)


async def _signal(client: LoadgenClient, point: Point, start_s: float) -> None:
    await client.signal(Signal(point=point, delay_s=start_s - time.monotonic()))


async def _wait_for_state_change(clients: list[LoadgenClient], before: LoadgenState, has_time: bool) -> object:
    """Wait briefly for the pods' step to end. Return `CAN_WAIT` if a pass would only have progress to report."""
    with contextlib.suppress(LoadgenCallError):  # the next pass finds out why
        now = combine_states(await asyncio.gather(*(client.state(wait=True) for client in clients)))
        if has_time and now.replace(progress=before.progress) == before:
            return CAN_WAIT
    return None
