"""A real Prometheus scrapes the operator and a load generator through a whole run, and answers the dashboards."""

import json
import subprocess
import time

import httpx
import pytest
import yaml

from support.grafana import DASHBOARDS, View
from support.prometheus import started_prometheus
from support.specs import scenario, simulated
from support.system import eventually

# Each point lasts about 15 s, which is enough for its energy. Only the open loop has a wait before sending.
SPEC = simulated(
    scenario("closed", output_tokens=50, concurrency=[2], requests=24),
    scenario("open", output_tokens=20, rate=[2], arrivals="constant", requests=30),
    gpu={"model": "A30"},
    slo={"ttft": "5s"},
    cost={"perGpuHour": 1.2},
    budget={"gpuHours": 1},
)
# A benchmark of plain chat on one engine leaves these rows of the dashboards empty.
ROWS_OF_OTHER_TRAFFIC = (
    "Classes, inputs and stages",
    "Embeddings and rerank",
    "Classes of a mix",
    "Stages",
    "Sessions",
    "Replicas",
)
# These queries show suites, or results for which the scrape has no room.
EMPTY_QUERIES = {
    "GPU time held, and its budget": ("C", "D"),
    "Results that the operator no longer exports; raise metrics.maxScrapeMiB for them": ("A",),
}


def keep_rows_of_plain_chat(dashboard):
    panels, row = [], None
    for panel in dashboard["panels"]:
        row = panel["title"] if panel["type"] == "row" else row
        if row not in ROWS_OF_OTHER_TRAFFIC:
            panels.append(panel)
    return dashboard | {"panels": panels}


def address_of(pod):
    if ip := pod["status"].get("podIP"):
        return f"{ip}:{pod['metadata']['annotations']['prometheus.io/port']}"
    return None


def assert_passes_promtool(address):
    page = httpx.get(f"http://{address}/metrics", trust_env=False, timeout=60).raise_for_status().text
    linted = subprocess.run(["promtool", "check", "metrics"], input=page, text=True, capture_output=True)
    assert (linted.returncode, linted.stdout + linted.stderr) == (0, "")


def find_series_names(frame):
    """The legends of a frame's series, or the values of the column that becomes the legends."""
    fields = {field["name"]: field for field in frame["fields"]}
    if "series" in fields:
        return fields["series"]["values"]
    return [fields["Value"]["config"]["displayNameFromDS"]]


def assert_every_query_has_data(view):
    """tests/integration/test_grafana.py checks the figures. Here, the series are those that real pods give."""
    problems = []
    for title, panel in view.panels.items():
        for frame in view.frames(panel):
            if frame["refId"] in EMPTY_QUERIES.get(title, ()):
                continue
            if not frame["fields"]:
                problems.append(f"{title}: query {frame['refId']} has no data")
            elif panel["type"] != "table":
                names = set(find_series_names(frame)) - {"budget"}  # The user wrote it, and nothing simulated it.
                problems += [f"{title}: {name} is not simulated" for name in names if not name.endswith("(simulated)")]
    assert not problems, "\n".join(problems)


def assert_counters_equal(prometheus, point, result):
    def last(name, more=""):
        return prometheus.values(f"last_over_time(inferbench_{name}{{{point}{more}}}[1h])")

    assert last("requests_total", ',outcome="Success"') == [result["requests"]["succeeded"]]
    assert last("good_requests_total") == [result["requests"]["succeeded"]]
    assert last("input_tokens_total") == [result["tokens"]["input"]]
    assert last("output_tokens_total") == [result["tokens"]["output"]]
    assert last("offered_load") == [0]
    (total_s,), (count,) = last("ttft_seconds_sum"), last("ttft_seconds_count")
    assert 1000 * total_s / count == pytest.approx(result["ttftMs"]["mean"], abs=0.002)


def assert_results_equal(prometheus, point, result):
    expected = {
        ("requests", ',outcome="Success"'): result["requests"]["succeeded"],
        ("input_tokens", ""): result["tokens"]["input"],
        ("output_tokens", ""): result["tokens"]["output"],
        ("output_tokens_per_second", ""): result["throughput"]["outputTokensPerSecond"],
        ("good_requests_per_second", ""): result["goodput"]["requestsPerSecond"],
        ("slo_attainment_ratio", ""): result["goodput"]["attainment"],
        ("ttft_seconds", ',statistic="p99"'): result["ttftMs"]["p99"] / 1000,
        ("tpot_seconds", ',statistic="mean"'): result["tpotMs"]["mean"] / 1000,
        ("gpu_power_watts", ""): result["gpu"]["meanPowerWatts"],
        ("gpu_energy_joules", ""): result["gpu"]["energyJoules"],
        ("gpu_energy_per_output_token_joules", ""): result["gpu"]["joulesPerOutputToken"],
        ("cost_per_million_output_tokens", ""): result["cost"]["perMillionOutputTokens"],
    }
    found = {(name, more): prometheus.values(f"inferbench_result_{name}{{{point}{more}}}") for name, more in expected}
    assert found == {key: [value] for key, value in expected.items()}


def test_prometheus_sees_a_whole_run(namespace, operator_namespace, stand_in_exporter, tmp_path):
    pods = json.loads(operator_namespace.kubectl("get", "pods", "--output=json").stdout)["items"]
    (operator_pod,) = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    operator, benchmark = address_of(operator_pod), f'namespace="{namespace.name}",benchmark="test"'

    began_s = time.time()
    with started_prometheus(tmp_path) as prometheus:
        prometheus.scrape("operator", operator)
        eventually(lambda: prometheus.values('up{job="operator"}') == [1])
        namespace.apply(SPEC)
        loadgen = eventually(lambda: address_of(namespace.pod("loadgen")))
        prometheus.scrape("loadgen", loadgen)
        namespace.until(lambda status: status.get("results"))
        assert_passes_promtool(loadgen)

        status = namespace.finished()
        assert (status["phase"], len(status["results"])) == ("Succeeded", 2), yaml.dump(status)
        namespace.until_no_pods()
        eventually(lambda: prometheus.values(f'inferbench_benchmark_phase{{{benchmark},phase="Succeeded"}}') == [1])

        for result in status["results"]:
            point = f'{benchmark},scenario="{result["scenario"]}",simulated="true"'
            assert_counters_equal(prometheus, point, result)
            assert_results_equal(prometheus, point, result)
        run_energy = prometheus.values(f"inferbench_benchmark_run_energy_joules{{{benchmark}}}")
        assert run_energy == [status["run"]["energyJoules"]]
        for dashboard in map(keep_rows_of_plain_chat, DASHBOARDS.values()):
            assert_every_query_has_data(View(prometheus, dashboard, began_s, time.time(), step_s=1))
        assert_passes_promtool(operator)
        assert prometheus.values('inferbench_operator_reconciles_total{outcome="success"} > 0')

        namespace.kubectl("delete", "ibench", "test")
        eventually(lambda: not prometheus.values(f'{{job="operator",{benchmark}}}'))
