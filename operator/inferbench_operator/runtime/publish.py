"""Writes a status, and the Events that go with it."""

import logging
from datetime import datetime

from inferbench_core.schema import Json
from inferbench_core.status.benchmark_status import BaseStatus
from inferbench_operator.runtime.events import KubeEvent
from inferbench_operator.runtime.kube import ApiError, Kube
from inferbench_storage.identity import Owner

log = logging.getLogger(__name__)

MAX_EVENT_CHARS = 1024


async def publish(kube: Kube, resource: Json, status: BaseStatus, events: list[KubeEvent], now: datetime) -> Json:
    """Write the status, post its Events, and return the resource. Raise ApiError if it has changed since it was read.

    Callers also publish an unchanged status before they delete anything. The conflict then stops them from deleting
    what another operator has created for a later spec.
    """
    written = await kube.write_status(resource, status.to_json())
    for event in events:
        await _post(kube, Owner.of(resource), event, now)
    return written


async def _post(kube: Kube, owner: Owner, event: KubeEvent, now: datetime) -> None:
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
        "firstTimestamp": now.isoformat(),
        "lastTimestamp": now.isoformat(),
        "count": 1,
    }
    try:
        await kube.create(manifest)
    except ApiError as error:
        log.warning("%s/%s: an Event was refused: %s", owner.namespace, owner.name, error)
