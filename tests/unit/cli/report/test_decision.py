"""The decision that a report opens with: what to deploy, how many, how sure that is, or why there is no answer."""

from dataclasses import replace

import pytest

from inferbench_cli.export.choice import choose_cell
from inferbench_cli.report import terminal
from inferbench_cli.report.outline import describe_scope
from inferbench_cli.report.setups import make_setups
from inferbench_core.measurement.client_health import ClientHealth
from inferbench_core.status.benchmark_status import Failure, Status
from inferbench_core.status.figures import COST, GOOD_COST
from support.pipeline import failure
from support.reports import concerns_of, decision_of, entry, facts_of, offer, point, repeated, rows_of, study

OUT_OF_MEMORY = Failure(reason="OutOfMemory", message="It does not fit.", hint="Raise gpu.count.")
CLOCK_STEPPED = ClientHealth(clock_step_us=10**6)


def test_a_winner_has_its_size_its_monthly_cost_its_lead_and_its_confidence():
    missed = repeated(9, 9, 9, ttft_ms=900, concurrency=2)
    decision = decision_of(
        offer("dear", *repeated(199, 200, 201), *missed, price=6, demand=35),
        offer("fair", *repeated(99, 100, 101), *missed, price=1.8, demand=35),
        offer("slow", point(900, 300), price=0.1, demand=35),
    )
    assert decision.headline == "Deploy fair: it has the lowest monthly cost within the SLO."
    assert facts_of(decision) == {
        "How many": ("at least 4 replicas", "4 GPUs for 35 requests/s, with 14% to spare"),
        "Cost a month": ("at least 5,256 USD", "for all 730 hours"),  # 4 x 1.8 x 730
        "Cost of 1M output tokens": ("10.0 USD", "at 1 request at a time"),
        "Lead": ("40% cheaper", "than dear"),  # 7.2 against 2 x 6
    }
    assert decision.confidence == "Sure, as the lead is larger than the noise between repeats"
    assert decision.shortlist.note == "Not ranked: slow (missed the SLO)."
    assert "The SLO is that 99% of requests get the first token in 200 ms." in decision.basis
    assert "over: rate" in decision.next_steps[0]


def test_a_simulated_claim_has_its_basis_and_its_prices_beside_it():
    cells = [offer(name, point().replace(simulated=True), price=price) for name, price in [("a", 3), ("b", 6)]]
    decision = decision_of(*cells)
    assert (decision.tone, decision.headline) == (
        "open",
        "In simulation, a has the lowest cost per token within the SLO.",
    )
    assert decision.confidence == "Not sure, as this is a simulation"
    assert "simulated once" in decision.basis and "the manifest's own prices of 3 to 6 USD a GPU-hour" in decision.basis


@pytest.mark.parametrize(
    ("first", "second", "tone", "headline", "confidence", "step"),
    [
        ([150], [100], "open", "Deploy a: it has", "Not confirmed by repeats", "Set repeats to 3"),
        ([103], [100], "open", "Deploy a or b: they tie", "Not confirmed by repeats", "Set repeats to 3"),
        ([109, 110, 111], [99, 100, 101], "go", "Deploy a: it has", "Sure, as the lead", "To learn how many"),
        ([500, 501, 502], [499, 500, 501], "go", "Deploy a or b: they tie", "Sure, as the tie", "To learn how many"),
        ([60, 103], [25, 43], "open", "No winner yet: a and b are too close", "Not sure, as noise", "Set repeats to 4"),
    ],
)
def test_the_noise_decides_how_sure_it_is(first, second, tone, headline, confidence, step):
    decision = decision_of(offer("a", *repeated(*first)), offer("b", *repeated(*second)))
    assert decision.tone == tone and decision.headline.startswith(headline)
    assert decision.confidence.startswith(confidence) and decision.next_steps[0].startswith(step)


def test_the_interval_of_a_lead_counts_the_noise_of_both_sides():
    # The rival's mean of 100 is known to 4.3 x 10 / sqrt(3) = 24.8, so the ratio is 1,000 / 124.8 to 1,000 / 75.2.
    decision = decision_of(offer("a", *repeated(1000, 1000, 1000)), offer("b", *repeated(90, 100, 110)))
    assert facts_of(decision)["Lead"] == ("900% more capacity", "than b; 95% interval 701% to 1,231%")


def test_a_noisy_one_behind_a_beaten_one_shares_no_lead():
    rounds = {"a": [199, 200, 201], "b": [149, 150, 151], "noisy": [20, 140, 260]}
    assert decision_of(*(offer(name, *repeated(*each)) for name, each in rounds.items())).headline.startswith(
        "Deploy a:"
    )


def test_set_ups_that_tie_each_have_their_own_load():
    large = offer("large", point(100, concurrency=32), point(200, concurrency=64), price=6)
    small = offer("small", point(99, concurrency=32), point(200, 900, concurrency=64), price=3)
    decision = decision_of(large, small)
    assert rows_of(decision) == [
        ["large", "16.7 USD", "64 requests at a time", "-"],
        ["small", "16.8 USD", "32 requests at a time", "tie"],
    ]
    assert "64" not in decision.headline


def test_many_that_tie_are_named_by_what_they_share():
    cells = [
        entry(
            {"engine": engine, "batch": batch, "seed": seed}, point(200 if engine == "fast" and batch != "8" else 100)
        )
        for engine in ("fast", "slow")
        for batch in ("8", "16", "32")
        for seed in "12"
    ]
    assert decision_of(*cells).headline.startswith("Deploy any of the 4 set-ups with fast / batch=16 or 32: they tie")


@pytest.mark.parametrize(("demand", "winner"), [(None, "large"), (5, "small"), (400, "large")])
def test_export_takes_the_same_set_up_and_a_small_demand_takes_the_smallest_bill(demand, winner):
    cells = offer("large", point(400), price=3, demand=demand), offer("small", point(100), price=1, demand=demand)
    assert decision_of(*cells).chosen.label == choose_cell(study(*cells)).entry.name == winner


def test_a_bill_that_rests_on_a_rounding_is_too_close_to_call():
    cells = offer("a", point(100), price=1, demand=20), offer("b", point(99), price=1, demand=20)
    assert decision_of(*cells).headline == "No winner yet: a and b are too close to call."
    assert [row[1] for row in rows_of(decision_of(*cells))] == ["roughly 2 replicas", "roughly 3 replicas"]


@pytest.mark.parametrize(
    ("price", "named"),
    [({}, "no price for a and USD for b"), ({"price": 1, "currency": "INR"}, "INR for a and USD for b")],
)
def test_costs_that_cannot_be_compared_are_named_and_nothing_is_cheapest(price, named):
    cells = offer("a", point(200), **price), offer("b", point(), price=1)
    assert decision_of(*cells).headline == "Deploy a: it has the most capacity per GPU within the SLO."
    assert named in concerns_of(*cells)["Costs were not compared"]
    assert choose_cell(study(*cells)).entry.name == "a"


def test_more_gpus_do_not_win_and_unpriced_cards_are_pointed_out():
    cells = offer("big", point(120), gpu={"model": "H100", "count": 8}), offer("a", point(), gpu={"model": "A30"})
    assert decision_of(*cells).chosen.label == "a" and "No prices" in concerns_of(*cells)


def test_the_cost_of_tokens_says_which_tokens():
    (result,) = offer("a", point(), price=1).status.results
    assert [each.unit_of(result) for each in (COST, GOOD_COST)] == ["USD/1M output tokens", "USD/1M good output tokens"]


def of_models(counts):
    return [
        offer({"model": model, "engine": engine}, point(count), model={"name": f"org/{model}{suffix}"})
        for model, own in counts.items()
        for (engine, suffix), count in zip([("a", ""), ("b", "-AWQ")], own, strict=True)
    ]


def test_each_model_has_its_own_answer_and_a_quantized_copy_is_the_same_model():
    decision = decision_of(*of_models({"large": [150, 100], "small": [900, 600]}))
    assert decision.headline == "a has the most capacity per GPU within the SLO for both models."
    lead = "50% more capacity than b"
    assert rows_of(decision) == [["small", "a", "90.0", lead], ["large", "a", "15.0", lead]]
    assert "The weights differ" in [each.subject for each in decision.concerns]
    split = decision_of(*of_models({"large": [100, 150], "small": [900, 600]}))
    assert (split.headline, split.chosen) == ("The best set-up depends on the model.", None)


def test_models_are_rivals_if_nothing_else_varies_but_none_is_recommended():
    cells = [offer({"model": name}, point(count), model={"name": name}) for name, count in [("x", 200), ("y", 100)]]
    assert decision_of(*cells).headline == "x has the most capacity per GPU within the SLO."
    assert "The models differ" in concerns_of(*cells)


@pytest.mark.parametrize("other", [{"output_tokens": 9}, {"slo": {"ttft": "1s"}}])
def test_another_traffic_or_slo_is_no_rival(other):
    decision = decision_of(offer("a", point()), offer("b", point(200), **other))
    assert decision.headline.startswith("No winner: the 2 set-ups differ in their traffic or their SLO")


def test_no_set_up_wins_by_leaving_out_a_hard_scenario():
    cells = offer("all", point(120), point(10, name="hard")), offer("easy", point(100))
    chosen = choose_cell(study(*cells))
    assert decision_of(*cells).chosen.label == chosen.entry.name == "all"
    assert concerns_of(*cells)["Some scenarios were not compared"] == "Only chat counted, as not every set-up ran hard."
    assert "Not every cell ran hard" in chosen.reasons[-1]


def test_the_best_on_average_says_where_it_loses():
    cells = offer("a", point(400), point(100, name="rag")), offer("b", point(100), point(200, name="rag"))
    assert rows_of(decision_of(*cells))[0] == ["a", "20.0", "40.0", "10.0", "-"]
    assert (
        concerns_of(*cells)["It is not the best in every scenario"] == "It is beaten by b in rag (100% more capacity)."
    )


def test_a_rival_that_ran_only_lighter_loads_leaves_the_answer_unsure():
    decision = decision_of(offer("a", point(), point(900, concurrency=16)), offer("b", point(110)))
    assert (
        not decision.headline.startswith("Deploy")
        and decision.confidence == "Not sure, as a rival's limit was not found"
    )


def test_settings_without_effect_decide_nothing():
    unused = {"unused_fields": ["spec.engine.maxSequences"]}
    cells = [
        offer({"seats": str(seats)}, point(count), engine={"maxSequences": seats}, environment=unused)
        for seats, count in [(8, 150), (16, 100)]
    ]
    assert decision_of(*cells).headline == "No winner yet: this run cannot tell seats=8 and seats=16 apart."
    assert "engine.maxSequences" in concerns_of(*cells)["The choice of seats was not tested"]


@pytest.mark.parametrize(
    "best",
    [point(900).replace(client=CLOCK_STEPPED), point(900, more=[failure()] * 900), point(900).replace(simulated=True)],
)
def test_an_invalid_or_simulated_result_never_wins_and_is_named(best):
    decision = decision_of(offer("a", point()), offer("b", point(50)), offer("bad", best))
    assert decision.chosen.label == "a" and "bad" in decision.concerns[0].text and "bad" in decision.shortlist.note


def test_failures_are_in_the_headline_and_each_cause_has_its_remedy():
    foreseen = Failure(reason="UnsupportedGpu", message="Foreseen in a rehearsal: it needs 7.5. Change gpu.model.")
    failed = [offer(f"f{number}", failure=each) for number, each in enumerate([OUT_OF_MEMORY, foreseen, foreseen])]
    decision = decision_of(offer("a", point()), offer("b", point(50)), *failed)
    assert decision.headline.endswith("within the SLO. 3 of 5 set-ups failed.")
    assert decision.concerns == [
        ("2 set-ups failed: UnsupportedGpu", "Change gpu.model.", True),
        ("f0 failed: OutOfMemory", "Raise gpu.count.", True),
    ]


def ended(reason):
    return Failure(reason=reason, message="It ended.")


def unstarted(name):
    return replace(offer(name), status=Status())


@pytest.mark.parametrize(
    ("cells", "tone", "headline"),
    [
        (lambda: [offer("a", failure=OUT_OF_MEMORY)], "stop", "No answer: the run failed."),
        (lambda: [offer("a", failure=ended("Interrupted"))], "stop", "No answer: the run was interrupted."),
        (lambda: [offer("a", failure=ended("BudgetSpent"))], "stop", "No answer: the budget ran out."),
        (lambda: [offer(name, failure=OUT_OF_MEMORY) for name in "ab"], "stop", "No answer: both set-ups failed."),
        (lambda: [offer("a", point(9, more=[failure()] * 99))], "stop", "No answer: the run is not valid."),
        (lambda: [unstarted("a")], "open", "No answer yet: the run has not finished."),
        (list, "open", "No answer yet: the run has not finished."),
        (lambda: [offer("a", point(ttft_ms=300))], "stop", "Do not deploy yet: it misses the SLO at every load tried."),
        (
            lambda: [offer(name, point(ttft_ms=300)) for name in "ab"],
            "stop",
            "Do not deploy yet: no set-up meets the SLO.",
        ),
    ],
)
def test_without_an_answer_it_says_why_and_what_to_do(cells, tone, headline):
    decision = decision_of(*cells())
    assert (decision.tone, decision.headline, decision.facts, decision.chosen) == (tone, headline, [], None)
    assert decision.next_steps


def test_the_closest_miss_is_named():
    cells = offer("far", point(ttft_ms=300)), offer("near", point(ttft_ms=[100] * 97 + [300] * 3, concurrency=4))
    assert concerns_of(*cells) == {
        "The closest is near at 4 requests at a time": "97 of 100 requests were good, and the SLO asks for 99%."
    }


def test_a_search_without_an_answer_is_no_miss():
    search = offer("a", scenarios=[{"name": "chat", "load": {"search": {"over": "concurrency"}, "duration": "10s"}}])
    made = replace(search, status=offer("a", point()).status)
    assert decision_of(made).headline.startswith("No answer yet: some loads met the SLO, but no search confirmed")


def test_an_unfinished_study_recommends_nothing_yet():
    decision = decision_of(offer("a", point()), offer("b", point(50)), unstarted("c"))
    assert decision.headline == "a has the most capacity per GPU within the SLO. 1 of 3 set-ups has not finished."
    assert decision.confidence.startswith("Not final")


def test_a_set_up_that_failed_its_gate_is_not_recommended_although_it_has_a_result():
    made = offer("a", point(), require=["NoRegression"], baseline={"from": "lastPassed"})
    conditions = [
        each.replace(status="False", message="It is slower.") if each.type in ("Ready", "NoRegression") else each
        for each in made.status.conditions
    ]
    decision = decision_of(replace(made, status=made.status.replace(conditions=conditions)))
    assert (decision.tone, decision.headline) == ("stop", "Do not deploy yet: the required check NoRegression failed.")
    assert decision.concerns[0].text == "It is slower."


def test_an_endpoint_without_an_slo_gives_what_a_user_sees_and_how_to_size_it():
    decision = decision_of(entry("a", point(), point(300, 150, concurrency=4)))
    assert decision.headline == "test-model gives 150 output tokens/s at 4 requests at a time."
    assert [each.value for each in decision.facts] == ["150", "150 ms", "50.0 tokens/s"]
    assert "--slo ttft=500ms,rate=50" in decision.next_steps[1]


def test_a_lone_set_up_is_sized_for_its_heaviest_scenario():
    decision = decision_of(offer("a", point(), point(50, name="rag"), demand=20))
    assert decision.headline == "Deploy roughly 4 replicas to serve 20 requests/s within the SLO."
    assert [row[:2] for row in rows_of(decision)] == [["chat", "roughly 2 replicas"], ["rag", "roughly 4 replicas"]]


def test_the_terminal_ends_with_the_decision_and_the_scope_is_in_plain_words():
    made = study(*(offer({"gpu": name}, point(count)) for name, count in [("a", 150), ("b", 100)]))
    last = terminal.render(made, 80).rpartition("=" * 80 + "\n")[2].splitlines()
    assert last[0].startswith("Deploy a:") and len(last) < 24 and max(map(len, last)) <= 80
    assert describe_scope(make_setups(made)) == "2 set-ups that differ in gpu, with 2 points and 250 requests in all."
