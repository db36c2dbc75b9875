"""Where the tokenizer comes from, for engines that differ in what they offer."""

import asyncio
import contextlib
import json

import pytest

from inferbench_core.engines.adapters import ADAPTERS
from inferbench_core.failures.errors import RunError
from inferbench_loadgen.server.access import Access
from inferbench_loadgen.server.client import contact
from inferbench_loadgen.server.tokenizer import engine_tokenizer, own_tokenizer
from support.pipeline import spec
from support.server import serving
from support.system import TOKENIZER

pytestmark = pytest.mark.patient


def own(engine, **model):
    found = spec(gpu={}, engine={"type": engine}, model={"name": "org/model", **model})
    return own_tokenizer(found, ADAPTERS[engine].dialect)


async def test_a_tokenizer_comes_from_a_url_whose_signature_is_not_recorded():
    content = (TOKENIZER / "tokenizer.json").read_bytes()

    async def serve_file(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(content), content))
        await writer.drain()
        writer.close()

    async with await asyncio.start_server(serve_file, "127.0.0.1") as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/tokenizer.json"
        found = await asyncio.to_thread(own, "vllm", tokenizer=f"{url}?signature=hunter2")
    assert (found.name, found.count("one two three")) == (url, 3)


def test_an_engine_that_cannot_count_needs_a_tokenizer_before_it_starts():
    assert own("vllm", source="pvc://weights") is None
    with pytest.raises(RunError, match="Cannot load the tokenizer of org/model"):
        own("triton", source="pvc://weights")


async def test_tgis_count_leaves_out_the_special_tokens_that_it_adds():
    async def tokenize(call):
        spans = [(0, 0), *((start, start + 1) for start in range(len(call.body["inputs"])))]
        body = json.dumps([{"id": 1, "text": "", "start": start, "stop": stop} for start, stop in spans]).encode()
        call.writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    async with serving(tokenize) as served:
        (server,) = await asyncio.to_thread(contact, served.url, Access())
        with contextlib.closing(server.client):
            assert await asyncio.to_thread(engine_tokenizer(server, "tgi").count, "abc") == 3
