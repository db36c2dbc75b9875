"""Sets a run's phase and conditions from its measurements. Both drivers use this, so they cannot disagree."""

from collections.abc import Sequence
from datetime import datetime

from inferbench_core.checks.validity import describe_invalid_run, explain_invalid_run
from inferbench_core.comparison import regression
from inferbench_core.comparison.baseline import Reference, record_passed
from inferbench_core.deployment.engine_limits import context_tokens_of
from inferbench_core.failures.refusals import find_refusal_cause
from inferbench_core.measurement.records import Measurement
from inferbench_core.planning.points import max_measurements, measured_settings
from inferbench_core.runs.run_results import score_status
from inferbench_core.runs.slo_verdict import judge_slo
from inferbench_core.scoring.result_cache import ResultCache
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status import conditions
from inferbench_core.status.benchmark_status import Failure, Status
from inferbench_core.status.conditions import Activity, ConditionState
from inferbench_core.status.reasons import FailureReason, ProgressReason, VerdictReason
from inferbench_core.status.results import Result


def report_activity(
    status: Status,
    spec: Spec,
    measurements: Sequence[Measurement],
    activity: Activity,
    now: datetime,
    is_scored: bool = False,
    cache: ResultCache | None = None,
) -> Status:
    """Return the status of an unfinished run, with its results so far and what it is doing.

    `is_scored` says that the status already has the figures of these measurements.
    """
    undecided = _unknown_conditions(spec, ProgressReason.IN_PROGRESS, "The run has not finished.")
    status = status.replace(point_progress=activity.point_progress)
    if not is_scored:
        status = score_status(status, spec, measurements, cache)
    return conditions.set_in_progress(status, activity, undecided, now)


def finish_run(
    status: Status,
    spec: Spec,
    measurements: Sequence[Measurement],
    failure: Failure | None,
    now: datetime,
    baseline: Reference | ConditionState | None = None,
    is_scored: bool = False,
    cache: ResultCache | None = None,
) -> Status:
    """End the run and set its conditions. If the run has already ended, work them out anew.

    A caller that no longer has the baseline can pass the earlier NoRegression condition in its place. `is_scored` says
    that the status already has the figures of these measurements.
    """
    assert status.run
    run = status.run.replace(finished_at=status.run.finished_at or now)
    failure = failure or _diagnose_total_failure(spec, measurements)
    status = status.replace(run=run, failure=failure, point_progress=None)
    if not is_scored:
        status = score_status(status, spec, measurements, cache)
    if failure:
        if 0 < len(measurements) < max_measurements(spec, measurements):
            sentence = failure.message if failure.message.endswith(".") else f"{failure.message}."
            failure = failure.replace(message=f"{sentence} The results are partial ({status.progress}).")
        return halt_run(status, spec, failure, now)

    judged = {"Valid": _judge_validity(status.results)}
    if slo_met := judge_slo(spec, status.results):
        judged["SLOMet"] = slo_met
    if isinstance(baseline, ConditionState):
        judged["NoRegression"] = baseline
    elif spec.baseline:
        own = Reference(title=f"run {run.id}", set_up=measured_settings(spec), status=status)
        judged["NoRegression"] = regression.judge_run(spec.baseline, own, baseline, judged["Valid"].status == "True")
    required = [state for kind, state in judged.items() if kind in spec.require]
    if spec.artifacts and status.artifacts and status.artifacts.state == "Failed":
        required.append(ConditionState("False", VerdictReason.ARTIFACTS_FAILED, str(status.artifacts.message)))
    return record_passed(conditions.set_succeeded(status, _describe_outcome(status, judged), judged, required, now))


def halt_run(status: Status, spec: Spec | None, cause: Failure, now: datetime) -> Status:
    """Mark the run as failed without recomputing anything. The results and any earlier `failure` are kept."""
    undecided = _unknown_conditions(spec, cause.reason, "There is no complete run to judge.")
    return conditions.set_failed(
        status.replace(failure=status.failure or cause, point_progress=None), cause, undecided, now
    )


def _diagnose_total_failure(spec: Spec, measurements: Sequence[Measurement]) -> Failure | None:
    """Return a failure if requests were sent and none of them succeeded."""
    if any(measurement.totals.succeeded for measurement in measurements):
        return None
    for measurement in measurements:
        for kind, message in measurement.totals.error_messages.items():
            cause = find_refusal_cause(message, context_tokens_of(spec.engine), kind)
            general = "Check model.name, the scenario's api, and that prompt and reply fit the model's context."
            return Failure(
                reason=cause.reason if cause else FailureReason.NO_SUCCESSFUL_REQUEST,
                message=f"Every request failed, the first with {kind}: {message}",
                hint=cause.hint if cause else general,
            )
    return None


def _judge_validity(results: list[Result]) -> ConditionState:
    if invalid := explain_invalid_run(results, is_complete=True):
        result, warning = invalid
        return ConditionState("False", warning.reason, describe_invalid_run(results, result, warning))
    return ConditionState("True", VerdictReason.NOTHING_VOIDED, "No warning voids the results.")


def _describe_outcome(status: Status, judged: dict[str, ConditionState]) -> str:
    count, valid = len(status.results), judged["Valid"]
    measured = (
        f"{'Simulated' if status.environment.simulated else 'Measured'} {count} {'point' if count == 1 else 'points'}"
    )
    if valid.status != "True":
        return f"{measured}, but the results are not valid. {valid.message}"
    searches = [search.message for search in status.searches]
    return " ".join([f"{measured}.", *searches, *(each.message for each in judged.values() if each is not valid)])


def _unknown_conditions(spec: Spec | None, reason: str, message: str) -> dict[str, ConditionState]:
    """Return an Unknown state for each verdict that the spec asks for, or for all if there is no spec."""
    applies = {
        "Valid": True,
        "SLOMet": spec is None or any(map(spec.has_slo, spec.scenarios)),
        "NoRegression": spec is None or spec.baseline,
    }
    return {kind: ConditionState("Unknown", reason, message) for kind in applies if applies[kind]}
