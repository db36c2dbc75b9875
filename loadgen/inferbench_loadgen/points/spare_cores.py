"""Finds out whether this machine, or this pod, has room for more sending processes."""

import contextlib
import math
import os
import sys
from pathlib import Path

import psutil

from inferbench_core.planning.loadgen_size import WORKER_MIB

CGROUP_ROOT = Path("/sys/fs/cgroup")  # A container sees its own cgroup here.
IDLE_SHARE = 0.75  # A core that is idle for this much of the time counts as spare.
PROCESS_BYTES = 2 * WORKER_MIB << 20  # Reaching the memory limit would end the run, so this errs on the high side.

CpuTicks = tuple[float, float]  # the idle time, and all the time


def list_allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def read_cpu_ticks() -> CpuTicks:
    """Return the times of the cores that this process may use, added up since the machine started."""
    allowed = set(list_allowed_cores())
    times = [each for core, each in enumerate(psutil.cpu_times(percpu=True)) if core in allowed]
    return sum(each.idle for each in times), sum(map(sum, times))


def count_spare_processes(running: int, before: CpuTicks, after: CpuTicks, cgroup: Path = CGROUP_ROOT) -> int:
    """Return how many more processes would each have had an idle core between two readings, within the limits."""
    cores, passed = len(list_allowed_cores()), after[1] - before[1]
    idle_cores = cores * (after[0] - before[0]) / passed if passed > 0 else 0
    room = min(
        idle_cores + 1 - IDLE_SHARE,
        min(cores, _read_cpu_limit(cgroup)) - running,
        _read_free_bytes(cgroup) / PROCESS_BYTES - running,  # the point's own processes have ended by now
    )
    return max(math.floor(room), 0)


def _read_cpu_limit(cgroup: Path) -> float:
    quota, period = (
        _read_numbers(cgroup, "cpu.max")
        or _read_numbers(cgroup, "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
        or (0, 1)
    )
    return quota / period if quota > 0 else math.inf


def _read_free_bytes(cgroup: Path) -> float:
    limit, used = (
        _read_numbers(cgroup, "memory.max", "memory.current")
        or _read_numbers(cgroup, "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes")
        or (math.inf, 0)
    )
    return min(limit - used, psutil.virtual_memory().available)


def _read_numbers(cgroup: Path, *names: str) -> list[int]:
    """Return the numbers in these files. There are none if a file is missing, or says `max` for no limit."""
    with contextlib.suppress(OSError, ValueError):
        return [int(word) for name in names for word in (cgroup / name).read_text().split()]
    return []
