"""Searches and capacity, from made-up replies through the real recorder, planner and scorer."""

import random
import re
from datetime import timedelta

import pytest

from inferbench_core.comparison.baseline import Reference
from inferbench_core.comparison.regression import judge_against
from inferbench_core.measurement.client_health import ClientHealth
from inferbench_core.measurement.encoding import decode, encode, fit_rows
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.tallies import add_tally
from inferbench_core.planning.points import max_measurements, measured_settings, min_seconds, next_point, spec_hash
from inferbench_core.runs import verdict
from inferbench_core.runs.run_results import score_status
from inferbench_core.scoring.point_results import find_best_point
from inferbench_core.spec.gate_spec import Baseline
from inferbench_core.spec.validation import parse_spec
from inferbench_core.status.benchmark_status import Run, Status
from support.pipeline import NOW, failure, measurement, reasons, reply, result_of, spec
from support.specs import scenario, searching, simulated

STARTED = Status(run=Run(id="run", spec_hash="hash", attempt=1, started_at=NOW))
SLO = {"ttft": "200ms"}


def benchmark(search=None, slo=SLO, **fields):
    return spec(scenarios=[scenario(search=search or {})], slo=slo, **fields)


def steady(ttft_ms=100, count=12):
    return [reply(index * 1000 / count, [ttft_ms, ttft_ms + 10]) for index in range(count)]


def up_to(limit):
    return lambda point: steady(100 if float(point.load) <= limit else 300)


def queueing(overload, count=120):
    """Over ten seconds, at an engine that serves one at a time."""
    gap_ms = 10_000 / count
    return [reply(index * gap_ms, [50 + max(overload, 0) * index * gap_ms]) for index in range(count)]


def run(spec, engine, store=lambda whole: whole, duration_ms=1000, made=()):
    made = list(made)
    while point := next_point(spec, made):
        whole = measurement(engine(point), duration_ms, rate=point.rate)
        whole = whole.replace(point=point, started_at=NOW + timedelta(minutes=len(made)))
        made.append(store(add_tally(whole, spec.slo) if point.step else whole))
    return made


def finished(spec, measurements):
    return verdict.finish_run(STARTED, spec, measurements, None, NOW)


def test_a_coarse_search_in_which_every_load_passes_answers_with_its_max():
    sought = benchmark({"min": 2, "max": 4, "precision": 0.5})
    (found,) = finished(sought, run(sought, up_to(99))).searches
    assert (found.outcome, found.load) == ("MaxPasses", 4)


def test_a_search_reports_its_answer_everywhere():
    sought = benchmark(
        slo=SLO | {"rate": 100}, engine={"type": "simulator"}, gpu={"count": 2}, cost={"perGpuHour": 1.5}
    )
    made = run(sought, up_to(37))
    status = finished(sought, made)
    (found,) = status.searches
    assert (found.outcome, found.objective) == ("Found", "TTFT 200 ms for 99% of requests")
    assert 37 / 1.05 <= found.load <= 37
    assert f"The highest rate that meets the SLO in chat is {found.load:g}, and 3" in status.message
    assert (status.summary.rate, status.progress) == (found.load, f"{len(made)}/{len(made)}")
    assert [result.rate for result in status.results] == sorted(
        {each.point.rate for each in made if not each.point.probe}
    )
    (need,) = status.capacity
    assert (need.rate_per_replica, need.replicas, need.gpus, need.cost_per_hour) == (found.load, 3, 6, 9)


@pytest.mark.parametrize("over", ["rate", "concurrency"])
@pytest.mark.parametrize(
    ("limit", "outcome", "load", "words"),
    [(0.9, "MinFails", None, " 1 misses the SLO"), (200, "MaxPasses", 200, " 200 meets the SLO")],
)
def test_a_search_says_when_the_limit_lies_outside_its_range(over, limit, outcome, load, words):
    sought = benchmark({"over": over})
    made = run(sought, up_to(limit))
    status = finished(sought, made)
    assert (status.searches[0].outcome, status.searches[0].load) == (outcome, load)
    assert f"Even {over}{words}" in status.message
    assert (status.holds("SLOMet"), status.holds("Valid")) == (bool(load), True)
    assert [each.point.load for each in made[-2:]] == [str(load or 1)] * 2


def test_a_lucky_point_above_the_answer_is_not_the_best():
    sought = benchmark()
    made = [measurement(steady(100 if rate == 90 else 300, 99), 1000, rate=rate) for rate in (90, 80, 70, 60)]
    made = [each.replace(point=each.point.replace(step=step)) for step, each in enumerate(made, 1)]
    status = finished(sought, run(sought, up_to(56), made=made))
    assert (status.results[-1].rate, status.results[-1].goodput.slo_met) == (90, True)
    assert status.summary.rate == find_best_point(status.results, "chat").rate == status.searches[0].load <= 56
    assert "The highest rate that is confirmed to meet the SLO in chat is" in status.message
    assert "It was also met at 90, but that is unconfirmed." in status.message


def test_a_search_says_why_the_next_load_missed():
    sought = benchmark()
    (found,) = finished(sought, run(sought, up_to(37))).searches
    assert (found.at_least, found.confirmed) == (False, True)
    assert "0 of 12 requests were good" in found.message and "TTFT was over its limit of 200 ms" in found.message


def test_an_answer_with_nothing_tried_above_it_is_only_a_lower_bound():
    sought = benchmark()
    made = [measurement(steady(), 1000, rate=rate) for rate in range(1, 13)]
    made = [each.replace(point=each.point.replace(step=step)) for step, each in enumerate(made, 1)]
    (found,) = finished(sought, made).searches
    assert (found.outcome, found.at_least) == ("Found", True)
    assert f"is at least {found.load:g}." in found.message


def void_above(ceiling):
    return lambda whole: (
        whole.replace(client=ClientHealth(clock_step_us=10**6)) if whole.point.rate > ceiling else whole
    )


def test_a_load_that_the_load_generator_spoiled_is_no_miss_of_the_server():
    sought = benchmark()
    (found,) = finished(sought, run(sought, up_to(20), void_above(20))).searches
    assert (found.outcome, found.at_least, 18 < found.load <= 20) == ("Found", True, True)
    assert "at least" in found.message and "are void (ClockStepped)" in found.message
    assert "miss" not in found.message


def test_a_search_with_only_void_loads_is_inconclusive():
    sought = benchmark()
    (found,) = finished(sought, run(sought, up_to(20), void_above(0))).searches
    assert (found.outcome, found.load, "miss" in found.message) == ("Inconclusive", None, False)


@pytest.mark.parametrize("seed", range(12))
def test_the_sentence_accounts_for_every_row_that_seems_to_contradict_it(seed):
    draw, sought = random.Random(seed), benchmark()
    status = finished(sought, run(sought, lambda point: steady(100 if point.rate * draw.gauss(1, 0.25) < 30 else 300)))
    (found,) = status.searches
    numbers = {float(each) for each in re.findall(r"[0-9]+(?:\.[0-9]+)?", found.message)}
    odd = {each.rate for each in status.results if each.goodput.slo_met != (each.rate <= found.load)}
    assert odd <= numbers
    has_near_miss = any(not each.goodput.slo_met and 1 < each.rate / found.load <= 1.05**2 for each in status.results)
    assert ("at least" in found.message) == found.at_least
    assert not (found.at_least and has_near_miss)


def test_the_path_is_the_same_from_sampled_rows_in_any_order():
    def engine(point):  # one miss too many, which a sample is likely to lose
        return steady(count=198) + steady(300, count=2 if point.rate <= 37 else 3)

    sought = benchmark()
    whole, sampled = run(sought, engine), run(sought, engine, lambda each: decode(encode(fit_rows(each, 300))))
    assert all(each.rows_sampled for each in sampled)
    assert [each.point for each in sampled] == [each.point for each in whole]
    for count in range(1, len(sampled)):
        assert next_point(sought, random.Random(count).sample(sampled[:count], count)) == whole[count].point
    assert finished(sought, sampled[::-1]).searches == finished(sought, whole).searches
    assert 35 < finished(sought, sampled).summary.rate <= 37


def test_probes_are_listed_apart_and_never_pooled_with_a_full_point():
    sought = benchmark({"over": "concurrency"})
    made = run(sought, up_to(5))
    status, probes = finished(sought, made), [each.point for each in made if each.point.probe]
    assert 5 in {each.concurrency for each in probes}
    assert [(each.load, each.slo_met) for each in status.searches[0].probes] == [
        (each.concurrency, each.concurrency <= 5) for each in probes
    ]
    assert sum(each.repeats for each in status.results) == len(made) - len(probes)
    assert len({(each.point.load, each.point.repeat) for each in made}) == len(made)
    unfinished = score_status(STARTED, sought, made[: len(probes)])
    assert (unfinished.results, unfinished.summary, unfinished.capacity) == ([], None, [])


def test_a_queue_that_no_probe_shows_is_found_by_the_full_points():
    def engine(point):
        return queueing(0 if point.probe and point.rate < 60 else point.rate / 37 - 1, 24)

    sought = benchmark(slo={"e2e": "1h"})
    assert 37 / 1.1 <= finished(sought, run(sought, engine, duration_ms=10_000)).searches[0].load <= 37 * 1.02


def test_a_probe_that_is_shorter_than_its_requests_has_no_verdict_and_ends_the_probing():
    sought = benchmark(slo={"e2e": "1m"})
    first = measurement([reply(0, [50, 9000])], 3000, rate=1).replace(point=next_point(sought, []))
    assert score_status(STARTED, sought, [first]).searches[0].probes[0].slo_met is None
    assert next_point(sought, [first]).probe is None


def test_start_and_give_up_below_start_no_run_and_an_edit_changes_no_search():
    hinted, plain = benchmark({"start": 30, "giveUpBelow": 2}), benchmark()
    assert (spec_hash(hinted), measured_settings(hinted)) == (spec_hash(plain), measured_settings(plain))
    made = [decode(encode(each)) for each in run(hinted, up_to(37))]
    assert made[0].point.rate == pytest.approx(30, rel=0.1)
    assert next_point(plain, made[:2]).hints.start == 30
    assert finished(benchmark({"giveUpBelow": 150}), made).searches == finished(hinted, made).searches


def test_a_search_that_gave_up_has_bounds_but_no_answer_for_a_capacity_or_a_gate():
    sought, whole = benchmark({"giveUpBelow": 100}, SLO | {"rate": 100}), benchmark()
    made, all_made = run(sought, up_to(37)), run(whole, up_to(37))
    status = finished(sought, made)
    (found,) = status.searches
    assert (found.outcome, found.load, status.capacity, status.holds("Valid")) == ("GaveUp", None, [], True)
    assert 37 < found.lowest_missed <= 100 and len(made) < len(all_made) / 2
    assert "gave up, as its answer is clearly below search.giveUpBelow, which was 100" in status.message
    sides = Reference(status=status), Reference(status=finished(whole, all_made))
    assert {judge_against(*pair, Baseline()).status for pair in (sides, sides[::-1])} == {"Unknown"}


def test_a_search_that_an_older_load_generator_began_stays_a_bisection():
    sought, first = benchmark(), next_point(benchmark(), [])
    assert first.replace(hints=None, probe=None) == first
    made = run(sought, up_to(37), lambda each: each.replace(point=each.point.replace(hints=None, probe=None)))
    status = finished(sought, made)
    assert (status.searches[0].probes, 37 / 1.05 <= status.searches[0].load <= 37) == (None, True)
    assert next_point(sought, made[:3]).hints is None and next_point(sought, made) is None


def test_pods_add_up_their_counts():
    slo = benchmark().slo
    parts = [add_tally(measurement(part, 10_000, rate=24), slo) for part in (queueing(0.1), queueing(0.1), [])]
    merged = merge([parts[0].replace(cut_short=True), *parts[1:]])
    assert (merged.tallies[slo.limits].good, merged.cut_short) == (2 * 19, True)
    assert merged.totals.waits == [tuple(2 * total for total in part) for part in parts[0].totals.waits] != []


def test_a_search_is_one_turn_among_sweeps_and_repeats_only_its_answer():
    mixed = spec(scenarios=[scenario("a", rate=[1]), scenario(search={}), scenario("z", rate=[1])], slo=SLO, repeats=3)
    made = run(mixed, up_to(37))
    names = [each.point.scenario for each in made]
    assert names == ["a", *["chat"] * (len(names) - 6), "z", "a", "z", "a", "z"]
    assert (max_measurements(mixed), max_measurements(mixed, made)) == (6 + 16 + 5, len(made))
    assert min_seconds(mixed) == 9 * 30 + 7 * 7.5  # a search may shorten all but one warm-up
    assert find_best_point(finished(mixed, made).results, "chat").repeats >= 3
    status = score_status(STARTED, mixed, made[:3])
    assert status.searches[0].message == "The search of chat has not ended: it has probed 10.6 and 44.7."
    assert (status.progress, status.searches[0].load) == ("3/27", None)


def test_only_what_a_search_looks_for_starts_another_run():
    def hashed(**slo):
        return spec_hash(parse_spec(searching(slo=slo)))

    assert hashed(ttft="200ms") == hashed(ttft="0.2s", rate=40, attainment=0.99) == "97c8bf35278cbb89"
    assert len({hashed(**SLO), hashed(ttft="201ms"), hashed(**SLO, tpot="1s"), hashed(**SLO, attainment=0.9)}) == 4
    assert spec_hash(parse_spec(simulated(slo=SLO))) == spec_hash(parse_spec(simulated())) == "16fe5ccf1b4cbe27"


def test_a_search_stops_below_the_rate_at_which_a_queue_builds():
    sought = benchmark(slo={"e2e": "1h"})
    status = finished(sought, run(sought, lambda point: queueing(point.rate / 37 - 1, 24), duration_ms=10_000))
    assert status.searches[0].load == pytest.approx(37, rel=0.05)


def test_a_growing_queue_meets_no_slo_and_sizes_nothing():
    plain = spec(scenarios=[scenario(rate=[12], duration="10s")], slo={"e2e": "1h", "rate": 40})
    status = finished(plain, [measurement(queueing(0.1), 10_000, rate=12)])
    (result,) = status.results
    assert (reasons(result), result.goodput.attainment, result.goodput.slo_met) == (["QueueGrowing"], 1, False)
    assert "rose steadily from 92 ms to 1,008 ms" in result.warnings[0].message
    assert "chat at rate 12: The wait for the first token rose steadily" in status.condition("SLOMet").message
    assert (status.holds("Valid"), status.capacity) == (True, [])


@pytest.mark.parametrize(
    "ttft_ms",
    [
        lambda second: 50 + 10 * second,  # too slow a rise
        lambda second: 50 + 5000 * (second > 9),  # one stall
        lambda second: 50 + 200 * min(second, 5),  # a batch that fills
        lambda second: 3000 - 200 * second,
        lambda second: random.Random(second).uniform(50, 5000),
    ],
)
def test_other_changes_in_latency_are_no_growing_queue(ttft_ms):
    replies = [reply(index * 100, [ttft_ms(index / 10)]) for index in range(100)]
    assert "QueueGrowing" not in reasons(result_of(measurement(replies, 10_000, rate=10)))


def test_a_queue_in_the_client_or_in_a_set_number_of_requests_counts_too():
    replies = [reply(index * 150, queue_ns=index * 50_000_000) for index in range(100)]
    assert "QueueGrowing" in reasons(result_of(measurement(replies, rate=10)))


def test_a_point_that_was_cut_short_never_passes_and_is_not_blamed_on_errors():
    replies = steady() + [failure(error="NeverSent")] * 99
    cut = measurement(replies, 1000, rate=5, stopped_early=True).replace(cut_short=True)
    result = result_of(cut, slo={"ttft": "1s", "attainment": 0.01})
    assert (reasons(result), result.goodput.slo_met) == (["CutShort"], False)


@pytest.mark.parametrize(
    ("load", "duration_ms", "demand", "per_replica", "replicas"),
    [
        ({"rate": [0.7], "duration": "1s"}, 1000, 2.1, 0.7, 3),
        ({"rate": [0.7], "duration": "1s"}, 1000, 2.11, 0.7, 4),
        ({"concurrency": [1], "requests": 10}, None, 25, 10, 3),
        ({"rate": [50], "requests": 10}, None, 1, 10, 1),
    ],
)
def test_capacity_rests_on_what_was_served(load, duration_ms, demand, per_replica, replicas):
    replies = [reply(index * 100, [100]) for index in range(10)]
    plain = spec(scenarios=[scenario(**load)], slo=SLO | {"rate": demand})
    (need,) = finished(plain, [measurement(replies, duration_ms, rate=load.get("rate", [None])[0])]).capacity
    assert need.lower_bound == ("concurrency" in load)
    assert (need.rate_per_replica, need.replicas, need.gpus, need.cost_per_hour) == (per_replica, replicas, None, None)
