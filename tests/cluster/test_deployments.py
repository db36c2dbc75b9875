"""Deployments of several simulators, placed by the real scheduler."""

import re

import pytest

from support.dra_driver import Card, offering_cards
from support.kube import MERGE, conditions, reason
from support.specs import MODEST_LOADGEN, scenario, simulated
from support.system import eventually

IDLE_A30_WATTS = 0.15 * 165
GATED = {"spec": {"schedulingGates": [{"name": "example.com/test"}]}}
CARDS = [
    Card("NVIDIA L40S", "46068Mi", "Ada Lovelace", "8.9.0"),
    Card("NVIDIA A100-SXM4-40GB", "40Gi", "Ampere", "8.0.0"),
    Card("NVIDIA L4", "23034Mi", "Ada Lovelace", "8.9.0"),
    Card("NVIDIA A100-SXM4-80GB", "80Gi", "Ampere", "8.0.0"),
    Card("NVIDIA H100 80GB HBM3", "81559Mi", "Hopper", "9.0.0"),
]


def build_group(replicas, *scenarios, engine=None, **fields):
    spec = simulated(*scenarios, gpu={"model": "A30"}, **fields) | MODEST_LOADGEN
    return spec | {"engine": spec["engine"] | {"replicas": replicas} | (engine or {})}


def list_placed(namespace, name="test"):
    return [pod for pod in namespace.children("pods", "engine", name) if "nodeName" in pod["spec"]]


def read_ready_time(pod):
    return next(each["lastTransitionTime"] for each in pod["status"]["conditions"] if each["type"] == "Ready")


@pytest.mark.slow
def test_eight_replicas_start_side_by_side_and_each_is_measured_and_paid_for(namespace, eight_a30s, stand_in_exporter):
    # In a closed loop a replica that gets less CPU would finish fewer. These requests overlap, so the power is steady.
    load = scenario(output_tokens=60, rate=[8], arrivals="constant", duration="15s", warmup="4s")
    namespace.apply(build_group(8, load, args=["--step-ms=50", "--startup-seconds=2"], cost={"perGpuHour": 1.5}))
    namespace.until(lambda status: status["phase"] == "Running")
    pods = namespace.children("pods", "engine")
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == ["cpu"] * 4 + ["gpu-a30"] * 4
    assert max(pod["metadata"]["creationTimestamp"] for pod in pods) <= min(map(read_ready_time, pods))

    status = namespace.finished()
    namespace.until_no_pods()
    (result,) = status["results"]
    replicas, throughput = result["replicas"], result["throughput"]
    assert [each["name"] for each in replicas] == [f"engine-{number}" for number in range(8)]
    counts = [each["requests"] for each in replicas]
    assert max(counts) - min(counts) <= 3 < min(counts)  # The warm-up, the window and the cool-down are each dealt out.
    assert sum(counts) * 60 == result["engine"]["outputTokens"]
    assert (status["environment"]["gpuCount"], result["cost"]["perHour"]) == (8, 12)
    assert throughput["outputTokensPerSecondPerGpu"] == pytest.approx(throughput["outputTokensPerSecond"] / 8, 0.01)
    for replica in replicas:
        assert IDLE_A30_WATTS < replica["gpu"]["meanPowerWatts"] <= 165, replica
    # A busy machine leaves gaps between the readings, and then no energy is given.
    is_withheld = any(each["reason"] == "EnergyWithheld" for each in result.get("warnings", []))
    assert ("energyJoules" in result["gpu"]) != is_withheld
    for figure in ["meanPowerWatts"] if is_withheld else ["meanPowerWatts", "energyJoules"]:
        assert result["gpu"][figure] == pytest.approx(sum(each["gpu"][figure] for each in replicas), 0.02)


@pytest.mark.slow
def test_a_group_that_is_only_partly_scheduled_gives_its_gpus_back(namespace, set_timeouts):
    set_timeouts(group_grace_s=5)
    namespace.apply(build_group(5), "too-big")
    status = namespace.until(lambda status: reason(status) == "GroupIncomplete", "too-big")
    assert status["phase"] == "Pending"
    assert re.search(r"1 of 5 pods are without a node: engine-\d \(1 x A30\)", status["message"]), status
    eventually(lambda: not list_placed(namespace, "too-big"))
    namespace.kubectl("delete", "ibench/too-big", "--cascade=foreground")

    # Each of these needs three of the four A30s. Gates let the test deal two to each, as bad luck might.
    names = ("one", "other")

    def admit(pods):
        for pod in pods:
            if pod["spec"].get("schedulingGates"):
                path = namespace.path("pods", pod["metadata"]["name"])
                namespace.cluster.http.patch(path, json={"spec": {"schedulingGates": []}}, headers=MERGE)

    def has_one_let_go():
        return any(namespace.status(name)["run"]["attempt"] > 1 for name in names)

    def admit_all_until_finished():
        admit([pod for name in names for pod in namespace.children("pods", "engine", name)])
        return all(conditions(namespace.status(name))["Finished"] == "True" for name in names)

    for name in names:
        namespace.apply(build_group(3, engine={"podTemplate": GATED}), name)
    eventually(lambda: all(len(namespace.children("pods", "engine", name)) == 3 for name in names))
    admit([pod for name in names for pod in namespace.children("pods", "engine", name)[:2]])
    eventually(lambda: all(len(list_placed(namespace, name)) == 2 for name in names) or has_one_let_go())

    eventually(admit_all_until_finished, lambda: [namespace.status(name) for name in names], patience_s=400)
    assert [namespace.status(name)["phase"] for name in names] == ["Succeeded", "Succeeded"]
    assert has_one_let_go()


@pytest.mark.slow
def test_the_scheduler_allocates_each_claim_the_card_that_was_asked_for(cluster, namespace):
    """The first card that each name nearly matches is the wrong one."""
    wanted = {"l4": ("L4", 2), "a100": ("A100-80GB", 3)}

    def list_devices():
        claims = cluster.http.get(namespace.path("resourceclaims")).json()["items"]
        return {
            claim["metadata"]["ownerReferences"][0]["uid"]: [
                each["device"] for each in allocation["devices"]["results"]
            ]
            for claim in claims
            if (allocation := claim["status"].get("allocation"))
        }

    with offering_cards(cluster, "cpu", CARDS):
        for name, (model, _) in wanted.items():
            spec = simulated(gpu={"model": model, "allocation": "dra"}) | MODEST_LOADGEN
            namespace.apply(spec, name)
        devices = {}
        eventually(lambda: devices.update(list_devices()) or len(devices) == len(wanted))
        for name, (_, index) in wanted.items():
            status = namespace.finished(name)
            assert (status["phase"], devices[status["run"]["enginePodUid"]]) == ("Succeeded", [f"gpu-{index}"])
            assert status["environment"]["gpuProduct"] == CARDS[index].product_name.replace(" ", "-")
            namespace.until_no_pods(name)
        eventually(lambda: not list_devices())
