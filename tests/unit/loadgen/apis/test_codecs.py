import json
from typing import get_args

import pytest

from inferbench_cli.formats.vllm import BACKENDS
from inferbench_core.deployment.preflight import ADDED_TOKENS
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_loadgen.apis import CODECS
from inferbench_loadgen.apis.codec import Prompt
from inferbench_loadgen.timing.framing import Framing
from inferbench_loadgen.timing.stream import Stream
from support.codecs import encode, read, read_events, user
from support.streams import HEAD, LAST_CHUNK, chunk, delta, event, json_reply, named, text

TEXT_EVENTS = {
    "chat": lambda word: delta(content=word),
    "completions": text,
    "responses": lambda word: named("response.output_text.delta", delta=word),
    "messages": lambda word: named("content_block_delta", index=0, delta={"type": "text_delta", "text": word}),
}
FINISHES = {
    "chat": delta("stop", content="!"),
    "completions": text("!", "stop"),
    "responses": TEXT_EVENTS["responses"]("!") + named("response.completed", response={}),
    "messages": TEXT_EVENTS["messages"]("!") + named("message_delta", delta={"stop_reason": "end_turn"}),
}


@pytest.mark.parametrize("table", [CODECS, ADDED_TOKENS, BACKENDS], ids=["CODECS", "ADDED_TOKENS", "BACKENDS"])
def test_each_api_of_the_spec_has_a_codec_and_an_entry_in_the_other_tables(table):
    assert set(table) == set(get_args(Scenario.model_fields["api"].annotation))


@pytest.mark.parametrize("api", [api for api, codec in CODECS.items() if not codec.count_inputs])
@pytest.mark.parametrize("word", [" two", " long" * 300], ids=["short", "long"])
def test_plain_text_takes_the_fast_path_and_a_finish_does_not(api, word):
    text_event, stream = TEXT_EVENTS[api], Stream("measured", 0, CODECS[api])
    stream.feed(HEAD + chunk(text_event("one")), 1, 1)
    assert stream.take_token(chunk(text_event(word)), 2)
    assert not stream.take_token(chunk(FINISHES[api]), 3)
    stream.feed(chunk(FINISHES[api]) + LAST_CHUNK, 3, 3)
    reply = stream.reply(keep_answer=True)
    assert (reply.error, reply.chunks, reply.answer) == (None, 3, f"one{word}!")


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_events_need_no_event_line_and_may_end_their_lines_with_cr_lf(api):
    events = [TEXT_EVENTS[api]("one"), FINISHES[api]]
    unnamed = [b"".join(line for line in each.splitlines(True) if not line.startswith(b"event:")) for each in events]
    with_cr_lf = [each.replace(b"\n", b"\r\n") for each in events]
    assert read_events(api, *events) == read_events(api, *unnamed) == read_events(api, *with_cr_lf)
    assert read_events(api, *events).answer == "one!"


@pytest.mark.parametrize("api", TEXT_EVENTS)
def test_a_stream_that_stops_before_its_last_event_is_truncated(api):
    assert read_events(api, TEXT_EVENTS[api]("one")).error == "Truncated"


@pytest.mark.parametrize(
    ("api", "body"), [("responses", {"output": []}), ("messages", {"content": [], "stop_reason": "end_turn"})]
)
def test_a_server_that_ignores_stream_is_named(api, body):
    assert read(api, [json_reply(body)]).message == "the reply is not a stream, but one JSON body"


@pytest.mark.parametrize(
    ("counts", "cached_tokens"),
    [
        ({"prompt_tokens_details": {"cached_tokens": 8}}, 8),
        ({"prompt_tokens_details": {"cached_tokens": 0}}, 0),
        ({"prompt_cache_hit_tokens": 8}, 8),
        ({"prompt_tokens_details": None}, None),
        ({"prompt_tokens_details": {"cached_tokens": 11}}, None),
        ({"prompt_tokens_details": {"cached_tokens": 8}, "total_tokens": 19}, None),  # counted beside the prompt
    ],
)
def test_chat_gives_the_cached_tokens_that_are_part_of_its_input(counts, cached_tokens):
    counted = event(choices=[], usage={"prompt_tokens": 10, "completion_tokens": 1} | counts)
    reply = read_events("chat", FINISHES["chat"], counted)
    assert (reply.input_tokens, reply.output_tokens, reply.cached_tokens) == (10, 1, cached_tokens)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("odd", [None, 7, "x", [7], [{}], {"function": 7}, [{"function": {"name": 7, "arguments": 7}}]])
def test_a_row_with_odd_values_is_still_sent_for_the_server_to_judge(api, odd):
    messages = [
        user([{"type": "image_url", "image_url": odd}]),
        {"role": "assistant", "content": None, "tool_calls": odd},
        {"role": "tool", "content": "x", "tool_call_id": odd},
    ]
    (turn,) = encode(api, Prompt(messages, 5, settings=dict.fromkeys(("tools", "tool_choice", "response_format"), odd)))
    assert json.loads(turn.opening + turn.closing)["model"] == "m"


@pytest.mark.parametrize("api", TEXT_EVENTS)
def test_gathered_text_is_decoded_as_one_batch(api, monkeypatch):
    stream = Stream("measured", 0, CODECS[api])
    stream.feed(HEAD + chunk(TEXT_EVENTS[api]("one")), 10, 10)
    with monkeypatch.context() as patch:
        patch.delattr(Stream, "_take")
        patch.delattr(Framing, "split_events")
        stream.feed_gathered(b"".join(chunk(TEXT_EVENTS[api](word)) for word in (" two", " thrée")), 30, 10)
    stream.feed(chunk(FINISHES[api]) + LAST_CHUNK, 40, 40)
    assert (list(stream.chunk_ns), stream.reply(keep_answer=True).answer) == ([10, 20, 30, 40], "one two thrée!")
