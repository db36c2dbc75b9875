import asyncio
import threading

import pytest

from inferbench_operator.runtime import work_queue
from inferbench_operator.runtime.metrics import Metrics
from inferbench_operator.runtime.threads import BUSY_SINCE_S, LongestWaitFirstExecutor
from inferbench_operator.timeouts import Timeouts


async def test_the_job_of_the_resource_that_has_waited_longest_runs_first():
    done, is_blocking, may_go_on = [], threading.Event(), threading.Event()
    with LongestWaitFirstExecutor(1) as executor:
        executor.submit(lambda: (is_blocking.set(), may_go_on.wait()))
        is_blocking.wait()
        futures = {}
        for since_s in (3, 1, 4, 2):
            BUSY_SINCE_S.set(since_s)
            futures[since_s] = executor.submit(done.append, since_s)
        failing = executor.submit(int, "x")
        assert futures[2].cancel()
        may_go_on.set()
    assert done == [1, 3, 4]
    assert isinstance(failing.exception(), ValueError)


@pytest.mark.parametrize(("min_rest_s", "distinct_times"), [(1e-9, 3), (3600, 1)])
async def test_passes_with_no_rest_between_them_keep_their_place(monkeypatch, min_rest_s, distinct_times):
    monkeypatch.setattr(work_queue, "MIN_REST_S", min_rest_s)
    times_s, done = [], asyncio.Event()

    async def reconcile(*_):
        times_s.append(BUSY_SINCE_S.get())
        return done.set() if len(times_s) == 3 else lambda: asyncio.sleep(0.001)

    work_queue.WorkQueue(lambda: reconcile, Metrics(), Timeouts()).wake("team", "test")
    await asyncio.wait_for(done.wait(), 10)
    assert len(set(times_s)) == distinct_times
