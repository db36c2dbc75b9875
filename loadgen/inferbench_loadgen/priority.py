"""Keeps background work, such as building requests, from delaying a worker that shares its CPU core.

On a single core, all background work is done at a worker's expense, so it defers as far as Linux allows. On several
cores a worker can move to another one, and deferring that far would only let other programs starve the work.
"""

import contextlib
import os
import sys
import time

NICENESS_ON_ONE_CORE = 19
NICENESS_ON_SEVERAL_CORES = 5


def lower() -> None:
    """Give the calling thread a low priority. Only Linux can do that for one thread."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.nice(NICENESS_ON_ONE_CORE if _has_one_core() else NICENESS_ON_SEVERAL_CORES)
            if _has_one_core():  # only under this policy does a worker that wakes get the core at once
                os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def give_way() -> None:
    """Offer the CPU to others. Call this often, as even a thread of low priority may keep it for milliseconds."""
    if _has_one_core():
        os.sched_yield()
    else:
        time.sleep(0)  # unlike a yield, this does not forfeit the rest of the thread's time slice


def _has_one_core() -> bool:
    return sys.platform == "linux" and len(os.sched_getaffinity(0)) == 1
