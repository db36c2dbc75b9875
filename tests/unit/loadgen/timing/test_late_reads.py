"""`ClientSaturated` against the truth, for a simulated client that stops reading now and then."""

import random
from itertools import accumulate, groupby

import numpy as np
import pytest

from inferbench_core.measurement.merging import merge
from inferbench_core.scoring.point_results import is_saturated, repeats_meet_slo
from inferbench_loadgen.apis.openai import CHAT
from inferbench_loadgen.timing.stream import Stream
from inferbench_loadgen.timing.worker_messages import MergedRead
from support.pipeline import at, measurement, reasons, record, reply, result_of, score_one, spec
from support.streams import HEAD, LAST_CHUNK, chunk, delta, usage

WORD, FINISH = chunk(delta(content=" the")), chunk(delta("length", content=" the"))
TOKENS = 50


def receive(times_ms, stall_ms, every_ms, trailer_ms):
    """Return the reply of a client that reads nothing in the first `stall_ms` of each period."""
    sent_ms, *chunks_ms = times_ms
    writes = [*((ms, WORD) for ms in chunks_ms[:-1]), (chunks_ms[-1], FINISH)]
    writes.append((chunks_ms[-1] + trailer_ms, chunk(usage(TOKENS)) + LAST_CHUNK))
    stream = Stream("measured", at(sent_ms), CHAT)
    stream.feed(HEAD, at(sent_ms), at(sent_ms))

    def find_unread_since_ms(write):
        return write[0] - phase_ms if (phase_ms := write[0] % every_ms) < stall_ms else write[0]

    for since_ms, merged in groupby(writes, find_unread_since_ms):
        stamps_ms, pieces = zip(*merged, strict=True)
        stream.feed(b"".join(pieces), at(stamps_ms[-1]), at(since_ms))
    return stream.reply()


def judge(stall_ms, every_ms, is_uneven=False, trailer_ms=0.02, seed=0):
    """Return whether a point of two pods is flagged, and the latencies that really are past the thresholds."""
    draw = random.Random(seed)

    def draw_gap_ms():
        return (draw.uniform(40, 120) if draw.random() < 0.03 else draw.uniform(10, 26)) if is_uneven else 20

    times_ms = np.array(
        [
            list(accumulate([draw.uniform(0, 9000), 100, *(draw_gap_ms() for _ in range(TOKENS - 1))]))
            for _ in range(300)
        ]
    )
    replies = [receive(each, stall_ms, every_ms, trailer_ms) for each in times_ms.tolist()]
    found = result_of(merge([measurement(replies[:150]), measurement(replies[150:])]))
    truths = {
        "ttft_ms": times_ms[:, 1] - times_ms[:, 0],
        "itl_ms": np.diff(times_ms[:, 1:]),
        "e2e_ms": times_ms[:, -1] - times_ms[:, 0],
    }
    past = []
    for latency, values_ms in truths.items():
        true_ms, reported = np.percentile(values_ms, [50, 90, 95, 99]), getattr(found, latency)
        errors_ms = np.abs([reported.p50, reported.p90, reported.p95, reported.p99] - true_ms)
        if np.any(errors_ms > np.maximum(2, 0.01 * true_ms)):
            past.append(latency)
    return "ClientSaturated" in reasons(found), past


@pytest.mark.parametrize("is_uneven", [False, True])
@pytest.mark.parametrize(("stall_ms", "every_ms"), [(30, 200), (60, 200), (60, 1000), (150, 1000)])
def test_no_point_that_is_past_the_thresholds_is_missed(stall_ms, every_ms, is_uneven):
    is_flagged, past = judge(stall_ms, every_ms, is_uneven)
    assert past
    assert is_flagged


@pytest.mark.parametrize(("stall_ms", "every_ms", "is_uneven"), [(18, 40, False), (40, 9000, False), (9, 20, True)])
def test_late_reads_that_move_no_percentile_are_not_flagged(stall_ms, every_ms, is_uneven):
    assert judge(stall_ms, every_ms, is_uneven) == (False, [])


def test_a_finish_that_is_read_together_with_a_late_usage_is_flagged():
    assert judge(19.5, 25, trailer_ms=15) == (True, ["e2e_ms"])


def test_a_search_and_growth_see_a_doubt_about_itl_alone_as_the_result_does():
    run, late = spec(slo={"ttft": "1s"}), MergedRead(40 * 10**6, 30 * 10**6, 2)
    measured = record(run, [reply(after_ms=[100, 120, 160, 160, 180], merged_reads=[late])])
    assert reasons(score_one(run, measured)) == ["ClientSaturated"]
    assert (repeats_meet_slo(run, [measured]), is_saturated(run, measured)) == (None, True)
