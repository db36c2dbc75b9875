"""Real vLLM and Ollama in the pods that the operator builds. They run on the CPU, whatever GPU their pod is given."""

import json

import pytest
import yaml

from inferbench_operator.manifests.pod_parts import RESTRICTED
from support.kube import NamespaceWithoutGrowth, conditions
from support.real_engines import TEMPLATE_TOKENS
from support.real_router import ROUTER
from support.specs import MODEST_LOADGEN, scenario
from support.system import ROOT

DEMO = yaml.safe_load((ROOT / "examples/demo-vllm.yaml").read_text())["spec"] | MODEST_LOADGEN
# As OpenShift would run it: a UID that the image does not know, in root's group.
ARBITRARY_UID = {
    "spec": {
        "securityContext": {"runAsUser": 1000680000, "runAsGroup": 0},
        "containers": [{"name": "engine", "securityContext": RESTRICTED | {"readOnlyRootFilesystem": False}}],
    }
}
# Each layout has its fields of the engine, and the requests that each replica must finish.
LAYOUTS = {
    "replicas": ({"replicas": 2, "router": ROUTER}, {"engine-0": 4, "engine-1": 4}),
    "prefill": ({"prefill": {"replicas": 1}, "router": ROUTER}, {"engine-0": 8, "prefill-0": 8}),
    "nodes": ({"nodes": 2, "parallelism": {"pipeline": 2}}, {}),
}


def pytest_generate_tests(metafunc):
    if "layout" in metafunc.fixturenames:
        metafunc.parametrize("layout", LAYOUTS if metafunc.config.getoption("--every-layout") else ["replicas"])


@pytest.fixture
def restricted(namespace):
    """A namespace that enforces Pod Security `restricted`, with claims like those of the default one."""
    for name in ("weights", "tokenizers"):
        common = {"storageClassName": "", "accessModes": ["ReadOnlyMany"]}
        volume_name, size = f"{namespace.name}-{name}", {"storage": "1Gi"}
        volume = common | {"capacity": size, "hostPath": {"path": f"/run/models/{name}"}}
        claim = common | {"resources": {"requests": size}, "volumeName": volume_name}
        for kind, own_name, spec in (("PersistentVolume", volume_name, volume), ("PersistentVolumeClaim", name, claim)):
            manifest = {"apiVersion": "v1", "kind": kind, "metadata": {"name": own_name}, "spec": spec}
            namespace.kubectl("create", "-f", "-", stdin=json.dumps(manifest))
    return namespace


def finished(namespace):
    return namespace.until(lambda status: conditions(status)["Finished"] == "True", patience_s=600)


@pytest.mark.every_ip_family
def test_the_default_engine_gives_percentiles_goodput_and_gpu_figures(cluster, stand_in_exporter):
    default = NamespaceWithoutGrowth(cluster, "default")
    load = scenario(input_tokens=32, output_tokens=16, concurrency=[2], requests=24, warmup="1s")
    assert "type" not in DEMO["engine"]
    default.apply(DEMO | {"gpu": {"model": "A10G"}, "scenarios": [load], "slo": {"ttft": "1m"}})
    status = finished(default)

    assert status["phase"] == "Succeeded", status
    environment, (result,) = status["environment"], status["results"]
    assert (environment["engineVersion"], environment["node"]) == ("0.31.0", "gpu-a10g")
    count = result["requests"]["succeeded"]
    assert result["tokens"] == {"input": count * (32 + TEMPLATE_TOKENS), "output": count * 16}
    assert 0 < result["ttftMs"]["p50"] <= result["ttftMs"]["p99"] < result["e2eMs"]["p99"]
    assert (result["goodput"]["attainment"], result["goodput"]["requestsPerSecond"] > 0) == (1, True)
    gpu = result["gpu"]
    assert (gpu["source"], gpu["simulated"], gpu["meanPowerWatts"] > 0) == ("dcgm", True, True)
    assert 0 < gpu["peakMemoryMiB"] <= 23028
    # The node's GPU is only counted, and the result must not pass for that of an A10G.
    assert (conditions(status)["Valid"], [each["reason"] for each in status["warnings"]]) == ("False", ["CpuFallback"])


@pytest.mark.slow
def test_vllm_runs_as_several_pods_under_an_arbitrary_uid_in_a_restricted_namespace(restricted, layout):
    fields, requests_by_replica = LAYOUTS[layout]
    # On a CPU, vLLM's blocks hold 128 tokens.
    load = scenario(input_tokens=160, output_tokens=8, concurrency=[2], requests=8, warmup="0s")
    restricted.apply(DEMO | {"engine": DEMO["engine"] | fields | {"podTemplate": ARBITRARY_UID}, "scenarios": [load]})
    status = finished(restricted)
    assert (status["phase"], status.get("failure"), status["run"]["attempt"]) == ("Succeeded", None, 1)
    (result,) = status["results"]
    assert result["requests"] == {"succeeded": 8, "failed": 0}
    assert result["tokens"] == {"input": 8 * (160 + TEMPLATE_TOKENS), "output": 8 * 8}

    # These figures come from the engines' own counters, and those above from the replies.
    replicas = result.get("replicas", [])
    assert {each["name"]: each["requests"] for each in replicas} == requests_by_replica
    answering = [each for each in replicas if each["role"] != "prefill"] or [result]
    assert sum(each["engine"]["outputTokens"] for each in answering) == result["engine"]["outputTokens"] == 8 * 8
    assert (result["engine"].get("kvTransferredBytes", 0) > 0) == ("prefill" in fields)


@pytest.mark.every_ip_family
def test_ollama_runs_there_too_and_its_fall_back_to_the_cpu_is_seen(restricted):
    engine = {"type": "ollama", "image": DEMO["engine"]["image"], "config": {"num_thread": 1}}
    spec = DEMO | {"model": DEMO["model"] | {"source": "pvc://weights/smollm2.gguf"}, "gpu": {"model": "A10G"}}
    load = scenario(concurrency=[1], requests=2, request={"ignoreEos": False})
    restricted.apply(spec | {"engine": engine | {"podTemplate": ARBITRARY_UID}, "scenarios": [load]})
    status = finished(restricted)
    assert (status["phase"], status.get("failure")) == ("Succeeded", None)
    assert (status["environment"]["engineVersion"], status["results"][0]["requests"]["succeeded"]) == ("0.24.0", 2)
    assert [each["reason"] for each in status["warnings"]] == ["CpuFallback"]
