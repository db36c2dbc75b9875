import asyncio

import pytest

from inferbench_operator.runtime import work_queue
from inferbench_operator.runtime.metrics import Metrics
from inferbench_operator.runtime.turns import Turns
from inferbench_operator.timeouts import Timeouts

NEVER_S = 3600


async def settle():
    for _ in range(50):
        await asyncio.sleep(0)


@pytest.fixture
async def new_queue(monkeypatch):
    """Make queues that run one pass at a time."""
    monkeypatch.setattr(work_queue, "Turns", lambda: Turns(1, NEVER_S))
    queues = []

    def create(reconcile):
        queues.append(work_queue.WorkQueue(lambda: reconcile, Metrics(), Timeouts()))
        return queues[-1]

    yield create
    for queue in queues:
        await queue.close()


async def test_the_longest_wait_goes_first_and_neither_an_error_nor_a_cancellation_loses_a_turn():
    turns, served = Turns(1, NEVER_S), []

    async def fail_in_turn(since_s):
        async with turns.take(since_s):
            served.append(since_s)
            raise OSError

    async with turns.take(0):
        tasks = {since_s: asyncio.create_task(fail_in_turn(since_s)) for since_s in (4, 1, 5, 3, 2)}
        await settle()
        tasks[3].cancel()
        await settle()
        assert not served
    tasks[1].cancel()  # It has been given its turn, and has not begun.
    await asyncio.wait(tasks.values(), timeout=10)
    assert served == [2, 4, 5]
    assert all(isinstance(tasks[since_s].exception(), OSError) for since_s in served)
    assert not turns.are_all_taken


async def test_a_pass_that_hangs_holds_up_no_other():
    turns = Turns(1, longest_s=0)
    async with asyncio.timeout(10), turns.take(0), turns.take(1):
        assert turns.are_all_taken
    assert not turns.are_all_taken


async def test_resources_are_served_one_after_another_and_one_that_never_rests_lets_others_in(new_queue, monkeypatch):
    monkeypatch.setattr(work_queue, "MIN_REST_S", NEVER_S)
    order, done = [], asyncio.Event()

    async def reconcile(_, name):
        order.append(name)
        await settle()
        if len(order) == 12:
            done.set()
        return lambda: asyncio.sleep(0)

    queue = new_queue(reconcile)
    for name in "abcd":
        queue.wake("team", name)
    await asyncio.wait_for(done.wait(), 10)
    assert "".join(order[:12]) == "abababcdcdcd"  # One has its turn while the other pauses.


@pytest.mark.parametrize(
    ("outcome", "max_postponement_s", "expected"),
    [
        (work_queue.CAN_WAIT, NEVER_S, ["running", "slow", "late"]),
        (work_queue.CAN_WAIT, 0, ["running", "slow", "running", "late"]),
        (None, NEVER_S, ["running", "slow", "running", "late"]),
    ],
)
async def test_a_pass_that_can_wait_gives_way_for_a_while(
    new_queue, monkeypatch, outcome, max_postponement_s, expected
):
    monkeypatch.setattr(work_queue, "MAX_POSTPONEMENT_S", max_postponement_s)
    order, polls, may_end = [], asyncio.Queue(), asyncio.Event()

    async def reconcile(_, name):
        order.append(name)
        if name == "slow":
            await may_end.wait()
        return polls.get if name == "running" else None

    queue = new_queue(reconcile)
    for step in (
        lambda: queue.wake("team", "running"),
        lambda: queue.wake("team", "slow"),
        lambda: polls.put_nowait(outcome),
        lambda: queue.wake("team", "late"),
        may_end.set,
    ):
        step()
        await settle()
    assert order == expected
    polls.put_nowait(work_queue.CAN_WAIT)
    await settle()
    assert order == [*expected, "running"]
