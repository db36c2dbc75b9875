"""Specs to test with."""

MODEL = {"name": "test-model"}


def scenario(name="chat", input_tokens=16, output_tokens=4, api="chat", request=None, **load):
    synthetic = {"inputTokens": input_tokens, "outputTokens": output_tokens}
    return {"name": name, "api": api, "workload": {"synthetic": synthetic}, "request": request or {}, "load": load}


def simulated(*scenarios, args=(), **fields):
    scenarios = list(scenarios) or [scenario(concurrency=[1, 2], requests=4)]
    return {"model": MODEL, "engine": {"type": "simulator", "args": list(args)}, "scenarios": scenarios, **fields}


def with_load(**load):
    return simulated(scenario(**load))


# A mistake, its path, and words of the remedy. `kubectl apply` and `inferbench plan` must both give them.
MISTAKES = [
    ({"gpu": {}}, "spec.model", "equired"),
    ({"model": MODEL}, "spec", "vllm needs a GPU"),
    ({"model": {"name": "two words"}, "gpu": {}}, "spec.model.name", "without spaces"),
    ({"model": {"name": "--help"}, "gpu": {}}, "spec.model.name", "must be a name"),
    ({"model": MODEL | {"source": "s3://bucket/model"}, "gpu": {}}, "spec.model.source", "pvc://claim/path"),
    ({"model": MODEL | {"source": "pvc://weights/a/../../etc"}, "gpu": {}}, "spec.model.source", "pvc://claim/path"),
    ({"model": MODEL | {"tokenizer": "pvc://Weights"}, "gpu": {}}, "spec.model.tokenizer", "pvc://claim/path"),
    ({"model": MODEL, "gpu": {"model": "A1000"}}, "spec.gpu.model", "must be one of T4"),
    ({"model": MODEL, "gpu": {"count": 0}}, "spec.gpu.count", "greater than or equal to 1"),
    ({"model": MODEL, "engine": {"type": "vlm"}, "gpu": {}}, "spec.engine.type", "llama-cpp"),
    ({"model": MODEL, "endpoint": {"url": "llm:8000"}}, "spec.endpoint.url", "must be a base URL"),
    ({"model": MODEL, "endpoint": {"url": "http://me:key@llm.example"}}, "spec.endpoint.url", "no password"),
    (simulated(endpoint={"url": "http://llm.example"}), "spec", "remove engine, gpu and model.source"),
    (simulated(args=["--port=9000"]), "spec.engine.args", "remove --host and --port"),
    (simulated(slo={"ttft": 200}), "spec.slo.ttft", "with its unit"),
    (simulated(slo={"ttft": "200"}), "spec.slo.ttft", "with its unit"),
    (simulated(slo={"ttft": "0ms"}), "spec.slo.ttft", "from 1ms"),
    (simulated(slo={"ttft": "1s", "attainment": 99}), "spec.slo.attainment", "write 99% as 0.99"),
    (simulated(slo={"tfft": "1s"}), "spec.slo.tfft", "unknown field"),
    (simulated(timeout="1d"), "spec.timeout", "with its unit"),
    (simulated(cost={"perGpuHour": 1}), "spec.cost", "unknown field"),
    (simulated(scenario(), scenario()), "spec.scenarios", "a name of its own"),
    (simulated(scenario("Long prompts")), "spec.scenarios[0].name", "lower-case"),
    (with_load(duration="1m", requests=100), "spec.scenarios[0].load", "not both"),
    (with_load(concurrency=[8], requests=4), "spec.scenarios[0].load", "at least the highest concurrency"),
    (with_load(requests=63), "spec.scenarios[0].load", "at least the highest concurrency"),
    (with_load(concurrency=[8, 8]), "spec.scenarios[0].load.concurrency", "use repeats"),
    (with_load(concurrency=[20_000]), "spec.scenarios[0].load.concurrency[0]", "16384"),
]

# Unusual, and accepted by both.
ODDITIES = [
    {"model": MODEL, "gpu": {}},
    {"model": MODEL | {"source": "org/repo:Q4_K_M", "tokenizer": "pvc://files"}, "engine": {"type": "llama-cpp"}},
    {"model": MODEL | {"source": "pvc://weights/.hidden/a..b/"}, "gpu": {"model": "a100-80gb", "count": 8}},
    {"model": {"name": "llama3:8b"}, "endpoint": {"url": "https://[::1]:8443/team/v1/"}},
    simulated(slo={"ttft": "1.5s", "e2e": "1m30s", "attainment": 1}, runId=7),
    simulated(scenario(warmup="0s") | {"slo": {}}, slo=None, runId="2026-12-25"),
    with_load(requests=64),
]
