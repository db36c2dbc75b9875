"""Checks, before the first point, that this machine can hold the connections of a run's whole plan."""

import math
import resource
from pathlib import Path

from inferbench_core.failures.errors import RunError
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.reasons import FailureReason
from inferbench_loadgen.points.load_split import count_workers
from inferbench_loadgen.timing.worker import SPARE_FILES, raise_file_limit

PORT_RANGE_FILE = Path("/proc/sys/net/ipv4/ip_local_port_range")
ALL_PORTS = 65_535


def prepare_limits(spec: Spec, pods: int, cores: int) -> None:
    """Raise this process's limit on open files. Raise RunError if the files or the ports are too few for the plan."""
    raise_file_limit()
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    check_limits(spec, pods, cores, math.inf if files == resource.RLIM_INFINITY else files, _count_ports())


def check_limits(spec: Spec, pods: int, cores: int, files: float, ports: int) -> None:
    """Raise RunError if a scenario needs more open files in one worker, or more ports in one pod, than there are."""
    for scenario in spec.scenarios:
        in_pod = math.ceil(_count_connections(spec, scenario) / pods)
        load = scenario.load
        rate = load.search.max if load.search else load.highest_rate
        slots = math.ceil(load.max_in_flight / pods) if load.max_in_flight else None if load.has_rate else in_pod
        needed_files = math.ceil(in_pod / max(count_workers(slots, rate / pods, cores), 1)) + SPARE_FILES
        if in_pod and needed_files > files:
            shortage = f"{needed_files:,} open files in one process, and the limit is {files:,}"
            remedy = "Raise the hard limit on open files (ulimit -Hn)"
        elif in_pod > ports:
            shortage = f"{in_pod:,} local ports, and there are {ports:,}"
            remedy = "Widen net.ipv4.ip_local_port_range"
        else:
            continue
        raise RunError(
            FailureReason.LOADGEN_FAILED,
            f"For the highest load of {scenario.name}, the load generator needs {shortage}.",
            f"{remedy}, lower the load or, in a cluster, raise loadgen.replicas.",
        )


def _count_connections(spec: Spec, scenario: Scenario) -> int:
    """Return how many connections the scenario's highest load needs, or 0 if the spec does not tell.

    At a rate, that depends on how long the replies take, so only the classes whose SLO has an `e2e` count.
    """
    load = scenario.load
    if not load.has_rate:
        return int(load.search.max) if load.search and not load.has_speed else max(load.concurrency or [0])
    limits_s = [seconds(slo.e2e) if slo and slo.e2e else 0 for slo in map(spec.slo_of, scenario.classes)]
    if scenario.workload.trace:  # its rows decide the shares
        mean_s = min(limits_s)
    else:
        mean_s = sum(share * limit_s for share, limit_s in zip(scenario.shares, limits_s, strict=True))
    return math.ceil(min(load.highest_rate * mean_s, load.max_in_flight or math.inf, load.requests or math.inf))


def _count_ports() -> int:
    try:
        first, last = map(int, PORT_RANGE_FILE.read_text().split())
    except OSError:  # only Linux has the file
        return ALL_PORTS
    return last - first + 1
