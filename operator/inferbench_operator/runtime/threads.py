"""Runs the passes' CPU work in a few threads, first for the resource that has waited longest.

Going from one point to the next takes several such jobs. If 50 benchmarks end a point together and their jobs take
turns, all 50 wait until nearly all the work is done, and then end the next point together again. Finishing one
benchmark after another spreads them out.
"""

import itertools
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from queue import PriorityQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The threads share one interpreter lock, so more would only take more memory. With fewer, two long jobs would hold up
# every other resource.
THREADS = 3
BUSY_SINCE_S = ContextVar[float]("busy_since_s")
"""A reconcile loop sets this to the monotonic time at which its current work began."""


class LongestWaitFirstExecutor(ThreadPoolExecutor):
    def __init__(self, threads: int = THREADS) -> None:
        super().__init__(threads)
        self._jobs: PriorityQueue[tuple[float, int, Future[Any], Callable[[], Any]]] = PriorityQueue()
        self._numbers = itertools.count()

    def submit(self, function: Callable[P, T], /, *arguments: P.args, **options: P.kwargs) -> Future[T]:
        future, since_s = Future[T](), BUSY_SINCE_S.get(time.monotonic())
        self._jobs.put((since_s, next(self._numbers), future, partial(function, *arguments, **options)))
        super().submit(self._run_most_urgent)
        return future

    def _run_most_urgent(self) -> None:
        _, _, future, job = self._jobs.get_nowait()
        if not future.set_running_or_notify_cancel():
            return
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
