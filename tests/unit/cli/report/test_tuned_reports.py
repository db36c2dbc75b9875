"""How reports show a tuned suite, and what runs spent."""

from dataclasses import replace

import pytest

from inferbench_cli.formats import point_table, spend_table
from inferbench_cli.report import html, markdown, terminal
from inferbench_cli.report.decision import decide
from inferbench_cli.report.scope import find_scope
from inferbench_cli.report.setups import make_setups
from inferbench_cli.report.tables.setup_tables import build_capacity
from inferbench_cli.study import Study
from inferbench_core.status.benchmark_status import Environment, Failure, Spend
from inferbench_core.status.results import Probe, SearchResult
from support.pipeline import NOW
from support.reports import entry, point, study
from support.suites import suite_manifest

PARTS = {"startup_seconds": 180, "warmup_seconds": 30, "measuring_seconds": 120, "other_seconds": 30}
SPEND = Spend(gpu_seconds=360, cost=0.5, currency="EUR", **PARTS)
GAVE_UP = SearchResult(
    scenario="chat",
    over="rate",
    outcome="GaveUp",
    lowest_missed=3,
    probes=[Probe(load=3, seconds=2, slo_met=False)],
    objective="",
    message="",
)


def cell(seats, requests=None, repeat=None, searches=(), **fields):
    values = {"seats": seats} | ({"repeat": repeat} if repeat else {})
    made = entry(values, *([point(requests)] if requests else []), slo={"ttft": "1s"}, **fields)
    status = made.status.replace(run=made.status.run.replace(spend=SPEND), searches=list(searches))
    return replace(made, status=status)


def tuned(best, **changes):
    cells = [
        cell("template", 100, **changes),
        cell("8", 150),
        cell("16", failure=Failure(reason="OutOfMemory", message="No room.")),
        cell("32", searches=[GAVE_UP]),
        cell("template", 101, repeat="1"),
        cell("8", 120, repeat="1"),
    ]
    cells[3] = replace(cells[3], status=cells[3].status.replace(phase="Succeeded", failure=None))
    total = Spend(gpu_seconds=2160, cost=3, currency="EUR", **{name: 6 * each for name, each in PARTS.items()})
    status = {
        "phase": "Succeeded",
        "message": f"Measured 4 trials. {best['message']}",
        "run": {"startedAt": NOW.isoformat(), "spend": total.model_dump()},
        "cells": [
            {"name": each.name, "values": each.values, "phase": each.status.phase, "reason": "Done"} for each in cells
        ],
        "best": best,
    }
    return Study("test", cells, [suite_manifest({"tune": {}, "budget": {"gpuHours": 1}}) | {"status": status}])


CONFIRMED = {"cell": "8", "confirmed": True, "message": "The best is seats=8."}
UNCONFIRMED = {"cell": "template", "confirmed": False, "message": "No gain was found."}


def squeeze(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize("render", [lambda each: terminal.render(each, 200), markdown.render, html.render])
def test_an_unconfirmed_trial_wins_nothing(render):
    text = render(tuned(UNCONFIRMED))
    assert "Keep your current settings: tuning confirmed no gain." in text and "No gain was found." in text
    assert "10.1 requests/s" in text and "No room." in text and "Deploy" not in text


def test_trials_are_listed_in_order_and_the_winner_is_shown_as_it_was_measured_again():
    lines = squeeze(terminal.render(tuned(CONFIRMED), 200))
    first = lines.index("trial seats result") + 1
    assert lines[first : first + 6] == [
        "template - 10 good requests/s",
        "* 2 8 15 good requests/s",
        "3 16 failed: OutOfMemory",
        "4 32 stopped early, below rate 3",
        "template, repeat 1 - 10.1 good requests/s",
        "* 2, repeat 1 8 12 good requests/s",
    ]
    assert "- It serves: 12.0 requests/s (within the SLO)" in lines
    assert "trial 3 0.100 180 30 120 30 0.500" in lines
    assert any(line.startswith("all of") and line.endswith("0.600 1,080 180 720 180 3.00") for line in lines)
    assert any(line.endswith(": spent 0.600 GPU-hours and 3.00 EUR, of a budget of 1 GPU-hours.") for line in lines)
    assert "Deploy the tuned settings: seats=8." in lines


def test_the_decision_gives_the_gain_that_tuning_confirmed_and_nothing_before_that():
    found = tuned(CONFIRMED | {"improvement": 0.19, "interval": [0.11, 0.27]})
    decision = decide(found, find_scope(found))
    assert decision.tone == "go" and decision.concerns[0].subject.endswith("failed: OutOfMemory")
    assert decision.facts[-1] == ("Lead", "19% more capacity", "than your current settings; 95% interval 11% to 27%")
    assert [each.cells[:2] for each in decision.shortlist.options] == [["The best", "12.0"], ["Your current", "10.1"]]
    del found.resources[0]["status"]["best"]
    assert decide(found, find_scope(found)).headline == "No answer yet: tuning has not confirmed any trial."


def test_tuning_that_tried_nothing_does_not_endorse_the_template():
    found = tuned(UNCONFIRMED)
    del found.entries[1:]
    decision = decide(found, find_scope(found))
    assert decision.headline == "No winner yet: tuning tried only your current settings."
    assert "budget" in decision.next_steps[0]


@pytest.mark.parametrize(("best", "words"), [(CONFIRMED, "the best"), (UNCONFIRMED, "your current")])
def test_the_page_offers_the_settings_to_serve_with(best, words):
    assert f">The command and manifest of {words} settings<" in html.render(tuned(best))


def test_a_rehearsal_says_what_a_real_run_would_spend():
    found = tuned(CONFIRMED, gpu={})
    first, virtual = found.entries[0], Environment(clock="virtual", simulated=True)
    found.entries[0] = replace(first, status=first.status.replace(environment=virtual))
    found.resources[0]["status"]["simulated"] = True
    text = terminal.render(found, 200)
    assert "a real run would spend 0.600 GPU-hours" in text and "(simulated, with 180 s for each start-up)" in text


def test_the_data_has_the_spend_of_the_suite_and_of_each_cell():
    spend = spend_table.build_frame(tuned(CONFIRMED))
    assert list(spend.spend_startup_seconds) == [1080, *[180] * 6]
    assert list(spend.benchmark.isna()) == list(spend.suite.notna()) == [True, *[False] * 6]
    assert set(point_table.build_frame(tuned(CONFIRMED)).spend_cost) == {0.5}
    assert spend_table.build_frame(study(entry("bare", point()))).spend_gpu_seconds.isna().all()


def test_a_search_that_gave_up_has_a_bound_and_no_answer():
    (row,) = build_capacity(make_setups(study(cell("32", searches=[GAVE_UP])))).rows
    assert row[-3:] == ["GaveUp", "below 3", "1"]


@pytest.mark.parametrize(
    ("axis", "unused", "is_named"),
    [
        ({"flag": "--seats"}, "spec.engine.args --seats", True),
        ({"flag": "--seats"}, "spec.engine.args --seat", False),
        ({"field": "engine.speculative.tokens"}, "spec.engine.speculative", True),
        ({"field": "engine.maxSequences"}, "spec.engine.type", False),
    ],
)
def test_the_outcome_names_an_axis_that_a_rehearsal_cannot_judge(axis, unused, is_named):
    found, environment = tuned(CONFIRMED), Environment(simulated=True, unused_fields=[unused])
    found.entries[:] = [replace(each, status=each.status.replace(environment=environment)) for each in found.entries]
    found.resources[0]["spec"]["matrix"] = [{"name": "seats"} | axis]
    assert ("The simulator ignores seats" in terminal.render(found, 200)) == is_named
