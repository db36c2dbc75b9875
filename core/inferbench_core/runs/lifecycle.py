"""The life cycle of a run, which the operator and `inferbench run` share.

A run measures one spec. It consists of one or more attempts, each with a fresh engine and load generator. An attempt
keeps the measurements of those before it, and goes on with the next point. A change to what is measured starts a new
run.

`TRANSITIONS` lists the phases that can follow each `status.phase`. A driver does not step through that table: it
derives the phase from what it observes, so a restart loses nothing. The operator logs a change that the table lacks,
and the tests of its reconcile passes fail on one.

Everything here is pure. `verdict` writes the phase and the conditions, and this module keeps `status.run`.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from inferbench_core.comparison import baseline
from inferbench_core.measurement.protocol import Assignment
from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.planning.points import spec_hash
from inferbench_core.runs.history import extend_history
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Disruption, Failure, Phase, PointProgress, Run, Status
from inferbench_core.status.conditions import Activity
from inferbench_core.status.meter import Meter
from inferbench_core.status.reasons import FailureReason, ProgressReason

# These can follow any phase, because even a run that has ended is judged again when its spec is edited.
_FROM_ANY_PHASE: set[Phase] = {
    "Pending",  # a run or an attempt begins or resumes, or the cluster refused an object that it may still accept
    "Running",  # points are being measured, or the artifacts or the baseline are still to come
    "Succeeded",  # every point is measured and judged
    "Failed",  # the run cannot go on, or its spec or stored data cannot be read
}
# A run is Starting once all its engines have nodes or processes, or its load generator connects to an endpoint.
# It is Suspended while `spec.suspend` is set.
TRANSITIONS: dict[Phase | None, set[Phase]] = {
    None: {"Pending", "Failed"},
    "Pending": {"Starting", "Suspended", *_FROM_ANY_PHASE},
    "Starting": {"Suspended", *_FROM_ANY_PHASE},
    "Running": {"Suspended", *_FROM_ANY_PHASE},
    "Suspended": _FROM_ANY_PHASE,
    "Succeeded": _FROM_ANY_PHASE,
    "Failed": {"Suspended", *_FROM_ANY_PHASE},
}


def is_valid_transition(before: Phase | None, after: Phase | None) -> bool:
    return before == after or after in TRANSITIONS[before]


def is_run_of(status: Status, spec: Spec) -> bool:
    """Check whether the status's run measures this spec. If it does not, the spec needs a new run."""
    return status.run is not None and status.run.spec_hash == spec_hash(spec)


def start_run(
    previous: Status,
    run_id: str,
    spec: Spec,
    now: datetime,
    slot: datetime | None = None,
    previous_spec: Spec | None = None,
) -> Status:
    """Return the first status of a new run. The previous run goes into its history, and may be its baseline.

    `previous_spec` is the resolved spec that the previous run measured, if that is still known.
    """
    run = Run(id=run_id, spec_hash=spec_hash(spec), attempt=1, scheduled_for=slot, started_at=now)
    status = baseline.start_next_run(previous, run.replace(meter=None if spec.endpoint else Meter()))
    return status.replace(history=extend_history(previous, previous_spec))


def next_attempt(run: Run) -> Run:
    """Move on to the next attempt, and forget the pods of the last one."""
    return run.replace(
        attempt=run.attempt + 1,
        loadgen_pod_uids=[],
        loadgen_silent_since=None,
        growth=run.growth and run.growth.for_next_attempt(),
        engine_pod_uid=None,
        server_pod_uids={},
        endpoint_pods=None,
    )


def retry(run: Run, cause: Failure, now: datetime) -> Run:
    """Record a disruption, and move on to the next attempt."""
    disruption = Disruption(at=now, reason=cause.reason, message=cause.message)
    # Nothing limits how often an endpoint changes, so only its last change is kept.
    kept = [each for each in run.disruptions if not each.reason == cause.reason == FailureReason.SERVER_CHANGED]
    return next_attempt(run).replace(disruptions=[*kept, disruption])


def count_retries(run: Run) -> int:
    """Return how many of `spec.retries` the run has used. Following an endpoint's new pods uses none."""
    return sum(each.reason != FailureReason.SERVER_CHANGED for each in run.disruptions)


def suspend(run: Run, now: datetime, has_pods: bool) -> Run:
    """Suspend the run. If the attempt has pods, they are given up, so the run will resume with another attempt."""
    if run.suspended_at:
        return run
    return (next_attempt(run) if has_pods else run).replace(suspended_at=now)


def resume(run: Run, now: datetime) -> Run:
    """End the run's suspension, if it has one."""
    if not run.suspended_at:
        return run
    paused_s = round((now - run.suspended_at).total_seconds())
    return run.replace(suspended_at=None, resumed_at=now, suspended_seconds=run.suspended_seconds + paused_s)


def reopen(status: Status, now: datetime, has_measurements: bool) -> Run:
    """Begin the status's run, or continue it. If it has measured nothing, it counts as starting now.

    A run that had begun gets another attempt, and with it fresh prompts for an endpoint. Its failure is kept as a
    disruption, so that a run which succeeds in the end still shows that its server crashed.
    """
    assert status.run
    ended_at, run = status.run.finished_at or now, status.run.replace(finished_at=None)
    if not has_measurements:
        return (next_attempt(run) if status.phase else run).replace(started_at=now)
    if status.failure and status.failure.reason not in (FailureReason.INTERRUPTED, FailureReason.BUDGET_SPENT):
        return retry(run, status.failure, ended_at)
    return next_attempt(run)


def extend(run: Run, now: datetime) -> Run:
    """Let a run that its budget ended go on with another attempt. The time in between counts as a suspension."""
    return resume(next_attempt(run).replace(suspended_at=run.finished_at, finished_at=None, group_wait=None), now)


def attempt_began_at(run: Run) -> datetime:
    return max([run.resumed_at or run.started_at, *(each.at for each in run.disruptions)])


def seconds_left(run: Run, spec: Spec, now: datetime) -> float:
    """Return the time until `spec.timeout`. Suspensions do not count against it."""
    return seconds(spec.timeout) + run.suspended_seconds - (now - run.started_at).total_seconds()


def timeout_failure(status: Status, spec: Spec) -> Failure:
    message = f"The run did not end within {spec.timeout}. Its last state: {status.message}"
    return Failure(reason=FailureReason.TIMEOUT, message=message, hint="Raise timeout, and run again.")


def assign_point(spec: Spec, point: Point, attempt: int, run_id: str | None = None) -> Assignment:
    """Return what tells a load generator to measure the point, under the SLO that the spec has now."""
    scenario, assignment = spec.scenario(point.scenario), Assignment(point=point, attempt=attempt, run_id=run_id)
    slos = {each.name: slo for each in scenario.classes if (slo := spec.slo_of(each))}
    return assignment.replace(class_slos=slos) if scenario.mix else assignment.replace(slo=slos.get(scenario.name))


def measuring_activity(point: Point, stage: str | None = None, percent: int | None = None) -> Activity:
    """Describe a point that is being measured, with its stage or its progress if the driver knows them."""
    if percent is not None:
        progress = PointProgress(scenario=point.scenario, percent=percent)
        return Activity("Running", ProgressReason.MEASURING, f"Measuring {point}: {percent}%.", progress)
    return Activity(
        "Running", ProgressReason.MEASURING, f"Measuring {point}: {stage}." if stage else f"Measuring {point}."
    )


def next_measurement_number(stored_numbers: Iterable[int]) -> int:
    """Return a free number to store a measurement under.

    The count of measurements would not do, as one may have been deleted.
    """
    return max(stored_numbers, default=0) + 1


def has_lost_measurements(status: Status, measurements: Sequence[Measurement]) -> bool:
    """Check whether a finished run has fewer measurements left than its results were made from.

    The results of such a run must not be recomputed, because a part of the run would pass for the whole.
    """
    return bool(status.run and status.run.finished_at) and len(measurements) < status.measurement_count
