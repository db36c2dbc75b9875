"""Computes the figures that come from requests. A point, a class and a stage are all scored by this one code."""

from collections.abc import Sequence

import numpy as np

from inferbench_core.measurement.parts import PartRepeats
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.statistics import (
    distribution_ms,
    histogram_distribution_ms,
    quantiles,
    round_significant,
)
from inferbench_core.measurement.successes import Successes
from inferbench_core.measurement.totals import Totals
from inferbench_core.scoring.request_counts import count_requests
from inferbench_core.scoring.slo import compute_goodput
from inferbench_core.status.results import Figures, Sessions, Throughput, TokenCounts

MAX_UNTIMED_SHARE = 0.01


def compute_figures(
    repeats: list[Measurement], successes: Successes, parts: Sequence[PartRepeats], is_stage: bool = False
) -> Figures:
    """Return the figures of these measurements, whose requests are those of `parts`."""
    totals = [measurement.totals for measurement in repeats]
    has_output = not all(part.traffic_class.is_pooling for part in parts)
    throughput = _compute_throughput(repeats, successes, parts)
    return Figures(
        requests=count_requests(repeats, any(part.traffic_class.checks_answers for part in parts)),
        tokens=TokenCounts(
            input=sum(total.input_tokens for total in totals),
            output=sum(total.output_tokens for total in totals) if has_output else None,
        ),
        ttft_ms=distribution_ms(*successes.select_measured(successes.ttft_us)),
        tpot_ms=distribution_ms(*successes.select_measured(successes.tpot_us)),
        itl_ms=histogram_distribution_ms([measurement.gaps for measurement in repeats]),
        itl_share=_compute_itl_share(totals),
        e2e_ms=distribution_ms(*successes.select_measured(successes.e2e_us)),
        queue_ms=distribution_ms(*successes.select_measured(successes.queue_us))
        if repeats[0].has_queue_times
        else None,
        throughput=throughput,
        goodput=compute_goodput(parts, count_seconds(repeats), throughput, is_stage),
        sessions=_summarize_sessions(repeats),
    )


def _compute_itl_share(totals: Sequence[Totals]) -> float | None:
    """Return the share of the gaps between chunks that were timed, or None if all were."""
    timed, untimed = sum(total.timed_gaps for total in totals), sum(total.untimed_gaps for total in totals)
    return round_significant(timed / (timed + untimed)) if untimed else None


def count_seconds(repeats: Sequence[Measurement]) -> float:
    return sum(measurement.window_us for measurement in repeats) / 1e6


def _summarize_sessions(repeats: list[Measurement]) -> Sessions | None:
    histograms = [measurement.sessions for measurement in repeats]
    if not (duration_ms := histogram_distribution_ms(histograms)):
        return None
    return Sessions(count=sum(sum(each.counts_by_us.values()) for each in histograms), duration_ms=duration_ms)


def _has_token_times(measurement: Measurement) -> bool:
    """Return whether it is known in which second nearly every token was generated."""
    totals = measurement.totals
    if measurement.imported and not measurement.imported.has_send_times:
        return False
    if totals.window_output_tokens and not totals.tokens_by_second:  # a class or a stage keeps no such count
        return False
    return (
        totals.buffered <= MAX_UNTIMED_SHARE * totals.succeeded
        and totals.hidden_tokens <= MAX_UNTIMED_SHARE * totals.output_tokens
    )


def _compute_throughput(repeats: list[Measurement], successes: Successes, parts: Sequence[PartRepeats]) -> Throughput:
    totals, seconds = [measurement.totals for measurement in repeats], count_seconds(repeats)
    are_pooling = [part.traffic_class.is_pooling for part in parts]
    input_rate = sum(total.window_input_tokens for total in totals) / seconds
    output_rate = sum(total.window_output_tokens for total in totals) / seconds
    inputs = sum(total.window_inputs for total in totals)
    peaks = [
        max(repeat.totals.tokens_by_second[: repeat.window_us // 1_000_000], default=0)
        for repeat in repeats
        if repeat.window_us >= 1_000_000 and _has_token_times(repeat) and not all(are_pooling)
    ]

    def median(values: np.ndarray) -> float | None:
        values, weights = successes.select_measured(values)
        return float(quantiles(values, weights, [0.5])[0]) if len(values) else None

    tpot_us = median(successes.tpot_us)
    output_tokens = np.where(successes.output_tokens > 0, successes.output_tokens, np.nan)
    tokens_per_us = median(output_tokens / np.maximum(successes.e2e_us, 1))
    return Throughput(
        requests_per_second=round_significant(sum(total.window_requests for total in totals) / seconds),
        inputs_per_second=round_significant(inputs / seconds) if any(are_pooling) else None,
        input_tokens_per_second=round_significant(input_rate),
        output_tokens_per_second=None if all(are_pooling) else round_significant(output_rate),
        total_tokens_per_second=round_significant(input_rate + output_rate),
        peak_output_tokens_per_second=round_significant(max(*peaks, output_rate)) if peaks else None,
        decode_tokens_per_second_per_user=round_significant(1e6 / tpot_us) if tpot_us else None,
        e2e_tokens_per_second_per_user=round_significant(1e6 * tokens_per_us) if tokens_per_us else None,
    )
