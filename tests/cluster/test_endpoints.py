"""A server that already runs: a real Deployment of two simulators, one fast and one slow, behind real Services."""

import json

import pytest

from inferbench_operator.manifests.pod_parts import RESTRICTED
from support.kube import conditions, measuring, reason
from support.specs import MODEL, MODEST_LOADGEN, scenario

LABELS = {"app": "llm"}
RESOURCE = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "llm"}
REQUESTS, OUTPUT_TOKENS, SLOW_STEP_MS = 60, 4, 40
STEADY = {"rate": [20], "requests": REQUESTS}
# The two pods have one template, so each takes its speed from its node.
SERVE = f"""
[ "$NODE" = gpu-a10g ] && step={SLOW_STEP_MS} || step=2
exec python -m inferbench_simulator engine --model test-model --host "" --step-ms $step
"""


@pytest.fixture
def server(namespace):
    """Its pods select a node that does not exist, so its rollout is stuck until the test corrects that."""
    container = {
        "name": "server",
        "image": "localhost/inferbench:dev",
        "command": ["sh", "-c", SERVE],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "ports": [{"name": "http", "containerPort": 8000}],
        "readinessProbe": {"httpGet": {"path": "/health", "port": "http"}, "periodSeconds": 1, "timeoutSeconds": 10},
        "securityContext": RESTRICTED,
    }
    apart = {"labelSelector": {"matchLabels": LABELS}, "topologyKey": "kubernetes.io/hostname"}
    pod = {
        "containers": [container],
        "nodeSelector": {"nvidia.com/gpu.present": "never"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
    }
    deployment = {
        "replicas": 2,
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": pod},
    }
    objects = [
        ("apps/v1", "Deployment", "llm", deployment),
        ("v1", "Service", "llm", {"selector": LABELS, "ports": [{"port": 80, "targetPort": "http"}]}),
        ("v1", "Service", "headless", {"selector": LABELS, "clusterIP": "None", "ports": [{"port": 8000}]}),
    ]
    items = [
        {"apiVersion": api, "kind": kind, "metadata": {"name": name}, "spec": spec} for api, kind, name, spec in objects
    ]
    namespace.kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    yield
    namespace.kubectl("delete", "deployment/llm")


def build_spec(url, load, **endpoint):
    points = scenario(output_tokens=OUTPUT_TOKENS, warmup="0s", **load)
    endpoint |= {"url": url, "resource": RESOURCE}
    return {"model": MODEL, "endpoint": endpoint, "scenarios": [points]} | MODEST_LOADGEN


def list_pods(namespace):
    pods = namespace.cluster.http.get(namespace.path("pods"), params={"labelSelector": "app=llm"}).json()["items"]
    return sorted(pod["metadata"]["name"] for pod in pods)


def count_requests(result):
    return {replica["name"]: replica["requests"] for replica in result["replicas"]}


def list_warnings(status):
    return {each["reason"] for part in (status, *status["results"]) for each in part.get("warnings", [])}


@pytest.mark.slow
@pytest.mark.usefixtures("server")
def test_a_deployment_is_waited_for_and_each_of_its_pods_is_accounted_for(namespace):
    namespace.apply(build_spec("http://llm", STEADY, perPod=True), "per-pod")
    waiting = namespace.until(lambda status: reason(status) == "AwaitingRollout", "per-pod")
    assert (waiting["phase"], "Deployment llm" in waiting["message"]) == ("Pending", True), waiting
    selector = {"spec": {"template": {"spec": {"nodeSelector": {"nvidia.com/gpu.present": "true"}}}}}
    namespace.kubectl("patch", "deployment/llm", "--patch", json.dumps(selector))

    status = namespace.finished("per-pod")
    (result,), pods = status["results"], list_pods(namespace)
    halves = dict.fromkeys(pods, REQUESTS // 2)
    assert (count_requests(result), status["environment"]["serverPods"]) == (halves, 2)
    assert result["e2eMs"]["p90"] >= OUTPUT_TOKENS * SLOW_STEP_MS
    assert list_warnings(status).isdisjoint({"UnevenReplicas", "ServerPodsChanged"})

    # A headless Service's name has an address for each pod.
    namespace.apply(build_spec("http://headless:8000", STEADY), "headless")
    assert count_requests(namespace.finished("headless")["results"][0]) == halves

    # A plain Service balances connections, so one client's requests all land on one pod.
    namespace.apply(build_spec("http://llm", {"concurrency": [1], "requests": REQUESTS}), "by-luck")
    status = namespace.finished("by-luck")
    assert sorted(count_requests(status["results"][0]).values()) == [0, REQUESTS]
    assert "UnevenReplicas" in list_warnings(status)

    namespace.apply(build_spec("http://llm", {"concurrency": [2], "duration": "10s", "maxErrorRate": 1}), "replaced")
    namespace.until(measuring(2), "replaced")
    namespace.kubectl("delete", "pod", pods[0], "--wait=false")
    status = namespace.finished("replaced")
    assert (conditions(status)["Valid"], "ServerPodsChanged" in list_warnings(status)) == ("False", True), status
