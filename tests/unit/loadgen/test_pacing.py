"""The closed loop, against a server whose latency the test chooses."""

import heapq
from collections import Counter

from inferbench_loadgen.pacing import ClosedLoop
from inferbench_loadgen.wire import Drive, Window, frame, take_frames

MS = 10**6


def drive(
    concurrency=1, requests=None, duration_ms=None, warmup_ms=0, latency_ms=100, fails=lambda n: False, start_ms=0
):
    """The pacer at its end, and the stage and time of each send."""
    load = Drive("", 0, None, concurrency, requests, duration_ms and duration_ms * MS, warmup_ms * MS, 10**12, 0.2)
    pacer = ClosedLoop(load, start_ms * MS)
    due, ending, sends = [pacer.first_due_ns(client) for client in range(concurrency)], [], []
    for now_ns in range(start_ms * MS, 60_000 * MS, 10 * MS):
        while ending and ending[0][0] <= now_ns:
            _, stage, failed = heapq.heappop(ending)
            heapq.heappush(due, pacer.end(stage, failed, now_ns))
        if pacer.is_over(now_ns):
            return pacer, sends
        while due and due[0] <= now_ns and (stage := pacer.next_stage(now_ns)):
            heapq.heappop(due)
            pacer.begin(stage)
            pacer.sent(stage, now_ns)
            heapq.heappush(ending, (now_ns + latency_ms * MS, stage, fails(len(sends))))
            sends.append((stage, now_ns // MS))
    raise AssertionError("it never ended")


def test_as_many_requests_as_clients_are_one_burst():
    assert drive(concurrency=150, requests=150)[1] == [("measured", 0)] * 150


def test_exactly_the_requests_asked_for_are_sent():
    assert [ms for _, ms in drive(concurrency=2, requests=5)[1]] == [0, 0, 100, 100, 200]


def test_the_clients_start_up_is_not_taken_from_the_window():
    pacer, sends = drive(duration_ms=10_000, start_ms=4000)
    assert (len(sends), pacer.window) == (100, Window(4000 * MS, 14_000 * MS))


def test_clients_start_staggered_over_the_warm_up():
    _, sends = drive(concurrency=4, duration_ms=1000, warmup_ms=400, latency_ms=500)
    assert sends[:5] == [("warm-up", 0), ("warm-up", 100), ("warm-up", 200), ("warm-up", 300), ("measured", 500)]


def test_the_load_stays_on_until_the_windows_last_request_has_ended():
    _, sends = drive(concurrency=2, duration_ms=250, warmup_ms=100, latency_ms=200)
    assert sends == [("warm-up", 0), ("warm-up", 50), ("measured", 200), ("measured", 250), ("cool-down", 400)]


def test_counted_requests_wait_for_the_warm_up_to_drain():
    pacer, sends = drive(concurrency=2, requests=2, warmup_ms=100, latency_ms=200)
    assert (sends[2:], pacer.window.start_ns) == ([("measured", 250)] * 2, 250 * MS)


def test_too_many_errors_stop_a_point_from_fifty_requests_on():
    pacer, sends = drive(duration_ms=50_000, fails=lambda number: number % 2)
    assert (len(sends), pacer.stopped_early, pacer.window.end_ns) == (50, True, 5000 * MS)


def test_errors_at_the_limit_do_not_stop_a_point():
    pacer, sends = drive(requests=100, fails=lambda number: number % 5 == 4)
    assert (len(sends), pacer.stopped_early) == (100, False)


def test_a_failing_warm_up_does_not_spin_and_stops_nothing():
    pacer, sends = drive(requests=1, warmup_ms=11_000, latency_ms=10, fails=lambda number: number < 100)
    assert (Counter(stage for stage, _ in sends), pacer.stopped_early) == ({"warm-up": 100, "measured": 1}, False)


def test_frames_come_out_whole_however_they_arrive():
    buffer, found = bytearray(), []
    for byte in frame(b"one") + frame(b"") + frame(b"three") + frame(b"cut")[:-1]:
        buffer.append(byte)
        found += take_frames(buffer)
    assert found == [b"one", b"", b"three"]
