"""Puts the timing loops of the cluster's load generators ahead of everything else.

Five trials keep two cores busy. Nearly every point would then be void, and few trials could check an exact verdict.
"""

import contextlib
import os
import threading
from pathlib import Path

import psutil

from support.chaos.trial import cluster_processes
from support.stalling import WORKER

# With cgroup v1, a pod's cgroup gets no real-time share, and this one has it all.
ROOT_CPU_CGROUP = Path("/sys/fs/cgroup/cpu/cgroup.procs")


def put_ahead(process):
    if ROOT_CPU_CGROUP.exists():
        ROOT_CPU_CGROUP.write_text(str(process.pid))
    os.sched_setscheduler(process.pid, os.SCHED_RR, os.sched_param(1))


@contextlib.contextmanager
def putting_workers_ahead():
    stopping = threading.Event()

    def look():
        known = set()
        while not stopping.wait(0.1):
            pids = set(psutil.pids())
            for pid in pids - known:
                with contextlib.suppress(OSError, psutil.Error):  # its trial then makes do with a weaker check
                    if WORKER in (process := psutil.Process(pid)).cmdline() and process in cluster_processes():
                        put_ahead(process)
            known = pids

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
