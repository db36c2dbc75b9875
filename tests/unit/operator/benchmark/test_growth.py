"""How the operator answers a point that saturates the load generator."""

import asyncio
import random
from datetime import timedelta

import pytest

from inferbench_core.measurement.encoding import encode
from inferbench_storage import config_maps
from inferbench_storage.identity import Owner, RunIdentity
from support.pipeline import measurement, reply, saturated
from support.specs import scenario
from support.world import is_at_rest, operate

WAIT = timedelta(seconds=181)


def begin(world, needs_pods=2, concurrency=(1, 8, 16), **fields):
    """Each point from 8 clients on saturates fewer pods than `needs_pods`."""
    world.saturates = lambda given: given.point.concurrency >= 8 and given.pods < needs_pods
    world.check = lambda status: None
    world.edit(scenarios=[scenario(concurrency=list(concurrency), requests=64)], **fields)


async def run_until(world, condition=None):
    """Every operator lives for two passes, which is the least that takes a saturated try to a decision."""
    for _ in range(80):
        if condition() if condition else world.resource["status"].get("run") and is_at_rest(world):
            return
        await operate(world, passes=2)
    raise AssertionError(world.status.message)


def growth(world):
    return world.status.run and world.status.run.growth


def is_added(pod):
    return "-add" in pod["metadata"]["name"]


def added_pods(world):
    return list(filter(is_added, world.all("Pod")))


def stored(world):
    found = [each for each in world.all("ConfigMap") if config_maps.MEASUREMENT_KEY in each.get("binaryData", {})]
    return [config_maps.read_measurement(each).measurement for each in found]


def sizes(world):
    return [(each.loadgen.pods, each.loadgen.processes, each.loadgen.retry) for each in stored(world)]


def saturation(world):
    return [
        next((each.message for each in result.warnings if each.reason == "ClientSaturated"), None)
        for result in world.status.results
    ]


def events(world, reason):
    return [each["message"] for each in world.events if each["reason"] == reason]


async def test_pods_double_until_the_point_holds_and_later_points_keep_them(world):
    begin(world, needs_pods=3, artifacts={"url": "s3://bucket"})
    await run_until(world)
    assert (world.status.run.attempt, world.status.holds("Valid")) == (1, True)
    assert sizes(world) == [(1, 1, 0), (4, 1, 2), (4, 1, 0)]
    assert [each.loadgen for each in world.closing.committed] == [each.loadgen for each in stored(world)]
    assert events(world, "LoadgenGrew") == [
        f"The load generator grew from {steps} pods, and measures chat at concurrency 8 again."
        for steps in ("1 to 2", "2 to 4")
    ]


def test_the_job_of_an_added_pod_has_a_name_that_its_pod_keeps_whole():
    identity = RunIdentity(Owner("team", "n" * 63, "uid"), "0123abcd", attempt=999)
    job = {"metadata": identity.metadata("loadgen") | {"name": identity.added_job_name(31)}}
    assert len(job["metadata"]["name"]) <= 55 and identity.includes(job, "loadgen")


async def test_idle_cores_are_used_before_a_pod_is_added(world):
    begin(world)
    world.spare_processes, world.saturates = 3, lambda given: given.point.concurrency >= 8 and given.min_processes < 2
    await run_until(world)
    assert (sizes(world), world.status.holds("Valid")) == ([(1, 1, 0), (1, 2, 1), (1, 2, 0)], True)


async def test_at_the_limit_the_point_is_void_and_later_ones_are_tried_once(world):
    begin(world, needs_pods=9, loadgen={"maxReplicas": 3})
    await run_until(world)
    assert (sizes(world), world.status.holds("Valid")) == ([(1, 1, 0), (3, 1, 2), (3, 1, 0)], False)
    assert [bool(each and "3 pods that loadgen.maxReplicas" in each) for each in saturation(world)] == [0, 1, 1]


@pytest.mark.parametrize(
    ("trouble", "cause"),
    [
        ("no node", "did not start within 180 s. It cannot be scheduled: 0/1 nodes"),
        ("refused", "was refused: exceeded quota"),
        ("deleted", "ended before it could send any load"),
    ],
)
async def test_a_pod_that_does_not_come_voids_the_point_and_costs_no_attempt(world, trouble, cause):
    begin(world)
    world.has_room = lambda pod: not is_added(pod)
    await run_until(world, lambda: world.status.results)
    world.refusing = "Job" if trouble == "refused" else None
    if trouble != "refused":
        await run_until(world, lambda: added_pods(world))
    if trouble == "deleted":
        world.remove(*added_pods(world))
    world.now += WAIT if trouble == "no node" else timedelta()
    await run_until(world)
    assert (world.status.phase, world.status.run.attempt, sizes(world)) == ("Succeeded", 1, [(1, 1, 0)] * 3)
    assert all(cause in each for each in saturation(world)[1:]), saturation(world)
    assert len(events(world, "LoadgenCannotGrow")) == 1  # the last point does not wait again


async def test_the_pods_that_got_a_node_join_without_the_others(world):
    begin(world, needs_pods=3)
    world.has_room = lambda pod: "-add2" not in pod["metadata"]["name"]
    await run_until(world, lambda: len(added_pods(world)) == 3)
    world.now += WAIT
    await run_until(world, lambda: len(world.status.results) == 2)
    assert len(added_pods(world)) == 2
    await run_until(world)
    assert (sizes(world), world.status.holds("Valid")) == ([(1, 1, 0), (3, 1, 2), (3, 1, 0)], True)


async def test_after_a_lost_pod_the_next_attempt_starts_at_the_grown_size(world):
    begin(world)
    await run_until(world, lambda: len(world.status.results) == 2)
    world.remove(*added_pods(world))
    await run_until(world)
    assert [each.reason for each in world.status.run.disruptions] == ["PodLost"]
    assert (sizes(world), world.status.holds("Valid")) == ([(1, 1, 0), (2, 1, 1), (2, 1, 0)], True)


async def test_waiting_for_a_pod_ends_in_time_to_store_the_void_try(world):
    begin(world, concurrency=[8], timeout="100s")
    world.has_room = lambda pod: not is_added(pod)
    await run_until(world, lambda: added_pods(world))
    world.now += timedelta(seconds=95)
    await run_until(world)
    assert world.status.phase == "Succeeded" and "no time left" in saturation(world)[0]


@pytest.mark.parametrize(("spare_processes", "size"), [(0, (2, 1, 1)), (1, (1, 2, 1))])
async def test_a_budget_that_does_not_pay_for_another_try_voids_no_point(world, spare_processes, size):
    begin(world, gpu={"model": "A30"}, budget={"gpuHours": 100 / 3600})
    world.edit(scenarios=[scenario(concurrency=[8], duration="60s", warmup="0s")])
    world.spare_processes, world.saturates = spare_processes, lambda given: given.pods + given.min_processes < 2
    await run_until(world, lambda: any(each.state.point for each in world.loadgens.values()))
    world.now += timedelta(seconds=60)
    await run_until(world)
    assert (world.status.failure.reason, stored(world)) == ("BudgetSpent", [])
    world.edit(budget={"gpuHours": 1})
    await run_until(world)
    assert (world.status.phase, sizes(world), saturation(world)) == ("Succeeded", [size], [None])


async def test_a_run_that_is_suspended_while_it_waits_for_a_pod_resumes_with_that_pod(world):
    begin(world, concurrency=[8])
    world.has_room = lambda pod: not is_added(pod)
    await run_until(world, lambda: added_pods(world))
    for suspend in (True, False):
        world.edit(suspend=suspend)
        await run_until(world)
    assert (sizes(world), world.status.holds("Valid")) == ([(2, 1, 1)], True)


async def test_another_attempt_asks_again_for_pods_that_the_cluster_refused(world):
    begin(world)
    await run_until(world, lambda: world.status.results)
    world.refusing = "Job"
    await run_until(world, lambda: len(world.status.results) == 2)
    world.refusing = None
    world.remove(world.servers["engine-0"])
    await run_until(world)
    assert sizes(world) == [(1, 1, 0), (1, 1, 0), (2, 1, 1)]


async def test_an_attempt_whose_grown_pods_cannot_all_start_falls_back_to_the_first(world):
    begin(world)
    await run_until(world, lambda: len(world.status.results) == 2)
    world.has_room = lambda pod: not pod["metadata"]["name"].endswith("-more")
    world.remove(*added_pods(world))
    await run_until(world, lambda: any(not world.has_room(pod) for pod in world.all("Pod")))
    for pod in world.all("Pod"):
        if not world.has_room(pod):  # it has a node, which cannot mount its claim
            pod["spec"]["nodeName"], pod["status"]["conditions"] = "other", []
    world.now += WAIT
    await run_until(world)
    assert (world.status.run.attempt, world.status.run.loadgen_reduced, world.status.holds("Valid")) == (3, False, True)


async def test_the_pods_of_an_earlier_version_are_not_asked_to_grow(world):
    begin(world, concurrency=[8])
    world.measure = lambda point: encode(saturated(measurement([reply()], concurrency=point.concurrency)))
    await run_until(world)
    assert growth(world) is None and "raise loadgen.replicas" in saturation(world)[0]


async def test_a_planned_size_that_no_node_has_room_for_gives_way_to_the_smallest(world):
    def requests(pod):
        return pod["spec"]["containers"][0]["resources"]["requests"]

    world.check, world.has_room = lambda status: None, lambda pod: requests(pod)["cpu"] == "500m"
    world.edit(scenarios=[scenario(output_tokens=256, concurrency=[4096], duration="10s")])
    await run_until(world, lambda: world.all("Pod"))
    assert requests(world.all("Pod")[0])["cpu"] == "3500m"
    world.now += WAIT
    await run_until(world)
    run = world.status.run
    assert (world.status.phase, run.loadgen_reduced, run.disruptions) == ("Succeeded", True, [])


@pytest.mark.parametrize("seed", range(12))
async def test_two_operators_among_faults_store_each_point_once_and_whole(world, seed):
    def check(status):
        made = stored(world)
        assert all(each.totals.succeeded == each.loadgen.pods for each in made)  # each pod sends one request
        assert all(each.loadgen.limit for each in made if each.client.bunched)

    world.chance = random.Random(seed)
    begin(world, needs_pods=3, retries=10)
    world.check, world.fault_rate = check, 0.01
    world.upset = lambda: added_pods(world) and world.chance.random() < 0.2 and world.remove(added_pods(world)[0])
    await asyncio.gather(operate(world, passes=25), operate(world, passes=25))
    world.fault_rate = 0
    await run_until(world)
    assert (world.status.phase, len(stored(world)), len(world.status.results)) == ("Succeeded", 3, 3)
