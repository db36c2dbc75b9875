"""The real scheduler, on nodes in each scheme of labels."""

import json

import pytest

from inferbench_cli.plan import benchmark_plan
from inferbench_core.manifest import parse_manifest
from support.kube import manifest, measuring, reason
from support.nodes import NODES, PLACEMENTS
from support.specs import scenario, simulated
from support.system import eventually

ENDLESS = scenario(concurrency=[1], duration="1h", warmup="0s")


@pytest.fixture
def paper_nodes(cluster):
    """With no kubelet: the scheduler binds pods to them, and nothing runs."""
    for name, (labels, resource) in NODES.items():
        taint = {"key": resource.replace("mig-1g.10gb", "gpu"), "value": "present", "effect": "NoSchedule"}
        node = {
            "metadata": {"name": f"paper-{name}", "labels": labels | {"paper": "true"}},
            "spec": {"taints": [taint | ({"key": "sku", "value": "gpu"} if "azure" in name else {})]},
            "status": {"capacity": {"pods": "9", resource: "1"}},
        }
        cluster.http.post("/api/v1/nodes", json=node).raise_for_status()
    yield
    cluster.kubectl("delete", "nodes", "--selector", "paper")


def test_each_request_fills_its_nodes_and_no_other(cluster, namespace, paper_nodes):
    tolerations = [{"key": f"node.kubernetes.io/{key}", "operator": "Exists"} for key in ("not-ready", "unreachable")]
    template = {"spec": {"nodeSelector": {"paper": "true"}, "tolerations": tolerations}}
    pods = namespace.path("pods")

    def settled():
        found = cluster.http.get(pods).json()["items"]
        return all(pod["status"].get("conditions") for pod in found) and found

    for gpu, names in PLACEMENTS:
        spec = simulated(gpu=gpu) | {"engine": {"type": "simulator", "podTemplate": template}}
        pod = benchmark_plan.build_objects(parse_manifest(json.dumps(manifest(spec)).encode())[0], "inferbench")[-1]
        for _ in range(len(names.split()) + 1):  # each node has room for one, so the last would have to stray
            cluster.http.post(pods, json=pod | {"metadata": {"generateName": "engine-"}}).raise_for_status()
        landed = [each["spec"].get("nodeName", "nowhere") for each in eventually(settled)]
        cluster.http.delete(pods, params={"gracePeriodSeconds": 0}).raise_for_status()
        assert sorted(landed) == sorted(["nowhere", *(f"paper-{name}" for name in names.split())]), gpu


@pytest.mark.parametrize(
    ("model", "node", "product"),
    [
        ("a100-80gb", "gke-a100-80", "A100-80GB"),
        pytest.param("L4", "aws-l4", "L4", marks=pytest.mark.slow),
        pytest.param("MI300X", "mi300x", "AMD_Instinct_MI300X_OAM", marks=pytest.mark.slow),
    ],
)
def test_a_benchmark_waits_for_a_node_that_does_not_exist_yet(cluster, namespace, model, node, product):
    namespace.apply(simulated(gpu={"model": model}))
    namespace.until(lambda status: status["message"].startswith(f"No node has the GPU {model}"))
    with cluster.adding_gpus(*NODES[node]):
        status = namespace.finished()
        namespace.until_no_pods()
    assert (status["phase"], status["environment"]["gpuProduct"], "warnings" in status) == ("Succeeded", product, False)


@pytest.mark.slow
@pytest.mark.parametrize("exclusive", ["holder", "test"])
def test_an_exclusive_node_is_shared_with_daemons_only(cluster, namespace, stand_in_exporter, exclusive):
    elsewhere = cluster.restricted_namespace()
    elsewhere.apply(simulated(ENDLESS, gpu={"model": "A30", "exclusiveNode": exclusive == "holder"}), "holder")
    elsewhere.until(measuring(1), "holder")
    namespace.apply(simulated(gpu={"model": "A30", "exclusiveNode": exclusive == "test"}))
    namespace.until(lambda status: "anti-affinity" in status["message"])  # though three of its GPUs are free

    # The scheduler takes five minutes to look again at a pod that another's rule kept out.
    if exclusive == "test":
        elsewhere.kubectl("delete", "ibench/holder")
        assert namespace.finished()["environment"]["node"] == "gpu-a30"


def test_a_queued_engine_waits_until_it_is_admitted(namespace):
    """The test plays Kueue, which gates a pod that has its label."""
    gated = {"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}
    namespace.apply(simulated(queue="team-a") | {"engine": {"type": "simulator", "podTemplate": gated}})
    assert namespace.until(lambda status: reason(status) == "Queued")["phase"] == "Pending"
    metadata = namespace.pod("engine")["metadata"]
    assert metadata["labels"]["kueue.x-k8s.io/queue-name"] == "team-a"

    namespace.kubectl("patch", "pod", metadata["name"], "--type=merge", "-p", '{"spec": {"schedulingGates": []}}')
    assert namespace.finished()["phase"] == "Succeeded"
