"""The bytes of each HTTP request of a point."""

from collections.abc import Iterator
from itertools import islice
from urllib.parse import urlsplit

import msgspec

from inferbench_core.protocol import Assignment
from inferbench_core.schema import Json, seconds
from inferbench_core.spec import Scenario, Spec
from inferbench_loadgen.prompts import Vocabulary, prompts

ROUTES = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}


def server_root(url: str) -> str:
    return url.rstrip("/").removesuffix("/v1")


def point_requests(
    spec: Spec, assignment: Assignment, vocabulary: Vocabulary, url: str
) -> tuple[Iterator[bytes], Iterator[bytes]]:
    """The warm-up's and the window's. They are apart, so a faster engine still gets the same measured prompts."""
    point = assignment.point
    scenario = spec.scenario(point.scenario)
    target = urlsplit(server_root(url) + ROUTES[scenario.api])
    head = (
        f"POST {target.path} HTTP/1.1\r\nHost: {target.netloc}\r\nUser-Agent: inferbench\r\n"
        "Accept: text/event-stream\r\nContent-Type: application/json\r\nContent-Length: "
    ).encode()
    # An endpoint outlives an attempt, and may still have the prompts of an interrupted point in its cache.
    attempt = assignment.attempt if spec.endpoint else 1

    def requests(stage: str) -> Iterator[bytes]:
        seed = f"{spec.seed}/{point.scenario}/{point.concurrency}/{point.repeat}/{attempt}/{stage}"
        for prompt in prompts(vocabulary, scenario.workload.synthetic.input_tokens, seed):
            body = msgspec.json.encode(request_body(spec.model.name, scenario, prompt))
            yield b"%b%d\r\n\r\n%b" % (head, len(body), body)

    warmup = requests("warm-up") if seconds(scenario.load.warmup or "0s") else iter(())
    return warmup, islice(requests("measured"), scenario.load.requests)


def request_body(model: str, scenario: Scenario, prompt: str) -> Json:
    return {
        "model": model,
        **({"messages": [{"role": "user", "content": prompt}]} if scenario.api == "chat" else {"prompt": prompt}),
        "max_tokens": scenario.workload.synthetic.output_tokens,
        "temperature": scenario.request.temperature,
        "stream": True,
        "stream_options": {"include_usage": True},
        **({"ignore_eos": True} if scenario.request.ignore_eos else {}),
    }
