"""From what is there to what should be: one pure function, which derives everything anew on each pass."""

from inferbench_core import verdict
from inferbench_core.conditions import Activity
from inferbench_core.planning import next_point, resolve, spec_hash, with_live_fields
from inferbench_core.schema import Json, seconds
from inferbench_core.spec import Spec
from inferbench_core.status import Disruption, Failure, Phase, Run, Status
from inferbench_operator import faults, trouble, what_ran
from inferbench_operator.identity import Family, Role, run_id
from inferbench_operator.snapshot import Action, Decision, Delete, Snapshot
from inferbench_operator.steps import next_step

# Found anew on each pass, so that they end with their cause.
PASSING_FAILURES = ("InvalidSpec", "StoreUnreadable", "MeasurementsLost")


def decide(seen: Snapshot) -> Decision:
    status = seen.status.replace(observed_generation=seen.generation)
    if status.failure and status.failure.reason in PASSING_FAILURES:
        status = status.replace(failure=None)
    if seen.problem:
        halted = verdict.halted(status, seen.spec, seen.problem, seen.now)
        return Decision(halted, _deletions([child for child in seen.children if child["kind"] != "ConfigMap"]))
    assert seen.spec
    if not status.run or status.run.spec_hash != spec_hash(seen.spec):
        return Decision(_new_run(seen, seen.spec))

    spec = with_live_fields(seen.plan.spec, seen.spec) if seen.plan else resolve(seen.spec)
    if status.run.finished_at:
        decision = Decision(_scored_again(seen, status, spec))
    else:
        decision = _advance(seen, status, status.run, spec)
    return Decision(decision.status, _deletions(_leftovers(seen, decision.status)) + decision.actions)


def _new_run(seen: Snapshot, spec: Spec) -> Status:
    run = Run(id=run_id(seen.owner, seen.generation), spec_hash=spec_hash(spec), attempt=1, started_at=seen.now)
    status = Status(observed_generation=seen.generation, run=run, conditions=seen.status.conditions)
    return verdict.ongoing(
        status, resolve(spec), [], Activity("Pending", "Accepted", f"Starting run {run.id}."), seen.now
    )


def _scored_again(seen: Snapshot, status: Status, spec: Spec) -> Status:
    if len(seen.measurements) < sum(result.repeats for result in status.results):
        message = "Stored measurements were deleted, so these results cannot be scored again. Change runId to measure."
        return verdict.halted(status, spec, Failure(reason="MeasurementsLost", message=message), seen.now)
    return verdict.finished(status, spec, seen.measurements, status.failure, seen.now)


def _advance(seen: Snapshot, status: Status, run: Run, spec: Spec) -> Decision:
    status = status.replace(environment=what_ran.environment(seen, spec, status.environment))

    def finish(failure: Failure | None) -> Decision:
        return Decision(verdict.finished(status, spec, seen.measurements, failure, seen.now))

    if not (point := next_point(spec, seen.measurements)):
        return finish(None)
    seconds_left = seconds(spec.timeout) - (seen.now - run.started_at).total_seconds()
    if seconds_left <= 0:
        return finish(verdict.timed_out(status, spec))
    if disruption := trouble.disruption(seen, run):
        if run.attempt <= spec.retries:
            return Decision(_new_attempt(seen, status, run, spec, disruption))
        hint = disruption.hint or "Raise retries, or use nodes that are not reclaimed."
        return finish(disruption.replace(message=f"{disruption.message} No retries are left.", hint=hint))
    if failure := trouble.failure(seen, spec):
        return finish(failure)

    activity, action = next_step(seen, Family(seen.owner, run.id, run.attempt), spec, point, seconds_left)
    if seen.refusal:
        phase: Phase = "Running" if activity.phase == "Running" else "Pending"
        activity = Activity(phase, "Refused", f"Waiting, as the cluster refused an object: {seen.refusal}")
    waited = seen.now - (run.disruptions[-1].at if run.disruptions else run.started_at)
    if activity.phase == "Pending" and waited.total_seconds() > seconds(spec.pending_timeout):
        message = f"Still pending after {spec.pending_timeout}. {activity.message}"
        if "exceeded quota" in (seen.refusal or ""):
            return finish(Failure(reason="QuotaExceeded", message=message, hint=faults.QUOTA_HINT))
        return finish(Failure(reason="PendingTimeout", message=message, hint="Change runId to run again."))
    run = run.replace(
        loadgen_pod_uids=[pod["metadata"]["uid"] for pod in seen.loadgen_pods],
        engine_pod_uid=seen.engine_pod["metadata"]["uid"] if seen.engine_pod else None,
    )
    status = verdict.ongoing(status.replace(run=run), spec, seen.measurements, activity, seen.now)
    return Decision(status, [action] if action else [])


def _new_attempt(seen: Snapshot, status: Status, run: Run, spec: Spec, cause: Failure) -> Status:
    run = run.replace(
        attempt=run.attempt + 1,
        loadgen_pod_uids=[],
        engine_pod_uid=None,
        disruptions=[*run.disruptions, Disruption(at=seen.now, reason=cause.reason, message=cause.message)],
    )
    activity = Activity(
        "Pending", "Disrupted", f"{cause.message} Starting attempt {run.attempt} of {spec.retries + 1}."
    )
    return verdict.ongoing(status.replace(run=run), spec, seen.measurements, activity, seen.now)


def _leftovers(seen: Snapshot, status: Status) -> list[Json]:
    """All but the run's ConfigMaps and, while it lasts, the current attempt's Job and Pod."""
    assert status.run
    family = Family(seen.owner, status.run.id, status.run.attempt)
    wanted: list[Role] = ["plan", "measurement"]
    if not status.run.finished_at:
        wanted += ["loadgen", "engine"]
    return [child for child in seen.children if not any(family.includes(child, role) for role in wanted)]


def _deletions(children: list[Json]) -> list[Action]:
    return [Delete(child) for child in children if "deletionTimestamp" not in child["metadata"]]
