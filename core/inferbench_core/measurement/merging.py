"""This module merges the measurements of several pods into the one that a single large client would have made."""

import random
from collections import Counter
from collections.abc import Sequence

from inferbench_core.measurement.client_health import merge_health
from inferbench_core.measurement.encoding import MeasurementError
from inferbench_core.measurement.records import Breakdown, Histogram, Measurement, Part
from inferbench_core.measurement.rows import Rows, join_rows
from inferbench_core.measurement.samples import EngineSample, Telemetry
from inferbench_core.measurement.statistics import sum_histograms
from inferbench_core.measurement.successes import peak_concurrency
from inferbench_core.measurement.tallies import merge_tallies
from inferbench_core.measurement.totals import merge_totals
from inferbench_core.status.growth import LoadgenUse


def merge(pods: Sequence[Measurement]) -> Measurement:
    """Merge the pods' measurements of one point.

    The pods were told to start together, so their times are aligned on that start and not by their wall clocks. Raise
    `MeasurementError` if they do not all have the same classes and stages.
    """
    if len(pods) == 1:
        return pods[0]
    active = [pod for pod in pods if has_requests(pod)] or pods
    first = min(active, key=lambda pod: pod.lead_us)
    sampled = any(pod.rows_sampled for pod in pods)
    rows = _merge_rows(_resample_evenly(active) if sampled else active, first.lead_us)
    # A sample cannot tell whether the pods' peaks coincided.
    peak = sum(pod.totals.peak_concurrency for pod in pods) if sampled else peak_concurrency(rows)
    starts_us = [round(pod.started_at.timestamp() * 1e6) - pod.lead_us for pod in active]
    return first.replace(
        window_us=max(pod.lead_us + pod.window_us for pod in active) - first.lead_us,
        stopped_early=any(pod.stopped_early for pod in pods),
        cut_short=any(pod.cut_short for pod in pods),
        rows=rows,
        rows_sampled=sampled,
        totals=merge_totals([pod.totals for pod in pods], peak),
        tallies=merge_tallies([pod.tallies for pod in pods]),
        gaps=sum_histograms([pod.gaps for pod in pods]),
        sessions=sum_histograms([pod.sessions for pod in pods]),
        breakdown=_merge_breakdowns([pod.breakdown for pod in pods]),
        client=merge_health([pod.client for pod in pods], max(starts_us) - min(starts_us)),
        loadgen=_merge_uses([pod.loadgen for pod in pods]),
        telemetry=shift_telemetry(pods[0].telemetry, pods[0].lead_us - first.lead_us),
        requests_by_address=_merge_counts([pod.requests_by_address for pod in pods]),
        server_change=next(filter(None, (pod.server_change for pod in pods)), None),
    )


def has_requests(pod: Measurement) -> bool:
    """Return whether a pod's window counts towards the merged one."""
    return bool(len(pod.rows) or pod.totals.errors)


def _merge_uses(of_pods: Sequence[LoadgenUse | None]) -> LoadgenUse | None:
    """Combine what the pods say of themselves. All get the same number of processes, so the tightest pod counts."""
    if not (sending := [each for each in of_pods if each and each.processes]):
        return of_pods[0]
    processes = max(each.processes for each in sending)
    room = min(each.processes + each.spare_processes for each in sending)
    return sending[0].replace(processes=processes, spare_processes=max(room - processes, 0))


def _merge_counts(of_pods: Sequence[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for counts in of_pods:
        total.update(counts)  # unlike `+`, this keeps an address that got nothing
    return dict(total)


def _merge_breakdowns(of_pods: Sequence[Breakdown | None]) -> Breakdown | None:
    if len({each and (*each.class_names, *each.stage_ends_us) for each in of_pods}) > 1:
        raise MeasurementError("the pods' measurements differ in their classes or stages")
    if not (given := [each for each in of_pods if each]):
        return None
    return given[0].replace(
        parts=[
            [_merge_parts(same) for same in zip(*of_class, strict=True)]
            for of_class in zip(*(each.parts for each in given), strict=True)
        ],
        gaps_by_class=_merge_histograms([each.gaps_by_class for each in given]),
        gaps_by_stage=_merge_histograms([each.gaps_by_stage for each in given]),
        sessions_by_class=_merge_histograms([each.sessions_by_class for each in given]),
    )


def _merge_parts(of_pods: Sequence[Part]) -> Part:
    return Part(
        totals=merge_totals([part.totals for part in of_pods], peak_concurrency=0),
        tallies=merge_tallies([part.tallies for part in of_pods]),
    )


def _merge_histograms(of_pods: Sequence[list[Histogram]]) -> list[Histogram]:
    return [sum_histograms(same) for same in zip(*of_pods, strict=True)]


def shift_telemetry(telemetry: Telemetry, by_us: int) -> Telemetry:
    """Return the telemetry with `by_us` added to each of its times."""
    if not by_us:
        return telemetry

    def shift(samples: list[EngineSample]) -> list[EngineSample]:
        return [sample.replace(at_us=sample.at_us + by_us) for sample in samples]

    return telemetry.replace(
        since_us=telemetry.since_us + by_us,
        samples=[sample.replace(at_us=sample.at_us + by_us) for sample in telemetry.samples],
        engine=shift(telemetry.engine),
        replicas=[replica.replace(engine=shift(replica.engine)) for replica in telemetry.replicas],
    )


def _resample_evenly(pods: Sequence[Measurement]) -> list[Measurement]:
    """Sample every pod's successes at the same rate, so that the merged rows are a uniform sample."""
    successes = [[index for index, error in enumerate(pod.rows.error) if error is None] for pod in pods]
    rates = [
        max(int(pod.rows.is_measured().sum()), 1) / max(pod.totals.succeeded, 1) if pod.rows_sampled else 1
        for pod in pods
    ]
    draw = random.Random(0)
    return [
        pod.replace(rows=pod.rows.take(sorted(draw.sample(kept, round(len(kept) * min(rates) / rate)))))
        for pod, kept, rate in zip(pods, successes, rates, strict=True)
    ]


def _merge_rows(pods: Sequence[Measurement], lead_us: int) -> Rows:
    return join_rows([pod.rows.counted_from(lead_us - pod.lead_us) for pod in pods]).in_order()
