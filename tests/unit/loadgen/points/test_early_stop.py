"""When a point of a search has no hope."""

import pytest

from inferbench_core.planning.points import next_point
from inferbench_core.runs import lifecycle
from inferbench_loadgen.points.early_stop import MissCounter
from inferbench_loadgen.timing.worker_messages import Window, WorkerReport
from support.pipeline import at, failure, reply, spec

GOOD, LATE = reply(), reply(after_ms=[300])


@pytest.mark.parametrize(
    ("replies", "overdue", "planned", "pods", "now_ms", "is_hopeless"),
    [
        ([LATE] * 19, 0, 1000, 1, 100, False),
        ([LATE] * 21, 0, 1000, 1, 100, True),
        ([LATE] * 11, 10, 1000, 1, 100, True),
        ([], 21, 1000, 4, 100, True),
        ([LATE] * 9, 0, 10, 1, 100, False),
        ([failure(), reply(after_ms=[300], stage="warm-up")] * 99, 0, 100, 1, 100, False),
        # A closed loop, a tenth of the way through: it is heading for 1,000 requests.
        ([LATE] * 19 + [GOOD] * 81, 0, None, 1, 100, False),
        ([LATE] * 21 + [GOOD] * 79, 0, None, 1, 100, True),
        ([LATE] * 21 + [GOOD] * 79, 0, None, 2, 100, False),
    ],
)
def test_misses_are_held_against_the_whole_point(replies, overdue, planned, pods, now_ms, is_hopeless):
    tally = count_misses({"slo": {"ttft": "200ms"}}, planned, pods)
    tally.add(WorkerReport(replies, Window(at(0), at(1000)), overdue_by_class=[overdue]), at(now_ms))
    assert tally.is_hopeless == is_hopeless


def test_requests_that_wait_to_be_decoded_count_towards_the_pace():
    tally = count_misses({"slo": {"ttft": "200ms"}}, planned=None, pods=1)
    tally.add(WorkerReport([LATE] * 21 + [GOOD] * 79, Window(at(0), at(1000)), undecoded=10), at(100))
    assert not tally.is_hopeless


MIX = [
    {"name": "chat", "weight": 7, "slo": {"ttft": "1s"}},
    {"name": "voice", "weight": 2, "slo": {"ttft": "200ms"}},
    {"name": "batch", "weight": 1, "slo": {}},
]


@pytest.mark.parametrize(
    ("late", "overdue", "is_hopeless"),
    [([300, 9, 0], [], False), ([0, 10, 0], [], True), ([0, 6, 0], [0, 5, 0], True), ([0, 0, 100], [14, 0, 0], False)],
)
def test_a_class_is_held_against_its_own_limits_and_its_own_share(late, overdue, is_hopeless):
    tally = count_misses({"mix": MIX}, planned=1010, pods=1)
    replies = [reply(after_ms=[300], class_index=index) for index, count in enumerate(late) for _ in range(count)]
    tally.add(WorkerReport(replies, Window(at(0), at(1000)), overdue_by_class=overdue), at(100))
    assert tally.is_hopeless == is_hopeless


def count_misses(fields, planned, pods):
    searched = spec(scenarios=[{"name": "chat", "load": {"search": {}}, **fields}])
    assignment = lifecycle.assign_point(searched, next_point(searched, []), 1, None).replace(pods=pods)
    return MissCounter(searched.scenarios[0], assignment, planned)
