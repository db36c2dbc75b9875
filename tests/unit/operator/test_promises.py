"""Whatever happens in whatever order: no GPU stays held, no measurement is lost, and no result is flattered."""

import asyncio
import random
from types import SimpleNamespace

import httpx
import pytest

from inferbench_core.measurement import MeasurementError
from inferbench_core.status import Status
from inferbench_operator import observe
from inferbench_operator.kube import ApiError
from inferbench_operator.loadgen_client import LoadgenCallError
from inferbench_operator.observe import Context, Memory
from inferbench_operator.pod_parts import Image
from inferbench_operator.reconcile import reconcile
from support.world import World


async def operate(world, passes):
    async with httpx.AsyncClient(transport=httpx.MockTransport(world.serve)) as http:
        context, memory = Context(world, http, Image("inferbench"), ()), Memory()
        for _ in range(passes):
            world.tick()
            try:
                await reconcile(context, memory, "team", "test")
            except ConnectionError:
                memory = Memory()
            except (ApiError, LoadgenCallError, MeasurementError):
                continue
            if not world.fault_rate and is_at_rest(world):
                return


def is_at_rest(world):
    status, resource = Status.model_validate(world.resource["status"]), world.resource
    has_ended = status.holds("Finished") or status.phase == "Suspended"
    is_current = status.observed_generation == resource["metadata"]["generation"]
    return has_ended and is_current and not world.all("Pod") and not world.all("Job")


@pytest.fixture
def world(monkeypatch):
    async def in_this_thread(function, *arguments):  # so that a seed decides the order
        return function(*arguments)

    world = World(random.Random(0))
    monkeypatch.setattr(asyncio, "to_thread", in_this_thread)
    monkeypatch.setattr(observe, "datetime", SimpleNamespace(now=lambda zone: world.now))
    return world


@pytest.mark.parametrize("seed", range(24))
async def test_the_promises_hold_with_one_operator_or_two(world, seed):
    world.chance.seed(seed)
    world.apply_anew()
    world.fault_rate = world.chance.choice([0.005, 0.02])
    await asyncio.gather(*(operate(world, passes=30) for _ in range(1 + seed % 2)))

    world.fault_rate, world.refusing = 0, None
    await operate(world, passes=40)
    assert is_at_rest(world), world.resource["status"]


@pytest.mark.parametrize("passes", [4, 7, 30])
@pytest.mark.parametrize("calls", range(1, 5))
async def test_an_operator_that_stalls_in_a_pass_undoes_nothing_of_the_next_run(world, passes, calls):
    async def overtake():
        world.edit(seed=1)
        await operate(world, passes=40)

    await operate(world, passes)
    world.interludes = [None] * calls + [overtake]
    await operate(world, passes=10)
    assert is_at_rest(world)
    assert (world.resource["status"]["progress"], world.resource["status"]["observedGeneration"]) == ("2/2", 2)
