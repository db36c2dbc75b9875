"""Studies in which the best figure is no reason to deploy, or is less sure than its noise suggests."""

from dataclasses import replace

import pytest

from inferbench_cli.export.choice import choose_cell
from inferbench_core.status.results import SearchResult
from support.pipeline import failure
from support.reports import concerns_of, decision_of, entry, facts_of, offer, point, repeated, rows_of, study
from support.specs import scenario


def steady(count, **fields):
    return repeated(count - 1, count, count + 1, **fields)


def with_limit(count):
    """The next client already misses the SLO, so nothing more is to be had."""
    return [*steady(count), *steady(9, ttft_ms=900, concurrency=2)]


def at_rates(name, met, missed=(), load=None, **fields):
    ttfts = dict.fromkeys(met, 100) | dict.fromkeys(missed, 900)
    measured = [each for rate, ttft_ms in ttfts.items() for each in steady(10 * rate, rate=rate, ttft_ms=ttft_ms)]
    sweep = scenario("chat", 10, 5, rate=list(ttfts), duration="10s", **load or {})
    return offer(name, *measured, scenarios=[sweep], **fields)


def with_condition(made, *kinds):
    conditions = [
        each.replace(status="False", message="It is slower.") if each.type in kinds else each
        for each in made.status.conditions
    ]
    return replace(made, status=made.status.replace(conditions=conditions))


def test_a_winner_that_misses_the_slo_in_a_scenario_of_its_own_is_not_recommended():
    cells = (
        offer("a", *steady(200), *steady(50, name="hard", ttft_ms=900)),
        offer("b", *steady(150), *steady(50, name="hard")),
        offer("c", *steady(100)),
    )
    decision = decision_of(*cells)
    assert decision.headline == "a has the most capacity per GPU within the SLO in chat, but it misses the SLO in hard."
    assert (decision.tone, decision.confidence) == ("open", "Not sure, as it misses the SLO elsewhere")
    assert "This cell misses the SLO in hard" in choose_cell(study(*cells)).reasons[-1]


def test_the_best_for_a_model_says_where_it_misses_the_slo():
    def cell(model, engine, *measured):
        return offer({"model": model, "engine": engine}, *measured, model={"name": model})

    cells = [cell("x", "a", point(200), point(name="hard", ttft_ms=900)), cell("y", "a", point(150))]
    decision = decision_of(*cells, cell("x", "b", point()), cell("y", "b", point()))
    assert decision.headline.endswith("for both models. Some of the best miss the SLO in hard.")
    assert [row[-1] for row in rows_of(decision)] == ["hard", "-"]


def test_a_scenario_that_did_not_count_still_has_its_size():
    cells = offer("a", point(400), point(20, name="hard"), demand=20), offer("b", point(50), demand=20)
    assert concerns_of(*cells)["The size does not cover hard"] == "a needs roughly 10 replicas for that."
    assert choose_cell(study(*cells)).need.replicas == 10


@pytest.mark.parametrize(
    ("cheap", "dear", "step"),
    [
        (([10], []), ([10], []), "Add higher loads"),  # Both idle, and the dear one may serve ten times as much.
        (([10], [11]), ([10], [40]), "Add loads between"),
        (([10], [11]), ([10], [19]), None),  # Even at 19, twice the price is dearer.
    ],
)
def test_a_rival_whose_limit_was_not_found_is_not_beaten(cheap, dear, step):
    decision = decision_of(at_rates("cheap", *cheap, price=1), at_rates("dear", *dear, price=2))
    assert decision.headline.startswith("cheap has" if step else "Deploy cheap:")
    assert decision.confidence.startswith("Not sure, as a rival's limit" if step else "Sure")
    assert decision.next_steps[0].startswith(step or "To learn how many")


@pytest.mark.parametrize(("price", "opening"), [(1, "a has"), (9, "Deploy a:")])
def test_a_cheap_rival_that_was_only_overloaded_is_not_beaten(price, opening):
    cells = at_rates("a", [20], [21], price=4), at_rates("b", [10], [11], price=4), at_rates("c", [], [10], price=price)
    assert decision_of(*cells).headline.startswith(opening)


def test_a_larger_rival_with_as_many_clients_was_not_tried_as_hard():
    decision = decision_of(offer("small", *steady(100)), offer("large", *steady(150), gpu={"count": 4}))
    assert decision.confidence == "Not sure, as a rival's limit was not found"


def test_the_limit_does_not_matter_if_one_replica_serves_the_demand():
    decision = decision_of(*(at_rates(name, [10], price=price, demand=10) for name, price in [("a", 2), ("b", 3)]))
    assert (decision.tone, decision.headline) == ("go", "Deploy a: it has the lowest monthly cost within the SLO.")
    assert facts_of(decision)["Cost a month"][0] == "1,460 USD"


def test_a_winner_with_nothing_to_spare_may_need_another_replica():
    cells = offer("a", *with_limit(100), price=2, demand=10), offer("b", *with_limit(130), price=3, demand=10)
    assert decision_of(*cells).headline == "No winner yet: a and b are too close to call."  # Two of a cost 4.


def test_a_rival_that_nearly_needs_half_as_many_is_close_although_it_comes_last():
    offers = [("a", 200, 10), ("b", 200, 11), ("c", 99, 6)]
    cells = [offer(name, *with_limit(count), price=price, demand=10) for name, count, price in offers]
    assert decision_of(*cells).headline == "No winner yet: a and c are too close to call."


@pytest.mark.parametrize(
    "unfit", [point(ttft_ms=900), point().replace(simulated=True), point(9, more=[failure()] * 99)]
)
def test_a_set_up_that_cannot_win_needs_no_price(unfit):
    cells = offer("dear", point(200), price=9), offer("cheap", point(), price=1), offer("unpriced", unfit)
    assert decision_of(*cells).chosen.label == choose_cell(study(*cells)).entry.name == "cheap"
    assert "Costs were not compared" not in concerns_of(*cells)


@pytest.mark.parametrize(
    ("first", "second", "text"),
    [
        (lambda: offer("a", *with_limit(200), gpu={"model": "H100"}), {"gpu": {"model": "L4"}}, "the dearest may lead"),
        (lambda: entry("a", *with_limit(200), slo={"ttft": "200ms"}), {}, "No GPU is known for a"),
        (lambda: at_rates("a", [20], [21]), {}, "Requests arrived differently"),
    ],
)
def test_unlike_hardware_or_arrivals_recommend_nothing(first, second, text):
    decision = decision_of(first(), offer("b", *with_limit(100), **second))
    assert decision.tone == "open" and decision.headline.startswith("a has")
    assert text in decision.concerns[0].text


def test_endpoints_are_sized_by_their_pods():
    def endpoint(name, count, pods):
        made = entry(name, *with_limit(count), slo={"ttft": "200ms", "rate": 15})
        capacity = [each.replace(pods=each.replicas * pods) for each in made.status.capacity]
        return replace(made, status=made.status.replace(capacity=capacity))

    decision = decision_of(endpoint("many", 200, pods=8), endpoint("few", 100, pods=1))
    assert [row[:2] for row in rows_of(decision)] == [["few", "at least 2 pods"], ["many", "at least 8 pods"]]


def test_replicas_without_gpus_are_compared_one_by_one():
    cells = [
        offer(name, *with_limit(count), gpu=None, engine={"type": "llama-cpp", "replicas": replicas})
        for name, count, replicas in [("four", 300, 4), ("one", 100, 1)]
    ]
    assert decision_of(*cells).headline == "Deploy one: it has the most capacity per replica within the SLO."


def test_a_set_up_that_ties_is_not_recommended_if_it_failed_its_gate():
    failed = with_condition(offer({"seed": "2"}, *steady(499)), "Ready")
    decision = decision_of(offer({"seed": "1"}, *steady(500)), failed)
    assert decision.tone == "open" and not decision.headline.startswith("Deploy")
    assert decision.concerns[0] == ("seed=2 failed a required check", "It is slower.", True)


def test_a_regression_is_named_although_nothing_requires_the_check():
    decision = decision_of(with_condition(offer("a", *steady(100), baseline={}, require=["Valid"]), "NoRegression"))
    assert decision.tone == "open" and decision.concerns[0] == ("A regression", "It is slower.", True)


def test_quantizing_in_the_engine_changes_the_weights_too():
    cells = offer("a", point(200), engine={"quantization": "fp8"}), offer("b", point())
    assert "The weights differ" in concerns_of(*cells)


def test_one_winner_and_one_open_case_do_not_show_that_the_model_matters():
    counts = {("x", "a"): [199, 201], ("x", "b"): [99, 101], ("y", "a"): [60, 103], ("y", "b"): [25, 43]}
    cells = [
        offer({"model": model, "engine": engine}, *repeated(*some), model={"name": model})
        for (model, engine), some in counts.items()
    ]
    assert decision_of(*cells).headline == "a has the most capacity per GPU within the SLO for 1 of 2 models."


@pytest.mark.parametrize(
    ("found", "size", "confidence"),
    [
        ({}, "4 replicas", "Fairly sure, as a search found the load to within"),
        ({"at_least": True}, "at most 4 replicas", "Fairly sure, as a search confirmed this load, though the limit"),
        ({"confirmed": False}, "4 replicas", "Not sure, as no second measurement supports it"),
    ],
)
def test_a_search_is_as_sure_as_its_own_outcome(found, size, confidence):
    made = at_rates("a", [10], demand=35)  # The miss above the answer was a probe, which has no result.
    search = SearchResult(scenario="chat", over="rate", outcome="Found", load=10, objective="", message="", **found)
    results = [each.replace(search_answer=True) for each in made.status.results]
    spec = offer("a", demand=35, scenarios=[scenario("chat", 10, 5, search={"over": "rate"}, duration="10s")]).spec
    decision = decision_of(replace(made, spec=spec, status=made.status.replace(results=results, searches=[search])))
    assert facts_of(decision)["How many"][0] == size and decision.confidence.startswith(confidence)


def test_failed_requests_are_not_blamed_on_a_slow_gpu():
    (step,) = decision_of(offer("a", point(more=[failure()] * 3))).next_steps
    assert step.startswith("Remove the cause of the failed requests")


def test_a_common_word_gets_its_axis():
    cells = [offer({"cache": name}, point(count)) for name, count in [("disk", 200), ("plain", 100)]]
    assert decision_of(*cells).headline.startswith("Deploy cache=disk:")
