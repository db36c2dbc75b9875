"""Decides a benchmark's next status and actions. It is a pure function of the snapshot, and keeps no state."""

from collections.abc import Sequence
from dataclasses import replace

from inferbench_core.deployment.topology import list_places
from inferbench_core.measurement.records import Point
from inferbench_core.planning.points import next_point, resolve, with_live_fields
from inferbench_core.planning.warmups import shorten_warmup
from inferbench_core.runs import lifecycle, spending, verdict
from inferbench_core.schema import Json, seconds
from inferbench_core.spec import schedule
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status import conditions, size_limits
from inferbench_core.status.benchmark_status import Failure, Run, Status, StoredArtifacts
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import FailureReason, ProgressReason
from inferbench_operator.benchmark import (
    budget,
    endpoint_pods,
    environment,
    finished_run,
    first_cause,
    group_start,
    growing,
    metering,
    new_run,
    pod_failures,
    retry_or_fail,
)
from inferbench_operator.benchmark.snapshot import Action, Bind, Commit, Create, Decision, Delete, Snapshot, Start
from inferbench_operator.benchmark.steps import next_step
from inferbench_storage import config_maps
from inferbench_storage.identity import Role, RunIdentity


def decide(seen: Snapshot) -> Decision:
    """Return the status to write, and the actions to take after it."""
    status = metering.update_meter(seen).replace(observed_generation=seen.generation)
    if status.run:
        status = status.replace(run=status.run.replace(loadgen_silent_since=seen.loadgen_silent_since))
    if status.failure and status.failure.reason in finished_run.RECOVERABLE_FAILURES:
        status = status.replace(failure=None)
    if seen.problem:
        pods = [child for child in seen.children if child["kind"] != "ConfigMap"]
        decision = Decision(verdict.halt_run(status, seen.spec, seen.problem, seen.now), _delete_all(pods))
    else:
        assert seen.spec
        decision = (
            new_run.start(seen, seen.spec)
            if new_run.is_due(seen, seen.spec)
            else _continue_run(seen, status, seen.spec)
        )
    status = metering.note_actions(seen, decision).status
    if status.run and status.run.scheduled_for:
        status = conditions.keep_last_verdict(status, seen.status)
    awaited = schedule.awaited_slot(seen.spec.schedule if seen.spec else None, status.next_run_at, seen.now)
    status = size_limits.trim_status(status.replace(next_run_at=awaited))
    return replace(decision, status=metering.refresh_spend(seen, status))


def _continue_run(seen: Snapshot, status: Status, written: Spec) -> Decision:
    """Decide for a run that exists already. `written` is the spec as the resource has it now."""
    assert status.run
    spec = with_live_fields(seen.plan.spec, written) if seen.plan else resolve(written)
    if finished_run.is_settled(seen, written):
        decision = Decision(status)
    elif status.run.finished_at:
        decision = finished_run.conclude(seen, status, spec, status.failure)
        if budget.can_go_on(seen, decision.status, spec):
            extended = status.replace(run=lifecycle.extend(status.run, seen.now), failure=None, artifacts=None)
            decision = Decision(verdict.report_activity(extended, spec, seen.measurements, budget.GOING_ON, seen.now))
    else:
        decision = _advance_run(seen, status, status.run, spec)
    # Deletions come first, so that an action which the cluster refuses never keeps a GPU held.
    unneeded = _find_unneeded_children(seen, decision.status) + seen.altered_plans + seen.strays
    actions = _delete_all(unneeded) + decision.actions
    return Decision(decision.status, actions + _store_baseline(seen, decision.status, spec))


def _advance_run(seen: Snapshot, status: Status, run: Run, spec: Spec) -> Decision:
    """Take the next step of an unfinished run, or end it. The checks are in order of precedence."""
    run = run if spec.suspend else lifecycle.resume(run, seen.now)
    status = environment.update_status(seen, spec, status.replace(run=run))
    assert status.run
    run = endpoint_pods.note_change(seen, spec, status.run)
    if seen.plan and seen.plan.artifacts_url:
        status = status.replace(artifacts=StoredArtifacts(url=seen.plan.artifacts_url))

    def finish(failure: Failure | None) -> Decision:
        return finished_run.conclude(seen, status, spec, failure)

    def report(run: Run, activity: Activity, actions: Sequence[Action] = ()) -> Decision:
        is_scored = seen.is_scored and status.environment == seen.status.environment
        ongoing = verdict.report_activity(
            status.replace(run=run), spec, seen.measurements, activity, seen.now, is_scored, seen.result_cache
        )
        return Decision(ongoing, list(actions))

    def restart(run: Run, point: Point) -> Decision:
        failure = spending.check_budget(run.meter, spec, point, seen.time, must_start=True)
        return finish(failure) if failure else report(lifecycle.next_attempt(run), budget.RESTARTING)

    if not (point := next_point(spec, seen.measurements)):
        return finish(None)
    if spec.suspend:
        return report(
            lifecycle.suspend(run, seen.now, has_pods=bool(seen.job or seen.deployment.owned)), conditions.SUSPENDED
        )
    seconds_left = lifecycle.seconds_left(run, spec, seen.now)
    if seconds_left <= 0:
        return finish(lifecycle.timeout_failure(status, spec))
    if budget.is_out_of_time(seen, run):
        return restart(run, point)
    if first_cause.awaits_peer_report(seen):
        assert seen.status.run
        return Decision(seen.status.replace(run=seen.status.run.replace(meter=run.meter)))
    if cause := retry_or_fail.find_disruption(seen, spec, run):
        if failure := spending.check_budget(run.meter, spec, point, seen.time, must_start=True):
            return finish(failure.replace(message=f"{cause.message} {failure.message}"))
        if lifecycle.count_retries(run) >= spec.retries:
            hint = cause.hint or "Raise retries, or use nodes that are not reclaimed."
            return finish(cause.replace(message=f"{cause.message} No retries are left.", hint=hint))
        run = lifecycle.retry(run, cause, seen.now)
        message = f"{cause.message} Retry {lifecycle.count_retries(run)} of {spec.retries}."
        return report(run, Activity("Pending", ProgressReason.DISRUPTED, message))
    point = shorten_warmup(seen.spec or spec, spec, point, seen.measurements, run.attempt)
    if growing.must_reduce(seen, run, spec):
        return report(*growing.reduce(run, spec))
    # While pods are being added, a refusal is of one of those, and only ends the growth.
    established = replace(seen, refusal=None) if growing.awaits_pods(run) else seen
    if failure := retry_or_fail.find_failure(established, spec) or budget.find_shortfall(seen, run, spec, point):
        return finish(failure)
    if change := endpoint_pods.find_stale_target(seen, run, point):
        reconnecting = Activity("Pending", ProgressReason.DISRUPTED, f"{change.message} Connecting to it anew.")
        return report(lifecycle.retry(run, change, seen.now), reconnecting)

    run = group_start.update_run(seen, spec, _record_pods(seen, spec, run))
    run, growth_activity, growth_actions, limit = growing.take_step(seen, run, spec, point)
    if growing.awaits_pods(run) and (failure := spending.check_budget(run.meter, spec, point, seen.time)):
        return finished_run.conclude(seen, status.replace(run=run), spec, failure)
    if growth_activity:
        return report(run, growth_activity, growth_actions)
    activity, actions = next_step(seen, run, spec, point, seconds_left)
    actions = [replace(each, growth_limit=limit) if isinstance(each, Commit) else each for each in actions]
    if any(isinstance(action, Start) for action in actions):
        if failure := spending.check_budget(run.meter, spec, point, seen.time):
            return finish(failure)
        if budget.is_out_of_time(seen, run, spending.least_seconds(spec, point)):
            return restart(run, point)
    if not seen.plan and actions and isinstance(actions[0], Create):
        run = run.replace(plan_hash=config_maps.plan_hash(actions[0].manifest))
    if any(isinstance(action, Bind) for action in actions) or (seen.loadgen and seen.loadgen.bound):
        run = endpoint_pods.record(seen, spec, run)
    if failure := _find_pending_timeout(seen, spec, run, activity):
        return finish(failure)
    return report(run, activity, actions)


def _record_pods(seen: Snapshot, spec: Spec, run: Run) -> Run:
    """Record the UIDs of the attempt's pods, so that a later pass notices if one is gone."""
    engine, members = seen.deployment.primary, seen.deployment.members if len(list_places(spec)) > 1 else ()
    return run.replace(
        loadgen_pod_uids=[pod["metadata"]["uid"] for pod in seen.loadgen_pods],
        engine_pod_uid=engine["metadata"]["uid"] if engine else None,
        server_pod_uids={member.place.name: member.server["metadata"]["uid"] for member in members},
    )


def _find_pending_timeout(seen: Snapshot, spec: Spec, run: Run, activity: Activity) -> Failure | None:
    waited = seen.now - lifecycle.attempt_began_at(run)
    if activity.phase != "Pending" or waited.total_seconds() <= seconds(spec.pending_timeout):
        return None
    message = f"Still pending after {spec.pending_timeout}. {activity.message}"
    if "exceeded quota" in (seen.refusal or (run.group_wait.missing if run.group_wait else "")):
        return Failure(reason=FailureReason.QUOTA_EXCEEDED, message=message, hint=pod_failures.QUOTA_HINT)
    return Failure(reason=FailureReason.PENDING_TIMEOUT, message=message, hint="Change runId to run again.")


def _store_baseline(seen: Snapshot, status: Status, spec: Spec) -> list[Action]:
    """Store the baseline with the run, so that recomputed results use the same one even if the original changes."""
    assert status.run
    if not seen.baseline or seen.baseline_is_stored:
        return []
    is_final = spec.baseline_url or (status.run.finished_at and not seen.baseline.problem)
    identity = RunIdentity(seen.owner, status.run.id, status.run.attempt)
    return [Create(config_maps.reference_config_map(identity, seen.baseline))] if is_final else []


def _find_unneeded_children(seen: Snapshot, status: Status) -> list[Json]:
    """Return the children to delete.

    The run's ConfigMaps and its baseline's are kept, and so are the attempt's Job and pods while they are in use.
    """
    assert status.run
    identity = RunIdentity(seen.owner, status.run.id, status.run.attempt)
    wanted: list[Role] = ["plan", "measurement", "baseline"]
    is_measuring = not (status.run.finished_at or status.run.suspended_at)
    if is_measuring or finished_run.is_archiving(status):
        wanted.append("loadgen")
    if is_measuring or (
        finished_run.is_archiving(status) and not finished_run.is_archiving(seen.status)
    ):  # kept for one pass, to read its log
        wanted.append("engine")
    passed = replace(identity, run_id=status.run.last_passed or "")
    unneeded = [
        child
        for child in seen.children
        if not any(identity.includes(child, role) for role in wanted) and not passed.includes(child, "passed")
    ]
    return unneeded + [job for job in growing.list_unneeded_jobs(seen, status.run) if job not in unneeded]


def _delete_all(children: list[Json]) -> list[Action]:
    return [Delete(child) for child in children if "deletionTimestamp" not in child["metadata"]]
