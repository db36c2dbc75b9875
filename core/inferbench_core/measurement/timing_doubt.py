"""This module works out how far the load generator's late reads could have moved a point's latency percentiles.

It reads histograms in the measurement, so the answer is the same when the rows are sampled or split among pods.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from inferbench_core.measurement.client_health import ClientHealth, Latency, merge_doubts
from inferbench_core.measurement.records import Measurement
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.statistics import Floats, quantiles, round_to_three_digits
from inferbench_core.measurement.successes import Successes
from inferbench_core.measurement.totals import sum_counts


def count_ttfts(rows: Rows) -> ClientHealth:
    """Return the histograms of these rows' TTFTs. Call this before they are sampled."""
    ttft_us, doubt_us = np.array([rows.ttft_us, rows.ttft_doubt_us], float)
    kept = rows.is_measured() & np.isfinite(ttft_us)
    reported, earliest = _count(ttft_us[kept]), _count((ttft_us - doubt_us)[kept])
    return ClientHealth(ttfts_by_us=reported, earliest_ttfts_by_us={} if earliest == reported else earliest)


def bound_ttft_percentiles(repeats: Sequence[Measurement], successes: Successes) -> tuple[Floats, Floats] | None:
    """Return the TTFT percentiles as reported, and as low as they may really be. Return None if none is in doubt."""
    clients = [repeat.client for repeat in repeats]
    if all(client.ttfts_by_us is not None for client in clients):
        if not any(client.earliest_ttfts_by_us for client in clients):
            return None
        return (
            _percentiles(client.ttfts_by_us or {} for client in clients),
            _percentiles(client.earliest_ttfts_by_us or client.ttfts_by_us or {} for client in clients),
        )
    # Format 1 has only the rows.
    reported_us, weights = successes.select_measured(successes.ttft_us)
    if not len(reported_us):
        return None
    earliest = successes.select_measured(successes.ttft_us - successes.ttft_doubt_us)
    return quantiles(reported_us, weights), quantiles(*earliest)


def bound_percentiles(repeats: Sequence[Measurement], latency: Latency) -> tuple[Floats, Floats] | None:
    """Return another latency's percentiles as reported, and by how much each may be off. Return None if none may be."""
    if not any(repeat.client.has_doubt(latency) for repeat in repeats):
        return None
    doubt = merge_doubts([repeat.client for repeat in repeats])[latency]
    counts = sum_counts(repeat.gaps.counts_by_us for repeat in repeats) if latency == "itl" else doubt.counts_by_us
    if not counts:
        return None
    reported_us = _percentiles([counts])
    lowest_us, highest_us = (
        _percentiles([sum_counts([counts, changes]) or counts])
        for changes in (doubt.lowest_changes, doubt.highest_changes)
    )
    return reported_us, np.maximum(reported_us - lowest_us, highest_us - reported_us)


def _count(values_us: Floats) -> dict[int, int]:
    return dict(Counter(round_to_three_digits(values_us.clip(min=0).astype(np.int64)).tolist()))


def _percentiles(histograms: Iterable[dict[int, int]]) -> Floats:
    counts = sum(map(Counter, histograms), Counter[int]())
    return quantiles(np.array(list(counts), float), np.array(list(counts.values()), float))
