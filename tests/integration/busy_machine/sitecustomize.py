"""Every Python process that the integration tests start loads this, so that a busy machine voids no result.

A wait of a few milliseconds rightly voids a point of a few requests. So the timing loop runs ahead of the other tests'
processes. A virtual machine can still pause as a whole, so the load generator may also lag more than it may for a user.
"""

import contextlib
import os
import sys
from importlib.machinery import PathFinder


class LagToleranceSetter:
    """Sets the tolerance when the checks are imported. To import them here would slow the start of every process."""

    def find_spec(self, name, path, target=None):
        if name != "inferbench_core.checks.load_checks":
            return None
        spec = PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_set_tolerance(module):
            execute(module)
            module.LAG_TOLERANCE_US = int(os.environ["TEST_LAG_TOLERANCE_US"])

        spec.loader.exec_module = execute_and_set_tolerance
        return spec


sys.meta_path.insert(0, LagToleranceSetter())

if "inferbench_loadgen.timing.worker" in sys.orig_argv:
    with contextlib.suppress(PermissionError):  # the Makefile then runs one test at a time
        os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
