"""What a pod's status means for a run: small questions over the API server's JSON."""

import json
import re

from inferbench_core import gpus
from inferbench_core.schema import Json
from inferbench_core.status import Failure
from inferbench_operator.identity import ROLE_LABEL

TITLES = {"engine": "engine", "loadgen": "load generator"}
HOPELESS_WAITS = ("InvalidImageName", "ErrImageNeverPull")


def role(pod: Json) -> str:
    return str(pod["metadata"]["labels"][ROLE_LABEL])


def title(pod: Json) -> str:
    return TITLES[role(pod)]


def job_index(pod: Json) -> int:
    return int(pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index", 0))


def is_ready(pod: Json) -> bool:
    return _condition(pod, "Ready").get("status") == "True" and "podIP" in pod["status"]


def is_running(pod: Json) -> bool:
    """Whether its own container runs. A sidecar can keep the pod's phase at Running."""
    return any(status["name"] == role(pod) and "running" in status["state"] for status in _container_statuses(pod))


def url(pod: Json, port: int) -> str:
    address = pod["status"]["podIP"]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def gpu_count(pod: Json) -> int:
    limits = (container.get("resources", {}).get("limits", {}) for container in pod["spec"]["containers"])
    return sum(int(limit.get(gpus.RESOURCE, 0)) for limit in limits)


def disruption(pod: Json) -> Failure | None:
    """The cluster took the pod away, so another attempt may well succeed."""
    target, status = _condition(pod, "DisruptionTarget"), pod.get("status", {})
    cause = target if target.get("status") == "True" else status if status.get("phase") == "Failed" else {}
    if reason := cause.get("reason"):
        return Failure(reason=reason, message=f"The {title(pod)}'s pod was stopped: {cause.get('message', reason)}")
    if "deletionTimestamp" in pod["metadata"]:
        return Failure(reason="PodLost", message=f"The {title(pod)}'s pod was deleted.")
    if role(pod) == "loadgen" and status.get("phase") == "Succeeded":
        return Failure(reason="PodLost", message="The load generator had heard from no operator, and left.")
    return None


def crash(pod: Json) -> Failure | None:
    """The pod ended by itself or can never start, and would do the same again."""
    for container in _container_statuses(pod):
        ended, waiting = container["state"].get("terminated"), container["state"].get("waiting", {})
        if waiting.get("reason") in HOPELESS_WAITS:
            message = f"The {title(pod)} cannot start: {waiting.get('message')}"
            return Failure(reason=waiting["reason"], message=message, hint="Check the image's name and pull policy.")
        if ended and (container["name"] == role(pod) or (ended["exitCode"] and pod["status"]["phase"] == "Failed")):
            return _exit(pod, container["name"], ended)
    return None


def hindrance(pod: Json) -> tuple[str, str]:
    """Why a pod does not run yet: a reason, and the rest of a sentence."""
    scheduled = _condition(pod, "PodScheduled")
    if scheduled.get("status") == "False":
        # The scheduler appends what preemption could not do, which repeats the first part at length.
        return "Unschedulable", "cannot be scheduled: " + re.split(
            r" no new claims| preemption:", scheduled.get("message", "")
        )[0]
    for container in _container_statuses(pod):
        if (waiting := container["state"].get("waiting", {})).get("message"):
            return waiting["reason"], f"cannot start: {waiting['message']}"
    node = pod["spec"].get("nodeName")
    return f"Creating{role(pod).title()}", f"is being created on {node}." if node else "is being scheduled."


def _exit(pod: Json, container: str, ended: Json) -> Failure:
    who = f"The {title(pod)}" if container == role(pod) else f"The {title(pod)}'s container {container}"
    # Nothing here knows a Secret's value, so nothing could remove it from the log.
    has_secret = re.search(r'"(secret|secretRef|secretKeyRef)":', json.dumps(pod["spec"]))
    log_tail = None if has_secret else ended.get("message")
    if ended.get("reason") == "OOMKilled":
        hint = f"Raise the container's memory limit in {role(pod)}.podTemplate."
        return Failure(reason="OOMKilled", message=f"{who} ran out of memory.", hint=hint, log_tail=log_tail)
    return Failure(
        reason="EngineCrashed" if role(pod) == "engine" else "LoadgenFailed",
        message=f"{who} exited with status {ended['exitCode']}.",
        hint="The log is left out, as the pod uses a Secret." if has_secret else log_tail and "See the log's tail.",
        log_tail=log_tail,
    )


def _condition(pod: Json, kind: str) -> Json:
    return next((each for each in pod.get("status", {}).get("conditions", []) if each["type"] == kind), {})


def _container_statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
