"""Sets up Kopf's watches. The handlers only wake a resource's reconcile loop and update metrics and caches."""

import asyncio
import itertools
import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import kopf

from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import GROUP, KIND, PLURAL, VERSION
from inferbench_core.spec.suite_spec import SUITE_KIND, SUITE_PLURAL
from inferbench_core.status.reasons import VerdictReason
from inferbench_core.suites.cells import SUITE_LABEL
from inferbench_operator.runtime.kube import ApiError, Kube
from inferbench_operator.runtime.pod_times import PodTimes
from inferbench_operator.runtime.scrape_page import Benchmarks
from inferbench_operator.runtime.work_queue import WorkQueue
from inferbench_storage.identity import BENCHMARK_LABEL, ROLE_LABEL

log = logging.getLogger(__name__)

RETRY_S = 3


def build_settings() -> kopf.OperatorSettings:
    chosen = kopf.OperatorSettings()
    chosen.peering.standalone = True
    chosen.posting.enabled = False
    chosen.scanning.disabled = True  # so that it needs no access to CRDs and namespaces
    chosen.networking.request_timeout = 60
    # Kopf ends the process after its last try, so one deleted namespace would stop the runs of all the others.
    chosen.networking.error_backoffs = itertools.repeat(RETRY_S)
    chosen.watching.connect_timeout = 30
    chosen.watching.server_timeout = 300
    chosen.watching.client_timeout = 330
    chosen.watching.chunk_size = 100
    chosen.watching.label_selectors["", "v1", "pods"] = BENCHMARK_LABEL
    chosen.watching.label_selectors["batch", "v1", "jobs"] = BENCHMARK_LABEL
    return chosen


def build_registry(
    queue: WorkQueue, suite_queue: WorkQueue, benchmarks: Benchmarks | None, pod_times: PodTimes
) -> kopf.OperatorRegistry:
    handlers = kopf.OperatorRegistry()

    def update_metrics(body: kopf.Body, event: kopf.RawEvent) -> None:
        if benchmarks and event["type"] == "DELETED":
            benchmarks.forget(body.meta["uid"])
        elif benchmarks:
            benchmarks.update(body)

    @kopf.on.login(registry=handlers)
    async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)

    @kopf.on.event(GROUP, VERSION, PLURAL, registry=handlers)
    async def on_benchmark(body: kopf.Body, event: kopf.RawEvent, **_: Any) -> None:
        update_metrics(body, event)
        key = body.meta["namespace"], body.meta["name"]
        if _may_have_work(body) and not (is_progress_update(body, event["type"]) and queue.has_loop(*key)):
            queue.wake(*key)
        # The initial listing has no event type. Skip it, or every finished suite would be read in full.
        if event["type"] and (suite := body.meta.labels.get(SUITE_LABEL)):
            suite_queue.wake(body.meta["namespace"], suite)

    @kopf.on.event(GROUP, VERSION, SUITE_PLURAL, registry=handlers)
    async def on_suite(body: kopf.Body, event: kopf.RawEvent, **_: Any) -> None:
        update_metrics(body, event)
        if _may_have_work(body):
            suite_queue.wake(body.meta["namespace"], body.meta["name"])

    @kopf.on.event("", "v1", "pods", registry=handlers)
    @kopf.on.event("batch", "v1", "jobs", registry=handlers)
    async def on_child(body: kopf.Body, **_: Any) -> None:
        if body.meta.labels.get(ROLE_LABEL) == "engine":
            pod_times.note(dict(body), datetime.now(UTC))
        if name := body.meta.labels.get(BENCHMARK_LABEL):
            queue.wake(body.meta["namespace"], name)

    return handlers


def is_progress_update(body: kopf.Body, event_type: str | None) -> bool:
    """Return whether an event shows only a point under way, which the benchmark's own loop wrote and is watching.

    A pass for each of those would be a third of all passes.
    """
    is_current = body.status.get("observedGeneration") == body.meta["generation"] and not body.meta.deletion_timestamp
    return event_type == "MODIFIED" and is_current and "percent" in body.status.get("pointProgress", {})


def _may_have_work(body: kopf.Body) -> bool:
    status, conditions = body.status, body.status.get("conditions", [])
    finished = any(each["type"] == "Finished" and each["status"] == "True" for each in conditions)
    is_waiting = "nextRunAt" in status or any(each["reason"] == VerdictReason.BASELINE_MISSING for each in conditions)
    is_stopping = "countedAt" in status.get("run", {}).get("meter", {})
    return not finished or is_stopping or is_waiting or status.get("observedGeneration") != body.meta["generation"]


async def sweep(kube: Kube, benchmarks: Benchmarks, interval_s: float, namespaces: Sequence[str] = ()) -> None:
    """Periodically drop the metrics of benchmarks and suites that no longer exist.

    Kopf misses a deletion that happens while its watch is broken, and that benchmark's alerts would otherwise never
    end.
    """
    while True:
        await asyncio.sleep(interval_s)
        for kind in (KIND, SUITE_KIND):
            if not (known := benchmarks.uids(kind)):  # taken before the list, which lacks any created meanwhile
                continue
            try:
                lists = [await _list_resources(kube, kind, namespace) for namespace in namespaces or [""]]
            except Exception as error:  # the next sweep tries again
                log.warning("looking for deleted benchmarks: %r", error)
                continue
            for uid in known - {each["metadata"]["uid"] for listed in lists for each in listed}:
                benchmarks.forget(uid)


async def _list_resources(kube: Kube, kind: str, namespace: str) -> list[Json]:
    try:
        return await kube.find(kind, namespace, metadata_only=True)
    except ApiError as error:
        if namespace and error.status == 403:  # it was deleted, and the operator's Role with it
            return []
        raise
