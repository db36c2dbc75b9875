"""Fetches a point's measurement from the load generator's pods, and stores it in a ConfigMap."""

import asyncio

import numpy as np

from inferbench_core.measurement.circumstances import add_environment
from inferbench_core.measurement.encoding import decode
from inferbench_core.measurement.fitting import encode_to_fit
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.records import Measurement
from inferbench_core.planning.points import check_parts
from inferbench_core.runs import growth
from inferbench_core.schema import Json
from inferbench_operator.benchmark import cpu_use, environment, memory_limits, pod_status, steps
from inferbench_operator.benchmark.loadgen_client import LoadgenCallError, LoadgenClient
from inferbench_operator.benchmark.snapshot import Commit, Snapshot
from inferbench_operator.runtime.kube import Kube, gather_all
from inferbench_storage import config_maps
from inferbench_storage.identity import RunIdentity


async def commit_point(
    kube: Kube, clients: list[LoadgenClient], seen: Snapshot, commit: Commit, cpu_spans: list[cpu_use.CpuSpan]
) -> Json | growth.VoidTry | None:
    """Merge and store the point's measurement and return its ConfigMap, unless a pod of the attempt has since stopped.

    A measurement that saturated the load generator is described instead, so that the next pass can decide whether to
    grow. Raise `MeasurementError` if the measurement can never be stored.
    """
    assert seen.status.run
    replies = [await client.measurement(memory_limits.max_reply_bytes(seen)) for client in clients]
    encoded = await asyncio.to_thread(_build_stored_form, replies, seen, commit, cpu_spans)
    if isinstance(encoded, growth.VoidTry):
        return encoded
    pods = seen.attempt_pods
    reread = await gather_all(kube.get("Pod", seen.owner.namespace, pod["metadata"]["name"]) for pod in pods)
    if not all(now and _is_same_and_running(before, now) for before, now in zip(pods, reread, strict=True)):
        return None
    identity = RunIdentity(seen.owner, seen.status.run.id, seen.status.run.attempt)
    return await kube.create(config_maps.measurement_config_map(identity, commit.number, encoded))


def _build_stored_form(
    replies: list[bytes], seen: Snapshot, commit: Commit, cpu_spans: list[cpu_use.CpuSpan]
) -> bytes | growth.VoidTry:
    """Turn the pods' replies into what is stored, or describe a saturated try.

    This is one job for a thread, so that a benchmark holds no unpacked measurement while it waits. However many end a
    point at once, there are then only as many of those in memory as there are threads.
    """
    assert seen.plan
    measurement = _merge_replies(replies, seen, commit)
    if commit.growth_limit and measurement.loadgen:
        measurement = measurement.replace(loadgen=measurement.loadgen.replace(limit=commit.growth_limit))
    elif void := growth.find_void_try(seen.plan.spec, measurement):
        return void
    measurement = cpu_use.add_to_measurement(measurement, cpu_spans)
    measurement = add_environment(measurement, environment.describe_attempt(seen))
    return encode_to_fit(measurement.replace(server_change=commit.server_change), steps.row_allowance(seen))


def _merge_replies(replies: list[bytes], seen: Snapshot, commit: Commit) -> Measurement:
    """Unpack and merge the pods' parts.

    Their counts for each second are added up as each is unpacked, as a day of those is large.
    """
    assert seen.plan
    parts, by_second = [], np.zeros(0)
    for reply in replies:
        part = decode(reply, max_memory_bytes=memory_limits.max_part_bytes(seen))
        if part.point != commit.point:
            raise LoadgenCallError(f"/measurement: the reply is for another point than {commit.point}")
        # A stale pass must not store some pods' share of a later try as if it were the whole load.
        if part.loadgen and (part.loadgen.retry, part.loadgen.pods) != (commit.retry, len(replies)):
            raise LoadgenCallError(f"/measurement: the reply is for another try of {commit.point}")
        check_parts(seen.plan.spec, part)
        counts = part.totals.tokens_by_second
        by_second = np.pad(by_second, (0, max(len(counts) - len(by_second), 0)))
        by_second[: len(counts)] += counts
        parts.append(part.replace(totals=part.totals.replace(tokens_by_second=[])))
    whole = merge(parts)
    return whole.replace(totals=whole.totals.replace(tokens_by_second=by_second.tolist()))


def _is_same_and_running(before: Json, now: Json) -> bool:
    return (
        now["metadata"]["uid"] == before["metadata"]["uid"]
        and pod_status.is_running(now)
        and not pod_status.find_disruption(now)
    )
