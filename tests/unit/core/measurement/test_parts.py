"""A breakdown by class and stage: its size, its rounding, and what is refused."""

import gzip
import json
from typing import get_args

import numpy as np
import pytest

from inferbench_core.measurement import parts
from inferbench_core.measurement.client_health import ClientHealth, Doubt, Latency
from inferbench_core.measurement.encoding import MeasurementError, decode, encode, estimate_memory_bytes
from inferbench_core.measurement.fitting import encode_to_fit
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.records import Histogram, LullCounts
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.statistics import round_coarsely
from inferbench_core.spec.scenario_spec import MAX_CLASSES
from inferbench_loadgen.points import recorder, row_store
from support.long_points import DAY_S, busy_point, sampled_gpus
from support.pipeline import failure, record, reply, score_one, spec


def planned(classes, stages, stage_s=1):
    """Every other stage is a spike."""
    written = [{"rate": 1 if number % 2 else 2, "duration": f"{stage_s}s"} for number in range(stages)]
    mix = [{"name": f"class-{number}"} for number in range(classes)]
    return spec(slo={"ttft": "1s"}, scenarios=[{"name": "chat", "mix": mix, "load": {"stages": written}}])


def test_coarse_rounding_is_within_half_a_percent_and_keeps_round_numbers():
    values_us = np.unique(np.geomspace(1, 1e11, 200_000).astype(np.int64))
    assert np.max(np.abs(round_coarsely(values_us) / values_us - 1)) <= 0.005
    assert round_coarsely(np.array([0, 20_000, 35_000, 75_000])).tolist() == [0, 20_000, 35_000, 75_000]


def test_the_largest_breakdown_of_a_day_fits_a_config_map_and_its_share_of_memory():
    draw, run = np.random.default_rng(0), planned(MAX_CLASSES, 32, DAY_S // 32)

    def count(keys, most):
        return dict(zip(keys, draw.integers(1, most, len(keys)).tolist(), strict=True))

    def fill(least_us, most_us, most):
        counts = count(np.unique(round_coarsely(np.geomspace(least_us, most_us, 20_000).astype(int))).tolist(), most)
        return Histogram(counts_by_us=counts, total_us=10**15, max_us=max(counts))

    def make_busy(part, stage):
        numbers = {name: draw.uniform(0, 1e9) for name, value in part.totals if isinstance(value, float)}
        numbers |= count([name for name, value in part.totals if type(value) is int], 10**6)
        totals = part.totals.replace(**numbers, errors=count(["Timeout", "Http429", "Http500"], 999))
        seconds = [*range(1, 100), *range(100, 1000, 10), *range(1000, 2701, 100)]
        lull = LullCounts(sent=count(seconds, 9999), missed=count(seconds, 999)) if stage % 2 else None
        return part.replace(totals=totals, tallies={key: each.replace(lull=lull) for key, each in part.tallies.items()})

    empty = record(run, []).breakdown
    breakdown = empty.replace(
        parts=[[make_busy(part, stage) for stage, part in enumerate(of_class)] for of_class in empty.parts],
        gaps_by_class=[fill(1, 6e8, 5000) for _ in empty.gaps_by_class],
        gaps_by_stage=[fill(1, 6e8, 5000) for _ in empty.gaps_by_stage],
        sessions_by_class=[fill(1e5, DAY_S * 1e6, 500) for _ in empty.sessions_by_class],
    )
    plain = busy_point(requests=2000).replace(telemetry=sampled_gpus(DAY_S, gpus=8, every_s=60)[0])
    values_us = list(plain.gaps.counts_by_us)
    doubts = {
        latency: Doubt(**{name: count(values_us, 5000) for name in Doubt.model_fields}) for latency in get_args(Latency)
    }
    plain = plain.replace(client=ClientHealth(doubts=doubts))
    stored = decode(encode_to_fit(plain.replace(breakdown=breakdown), 10**6))
    assert stored.breakdown == breakdown and len(stored.rows) == 2000
    alone = record(run, []).replace(breakdown=breakdown, rows=Rows())
    assert estimate_memory_bytes(encode(alone)) < parts.estimate_parts_bytes(run.scenarios[0])


def test_batches_and_blocks_change_no_result(monkeypatch):
    run = planned(2, 3)
    replies = [reply(10 * n, [50, 50 + 7 * (n % 200)], class_index=n % 2) for n in range(300)] + [failure(1500)]
    at_once = score_one(run, record(run, replies))
    monkeypatch.setattr(recorder, "BATCH_REPLIES", 7)
    monkeypatch.setattr(row_store, "BLOCK_ROWS", 20)
    assert score_one(run, record(run, replies, report_replies=5)) == at_once


def test_a_failures_message_is_stored_once_for_a_class_and_shown_in_each_stage():
    run = planned(1, 3)
    measured = record(run, [failure(1000 * stage) for stage in range(3)])
    assert [bool(part.totals.error_messages) for part in measured.breakdown.parts[0]] == [True, False, False]
    assert {each.requests.commonest_error for each in score_one(run, measured).stages} == {"Http500: it broke"}


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data["breakdown"]["parts"][1].pop(),
        lambda data: data["breakdown"]["gapsByStage"].pop(),
        lambda data: data["rows"].update(classIndex=[2]),
    ],
)
def test_a_breakdown_of_the_wrong_shape_is_refused(damage):
    data = json.loads(gzip.decompress(encode(record(planned(2, 2), [reply()]))))
    damage(data)
    with pytest.raises(MeasurementError, match="damaged"):
        decode(gzip.compress(json.dumps(data).encode()))


def test_pods_must_agree_on_the_classes_and_stages():
    with pytest.raises(MeasurementError, match="differ in their classes or stages"):
        merge([record(planned(2, 2), [reply()]), record(planned(2, 3), [reply()])])
