"""On a shared core, a worker must send on time, and building requests and folding replies can wait."""

import contextlib
import os
import sys


def lower() -> None:
    """Of this thread alone, which only Linux can do."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.nice(19)


def give_way() -> None:
    """Call it often: however low its priority, a thread may keep the core until the next tick, milliseconds away."""
    os.sched_yield()
