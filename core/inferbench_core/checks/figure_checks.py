"""Checks that a point's figures mean what a reader would take them to mean."""

from typing import Literal

import numpy as np

from inferbench_core.checks.check import Checks, Severity
from inferbench_core.checks.evidence import Evidence, for_each_class, has_sessions
from inferbench_core.deployment.preflight import ADDED_TOKENS
from inferbench_core.engines.adapters import ADAPTERS
from inferbench_core.measurement import queue_growth
from inferbench_core.measurement.statistics import Floats
from inferbench_core.measurement.successes import MAX_STEP_TOKENS, pool
from inferbench_core.schema import microseconds, seconds
from inferbench_core.spec.api_rules import APIS_BY_REQUEST_FIELD
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.figures import COMPARABLE_FIGURES
from inferbench_core.status.results import Figures, Result
from inferbench_core.status.warning_reasons import WarningReason

MIN_REQUESTS_FOR_P99 = 100
MAX_ODD_SHARE = 0.01  # of the replies, before their lengths or their buffering draw a warning
MAX_EXTRA_INPUT_SHARE = 0.02
# A drift counts when it is both large and beyond chance.
MAX_DRIFT = 1.3
MIN_DRIFT_US = 10_000
DRIFT_STANDARD_ERRORS = 8
BATCHES = 12
MAX_RAMP_SHARE = 0.1

# The standard deviation over repeats that a figure may have, as a share of its mean.
MAX_CV = {
    "throughput.outputTokensPerSecond": 0.1,
    "throughput.inputsPerSecond": 0.1,
    "tpotMs.p50": 0.1,
    "ttftMs.p50": 0.2,
    "ttftMs.p95": 0.3,
}
# These formats record whole requests, whose tools and many messages add tokens that no length was asked for.
FORMATS_WITH_REQUESTS = ("litellm", "otel")

CHECKS = Checks[[Evidence]]()


@CHECKS.add(WarningReason.BUFFERED_STREAM, Severity.ADVISORY)
@for_each_class
def check_buffered_stream(evidence: Evidence) -> str | None:
    """Warn if many replies came in blocks, or if any did and so missed a limit on TPOT."""
    buffered, succeeded = sum(each.totals.buffered for each in evidence.repeats), evidence.result.requests.succeeded
    consequence, slo = _describe_missing_tpot(evidence), evidence.spec.slo_of(evidence.scenario)
    if not buffered or (buffered <= MAX_ODD_SHARE * succeeded and not (consequence and slo and slo.tpot)):
        return None
    return (
        f"{buffered} of {succeeded} replies came all at once or in blocks of over {MAX_STEP_TOKENS} tokens, so they "
        f"have no ITL, and their TTFT includes the buffering.{consequence} Turn buffering off in the gateway or the "
        "engine. A stream of over 1,000 tokens a second can look the same; for such a server, limit slo.e2e instead."
    )


@CHECKS.add(WarningReason.HIDDEN_TOKENS, Severity.ADVISORY)
@for_each_class
def check_hidden_tokens(evidence: Evidence) -> str | None:
    if not (hidden := sum(repeat.totals.hidden_tokens for repeat in evidence.repeats)):
        return None
    return (
        f"{hidden} of {evidence.result.tokens.output} output tokens were not streamed, as with hidden reasoning. They "
        f"count in throughput and may delay TTFT, and TPOT covers only the others.{_describe_missing_tpot(evidence)}"
    )


def _describe_missing_tpot(evidence: Evidence) -> str:
    count = sum(repeat.totals.without_tpot for repeat in evidence.repeats)
    return f" No TPOT was observed for {count}, which meet no limit on it." if count else ""


@CHECKS.add(WarningReason.NO_USAGE, Severity.ADVISORY)
@for_each_class
def check_no_usage(evidence: Evidence) -> str | None:
    if not (recounted := sum(repeat.totals.recounted for repeat in evidence.repeats)):
        return None
    missing = f"The server gave no usage for {recounted} of {evidence.result.requests.succeeded} replies"
    if evidence.scenario.is_pooling:
        return (
            f"{missing}, so their inputs were tokenized here. That leaves out special tokens, and cannot show a cut "
            "input. Check that every input fits the model's context."
        )
    return (
        f"{missing}, so their text was tokenized here. That leaves out the chat template and hidden reasoning, and "
        "cannot show a cut prompt. Make the server or its gateway honour stream_options.include_usage."
    )


@CHECKS.add(WarningReason.LONG_REPLIES, Severity.ADVISORY)
@for_each_class
def check_long_replies(evidence: Evidence) -> str | None:
    extra = _read_measured_column(evidence, "extra_output_tokens")
    if (is_long := extra > 0).sum() <= MAX_ODD_SHARE * len(extra):
        return None
    scenario = evidence.scenario
    has_choice = scenario.api in APIS_BY_REQUEST_FIELD["max_tokens_field"]
    limit = scenario.request.max_tokens_field if has_choice else "the limit"
    remedy = "Try the other request.maxTokensField" if has_choice else "Try api: chat"
    return (
        f"{is_long.mean():.0%} of the replies were longer than asked for, by a median of "
        f"{np.median(extra[is_long]):,.0f} tokens. The server ignores {limit}, or does not count reasoning against it. "
        f"{remedy}."
    )


@CHECKS.add(WarningReason.LONG_PROMPTS, Severity.ADVISORY)
@for_each_class
def check_long_prompts(evidence: Evidence) -> str | None:
    """Warn if generated prompts grew by more than a template explains."""
    if not _has_known_input_length(evidence.scenario):
        return None
    served, extra = (_read_measured_column(evidence, name) for name in ("input_tokens", "extra_input_tokens"))
    added_by, added_tokens = ADDED_TOKENS[evidence.scenario.api]
    texts = np.maximum(_read_measured_column(evidence, "inputs"), 1)
    is_long = extra > np.maximum(added_tokens * texts, MAX_EXTRA_INPUT_SHARE * (served - extra))
    if is_long.sum() <= MAX_ODD_SHARE * len(extra):
        return None
    return (
        f"For {is_long.mean():.0%} of the requests the server counted a median of {np.median(extra[is_long]):,.0f} "
        f"more tokens than the prompt had, which is a lot for {added_by}. Check model.tokenizer, and whether tools or "
        "a gateway add to the prompt."
    )


def _has_known_input_length(scenario: Scenario) -> bool:
    """Return whether the workload decides how many input tokens the server should count.

    An image's tokens depend on the model, and servers differ in how often they count a rerank's query.
    """
    workload = scenario.workload
    is_recorded = workload.dataset or (workload.trace and workload.trace.format in FORMATS_WITH_REQUESTS)
    return not (is_recorded or (workload.synthetic and workload.synthetic.images) or scenario.api == "rerank")


def _read_measured_column(evidence: Evidence, name: str) -> Floats:
    """Return a column's values for the measured successes of all repeats, with NaN for those that are unknown."""
    parts = []
    for rows in (repeat.rows for repeat in evidence.repeats):
        parts.append(rows.read_floats(name)[rows.has_succeeded() & rows.is_measured()])
    return np.concatenate(parts)


@CHECKS.add(WarningReason.SHORT_REPLIES, Severity.ADVISORY)
@for_each_class
def check_short_replies(evidence: Evidence) -> str | None:
    short, succeeded = sum(repeat.totals.short for repeat in evidence.repeats), evidence.result.requests.succeeded
    if short <= MAX_ODD_SHARE * succeeded:
        return None
    remedy = "Check engine.maxModelLen, or turn ignoreEos off for all engines alike."
    if evidence.scenario.api in ("responses", "messages"):
        remedy = "Most engines cannot force a reply's length on this API, so use chat to compare engines."
    return (
        f"{short} of {succeeded} replies were shorter than asked for{_describe_shortest(evidence, 'output')}, in spite "
        f"of request.ignoreEos, so this load is lighter than another engine's. {remedy}"
    )


@CHECKS.add(WarningReason.PROMPTS_CUT, Severity.INVALIDATES_POINT)
@for_each_class
def check_prompts_cut(evidence: Evidence) -> str | None:
    if not (short := _describe_short_prompts(evidence)) or not _is_engine_cutting_prompts(evidence):
        return None
    if evidence.scenario.is_pooling:
        return f"{short} The engine cut them to fit its context, so E2E is too good. Send shorter inputs."
    return f"{short} The engine cut them to fit its context, so TTFT is too good. Raise engine.maxModelLen."


@CHECKS.add(WarningReason.SHORT_PROMPTS, Severity.ADVISORY)
@for_each_class
def check_short_prompts(evidence: Evidence) -> str | None:
    if not (short := _describe_short_prompts(evidence)) or _is_engine_cutting_prompts(evidence):
        return None
    return (
        f"{short} Either model.tokenizer is not the model's, or the server cut them to fit its context, as Ollama "
        f"does, which makes {'E2E' if evidence.scenario.is_pooling else 'TTFT'} too good."
    )


def _is_engine_cutting_prompts(evidence: Evidence) -> bool:
    engine = evidence.spec.engine
    return engine is not None and ADAPTERS[engine.type].dialect.cuts_long_prompts


def _describe_short_prompts(evidence: Evidence) -> str | None:
    if not (count := sum(repeat.totals.cut_prompts for repeat in evidence.repeats)):
        return None
    succeeded, worst = evidence.result.requests.succeeded, _describe_shortest(evidence, "input")
    sent = "inputs" if evidence.scenario.is_pooling else "prompt"
    return f"For {count} of {succeeded} requests the server counted fewer tokens than the {sent} had{worst}."


def _describe_shortest(evidence: Evidence, side: Literal["input", "output"]) -> str:
    """Return a clause with the prompt or reply that lacked the most tokens, or nothing if the rows do not say."""
    shortfalls = [
        (extra, served)
        for rows in (repeat.rows for repeat in evidence.repeats)
        for extra, served in zip(rows.column(f"extra_{side}_tokens"), rows.column(f"{side}_tokens"), strict=True)
        if extra and served and extra < 0
    ]
    if not shortfalls:
        return ""
    extra, served = min(shortfalls)
    return f", at worst {served:,} tokens of {served - extra:,}"


@CHECKS.add(WarningReason.NO_STEADY_STATE, Severity.ADVISORY)
@for_each_class
def check_no_steady_state(evidence: Evidence) -> str | None:
    """Warn if the load was still building up, or the latency was drifting, during the measured period.

    Stages, traces and conversations may drift because they change the load, and a fixed number of requests is not
    meant to settle.
    """
    if stretched := _describe_stretched_replay(evidence):
        return stretched
    scenario = evidence.scenario
    has_any_sessions = has_sessions(evidence.spec.scenario(evidence.result.scenario))  # they load the other classes too
    if not scenario.load.duration or scenario.load.stages or scenario.workload.trace or has_any_sessions:
        return None
    if any(repeat.cut_short for repeat in evidence.repeats) or queue_growth.detect_growth(evidence.repeats):
        return None  # these have warnings of their own
    result, usual_s = evidence.result, seconds(scenario.load.warmup or "0s")
    warmup_ms = 1000 * min(repeat.point.warmup_s or usual_s for repeat in evidence.repeats)
    # Inputs count only when their whole reply arrives, so a slow batch makes their rate coarse.
    if (
        (result.rate or scenario.is_pooling)
        and result.e2e_ms
        and result.e2e_ms.p50 - warmup_ms > MAX_RAMP_SHARE * 1000 * seconds(scenario.load.duration)
    ):
        remedy = "Lengthen load.warmup, or lower the rate."
        if not result.rate:
            remedy = "Throughput may be off by a batch. Make load.warmup and load.duration longer than a request."
        return (
            f"A request takes {result.e2e_ms.p50 / 1000:,.1f} s, which is longer than the warm-up, so the load was "
            f"still building up in the measured period. {remedy}"
        )
    for successes in (pool([repeat]) for repeat in evidence.repeats):
        waits = {"TTFT": successes.queue_us + successes.ttft_us, "E2E": successes.queue_us + successes.e2e_us}
        for name, values_us in waits.items():
            if drift := _find_drift_ms(successes.select_measured(values_us)[0]):
                remedy = "Lower the load, or lengthen load.warmup" if drift[1] > drift[0] else "Lengthen load.warmup"
                return (
                    f"The mean {name} went from {drift[0]:,.0f} ms in the measured period's first third to "
                    f"{drift[1]:,.0f} ms in its last, so the figures depend on how long it was. {remedy}."
                )
    return None


def _describe_stretched_replay(evidence: Evidence) -> str | None:
    """Say if sessions, whose replies no speed shortens, spread a fast replay over more time than its speed implies."""
    result, load = evidence.result, evidence.scenario.load
    if not (result.speed and result.speed > 1 and result.sessions):
        return None
    session_s, window_s = result.sessions.duration_ms.p50 / 1000, result.seconds / result.repeats
    lead_s = seconds(load.warmup or "0s") if load.duration else 0
    if session_s - lead_s <= MAX_RAMP_SHARE * window_s:
        return None
    remedy = "Make load.warmup longer than a session." if load.duration else "Replay a longer trace."
    return (
        f"A session takes {session_s:,.1f} s of a {window_s:,.1f} s replay, and speed does not shorten its replies, so "
        f"the load may have stayed below speed {result.speed:g}. {remedy}"
    )


def _find_drift_ms(values_us: Floats) -> tuple[float, float] | None:
    """Return the mean latency of the first and the last third of the requests, if they differ beyond chance.

    The noise is estimated from batches, because requests that queue behind each other are not independent.
    """
    if len(values_us) < 3 * BATCHES:
        return None
    means_us = np.array([batch.mean() for batch in np.array_split(values_us, BATCHES)])
    early, _, late = np.split(means_us, 3)
    low_us, high_us = sorted([early.mean(), late.mean()])
    noise_us = np.median(np.abs(np.diff(means_us)))  # about a batch's standard deviation, which a step does not raise
    chance_us = DRIFT_STANDARD_ERRORS * noise_us * np.sqrt(2 / len(early))
    if high_us <= MAX_DRIFT * low_us or high_us - low_us <= max(chance_us, MIN_DRIFT_US):
        return None
    return early.mean() / 1000, late.mean() / 1000


def find_wide_spreads(result: Result) -> dict[str, float]:
    """Return the coefficient of variation of each figure that varies too much over the repeats, by its path."""
    spread = result.spread
    return {path: spread[path].cv for path, limit in MAX_CV.items() if path in spread and spread[path].cv > limit}


@CHECKS.add(WarningReason.WIDE_SPREAD, Severity.ADVISORY)
def check_wide_spread(evidence: Evidence) -> str | None:
    wide = [f"{COMPARABLE_FIGURES[path].title} by {cv:.0%}" for path, cv in find_wide_spreads(evidence.result).items()]
    if not wide:
        return None
    return f"The repeats vary: {', '.join(wide)} (CV). Use longer points, more repeats, or gpu.exclusiveNode."


@CHECKS.add(WarningReason.SLO_UNREACHABLE, Severity.ADVISORY)
@for_each_class
def check_slo_unreachable(evidence: Evidence) -> str | None:
    """Warn if the median request misses a limit of the SLO even when it has the engine to itself."""
    result, slo = evidence.result, evidence.spec.slo_of(evidence.scenario)
    if not slo or result.peak_concurrency != 1:
        return None
    limits = {"ttft": (slo.ttft, result.ttft_ms), "tpot": (slo.tpot, result.tpot_ms), "e2e": (slo.e2e, result.e2e_ms)}
    for name, (limit, latency) in limits.items():
        if limit and latency and round(latency.p50 * 1000) > microseconds(limit):
            return (
                f"A lone request has a median {name.upper()} of {latency.p50:,.1f} ms, so no load will meet slo.{name} "
                f"of {limit}. Relax it, or choose a faster GPU or a smaller model."
            )
    return None


@CHECKS.add(WarningReason.FEW_REQUESTS, Severity.ADVISORY)
def check_few_requests(evidence: Evidence) -> str | None:
    result = evidence.result
    if any(repeat.cut_short for repeat in evidence.repeats):
        return None
    if _has_few_successes(result):
        where = ""
    elif names := [each.name for each in result.classes if _has_few_successes(each)]:
        where = f" in class {', '.join(names)}"
    elif numbers := [str(number) for number, each in enumerate(result.stages, 1) if _has_few_successes(each)]:
        where = f" in stage {', '.join(numbers)}"
    else:
        return None
    remedy = "Lengthen load.stages, or raise" if result.stages else "Raise load.duration, load.requests or"
    return (
        f"With fewer than {MIN_REQUESTS_FOR_P99} successes{where}, a p99 is little more than the slowest one. {remedy} "
        "repeats."
    )


def _has_few_successes(figures: Figures) -> bool:
    return 0 < figures.requests.succeeded < MIN_REQUESTS_FOR_P99
