"""Both loops, against a server whose latency the test chooses."""

import heapq
import json
from collections import Counter, deque
from dataclasses import dataclass, field

import msgspec

from inferbench_loadgen.timing.pacing import CLIENT_FAILED, ClosedLoop, OpenLoop
from inferbench_loadgen.timing.worker_messages import (
    Conversation,
    Reply,
    Route,
    Turn,
    Window,
    WorkerConfig,
    frame,
    take_frames,
)

MS = 10**6
PLENTY = 2000


class Supply:
    def __init__(self, dues_ms, turns=1):
        openings = [b'{"messages":[{"content":"first"}', *[b',{"content":"later"}'] * (turns - 1)]
        turns = [Turn(opening, b"]}") for opening in openings]
        self.left = deque(Conversation(index, round(ms * MS), turns) for index, ms in enumerate(dues_ms))
        self.pop = self.left.popleft

    @property
    def exhausted(self):
        return not self.left

    def peek(self):
        return self.left[0] if self.left else None


@dataclass
class Outcome:
    pacer: object
    sends: list = field(default_factory=list)  # stage and time
    jobs: list = field(default_factory=list)
    replies: list = field(default_factory=list)


def follow(pacer, now_ns, latency_ms=100, fails=lambda number: False, send_ms=0, tick_ms=10):
    outcome, ending = Outcome(pacer), []
    while now_ns < 60_000 * MS:
        while ending and ending[0][0] <= now_ns:
            _, number, job, sent_ns = heapq.heappop(ending)
            reply = Reply(job.stage, sent_ns, now_ns, answer='say "it"', error="Http500" if fails(number) else None)
            pacer.end(job, reply, now_ns)
            outcome.replies.append(reply)
        outcome.replies += pacer.give_up_unsent(now_ns)
        if pacer.is_over(now_ns):
            return outcome
        while job := pacer.begin_next(now_ns):
            latency_ns = (latency_ms(len(outcome.sends)) if callable(latency_ms) else latency_ms) * MS
            heapq.heappush(ending, (now_ns + latency_ns, len(outcome.sends), job, now_ns))
            outcome.sends.append((job.stage, now_ns / MS))
            outcome.jobs.append(job)
            now_ns += round(send_ms * MS)
        now_ns += round(tick_ms * MS)
    raise AssertionError("it never ended")


def drive(duration_ms, warmup_ms, timeout_ms=10**6, think_ms=0, **fields):
    times = {"warmup_ns": warmup_ms * MS, "duration_ns": duration_ms and duration_ms * MS}
    fields.setdefault("routes", [Route(timeout_ns=timeout_ms * MS, think_ns=think_ms * MS)])
    return WorkerConfig(max_error_rate=0.2, **times, **fields)


def closed(concurrency=1, requests=PLENTY, duration_ms=None, warmup_ms=0, start_ms=0, turns=1, think_ms=0, **server):
    first_due_ns = [warmup_ms * MS * client // concurrency for client in range(concurrency)]
    load = drive(duration_ms, warmup_ms, think_ms=think_ms, first_due_ns=first_due_ns)
    pacer = ClosedLoop(load, start_ms * MS, Supply([0] * PLENTY, turns), Supply([0] * requests, turns))
    return follow(pacer, start_ms * MS, **server)


def opened(gap_ms, requests=PLENTY, duration_ms=None, warmup_ms=0, start_ms=0, turns=1, limits=(), **server):
    warmup, measured = Supply(range(0, warmup_ms, gap_ms)), Supply(range(0, requests * gap_ms, gap_ms), turns)
    pacer = OpenLoop(drive(duration_ms, warmup_ms, **dict(limits)), start_ms * MS, warmup, measured)
    return follow(pacer, start_ms * MS, **server)


def times(outcome):
    return [ms for _, ms in outcome.sends]


def test_as_many_requests_as_clients_are_one_burst():
    assert closed(concurrency=150, requests=150).sends == [("measured", 0)] * 150


def test_exactly_the_requests_asked_for_are_sent():
    assert times(closed(concurrency=2, requests=5)) == [0, 0, 100, 100, 200]


def test_the_clients_start_up_is_not_taken_from_the_window():
    for outcome in (closed(duration_ms=10_000, start_ms=4000), opened(100, duration_ms=10_000, start_ms=4000)):
        assert (len(outcome.sends), outcome.pacer.window) == (100, Window(4000 * MS, 14_000 * MS))


def test_the_load_stays_on_until_the_windows_last_request_has_ended():
    sends = closed(concurrency=2, duration_ms=250, warmup_ms=100, latency_ms=200).sends
    assert sends == [("warm-up", 0), ("warm-up", 50), ("measured", 200), ("measured", 250), ("cool-down", 400)]
    stages = [stage for stage, _ in opened(100, duration_ms=200, warmup_ms=100, latency_ms=250).sends]
    assert stages == ["warm-up", "measured", "measured", "cool-down", "cool-down"]


def test_a_warm_up_with_no_window_only_drains():
    assert closed(concurrency=2, duration_ms=0, warmup_ms=100, latency_ms=200).sends == [
        ("warm-up", 0),
        ("warm-up", 50),
    ]
    assert opened(50, duration_ms=0, warmup_ms=100, latency_ms=200).sends == [("warm-up", 0), ("warm-up", 50)]


def test_too_many_errors_stop_a_point_from_fifty_requests_on():
    outcome = closed(duration_ms=50_000, fails=lambda number: number % 2)
    assert (len(outcome.sends), outcome.pacer.stopped_early, outcome.pacer.window.end_ns) == (50, True, 5000 * MS)


def test_errors_at_the_limit_do_not_stop_a_point():
    outcome = closed(requests=100, fails=lambda number: number % 5 == 4)
    assert (len(outcome.sends), outcome.pacer.stopped_early) == (100, False)


def test_failures_that_end_first_do_not_stop_a_point():
    outcome = closed(512, 1024, fails=lambda number: not number % 10, latency_ms=lambda n: 2000 if n % 10 else 10)
    assert (len(outcome.sends), outcome.pacer.stopped_early) == (1024, False)


def test_a_few_failures_in_the_warm_up_do_not_spin_and_stop_nothing():
    outcome = closed(duration_ms=10, warmup_ms=49 * 110, latency_ms=10, fails=lambda number: number < 49)
    assert Counter(stage for stage, _ in outcome.sends) == {"warm-up": 49, "measured": 1}
    assert not outcome.pacer.stopped_early


def test_a_warm_up_whose_requests_fail_is_stopped_and_the_window_opens_on_time():
    refused = {"duration_ms": 9000, "warmup_ms": 20_000, "latency_ms": 10, "fails": lambda number: True}
    for outcome in (closed(**refused), opened(20, **refused)):
        assert Counter(stage for stage, _ in outcome.sends) == {"warm-up": 50, "measured": 50}
        assert outcome.sends[50] == ("measured", 20_000)


def test_a_separate_warm_up_whose_requests_fail_is_over_at_once():
    outcome = closed(duration_ms=0, warmup_ms=10**6, latency_ms=10, fails=lambda number: True)
    assert len(outcome.sends) == 50


def test_a_warm_up_goes_on_while_half_of_its_requests_succeed():
    outcome = opened(10, duration_ms=10, warmup_ms=3000, latency_ms=10, fails=lambda number: number % 2)
    assert Counter(stage for stage, _ in outcome.sends)["warm-up"] == 300


def test_a_turn_follows_the_think_time_and_carries_the_replies():
    outcome = closed(requests=2, turns=3, think_ms=50)
    assert times(outcome) == [0, 150, 300, 400, 550, 700]
    said = [message["content"] for message in json.loads(outcome.jobs[2].body)["messages"]]
    assert said == ["first", 'say "it"', "later", 'say "it"', "later"]


def test_a_failure_ends_its_conversation():
    assert [job.turn for job in closed(requests=2, turns=3, fails=lambda number: number == 1).jobs] == [0, 1, 0, 1, 2]


def test_later_turns_do_not_move_an_open_loops_arrivals():
    outcome = opened(200, requests=2, turns=2, limits={"think_ms": 150})
    assert times(outcome) == [0, 200, 250, 450]


def test_the_cost_of_sending_does_not_pile_up():
    assert times(opened(5, requests=2000, send_ms=0.5, tick_ms=0.5))[-1] == 9995  # not about 11 s


def test_a_slow_engine_does_not_slow_an_open_loop():
    assert times(opened(10, requests=150, latency_ms=5000)) == list(range(0, 1500, 10))


def test_waiting_for_room_is_queue_time_and_no_lag_of_the_client():
    replies = opened(10, requests=3, limits={"max_in_flight": 1}).replies
    assert [(reply.queue_ns / MS, reply.send_lag_ns) for reply in replies] == [(0, 0), (90, 0), (180, 0)]


def test_a_late_send_is_queue_time_and_lag():
    replies = opened(10, requests=3, send_ms=30).replies
    assert [(reply.queue_ns / MS, reply.send_lag_ns / MS) for reply in replies] == [(0, 0), (20, 20), (40, 40)]


def test_every_request_that_was_due_in_the_window_is_sent_or_fails():
    outcome = opened(50, duration_ms=1000, limits={"max_in_flight": 1, "timeout_ms": 500})
    errors = Counter(reply.error for reply in outcome.replies if reply.stage == "measured")
    assert errors == {None: 15, "NeverSent": 5}


def test_requests_that_wait_when_a_point_stops_are_failures():
    outcome = opened(10, duration_ms=20_000, limits={"max_in_flight": 1}, fails=lambda number: True)
    assert Counter(reply.error for reply in outcome.replies) == {"Http500": 50, "NeverSent": 450}


def test_frames_come_out_whole_however_they_arrive():
    buffer, found = bytearray(), []
    for byte in frame("one") + frame("") + frame("three") + frame("cut")[:-1]:
        buffer.append(byte)
        found += map(msgspec.msgpack.decode, take_frames(buffer))
    assert found == ["one", "", "three"]


def test_a_client_that_is_released_early_is_freed_only_once():
    pacer = ClosedLoop(drive(None, 0, first_due_ns=[0]), 0, Supply([]), Supply([0] * 3))
    first = pacer.begin_next(0)
    assert pacer.release(first, 100 * MS)
    assert pacer.begin_next(103 * MS).lag_ns == 3 * MS
    pacer.end(first, Reply("measured", 0, 100 * MS), 100 * MS)
    assert (pacer.begin_next(200 * MS), pacer.in_flight["measured"]) == (None, 1)


def test_a_failure_that_is_decoded_late_ends_the_window_after_the_last_send():
    pacer = ClosedLoop(drive(1000, 0, first_due_ns=[0]), 0, Supply([]), Supply([0] * 3))
    first = pacer.begin_next(0)
    pacer.release(first, 100 * MS)
    pacer.begin_next(103 * MS)
    pacer.end(first, Reply("measured", 0, 100 * MS, error=CLIENT_FAILED), 100 * MS)
    assert (pacer.stopped_early, pacer.window.end_ns) == (True, 103 * MS)


def test_neither_a_session_nor_an_open_loop_releases_a_request_early():
    session = ClosedLoop(drive(None, 0, first_due_ns=[0]), 0, Supply([]), Supply([0], turns=2))
    for pacer in (session, OpenLoop(drive(None, 0), 0, Supply([]), Supply([0]))):
        assert not pacer.release(pacer.begin_next(0), 100 * MS)
