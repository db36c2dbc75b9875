"""A server that already runs: the wait for its rollout, its pods as the target, and changes of those pods."""

from datetime import timedelta

import httpx
import pytest

from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.runtime.work_queue import CAN_WAIT
from inferbench_storage import config_maps
from support.pipeline import NOW
from support.snapshots import running
from support.world import is_at_rest, operate, until

RESOURCE = {"resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "llm"}}
SELECTOR = {"podSelector": {"app": "llm"}}


def server(number):
    container = {"ports": [{"containerPort": 9000}], "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    manifest = {"metadata": {"name": f"llm-{number}"}, "spec": {"containers": [container]}}
    pod = running(manifest, "server", podIP=f"192.0.2.{number}")
    pod["metadata"]["uid"] = f"uid-{number}"
    return pod


def deployment(available=2):
    return {
        "kind": "Deployment",
        "metadata": {"name": "llm", "generation": 1},
        "spec": {"replicas": 2, "selector": {"matchLabels": {"app": "llm"}}},
        "status": {"observedGeneration": 1, "replicas": 2, "updatedReplicas": 2, "availableReplicas": available},
    }


def reach(world, **endpoint):
    del world.resource["spec"]["engine"]
    world.edit(endpoint={"url": "http://llm.example", **endpoint}, retries=0, artifacts={"url": "s3://bucket"})
    world.endpoint_pods, world.serving_resource = [server(1), server(2)], deployment()


def targets(world):
    return [each.target for each in world.loadgens.values() if each.target]


def stored(world):
    return [config_maps.read_measurement(each).measurement for each in world.all("ConfigMap") if "binaryData" in each]


def changes(world):
    return [each.server_change for each in stored(world)]


async def test_a_run_waits_for_the_rollout_and_says_what_for(world):
    reach(world, **RESOURCE)
    for world.serving_resource, world.endpoint_pods, why in [
        (ApiError(404, "Not Found"), [], "the cluster has no kind Deployment in apps/v1"),
        (ApiError(404, 'deployments.apps "llm" not found'), [], "it does not exist in the namespace team"),
        (deployment(available=1), [server(1)], "1 of 2 replicas are ready"),
        (deployment(), [], "it has no ready pod that takes requests"),
    ]:
        await operate(world, passes=6)
        assert world.status.message.startswith(f"Waiting for the Deployment llm to roll out: {why}")
        assert (world.status.phase, world.status.latest.reason, targets(world)) == ("Pending", "AwaitingRollout", [])
    world.endpoint_pods = [server(1), server(2)]
    await operate(world, passes=20)
    (target,) = targets(world)
    assert (target.url, target.more_urls) == ("http://llm.example", [])
    assert [(each.name, each.url) for each in target.replicas] == [
        ("llm-1", "http://192.0.2.1:9000"),
        ("llm-2", "http://192.0.2.2:9000"),
    ]
    assert (changes(world), world.status.environment.gpu_count) == ([None, None], 2)


async def test_a_saturated_point_is_not_tried_again_on_pods_that_have_changed_since(world):
    reach(world, **SELECTOR)
    world.spare_processes, world.saturates = 1, lambda given: given.point.concurrency > 1 and not given.min_processes
    for _ in range(20):
        await operate(world, passes=2)
        if world.status.run.growth:
            break
    assert [each.state.retry for each in world.loadgens.values()] == [0]
    world.endpoint_pods = [server(1), server(3)]
    await operate(world, passes=30)
    assert (changes(world), world.status.run.attempt) == ([None, None], 2)


async def test_no_pass_is_put_off_while_the_endpoints_pods_are_watched(world):
    reach(world, **SELECTOR)
    world.is_measuring_slowly = True
    await until(world, lambda: any(each.state.busy for each in world.loadgens.values()))
    async with httpx.AsyncClient(transport=httpx.MockTransport(world.serve)) as http:
        pause = await reconcile(Context(world, http, Image("inferbench"), ()), Memory(), "team", "test")
        assert await pause() is not CAN_WAIT


async def test_a_kind_that_the_operator_may_not_read_fails_the_run_before_any_pod_starts(world):
    reach(world, **RESOURCE)
    world.serving_resource = ApiError(403, "forbidden")
    await operate(world, passes=3)
    failure = world.status.failure
    assert (failure.reason, "rbac.readKinds" in failure.hint, world.loadgens) == ("AccessDenied", True, {})


async def test_a_pod_must_match_both_the_resource_and_the_selector(world):
    async def note_selector(kind, namespace, labels="", *fields, **options):
        selectors.add(labels)
        return await find(kind, namespace, labels, *fields, **options)

    selectors, find, world.find = set(), world.find, note_selector
    reach(world, podSelector={"tier": "gpu"}, **RESOURCE)
    await operate(world, passes=2)
    assert "app=llm,tier=gpu" in selectors


async def test_per_pod_waits_for_a_pod_and_one_pod_is_no_list_of_replicas(world):
    reach(world, perPod=True, **SELECTOR)
    world.endpoint_pods = []
    await operate(world, passes=6)
    assert (targets(world), "endpoint.perPod" in world.status.message) == ([], True)
    world.endpoint_pods = [server(1)]
    await operate(world, passes=1)
    assert [(each.url, each.replicas) for each in targets(world)] == [("http://192.0.2.1:9000", [])]


CHANGES = {
    "replaced": lambda world: world.endpoint_pods[1].update(server(3)),
    "from 2 to 3": lambda world: world.endpoint_pods.append(server(3)),
    "from 2 to 1": lambda world: world.endpoint_pods[1]["status"].update(conditions=[]),
    "restarted": lambda world: world.endpoint_pods[0]["status"]["containerStatuses"][0].update(restartCount=1),
    "not ready for a while": lambda world: world.endpoint_pods[0]["status"]["conditions"][0].update(
        lastTransitionTime=NOW.isoformat()
    ),
    "from generation 1 to 2": lambda world: world.serving_resource["metadata"].update(generation=2),
    "was deleted": lambda world: setattr(world, "serving_resource", ApiError(404, '"llm" not found')),
}


@pytest.mark.parametrize("how", CHANGES)
async def test_a_change_during_a_point_is_kept_even_if_it_is_undone_and_the_operator_restarts(world, how):
    reach(world, **RESOURCE)
    world.is_measuring_slowly = True
    await until(world, lambda: any(each.state.busy for each in world.loadgens.values()))
    CHANGES[how](world)
    await operate(world, passes=1)
    world.endpoint_pods, world.serving_resource, world.is_measuring_slowly = [server(1), server(2)], deployment(), False
    await until(world, lambda: is_at_rest(world))
    first, second = changes(world)
    assert (how in first, second, world.status.phase) == (True, None, "Succeeded")
    assert "ServerPodsChanged" in [each.reason for each in world.status.results[0].warnings]
    assert not world.status.holds("Valid")
    assert [each.server_change for each in world.closing.committed] == [first, None]


@pytest.mark.parametrize("fields", [RESOURCE, SELECTOR])
async def test_a_change_between_points_voids_none_and_the_load_follows_the_new_pods(world, fields):
    reach(world, perPod=True, **fields)
    await until(world, lambda: changes(world))
    for number in (3, 4):
        world.endpoint_pods[1] = server(number)
        await until(world, lambda count=number - 1: len(targets(world)) == count)
    await operate(world, passes=20)
    assert [(each.more_urls, each.replicas[1].name) for each in targets(world)] == [
        ([f"http://192.0.2.{number}:9000"], f"llm-{number}") for number in (2, 3, 4)
    ]
    assert (changes(world), world.status.phase) == ([None, None], "Succeeded")
    assert [each.reason for each in world.status.run.disruptions] == ["ServerChanged"]


async def test_a_server_that_was_scaled_down_is_waited_for_only_for_a_while(world):
    reach(world, **SELECTOR)
    await until(world, lambda: changes(world))
    world.endpoint_pods.pop()
    await operate(world, passes=6)
    assert "1 of 2 are ready" in world.status.message
    world.now += timedelta(minutes=10)
    await operate(world, passes=20)
    assert (world.status.phase, [each.environment.server_pods for each in stored(world)]) == ("Succeeded", [2, 1])


@pytest.mark.parametrize(
    ("change", "differs"),
    [({"args": ["--kv-cache-dtype", "fp8"]}, True), ({"image": "llm:2"}, True), ({"workingDir": "/tmp"}, False)],
)
async def test_points_from_before_and_after_a_rollout_of_other_settings_are_not_one_result(world, change, differs):
    reach(world, **RESOURCE)
    await until(world, lambda: changes(world))
    world.endpoint_pods = [server(3), server(4)]
    for pod in world.endpoint_pods:
        pod["spec"]["containers"][0] |= change
    await until(world, lambda: is_at_rest(world))
    assert changes(world) == [None, None]
    warnings = {each.reason: each.message for each in world.status.results[1].warnings}
    assert ("images and arguments" in warnings.get("SetupChanged", "")) == differs


def add_claim(world, name, driver, devices):
    results = [{"driver": driver, "pool": "node", "device": device} for device in devices]
    metadata = {"name": name, "ownerReferences": [world.resource["metadata"]]}
    world.add(
        {"kind": "ResourceClaim", "metadata": metadata, "status": {"allocation": {"devices": {"results": results}}}}
    )


async def test_gpus_from_claims_are_counted_once_beside_those_of_a_device_plugin(world):
    reach(world, **SELECTOR)
    add_claim(world, "own", "gpu.nvidia.com", ["gpu-0", "gpu-1"])
    add_claim(world, "shared", "gpu.nvidia.com", ["gpu-2"])
    add_claim(world, "network", "dra.net", ["nic-0"])
    device = {"name": "gpu-0", "attributes": {"productName": {"string": "NVIDIA H100 PCIe"}}}
    offer = {"driver": "gpu.nvidia.com", "pool": {"name": "node"}, "devices": [device]}
    metadata = {"name": "slice", "ownerReferences": [world.resource["metadata"]]}
    world.add({"kind": "ResourceSlice", "metadata": metadata, "spec": offer})
    world.endpoint_pods.append(server(3))
    for pod in world.endpoint_pods[1:]:
        del pod["spec"]["containers"][0]["resources"]
        pod["spec"]["resourceClaims"] = [{"name": name, "resourceClaimName": name} for name in ("shared", "network")]
    pod["spec"]["resourceClaims"].append({"name": "gpus", "resourceClaimTemplateName": "template"})
    pod["status"]["resourceClaimStatuses"] = [{"name": "gpus", "resourceClaimName": "own"}]
    await operate(world, passes=30)
    found = world.status.environment
    assert (found.gpu_count, found.gpu_product) == (4, "NVIDIA-H100-PCIe")
