"""Whole runs, with kubelets, a scheduler and the real engine."""

import re

import pytest
import yaml

from support.kube import NamespaceWithoutGrowth, conditions, measuring, reason, uids
from support.specs import dataset, reaching, scenario, simulated
from support.system import ROOT, eventually


def endless(concurrency):
    return scenario("endless", concurrency=[concurrency], duration="1h", warmup="0s")


@pytest.mark.every_ip_family
def test_the_demo_measures_llama_server(cluster):
    namespace = NamespaceWithoutGrowth(cluster, "default")  # the claims are there
    spec = yaml.safe_load((ROOT / "examples/demo.yaml").read_text())["spec"]
    namespace.apply(spec | {"scenarios": [scenario(input_tokens=32, output_tokens=8, concurrency=[1, 2], requests=4)]})
    status = namespace.finished()

    assert (status["phase"], "simulated" in status["environment"]) == ("Succeeded", False)
    assert status["environment"]["clock"] == "kernel"
    environment = status["environment"]
    assert re.fullmatch("sha256:[0-9a-f]{64}", environment["imageDigest"])
    assert environment["command"].startswith("HF_HUB_OFFLINE=1 llama-server --model /inferbench/weights/smollm2.gguf")
    assert (environment["kvCacheTokens"], environment["engineVersion"][0]) == (2048, "b")
    assert environment["startupSeconds"] >= 0
    template_tokens = 30
    for result in status["results"]:
        assert result["requests"] == {"succeeded": 4, "failed": 0}
        assert result["tokens"] == {"input": 4 * (32 + template_tokens), "output": 4 * 8}
        assert 0 < result["ttftMs"]["p50"] < result["e2eMs"]["p50"]
    namespace.until_no_pods()

    namespace.kubectl("delete", "ibench/test")
    eventually(lambda: not namespace.children("configmaps"))


@pytest.mark.slow
def test_two_loadgen_pods_send_the_load_asked_for_and_give_one_result(namespace):
    rows = "".join(f'{{"prompt": "row {number}"}}\n' for number in range(100))
    namespace.kubectl("create", "configmap", "data", f"--from-literal=rows.jsonl={rows}")
    workload = dataset("configmap://data/rows.jsonl", "jsonl", outputTokens=4)
    burst = scenario("burst", output_tokens=100, concurrency=[9], requests=9)
    steady = scenario("steady", workload=workload, rate=[20], duration="4s", warmup="0s")
    namespace.apply(simulated(burst, steady, endless(1), loadgen={"replicas": 2}))
    burst, steady = namespace.until(lambda status: status["progress"] == "2/3")["results"]

    assert (burst["requests"]["succeeded"], burst["peakConcurrency"], burst["tokens"]["output"]) == (9, 9, 900)
    assert (steady["requests"], steady["seconds"]) == ({"succeeded": 80, "failed": 0}, 4)

    def metrics(name):
        return namespace.kubectl(
            "get", "--raw", f"/api/v1/namespaces/{namespace.name}/pods/{name}:8080/proxy/metrics"
        ).stdout

    pages = [metrics(pod["metadata"]["name"]) for pod in namespace.children("pods", "loadgen")]
    assert [re.findall(r'inferbench_requests_total{.*"steady".*} (.*)', page) for page in pages] == [["40.0"], ["40.0"]]


def test_a_dataset_on_a_claim_and_a_key_in_a_secret_reach_the_pod(cluster):
    namespace = NamespaceWithoutGrowth(cluster, "default")
    namespace.kubectl("delete", "secret/llm", "--ignore-not-found")
    namespace.kubectl("create", "secret", "generic", "llm", "--from-literal=key=sk-planted")
    # The key is read first, so a complaint about the file's content shows that both arrived.
    spec = reaching("http://127.0.0.1:9", apiKeySecret={"name": "llm", "key": "key"})
    namespace.apply(
        spec | {"scenarios": [scenario(workload=dataset("pvc://tokenizers/smollm2/tokenizer.json", "parquet"))]}
    )
    failure = namespace.finished()["failure"]
    assert (failure["reason"], "tokenizers/smollm2/tokenizer.json" in failure["message"]) == ("BadData", True)


def test_an_absent_gpu_stays_pending_and_says_why(namespace):
    namespace.apply(simulated(gpu={"model": "H100"}))
    status = namespace.until(lambda status: reason(status) == "Unschedulable" and "engine" in status["message"])

    assert (status["phase"], conditions(status)["Finished"]) == ("Pending", "False")
    why = "No node has the GPU H100; the cluster has 1 x NVIDIA-A10G (1 node), 4 x NVIDIA-A30 (1 node)."
    assert status["message"].startswith(why)
    eventually(lambda: why in namespace.kubectl("describe", "ibench/test").stdout.partition("Events:")[2])


def test_a_benchmark_waits_for_the_gpu_that_another_holds(namespace):
    gpu = {"model": "a10g"}
    namespace.apply(simulated(endless(1), gpu=gpu), "holder")
    namespace.until(measuring(1), "holder")
    namespace.apply(simulated(gpu=gpu))
    namespace.until(lambda status: "Insufficient nvidia.com/gpu" in status["message"])

    namespace.kubectl("delete", "ibench/holder")
    status = namespace.finished()
    assert (status["phase"], status["environment"]["node"]) == ("Succeeded", "gpu-a10g")
    assert "NoGpuTelemetry" in [warning["reason"] for warning in status["results"][0]["warnings"]]


@pytest.mark.slow
def test_killing_the_operator_during_a_point_loses_and_repeats_nothing(namespace, operator_namespace):
    # The last scenario keeps the load generator's pod, and so its log.
    namespace.apply(simulated(scenario(output_tokens=50, concurrency=[4, 1, 3], requests=6), endless(2)))
    namespace.until(measuring(1))
    committed = uids(namespace.children("configmaps", "measurement"))
    operator_namespace.kubectl("delete", "pods", "--all", "--grace-period", "0", "--force")

    status = namespace.until(measuring(2))
    assert (status["run"]["attempt"], status["progress"]) == (1, "3/4")
    assert committed.items() < uids(namespace.children("configmaps", "measurement")).items()
    assert [result["requests"] for result in status["results"]] == [{"succeeded": 6, "failed": 0}] * 3
    log = namespace.kubectl("logs", namespace.pod("loadgen")["metadata"]["name"]).stdout
    assert [line[-1] for line in log.splitlines() if "Measuring" in line] == ["4", "1", "3", "2"]
