"""Decides how the load generator grows when a point saturates it. The operator and `inferbench run` share this.

- A saturated try is not stored if the point is measured again, so no result, search or gate ever sees it.
- Processes come first, as they need no new pod. Each step at most doubles the processes or the pods, so a run loses
  only a few tries, and later points keep the size.
- A try that is not measured again is stored, void, with the reason in its `loadgen.limit`.
- A budget voids no point. If it does not pay for another try, the run ends, and a higher one goes on at the new size.

The only state is `status.run.growth`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from inferbench_core.measurement.protocol import Assignment
from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.planning.points import sort_as_measured
from inferbench_core.runs import lifecycle, spending
from inferbench_core.scoring.point_results import is_saturated
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.benchmark_status import Run
from inferbench_core.status.conditions import Activity
from inferbench_core.status.growth import MAX_LIMIT_CHARS, Growth, LoadgenUse
from inferbench_core.status.reasons import ProgressReason

MAX_POD_PROCESSES = 8  # The pod's main process cannot supply more.
RETRY_MARGIN_S = 10  # for starting the processes, and for the last replies

MORE_CPU = "Give its pods more CPU in loadgen.podTemplate, or lower the load."


class VoidTry(NamedTuple):
    """A measurement that saturated the load generator, and has not been stored."""

    point: Point
    use: LoadgenUse
    seconds: float


def find_void_try(spec: Spec, measurement: Measurement) -> VoidTry | None:
    """Return what growth needs to know of a saturated measurement, or None if it should be stored as it is."""
    if not measurement.loadgen or not is_saturated(spec, measurement):
        return None
    point = measurement.point
    seconds = max(spending.least_seconds(spec, point), measurement.window_us / 1e6)
    return VoidTry(point, measurement.loadgen, seconds)


def count_retries(run: Run, point: Point) -> int:
    """Return how many times growth has started this point again."""
    return run.growth.retries if run.growth and run.growth.point == str(point) else 0


def assign_next_try(spec: Spec, point: Point, run: Run, measurements: Sequence[Measurement]) -> Assignment:
    """Return the assignment of a point in this run, for the size that the load generator has grown to."""
    assignment = lifecycle.assign_point(spec, point, run.attempt, run.id)
    if not run.growth:
        return assignment
    earlier = [(each.point, each.loadgen.retry if each.loadgen else 0) for each in sort_as_measured(spec, measurements)]
    return assignment.replace(retry=count_retries(run, point), earlier=earlier, min_processes=run.growth.processes)


def grow_in_cluster(spec: Spec, run: Run, void: VoidTry, seconds_left: float) -> Growth | str:
    """Return the next size, or the reason why there is none. Pods are only wanted until they have joined."""
    if shortage := explain_lack_of_time(void.seconds, seconds_left):
        return shortage
    pods, slots = void.use.pods, _count_slots(spec, void.point)
    if grown := _add_processes(run, void, min(slots / pods, MAX_POD_PROCESSES)):
        return grown
    most = spec.loadgen.most_replicas
    if pods >= slots:
        return f"It cannot grow, as each of the point's clients has a pod of its own. {MORE_CPU}"
    if pods >= most:
        return (
            f"It cannot grow, as it has the {_count(pods, 'pod')} that loadgen.maxReplicas allows. Raise that, give "
            "the pods more CPU in loadgen.podTemplate, or lower the load."
        )
    if run.growth and run.growth.limit:
        return run.growth.limit
    wanted = int(min(2 * pods, most, slots))
    message = f"{void.point} saturated the load generator, which asked for {wanted} pods in place of {pods}."
    return _continue_growth(run, void, message).replace(wanted_pods=wanted)


def grow_on_one_machine(spec: Spec, run: Run, void: VoidTry, seconds_left: float) -> Growth | str:
    """Return the next size of a load generator that has no pods to add, or the reason why there is none."""
    if shortage := explain_lack_of_time(void.seconds, seconds_left):
        return shortage
    slots = _count_slots(spec, void.point)
    if grown := _add_processes(run, void, slots):
        return grown
    if void.use.processes >= slots:
        return "It cannot grow, as each of the point's clients has a process of its own. Run it on a quieter machine."
    return (
        f"It cannot grow beyond {_count(void.use.processes, 'process')}, as this machine has no idle core for another. "
        "Run it on more cores or in a cluster, or lower the load."
    )


def describe_missing_pod(cause: str) -> str:
    """Return the limit of a run whose added pod did not come. `cause` is the rest of a sentence about that pod."""
    cause = cause[: MAX_LIMIT_CHARS // 2].rstrip(".")
    return f"It cannot grow, as a further pod {cause}. Make room for it, or lower the load."


def explain_lack_of_time(point_s: float, seconds_left: float) -> str | None:
    """Say why a point of this length cannot be measured again before the run's timeout, or return None if it can."""
    if seconds_left <= point_s + RETRY_MARGIN_S:
        return "It did not grow, as the run has no time left to measure the point again."
    return None


def describe_growth(growth: Growth) -> Activity:
    reason = ProgressReason.GROWING_LOADGEN if growth.wanted_pods else ProgressReason.LOADGEN_GREW
    return Activity("Running", reason, growth.message)


def _add_processes(run: Run, void: VoidTry, most: float) -> Growth | None:
    use = void.use
    processes = int(min(2 * use.processes, use.processes + use.spare_processes, most))
    if processes <= max(use.processes, run.growth.processes if run.growth else 0):
        return None
    step = f"from {use.processes} to {processes} processes" + (" in each pod" if use.pods > 1 else "")
    message = f"The load generator grew {step}, and measures {void.point} again."
    return _continue_growth(run, void, message).replace(processes=processes, retries=use.retry + 1)


def _continue_growth(run: Run, void: VoidTry, message: str) -> Growth:
    known = run.growth or Growth(pods=0, point="", message="")
    return known.replace(pods=void.use.pods, point=str(void.point), retries=void.use.retry, message=message)


def _count_slots(spec: Spec, point: Point) -> float:
    """Return into how many parts the point's load can be divided."""
    return point.concurrency or spec.scenario(point.scenario).load.max_in_flight or math.inf


def _count(number: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith("s") else f"{noun}s"
    return f"{number} {noun if number == 1 else plural}"
