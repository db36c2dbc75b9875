"""The GPUs idle between two points, so the operator does little there, and does it before what can wait."""

import httpx
import pytest

from inferbench_core.measurement.protocol import Progress
from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.runtime.work_queue import CAN_WAIT
from support.world import is_at_rest, operate, until


@pytest.fixture
async def run_pass(world):
    """Run passes of one operator that is never restarted."""
    async with httpx.AsyncClient(transport=httpx.MockTransport(world.serve)) as http:
        context, memory = Context(world, http, Image("inferbench"), ()), Memory()
        yield lambda: reconcile(context, memory, "team", "test")


@pytest.fixture
async def loadgen(world, run_pass):
    """The load generator, in the middle of its first point."""
    world.is_measuring_slowly = True
    await until(world, lambda: any(each.state.busy for each in world.loadgens.values()))
    await run_pass()
    [found] = world.loadgens.values()
    return found


@pytest.fixture
def lists_are_cached(world):
    """Whether each list of ConfigMaps came from the API server's cache."""
    find, answers = world.find, []

    async def note(kind, *arguments, **options):
        if kind == "ConfigMap":
            answers.append(bool(options["not_older_than"]))
        return await find(kind, *arguments, **options)

    world.find = note
    return answers


def end_point(world):
    world.is_measuring_slowly = False
    world.tick()


async def test_an_undisturbed_run_lists_from_the_cache_once_it_has_a_plan(world, lists_are_cached):
    await operate(world, passes=40)
    assert is_at_rest(world)
    assert len(world.status.results) == 2
    assert lists_are_cached[:2] == [False, False]
    assert set(lists_are_cached[2:]) == {True}


async def test_an_edit_is_followed_by_a_current_list(world, run_pass, loadgen, lists_are_cached):
    await run_pass()
    world.edit(slo={"ttft": "1s"})
    await run_pass()
    await run_pass()
    assert lists_are_cached == [True, False, True]


@pytest.mark.parametrize("has_gone_on", [False, True])
async def test_a_cache_that_lacks_another_operators_measurement_loses_nothing(world, run_pass, loadgen, has_gone_on):
    end_point(world)
    await operate(world, passes=1)
    if has_gone_on:
        await operate(world, passes=1)
    else:
        with pytest.raises(ApiError, match="already exists"):
            await run_pass()
    await run_pass()
    assert (world.status.progress, loadgen.state.point) == ("1/2", loadgen.assignment.point)
    assert loadgen.state.point.concurrency != world.status.results[0].concurrency


async def test_a_measurement_is_stored_with_no_write_of_the_status_before_it(world, run_pass, loadgen):
    loadgen.state = loadgen.state.replace(progress=Progress(stage="draining", share_done=1))
    end_point(world)
    before, count = world.status, len(world.all("ConfigMap"))
    await run_pass()
    assert (world.status, len(world.all("ConfigMap"))) == (before, count + 1)


@pytest.mark.parametrize(
    ("change", "can_wait"),
    [
        ({"progress": Progress(stage="measuring", share_done=0.5)}, True),
        ({"busy": False, "measured": True}, False),
        ({"armed": True}, False),
        ({"sent": True}, False),
    ],
)
async def test_only_a_pass_that_would_report_progress_can_wait(run_pass, loadgen, change, can_wait):
    pause = await run_pass()
    loadgen.state = loadgen.state.replace(**change)
    assert (await pause() is CAN_WAIT) == can_wait
