"""Every workload and load on the simulator and on llama-server, held against the server's own counters."""

import json
import sys

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.driving import against, results
from support.specs import dataset, scenario, trace
from support.system import CACHE, WEIGHTS, background, eventually, free_port

LLAMA = [CACHE / "llama/bin/llama-server", "--model", WEIGHTS, "--threads", "1", "--ctx-size", "4096", "--metrics"]
SERVERS = {
    "simulator": (
        [sys.executable, "-m", "inferbench_simulator", "engine", "--model", "test-model"],
        ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"],
    ),
    "llama-server": (
        [*LLAMA, "--no-cache-prompt", "--cache-ram", "0"],  # so that it counts each prompt whole
        ["llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"],
    ),
}
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "function": {"name": "report", "parameters": SCHEMA}}
SAID = [{"from": "human", "value": "Hello there"}, {"from": "gpt", "value": "Good day"}] * 2
FILES = {
    "sharegpt": json.dumps([{"conversations": SAID}]),
    "openai": json.dumps({"body": {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}}),
    "csv": "Prompt\nHello\nGood day\n",
    "mooncake": "".join(
        json.dumps({"timestamp": ms, "input_length": 20, "output_length": 3, "hash_ids": [0]}) + "\n"
        for ms in (0, 10, 200, 300)
    ),
    "azure": "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    + "".join(f"2030-01-01 00:00:00.{tenth}000000,20,3\n" for tenth in range(4)),
    "burstgpt": "Timestamp,Model,Request tokens,Response tokens\n" + "".join(f"{s},a,20,3\n" for s in range(4)),
}
CLOSED = {"concurrency": [2], "requests": 4}
CASES = {
    "lengths": {"input_tokens": "lognormal(20,10)", "output_tokens": "2..6", **CLOSED},
    "normal lengths, completions": {"input_tokens": "normal(20,5)", "api": "completions", **CLOSED},
    "prefixes": {"synthetic": {"sharedPrefixTokens": 8, "prefixGroups": 2}, **CLOSED},
    "turns": {"synthetic": {"turns": 2, "thinkTime": "10ms"}, **CLOSED},
    "pool": {"synthetic": {"prompts": 2, "pool": "docs"}, **CLOSED},
    "needle": {"input_tokens": 48, "synthetic": {"needle": True}, **CLOSED},
    "schema": {"output_tokens": 40, "request": {"jsonSchema": json.dumps(SCHEMA)}, **CLOSED},
    "tools": {"request": {"extraBody": {"tools": [TOOL]}}, **CLOSED},
    "unstreamed": {"request": {"stream": False}, **CLOSED},
    "poisson": {"rate": [20], "requests": 4},
    "constant, bounded": {"rate": [20], "arrivals": "constant", "maxInFlight": 1, "requests": 4},
    "gamma, turns": {"synthetic": {"turns": 2}, "rate": [20], "burstiness": 0.5, "requests": 4},
    "sharegpt": {"workload": dataset("sharegpt", "sharegpt", multiTurn=True), **CLOSED},
    "openai": {"workload": dataset("openai", "openai"), **CLOSED},
    "csv": {"workload": dataset("csv", "csv", outputTokens=3), "api": "completions", **CLOSED},
    "mooncake": {"workload": trace("mooncake", "mooncake")},
    "azure": {"workload": trace("azure", "azure"), "speed": [2]},
    "burstgpt": {"workload": trace("burstgpt", "burstgpt"), "speed": [10]},
}


@pytest.fixture(scope="module", params=SERVERS)
def server(request, tmp_path_factory):
    """Its name, its URL, and a function that reads its counters of input and output tokens."""
    (command, counters), port = SERVERS[request.param], free_port()
    log = tmp_path_factory.mktemp("server") / "log"
    with (
        background(log, *command, "--host", "127.0.0.1", "--port", port),
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", trust_env=False, transport=httpx.HTTPTransport(retries=8)
        ) as http,
    ):

        def counted():
            families = text_string_to_metric_families(http.get("/metrics", headers={"Connection": "close"}).text)
            values = {sample.name: sample.value for family in families for sample in family.samples}
            return [values[name] for name in counters]

        eventually(lambda: http.get("/health").is_success, log.read_text)
        yield request.param, str(http.base_url), counted


@pytest.mark.parametrize("case", CASES)
async def test_token_totals_agree_with_the_servers_counters(server, case, tmp_path):
    (name, url, counted), paths = server, {name: tmp_path / name for name in FILES}
    for file, content in FILES.items():
        paths[file].write_text(content)
    before = counted()
    spec = against(url, scenario(**CASES[case]))
    (result,) = await results(spec, {file: str(path) for file, path in paths.items()})

    assert (result.requests.succeeded, result.requests.errors) == (4, {})
    assert [result.tokens.input, result.tokens.output] == [
        now - was for now, was in zip(counted(), before, strict=True)
    ]
    if case == "schema":
        assert result.requests.correct == (4 if name == "llama-server" else 0)
