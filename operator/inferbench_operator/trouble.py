"""What ends an attempt or a run: checks over a snapshot, each with a stable reason."""

import re

from inferbench_core.status import Failure, Run
from inferbench_operator import pods
from inferbench_operator.snapshot import Snapshot

MAX_LOADGEN_SILENCE_S = 120

# Any other refusal, such as a quota that another benchmark is using, may pass.
_FINAL_REFUSAL = re.compile(r"is invalid|cannot be handled as|strict decoding error|violates PodSecurity|must specify")


def disruption(seen: Snapshot, run: Run) -> Failure | None:
    """Something outside the benchmark ended the attempt."""
    for title, pod, known_uid in (
        ("engine", seen.engine_pod, run.engine_pod_uid),
        ("load generator", seen.loadgen_pod, run.loadgen_pod_uid),
    ):
        if known_uid and (not pod or pod["metadata"]["uid"] != known_uid):
            return Failure(reason="PodLost", message=f"The {title}'s pod was deleted.")
        if pod and (found := pods.disruption(pod)):
            return found
    if seen.job and not seen.loadgen_pod and seen.job.get("status", {}).get("failed"):
        return Failure(reason="PodLost", message="The load generator's pod was deleted.")
    if _crash(seen):
        return None  # it explains the silences below
    if seen.loadgen_silent_s > MAX_LOADGEN_SILENCE_S:
        return Failure(
            reason="LoadgenSilent",
            message=f"The load generator has not answered for {MAX_LOADGEN_SILENCE_S} s.",
            hint="Check that no NetworkPolicy keeps the operator from the pod's port 8080.",
        )
    reported = seen.loadgen.failure if seen.loadgen and seen.loadgen.bound else None
    # The API server shows a pod as running for minutes after its node is gone.
    return reported if reported and reported.reason == "Unreachable" and seen.engine_pod else None


def failure(seen: Snapshot) -> Failure | None:
    """The benchmark itself cannot work, so another attempt would only cost GPU time."""
    if seen.refusal and _FINAL_REFUSAL.search(seen.refusal):
        hint = "Change engine.podTemplate or loadgen.podTemplate, or use a namespace that admits the pod."
        return Failure(reason="PodRefused", message=f"The cluster refused a pod: {seen.refusal}", hint=hint)
    return _crash(seen) or (seen.loadgen.failure if seen.loadgen else None)


def _crash(seen: Snapshot) -> Failure | None:
    return next(filter(None, (pods.crash(pod) for pod in (seen.engine_pod, seen.loadgen_pod) if pod)), None)
