"""When a search's full point gets a shorter warm-up."""

import pytest

from inferbench_core.planning.limit_belief import Reading
from inferbench_core.planning.points import next_point, resolve
from inferbench_core.planning.warmups import choose_warmup, shorten_warmup
from inferbench_core.spec.validation import parse_spec
from support.pipeline import measurement, reasons, reply, result_of
from support.specs import simulated


@pytest.mark.parametrize(
    ("earlier", "warmup_s"),
    [
        ([], 30),
        ([(10, 1, 60)], 3),
        ([(10, 0.01, 60)], 2),
        ([(10, 20, 60)], 30),
        ([(10, float("inf"), 60)], 30),
        ([(10, 1, 12)], 18),  # the engine is not warm yet
        ([(5, 1, 60)], 6),  # a request may take twice as long at twice the load
        ([(2, 0.1, 30), (11, 2, 30), (50, 9, 30)], 6),
    ],
)
def test_a_warm_engine_needs_only_the_time_for_its_queue_to_settle(earlier, warmup_s):
    readings = [Reading(load, True, request_s=request_s, window_s=window_s) for load, request_s, window_s in earlier]
    assert choose_warmup(10, readings, 30) == warmup_s


def plan_second_point(load=None, attempt=1, point=None, **fields):
    """Return a full point that follows a minute of quick requests at the same load."""
    chat = {"name": "chat", "load": {"search": {}, "duration": "2m", **(load or {})}, **fields}
    written = parse_spec(simulated(scenarios=[chat], slo={"ttft": "1s"}))
    spec = resolve(written)
    first = next_point(spec, [])
    earlier = measurement([reply(index * 1000) for index in range(50)], 60_000, rate=first.rate).replace(point=first)
    second = first.replace(**{"probe": None, "repeat": 2, "step": 2, **(point or {})})
    return shorten_warmup(written, spec, second, [earlier], attempt)


@pytest.mark.parametrize(
    "case",
    [
        {"load": {"warmup": "30s"}},
        {"attempt": 2},
        {"point": {"hints": None}},
        {"point": {"probe": 0.5}},
        {"workload": {"synthetic": {"sharedPrefixTokens": 50}}},
        {"workload": {"synthetic": {"prompts": 50}}},
        {"workload": {"synthetic": {"turns": 2}}},
        {"mix": [{"name": "short"}, {"name": "long"}]},
    ],
    ids=str,
)
def test_a_warmup_stays_if_it_was_written_or_has_more_to_do_than_to_fill_a_queue(case):
    assert (plan_second_point().warmup_s, plan_second_point(**case).warmup_s) == (2, None)


def test_a_point_whose_requests_outlast_its_own_warmup_has_no_steady_state():
    chat, point = {"name": "chat", "load": {"search": {}, "duration": "2m"}}, plan_second_point()
    slow = measurement([reply(index * 1000, [50, 20_000]) for index in range(120)], 120_000, rate=point.rate)
    for warmup_s, is_flagged in ((None, False), (2, True)):
        result = result_of(slow.replace(point=point.replace(warmup_s=warmup_s)), scenarios=[chat], slo={"ttft": "1s"})
        assert ("NoSteadyState" in reasons(result)) == is_flagged
