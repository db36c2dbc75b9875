"""Runs at most one reconcile loop for each resource. A loop lives only while its resource has work left.

The loops take turns for their passes. A pass that can wait, as it would only report progress, gives way to the others.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.runtime.metrics import Metrics
from inferbench_operator.runtime.turns import Turns
from inferbench_operator.timeouts import Timeouts

log = logging.getLogger(__name__)

MAX_SLEEP_S = 300  # the wall clock may be set meanwhile
MIN_REST_S = 0.5  # after a shorter pause, a pass goes on with the work of the one before
# This many passes in a row keep the place of the first among those that wait for a turn. They store a point, start the
# next and report that. Without a limit, a loop that never rests would always go first.
PASSES_FOR_A_PLACE = 3
CAN_WAIT = object()  # a pause may return this, and is then repeated while the operator is busy
MAX_POSTPONEMENT_S = 15

Pause = Callable[[], Awaitable[object]]
Reconciler = Callable[[str, str], Awaitable[Pause | None]]  # takes a namespace and a name


def pause_until(moment: datetime | None) -> Pause | None:
    """Return a pause that lasts until the moment, but at most `MAX_SLEEP_S`. With no moment there is none."""
    if not moment:
        return None
    return lambda: asyncio.sleep(min(max((moment - datetime.now(UTC)).total_seconds(), 1), MAX_SLEEP_S))


class WorkQueue:
    def __init__(self, new_reconciler: Callable[[], Reconciler], metrics: Metrics, timeouts: Timeouts) -> None:
        """Create an idle queue. Each loop gets its own reconciler, which can keep state between its passes."""
        self._new_reconciler, self._metrics, self._timeouts = new_reconciler, metrics, timeouts
        self._loops: dict[tuple[str, str], tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._turns = Turns()

    def wake(self, namespace: str, name: str) -> None:
        """Start the resource's loop, or make a running loop do another pass at once."""
        if running := self._loops.get((namespace, name)):
            running[1].set()
        else:
            woken = asyncio.Event()
            self._loops[namespace, name] = asyncio.create_task(self._loop(namespace, name, woken)), woken
            self._metrics.active_loops.inc()

    def has_loop(self, namespace: str, name: str) -> bool:
        return (namespace, name) in self._loops

    async def close(self) -> None:
        tasks = [task for task, _ in self._loops.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _loop(self, namespace: str, name: str, woken: asyncio.Event) -> None:
        reconcile, failures = self._new_reconciler(), 0
        waiting_since_s, passes_left, rested_since_s = 0.0, 0, 0.0
        while True:
            began_s = time.monotonic()
            if not passes_left or began_s - rested_since_s >= MIN_REST_S:
                waiting_since_s, passes_left = began_s, PASSES_FOR_A_PLACE
            passes_left -= 1
            try:
                async with self._turns.take(waiting_since_s), asyncio.timeout(self._timeouts.pass_s):
                    woken.clear()
                    began_s = time.monotonic()
                    pause = await reconcile(namespace, name)
            except Exception as error:  # an error must neither end this loop nor affect other resources
                is_conflict = isinstance(error, ApiError) and error.status == 409
                log.log(logging.DEBUG if is_conflict else logging.WARNING, "%s/%s: %r", namespace, name, error)
                self._metrics.observe_pass("conflict" if is_conflict else "error", time.monotonic() - began_s)
                failures, rested_since_s = failures + 1, time.monotonic()
                await asyncio.sleep(min(0.1 * 2 ** min(failures, 10), self._timeouts.max_backoff_s))
                continue
            self._metrics.observe_pass("success", time.monotonic() - began_s)
            failures, rested_since_s = 0, time.monotonic()
            if pause:
                waits = [asyncio.ensure_future(self._rest(pause)), asyncio.ensure_future(woken.wait())]
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                for wait in waits:
                    wait.cancel()
            elif not woken.is_set():
                del self._loops[namespace, name]
                self._metrics.active_loops.dec()
                return

    async def _rest(self, pause: Pause) -> None:
        """Pause until the next pass is due. While all turns are taken, repeat a pause whose pass can wait."""
        latest_s = time.monotonic() + MAX_POSTPONEMENT_S
        while await pause() is CAN_WAIT and self._turns.are_all_taken and time.monotonic() < latest_s:
            pass
