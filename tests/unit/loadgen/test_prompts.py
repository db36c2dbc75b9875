import json
from itertools import islice

import pytest

from inferbench_core.measurement import Point
from inferbench_core.protocol import Assignment
from inferbench_loadgen.errors import LoadgenError
from inferbench_loadgen.prompts import Vocabulary, build_vocabulary, prompts
from inferbench_loadgen.requests import point_requests
from support.pipeline import spec
from support.specs import scenario


def count(text):
    """Long words take two tokens, as does a first word with a t in it."""
    words = text.split()
    return sum(1 + (len(word) > 7) for word in words) + ("t" in words[0])


VOCABULARY = build_vocabulary(count)


def sent(benchmark, url="http://llm.example", concurrency=1, repeat=1, attempt=1, name="chat"):
    assignment = Assignment(point=Point(scenario=name, concurrency=concurrency, repeat=repeat), attempt=attempt)
    return [list(islice(requests, 20)) for requests in point_requests(benchmark, assignment, VOCABULARY, url)]


@pytest.mark.parametrize("tokens", [1, 2, 128, 4000])
def test_prompts_have_exactly_the_length_asked_for(tokens):
    assert {count(prompt) for prompt in islice(prompts(VOCABULARY, tokens, "seed"), 50)} == {tokens}


def test_a_tokenizer_that_splits_every_word_is_refused():
    with pytest.raises(LoadgenError, match="exact length"):
        build_vocabulary(len)


def test_a_seed_gives_the_same_prompts_in_every_version():
    assert next(prompts(Vocabulary(["a", "b"], list("cdefg")), 6, "0")) == "a d g g f g"


def test_no_prompt_is_sent_twice():
    benchmark = spec(scenarios=[scenario(), scenario("other")])
    variants = [{}, {"concurrency": 4}, {"repeat": 2}, {"name": "other"}, {"attempt": 2}]
    requests = [request for variant in variants for stage in sent(benchmark, **variant) for request in stage]
    requests += sent(benchmark.replace(seed=1))[1]
    assert len(set(requests)) == len(requests) == 220


def test_every_engine_gets_the_same_prompts():
    assert sent(spec(engine={"type": "llama-cpp"}), attempt=2) == sent(spec(gpu={})) == sent(spec())


@pytest.mark.parametrize("url", ["http://llm.example:81/a", "http://llm.example:81/a/", "http://llm.example:81/a/v1/"])
def test_a_completions_request(url):
    model = {"name": 'a"b'}
    benchmark = spec(
        model=model, scenarios=[scenario(api="completions", request={"ignoreEos": False}, concurrency=[1], requests=1)]
    )
    warmup, (request,) = sent(benchmark, url)
    head, body = request.split(b"\r\n\r\n")
    assert head.startswith(b"POST /a/v1/completions HTTP/1.1\r\nHost: llm.example:81\r\n")
    assert head.endswith(b"Content-Length: %d" % len(body))
    fields = json.loads(body)
    assert (warmup, count(fields.pop("prompt"))) == ([], 16)
    assert fields == {
        "model": 'a"b',
        "max_tokens": 4,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }


def test_a_chat_request():
    head, body = sent(spec())[1][0].split(b"\r\n\r\n")
    fields = json.loads(body)
    assert head.startswith(b"POST /v1/chat/completions ")
    assert (fields["ignore_eos"], fields["messages"][0]["role"], count(fields["messages"][0]["content"])) == (
        True,
        "user",
        16,
    )
