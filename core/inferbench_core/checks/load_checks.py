"""Checks that the load which the spec asked for was really sent, served and timed."""

import numpy as np

from inferbench_core.checks.check import Checks, Severity
from inferbench_core.checks.evidence import Evidence, for_each_class
from inferbench_core.checks.load_shortfall import describe_shortfall
from inferbench_core.deployment.engine_limits import context_tokens_of
from inferbench_core.failures.refusals import find_refusal_cause
from inferbench_core.measurement import queue_growth
from inferbench_core.measurement.client_health import LATE_SEND_US, Latency
from inferbench_core.measurement.statistics import Floats
from inferbench_core.measurement.timing_doubt import bound_percentiles, bound_ttft_percentiles
from inferbench_core.status.warning_reasons import WarningReason

# The client's lag counts only when it exceeds both this time and this share of the figure that it could have moved.
LAG_TOLERANCE_US = 2000
LAG_TOLERANCE_SHARE = 0.01
# One pause of a shared machine delays a few sends, and is no lack of capacity.
MIN_LATE_SENDS = 5
START_SKEW_TOLERANCE_US = 100_000
MAX_STUCK_SHARE = 0.1
# A rare class makes its point void only with this many failures, or with no success.
MIN_CLASS_FAILURES = 10
# The load generator stops a warm-up at these limits.
MIN_WARMUP_FAILURES = 50
MIN_WARMUP_ERROR_RATE = 0.5
DOUBTED_LATENCIES: tuple[Latency, ...] = ("e2e", "tpot", "itl")

CHECKS = Checks[[Evidence]]()


@CHECKS.add(WarningReason.CLIENT_FAILED, Severity.CLIENT_FAULT)
def check_client_failed(evidence: Evidence) -> str | None:
    if not (failed := [repeat.client for repeat in evidence.repeats if repeat.client.failures]):
        return None
    return (
        f"The load generator ran out of {failed[0].failure_message}, so the point was stopped. The requests that it "
        f"could not make ({sum(client.failures for client in failed):,}) do not count against the server. Raise that "
        "limit, set load.maxInFlight or, in a cluster, raise loadgen.replicas."
    )


@CHECKS.add(WarningReason.TOO_MANY_ERRORS, Severity.INVALIDATES_POINT)
def check_too_many_errors(evidence: Evidence) -> str | None:
    stopped = any(
        each.stopped_early and not (each.client.clock_step_us or each.client.failures or each.cut_short)
        for each in evidence.repeats
    )
    if (failed := _count_failures(evidence)) and (stopped or _is_over_error_rate(evidence, failed)):
        return _describe_failures(evidence, stopped)
    return _describe_stopped_warmup(evidence) or (_describe_failing_class(evidence) if evidence.classes else None)


@for_each_class
def _describe_failing_class(evidence: Evidence) -> str | None:
    """Look for a class that the server does not serve, which a small weight would hide in the whole."""
    failed = _count_failures(evidence)
    is_enough = failed >= (MIN_CLASS_FAILURES if evidence.result.requests.succeeded else 1)
    return _describe_failures(evidence, stopped=False) if is_enough and _is_over_error_rate(evidence, failed) else None


def _count_failures(evidence: Evidence) -> int:
    """Count the failed requests, less those that a search's early stop left unsent."""
    unsent = sum(each.totals.errors.get("NeverSent", 0) for each in evidence.repeats if each.cut_short)
    return evidence.result.requests.failed - unsent


def _is_over_error_rate(evidence: Evidence, failed: int) -> bool:
    requests = evidence.result.requests
    share = failed / (requests.succeeded + requests.failed)
    return share > evidence.scenario.load.max_error_rate or not requests.succeeded


def _describe_failures(evidence: Evidence, stopped: bool) -> str:
    requests, limit = evidence.result.requests, evidence.scenario.load.max_error_rate
    sent = requests.succeeded + requests.failed
    kind = max(requests.errors, key=requests.errors.__getitem__)
    example = next(
        repeat.totals.error_messages.get(kind) for repeat in evidence.repeats if kind in repeat.totals.errors
    )
    cause = find_refusal_cause(example or "", context_tokens_of(evidence.spec.engine), kind)
    remedy = f" {cause.hint}" if cause else ""
    consequence = ", so the point was stopped" if stopped else ""
    warmup_failed = sum(repeat.client.warmup_failed for repeat in evidence.repeats)
    warmup_sent = sum(repeat.client.warmup_sent for repeat in evidence.repeats)
    warmup = f" So did {warmup_failed} of the warm-up's {warmup_sent}." if warmup_failed else ""
    return (
        f"{requests.failed} of {sent} requests failed{consequence} "
        f"(load.maxErrorRate is {limit:g}).{warmup} Mostly {kind}: {example}{remedy}"
    )


def _describe_stopped_warmup(evidence: Evidence) -> str | None:
    allowed = max(evidence.scenario.load.max_error_rate, MIN_WARMUP_ERROR_RATE)
    for client in (repeat.client for repeat in evidence.repeats):
        if client.warmup_failed >= MIN_WARMUP_FAILURES and client.warmup_failed > allowed * client.warmup_sent:
            return (
                f"{client.warmup_failed} of the warm-up's {client.warmup_sent} requests failed, so the engine was not "
                "warm when the window opened. See its log, and measure again once it serves this load."
            )
    return None


@CHECKS.add(WarningReason.STUCK_REQUESTS, Severity.INVALIDATES_POINT)
def check_stuck_requests(evidence: Evidence) -> str | None:
    totals = [repeat.totals for repeat in evidence.repeats]
    share = sum(total.stuck_us for total in totals) / max(sum(total.in_flight_us for total in totals), 1)
    if share <= MAX_STUCK_SHARE:
        return None
    return (
        f"{sum(total.stuck for total in totals)} requests from the warm-up hung and then failed. They made up "
        f"{share:.0%} of the measured load, so the engine did not serve it. See its log, or raise request.timeout."
    )


@CHECKS.add(WarningReason.NO_REQUESTS_IN_WINDOW, Severity.INVALIDATES_POINT)
def check_no_requests_in_window(evidence: Evidence) -> str | None:
    if evidence.result.requests.succeeded or evidence.result.requests.failed or check_stuck_requests(evidence):
        return None
    if check_client_failed(evidence):
        return None
    return "No request was due in the measured period, as requests come too far apart. Raise load.duration."


@CHECKS.add(WarningReason.LOAD_NOT_REACHED, Severity.INVALIDATES_POINT)
def check_load_not_reached(evidence: Evidence) -> str | None:
    return describe_shortfall(evidence)


@CHECKS.add(WarningReason.QUEUE_GROWING, Severity.MISSES_SLO)
def check_queue_growing(evidence: Evidence) -> str | None:
    """Warn if the wait kept growing. The whole of a mix has the least noise, but it dilutes one class's growth."""
    if _is_growth_the_clients(evidence):
        return None
    return _describe_growth(evidence) or (for_each_class(_describe_growth)(evidence) if evidence.classes else None)


def _is_growth_the_clients(evidence: Evidence) -> bool:
    """Return whether late sends, which void the point, explain the growth. Format 1 is judged without this."""
    if any(repeat.format_version == 1 for repeat in evidence.repeats) or not _describe_late_sends(evidence):
        return False
    growth, requests = queue_growth.detect_growth(evidence.repeats), evidence.result.requests
    lag_ms = sum(repeat.client.send_lag_us for repeat in evidence.repeats) / 1000
    # A lag that grows steadily ends at twice its mean, so this asks whether it is half of the rise.
    return not growth or 4 * lag_ms > (growth.to_ms - growth.from_ms) * (requests.succeeded + requests.failed)


def _describe_growth(evidence: Evidence) -> str | None:
    if not (growth := queue_growth.detect_growth(evidence.repeats)):
        return None
    figure = "whole reply" if evidence.scenario.is_pooling else growth.figure
    when, lengthened = (" in the last stage", "that stage") if evidence.scenario.load.stages else ("", "load.warmup")
    return (
        f"The wait for the {figure} rose steadily from {growth.from_ms:,.0f} ms to {growth.to_ms:,.0f} ms{when}, so "
        "the engine does not keep up with this rate, and no SLO would hold for long. Lower the rate or, if the load "
        f"was still building up, lengthen {lengthened}."
    )


@CHECKS.add(WarningReason.CUT_SHORT, Severity.MISSES_SLO)
def check_cut_short(evidence: Evidence) -> str | None:
    if not any(repeat.cut_short for repeat in evidence.repeats):
        return None
    return (
        "The search stopped this point, as too many requests had missed the SLO. Its last ones ran on an emptier "
        "engine, so a whole point would be slower."
    )


@CHECKS.add(WarningReason.CLIENT_SATURATED, Severity.CLIENT_FAULT)
def check_client_saturated(evidence: Evidence) -> str | None:
    """Warn if the load generator was too slow to send or to read on time, so that its own lag is in the figures."""
    if _was_refused(evidence):
        return None
    describe_send_lag = _describe_idle_clients if evidence.result.concurrency else _describe_late_sends
    symptom = _describe_ttft_uncertainty(evidence) or _describe_late_reads(evidence) or describe_send_lag(evidence)
    limits = (repeat.loadgen.limit for repeat in evidence.repeats if repeat.loadgen and repeat.loadgen.limit)
    remedy = next(limits, None) or (
        "Give it more cores of its own (in a cluster, raise loadgen.replicas or the CPU request in "
        "loadgen.podTemplate), or lower the load."
    )
    return symptom and f"The load generator fell behind: {symptom}. {remedy}"


def _was_refused(evidence: Evidence) -> bool:
    """Return whether the point is void for failures that no lag of the client can have caused.

    Refusals come back at once, so the client's lag would look large beside them. Format 1 is judged without this.
    """
    may_be_lag = evidence.result.requests.errors.keys() & {"Timeout", "NeverSent"}
    is_current = all(repeat.format_version > 1 for repeat in evidence.repeats)
    return is_current and not may_be_lag and bool(check_too_many_errors(evidence))


def _describe_ttft_uncertainty(evidence: Evidence) -> str | None:
    if not (bounds := bound_ttft_percentiles(evidence.repeats, evidence.successes)):
        return None
    reported_us, earliest_us = bounds
    uncertainty_us = reported_us - earliest_us
    if _is_past_tolerance(reported_us, uncertainty_us):
        return f"a TTFT percentile may be up to {uncertainty_us.max() / 1000:.1f} ms too high"
    return None


def _is_past_tolerance(reported_us: Floats, uncertainty_us: Floats) -> bool:
    return bool(np.any(uncertainty_us > np.maximum(LAG_TOLERANCE_US, LAG_TOLERANCE_SHARE * reported_us)))


def _describe_late_reads(evidence: Evidence) -> str | None:
    clients = [repeat.client for repeat in evidence.repeats]
    for latency in DOUBTED_LATENCIES:
        if (bounds := bound_percentiles(evidence.repeats, latency)) and _is_past_tolerance(*bounds):
            return f"a percentile of {latency.upper()} may be off by up to {bounds[1].max() / 1000:.1f} ms"
    # Without the kernel's timestamps, a late read also moves the gap after it, which the bounds leave out.
    if any(client.doubts is None or client.clock == "user" for client in clients):
        return _describe_late_chunks(evidence)
    bunched, succeeded = sum(client.bunched for client in clients), evidence.result.requests.succeeded
    if bunched > LAG_TOLERANCE_SHARE * succeeded:
        return f"{bunched / succeeded:.1%} of the replies were read too late to time their tokens"
    return None


def _describe_late_chunks(evidence: Evidence) -> str | None:
    chunks = sum(repeat.client.chunks for repeat in evidence.repeats)
    late = sum(repeat.client.late_chunks for repeat in evidence.repeats)
    return (
        f"{late / chunks:.1%} of the chunks were read too late to time" if late > LAG_TOLERANCE_SHARE * chunks else None
    )


def _describe_idle_clients(evidence: Evidence) -> str | None:
    result = evidence.result
    assert result.concurrency
    waited_us = sum(repeat.client.send_lag_us for repeat in evidence.repeats)
    share = waited_us / 1e6 / (result.seconds * result.concurrency)
    if share > LAG_TOLERANCE_SHARE and waited_us > LAG_TOLERANCE_US * (
        result.requests.succeeded + result.requests.failed
    ):
        return f"its clients spent {share:.1%} of the time between requests"
    return None


def _describe_late_sends(evidence: Evidence) -> str | None:
    late = sum(repeat.client.late_sends for repeat in evidence.repeats)
    due = evidence.result.requests.succeeded + evidence.result.requests.failed
    if late >= MIN_LATE_SENDS and late > LAG_TOLERANCE_SHARE * due:
        return f"it sent {late / due:.1%} of the requests over {LATE_SEND_US // 1000} ms late"
    return None


@CHECKS.add(WarningReason.PODS_OUT_OF_STEP, Severity.CLIENT_FAULT)
def check_pods_out_of_step(evidence: Evidence) -> str | None:
    for repeat in evidence.repeats:
        if repeat.client.start_skew_us > max(START_SKEW_TOLERANCE_US, LAG_TOLERANCE_SHARE * repeat.window_us):
            return (
                f"The load generator's pods started {repeat.client.start_skew_us / 1e6:.2f} s apart, so the engine "
                "did not get the whole load throughout. Check that their nodes' clocks agree, and measure again."
            )
    return None


@CHECKS.add(WarningReason.CLOCK_STEPPED, Severity.CLIENT_FAULT)
def check_clock_stepped(evidence: Evidence) -> str | None:
    step_us = max(repeat.client.clock_step_us for repeat in evidence.repeats)
    if not step_us:
        return None
    return f"The load generator's clock jumped by {step_us / 1000:.1f} ms, so the point was stopped. Measure again."


@CHECKS.add(WarningReason.POD_CHANGED, Severity.ADVISORY)
def check_pod_changed(evidence: Evidence) -> str | None:
    """Warn if the point was measured after a restart, and so by other pods than the run's first point."""
    attempt = max(repeat.attempt for repeat in evidence.repeats)
    if attempt == evidence.first_attempt:
        return None
    return f"Measured in attempt {attempt}, after a restart since the run's first point. See status.run."


@CHECKS.add(WarningReason.ROWS_SAMPLED, Severity.ADVISORY)
def check_rows_sampled(evidence: Evidence) -> str | None:
    if not evidence.result.estimated:
        return None
    figures = "E2E is" if evidence.scenario.is_pooling else "TTFT, TPOT and E2E are"
    return (
        f"{figures} estimated from {np.count_nonzero(evidence.successes.weight)} of "
        f"{evidence.result.requests.succeeded} successes, as a run stores at most 2 MiB of rows."
    )


@CHECKS.add(WarningReason.IMPORTED, Severity.ADVISORY)
def check_imported(evidence: Evidence) -> str | None:
    if not (origin := evidence.repeats[0].imported):
        return None
    message = (
        f"Measured by {origin.tool}, so nothing shows that its client kept up, and a wait for a free client does not "
        "count against the SLO."
    )
    if not origin.has_send_times:
        message += " The file has no send times, so peakConcurrency is a lower bound."
    return message
