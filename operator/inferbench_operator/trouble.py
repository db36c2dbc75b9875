"""What ends an attempt or a run: checks over a snapshot, each with a stable reason."""

import re

from inferbench_core.schema import Json
from inferbench_core.status import Failure, Run
from inferbench_operator import pods
from inferbench_operator.snapshot import Snapshot

MAX_LOADGEN_SILENCE_S = 120
MAX_REFUSED_COMMIT_S = 300  # the GPU idles meanwhile

# Any other refusal, such as a quota that another benchmark is using, may pass.
_FINAL_REFUSAL = re.compile(r"is invalid|cannot be handled as|strict decoding error|violates PodSecurity|must specify")


def disruption(seen: Snapshot, run: Run) -> Failure | None:
    """Something outside the benchmark ended the attempt."""
    if _crash(seen.loadgen_pods):
        return None  # the Job then deletes its other pods, which is no disruption
    present = {pod["metadata"]["uid"] for pod in seen.all_pods}
    for title, known_uids in (("engine", [run.engine_pod_uid]), ("load generator", run.loadgen_pod_uids)):
        if not present.issuperset(filter(None, known_uids)):
            return Failure(reason="PodLost", message=f"The {title}'s pod was deleted.")
    if found := next(filter(None, map(pods.disruption, seen.all_pods)), None):
        return found
    if seen.job and seen.lacks_loadgen_pods and seen.job.get("status", {}).get("failed"):
        return Failure(reason="PodLost", message="The load generator's pod was deleted.")
    if _crash(seen.all_pods):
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
    if seen.refusal and seen.refused_s > MAX_REFUSED_COMMIT_S and seen.loadgen and seen.loadgen.bound:
        message = f"For {MAX_REFUSED_COMMIT_S} s the cluster has refused to store a measurement: {seen.refusal}"
        return Failure(reason="StoreRefused", message=message, hint="Check the namespace's quota of ConfigMaps.")
    return _crash(seen.all_pods) or (seen.loadgen.failure if seen.loadgen else None)


def _crash(candidates: list[Json]) -> Failure | None:
    return next(filter(None, (pods.crash(pod) for pod in candidates if not pods.disruption(pod))), None)
