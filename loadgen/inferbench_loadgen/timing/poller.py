"""Waits for sockets to become readable or writable, with epoll where there is one."""

import select
import time
from typing import Any

MILLISECOND_NS = 1_000_000
MAX_EVENTS = 1 << 16  # without this, epoll stops at 1,023


class Poller:
    """Finds the sockets that have data. All of that data arrived after `unread_since_ns`."""

    def __init__(self) -> None:
        if hasattr(select, "epoll"):
            self._kernel: Any = select.epoll()
            self._unit_ns, self._limit = 1e9, [MAX_EVENTS]
        else:
            self._kernel = select.poll()
            self._unit_ns, self._limit = 1e6, []
        self.register, self.modify, self.unregister = (
            self._kernel.register,
            self._kernel.modify,
            self._kernel.unregister,
        )
        self.unread_since_ns = self._polled_ns = time.time_ns()
        self.idle_ns = 0  # how long it has waited in all

    def poll_in_batches(self, spacing_ns: int, timeout_ns: int) -> list[tuple[int, int]]:
        """Let data gather until `spacing_ns` after the last poll, and then poll.

        If the timeout comes first, return nothing.
        """
        pause_ns = self._polled_ns + spacing_ns - time.time_ns()
        if 0 < pause_ns <= spacing_ns and timeout_ns:  # a longer pause means that the clock was set back
            self.idle_ns += min(pause_ns, timeout_ns)
            time.sleep(min(pause_ns, timeout_ns) / 1e9)
            if timeout_ns <= pause_ns:
                return []
        return self.poll(0)

    def poll(self, timeout_ns: int) -> list[tuple[int, int]]:
        """Wait for events. The caller must have read all the data that the last poll found."""
        self.unread_since_ns, before_ns = self._polled_ns, time.time_ns()
        wait_ns = timeout_ns
        if 0 < timeout_ns < MILLISECOND_NS and self._limit:  # epoll would round it up, and a send would leave late
            select.select([self._kernel], [], [], timeout_ns / 1e9)
            wait_ns = 0
        events: list[tuple[int, int]] = self._kernel.poll(wait_ns / self._unit_ns, *self._limit)
        self._polled_ns = min(time.time_ns(), before_ns + timeout_ns)  # a stall after the wait is no part of it
        self.idle_ns += self._polled_ns - before_ns
        return events
