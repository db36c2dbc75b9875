"""The charts' specifications, as the real Vega-Lite compiles and draws them."""

import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
import vl_convert

from inferbench_cli.commands import report as report_command
from inferbench_cli.inputs import BadInputError
from inferbench_cli.report.charts import read_runtime, series, start_bundling
from inferbench_cli.report.charts.galleries import build_charts
from inferbench_cli.report.charts.runtime import VEGA_LITE_VERSION
from inferbench_cli.report.charts.trials import plot_trials
from inferbench_cli.report.setups import make_setups
from inferbench_cli.report.tuning import Trial, TunedSuite
from inferbench_core.measurement.samples import GpuSample, Telemetry
from inferbench_core.status.benchmark_status import Failure
from support.pipeline import failure
from support.production import embeddings_entry, mixed_entry
from support.reports import MARKUP, entry, of_every_kind, point, study

PRICED = {"cost": {"perHour": 3.6}, "slo": {"ttft": "200ms"}}


def build(*entries):
    return build_charts(make_setups(study(*entries)))


def list_charts(built):
    galleries = [built.frontiers, built.costs, *(each for some in built.scenarios.values() for each in some)]
    return {chart.title: chart for gallery in [*galleries, built.timelines] for chart in gallery.charts}


def draw(chart):
    spec = json.dumps(chart.spec, allow_nan=False)  # a browser's JSON has no NaN
    return ElementTree.fromstring(vl_convert.vegalite_to_svg(spec, VEGA_LITE_VERSION, allowed_base_urls=[]))


def read_texts(picture):
    return ["".join(each.itertext()) for each in picture.iterfind(".//{*}text")]


def read_bars(chart):
    return [(row["label"], row["text"]) for row in chart.spec["datasets"]["rows"]]


@pytest.fixture(scope="module")
def charts():
    return list_charts(build_charts(make_setups(of_every_kind())))


@pytest.mark.parametrize(
    ("title", "words"),
    {
        "Throughput": ["output tokens/s", "concurrency, clients (log)"],
        "Time to first token": ["SLO 200 ms"],
        "Throughput per hourly price": ["tokens/s per USD/h"],
        "TTFT against throughput": ["output tokens/s", "SLO 200 ms"],
        "Throughput per GPU against speed per user": ["output tokens/s per GPU held"],
        "E2E distribution": ["E2E, ms"],
    }.items(),
)
def test_a_chart_has_its_units_and_marks_what_is_simulated_or_invalid(charts, title, words):
    picture = draw(charts[title])
    assert {*words, "PART SIMULATED"} <= set(read_texts(picture))
    assert {"0", "1"} <= {each.get("fill-opacity") for each in picture.iterfind(".//{*}path")}
    assert "Hollow: invalid." in charts[title].caption


def test_vega_lite_draws_every_kind_of_chart_without_a_warning(charts, capfd):
    at_one_load = [entry(name, point(count), **PRICED) for name, count in (("a", 100), ("b", 50))]
    others = [*list_charts(build(*at_one_load)).values(), *list_charts(build(mixed_entry())).values()]
    kinds = {
        json.dumps(chart.spec.get("layer") or chart.spec["vconcat"]): chart for chart in [*charts.values(), *others]
    }
    assert {chart.title.partition(":")[0] for chart in kinds.values()} >= {"Stages", "Timeline", "Time to first token"}
    for chart in kinds.values():
        assert "NaN" not in ElementTree.tostring(draw(chart), "unicode"), chart.title
    assert capfd.readouterr() == ("", "")


def test_a_name_is_only_ever_data(charts):
    name = json.dumps(MARKUP)[1:-1]
    for chart in charts.values():
        assert name not in json.dumps(
            {key: each for key, each in chart.spec.items() if key not in ("datasets", "usermeta")}
        )
    cost = charts["Cost of a million output tokens, within the SLO"]
    assert any(MARKUP in text for text in read_texts(draw(cost)))


def test_a_tip_has_the_value_with_its_interval_and_the_verdict(charts):
    first, *_ = charts["Throughput"].spec["datasets"]["rows"]
    assert first["low"] < first["y"] < first["high"]
    assert first["tip"] == "concurrency 1\nthroughput: 5.25 output tokens/s (95%: 2.07 to 8.43)\nSLO met"


def test_a_bar_says_where_an_interval_ends_that_is_too_long_to_draw(charts):
    assert read_bars(charts["Cost of a million output tokens, within the SLO"])[1] == ("plain", "148 (up to 969)")


def test_the_points_that_miss_the_slo_have_a_ring():
    sweep = entry("a", point(), point(200, 900, concurrency=2), gpu={}, slo={"ttft": "500ms"})
    chart = build(sweep).frontiers.charts[0]
    assert [row.get("missed") for row in chart.spec["datasets"]["rows"]] == [None, True]
    assert "Ring: misses the SLO." in chart.caption


def test_the_cost_is_the_lowest_within_the_slo_and_the_others_get_a_reason():
    dollars, euros = build(
        entry("slow", point(400, 900), **PRICED),
        entry("dear", point(50), point(400, 900, concurrency=8), **PRICED),
        entry("cheap", point(50), point(200, concurrency=8), **PRICED),
        entry("void", point(500, more=[failure()] * 500), **PRICED),
        entry("free", point(), slo=PRICED["slo"]),
        entry("euro", point(), **PRICED | {"cost": {"perHour": 1, "currency": "EUR"}}),
    ).costs.charts
    assert dollars.title == "Cost of a million output tokens, within the SLO"
    assert read_bars(dollars) == [
        ("cheap at concurrency 8", "10.0"),
        ("dear at concurrency 1", "40.0"),
        ("slow", "no load is known to meet the SLO"),
        ("void", "invalid: TooManyErrors"),
        ("free", "no price"),
        ("euro", "priced in EUR"),
    ]
    assert {"USD/1M good output tokens", "no price"} <= set(read_texts(draw(dollars)))
    assert read_bars(euros)[0] == ("euro", "5.56")


def test_the_cost_says_which_tokens_it_counts_and_whether_the_slo_holds():
    def title(*entries):
        return build(*entries).costs.charts[0].title.removeprefix("Cost of a million ")

    assert title(*(entry(name, point(100, 900), **PRICED) for name in "ab")) == "output tokens, outside the SLO"
    assert title(*(entry(name, point(), cost=PRICED["cost"]) for name in "ab")) == "output tokens, with no SLO"
    assert title(entry("a", point(), point(concurrency=2), **PRICED)) == "output tokens, at any latency"
    assert title(embeddings_entry("a", 200), embeddings_entry("b", 100)).startswith("input tokens")
    assert not build(entry("a", point()), entry("b", point())).costs.charts


def test_many_set_ups_at_one_load_are_bars_with_the_invalid_last():
    cells = [entry({"engine": "ab"[index % 2], "seed": str(index)}, point(10 + index)) for index in range(9)]
    flawed = entry({"engine": "a", "seed": "x"}, point(50, more=[failure()] * 50))
    chart = list_charts(build(*cells, flawed))["Throughput"]
    assert [read_bars(chart)[place][0] for place in (0, -1)] == ["a / seed=8", "(invalid) a / x"]
    assert [row["setup"] for row in chart.spec["datasets"]["rows"]] == [*reversed(range(9)), 9]
    assert chart.spec["usermeta"]["series"] == [{"name": "a"}, {"name": "b"}]


def test_among_many_set_ups_those_on_the_frontier_get_the_first_colours():
    cells = [entry(f"cell-{index}", point(100 + index), gpu={}) for index in range(9)]
    chart = build(*cells, entry("snappy", point(10, tpot_ms=1), gpu={})).frontiers.charts[0]
    assert [each["name"] for each in chart.spec["usermeta"]["series"][:3]] == ["cell-8", "snappy", "cell-7"]


def test_tuning_is_drawn_in_the_objectives_own_unit_with_each_trial_at_its_number():
    crash = Failure(reason="OutOfMemory", message="No room.")
    made = [entry(name, point(), **PRICED) for name in "abc"] + [entry("d", failure=crash, **PRICED)]
    trials = [
        Trial(made[0], 1, {}, None, 0.25, is_best=False),
        Trial(made[1], 2, {"seats": MARKUP}, None, 0.5, is_best=True),
        Trial(made[2], 2, {"seats": MARKUP}, "1", 0.4, is_best=True),
        Trial(made[3], 3, {"seats": "16"}, None, None, is_best=False),
    ]
    setups = make_setups(study(*made))
    chart = plot_trials(TunedSuite("tune", "cost", None, trials, []), setups, {it: at for at, it in enumerate(setups)})
    rows = chart.spec["datasets"]["rows"]
    assert [(row["x"], row.get("y"), row["name"], row["setup"]) for row in rows] == [
        (1, 4, "the template", 0),
        (2, 2, "trial 2", 1),
        (3, None, "trial 3", 3),
        (4, 2.5, "trial 2, repeat 1", 2),
    ]
    assert rows[2]["tip"] == "seats=16\nfailed: OutOfMemory" and chart.caption.startswith("Lower is better.")
    picture = draw(chart)
    assert {"USD per million output tokens", "measured again"} <= {*read_texts(picture)}
    symbols = [each for each in picture.iterfind(".//{*}g") if "mark-symbol" in each.get("class", "")]
    assert [len(each) for each in symbols if len(each)] == [3, 1]


def test_a_load_is_not_labelled_where_that_would_cover_another():
    points = [point(requests, concurrency=load) for load, requests in {1: 20, 2: 100, 3: 101}.items()]
    chart = list_charts(build(entry("a", *points)))["TTFT against throughput"]
    assert [row["load"] for row in chart.spec["datasets"]["rows"] if row.get("isLabelled")] == [1, 2]


def test_a_distribution_pools_the_repeats():
    rounds = [point(ttft_ms=list(range(first, 102, 2)), repeat=first) for first in (1, 2)]
    (setup,) = make_setups(study(entry("a", *rounds)))
    assert series.read_latencies_ms(setup)["chat at concurrency 1", "ttft"] == pytest.approx(1 + 100 * series.SHARES)


def test_a_timeline_adds_up_the_gpus_and_keeps_every_token():
    samples = [GpuSample(at_us=at * 10**6, uuid=uuid, power_watts=100) for at in (-2, 5, 10) for uuid in "ab"]
    measured = point(100, 9500).replace(telemetry=Telemetry(samples=samples, gpu_count=2))
    data = build(entry("a", measured)).timelines.charts[0].spec["datasets"]
    tokens, watts = data["rows"]
    assert data["windows"] == [{"x": 2, "end": 12}]
    assert (watts["x"], watts["y"]) == ([0, 7, 12], [200, 200, 200])
    assert np.trapezoid(tokens["y"], tokens["x"]) == pytest.approx(500)


def test_the_script_has_its_licences_and_cannot_end_its_own_element():
    notices, _, code = read_runtime().partition("*/")
    assert "University of Washington" in notices and "Mike Bostock" in notices
    assert "window.vegaEmbed" in code
    assert "</script" not in code.lower() and "<!--" not in code


def test_without_the_chart_library_the_page_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "vl_convert", None)
    start_bundling.cache_clear()
    with pytest.raises(BadInputError, match=r"html needs vl_convert, which the container image leaves out.*pip"):
        report_command.FORMATS["html"](of_every_kind())
