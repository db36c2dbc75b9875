"""Deployments of several pods: how they start, what the load generator is told, and which pod a failure names."""

from dataclasses import replace
from datetime import timedelta

import pytest

from inferbench_core.planning.points import resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_operator.benchmark import cpu_use, deployment_pods, observe_servers
from inferbench_operator.benchmark.pod_status import main_container
from inferbench_operator.manifests.deployment_objects import build_engine_objects
from inferbench_operator.manifests.engine_pod import ClusterFacts
from inferbench_operator.runtime.kube import ApiError
from support.pipeline import NOW
from support.snapshots import IDENTITY, NEW, running
from support.specs import on_gpu, simulated
from support.world import EVERY_ROLE, is_at_rest, operate, until

ENGINES = ["engine-0", "engine-0-worker-1", "engine-1", "engine-1-worker-1", "prefill-0", "prefill-0-worker-1"]


def target_of(world):
    return next((each.target for each in world.loadgens.values() if each.target), None)


def url_of(pod):
    return f"http://[{pod['status']['podIP']}]:8000"


def at(seconds):
    return (NOW + timedelta(seconds=seconds)).isoformat()


def crash(pod, second, code=1):
    ended = {"terminated": {"exitCode": code, "finishedAt": at(second)}}
    pod["status"] |= {"phase": "Failed", "containerStatuses": [{"name": main_container(pod), "state": ended}]}


def set_loading(pod):
    pod["status"]["conditions"] = [each for each in pod["status"]["conditions"] if each["type"] != "Ready"]


def add_node(world, name, product):
    node = {"kind": "Node", "metadata": {"name": name, "labels": {"nvidia.com/gpu.product": product}}}
    world.add(node)["metadata"]["ownerReferences"] = [world.resource["metadata"]]


async def test_one_pass_creates_every_engine_and_the_next_the_router_while_they_still_load(world):
    world.lay_out(**EVERY_ROLE)
    await until(world, lambda: world.servers)
    assert (sorted(world.servers), len(world.all("Service"))) == (ENGINES, 1)
    for pod in world.servers.values():
        set_loading(pod)
    await operate(world, passes=2)
    assert world.status.message.endswith("is loading the model on node. 0 of 3 replicas are ready.")
    command = world.status.environment.router_command
    assert f"--prefill '{url_of(world.servers['prefill-0'])}'" in command
    assert (command.count("--decode"), target_of(world)) == (2, None)
    assert "--role prefill" in world.status.environment.prefill_command


async def test_pods_are_created_and_deleted_side_by_side(world):
    def count_overlap(call):
        async def counted(resource):
            under_way.append(resource["kind"])
            peaks[call.__name__] = max(peaks.get(call.__name__, 0), under_way.count("Pod"))
            reply = await call(resource)
            under_way.remove(resource["kind"])
            return reply

        return counted

    under_way, peaks = [], {}
    world.lay_out(replicas=8)
    world.create, world.delete = count_overlap(world.create), count_overlap(world.delete)
    await operate(world, passes=30)
    assert (world.status.phase, peaks) == ("Succeeded", {"create": 8, "delete": 8})


async def test_an_operator_that_died_while_creating_the_pods_creates_the_rest_in_one_pass(world):
    world.lay_out(**EVERY_ROLE)
    await until(world, lambda: world.servers)
    kept = world.servers["engine-1"]["metadata"]["uid"]
    for place in ("engine-0", "prefill-0-worker-1"):
        del world.objects["Pod", world.servers[place]["metadata"]["name"]]
    await operate(world, passes=1)
    assert (sorted(world.servers), world.servers["engine-1"]["metadata"]["uid"]) == (ENGINES, kept)
    assert world.status.run.attempt == 1


async def test_the_load_goes_to_the_router_and_each_replica_is_named_with_its_workers(world):
    world.lay_out(**EVERY_ROLE)
    await until(world, lambda: target_of(world))
    target, pods = target_of(world), world.servers
    assert (target.url, target.more_urls) == (url_of(pods["router"]), [])
    assert [(each.name, each.role, each.url, each.pods) for each in target.replicas] == [
        (name, role, url_of(pods[name]), [pods[each]["metadata"]["name"] for each in (name, f"{name}-worker-1")])
        for name, role in [("engine-0", "decode"), ("engine-1", "decode"), ("prefill-0", "prefill")]
    ]


@pytest.mark.parametrize(("layout", "addresses", "replicas"), [({"replicas": 11}, 11, 11), ({"nodes": 2}, 1, 0)])
async def test_without_a_router_the_load_goes_to_every_leader(world, layout, addresses, replicas):
    world.lay_out(**layout)
    await until(world, lambda: target_of(world))
    target = target_of(world)
    assert [target.url, *target.more_urls] == [url_of(world.servers[f"engine-{n}"]) for n in range(addresses)]
    assert len(target.replicas) == replicas


def spread_over_nodes(data, cluster):
    spec = resolve(parse_spec(data))
    objects = build_engine_objects(IDENTITY, spec, NEW.image, 60, cluster)
    pods = [running(each, "engine", podIP=f"192.0.2.{number}") for number, each in enumerate(objects, 1)]
    for number, pod in enumerate(pods):
        pod["spec"]["nodeName"] = f"node-{number // 2}"
    return spec, deployment_pods.from_pods(spec, pods)


def test_each_node_has_its_exporter_or_its_agents_or_is_named_as_lacking_one():
    exporter = {"spec": {"containers": [{}]}, "status": {"podIP": "192.0.2.99"}}
    data, found = on_gpu("vllm", {"model": "H100"}, replicas=4), {"node-0": ("dcgm", exporter)}
    spec, deployment = spread_over_nodes(data, ClusterFacts(has_exporter=True))
    target = deployment_pods.build_target(deployment, spec, "team", found)
    assert [len(each.pods) for each in target.exporters] == [2]
    assert target.why_no_exporter.startswith("no exporter was found on node-1;")

    spec, deployment = spread_over_nodes(data, ClusterFacts(has_exporter=False))
    target = deployment_pods.build_target(deployment, spec, "team", found)
    assert ([each.source for each in target.exporters], target.why_no_exporter) == (["dcgm", "nvml", "nvml"], None)
    agents = [each.exporter_urls for each in target.replicas]
    assert agents == [[], [], ["http://192.0.2.3:9401"], ["http://192.0.2.4:9401"]]


async def test_the_environment_covers_every_pod(world):
    world.lay_out(replicas=2, prefill={"gpu": {"model": "H100", "count": 4}})
    world.edit(gpu={"count": 2})
    await until(world, lambda: world.servers)
    for place, product, ready_s in [("engine-0", "A30", 5), ("engine-1", "L4", 70), ("prefill-0", "H100", 9)]:
        add_node(world, f"with-{product}", product)
        pod = world.servers[place]
        pod["spec"]["nodeName"] = f"with-{product}"
        pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"] = at(0)
        pod["status"]["conditions"][0]["lastTransitionTime"] = at(ready_s)
    await operate(world, passes=30)
    found = world.status.environment
    assert (found.gpu_count, found.gpu_product, found.prefill_gpu_product) == (8, "A30, L4", "H100")
    assert (found.node, found.startup_seconds) == ("with-A30, with-H100, with-L4", 70)


async def test_claimed_gpus_are_counted_and_named_and_their_template_goes_with_the_pods(world):
    world.lay_out(replicas=2)
    world.edit(gpu={"model": "H100", "count": 2, "allocation": "dra"})
    await until(world, lambda: world.servers)
    assert len(world.all("ResourceClaimTemplate")) == 1
    owned, driver = {"ownerReferences": [world.resource["metadata"]]}, {"driver": "gpu.nvidia.com"}
    device = {"name": "gpu-0", "attributes": {"productName": {"string": "NVIDIA H100 PCIe"}}}
    offer = driver | {"pool": {"name": "node"}, "devices": [device]}
    world.add({"kind": "ResourceSlice", "metadata": {"name": "slice"} | owned, "spec": offer})
    allocated = {"allocation": {"devices": {"results": [driver | {"pool": "node", "device": "gpu-0"}]}}}
    for place, pod in world.servers.items():
        world.add({"kind": "ResourceClaim", "metadata": {"name": place} | owned, "status": allocated})
        pod["status"]["resourceClaimStatuses"] = [
            {"name": pod["spec"]["resourceClaims"][0]["name"], "resourceClaimName": place}
        ]
    await operate(world, passes=30)
    found = world.status.environment
    assert (found.gpu_count, found.gpu_product, is_at_rest(world)) == (4, "NVIDIA-H100-PCIe", True)


@pytest.mark.parametrize(("code", "reason"), [(404, "DraUnavailable"), (403, "AccessDenied")])
async def test_dra_fails_at_once_where_it_cannot_be_used_and_other_benchmarks_never_ask(world, code, reason):
    async def find_no_new_kind(kind, *where, **options):
        asked.add(kind)
        if kind.startswith("Resource"):
            raise ApiError(code, "no")
        return await find(kind, *where, **options)

    asked, find, world.find = set(), world.find, find_no_new_kind
    world.edit(gpu={})
    await operate(world, passes=30)
    assert (world.status.phase, asked) == ("Succeeded", {"Pod", "Job", "ConfigMap", "Node", "Event"})
    world.edit(gpu={"allocation": "dra"})
    await operate(world, passes=5)
    assert (world.status.failure.reason, is_at_rest(world)) == (reason, True)


async def test_the_service_goes_when_the_spec_no_longer_spans_nodes(world):
    world.lay_out(nodes=2)
    await until(world, lambda: world.servers)
    world.edit(engine=simulated()["engine"])
    await operate(world, passes=30)
    assert (world.status.phase, world.all("Service")) == ("Succeeded", [])


async def test_cpu_use_is_the_sum_of_all_engines_or_unknown(world):
    spec, deployment = spread_over_nodes(on_gpu("vllm", replicas=2), ClusterFacts())
    seen, spans = replace(NEW, deployment=deployment), []
    for pod, end_s in zip(deployment.servers, (20, 25), strict=True):
        usage = {"timestamp": at(end_s), "window": "15s", "containers": [{"usage": {"cpu": "1500m"}}]}
        world.objects["PodMetrics", pod["metadata"]["name"]] = usage
        spans.append(await observe_servers.read_cpu_use(world, seen, spec))
    assert spans == [None, cpu_use.CpuSpan(NOW + timedelta(seconds=5), NOW + timedelta(seconds=25), 3)]


@pytest.fixture
async def pods(world):
    """The pods of a deployment with every role, whose first point is under way and whose artifacts are kept."""
    world.lay_out(**EVERY_ROLE)
    world.edit(artifacts={"url": "s3://bucket"})
    world.is_measuring_slowly = True
    await until(world, lambda: world.status.phase == "Running")
    world.logs_by_place = {place: f"the log of {place}".encode() for place in world.servers}
    return world.servers


@pytest.mark.parametrize(
    ("crashes", "blamed", "title"),
    [
        ({"engine-0": (2, 1), "engine-0-worker-1": (1, 1)}, "engine-0-worker-1", "worker engine-0-worker-1"),
        ({"engine-0": (1, 1), "engine-0-worker-1": (1, 137)}, "engine-0-worker-1", "worker engine-0-worker-1"),
        ({"engine-1": (1, 1), "engine-1-worker-1": (1, 1), "engine-0": (3, 137)}, "engine-1", "replica engine-1"),
        ({"router": (1, 1), "prefill-0": (2, 1)}, "prefill-0", "replica prefill-0"),
        ({"router": (1, 2)}, "router", "router"),
    ],
)
async def test_a_failure_names_the_first_pod_and_keeps_its_log(world, pods, crashes, blamed, title):
    for place, (second, code) in crashes.items():
        crash(pods[place], second, code)
    await operate(world, passes=10)
    failure = world.status.failure
    assert failure.message.startswith(f"The {title} exited with status {crashes[blamed][1]}")
    assert (failure.log_tail, world.closing.engine_log) == (f"the log of {blamed}", f"the log of {blamed}\n")
    assert ("engine.router" in failure.hint, is_at_rest(world)) == (blamed == "router", True)


async def test_the_blamed_pods_log_is_diagnosed_and_its_key_removed(world, pods):
    pods["engine-1"]["spec"]["containers"][0]["env"] = [{"name": "HF_TOKEN", "value": "hunter2hunter2"}]
    world.logs_by_place["engine-1"] = b"token hunter2hunter2\ntorch.OutOfMemoryError: CUDA out of memory."
    crash(pods["engine-1"], 1)
    await operate(world, passes=10)
    assert world.status.failure.reason == "OutOfMemory"
    assert "hunter2" not in world.status.model_dump_json() + world.closing.engine_log


@pytest.mark.parametrize(
    ("error", "start"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", "The worker engine-1-worker-1 failed: torch.OutOfMemoryError"),
        ("RuntimeError: Connection closed by peer", "The replica engine-1 exited"),
    ],
)
async def test_a_worker_that_lives_on_after_an_error_of_its_own_is_blamed_for_its_leader(world, pods, error, start):
    world.logs_by_place["engine-1-worker-1"] = f"WorkerProc hit an exception.\n{error}".encode()
    crash(pods["engine-1"], 1)
    await operate(world, passes=10)
    assert world.status.failure.message.startswith(start)
    assert (error in world.closing.engine_log) == ("worker" in start)


@pytest.mark.parametrize("is_reported", [True, False])
async def test_a_leader_that_lost_its_peer_is_not_blamed_before_the_peers_kubelet_can_report(world, pods, is_reported):
    world.logs_by_place["engine-1"] = b"RuntimeError: Connection closed by peer"
    crash(pods["engine-1"], 0)
    await operate(world, passes=1)
    assert (world.status.failure, world.status.run.attempt) == (None, 1)
    if is_reported:
        crash(pods["engine-1-worker-1"], 0, 137)
    else:
        world.now += timedelta(seconds=5)
    await operate(world, passes=1)
    blamed = "worker engine-1-worker-1" if is_reported else "replica engine-1"
    assert world.status.failure.message.startswith(f"The {blamed} ")


def delete(pod, second):
    pod["metadata"] |= {"deletionTimestamp": at(second + 5), "deletionGracePeriodSeconds": 5}


def evict(pod, second):
    target = {"type": "DisruptionTarget", "status": "True", "reason": "Evicted", "lastTransitionTime": at(second)}
    pod["status"]["conditions"].append(target)
    crash(pod, second + 5, 143)


@pytest.mark.parametrize("take_away", [delete, evict])
@pytest.mark.parametrize(("second", "is_disruption"), [(1, True), (2, True), (3, False)])
async def test_a_leader_that_follows_its_lost_worker_has_not_crashed(world, pods, take_away, second, is_disruption):
    crash(pods["engine-0"], 2)
    take_away(pods["engine-0-worker-1"], second)
    await operate(world, passes=1)
    status = world.status
    assert (status.run.attempt, status.failure is None) == (1 + is_disruption, is_disruption)
    message = status.run.disruptions[0].message if is_disruption else status.failure.message
    assert message.startswith("The worker engine-0-worker-1's" if is_disruption else "The replica engine-0 exited")


async def test_a_replica_whose_node_stops_reporting_is_lost_before_it_is_evicted(world, pods):
    pods["engine-1"]["status"]["conditions"] = [
        {"type": "Ready", "status": "False"},
        {"type": "ContainersReady", "status": "True"},
    ]
    await operate(world, passes=1)
    assert world.status.message.startswith("The replica engine-1's pod is lost, as its node node is not ready. Retry 1")


async def test_a_replica_that_gives_up_while_it_loads_fails_the_run(world):
    world.lay_out(replicas=8)
    await until(world, lambda: world.servers)
    set_loading(world.servers["engine-6"])
    world.logs_by_place["engine-6"] = b"CUDA out of memory.\nRuntimeError: Engine core initialization failed."
    await operate(world, passes=1)
    assert world.status.failure.message == "The replica engine-6 failed: CUDA out of memory."


@pytest.mark.parametrize(("slow", "title"), [(["engine-1", "router"], "replica engine-1"), (["router"], "router")])
async def test_a_router_is_too_slow_only_if_its_engines_are_not(world, slow, title):
    world.lay_out(replicas=2, router={})
    await until(world, lambda: "router" in world.servers)
    for place in slow:
        set_loading(world.servers[place])
    world.servers["engine-0"]["status"]["conditions"][0]["lastTransitionTime"] = at(600)
    world.now += timedelta(minutes=21)
    await operate(world, passes=1)
    assert bool(world.status.failure) == (title != "router")  # its time began when the last engine was ready
    world.now += timedelta(minutes=10)
    await operate(world, passes=1)
    assert world.status.failure.message.startswith(f"The {title} was not ready within 20m.")


@pytest.mark.parametrize("place", ["engine-5", "prefill-0", None])
async def test_any_engine_that_fell_back_to_the_cpu_voids_the_run(world, place):
    world.edit(engine={"type": "vllm", "replicas": 6, "prefill": {}}, gpu={})
    world.logs_by_place[place] = b"INFO Initializing an engine with device_config=cpu\n"
    await operate(world, passes=40)
    warnings = [each.reason for each in world.status.warnings]
    assert (world.status.phase, "CpuFallback" in warnings) == ("Succeeded", bool(place))
