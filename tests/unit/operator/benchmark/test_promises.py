"""Whatever happens in whatever order: no GPU stays held, no measurement is lost, and no result is flattered.

Every second that a GPU was held is accounted for, and no budget is passed.
"""

import asyncio
from datetime import timedelta

import httpx
import pytest

from inferbench_core.status.benchmark_status import Status
from inferbench_operator.benchmark.observe import Context, Memory
from inferbench_operator.benchmark.reconcile import reconcile
from inferbench_operator.manifests.pod_parts import Image
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.timeouts import Timeouts
from support.timed_world import DISAGGREGATED, GPUS, GRACE_S, PRICES
from support.world import EVERY_ROLE, TORN, is_at_rest, operate, until, until_one_point_is_kept

IMPATIENT = Timeouts(failing_passes_s=0)
LAYOUTS = [{}] * 24 + [EVERY_ROLE] * 12 + [{"replicas": 3}] * 4


@pytest.mark.parametrize("seed", range(len(LAYOUTS)))
async def test_the_promises_hold_with_one_operator_or_two(world, seed):
    world.chance.seed(seed)
    world.lay_out(**LAYOUTS[seed])
    world.fault_rate = world.chance.choice([0.005, 0.02])
    await asyncio.gather(*(operate(world, passes=30) for _ in range(1 + seed % 2)))

    world.fault_rate, world.refusing = 0, None
    await operate(world, passes=40)
    assert is_at_rest(world), world.resource["status"]


async def live_through_faults(timed, is_ever_absent):
    """Run with evictions, suspensions and failing calls, and perhaps with stretches in which there is no operator."""
    for _ in range(40):
        timed.is_measuring_slowly, draw = timed.chance.random() < 0.7, timed.chance.random()
        await asyncio.gather(*(operate(timed, passes=1) for _ in range(timed.chance.choice([1, 1, 2]))))
        if draw < 0.06 and timed.servers:
            timed.remove(timed.chance.choice(list(timed.servers.values())))
        elif draw < 0.1 or timed.resource["spec"].get("suspend"):
            timed.edit(suspend=draw < 0.1)
        if is_ever_absent and timed.chance.random() < 0.2:
            timed.go_without_operator(timed.chance.uniform(1, 60))
        timed.advance(timed.chance.uniform(0, 6 if is_ever_absent else 20))
    timed.is_measuring_slowly = False
    timed.edit(suspend=False)
    await timed.run_until()


@pytest.mark.parametrize("seed", range(8))
async def test_spend_is_what_the_pods_held(timed, seed):
    timed.chance.seed(seed)
    timed.begin(DISAGGREGATED if seed % 2 else {})
    await live_through_faults(timed, is_ever_absent=False)
    spend = timed.status.run.spend
    assert spend.gpu_seconds == pytest.approx(timed.spent(), rel=0.02) != 0
    assert spend.cost == pytest.approx(timed.spent(PRICES), rel=0.02)
    parts = spend.startup_seconds + spend.warmup_seconds + spend.measuring_seconds + spend.other_seconds
    assert parts == pytest.approx(spend.gpu_seconds)


@pytest.mark.parametrize("seed", range(12))
async def test_no_budget_is_passed_by_more_than_the_grace_period_and_no_second_goes_uncounted(timed, seed):
    timed.chance.seed(seed)
    gpus, timed.stop_s = 2 * GPUS["engine"] + GPUS["prefill"] if seed % 2 else GPUS["engine"], GRACE_S
    allowed_s = timed.chance.uniform(20, 90)
    timed.begin(DISAGGREGATED if seed % 2 else {}, budget={"gpuHours": gpus * allowed_s / 3600})
    await live_through_faults(timed, is_ever_absent=True)
    assert timed.spent() <= gpus * (allowed_s + GRACE_S)
    assert timed.status.phase == "Succeeded" or timed.status.failure.reason == "BudgetSpent"
    resolution_s = sum(GPUS[life.role] for life in timed.lives.values()) / 2
    assert -resolution_s <= timed.status.run.spend.gpu_seconds - timed.spent() <= 5 * resolution_s


@pytest.mark.parametrize("place", ["router", "engine-1", "prefill-0", "engine-0-worker-1"])
@pytest.mark.parametrize("calls", [0, 5, 6, 15])  # before the pass, and around the fetch of the measurement
async def test_a_pod_that_is_lost_during_a_point_costs_that_point_and_one_retry(world, place, calls):
    async def lose_pod():
        del world.objects["Pod", world.servers[place]["metadata"]["name"]]
        for loadgen in world.loadgens.values():
            loadgen.label = loadgen.label if calls > 6 else TORN

    world.lay_out(**EVERY_ROLE)
    await until(world, lambda: any(each.state.busy for each in world.loadgens.values()))
    world.interludes = [None] * calls + [lose_pod]
    await operate(world, passes=40)
    (disruption,) = world.status.run.disruptions
    assert (is_at_rest(world), world.status.phase, world.status.progress) == (True, "Succeeded", "2/2")
    assert f"{place}'s pod was deleted" in disruption.message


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


def refuse_statuses(world, error, accepts=lambda status: False):
    write = world.write_status

    async def write_status(resource, status):
        if not accepts(status):
            raise error
        return await write(resource, status)

    world.write_status = write_status


@pytest.mark.parametrize(("room_for", "points"), [("failure", 1), ("no results", 0), ("nothing", 1)])
async def test_a_status_that_is_too_large_ends_the_run_and_frees_its_gpu(world, room_for, points):
    stored = await until_one_point_is_kept(world)
    accepts = {
        "failure": lambda status: "failure" in status,
        "no results": lambda status: "results" not in status,
        "nothing": lambda status: False,
    }
    refuse_statuses(world, ApiError(500, "etcdserver: request is too large"), accepts[room_for])
    await operate(world, passes=8)
    status = Status.model_validate(world.resource["status"])
    assert (world.all("Pod"), world.all("Job"), len(status.results)) == ([], [], points)
    assert all(each in world.all("ConfigMap") for each in stored)
    assert room_for == "nothing" or (status.failure.reason, status.holds("Stalled")) == ("StatusRefused", True)


async def test_passes_that_keep_failing_free_the_gpu_and_the_run_goes_on_afterwards(world):
    await until_one_point_is_kept(world)
    refuse_statuses(world, ApiError(500, "failed calling webhook"))
    world.is_measuring_slowly = True  # so that each pass has progress to write
    await operate(world, passes=4)
    assert len(world.all("Pod")) == 2
    await operate(world, passes=3, timeouts=IMPATIENT)
    assert not world.all("Pod")
    del world.write_status
    world.is_measuring_slowly = False
    await operate(world, passes=40)
    assert (world.resource["status"]["phase"], world.resource["status"]["run"]["attempt"]) == ("Succeeded", 2)


@pytest.mark.parametrize("field", ["conditions", "environment", "failure", "phase", "results", "run"])
async def test_a_status_that_cannot_be_read_fails_its_run_and_no_edit_of_the_slo_redeems_it(world, field):
    stored, status = await until_one_point_is_kept(world), world.resource["status"]
    status[field] = status["run"] | {"startedAt": "then"} if field == "run" else 7
    for _ in range(2):
        await operate(world, passes=5)
        status = Status.model_validate(world.resource["status"])
        assert is_at_rest(world) and all(each in world.all("ConfigMap") for each in stored)
        assert (status.phase, status.failure.reason) == ("Failed", "StatusUnreadable")
        assert status.failure.message.startswith(f"status.{field}")
        world.edit(slo={"ttft": "1m"})
    world.edit(runId="again")
    await operate(world, passes=40)
    assert world.resource["status"]["phase"] == "Succeeded"


async def test_a_deleted_benchmark_that_a_finalizer_holds_frees_its_gpu(world):
    stored = await until_one_point_is_kept(world)
    world.resource["metadata"] |= {"deletionTimestamp": world.now.isoformat(), "finalizers": ["example.com/backup"]}
    await operate(world, passes=2)
    assert (world.all("Pod"), world.all("Job"), world.all("ConfigMap")) == ([], [], stored)


async def test_passes_that_keep_hanging_free_the_gpu(world):
    async def hang(_request):
        deadline.reschedule(0)
        await asyncio.Future()

    await until_one_point_is_kept(world)
    async with httpx.AsyncClient(transport=httpx.MockTransport(hang)) as http:
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                await reconcile(Context(world, http, Image("inferbench"), (), IMPATIENT), Memory(), "team", "test")
    world.tick()
    assert not world.all("Pod")


@pytest.mark.parametrize(("answers_once", "disruptions"), [(False, ["LoadgenSilent"]), (True, [])])
async def test_a_restart_of_the_operator_does_not_prolong_a_load_generators_silence(world, answers_once, disruptions):
    async def hang_up(_request):
        raise httpx.ReadTimeout("it is frozen")

    await until_one_point_is_kept(world)
    for handler in (hang_up, world.serve if answers_once else hang_up, hang_up):
        async with httpx.AsyncClient(transport=httpx.MockTransport(handler)) as http:
            await reconcile(Context(world, http, Image("inferbench"), ()), Memory(), "team", "test")
        world.now += timedelta(seconds=61)
    assert [each.reason for each in Status.model_validate(world.resource["status"]).run.disruptions] == disruptions
    world.tick()
    assert bool(world.all("Pod")) == answers_once


async def test_a_measurement_that_is_stored_twice_is_not_counted_as_a_repeat(world):
    first = next(each for each in await until_one_point_is_kept(world) if "binaryData" in each)
    world.add(first | {"metadata": first["metadata"] | {"name": first["metadata"]["name"] + "0"}})
    world.check = lambda status: None
    await operate(world, passes=5)
    status = Status.model_validate(world.resource["status"])
    assert (is_at_rest(world), status.failure.reason, status.measurement_count) == (True, "StoreUnreadable", 1)
