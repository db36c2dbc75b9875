"""Every panel, from the product's metrics pages through a real Prometheus and Grafana's own transformations."""

import bisect
import copy
import functools
import operator

import pytest

from inferbench_loadgen.live_metrics import BOUNDS_S
from support import monitored
from support.grafana import ALL, DASHBOARDS, VERSIONS, View, started_panels
from support.monitored import BENCHMARKS, END_S, LIVE_RUNS, LIVE_START_S, POINT_S, START_S
from support.prometheus import started_prometheus, write_history

pytestmark = pytest.mark.patient

# The figure of a result that each panel of Compare and History shows, and how Grafana writes it with its unit.
FIGURES = {
    "Output tokens": ("throughput.outputTokensPerSecond", " tokens/s"),
    "Requests": ("throughput.requestsPerSecond", " req/s"),
    "Time to first token, $statistic": ("ttftMs.$statistic", " ms"),
    "Time per output token, $statistic": ("tpotMs.$statistic", " ms"),
    "Inter-token latency, $statistic": ("itlMs.$statistic", " ms"),
    "End-to-end latency, $statistic": ("e2eMs.$statistic", " ms"),
    "Requests that met the SLO": ("goodput.requestsPerSecond", " req/s"),
    "SLO attainment": ("goodput.attainment", "%"),
    "GPU power": ("gpu.meanPowerWatts", " W"),
    "Energy per output token": ("gpu.joulesPerOutputToken", " J"),
    "Per million output tokens": ("cost.perMillionOutputTokens", ""),
    "Per million output tokens that met the SLO": ("cost.perMillionGoodOutputTokens", ""),
    "Output tokens per GPU held": ("throughput.outputTokensPerSecondPerGpu", " tokens/s"),
}
# The panels that only a mix, stages, sessions or embeddings fill.
MORE_FIGURES = {
    "Inputs": "throughput.inputsPerSecond",
    "Cost per million input tokens": "cost.perMillionInputTokens",
    "Time to first token by class, $statistic": "classes.ttftMs.p99",
    "End-to-end latency by class, $statistic": "classes.e2eMs.p99",
    "Requests by class": "classes.throughput.requestsPerSecond",
    "SLO attainment by class": "classes.goodput.attainment",
    "Time to first token by stage, $statistic": "stages.ttftMs.p99",
    "End-to-end latency by stage, $statistic": "stages.e2eMs.p99",
    "SLO attainment by stage": "stages.goodput.attainment",
    "Time to recover from a spike": "recoverySeconds",
    "Time for a session, $statistic": "sessions.durationMs.p99",
    "Prefix cache hit rate": "prefixCache.hitRate",
    "Hit rate that the workload allows": "prefixCache.idealHitRate",
}
LIVE_PART_PANELS = (
    "Requests by class",
    "Time to first token by class, p99",
    "End-to-end latency by class, p99",
    "SLO attainment by class",
    "Inputs embedded or ranked",
    "Stage",
)
# What each panel shows of the replicas in `monitored.LIVE_REPLICAS`.
LIVE_REPLICA_PANELS = {
    "Share of the requests by replica": ["75%", "25%", "100%"],
    "Output tokens by replica": ["10 tokens/s", "20 tokens/s", "30 tokens/s"],
    "Running requests by replica": ["2", "4", "6"],
    "Queue by replica": ["1", "2", "3"],
    "KV cache in use by replica": ["10%", "20%", "30%"],
    "Prefix hit rate by replica": ["20%", "40%", "60%"],
}
FRONTIER = "Output tokens per GPU held, against speed per user"
REPLICAS = "Replicas at each benchmark's best point"
SPEND = "GPU time held, and its budget"
OMITTED = "Results that the operator no longer exports; raise metrics.maxScrapeMiB for them"
NIGHTLY = ("team-c", "nightly")


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    write_history(folder, monitored.scrape_everything())
    # A scrape marks a series that has gone as stale, and promtool cannot. A short look-back has the same effect.
    with started_prometheus(folder, f"--query.lookback-delta={monitored.OPERATOR_INTERVAL_S - 1}s") as started:
        yield started


@pytest.fixture(scope="module", params=VERSIONS)
def panels(request):
    with started_panels(request.param) as started:
        yield started


def find_figure(result, path):
    """The figure in the panel's unit, or None if the result lacks it."""
    try:
        value = functools.reduce(operator.getitem, path.split("."), result)
    except KeyError:
        return None
    return value / 1000 if "Ms." in path else value


def name_series(name, result, path):
    if path.startswith("cost."):
        name += f" {result['cost']['currency']}"
    return f"{name} (simulated)" if result["simulated"] else name


def find_load(result):
    (kind,) = {"concurrency", "rate"} & set(result)
    return kind, result[kind]


def read_chart(columns):
    """The values of a chart by series and x, without its gaps."""
    x, *series = columns
    assert {each.type for each in series} == {"number"}
    return {
        (each.name, at): value
        for each in series
        for at, value in zip(x.values, each.values, strict=True)
        if value is not None
    }


def open_compare(prometheus, **chosen):
    return View(prometheus, DASHBOARDS["compare"], START_S, END_S, **chosen)


def open_history(prometheus, benchmark, end_s=END_S, **chosen):
    namespace, name = benchmark
    return View(
        prometheus, DASHBOARDS["history"], end_s - 30 * 86400, end_s, namespace=namespace, benchmark=name, **chosen
    )


def expect_lines(path, namespaces, names, scenario, load_kind):
    expected = {}
    for (namespace, name), states in BENCHMARKS.items():
        is_chosen = (namespaces == ALL or namespace in namespaces) and (names == ALL or name in names)
        for result in states[-1].results if is_chosen and states[-1].run and not states[-1].is_omitted else []:
            value = find_figure(result, path)
            if result["scenario"] == scenario and load_kind in result and value is not None:
                expected[name_series(f"{namespace}/{name}", result, path), result[load_kind]] = value
    return expected


@pytest.mark.parametrize(
    ("namespace", "benchmark", "scenario", "load_kind", "statistic"),
    [
        pytest.param(ALL, ALL, "chat", "concurrency", "p99", id="all, closed loop"),
        pytest.param(ALL, ALL, "open", "rate", "mean", id="all, open loop"),
        pytest.param(ALL, ALL, "chat", "rate", "max", id="one point of another kind of load"),
        pytest.param(["team-a"], ["vllm-0.31"], "chat", "concurrency", "p50", id="one"),
        pytest.param(["team-a", "team-b"], ["vllm-0.31", "bare"], "chat", "concurrency", "p90", id="several"),
        pytest.param(["team-a"], ["bare"], "open", "rate", "p95", id="no SLO, price or GPU"),
        pytest.param(["team-b"], ["deleted"], "chat", "concurrency", "p99", id="deleted"),
    ],
)
def test_compare_has_each_benchmarks_figures_over_load(
    prometheus, panels, namespace, benchmark, scenario, load_kind, statistic
):
    view = open_compare(
        prometheus,
        namespace=namespace,
        benchmark=benchmark,
        scenario=scenario,
        load_kind=load_kind,
        statistic=statistic,
    )
    assert list(view.panels) == [OMITTED, *FIGURES, FRONTIER, *MORE_FIGURES, REPLICAS]
    for title, (path, _) in FIGURES.items():
        (columns,) = panels.show(view, title)
        expected = expect_lines(view.interpolate(path), namespace, benchmark, scenario, load_kind)
        assert read_chart(columns) == pytest.approx(expected), title

        x, *lines = columns
        assert (x.type, x.config["custom"]["axisLabel"]) == ("number", load_kind)
        assert [float(text) for text in x.texts] == x.values, "a load has no unit"
        assert [line.name for line in lines] == (sorted({name for name, _ in expected}) or ["No data"])


def test_compare_has_each_benchmarks_throughput_per_gpu_over_its_speed_per_user(prometheus, panels):
    chosen = (ALL, ALL, "chat", "concurrency")
    rates, tpots_s = (
        expect_lines(FIGURES["Output tokens per GPU held"][0], *chosen),
        expect_lines("tpotMs.p50", *chosen),
    )
    (columns,) = panels.show(open_compare(prometheus, statistic="p99"), FRONTIER)
    found = {(name, round(speed, 2)): rate for (name, speed), rate in read_chart(columns).items()}
    assert len(found) == 15 and "median TPOT" in columns[0].config["custom"]["axisLabel"]
    assert found == pytest.approx({(point[0], round(1 / tpots_s[point], 2)): rate for point, rate in rates.items()})


def test_history_has_the_spend_and_the_budget_of_the_benchmark_and_of_its_namespaces_suites(prometheus, panels):
    view = View(prometheus, DASHBOARDS["history"], START_S, END_S, namespace="team-b", benchmark="vllm-0.31")
    assert {line.name: line.values[-1] for _, *lines in panels.show(view, SPEND) for line in lines} == {
        "held (simulated)": 90,
        "budget": 3600,
        "suite tune: held (simulated)": 500,
        "suite tune: budget": 14400,
    }


def test_both_dashboards_list_the_results_that_a_scrape_has_no_room_for(prometheus, panels):
    for view in (open_compare(prometheus), open_history(prometheus, ("team-b", "large"))):
        (columns,) = panels.show(view, OMITTED)
        found = {column.name: column.values for column in columns}
        assert found == {"namespace": ["team-b"], "benchmark": ["large"], "reason": ["TooLarge"]}
    assert panels.show(open_history(prometheus, NIGHTLY), OMITTED) == []


def test_compare_lists_the_replicas(prometheus, panels):
    ((names, *figures),) = panels.show(open_compare(prometheus, scenario="split"), REPLICAS)
    assert (names.name, names.values) == (
        "replica",
        [f"team-d/split concurrency 1 {name} (simulated)" for name in ("engine-0", "prefill-0", "prefill-1")],
    )
    assert {each.name: each.values for each in figures} == {
        "share, %": [100, 50, 50],
        "peak queue": [1, 2, 3],
        "cache hits, %": [25, 50, 75],
        "GPU busy, %": [20, 40, 60],
    }


def test_compare_opens_on_every_benchmark_and_offers_what_was_measured(prometheus, panels):
    view = open_compare(prometheus)
    assert view.options == {
        "namespace": ["team-a", "team-b", "team-c", "team-d"],
        "benchmark": ["bare", "deleted", "large", "mixed", "nightly", "split", "vllm-0.31", "vllm-0x31"],
        "scenario": ["chat", "mixed", "open", "split"],
        "load_kind": ["concurrency", "rate"],
        "statistic": ["max", "mean", "p50", "p90", "p95", "p99"],
    }
    ((x, *lines),) = panels.show(view, "Time to first token, $statistic")
    assert x.values == [1, 2, 4, 16, 64, 128]
    assert [line.name for line in lines] == [
        "team-a/vllm-0.31",
        "team-a/vllm-0x31",
        "team-b/vllm-0.31 (simulated)",
        "team-c/nightly",
    ]
    assert open_compare(prometheus, namespace=["team-b"]).options["benchmark"] == ["deleted", "large", "vllm-0.31"]


@pytest.mark.parametrize("dashboard", ["compare", "history"])
def test_a_figure_is_written_with_its_unit(prometheus, panels, dashboard):
    benchmark = ("team-a", "vllm-0.31")
    if dashboard == "compare":
        view = open_compare(prometheus, namespace=["team-a"], benchmark=["vllm-0.31"])
    else:
        view = open_history(prometheus, benchmark)
    first_result = BENCHMARKS[benchmark][-1].results[0]
    for title, (path, unit) in FIGURES.items():
        ((_, first_series, *_),) = panels.show(view, title)
        number = first_series.texts[0].removesuffix(unit)
        value = find_figure(first_result, view.interpolate(path)) * {" ms": 1000, "%": 100}.get(unit, 1)
        assert number == number.strip() and float(number) == pytest.approx(value, rel=0.01), title


def find_last_states(benchmark, end_s):
    """The last state of each run, by its start as the dashboard writes it, oldest first."""
    return {
        f"{monitored.started_at(benchmark, state.run):%Y-%m-%d %H:%M:%S}": state
        for state in monitored.states_until(benchmark, end_s)
        if state.run
    }


@pytest.mark.parametrize(
    ("benchmark", "scenario", "statistic", "minute"),
    [
        pytest.param(NIGHTLY, "chat", "p99", 60, id="closed loop"),
        pytest.param(NIGHTLY, "open", "mean", 60, id="open loop"),
        pytest.param(NIGHTLY, "chat", "p50", 2.5, id="during the first run"),
        pytest.param(NIGHTLY, "chat", "p50", 17.5, id="just after a new score"),
        pytest.param(NIGHTLY, "chat", "p50", 32.5, id="just after a run is replaced"),
        pytest.param(("team-a", "bare"), "open", "max", 60, id="no SLO, price or GPU"),
        pytest.param(("team-b", "deleted"), "chat", "p90", 60, id="deleted"),
        pytest.param(("team-b", "large"), "chat", "p90", 60, id="no longer exported"),
    ],
)
def test_history_has_the_figures_that_each_run_ended_with(prometheus, panels, benchmark, scenario, statistic, minute):
    end_s = START_S + 60 * minute
    view = open_history(prometheus, benchmark, end_s, scenario=scenario, statistic=statistic)
    assert list(view.panels) == [OMITTED, "Runs", *FIGURES, *MORE_FIGURES, SPEND]
    for title, (path, _) in FIGURES.items():
        expected = {}
        for started, state in find_last_states(benchmark, end_s).items():
            for result in state.results:
                value = find_figure(result, view.interpolate(path))
                if result["scenario"] == scenario and value is not None:
                    kind, load = find_load(result)
                    expected[name_series(f"{kind} {load:g}", result, path), started] = value

        frames = panels.show(view, title)
        if not expected:
            assert frames == [], title
            continue
        ((x, *bars),) = frames
        assert read_chart([x, *bars]) == pytest.approx(expected), title
        assert x.texts == sorted({started for _, started in expected}), title
        loads = [float(bar.name.split()[1]) for bar in bars]
        assert loads == sorted(loads), title


@pytest.mark.parametrize("dashboard", ["compare", "history"])
def test_each_class_and_each_stage_has_its_own_series(prometheus, panels, dashboard):
    (result,) = BENCHMARKS["team-d", "mixed"][-1].results
    if dashboard == "compare":
        view, name = open_compare(prometheus, namespace=["team-d"], benchmark=["mixed"]), "team-d/mixed"
    else:
        view, name = open_history(prometheus, ("team-d", "mixed")), f"rate {result['rate']:g}"
    parts = {
        "classes": {f"{name} {each['name']}": each for each in result["classes"]},
        "stages": {f"{name} {number}": each for number, each in enumerate(result["stages"], 1)},
    }
    for title, path in MORE_FIGURES.items():
        section, _, rest = path.partition(".")
        holders, path = (
            (parts[section], rest) if section in parts else ({name_series(name, result, path): result}, path)
        )
        expected = {series: value for series, each in holders.items() if (value := find_figure(each, path)) is not None}
        (columns,) = panels.show(view, title)
        found = {series: value for (series, _), value in read_chart(columns).items()}
        assert expected and found == pytest.approx(expected), title


def test_history_lists_each_run_once_with_the_newest_first(prometheus, panels):
    (columns,) = panels.show(open_history(prometheus, NIGHTLY), "Runs")
    assert [column.name for column in columns] == ["started", "run", "model", "engine", "gpu", "simulated"]
    assert list(zip(*(column.texts for column in columns), strict=True)) == [
        (started, state.run, "org/model", state.engine, state.gpu or "", str(state.simulated).lower())
        for started, state in reversed(find_last_states(NIGHTLY, END_S).items())
    ]


def read_live_run(prometheus, panels, benchmark, point_index):
    """Each panel's lines as a point ends, by their legends. A line is (value, text)."""
    namespace, name = benchmark
    view = View(prometheus, DASHBOARDS["live-run"], END_S - 900, END_S, namespace=namespace, benchmark=name)
    at_ms = 1000 * (LIVE_START_S + POINT_S * (point_index + 1))
    found = {}
    for title in view.panels:
        frames = panels.show(view, title)
        legends = [line.name for _, line in frames]
        assert len(legends) == len(set(legends)), title
        assert all(None not in line.values for _, line in frames), f"{title} has NaN or infinity"
        found[title] = {
            line.name: (line.values[times.values.index(at_ms)], line.texts[times.values.index(at_ms)])
            for times, line in frames
            if at_ms in times.values
        }
    return found


def values_of(lines):
    return {legend: value for legend, (value, _) in lines.items()}


def texts_of(lines):
    return {legend: text for legend, (_, text) in lines.items()}


@pytest.mark.parametrize("point_index", [0, 1, 2], ids=["closed loop", "open loop", "no SLO after one"])
def test_the_live_run_shows_what_the_status_will_say(prometheus, panels, point_index):
    points = LIVE_RUNS["team-a", "full"].points
    live, found = points[point_index], read_live_run(prometheus, panels, ("team-a", "full"), point_index)
    result, goodput = live.result, live.result.get("goodput")

    ended = {f"offered: {each.point.scenario}": 0 for each in points[:point_index]}
    offered = {f"offered: {live.point.scenario}": float(live.point.load)}
    in_flight = monitored.PODS * monitored.IN_FLIGHT_PER_POD
    assert values_of(found.pop("Load")) == ended | offered | {"in flight": in_flight}

    failure_rate = result["requests"]["failed"] / POINT_S
    requests = {"Success": result["throughput"]["requestsPerSecond"], "failed": failure_rate, "Timeout": failure_rate}
    tokens = {side: result["throughput"][f"{side}TokensPerSecond"] for side in ("input", "output")}
    if goodput:
        requests["met the SLO"] = goodput["requestsPerSecond"]
        tokens["output that met the SLO"] = goodput["outputTokensPerSecond"]
    assert values_of(found.pop("Requests")) == pytest.approx(requests)
    assert values_of(found.pop("Tokens")) == pytest.approx(tokens)
    assert values_of(found.pop("SLO attainment")) == pytest.approx({"good": goodput["attainment"]} if goodput else {})

    for title, name in {
        "Time to first token": "ttftMs",
        "Time per output token": "tpotMs",
        "Inter-token latency": "itlMs",
        "End-to-end latency": "e2eMs",
        "Wait before sending, in an open loop": "queueMs",
    }.items():
        # An estimate from a histogram is as good as the bucket that it falls in.
        buckets = {rank: bisect.bisect(BOUNDS_S, value) for rank, value in values_of(found.pop(title)).items()}
        ranks = ("p50", "p90", "p99") if name in result else ()
        assert buckets == {rank: bisect.bisect(BOUNDS_S, result[name][rank] / 1000) for rank in ranks}, title

    watts = {"GPU-0": live.watts_per_gpu, "GPU-1": live.watts_per_gpu + 1}
    joules = sum(watts.values()) / tokens["output"]
    assert values_of(found.pop("Energy per output token")) == pytest.approx({"all GPUs": joules})
    assert [title for title in (*LIVE_PART_PANELS, *LIVE_REPLICA_PANELS) if found.pop(title)] == []
    assert {title: texts_of(lines) for title, lines in found.items()} == {
        "Requests in the engine": {"running": "5", "waiting": "2"},
        "KV cache": {"in use": "40%", "prefix hit rate": "25%"},
        "Preemptions": {"preemptions": "0.200 ops/s"},
        "Power": {uuid: f"{value} W" for uuid, value in watts.items()},
        "Utilisation": {"GPU-0": "80%", "GPU-1": "81%"},
        "Memory": {"GPU-0": "20 GiB", "GPU-1": "20 GiB"},
        "Temperature": {"GPU-0": "60 °C", "GPU-1": "61 °C"},
        "Throttled": {"GPU-0": "No", "GPU-1": "Yes"},
    }


def test_the_live_run_shows_each_class_and_the_stage(prometheus, panels):
    found = {
        title: values_of(lines) for title, lines in read_live_run(prometheus, panels, ("team-d", "mixed"), 0).items()
    }
    assert found["Requests by class"] == pytest.approx({"chat": 16, "index": 4})
    assert found["SLO attainment by class"] == pytest.approx({"chat": 0, "index": 1})
    assert found["SLO attainment"] == pytest.approx({"good": 0.2})
    assert found["Time to first token by class, p99"] == pytest.approx({"chat": 1}, rel=0.01)
    assert found["End-to-end latency by class, p99"] == pytest.approx({"chat": 1, "index": 0.05}, rel=0.01)
    assert found["Inputs embedded or ranked"] == pytest.approx({"inputs": 16})
    assert (found["Stage"], found["Load"]["offered: mixed"]) == ({"mixed": 2}, 20)


def test_the_live_run_shows_each_replica(prometheus, panels):
    found = read_live_run(prometheus, panels, ("team-d", "split"), 0)
    legends = [f"{name} (simulated)" for name, _, _ in monitored.LIVE_REPLICAS]
    for title, texts in LIVE_REPLICA_PANELS.items():
        shown = {legend: text.replace(".0", "") for legend, text in texts_of(found[title]).items()}
        assert shown == dict(zip(legends, texts, strict=True)), title


def test_the_live_run_has_no_line_for_what_was_not_observed(prometheus, panels):
    found = read_live_run(prometheus, panels, ("team-a", "bare"), 0)
    assert {title: list(lines) for title, lines in found.items() if lines} == {
        "Load": ["offered: batch", "in flight"],
        "Requests": ["Success", "failed"],
        "Tokens": ["input", "output"],
        "Time to first token": ["p50", "p90", "p99"],
        "Time per output token": ["p50", "p90", "p99"],
        "Inter-token latency": ["p50", "p90", "p99"],
        "End-to-end latency": ["p50", "p90", "p99"],
    }


def test_the_first_failures_of_a_kind_lower_the_live_attainment(prometheus, panels):
    """In the last minute, 192 requests succeed, 144 of them within the SLO, and 192 more fail all at once."""
    found = read_live_run(prometheus, panels, ("team-a", "burst"), 0)
    # rate() may extrapolate from all but one of the twelve intervals in its window.
    assert values_of(found["SLO attainment"]) == pytest.approx({"good": 144 / 384}, rel=0.1)
    assert values_of(found["Requests"])["failed"] == pytest.approx(192 / 60, rel=0.1)


def test_the_live_run_gives_no_energy_for_a_part_of_a_gpu(prometheus, panels):
    found = read_live_run(prometheus, panels, ("team-a", "partition"), 0)
    assert (texts_of(found["Power"]), found["Energy per output token"]) == ({"GPU-0": "150 W"}, {})


def test_the_live_run_says_what_is_simulated(prometheus, panels):
    def find_marked(benchmark):
        found = read_live_run(prometheus, panels, benchmark, 0)
        marks = {title: {legend.endswith(" (simulated)") for legend in lines} for title, lines in found.items()}
        return {title for title, has_unique_prefix in marks.items() if has_unique_prefix == {True}}, set(found)

    of_the_gpu = {"Power", "Utilisation", "Memory", "Temperature", "Throttled"}
    marked, titles = find_marked(("team-b", "full"))
    assert marked == titles - of_the_gpu - {*LIVE_PART_PANELS, *LIVE_REPLICA_PANELS}
    marked, _ = find_marked(("team-a", "stand-in-gpu"))
    assert marked == of_the_gpu | {"Energy per output token"}


@pytest.mark.parametrize("name", DASHBOARDS)
def test_a_dashboard_opens_with_no_error_before_the_first_benchmark(prometheus, panels, name):
    view = View(prometheus, DASHBOARDS[name], START_S - 7200, START_S - 3600)
    for title in view.panels:
        series = [column for columns in panels.show(view, title) for column in columns[1:]]
        assert [value for each in series for value in each.values if value is not None] == [], title


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        (("options", "xField"), "the x-field mistake matches no field"),
        (("fieldConfig", "overrides", 0, "matcher", "options"), "the override .* matches no field"),
        (("fieldConfig", "overrides", 0, "properties", 0, "id"), "the field option mistake"),
        (("transformations", 0, "id"), "no transformation mistake"),
    ],
)
def test_a_mistake_in_a_panel_is_noticed(prometheus, panels, path, problem):
    view = open_compare(prometheus)
    panel = view.panels["Requests"] = copy.deepcopy(view.panels["Requests"])
    functools.reduce(operator.getitem, path[:-1], panel)[path[-1]] = "mistake"
    with pytest.raises(AssertionError, match=problem):
        panels.show(view, "Requests")
