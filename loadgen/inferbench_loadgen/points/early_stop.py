"""Counts the requests that miss the SLO as they end, so that a search can stop a point that can no longer meet it."""

import numpy as np

from inferbench_core.measurement.protocol import Assignment
from inferbench_core.measurement.tallies import are_good
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_loadgen.points.reply_rows import gather_replies
from inferbench_loadgen.timing.worker_messages import WorkerReport

# A point stops once a class's misses exceed those that its SLO allows by this share of all its requests. A point that
# misses narrowly runs to its end, as another measurement of that load may outweigh it.
HOPELESS_SHARE = 0.01
MIN_MISSES = 10


class MissCounter:
    """Sets `is_hopeless` once any class of a point has missed its SLO too often to meet it by the point's end."""

    def __init__(self, scenario: Scenario, assignment: Assignment, planned: float | None) -> None:
        """Start counting. `planned` is the number of requests of all pods, unless the engine's speed decides it."""
        self._classes = [(assignment.slo_of(each.name), each.request.stream) for each in scenario.classes]
        # A trace's rows decide the shares, so any one class may have nearly all the requests that are still to come.
        self._shares = None if scenario.workload.trace else scenario.shares
        self._planned, self._pods = planned, assignment.pods
        self._ended, self._late = [0] * len(self._classes), [0] * len(self._classes)
        self.class_count, self.is_hopeless = len(self._classes), False

    def add(self, report: WorkerReport, now_ns: int) -> None:
        """Count a report's misses. Failed requests are left to `maxErrorRate`, which names their cause."""
        for index, (slo, streamed) in enumerate(self._classes):
            measured = [reply for reply in report.replies if reply.stage == "measured" and reply.class_index == index]
            self._ended[index] += len(measured)
            if slo and (successes := [reply for reply in measured if not reply.error]):
                self._late[index] += int((~are_good(gather_replies(successes, streamed), slo)).sum())
        expected = self._expected(report, now_ns)
        for index, (slo, _) in enumerate(self._classes):
            misses = self._late[index] + (report.overdue_by_class[index] if report.overdue_by_class else 0)
            of_others = sum(self._ended) - self._ended[index]
            own = expected * self._shares[index] if self._shares else expected - of_others
            # A pod sees only its own misses, so it stops only if those alone are too many.
            if slo and misses >= MIN_MISSES and misses > (1 - slo.attainment + HOPELESS_SHARE) * own:
                self.is_hopeless = True

    def _expected(self, report: WorkerReport, now_ns: int) -> float:
        """Return how many requests the point will have measured by its end, across all pods.

        If that number is not planned, as in a closed loop that runs for a set time, it is extrapolated from the pace so
        far. Requests in flight count as completed, so the estimate is on the high side, which avoids stopping a point
        too early.
        """
        start_ns, end_ns = report.window.start_ns, report.window.end_ns
        if self._planned or start_ns is None or end_ns is None:
            return self._planned or np.inf
        begun = sum(self._ended) + report.undecoded + report.in_flight
        return self._pods * begun * max((end_ns - start_ns) / max(now_ns - start_ns, 1), 1)
