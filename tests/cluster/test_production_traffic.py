"""A mix, stages and a recorded log go through the operator to the status and to a real Prometheus."""

import json

import pytest
import yaml

from support.kube import conditions
from support.prometheus import started_prometheus
from support.specs import simulated, trace
from support.system import eventually

FAST = ["--step-ms", "10"]
TEMPLATE_TOKENS = 4


def find_address(pod):
    if ip := pod["status"].get("podIP"):
        return f"{ip}:{pod['metadata']['annotations']['prometheus.io/port']}"
    return None


@pytest.fixture
def operator_address(operator_namespace):
    pods = json.loads(operator_namespace.kubectl("get", "pods", "--output=json").stdout)["items"]
    (pod,) = (pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return find_address(pod)


@pytest.fixture
def prometheus(operator_address, tmp_path):
    with started_prometheus(tmp_path) as prometheus:
        prometheus.scrape("operator", operator_address)
        yield prometheus


def run_scraped(namespace, prometheus, spec, pods=1):
    """Run a benchmark of one point while its load generators are scraped, and return its status."""

    def find_loadgens():
        addresses = [find_address(pod) for pod in namespace.children("pods", "loadgen")]
        return len(addresses) == pods and all(addresses) and addresses

    namespace.apply(spec | {"loadgen": {"replicas": pods}})
    for number, address in enumerate(eventually(find_loadgens)):
        prometheus.scrape(f"loadgen-{number}", address)
    status = namespace.finished()
    assert status["phase"] == "Succeeded", yaml.dump(status)
    namespace.until_no_pods()
    eventually(
        lambda: (
            prometheus.values(f'inferbench_benchmark_phase{{namespace="{namespace.name}",phase="Succeeded"}}') == [1]
        )
    )
    return status


def assert_classes_are_published(prometheus, result):
    """The load generators' counters add up to each class's results, and the operator publishes the same."""
    for each in result["classes"]:
        labels, succeeded = f'class="{each["name"]}",simulated="true"', each["requests"]["succeeded"]
        expected = {
            f'sum(last_over_time(inferbench_class_requests_total{{{labels},outcome="Success"}}[1h]))': succeeded,
            f"sum(last_over_time(inferbench_class_input_tokens_total{{{labels}}}[1h]))": each["tokens"]["input"],
            f'inferbench_result_class_requests{{{labels},outcome="Success"}}': succeeded,
            f"inferbench_result_class_slo_attainment_ratio{{{labels}}}": each["goodput"]["attainment"],
        }
        assert {query: prometheus.values(query) for query in expected} == {
            query: [value] for query, value in expected.items()
        }


@pytest.mark.slow
def test_two_pods_send_a_mix_in_stages(namespace, prometheus):
    mix = [
        {"name": "chat", "weight": 2, "workload": {"synthetic": {"inputTokens": 16, "outputTokens": 4}}},
        {
            "name": "legal",
            "api": "responses",
            "request": {"model": "legal"},
            "workload": {"synthetic": {"inputTokens": 64, "outputTokens": 8}},
        },
        {"name": "index", "api": "embeddings", "workload": {"synthetic": {"inputTokens": 32, "batchSize": 3}}},
    ]
    stages = [{"rate": 4, "duration": "3s"}, {"rate": 16, "duration": "3s"}, {"rate": 4, "duration": "3s"}]
    load = {"stages": stages, "arrivals": "constant", "warmup": "1s"}
    spec = simulated({"name": "spike", "mix": mix, "load": load}, args=FAST, slo={"e2e": "1m"})
    spec["model"] = spec["model"] | {"adapters": [{"name": "legal", "source": "org/legal-lora"}]}
    status = run_scraped(namespace, prometheus, spec, pods=2)

    (result,) = status["results"]
    assert [each["requests"] for each in result["stages"]] == [
        {"succeeded": count, "failed": 0} for count in (12, 48, 12)
    ]
    assert [(each["name"], each["requests"]["succeeded"], each["tokens"]) for each in result["classes"]] == [
        ("chat", 36, {"input": 36 * (16 + TEMPLATE_TOKENS), "output": 36 * 4}),
        ("legal", 18, {"input": 18 * (64 + TEMPLATE_TOKENS), "output": 18 * 8}),
        ("index", 18, {"input": 18 * 3 * 32}),
    ]
    # A busy machine can put the pods out of step, and the point then has no verdict.
    assert (conditions(status)["SLOMet"] != "False", result["goodput"]["attainment"]) == (True, 1)
    assert result["simulated"]
    by_stage = [f'inferbench_result_stage_requests{{stage="{number}",outcome="Success"}}' for number in (1, 2, 3)]
    assert list(map(prometheus.values, by_stage)) == [[12], [48], [12]]
    assert_classes_are_published(prometheus, result)


@pytest.mark.slow
def test_the_rows_of_a_log_in_a_config_map_are_held_to_their_classes_slos(namespace, prometheus):
    rows = [f"{200 * number},20,4,short" if number % 3 else f"{200 * number},200,16,long" for number in range(30)]
    namespace.kubectl("create", "configmap", "logs", "--from-literal=day.csv=" + "\n".join(["at,in,out,kind", *rows]))
    columns = {"time": "at", "timeUnit": "ms", "inputTokens": "in", "outputTokens": "out", "class": "kind"}
    replay = {
        "name": "yesterday",
        "workload": trace("configmap://logs/day.csv", "columns", columns=columns),
        "mix": [{"name": "short", "slo": {"e2e": "1m"}}, {"name": "long", "api": "messages", "slo": {"e2e": "1ms"}}],
        "load": {"warmup": "0s"},
    }
    status = run_scraped(namespace, prometheus, simulated(replay, args=FAST))

    (result,) = status["results"]
    assert [
        (each["name"], each["requests"]["succeeded"], each["tokens"]["output"], each["goodput"]["attainment"])
        for each in result["classes"]
    ] == [("short", 20, 20 * 4, 1), ("long", 10, 10 * 16, 0)]
    assert conditions(status)["SLOMet"] == "False"
    assert_classes_are_published(prometheus, result)


@pytest.mark.slow
def test_a_benchmark_without_output_tokens_has_its_rate_and_its_cost(namespace, prometheus):
    workload = {"synthetic": {"inputTokens": 32, "batchSize": 3}}
    index = {"name": "index", "api": "embeddings", "workload": workload, "load": {"concurrency": [2], "requests": 20}}
    status = run_scraped(namespace, prometheus, simulated(index, args=FAST, cost={"perHour": 1}))

    (result,) = status["results"]
    assert (result["tokens"], "outputTokensPerSecond" in result["throughput"]) == ({"input": 20 * 3 * 32}, False)
    assert result["throughput"]["inputsPerSecond"] == pytest.approx(3 * result["throughput"]["requestsPerSecond"])
    assert result["cost"]["perMillionInputTokens"] > 0
