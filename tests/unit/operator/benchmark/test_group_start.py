"""A deployment starts whole or holds nothing for long, and deployments that compete all get their turn."""

import random
from datetime import timedelta
from itertools import zip_longest

import pytest

from inferbench_operator.benchmark.group_start import choose_pause_s
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.suites.children import Child
from inferbench_operator.timeouts import Timeouts
from support.world import World, is_at_rest, operate, until

GRACE = timedelta(seconds=Timeouts().group_grace_s)
SECOND = timedelta(seconds=1)
QUOTA = "exceeded quota: few, requested: requests.nvidia.com/gpu=1, used: {0}=2, limited: {0}={1}"


def prepare(world, replicas=3, **layout):
    world.is_scheduling = False
    world.lay_out(replicas=replicas, **layout)
    world.edit(gpu={"model": "H100"}, retries=0)


def count_held(world):
    return sum("nodeName" in pod["spec"] for pod in world.servers.values())


def schedule(worlds, gpus):
    """Play the worst scheduler, which deals the free GPUs out to the waiting deployments in turn."""
    queues = [[(each, pod) for pod in each.servers.values() if "nodeName" not in pod["spec"]] for each in worlds]
    in_turn = [entry for entries in zip_longest(*queues) for entry in entries if entry]
    for world, pod in in_turn[: gpus - sum(map(count_held, worlds))]:
        world.start(pod)


async def test_a_partly_scheduled_deployment_lets_go_says_what_is_missing_and_tries_again(world):
    prepare(world, startupTimeout="1m")
    await until(world, lambda: world.servers)
    schedule([world], gpus=1)
    world.now += GRACE
    await operate(world, passes=2)
    assert (world.status.phase, count_held(world), world.status.environment.node) == ("Pending", 1, None)

    world.now += SECOND
    await operate(world, passes=3)
    status = world.status
    assert (world.all("Pod"), status.latest.reason, status.run.disruptions) == ([], "GroupIncomplete", [])
    assert "2 of 3 pods are without a node: engine-1, engine-2 (1 x H100 each)." in status.message
    assert status.message.endswith("engine-1's pod cannot be scheduled: 0/1 nodes are available: 1 Insufficient gpu.")

    world.now = status.run.group_wait.until
    while not world.servers:
        assert Child(world.resource, world.status).is_waiting
        await operate(world, passes=1)
    schedule([world], gpus=3)
    await operate(world, passes=20)
    assert (world.status.phase, world.status.run.group_wait) == ("Succeeded", None)


@pytest.mark.parametrize("fields", [{}, {"queue": "team"}])
async def test_a_deployment_that_holds_nothing_keeps_its_place_in_the_queue(world, fields):
    prepare(world)
    world.edit(**fields)
    await until(world, lambda: world.servers)
    world.now += 10 * GRACE
    await operate(world, passes=2)
    assert (len(world.servers), world.status.run.attempt, world.status.phase) == (3, 1, "Pending")


async def test_the_start_is_timed_from_the_last_pod_to_get_a_node(world):
    prepare(world, startupTimeout="1m")
    await until(world, lambda: world.servers)
    for gpus, wait in ((2, GRACE), (3, 60 * SECOND)):
        schedule([world], gpus)
        for pod in world.servers.values():
            pod["status"]["conditions"] = pod["status"]["conditions"][-1:]
        world.now += wait
        await operate(world, passes=1)
    assert world.status.phase == "Starting"
    world.now += SECOND
    await operate(world, passes=1)
    assert world.status.failure.reason == "StartupTimeout"


async def test_engines_do_not_hold_their_gpus_for_a_router_that_gets_no_node(world):
    prepare(world, replicas=1, router={})
    await until(world, lambda: world.servers)
    schedule([world], gpus=1)
    await until(world, lambda: "router" in world.servers)
    world.now += GRACE + SECOND
    await operate(world, passes=1)
    assert (world.servers, "The router's pod cannot be scheduled" in world.status.message) == ({}, True)


async def test_one_that_can_never_fit_mostly_holds_nothing_and_ends_at_its_pending_timeout(world):
    prepare(world)
    held = []
    while not world.status.failure:
        await operate(world, passes=1)
        schedule([world], gpus=2)
        held.append(count_held(world) > 0)
        world.now += 30 * SECOND
    failure = world.status.failure
    assert (failure.reason, len(held), "engine-2 (1 x H100)" in failure.message) == ("PendingTimeout", 242, True)
    assert sum(held) < len(held) / 2


def limit_gpus(world, free, limit):
    async def create_within_quota(resource):
        if resource["kind"] == "Pod" and int(resource["metadata"]["name"][-1]) >= free:
            raise ApiError(403, QUOTA.format("requests.nvidia.com/gpu", limit))
        return await create(resource)

    create, world.create = world.create, create_within_quota


@pytest.mark.parametrize("fields", [{}, {"queue": "team"}])
async def test_a_part_of_a_quota_is_given_back_too(world, fields):
    prepare(world)
    world.edit(**fields)
    limit_gpus(world, free=2, limit=4)
    await operate(world, passes=8)
    assert (len(world.servers), world.status.latest.reason) == (2, "Refused")
    world.now += GRACE + SECOND
    await operate(world, passes=3)
    assert (world.servers, "refused engine-2 (1 x H100): exceeded quota" in world.status.message) == ({}, True)
    world.now += timedelta(hours=2)
    await operate(world, passes=1)
    assert world.status.failure.reason == "QuotaExceeded"


async def test_a_quota_that_the_whole_can_never_fit_fails_the_run_at_once(world):
    prepare(world)
    limit_gpus(world, free=2, limit=2)
    await operate(world, passes=12)
    assert world.status.failure.message.startswith("The deployment needs requests.nvidia.com/gpu=3 in all")
    assert is_at_rest(world)


@pytest.mark.parametrize(("count", "first_number"), [(2, 1000), (2, 2000), (2, 3000), (3, 1000)])
async def test_deployments_that_block_each_other_all_finish(world, count, first_number):
    """They start in step, each needs three of four GPUs, and no operator remembers anything between passes."""
    worlds = [World(random.Random(0), first_number + 300 * index) for index in range(count)]
    for each in worlds:
        prepare(each)
    began_at, was_deadlocked = world.now, False
    while not all(map(is_at_rest, worlds)) and world.now < began_at + 6 * GRACE:
        for each in worlds:
            each.now = world.now
            await operate(each, passes=1)
        schedule(worlds, gpus=4)
        was_deadlocked |= sum(map(count_held, worlds)) == 4 and max(map(count_held, worlds)) < 3
        world.now += 10 * SECOND
    assert was_deadlocked
    assert [(each.status.phase, each.status.run.disruptions) for each in worlds] == [("Succeeded", [])] * count


def test_no_two_runs_stay_in_step():
    """Two runs can collide again only if they return within one recheck of each other."""

    def stay_in_step(first, second):
        lead_s = 0
        for tries in range(1, 7):
            lead_s += choose_pause_s(first, tries, 300) - choose_pause_s(second, tries, 300)
            if abs(lead_s) > Timeouts().recheck_s:
                return False
        return True

    assert not any(stay_in_step(f"{number:08x}", f"{number + 1:08x}") for number in range(5000))
    assert [choose_pause_s("run", tries, 300) <= most for tries, most in ((1, 75), (2, 150), (99, 1200))] == [True] * 3
