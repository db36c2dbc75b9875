"""Kopf watches; its handlers only wake a benchmark's loop. They add no finalizer and store nothing on the resource."""

from typing import Any

import kopf

from inferbench_core.spec import GROUP, PLURAL, VERSION
from inferbench_operator.identity import BENCHMARK_LABEL
from inferbench_operator.queue import WorkQueue


def settings() -> kopf.OperatorSettings:
    chosen = kopf.OperatorSettings()
    chosen.peering.standalone = True
    chosen.posting.enabled = False
    chosen.scanning.disabled = True  # so that it needs no access to CRDs and namespaces
    chosen.networking.request_timeout = 60
    chosen.watching.connect_timeout = 30
    chosen.watching.server_timeout = 300
    chosen.watching.client_timeout = 330
    chosen.watching.chunk_size = 100
    chosen.watching.label_selectors["", "v1", "pods"] = BENCHMARK_LABEL
    chosen.watching.label_selectors["batch", "v1", "jobs"] = BENCHMARK_LABEL
    return chosen


def registry(queue: WorkQueue) -> kopf.OperatorRegistry:
    handlers = kopf.OperatorRegistry()

    @kopf.on.login(registry=handlers)
    async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**arguments) or kopf.login_with_kubeconfig(**arguments)

    @kopf.on.event(GROUP, VERSION, PLURAL, registry=handlers)
    async def on_benchmark(body: kopf.Body, **_: Any) -> None:
        conditions = body.status.get("conditions", [])
        finished = any(each["type"] == "Finished" and each["status"] == "True" for each in conditions)
        # A finished benchmark is left alone: an upgrade must not change its results.
        if not finished or body.status.get("observedGeneration") != body.meta["generation"]:
            queue.wake(body.meta["namespace"], body.meta["name"])

    @kopf.on.event("", "v1", "pods", registry=handlers)
    @kopf.on.event("batch", "v1", "jobs", registry=handlers)
    async def on_child(body: kopf.Body, **_: Any) -> None:
        if name := body.meta.labels.get(BENCHMARK_LABEL):
            queue.wake(body.meta["namespace"], name)

    return handlers
