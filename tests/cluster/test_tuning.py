"""Tuning a real llama-server, and serving with what it found. This takes minutes, so it needs `--tuning`."""

import pytest
import yaml

from support.kube import Namespace, conditions
from support.specs import MODEST_LOADGEN, scenario
from support.stored import inferbench

# Without its prefix cache, the engine reads about eight times as many tokens, which no noise can hide. Each prompt
# has over 64 tokens of its own, since this build of llama.cpp reads a smaller batch over ten times as slowly.
TRAFFIC = scenario(
    input_tokens=700, output_tokens=2, synthetic={"sharedPrefixTokens": 620}, concurrency=[1], requests=5, warmup="0s"
)
TEMPLATE = {
    "model": {"name": "smollm2", "source": "pvc://weights/smollm2.gguf", "tokenizer": "pvc://tokenizers/smollm2"},
    "engine": {
        "type": "llama-cpp",
        "image": "localhost/llama-server:dev",
        "maxModelLen": 1024,
        "maxSequences": 1,
        "prefixCaching": False,
        "args": ["--threads", "1", "--ubatch-size", "256"],
    },
    "scenarios": [TRAFFIC],
    "cost": {"perHour": 3600},  # A second costs 1.
} | MODEST_LOADGEN
BUDGET = 900
# Two trials have the cache, so a busy machine may void one of them.
SUITE = {
    "template": TEMPLATE,
    "matrix": [
        {"name": "cache", "field": "engine.prefixCaching", "values": [False, True]},
        {"name": "ubatch", "flag": "--ubatch-size", "values": [256, 512]},
    ],
    "exclude": [{"cache": False, "ubatch": 512}],
    "tune": {"objective": "latency", "trials": 3},
    "budget": {"cost": BUDGET},
}


@pytest.fixture
def default(cluster, request):
    """It has the claims, and admits an image that runs as root."""
    if not request.config.getoption("--tuning"):
        pytest.skip("it needs --tuning")
    namespace = Namespace(cluster, "default")
    yield namespace
    namespace.kubectl("delete", "deployment,service", "--selector", "app.kubernetes.io/instance=tuned")


def read_latency_ms(status):
    (result,) = status["results"]
    assert result["requests"] == {"succeeded": 5, "failed": 0}
    return result["e2eMs"]["p50"]


def test_a_gain_is_confirmed_through_a_killed_operator_and_its_export_serves_as_fast(default, operator_namespace):
    suites = default.suites
    suites.apply(SUITE)
    suites.until(lambda status: len(status.get("cells", [])) > 1)
    operator_namespace.kubectl("delete", "pods", "--all", "--grace-period", "0", "--force")
    status = suites.until(lambda status: conditions(status).get("Finished") == "True", patience_s=1200)

    best, cells = status["best"], suites.cells()
    print(status["message"], status["run"]["spend"])
    assert (conditions(status)["Ready"], best["confirmed"], best["values"].get("cache")) == ("True", True, "true"), best
    assert best["improvement"] > 0.3
    assert [each["status"]["run"]["attempt"] for each in cells.values()] == [1] * (3 + 6)
    assert all(each["spec"]["budget"]["cost"] <= BUDGET for each in cells.values())
    assert 0 < status["run"]["spend"]["cost"] <= BUDGET

    source = ("isuite/test", "--namespace", default.name, "--kubeconfig", default.cluster.kubeconfig)
    exported = inferbench("export", *source, "--name", "tuned")
    assert exported.exit_code == 0, exported.stderr
    default.kubectl("apply", "-f", "-", stdin=exported.stdout)
    default.kubectl("rollout", "status", "deployment/tuned-engine", "--timeout", "3m")
    default.apply(yaml.safe_load(exported.stderr.partition("in its namespace:")[2])["spec"], "check")
    served_ms = read_latency_ms(default.finished("check"))

    def list_latencies_ms(cache):
        return [read_latency_ms(each["status"]) for values, each in cells.items() if values.startswith(cache)]

    tuned_ms, poor_ms = list_latencies_ms("true"), list_latencies_ms("template")
    print(f"served in {served_ms} ms, tuned {tuned_ms}, template {poor_ms}")
    assert min(tuned_ms) / 2 < served_ms < min(2 * max(tuned_ms), min(poor_ms))
