"""Each attempt keeps the points before it, and each point is judged by what its own attempt ran on."""

from dataclasses import replace
from datetime import timedelta

import pytest

from inferbench_core.measurement.encoding import encode
from inferbench_core.measurement.protocol import LoadgenState, RunPlan
from inferbench_core.planning.points import next_point, resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_core.status.benchmark_status import Environment
from inferbench_operator.benchmark.decide import decide
from inferbench_operator.benchmark.snapshot import Bind, Start
from inferbench_storage import config_maps
from support.kube import conditions, reason
from support.pipeline import measurement, reply
from support.snapshots import IDENTITY, IDLE, NEW, UNREACHABLE, deployed, engine, healthy
from support.specs import reaching, scenario, searching
from support.world import operate, until_one_point_is_kept

ON_CPU = b"LLM engine (v0.9.0) with device_config=cpu\nGPU KV cache size: 100 tokens"


def stored_measurements(world):
    return [config_maps.read_measurement(each).measurement for each in world.all("ConfigMap") if "binaryData" in each]


def evict(world):
    (name,) = [pod["metadata"]["name"] for pod in world.all("Pod") if "engine" in pod["metadata"]["name"]]
    del world.objects["Pod", name]


def fallbacks(status):
    return ["CpuFallback" in [each["reason"] for each in result["warnings"]] for result in status["results"]]


@pytest.mark.parametrize("logs", [(ON_CPU, b""), (b"", ON_CPU)])
@pytest.mark.parametrize("is_first_of_format_1", [False, True])
async def test_only_the_point_that_ran_on_the_cpu_says_so_and_the_run_is_invalid(world, logs, is_first_of_format_1):
    world.edit(gpu={})
    world.engine_log = logs[0]
    first = next(each for each in await until_one_point_is_kept(world) if "binaryData" in each)
    if is_first_of_format_1:
        old = stored_measurements(world)[0].replace(format_version=1, environment=None)
        first["binaryData"] = config_maps.measurement_config_map(IDENTITY, 1, encode(old))["binaryData"]
    for world.engine_log in (b"", logs[1]):  # the attempt in between measures nothing
        evict(world)
        await operate(world, passes=1)
        while world.resource["status"]["phase"] != "Running":
            await operate(world, passes=1)
    await operate(world, passes=20)

    status = world.resource["status"]
    assert (status["run"]["attempt"], fallbacks(status)) == (3, [bool(log) for log in logs])
    assert (conditions(status)["Valid"], reason(status, "Valid")) == ("False", "CpuFallback")
    last = stored_measurements(world)[1].environment
    assert (last.kv_cache_tokens, last.engine_version) == ((100, "0.9.0") if logs[1] else (None, None))


async def test_the_artifacts_get_each_attempts_environment(world):
    world.resource["spec"]["artifacts"] = {"url": "s3://bucket"}
    world.edit(gpu={})
    world.engine_log = ON_CPU
    await until_one_point_is_kept(world)
    world.engine_log = b""
    evict(world)
    await operate(world, passes=30)
    environments = world.closing.environments_by_attempt
    assert {attempt: each.cpu_fallback for attempt, each in environments.items()} == {1: True, 2: False}


SPEC = parse_spec(reaching(podSelector={"app": "llm"}) | {"scenarios": [scenario(concurrency=[1, 2], requests=2)]})
STILL_AWAY = LoadgenState(ready=True, failure=UNREACHABLE)


def endpoint_with_one_point(**changes):
    seen = healthy(
        spec=SPEC,
        status=decide(replace(NEW, spec=SPEC)).status,
        plan=RunPlan(benchmark="first", spec=resolve(SPEC), token=""),
        children=[],
        deployment=deployed(engine(), spec=SPEC),
        measurements=[measurement([reply()]).replace(environment=Environment(server_pods=1))],
    )
    return replace(seen, **changes)


@pytest.mark.parametrize("failure", [UNREACHABLE, UNREACHABLE.replace(reason="EngineHung")])
def test_a_run_waits_for_its_endpoint_to_come_back_and_goes_on_with_the_next_point(failure):
    status = decide(endpoint_with_one_point(loadgen=IDLE.replace(failure=failure))).status
    assert (status.run.attempt, status.failure, len(status.results)) == (2, None, 1)

    without_pods = decide(endpoint_with_one_point(status=status, loadgen=STILL_AWAY, deployment=deployed(spec=SPEC)))
    assert (without_pods.actions, "endpoint.podSelector" in without_pods.status.message) == ([], True)
    waiting = decide(endpoint_with_one_point(status=without_pods.status, loadgen=STILL_AWAY))
    assert (waiting.status.phase, waiting.status.run.attempt, [*map(type, waiting.actions)]) == ("Pending", 2, [Bind])

    (start,) = decide(endpoint_with_one_point(status=waiting.status, loadgen=IDLE)).actions
    assert (type(start), start.assignment.point.concurrency, start.assignment.run_id) == (Start, 2, status.run.id)


@pytest.mark.parametrize(
    ("written", "attempt", "warmup_s"), [({}, 1, 2), ({}, 2, None), ({"warmup": "7500ms"}, 1, None)]
)
def test_a_search_shortens_a_default_warmup_only_on_the_engine_that_it_has_warmed(written, attempt, warmup_s):
    spec = parse_spec(searching({"min": 10, "max": 11}, **written))
    made = measurement([reply(index * 100) for index in range(300)], 30_000, rate=10)
    status = decide(replace(NEW, spec=spec)).status
    seen = healthy(
        spec=spec,
        status=status.replace(run=status.run.replace(attempt=attempt)),
        plan=RunPlan(benchmark="", spec=resolve(spec), token=""),
        measurements=[made.replace(point=next_point(resolve(spec), []))],
    )
    point = decide(seen).actions[-1].assignment.point
    assert (point.step, point.warmup_s) == (2, warmup_s)


def test_an_endpoint_that_comes_back_pod_by_pod_is_measured_only_once_it_is_whole():
    def decide_with(*pods):
        made = measurement([reply()]).replace(environment=Environment(server_pods=2))
        return decide(
            endpoint_with_one_point(
                measurements=[made], loadgen=LoadgenState(ready=True), deployment=deployed(*pods, spec=SPEC)
            )
        )

    loading, ending = engine(conditions=[]), engine()
    ending["metadata"]["deletionTimestamp"] = NEW.now.isoformat()
    half, whole = decide_with(engine(), loading, ending), decide_with(engine(), engine(), loading, ending)
    assert (half.actions, "1 of 2 are ready" in half.status.message) == ([], True)
    assert ([*map(type, whole.actions)], whole.status.environment.server_pods, whole.status.environment.gpu_count) == (
        [Bind],
        2,
        2,
    )


def test_an_endpoint_that_stays_away_fails_the_run_with_its_points():
    status = decide(endpoint_with_one_point(loadgen=STILL_AWAY, now=NEW.now + timedelta(hours=3))).status
    assert (status.failure.reason, len(status.results)) == ("PendingTimeout", 1)
    assert "Waiting for the endpoint to answer again." in status.failure.message


async def test_the_pods_of_a_deleted_benchmark_with_the_same_name_are_removed(world):
    await until_one_point_is_kept(world)
    own = world.all("Pod")[0]
    labels = own["metadata"]["labels"] | {"inferbench.dev/role": "engine"}
    earlier = {"apiVersion": world.resource["apiVersion"], "kind": "InferenceBenchmark", "uid": "earlier"}
    for name, owner in (("stray", world.resource["metadata"]["name"]), ("foreign", "another")):
        world.add(own | {"metadata": {"name": name, "labels": labels, "ownerReferences": [earlier | {"name": owner}]}})
    before = {pod["metadata"]["name"] for pod in world.all("Pod")}
    world.tick = lambda: None  # The garbage collector misses them.
    await operate(world, passes=1)

    assert before - {pod["metadata"]["name"] for pod in world.all("Pod")} == {"stray"}
