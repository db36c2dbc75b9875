import pytest

from inferbench_loadgen.apis import get_codec
from inferbench_loadgen.apis.codec import Prompt
from inferbench_loadgen.timing.whole_reply import MAX_BODY_BYTES
from support.codecs import body_of, encode, read, user
from support.streams import json_reply

PROMPT = Prompt([user("Which?")], 5, inputs=["one", "two"], settings={"tools": []})
RANKS = [{"index": 1, "relevance_score": 0.0}, {"index": 0, "relevance_score": -3}]
SCORES = [{"index": 1, "score": 0.9}, {"index": 0, "score": 0.1}]
USAGE = {"prompt_tokens": 12, "total_tokens": 12}


def vectors(*embeddings):
    return {"data": [{"index": index, "embedding": each} for index, each in enumerate(embeddings)], "usage": USAGE}


def test_a_request_has_its_inputs_and_nothing_about_generation():
    assert body_of("embeddings", PROMPT) == {"model": "m", "input": ["one", "two"], "encoding_format": "base64"}
    assert body_of("rerank", PROMPT) == {"model": "m", "query": "Which?", "documents": ["one", "two"]}
    (turn,) = encode("rerank", PROMPT)
    assert (turn.inputs, turn.max_tokens, turn.forced_tokens) == (2, 0, 0)


def test_tei_has_its_own_route_and_name_for_the_documents():
    assert body_of("rerank", PROMPT, is_tei=True) == {"model": "m", "query": "Which?", "texts": ["one", "two"]}
    assert [get_codec(api, is_tei=True).route for api in ("rerank", "embeddings")] == ["/rerank", "/v1/embeddings"]


def test_a_prompt_that_lists_no_inputs_is_its_own_input():
    prompt = Prompt([user("A row")], 5)
    assert (body_of("embeddings", prompt)["input"], encode("embeddings", prompt)[0].inputs) == (["A row"], 1)


@pytest.mark.parametrize(
    ("api", "body", "headers", "input_tokens"),
    [
        pytest.param("embeddings", vectors("AAAA", "AAAA"), b"", 12, id="base64"),
        pytest.param("embeddings", vectors([0.5], [0.25]), b"", 12, id="floats"),
        pytest.param(
            "embeddings", {"data": [{"embedding": [1]}, {"index": 1, "embedding": [1]}]}, b"", None, id="bare"
        ),
        pytest.param("rerank", {"results": RANKS, "usage": USAGE}, b"", 12, id="vLLM and llama.cpp"),
        pytest.param("rerank", [each | {"meta_info": {"prompt_tokens": 6}} for each in SCORES], b"", 12, id="SGLang"),
        pytest.param("rerank", [each | {"meta_info": None} for each in SCORES], b"", None, id="SGLang's decoders"),
        pytest.param("rerank", SCORES, b"X-Compute-Tokens: 12\r\n", 12, id="TEI"),
        pytest.param(
            "rerank", {"results": RANKS, "meta": {"billed_units": {"search_units": 1}}}, b"", None, id="Cohere"
        ),
        pytest.param("rerank", {"results": RANKS, "meta": {"tokens": {"input_tokens": 12.0}}}, b"", 12, id="counted"),
        pytest.param("rerank", {"results": RANKS, "usage": {"total_tokens": 12}}, b"", 12, id="only a total"),
    ],
)
def test_a_success_has_its_inputs_and_tokens_and_no_output(api, body, headers, input_tokens):
    whole = json_reply(body, headers)
    reply = read(api, [whole[:-5], whole[-5:]], inputs=2)
    assert (reply.error, reply.inputs, reply.input_tokens, reply.end_ns) == (None, 2, input_tokens, 2)
    assert (reply.chunks, reply.output_tokens) == (0, None)


@pytest.mark.parametrize(
    "body",
    [
        vectors("AAAA"),
        vectors("AAAA", None),
        vectors("AAAA", ""),
        vectors([0.5], []),
        [SCORES[0], SCORES[0]],
        [SCORES[0], {"index": 0, "score": None}],
    ],
)
def test_a_reply_that_lacks_a_result_for_an_input_is_a_failure(body):
    reply = read("embeddings", [json_reply(body)], inputs=2)
    assert (reply.error, reply.message, reply.inputs) == ("Malformed", "the reply has results for 1 of 2 inputs", 0)


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ({"error": {"message": "It broke."}}, "StreamError", "It broke."),
        ({"detail": "Hello"}, "NoOutput", 'the reply holds no result {"detail": "Hello"}'),
        ("Hello", "Malformed", "Expected"),
    ],
)
def test_any_other_body_is_a_failure_that_quotes_it(body, kind, message):
    reply = read("rerank", [json_reply(body)], inputs=2)
    assert reply.error == kind
    assert message in reply.message


def test_vectors_may_be_larger_than_the_body_of_a_generated_reply():
    reply = read("embeddings", [json_reply(vectors(*["A" * (MAX_BODY_BYTES // 2)] * 2))], inputs=2)
    assert (reply.error, reply.inputs) == (None, 2)
