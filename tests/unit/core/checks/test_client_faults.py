"""A fault of the load generator voids the point that it touched, whatever happens to that point's rows."""

import random

import pytest

from inferbench_core.checks import validity
from inferbench_core.measurement.encoding import decode, encode, fit_rows
from inferbench_core.measurement.merging import merge
from inferbench_core.scoring.point_results import find_best_point, score
from inferbench_core.status.benchmark_status import Environment
from support.pipeline import failure, measurement, reasons, reply, result_of, spec

MS = 10**6


def with_client(measured, **fields):
    return measured.replace(client=measured.client.replace(**fields))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"failures": 1, "failure_message": "memory"}, "ClientFailed"),
        ({"bunched": 9}, "ClientSaturated"),
        ({"late_chunks": 9, "doubts": None}, "ClientSaturated"),
        ({"start_skew_us": 10**6}, "PodsOutOfStep"),
        ({"clock_step_us": 5000}, "ClockStepped"),
    ],
)
def test_one_spoiled_point_of_nine_leaves_eight_and_the_run_is_not_valid(fields, reason):
    points = [measurement([reply()] * load, concurrency=load) for load in range(1, 10)]
    results = score(spec(), [*points[:8], with_client(points[8], **fields)], Environment())
    assert [each and each.reason for each in validity.explain_invalid_points(results)] == [None] * 8 + [reason]
    assert find_best_point(results, "chat").concurrency == 8
    found = validity.explain_invalid_run(results, is_complete=True)
    assert validity.describe_invalid_run(results, *found).endswith("Of the 9 points, 8 still count.")


def test_a_point_that_the_client_stopped_is_blamed_on_nothing_else():
    for replies in ([], [reply()] * 9 + [failure()]):
        stopped = with_client(measurement(replies, stopped_early=True), failures=3, failure_message="memory")
        assert reasons(result_of(stopped)) == ["ClientFailed"]


def test_instant_refusals_on_a_busy_machine_are_void_for_the_refusals_alone():
    refused = measurement([failure(6 * turn, error="Http400", send_lag_ns=5 * MS) for turn in range(4)])
    assert reasons(result_of(refused)) == ["TooManyErrors"]
    assert reasons(result_of(refused.replace(format_version=1))) == ["TooManyErrors", "ClientSaturated"]


def test_a_window_that_follows_a_stopped_warm_up_does_not_count():
    assert reasons(result_of(with_client(measurement([reply()]), warmup_sent=60, warmup_failed=50))) == [
        "TooManyErrors"
    ]
    assert reasons(result_of(with_client(measurement([reply()]), warmup_sent=100, warmup_failed=50))) == []


def test_sampling_and_splitting_do_not_change_whether_late_reads_moved_a_ttft_percentile():
    verdicts = set()
    for seed in range(20):
        draw = random.Random(seed)
        doubts_ms = [40 * (draw.random() < seed / 1000) for _ in range(300)]
        replies = [
            reply(number, [draw.uniform(90, 110) + doubt_ms], ttft_uncertainty_ns=doubt_ms * MS)
            for number, doubt_ms in enumerate(doubts_ms)
        ]
        whole, parts = measurement(replies), [measurement(replies[pod::3]) for pod in range(3)]
        forms = [
            whole,
            decode(encode(fit_rows(whole, 600))),
            merge(parts),
            merge([fit_rows(part, 500) for part in parts]),
            with_client(whole, ttfts_by_us=None, earliest_ttfts_by_us={}).replace(format_version=1),
        ]
        assert forms[1].rows_sampled and forms[3].rows_sampled
        (verdict,) = {"ClientSaturated" in reasons(result_of(each)) for each in forms}
        verdicts.add(verdict)
    assert verdicts == {True, False}


@pytest.mark.parametrize(
    ("own_share", "expected"), [(1, ["ClientSaturated"]), (0.1, ["QueueGrowing", "ClientSaturated"])]
)
def test_a_growing_wait_is_not_blamed_on_the_engine_if_it_is_the_clients_own(own_share, expected):
    replies = []
    for number in range(100):
        lag_ms, wait_ms = 10 * number * own_share, 100 + 10 * number * (1 - own_share)
        lag_ns = round(lag_ms * 1e6)
        replies.append(reply(100 * number + lag_ms, [wait_ms, wait_ms + 20], queue_ns=lag_ns, send_lag_ns=lag_ns))
    assert reasons(result_of(measurement(replies, rate=10))) == expected
