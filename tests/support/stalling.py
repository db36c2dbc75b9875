"""Saturates a real load generator on purpose, however fast the machine is."""

import contextlib
import threading

import psutil

WORKER = "inferbench_loadgen.timing.worker"


def keep_to_one_core(process):
    """Leave a load generator no core for another process, so that it can only grow by pods."""
    process.cpu_affinity(process.cpu_affinity()[:1])


@contextlib.contextmanager
def stalling_workers(process):
    """Keep stopping the process's workers for 150 ms at a time, in which they miss several tokens."""
    stopping = threading.Event()

    def stall():
        while not stopping.wait(0.05):
            stalled = []
            with contextlib.suppress(psutil.Error):
                for child in process.children():
                    if WORKER in child.cmdline():
                        child.suspend()
                        stalled.append(child)
            stopping.wait(0.15 if stalled else 0)
            for child in stalled:
                with contextlib.suppress(psutil.Error):
                    child.resume()

    thread = threading.Thread(target=stall, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
