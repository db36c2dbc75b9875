"""Ends a run, and recomputes the results after an edit of the spec.

A run is `Finished` only once its artifacts are written and its baseline has results.
"""

from datetime import timedelta

from inferbench_core.failures.engine_log import WITHHELD
from inferbench_core.manifest import strip_cluster_fields
from inferbench_core.measurement.protocol import Closing, Committed
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.samples import EngineSample
from inferbench_core.runs import lifecycle, verdict
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status import conditions
from inferbench_core.status.benchmark_status import Failure, Status, StoredArtifacts
from inferbench_core.status.conditions import Activity
from inferbench_core.status.reasons import FailureReason, ProgressReason, VerdictReason
from inferbench_operator.benchmark import pod_status
from inferbench_operator.benchmark.snapshot import Action, Close, Decision, Snapshot

STOP_PATIENCE = timedelta(seconds=10)  # twice the default grace period
# Each pass checks for these anew, so the failure goes away with its cause.
RECOVERABLE_FAILURES = (FailureReason.INVALID_SPEC, FailureReason.STORE_UNREADABLE, FailureReason.MEASUREMENTS_LOST)


def is_settled(seen: Snapshot, spec: Spec) -> bool:
    """Check whether the run's verdict is final for this generation of the spec.

    The results of a settled run are not recomputed, so that an upgrade changes no result.
    """
    status = seen.status
    may_recover = status.failure and status.failure.reason in RECOVERABLE_FAILURES
    is_judged = status.holds("Finished") and status.observed_generation == seen.generation
    return is_judged and not may_recover and not lacks_baseline_benchmark(status, spec)


def lacks_baseline_benchmark(status: Status, spec: Spec) -> bool:
    """Check whether the baseline is another benchmark, which had no results to compare with at the last verdict."""
    gate = status.condition("NoRegression")
    return bool(spec.baseline and spec.baseline.benchmark and gate and gate.reason == VerdictReason.BASELINE_MISSING)


def is_archiving(status: Status) -> bool:
    """Check whether the run has ended and its artifacts are still being written."""
    return bool(status.run and status.run.finished_at and status.artifacts and status.artifacts.state == "Pending")


def conclude(seen: Snapshot, status: Status, spec: Spec, failure: Failure | None) -> Decision:
    """End the run and compute its final status. If the run has already ended, recompute that status."""
    assert status.run
    ended_s = (seen.now - (status.run.finished_at or seen.now)).total_seconds()
    if status.artifacts and status.artifacts.state == "Pending":
        status = status.replace(artifacts=_update_artifacts(seen, status.artifacts, ended_s))
    final = _judge(seen, status, spec, failure)
    if status.artifacts and status.artifacts.state == "Pending":
        writing = Activity(
            "Running", ProgressReason.WRITING_ARTIFACTS, f"Writing the artifacts to {status.artifacts.url}."
        )
        written = final.replace(artifacts=status.artifacts.replace(state="Written"))
        return Decision(conditions.withhold_verdict(final, status, writing, seen.now), _close_artifacts(seen, written))
    if seen.baseline_is_running and final.phase == "Succeeded" and ended_s <= seconds(spec.pending_timeout):
        assert spec.baseline
        waiting = Activity(
            "Running", ProgressReason.AWAITING_BASELINE, f"Waiting for the baseline, {spec.baseline.source}, to end."
        )
        return Decision(conditions.withhold_verdict(final, status, waiting, seen.now))
    return Decision(final)


def _judge(seen: Snapshot, status: Status, spec: Spec, failure: Failure | None) -> Status:
    if lifecycle.has_lost_measurements(status, seen.measurements):
        message = "Stored measurements were deleted, so results cannot be recomputed. Change runId to measure again."
        return verdict.halt_run(
            status, spec, Failure(reason=FailureReason.MEASUREMENTS_LOST, message=message), seen.now
        )
    is_scored = seen.is_scored and bool(status.run and status.run.finished_at)
    return verdict.finish_run(
        status, spec, seen.measurements, failure, seen.now, seen.baseline, is_scored, seen.result_cache
    )


def _update_artifacts(seen: Snapshot, pending: StoredArtifacts, ended_s: float) -> StoredArtifacts:
    """Return the state of the artifacts: what the load generator reports, or Failed if it cannot finish them."""
    if (reported := seen.loadgen and seen.loadgen.artifacts) and reported.state != "Pending":
        return reported.replace(url=pending.url)
    if seen.lacks_loadgen_pods or not all(
        pod_status.is_ready(pod) and not pod_status.find_disruption(pod) for pod in seen.loadgen_pods
    ):
        why = "no load generator was running"
    elif seen.loadgen_silent_s > seen.timeouts.loadgen_silence_s:
        why = "the load generator stopped answering"
    elif ended_s > seen.timeouts.archiving_s:
        why = f"the load generator did not finish within {seen.timeouts.archiving_s:g} s"
    else:
        return pending
    return pending.replace(state="Failed", message=f"Cannot complete {pending.url}: {why}.")


def _close_artifacts(seen: Snapshot, written: Status) -> list[Action]:
    """Tell the load generator to complete the artifacts.

    This waits for the pass after the run's end, which reads the engine's log. It also waits briefly for the engine's
    pods to stop, so that the artifacts have the whole spend.
    """
    if not is_archiving(seen.status) or not seen.loadgen or seen.loadgen.artifacts:
        return []
    run = seen.status.run
    if run and run.meter and run.meter.is_running and seen.now < (run.finished_at or seen.now) + STOP_PATIENCE:
        return []
    committed = [
        Committed(
            point=each.point,
            attempt=each.attempt,
            cpu_samples=_cpu_samples(each),
            server_change=each.server_change,
            loadgen=each.loadgen,
        )
        for each in sorted(seen.measurements, key=lambda each: each.started_at)
    ]
    log = seen.engine_log and "".join(f"{line}\n" for line in _redacted_lines(seen))
    closing = Closing(
        resource=strip_cluster_fields(seen.resource),
        status=written,
        committed=committed,
        environments_by_attempt={each.attempt: each.environment for each in seen.measurements if each.environment},
        engine_log=log,
    )
    return [Close(closing)]


def _cpu_samples(measurement: Measurement) -> list[EngineSample]:
    """Return the CPU samples that the operator added, which the load generator's own copy lacks."""
    return [sample for sample in measurement.telemetry.engine if sample.values.keys() == {"cpu_cores"}]


def _redacted_lines(seen: Snapshot) -> list[str]:
    assert seen.engine_log
    return [WITHHELD] if seen.engine_log.shown is None else seen.engine_log.shown
