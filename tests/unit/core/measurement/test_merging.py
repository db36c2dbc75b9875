"""Several pods give the figures of one large client."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbench_core.measurement.encoding import decode, encode, fit_rows
from inferbench_core.measurement.merging import merge
from inferbench_core.status.growth import LoadgenUse
from support.pipeline import failure, measurement, reasons, reply, result_of

SLO = {"ttft": "300ms"}
REQUESTS = st.tuples(st.integers(0, 2500), st.integers(0, 50), st.integers(1, 600), st.booleans(), st.integers(0, 2))


@given(st.lists(REQUESTS, min_size=1, max_size=20), st.sampled_from([None, 3000]))
def test_merged_parts_score_as_the_whole(requests, duration_ms):
    def part(pods):
        replies = [
            failure(due + queue, ttft, queue_ns=queue * 10**6)
            if fails
            else reply(due + queue, [ttft, ttft + 20, ttft + 900], queue_ns=queue * 10**6)
            for due, queue, ttft, fails, pod in requests
            if pod in pods
        ]
        return measurement(replies, duration_ms, rate=5)

    merged = decode(encode(merge([part([pod]) for pod in range(3)])))
    assert result_of(merged, slo=SLO) == result_of(part(range(3)), slo=SLO)


def test_a_sampled_pod_weighs_as_much_as_all_its_requests():
    many = fit_rows(measurement([reply(number * 1.37, [100]) for number in range(900)]), 600)
    few = measurement([reply(after_ms=[500])] * 100)
    found = result_of(merge([many, few]), slo=SLO)
    assert (found.estimated, found.requests.succeeded, found.ttft_ms.p50) == (True, 1000, 100)
    assert found.goodput.attainment == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize(
    ("of_pods", "expected"),
    [([(2, 3), (2, 1)], (2, 1)), ([(1, 3), (2, 5)], (2, 2)), ([(1, 0), (2, 5)], (2, 0)), ([(2, 3), (0, 0)], (2, 3))],
)
def test_the_tightest_pod_that_sends_decides_how_many_processes_are_spare(of_pods, expected):
    uses = [LoadgenUse(pods=2, processes=processes, spare_processes=spare) for processes, spare in of_pods]
    merged = merge([measurement([reply()]).replace(loadgen=use) for use in uses]).loadgen
    assert (merged.processes, merged.spare_processes) == expected


@pytest.mark.parametrize(("skew_ms", "expected"), [(20, []), (500, ["PodsOutOfStep"])])
def test_pods_that_started_apart_void_the_point(skew_ms, expected):
    first = measurement([reply()], 2000)
    second = first.replace(started_at=first.started_at + timedelta(milliseconds=skew_ms))
    assert reasons(result_of(merge([first, second]))) == expected
