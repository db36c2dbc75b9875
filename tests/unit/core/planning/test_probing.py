"""The choice of loads and of probes, on the models of `benchmarks/searching.py`."""

import math
import runpy
from statistics import fmean
from types import SimpleNamespace

import pytest

from inferbench_core.measurement.records import Point
from inferbench_core.planning.probes import choose_length, shorten_scenario
from inferbench_core.planning.probing import MAX_PROBES, next_step
from inferbench_core.spec.load_spec import Search, search_budget
from support.pipeline import spec
from support.specs import scenario, trace
from support.system import ROOT

models = SimpleNamespace(**runpy.run_path(str(ROOT / "benchmarks/searching.py")))


@pytest.mark.parametrize("over", ["rate", "concurrency"])
def test_most_noisy_searches_are_within_five_percent_in_under_four_full_points(over):
    found = models.trials(over, "proportional", 40)
    assert fmean(each.is_right for each in found) >= 0.85
    assert fmean(each.gpu_seconds for each in found) < 4 * 150


@pytest.mark.parametrize(
    ("search", "repeats"),
    [
        (Search(), 1),
        (Search(), 3),
        (Search(over="concurrency"), 1),
        (Search(over="concurrency", min=3, max=4), 1),
        (Search(over="concurrency", max=16384, precision=0.5), 2),
        (Search(min=0.001, max=100_000, precision=0.2), 1),
        (Search(min=9.87654, max=12.3456, precision=0.01), 1),
        (Search(min=10, max=10.1), 1),
    ],
)
def test_without_noise_the_answer_is_just_below_the_limit(search, repeats):
    for index in range(-1, 10):
        limit = search.min * (search.max / search.min) ** (index / 8)
        found = models.trial(search, limit, models.CURVES["cliff"], lambda: 1 - 1e-12, repeats)
        truth = min(math.floor(limit + 1e-9) if search.over == "concurrency" else limit, search.max) * (index >= 0)
        assert truth / (1 + search.precision) <= found.answer <= truth * (1 + 1e-9), limit
        assert found.measurements < search_budget(search, repeats) + MAX_PROBES


def test_an_early_verdict_that_noise_turned_is_outvoted():
    first = next_step(Search(), 1, {}, [], lambda load, share: None).next_load
    noise = iter([0.96])
    found = models.trial(Search(), first / 1.06, models.CURVES["cliff"], lambda: next(noise, 1))
    assert 0.9 * found.truth < found.answer <= found.truth


@pytest.mark.parametrize("over", ["rate", "concurrency"])
@pytest.mark.parametrize("curve", ["knee", "cliff"])
@pytest.mark.parametrize("start", [1.75, 175, 0.001, 100_000])
def test_a_wrong_guess_still_gives_the_right_answer(over, curve, start):
    assert models.trial(Search(over=over, start=start), 17.5, models.CURVES[curve], lambda: 1).is_right


@pytest.mark.parametrize(("bar", "goes_on"), [(0.5, True), (10, True), (17, True), (30, False), (9999, False)])
def test_it_gives_up_only_when_the_limit_is_clearly_below(bar, goes_on):
    found = models.trial(Search(give_up_below=bar), 17.5, models.CURVES["knee"], lambda: 1)
    assert found.is_right if goes_on else not found.answer and found.gpu_seconds < 2 * 150


@pytest.mark.parametrize(
    ("fields", "load", "share"),
    [
        ({"duration": "2m"}, 10, 0.1),
        ({"duration": "10s"}, 10, 0.2),
        ({"duration": "30s"}, 0.5, None),
        ({"requests": 40}, 10, 0.25),
        ({"workload": trace()}, 10, None),
    ],
)
def test_a_probe_is_long_enough_to_tell_or_is_not_made(fields, load, share):
    (own,) = spec(scenarios=[scenario(search={}, **fields)], slo={"ttft": "1s"}).scenarios
    assert choose_length(own, [], load, 0) == share


def test_a_probe_has_its_share_of_the_warmup_and_of_the_measured_period():
    (own,) = spec(scenarios=[scenario(search={}, duration="2m")], slo={"ttft": "1s"}).scenarios
    load = shorten_scenario(own, Point(scenario="chat", rate=1, repeat=1, probe=0.1)).load
    assert (load.warmup, load.duration) == ("3.000000s", "12.000000s")
