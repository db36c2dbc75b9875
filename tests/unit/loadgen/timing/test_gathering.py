"""What is left of a reply's figures when its chunks gather in the socket, on a clock that the test feeds in."""

import random
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import generate_latest

from inferbench_core.measurement.encoding import decode, encode
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.protocol import Assignment
from inferbench_core.measurement.records import Point
from inferbench_core.status.figures import FIGURES
from inferbench_core.status.part_results import list_parts
from inferbench_loadgen.apis.openai import CHAT
from inferbench_loadgen.live_metrics import LiveMetrics
from inferbench_loadgen.timing.gathering import (
    MAX_WEIGHT,
    REPLIES_PER_SURPRISE,
    Gatherer,
    Pressure,
    Shortfalls,
    Work,
    find_next_sweep_ns,
)
from inferbench_loadgen.timing.stream import Stream
from inferbench_loadgen.timing.worker_messages import GapWeight, Window
from support.pipeline import at, measurement, reasons, record, reply, result, result_of, score_one, spec
from support.streams import DONE, HEAD, LAST_CHUNK, chunk, delta, event, usage

MS = 10**6
WORD = chunk(delta(content=" the"))
(ITL_SHARE,) = (figure for figure in FIGURES if figure.column == "itl_share")


def pressed(streams=2048, draw=None):
    gatherer = Gatherer(1, seed=0)
    gatherer.pressure.is_on = True
    gatherer.update_weights([streams])
    if draw is not None:
        gatherer._draw = lambda: draw
    return gatherer


def write(times_ms, token=WORD, tokens=None, usage_after_ms=0.05):
    """Return the times and the bytes of a server's writes."""
    finish = [(times_ms[-1], chunk(delta("length")))]
    trailer = [(times_ms[-1] + usage_after_ms, chunk(usage(tokens or len(times_ms))) + chunk(DONE) + LAST_CHUNK)]
    return [*((ms, token) for ms in times_ms), *finish, *trailer]


def receive(gatherer, writes, tokens):
    """Play the kernel and the timing loop. Return the reply, its number of reads, and when its end was seen."""
    stream, reading = Stream("measured", at(0), CHAT), gatherer.begin(0, tokens, at(10**6))
    stream.feed(HEAD, at(0), at(0))
    unread, stamp_ns, reads, now_ns = b"", 0, 0, at(0)

    def read():
        nonlocal unread, reads
        before, reads = len(stream.chunk_ns), reads + 1
        if unread and reading.mark_bytes > 1:
            stream.feed_gathered(unread, stamp_ns, reading.read_ns)
        elif unread:
            stream.feed(unread, stamp_ns, now_ns - 1000)
        reading.read_ns = now_ns
        reading.mark_bytes = gatherer.plan(reading, stream, len(unread), len(stream.chunk_ns) - before, now_ns) or 1
        unread = b""

    for ms, data in [*writes, (writes[-1][0] + 2000, b"")]:
        while reading.mark_bytes > 1 and (sweep_ns := find_next_sweep_ns(now_ns, Window(at(0)))) < at(ms):
            now_ns = sweep_ns
            read()
        if data:
            unread, stamp_ns, now_ns = unread + data, at(ms), at(ms)
            if len(unread) >= reading.mark_bytes:
                read()
    found = stream.reply(keep_answer=True)
    gatherer.learn(reading, stream, found)
    return found, reads, (now_ns - at(0)) / MS


def draw_uneven_ms(draw, tokens=200):
    gaps_ms = [draw.uniform(40, 120) if draw.random() < 0.03 else draw.uniform(10, 26) for _ in range(tokens - 1)]
    return list(accumulate(gaps_ms, initial=draw.uniform(80, 900)))


STEADY_MS = [100 + 20 * number for number in range(200)]
TOKENS = {
    "text": WORD,
    "reasoning": chunk(delta(reasoning=" hmm")),
    "a tool call": chunk(delta(tool_calls=[{"index": 0, "function": {"name": "f", "arguments": " x"}}])),
    "an event in two chunks": chunk(delta(content=" the")[:20]) + chunk(delta(content=" the")[20:]),
    "text and a comment": WORD + chunk(b": ping\n\n"),
}


@pytest.mark.parametrize("kind", TOKENS)
def test_a_gathered_reply_has_the_same_figures_from_a_tenth_of_the_reads(kind):
    writes = write(draw_uneven_ms(random.Random(1)), TOKENS[kind], usage_after_ms=30)
    (timed, all_reads, _), (gathered, reads, seen_ms) = (receive(pressed(n, 0.5), writes, 200) for n in (1, 2048))
    assert (all_reads, seen_ms) == (202, pytest.approx(writes[-1][0]))
    assert reads < 25
    assert (gathered.answer, gathered.tool_calls, gathered.chunks) == (timed.answer, timed.tool_calls, 200)
    one, other = result([timed]), result([gathered])
    assert other == one.replace(itl_ms=None, itl_share=0, throughput=other.throughput)


NO_TOKENS = {
    "empty chunks": (chunk(delta(content="")), 0),
    "a summary": (chunk(delta(reasoning_details=[{"summary": "hm"}])), 50),
}


@pytest.mark.parametrize("kind", NO_TOKENS)
def test_the_first_token_is_timed_even_after_chunks_that_are_no_tokens(kind):
    (filler, hidden), times_ms = NO_TOKENS[kind], [ms + 333 for ms in STEADY_MS]
    details = {"completion_tokens_details": {"reasoning_tokens": hidden}}
    counts = chunk(event(usage={"prompt_tokens": 10, "completion_tokens": 200 + hidden} | details))
    writes = [*((ms, filler) for ms in (10, 30, 50)), *write(times_ms)[:-1], (times_ms[-1], counts + LAST_CHUNK)]
    (timed, _, _), (gathered, reads, _) = (receive(pressed(n, 0.5), writes, 200) for n in (1, 2048))
    one, other = result([timed]), result([gathered])
    assert (other.ttft_ms, other.tpot_ms, other.e2e_ms) == (one.ttft_ms, one.tpot_ms, one.e2e_ms)
    assert reads < 30


def test_a_class_whose_usage_reveals_a_summary_is_no_longer_gathered():
    counts = {"completion_tokens": 260, "completion_tokens_details": {"reasoning_tokens": 60}}
    ending = (STEADY_MS[-1], chunk(event(usage=counts)) + LAST_CHUNK)
    gatherer, writes = pressed(200, 0.5), [(50, TOKENS["reasoning"]), *write(STEADY_MS)[:-1], ending]
    assert receive(gatherer, writes, 260)[0].summary_chunks == 1
    assert receive(gatherer, writes, 260)[1] == len(writes)


def test_a_large_chunk_at_the_start_does_not_hide_the_end():
    gatherer, writes = pressed(draw=0.5), write(STEADY_MS[:40])
    writes[1] = STEADY_MS[1], chunk(delta(content=" the", padding="x" * 50))
    assert [receive(gatherer, writes, 40)[2] for _ in range(2)] == [writes[-1][0]] * 2


def test_chunks_that_shrink_within_a_reply_hide_the_end_at_most_once():
    gatherer, writes = pressed(draw=0.5), write(STEADY_MS[:140])
    thought = chunk(delta(reasoning=" hmm", reasoning_content=" hmm", padding="x" * 20))
    writes[:90] = [(ms, thought) for ms in STEADY_MS[:90]]
    assert [receive(gatherer, writes, 140)[2] for _ in range(3)][1:] == [writes[-1][0]] * 2


def test_pods_with_different_shares_merge_into_the_true_itl():
    draw, pods, true_ms = random.Random(0), [], []
    for streams, slowness in ((1, 1), (2048, 2)):
        gatherer = pressed(streams)
        draws = iter((np.arange(160) + 0.5) / 160)
        gatherer._draw = draws.__next__
        times_ms = [[slowness * ms for ms in draw_uneven_ms(draw, 100)] for _ in range(160)]
        pods.append(measurement([receive(gatherer, write(each), 100)[0] for each in times_ms]))
        true_ms += np.diff(times_ms).ravel().tolist()
    found = result_of(decode(encode(merge(pods))))
    assert (found.itl_ms.mean, found.itl_ms.p50) == pytest.approx((np.mean(true_ms), np.median(true_ms)), rel=0.02)
    assert found.itl_share == ITL_SHARE.read(found) == pytest.approx((1 + 1 / MAX_WEIGHT) / 2)
    assert (result_of(pods[0]).itl_share, ITL_SHARE.read(result_of(pods[0]))) == (None, 1)


def test_each_class_and_stage_says_its_own_share():
    stages = [{"rate": 1, "duration": "1s"}] * 2
    run = spec(scenarios=[{"name": "chat", "mix": [{"name": "rare"}, {"name": "busy"}], "load": {"stages": stages}}])
    sampled = [reply(1000, class_index=1, gap_weights=[GapWeight(at(1100), weight)]) for weight in (4, 0, 0, 0)]
    point = score_one(run, record(run, [reply(), *sampled]))
    assert [ITL_SHARE.read(each) for each in (point, *list_parts(point))] == [0.4, 1, 0.25, 1, 0.25]


def test_a_gap_has_the_weight_of_the_time_at_which_it_began():
    weights = [GapWeight(at(110), 4), GapWeight(at(160), 0)]
    replies = [reply(after_ms=[100, 110, 130, 160, 200], gap_weights=weights)]
    assert measurement(replies).gaps.counts_by_us == {10_000: 1, 20_000: 4, 30_000: 4}
    metrics = LiveMetrics("benchmark")
    with metrics.point(Assignment(point=Point(scenario="chat", concurrency=1, repeat=1)), simulated=False):
        metrics.observe_replies(replies, in_flight=0)
    lines = generate_latest(metrics.registry).decode().splitlines()
    assert [line.split()[-1] for line in lines if line.startswith("inferbench_itl_seconds_count")] == ["9.0"]


def test_tokens_stay_in_their_second_across_a_pause_of_the_engine():
    times_ms = [ms + 700 * (ms > 1700) + 1 for ms in STEADY_MS]
    timed, gathered = (receive(pressed(n, 0.5), write(times_ms), 200)[0] for n in (1, 2048))
    one, other = (measurement([each], 3000).totals for each in (timed, gathered))
    assert other == one.replace(timed_gaps=0, untimed_gaps=199)


def test_a_window_that_ends_between_two_sweeps_gets_one_of_its_own():
    window = Window(at(0), at(1200))
    assert [find_next_sweep_ns(at(ms), window) for ms in (-1, 0, 1100, 1200)] == [at(0), at(1000), at(1200), at(2000)]


@pytest.mark.parametrize(
    ("writes", "error"),
    [
        (write(STEADY_MS[:60]), None),
        (write(STEADY_MS[:100], chunk(delta(content=" a b")), tokens=200), None),
        ([*write(STEADY_MS)[:60], (1290, chunk(event(error="it broke")) + LAST_CHUNK)], "StreamError"),
    ],
    ids=["it ends early", "two short tokens a chunk", "it fails"],
)
def test_an_unforeseen_end_is_found_by_a_sweep_and_then_foreseen(writes, error):
    gatherer, timed = pressed(200, 0.5), receive(pressed(1), writes, 200)[0]
    (first, _, first_seen_ms), (second, _, second_seen_ms) = (receive(gatherer, writes, 200) for _ in range(2))
    assert (first.error, first.output_tokens) == (second.error, second.output_tokens) == (error, timed.output_tokens)
    assert writes[-1][0] < first_seen_ms <= writes[-1][0] + 1000
    assert first.end_ns - first.e2e_uncertainty_ns <= timed.end_ns <= first.end_ns
    assert (second.end_ns, second.e2e_uncertainty_ns) == (timed.end_ns, 0)
    assert second_seen_ms == pytest.approx(writes[-1][0])


def test_a_class_that_cannot_be_gathered_times_every_request_again():
    gatherer = pressed(200, 0.5)
    receive(gatherer, write(STEADY_MS[:20]), 200)
    gatherer.update_weights([200])
    assert result([receive(gatherer, write(STEADY_MS), 200)[0]]).itl_share is None


def test_an_unforeseen_end_whose_usage_came_late_is_flagged():
    found, _, _ = receive(pressed(draw=0.5), write(STEADY_MS[:60], usage_after_ms=100), 200)
    assert "ClientSaturated" in reasons(result([found]))


def test_long_texts_are_taken_for_several_tokens_before_any_reply_has_ended():
    writes = write(STEADY_MS[:50], chunk(delta(content=" one two more words")), tokens=200)
    assert receive(pressed(draw=0.5), writes, 200)[1] == len(writes)


def test_a_reply_that_is_buffered_after_its_first_token_still_shows_it():
    writes = [(100, WORD), (4080, b"".join(data for _, data in write(STEADY_MS)[1:]))]
    assert reasons(result([receive(pressed(draw=0.5), writes, 200)[0]])) == ["BufferedStream"]


def test_a_stream_whose_second_read_was_late_is_still_gathered():
    writes = write(STEADY_MS)
    assert receive(pressed(draw=0.5), [writes[0], (STEADY_MS[20], WORD * 20), *writes[21:]], 200)[1] < 25


def test_a_reply_is_read_by_chunks_if_its_length_is_unknown_or_its_timeout_is_near():
    gatherer, stream = pressed(draw=0.5), Stream("measured", at(0), CHAT)
    assert gatherer.begin(0, 0, at(9000)) is None
    readings = [gatherer.begin(0, 200, at(ms)) for ms in (9000, 900)]
    for ms, data in ((100, HEAD + WORD), (120, WORD)):
        stream.feed(data, at(ms), at(ms))
        marks = [gatherer.plan(reading, stream, len(data), 1, at(ms)) for reading in readings]
    assert marks[0] > len(WORD)
    assert marks[1] == 0


def test_a_short_reply_is_forgotten_only_after_many_whole_ones():
    shortfalls, shares = Shortfalls(), []
    for shortfall in [0.5, *[0] * 2 * REPLIES_PER_SURPRISE]:
        shortfalls.add(shortfall)
        shares.append(shortfalls.safe_share)
    assert (shares[REPLIES_PER_SURPRISE], shares[-1]) == (0.25, 1)


def test_among_many_streams_only_more_than_a_few_early_ends_stop_the_gathering():
    shortfalls, shares = Shortfalls(), []
    shortfalls.streams = 8 * REPLIES_PER_SURPRISE
    for _ in range(9):
        shortfalls.add(0.5)
        shares.append(shortfalls.safe_share)
    assert shares == [0.97] * 8 + [0.25]


def test_pressure_lasts_until_timing_every_chunk_would_leave_cpu_to_spare():
    pressure, work = Pressure(), np.zeros(4, int)
    pressure.update(Work(*work))
    for span_ms, idle_ms, token_reads, saved_reads, expected in [
        (100, 50, 4000, 0, False),
        (100, 0, 100, 0, False),  # a burst of sends
        (100, 10, 8000, 0, True),
        (2000, 1400, 12_000, 180_000, True),
        (2000, 1600, 1200, 18_000, False),
    ]:
        work += span_ms * MS, idle_ms * MS, token_reads, saved_reads
        pressure.update(Work(*work))
        assert pressure.is_on == expected


def test_a_rare_class_and_a_worker_at_ease_time_every_request():
    gatherer = Gatherer(2)
    assert not gatherer.update_weights([2048, 40])
    gatherer.pressure.is_on = True
    assert gatherer.update_weights([2048, 40])
    stream, readings = Stream("measured", at(0), CHAT), [gatherer.begin(index, 200, at(9000)) for index in (0, 1)]
    stream.feed(HEAD + WORD, at(100), at(100))
    for reading in readings:
        gatherer.plan(reading, stream, len(WORD), 1, at(100))
    assert [reading.weight for reading in readings] == [MAX_WEIGHT, 1]


def test_a_class_that_dwindles_keeps_enough_timed_streams():
    gatherer, weights = pressed(), []
    for streams in (512, 256, 255, 40, 20):
        gatherer.update_weights([streams])
        weights += gatherer._weights
    assert weights == [16, 16, 8, 2, 1]


def test_only_a_reply_that_ends_before_the_margin_calls_for_a_sweep():
    gatherer, calls = pressed(200), []
    for chunks in (199, 195, 150, 140, 50):
        stream = Stream("measured", at(0), CHAT)
        stream.chunk_ns.extend(map(at, STEADY_MS[:chunks]))
        calls.append(gatherer.learn(gatherer.begin(0, 200, at(9000)), stream, reply()))
    assert calls == [False, False, True, False, True]


PIECES = [WORD, chunk(delta(content="")), chunk(DONE), chunk(delta(content="a") * 2), b"1" + WORD, WORD[:-1], b"\r\n"]

PIECES += [chunk(delta(content=text)) for text in ('a","b', "\\", "é\n", "content", "x" * 200)]
PIECES += [chunk(delta(content=" the", reasoning="hmm")), chunk(delta(content="a").replace(b'"a"', b'"a","b"'))]


def feed_in_small_reads(stream, data, *times_ns):
    for start in range(0, len(data), 50):
        if not stream.complete:
            stream.feed(data[start : start + 50], *times_ns)


@given(st.lists(st.sampled_from(PIECES) | st.sampled_from([WORD * 3, WORD * 25]), min_size=1, max_size=6))
def test_a_long_read_is_decoded_as_small_ones_are(pieces):
    outcomes = []
    for feed in (feed_in_small_reads, Stream.feed, Stream.feed_gathered):
        stream = Stream("measured", at(0), CHAT)
        stream.feed(HEAD + WORD, at(100), at(100))
        for ms, ending in ((300, b""), (400, b""), (500, chunk(delta("length")) + LAST_CHUNK)):
            if not stream.complete:
                feed(stream, b"".join(pieces) + ending, at(ms), at(ms - 1))
        found = stream.reply(keep_answer=True)
        outcomes.append((found.error, found.answer, found.chunks))
    assert outcomes[0] == outcomes[1] == outcomes[2]
