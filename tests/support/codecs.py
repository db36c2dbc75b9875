"""Builds requests and reads replies as the load generator does, for any API."""

import json

from inferbench_core.planning.points import resolve
from inferbench_core.spec.validation import parse_spec
from inferbench_loadgen.apis import CODECS
from inferbench_loadgen.points.requests import RequestEncoder
from inferbench_loadgen.timing.whole_reply import create_stream
from support.streams import HEAD, LAST_CHUNK, chunk


def user(content):
    return {"role": "user", "content": content}


def encode(api, *prompts, is_tei=False, **request):
    scenario = {"name": "a", "api": api, "request": request}
    spec = parse_spec({"model": {"name": "m"}, "endpoint": {"url": "http://127.0.0.1:1"}, "scenarios": [scenario]})
    spec = resolve(spec)
    return RequestEncoder(spec, spec.scenarios[0], is_tei=is_tei).encode(prompts)


def body_of(api, prompt, **request):
    (turn,) = encode(api, prompt, **request)
    return json.loads(turn.opening + turn.closing)


def read(api, reads, is_streamed=True, inputs=0):
    """Return the reply to a request sent at 0. Its reads arrive at 1, 2, 3 and so on."""
    stream = create_stream("measured", 0, CODECS[api], is_streamed, inputs)
    for stamp_ns, data in enumerate(reads, 1):
        if not stream.complete and not stream.take_token(data, stamp_ns):
            stream.feed(data, stamp_ns, stamp_ns)
    if not stream.complete:
        stream.abort("Disconnected", "it closed", len(reads) + 1)
    return stream.reply(keep_answer=True)


def read_events(api, *events):
    """Return the reply whose events arrive at 2, 3, 4 and so on."""
    return read(api, [HEAD, *map(chunk, events), LAST_CHUNK])


def stamps(reply):
    return list(memoryview(reply.chunk_ns).cast("q"))
