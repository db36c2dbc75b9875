"""Lets only a few reconcile passes run at a time, first for the resource that has waited longest.

Going from one point to the next takes work from both the operator and the API server. If 50 benchmarks end a point
together and share those evenly, all 50 wait until nearly all the work is done, and then end the next point together
again. Serving one benchmark after another spreads them out for all their later points.
"""

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator

PASSES_AT_ONCE = 2  # One can compute while the other waits for a reply. Each further one makes all of them slower.
# A pass that takes longer goes on, but stops counting. Otherwise a few silent pods could hold up every benchmark.
LONGEST_TURN_S = 0.5


class Turns:
    def __init__(self, count: int = PASSES_AT_ONCE, longest_s: float = LONGEST_TURN_S) -> None:
        self._count, self._longest_s = count, longest_s
        self._waiting: list[tuple[float, int, asyncio.Event]] = []  # a heap
        self._lapses_by_turn: dict[asyncio.Event, asyncio.TimerHandle] = {}  # of the turns under way
        self._numbers = itertools.count()

    @property
    def are_all_taken(self) -> bool:
        return len(self._lapses_by_turn) >= self._count

    @contextlib.asynccontextmanager
    async def take(self, waiting_since_s: float) -> AsyncIterator[None]:
        """Wait for a turn, and hold it while the context is open. The caller with the earliest time goes first."""
        turn = asyncio.Event()
        place = waiting_since_s, next(self._numbers), turn
        heapq.heappush(self._waiting, place)
        self._hand_out()
        try:
            await turn.wait()
            yield
        finally:
            if not turn.is_set():  # it was cancelled while it waited
                self._waiting.remove(place)
                heapq.heapify(self._waiting)
            self._end(turn)

    def _end(self, turn: asyncio.Event) -> None:
        if lapse := self._lapses_by_turn.pop(turn, None):
            lapse.cancel()
        self._hand_out()

    def _hand_out(self) -> None:
        while self._waiting and not self.are_all_taken:
            _, _, turn = heapq.heappop(self._waiting)
            self._lapses_by_turn[turn] = asyncio.get_running_loop().call_later(self._longest_s, self._end, turn)
            turn.set()
