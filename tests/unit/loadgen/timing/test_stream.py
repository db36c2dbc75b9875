"""From the bytes of a reply to its figures. Most cases are faults that users met in other benchmark tools."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbench_loadgen.apis.codec import Prompt
from inferbench_loadgen.apis.openai import CHAT
from inferbench_loadgen.points.reply_checks import ReplyChecker
from inferbench_loadgen.timing.stream import MAX_LINE_BYTES, Stream
from inferbench_loadgen.timing.whole_reply import MAX_BODY_BYTES, WholeReply
from inferbench_loadgen.workloads.conversations import Conversations
from support.pipeline import at, measurement, result, result_of, spec
from support.streams import DONE, HEAD, LAST_CHUNK, chunk, delta, event, text, usage, whole_reply

USAGE_AND_DONE = (usage(5), DONE)
count_tokens = ReplyChecker(
    spec().scenarios[0], Conversations(lambda index: [Prompt([], 4, 16)]), lambda text: len(text.split())
).complete


def five_tokens(make=lambda finish: delta(finish, content=" word"), finish="length", tail=USAGE_AND_DONE):
    timed = [(ms, make(finish if ms == 180 else None)) for ms in (100, 120, 140, 160, 180)]
    return timed + [(190, body) for body in tail]


def read(timed_reads):
    """As the timing loop does it, with each read on time."""
    stream = Stream("measured", at(0), CHAT)
    for ms, data in timed_reads:
        if not (stream.chunk_ns and stream.take_token(data, at(ms))):
            stream.feed(data, at(ms), at(ms - 1))
    assert stream.complete
    return stream.reply()


def decode(timed_events):
    return read([(1, HEAD), *((ms, chunk(body)) for ms, body in timed_events), (200, LAST_CHUNK)])


def figures(reply):
    if not reply.error:
        count_tokens(reply)
    found = result([reply])
    return (
        found.ttft_ms.p50,
        found.itl_ms.p50,
        found.itl_ms.max,
        found.tpot_ms.p50,
        found.e2e_ms.p50,
        found.tokens.output,
    )


def tool_call(finish):
    return delta(finish, tool_calls=[{"index": 0, "function": {"arguments": " word"}}])


THINKS_THEN_ANSWERS = [(ms, delta(reasoning=" hmm")) for ms in (100, 120, 140)] + five_tokens(tail=[DONE])[3:]

SAME_FIGURES = {
    "chat": five_tokens(),
    "completions": five_tokens(lambda finish: text(" word", finish)),
    "a role first": [(5, delta(role="assistant")), *five_tokens()],
    "a role with null content": [(5, delta(role="assistant", content=None)), *five_tokens()],
    "a role with empty content": [(5, delta(role="assistant", content="")), *five_tokens()],
    "a role in every event": five_tokens(lambda finish: delta(finish, role="assistant", content=" word")),
    "reasoning_content": five_tokens(lambda finish: delta(finish, reasoning_content=" hmm")),
    "reasoning, then content, with no usage": THINKS_THEN_ANSWERS,
    "tool calls, with no usage": five_tokens(tool_call, "tool_calls", tail=[DONE]),
    "special tokens with no text": five_tokens(lambda finish: delta(finish, content="")),
    "comments": [(30, b":\n\n"), (60, b": keep-alive\n\n"), *five_tokens()],
    "a stop before max_tokens": five_tokens(finish="stop"),
    "no usage": five_tokens(tail=[DONE]),
    "no [DONE]": five_tokens(tail=[usage(5)]),
    "a bare finish reason": [*five_tokens(finish=None, tail=[]), (180, delta("length")), (190, usage(5))],
    "a finish reason beside empty text": [
        *five_tokens(finish=None, tail=[]),
        (180, text("", "length")),
        (190, usage(5)),
    ],
    "a finish reason repeated with the usage": five_tokens(tail=[delta("length", content=""), usage(5)]),
    "CRLF and no space": [
        (ms, body.replace(b"data: ", b"data:").replace(b"\n", b"\r\n")) for ms, body in five_tokens()
    ],
    "named events": [(ms, b"event: message\n" + body) for ms, body in five_tokens()],
}


@pytest.mark.parametrize("case", SAME_FIGURES)
def test_five_tokens_give_the_same_figures_in_every_dialect(case):
    reply = decode(SAME_FIGURES[case])
    assert reply.chunks == 5
    assert figures(reply) == (100, 20, 20, 20, 180, 5)


def test_a_late_finish_reason_ends_the_request_but_is_no_chunk():
    reply = decode([*five_tokens(finish=None, tail=[]), (188, delta("stop")), (195, usage(5))])
    assert figures(reply) == (100, 20, 20, 22, 188, 5)


def test_tokens_are_not_chunks():
    reply = decode([(100, delta(content=" a b c d")), (140, delta("length", content=" e f g h")), (140, usage(8))])
    assert figures(reply) == (100, 40, 40, 5.714, 140, 8)


def test_a_bare_finish_after_chunks_of_several_tokens_is_no_chunk():
    events = [delta(content=" a b c d"), delta(content=" e f g h"), delta("length", content=""), usage(8)]
    assert figures(decode(zip((100, 140, 141, 141), events, strict=True)))[1:3] == (40, 40)


def test_the_answer_leaves_reasoning_out():
    stream = Stream("measured", at(0), CHAT)
    stream.feed(whole_reply(delta(reasoning="hmm"), delta("stop", content="yes"), usage(2)), at(1), at(1))
    assert stream.reply(keep_answer=True).answer == "yes"


def unstreamed(choice, head=b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n", **fields):
    body = json.dumps({"choices": [choice | {"finish_reason": "stop"}], **fields}, indent=1).encode()
    stream = WholeReply("measured", at(0), CHAT)
    stream.feed(head.replace(b"%d", b"%d" % len(body)) + body[:9], at(50), at(49))
    stream.feed(body[9:], at(180), at(179))
    if not stream.complete:
        stream.abort("Disconnected", "closed", at(200))
    count_tokens(reply := stream.reply())
    return reply


THOUGHT = {"message": {"role": "assistant", "reasoning_content": "a b c ", "content": "d e"}}


@pytest.mark.parametrize(
    "reply",
    [
        unstreamed(THOUGHT),
        unstreamed(THOUGHT, b"HTTP/1.0 200 OK\r\n\r\n"),
        unstreamed({"text": "a b c d e"}),
        unstreamed(
            {"message": {"content": None, "tool_calls": [{"function": {"name": "a ", "arguments": "b c d e"}}]}}
        ),
        unstreamed({"message": {"role": "assistant", "content": ""}}, usage={"completion_tokens": 5}),
    ],
)
def test_an_unstreamed_reply_has_its_tokens_and_its_e2e_alone(reply):
    found = result_of(measurement([reply], streamed=False))
    assert (found.tokens.output, found.e2e_ms.p50) == (5, 180)
    assert (found.ttft_ms, found.tpot_ms, found.itl_ms) == (None, None, None)


def test_an_unstreamed_reply_can_fail_inside_status_200():
    assert unstreamed(THOUGHT, error={"message": "died"}).error == "StreamError"
    assert unstreamed({"text": ""}).error == "NoOutput"
    assert "limit" in unstreamed({"text": "x" * MAX_BODY_BYTES}).message


def test_without_usage_the_whole_text_is_tokenized_once():
    reply = decode([(100, delta(content="un")), (120, delta(content="broken")), (140, delta("stop", content=" word"))])
    count_tokens(reply)
    assert (reply.input_tokens, reply.output_tokens) == (16, 2)


def test_without_usage_empty_text_is_no_success():
    reply = decode([(100, delta(content="")), (120, delta("stop"))])
    count_tokens(reply)
    assert result([reply]).requests.errors == {"NoOutput": 1}


def test_the_engines_count_of_the_input_is_the_one_reported():
    assert result([decode(five_tokens(tail=[usage(5, prompt_tokens=4106)]))]).tokens.input == 4106


TWO_TOKENS = five_tokens()[:2]


@pytest.mark.parametrize(
    ("events", "kind", "message"),
    [
        ([*TWO_TOKENS, (130, event(error={"code": 500})), (130, DONE)], "StreamError", "{'code': 500}"),
        ([*TWO_TOKENS, (130, event(error={"message": "engine\ndied"}))], "StreamError", "engine died"),
        ([*five_tokens(), (195, event(error="too late"))], "StreamError", "too late"),
        ([*TWO_TOKENS, (130, b'error: {"code": 500}\n\n')], "StreamError", "500"),
        (five_tokens(finish="abort"), "StreamError", "abort"),
        ([*TWO_TOKENS, (130, DONE)], "Truncated", "without a finish reason"),
        ([(5, delta(role="assistant")), (9, delta("stop")), (9, usage(0))], "NoOutput", "no generated token"),
        ([(5, delta(content="")), (9, delta("stop")), (9, usage(0))], "NoOutput", "no generated token"),
        ([(5, b'{"detail": "not streamed"}')], "NoOutput", "not streamed"),
        ([*TWO_TOKENS, (130, b"data: {oops\n\n"), *five_tokens()[2:]], "Malformed", "oops"),
        ([*TWO_TOKENS, (130, b'data: {"choices": [{"text": "\xff"}]}\n\n')], "Malformed", "UTF-8"),
        (five_tokens(tail=[usage(-1)]), "Malformed", "completion_tokens"),
        ([(5, b"data: " + b"x" * MAX_LINE_BYTES)], "Malformed", "limit"),
    ],
)
def test_a_failure_inside_status_200_gives_no_latency(events, kind, message):
    reply = decode(events)
    found = result([reply])
    assert (found.requests.succeeded, found.requests.errors, found.tokens.output) == (0, {kind: 1}, 0)
    assert (found.ttft_ms, found.tpot_ms, found.itl_ms, found.e2e_ms) == (None, None, None, None)
    assert message in reply.message


def test_an_error_status_keeps_its_body_as_plain_text():
    reply = read([(5, b"HTTP/1.1 429 Slow down\r\ncontent-length: 14\r\n\r\n\x1b[31moverload\n")])
    assert (reply.error, reply.message) == ("Http429", "[31moverload")


def test_what_is_not_http_fails():
    assert read([(5, b"SSH-2.0-OpenSSH\r\n")]).error == "Malformed"


@pytest.mark.parametrize(("events", "error"), [(TWO_TOKENS, "Disconnected"), (five_tokens(), None)])
def test_a_closed_connection_fails_only_an_unfinished_reply(events, error):
    stream = Stream("measured", at(0), CHAT)
    stream.feed(b"HTTP/1.0 200 OK\r\n\r\n" + b"".join(body for _, body in events), at(180), at(179))
    stream.abort("Disconnected", "closed", at(500))
    assert (stream.reusable, stream.reply().error) == (False, error)


TRICKY = whole_reply(
    delta(content="é\n\n"), delta(content="\r\ndata: 0"), b": x\n\n\r\n", text("猫"), text("!", "stop")
)


def outcome(reads):
    reply = read([(100, data) for data in reads if data])
    return reply.error, reply.chunks, reply.answer


def test_a_reply_split_anywhere_reads_the_same():
    outcomes = {outcome([TRICKY[:cut], TRICKY[cut:]]) for cut in range(len(TRICKY))}
    assert outcomes == {outcome([bytes([byte]) for byte in TRICKY])} == {(None, 4, "é\n\n\r\ndata: 0猫!")}


@given(st.lists(st.integers(0, 500), max_size=6), st.lists(st.integers(0, 700), max_size=6))
def test_neither_http_chunks_nor_reads_need_follow_events(chunk_cuts, read_cuts):
    def pieces(data, cuts):
        return [
            data[start:end]
            for start, end in zip([0, *sorted(cuts)], [*sorted(cuts), None], strict=True)
            if data[start:end]
        ]

    body = b"".join(body for _, body in five_tokens(tail=[]))
    assert outcome(pieces(whole_reply(*pieces(body, chunk_cuts)), read_cuts)) == (None, 5, " word" * 5)


@pytest.mark.parametrize(
    ("first_read", "unread_for_ms", "stamp_is_arrival", "doubt_ms", "late"),
    [
        ([delta(content="a")], 30, True, 0, 0),  # read late, but alone: the stamp is its own
        ([delta(role="assistant"), delta(content="a")], 30, True, 0, 0),
        ([delta(content="a"), delta(content="b")], 1, True, 0, 0),  # the server sent them together
        ([delta(content="a"), delta(content="b")], 30, True, 30, 1),
        ([delta(content="a")], 30, False, 30, 1),  # with no kernel stamp, any late read is in doubt
        ([delta(content="a")], 1, False, 0, 0),
    ],
)
def test_a_read_is_in_doubt_when_lag_could_have_moved_a_stamp(
    first_read, unread_for_ms, stamp_is_arrival, doubt_ms, late
):
    stream = Stream("measured", at(0), CHAT)
    stream.feed(HEAD + b"".join(map(chunk, first_read)), at(120), at(120 - unread_for_ms), stamp_is_arrival)
    stream.feed(chunk(delta("stop")) + LAST_CHUNK, at(140), at(139))
    reply = stream.reply()
    assert (reply.ttft_uncertainty_ns, reply.late_chunks) == (doubt_ms * 10**6, late)


def with_body(head, body):
    return b"HTTP/1.1 %b\r\ncontent-length: %d\r\n\r\n%b" % (head, len(body), body)


@pytest.mark.parametrize(
    ("data", "kind", "message"),
    [
        (with_body(b"307 Moved\r\nLocation: /new?key=secret", b""), "Http307", "redirected to /new"),
        (with_body(b"200 OK\r\nContent-Encoding: gzip", b"\x1f\x8b"), "Malformed", "the body is compressed with gzip"),
        (with_body(b"500 No\r\ncontent-encoding: br", b"\x1f\x8b"), "Http500", "the body is compressed with br"),
        (with_body(b"200 OK", b'{"choices": []}'), "Malformed", "the reply is not a stream, but one JSON body"),
    ],
)
def test_a_reply_that_is_no_stream_says_what_it_is(data, kind, message):
    reply = read([(5, data)])
    assert (reply.error, reply.message) == (kind, message)


A_TOKEN = chunk(delta(content=" word"))
AN_ENDING = chunk(delta("stop")) + LAST_CHUNK
LAST_READS = {
    "the end": (HEAD + A_TOKEN, AN_ENDING, True),
    "only the finish": (HEAD + A_TOKEN, chunk(delta("stop")), False),
    "no token yet": (HEAD + chunk(delta(role="assistant")), AN_ENDING, False),
    "within a chunk": (HEAD + A_TOKEN + A_TOKEN[:20], A_TOKEN[20:] + AN_ENDING, False),
    "after a failure": (HEAD + A_TOKEN + chunk(event(error="it broke")), AN_ENDING, False),
    "a server that closes": (HEAD.replace(b"\r\n", b"\r\nConnection: close\r\n", 1) + A_TOKEN, AN_ENDING, False),
    "llama.cpp": (HEAD.replace(b"\r\n", b"\r\nServer: llama.cpp\r\n", 1) + A_TOKEN, AN_ENDING, False),
}


@pytest.mark.parametrize("case", LAST_READS)
def test_only_the_plain_end_of_a_reply_is_recognised_without_decoding(case):
    earlier, data, is_last = LAST_READS[case]
    stream = Stream("measured", at(0), CHAT)
    stream.feed(earlier, at(100), at(99))
    assert stream.is_last_read(data) == is_last
