"""Specs to test with."""

MODEL = {"name": "test-model"}
# Several fit a node, and none spends 20 s on a hub that is out of reach.
_MODEST = {
    "name": "loadgen",
    "resources": {"requests": {"cpu": "100m"}},
    "env": [{"name": "HF_HUB_OFFLINE", "value": "1"}],
}
MODEST_LOADGEN = {"loadgen": {"podTemplate": {"spec": {"containers": [_MODEST]}}}}


def scenario(
    name="chat", input_tokens=16, output_tokens=4, api="chat", request=None, synthetic=None, workload=None, **load
):
    workload = workload or {
        "synthetic": {"inputTokens": input_tokens, "outputTokens": output_tokens} | (synthetic or {})
    }
    return {"name": name, "api": api, "workload": workload, "request": request or {}, "load": load}


def dataset(url="/data/chats.json", format="sharegpt", **fields):
    return {"dataset": {"url": str(url), "format": format, **fields}}


def trace(url="/data/trace.jsonl", format="mooncake", **fields):
    return {"trace": {"url": str(url), "format": format, **fields}}


def reaching(url="https://llm.example", **fields):
    return {"model": MODEL, "endpoint": {"url": url, **fields}}


def with_template(template):
    return {"model": MODEL, "gpu": {}, "engine": {"podTemplate": template}}


def on_gpu(engine_type, gpu=None, **engine):
    return {"model": MODEL, "gpu": gpu or {}, "engine": {"type": engine_type, **engine}}


def simulated(*scenarios, args=(), **fields):
    scenarios = list(scenarios) or [scenario(concurrency=[1, 2], requests=4)]
    return {"model": MODEL, "engine": {"type": "simulator", "args": list(args)}, "scenarios": scenarios, **fields}


def with_load(**load):
    return simulated(scenario(**load))


def searching(search=None, slo=None, **load):
    return simulated(scenario(search=search or {}, **load), slo=slo or {"ttft": "200ms"})


def plain(**fields):
    return simulated({"name": "s", **fields})


def mixing(*entries, **fields):
    return plain(mix=[{"name": name} | entry for name, entry in zip("abcdefghi", entries, strict=False)], **fields)


def logging(format="columns", **fields):
    return plain(workload=trace(format=format, **fields))


def staged(*stages, **load):
    return plain(load={"stages": [{"rate": 5, "duration": "1m"} | stage for stage in stages], **load})


def adapted(*names):
    return {"model": MODEL | {"adapters": [{"name": name, "source": "org/lora"} for name in names]}}


def at_endpoint(spec, **fields):
    return spec | {"engine": None} | reaching(**fields)


def laid_out(gpus=1, **engine):
    return on_gpu("vllm", {"count": gpus}, **engine)


def deployed_by(kind="Deployment", api_version="apps/v1", **fields):
    return reaching(resource={"apiVersion": api_version, "kind": kind, "name": "llm"}, **fields)


FIRST = "spec.scenarios[0]"
EMBED = {"api": "embeddings"}
TTFT = {"slo": {"ttft": "1s"}}
LOG_COLUMNS = {"time": "ts", "inputTokens": "usage.in"}
ON_VLLM = {"engine": {"type": "vllm"}, "gpu": {}}

# A mistake, its path, and words of the remedy. `kubectl apply` and `inferbench plan` must both give them.
MISTAKES = [
    (on_gpu("llama-cpp", nodes=2), "spec", "only for these engines: sglang, simulator, vllm"),
    (on_gpu("tgi", prefill={}), "spec", "only for these engines"),
    (laid_out(router={"policy": "round robin"}), "spec.engine.router.policy", "such as round_robin"),
    (laid_out() | {"cost": {"perHour": 9, "perPrefillGpuHour": 2}}, "spec.cost", "needs cost.perGpuHour"),
    (reaching() | {"budget": {"gpuHours": 1}}, "spec", "with spec.endpoint it starts nothing"),
    (simulated(budget={"gpuHours": 1}), "spec", "budget.gpuHours needs GPUs to count"),
    (simulated(budget={"gpuHours": 1}, gpu={"count": 0}), "spec", "budget.gpuHours needs GPUs to count"),
    (simulated(budget={"cost": 1}), "spec", "budget.cost needs a price"),
    (simulated(budget={}), "spec.budget", "exactly one of the fields gpuHours and cost"),
    (reaching(perPod=True), "spec.endpoint", "add endpoint.resource or endpoint.podSelector"),
    (reaching(podPort=8000), "spec.endpoint", "add endpoint.resource or endpoint.podSelector"),
    (deployed_by("LeaderWorkerSet"), "spec.endpoint.resource", "leaderworkerset.x-k8s.io for LeaderWorkerSet"),
    (deployed_by(api_version="v1"), "spec.endpoint.resource.apiVersion", "such as apps/v1"),
    ({"gpu": {}}, "spec.model", "equired"),
    ({"model": MODEL}, "spec", "vllm needs a GPU"),
    ({"model": {"name": "two words"}, "gpu": {}}, "spec.model.name", "without spaces"),
    ({"model": {"name": "--help"}, "gpu": {}}, "spec.model.name", "must be a name"),
    ({"model": MODEL | {"source": "s3://bucket/model"}, "gpu": {}}, "spec.model.source", "pvc://claim/path"),
    ({"model": MODEL | {"source": "pvc://weights/a/../../etc"}, "gpu": {}}, "spec.model.source", "pvc://claim/path"),
    ({"model": MODEL | {"tokenizer": "pvc://Weights"}, "gpu": {}}, "spec.model.tokenizer", "pvc://claim/path"),
    ({"model": MODEL, "gpu": {"model": "A100,H100"}}, "spec.gpu.model", "must be a card's name"),
    ({"model": MODEL, "gpu": {"count": -1}}, "spec.gpu.count", "greater than or equal to 0"),
    ({"model": MODEL, "gpu": {"count": 0, "model": "L4"}}, "spec.gpu", "asks for no GPU"),
    ({"model": MODEL, "gpu": {"mig": "10gb"}}, "spec.gpu.mig", "such as 1g.10gb"),
    ({"model": MODEL, "gpu": {"migStrategy": "single"}}, "spec.gpu", "needs gpu.mig"),
    ({"model": MODEL, "gpu": {"resource": "gpu"}}, "spec.gpu.resource", "such as amd.com/gpu"),
    ({"model": MODEL, "engine": {"type": "sglang"}}, "spec", "sglang needs a GPU"),
    ({"model": MODEL | {"source": "pvc://w", "revision": "v2"}, "gpu": {}}, "spec.model", "remove one"),
    (on_gpu("vllm", config={"a": 1}), "spec", "vllm cannot take engine.config"),
    (on_gpu("tgi", dtype="float32"), "spec", "tgi cannot take engine.dtype: float32"),
    (on_gpu("tgi", dtype="float16", quantization="awq"), "spec", "with engine.quantization; remove engine.dtype"),
    (on_gpu("tgi", speculative={"method": "eagle3", "model": "a/b"}), "spec", "engine.speculative.method: eagle3"),
    (on_gpu("tensorrt-llm", apiKeySecret={"name": "a", "key": "b"}), "spec", "cannot take engine.apiKeySecret"),
    (on_gpu("llama-cpp", quantization="awq"), "spec", "llama-cpp cannot take engine.quantization"),
    (on_gpu("custom", image="a", eager=True), "spec", "custom cannot take engine.eager: true"),
    (on_gpu("tensorrt-llm", args=["--config=/a.yaml"]), "spec", "so use engine.config"),
    (on_gpu("custom"), "spec.engine", "needs engine.image"),
    (on_gpu("vllm", port=9000), "spec.engine", "are only for engine.type: custom"),
    (on_gpu("tgi", args=["--hostname", "a"]), "spec.engine", "chooses the engine's address"),
    (on_gpu("vllm", speculative={"method": "eagle3"}), "spec.engine.speculative", "needs a draft model"),
    (on_gpu("vllm", env=[{"name": "A=b"}]), "spec.engine.env[0].name", "a variable's name"),
    (on_gpu("vllm", env=[{"name": "A", "valueFrom": {}}]), "spec.engine.env[0].valueFrom", "give exactly one of"),
    (reaching() | {"queue": "team"}, "spec", "are for an engine"),
    ({"model": MODEL, "engine": {"type": "vlm"}, "gpu": {}}, "spec.engine.type", "llama-cpp"),
    ({"model": MODEL, "endpoint": {"url": "llm:8000"}}, "spec.endpoint.url", "must be a base URL"),
    ({"model": MODEL, "endpoint": {"url": "http://me:key@llm.example"}}, "spec.endpoint.url", "no password"),
    (simulated(endpoint={"url": "http://llm.example"}), "spec", "remove spec.engine, spec.gpu and spec.model.source"),
    (simulated(args=["--port=9000"]), "spec.engine", "remove --host and --port from spec.engine.args"),
    (simulated(slo={"ttft": 200}), "spec.slo.ttft", "with its unit"),
    (simulated(slo={"ttft": "200"}), "spec.slo.ttft", "with its unit"),
    (simulated(slo={"ttft": "0ms"}), "spec.slo.ttft", "from 1ms"),
    (simulated(slo={"ttft": "1s", "attainment": 99}), "spec.slo.attainment", "write 99% as 0.99"),
    (simulated(slo={"tfft": "1s"}), "spec.slo.tfft", "unknown field"),
    (simulated(timeout="1d"), "spec.timeout", "with its unit"),
    (simulated(cost={"perGpuHour": 1}), "spec", "or use cost.perHour"),
    (simulated(cost={"currency": "EUR"}), "spec.cost", "give exactly one of the fields perGpuHour and perHour"),
    (simulated(cost={"perHour": 0}), "spec.cost.perHour", "above 0"),
    (simulated(cost={"perHour": 1, "currency": "$"}), "spec.cost.currency", "such as USD"),
    (simulated(telemetry={"url": "gpu-node:9400"}), "spec.telemetry.url", "must be a URL"),
    (simulated(telemetry={"url": "http://gpu.example", "source": "nvml"}), "spec.telemetry", "points to an exporter"),
    (simulated(scenario(), scenario()), "spec.scenarios", "a name of its own"),
    (simulated(scenario("Long prompts")), "spec.scenarios[0].name", "lower-case"),
    (with_load(duration="1m", requests=100), "spec.scenarios[0].load", "only one of the fields duration and requests"),
    (
        with_load(concurrency=[8], requests=4),
        "spec.scenarios[0].load",
        "at least the highest value in load.concurrency",
    ),
    (with_load(requests=63), "spec.scenarios[0]", "at least the highest concurrency"),
    (with_load(concurrency=[8, 8]), "spec.scenarios[0].load.concurrency", "use the field repeats"),
    (with_load(concurrency=[20_000]), "spec.scenarios[0].load.concurrency[0]", "16384"),
    (simulated(slo={"attainment": 0.9}), "spec.slo", "needs a latency limit"),
    (reaching("http://llm.example/v1/chat/completions"), "spec.endpoint.url", "remove /chat/completions"),
    (reaching("http://llm.example", caConfigMap={"name": "ca", "key": "pem"}), "spec.endpoint", "https://"),
    (reaching(apiKeySecret={"name": "llm", "key": ".."}), "spec.endpoint.apiKeySecret.key", "must be letters"),
    (reaching(headers=[{"name": "A", "value": "b\r\nC: d"}]), "spec.endpoint.headers[0].value", "one line"),
    (reaching(headers=[{"name": "A: b", "value": "c"}]), "spec.endpoint.headers[0].name", "a header's name"),
    (reaching(headers=[{"name": "Content-Length", "value": "1"}]), "spec.endpoint.headers[0].name", "itself"),
    (
        with_load(concurrency=[1], rate=[1]),
        "spec.scenarios[0].load",
        "only one of the fields concurrency, rate, search, speed and stages",
    ),
    (
        searching(rate=[1]),
        "spec.scenarios[0].load",
        "only one of the fields concurrency, rate, search, speed and stages",
    ),
    (with_load(search={}), "spec", "so add slo.ttft, slo.tpot or slo.e2e"),
    (simulated(scenario(search={}) | {"slo": {}}, slo={"ttft": "1s"}), "spec", "so add slo.ttft, slo.tpot or slo.e2e"),
    (searching({"min": 200}), "spec.scenarios[0].load.search", "search.min must be below search.max"),
    (searching({"min": 2.5, "max": 2}), "spec.scenarios[0].load.search", "search.min must be below search.max"),
    (searching({"min": 0}), "spec.scenarios[0].load.search.min", "must be from 0.001"),
    (searching({"precision": 5}), "spec.scenarios[0].load.search.precision", "must be from 0.01 to 0.5"),
    (searching({"over": "users"}), "spec.scenarios[0].load.search.over", "concurrency"),
    (searching({"over": "concurrency", "min": 1.5}), "spec.scenarios[0].load.search", "whole numbers"),
    (searching({"over": "concurrency", "max": 20_000}), "spec.scenarios[0].load.search", "up to 16384"),
    (searching({"over": "concurrency"}, requests=199), "spec.scenarios[0].load", "at least load.search.max"),
    (searching({"over": "concurrency"}, arrivals="constant"), "spec.scenarios[0].load", "add load.rate"),
    (
        searching({"over": "concurrency"}, maxInFlight=8, workload=trace()),
        "spec.scenarios[0]",
        "applies only to an open loop",
    ),
    (simulated(slo={"rate": 40}), "spec", "add slo.ttft, slo.tpot or slo.e2e"),
    (simulated(slo={"ttft": "1s", "rate": 0}), "spec.slo.rate", "must be from 0.001"),
    (with_load(rate=[0]), "spec.scenarios[0].load.rate[0]", "must be from 0.001"),
    (with_load(rate=[2.5, 2.5]), "spec.scenarios[0].load.rate", "use the field repeats"),
    (with_load(speed=[1]), "spec.scenarios[0]", "add workload.trace"),
    (with_load(arrivals="constant"), "spec.scenarios[0].load", "add load.rate"),
    (with_load(rate=[1], arrivals="gamma"), "spec.scenarios[0].load", "gamma needs load.burstiness"),
    (with_load(rate=[1], arrivals="constant", burstiness=2), "spec.scenarios[0].load", "gamma needs load.burstiness"),
    (with_load(maxInFlight=8), "spec.scenarios[0]", "applies only to an open loop"),
    (with_load(input_tokens="64-512"), "spec.scenarios[0].workload.synthetic.inputTokens", "64..512"),
    (with_load(input_tokens="4k"), "spec.scenarios[0].workload.synthetic.inputTokens", "64..512"),
    (with_load(input_tokens="gamma(5,1)"), "spec.scenarios[0].workload.synthetic.inputTokens", "normal"),
    (with_load(output_tokens=0), "spec.scenarios[0].workload.synthetic.outputTokens", "from 1 to"),
    (with_load(synthetic={"needle": True, "turns": 2}), "spec.scenarios[0].workload.synthetic", "single turn"),
    (
        with_load(synthetic={"prefixGroups": 2}),
        "spec.scenarios[0].workload.synthetic",
        "needs synthetic.sharedPrefixTokens",
    ),
    (with_load(synthetic={"keepPool": True}), "spec.scenarios[0].workload.synthetic", "needs synthetic.pool"),
    (with_load(synthetic={"thinkTime": "1s"}), "spec.scenarios[0].workload.synthetic", "set synthetic.turns"),
    (with_load(workload=dataset() | trace()), "spec.scenarios[0].workload", "only one of"),
    (with_load(workload=dataset("ftp://files.example/a")), "spec.scenarios[0].workload.dataset.url", "must be a path"),
    (with_load(workload=trace("configmap://data/../x")), "spec.scenarios[0].workload.trace.url", "must be a path"),
    (with_load(workload=dataset(column="text")), "spec.scenarios[0].workload.dataset", "column is only for"),
    (with_load(workload=dataset(format="csv", multiTurn=True)), "spec.scenarios[0].workload.dataset", "multiTurn is"),
    (reaching("https://llm.example/v1?key=sk-1"), "spec.endpoint.url", "no query but"),
    (reaching("https://llm.example/v1/completions?api-version=1"), "spec.endpoint.url", "remove /chat/completions"),
    (simulated(artifacts={"url": "/results"}), "spec.artifacts.url", "s3://bucket/prefix or pvc://claim/path"),
    (simulated(artifacts={"url": "pvc://results/../etc"}), "spec.artifacts.url", "pvc://claim/path"),
    (simulated(baseline={"from": "last"}), "spec.baseline.from", "must be lastPassed, ibench/NAME"),
    (simulated(baseline={"tolerance": 5}), "spec.baseline.tolerance", "write 5% as 0.05"),
    (simulated(baseline={"metrics": ["ttft.p99"]}), "spec.baseline.metrics[0]", "ttftMs.p99"),
    (simulated(require=["NoRegression"]), "spec", "add spec.baseline"),
    (simulated(require=["SLOMet"]), "spec", "SLOMet, which needs a latency limit"),
    (simulated(require=["Ready"]), "spec.require[0]", "SLOMet"),
    (simulated(schedule="0 0 2 * * *"), "spec.schedule", "five fields"),
    (simulated(schedule="0 2 * * weekdays"), "spec.schedule", "five fields"),
    # Mixes
    (mixing({}, {"name": "a"}), f"{FIRST}.mix", "each class needs a name of its own"),
    (mixing(*[{}] * 9), f"{FIRST}.mix", "at most 8"),
    (mixing({"weight": 0}), f"{FIRST}.mix[0].weight", "must be from 0.001"),
    (mixing({"load": {}}), f"{FIRST}.mix[0].load", "unknown field"),
    (mixing({"workload": trace()}), f"{FIRST}.mix[0]", "make it the scenario's workload"),
    (mixing({"slo": {"ttft": "1s", "rate": 9}}), f"{FIRST}.mix[0]", "the demand for the whole mix"),
    (mixing({"slo": {"ttft": 200}}), f"{FIRST}.mix[0].slo.ttft", "with its unit"),
    (
        mixing({"workload": {"synthetic": {"inputTokens": 0}}}),
        f"{FIRST}.mix[0].workload.synthetic.inputTokens",
        "from 1 to",
    ),
    (mixing({"api": "chat"}, api="messages"), FIRST, "every class of the mix has its own api"),
    (mixing({"workload": {}}, workload=dataset()), FIRST, "every class of the mix has its own workload"),
    (mixing(TTFT, **TTFT), FIRST, "every class of the mix has its own slo"),
    (mixing({}, {"slo": {}}, slo={"rate": 9}), FIRST, "add slo.ttft, slo.tpot or slo.e2e"),
    (plain(slo={"rate": 9}), FIRST, "add slo.ttft, slo.tpot or slo.e2e"),
    (mixing(TTFT, slo={}) | {"slo": {"rate": 9}}, "spec", "spec.slo.rate is the request rate"),
    (mixing({"slo": {}}, load={"search": {}}) | TTFT, "spec", "so add slo.ttft, slo.tpot or slo.e2e"),
    # Stages, and the search over speed
    (staged({"ramp": True}), f"{FIRST}.load.stages", "put a stage with the starting rate first"),
    (staged({}, duration="2m"), f"{FIRST}.load", "remove load.duration"),
    (staged({}, requests=100), f"{FIRST}.load", "remove load.duration and load.requests"),
    (staged({}, rate=[1]), f"{FIRST}.load", "only one of the fields"),
    (staged({"duration": 30}), f"{FIRST}.load.stages[0].duration", "with its unit"),
    (staged({"rate": 0}), f"{FIRST}.load.stages[0].rate", "must be from 0.001"),
    (searching({"over": "speed"}), FIRST, "add workload.trace"),
    (searching({"over": "speed", "min": 40}, workload=trace()), f"{FIRST}.load.search", "0.5 and 32 for a speed"),
    (searching({"over": "speed"}, workload=trace(), arrivals="constant"), f"{FIRST}.load", "add load.rate"),
    # Logs
    (logging(), f"{FIRST}.workload.trace", "needs trace.columns with time"),
    (logging(columns={"time": "ts"}), f"{FIRST}.workload.trace", "with messages, prompt or inputTokens"),
    (logging(columns={"endTime": "ts", "prompt": "text"}), f"{FIRST}.workload.trace", "or endTime and duration"),
    (logging(columns=LOG_COLUMNS | {"duration": "took"}), f"{FIRST}.workload.trace.columns", "durationUnit"),
    (logging("litellm", columns=LOG_COLUMNS), f"{FIRST}.workload.trace", "takes only model, session and class"),
    (logging("azure", fileType="csv"), f"{FIRST}.workload.trace", "fileType is only for"),
    (logging("mooncake", sessions=True), f"{FIRST}.workload.trace", "add trace.columns.session"),
    (logging("weka", sessions=False), f"{FIRST}.workload.trace", "remove trace.sessions"),
    (logging("litellm", maxPause="1m"), f"{FIRST}.workload.trace", "replay sessions with trace.sessions"),
    (logging("litellm", columns={"class": "team"}), FIRST, "add a mix"),
    (logging("litellm", classes={"*": "a"}), FIRST, "the name of an entry"),
    (mixing({}, workload=trace(format="otel", classes={"gpt-4.1": "z"})), FIRST, "the name of an entry"),
    (mixing({}, workload=trace()), FIRST, "add workload.trace.columns.class"),
    (mixing({"weight": 2}, workload=trace(format="litellm")), FIRST, "remove workload and weight"),
    (with_load(workload=trace(format="weka"), speed=[1]), FIRST, "it has no speed"),
    (searching({"over": "speed"}, workload=trace(format="weka")), FIRST, "it has no speed"),
    (with_load(workload=trace(format="weka"), maxInFlight=4), FIRST, "applies only to an open loop"),
    # APIs
    (plain(**EMBED, workload={"synthetic": {"outputTokens": 9}}), FIRST, "takes no outputTokens"),
    (plain(**EMBED, workload=dataset(multiTurn=True)), FIRST, "takes no outputTokens, turns, multiTurn"),
    (mixing({}, EMBED, workload={"synthetic": {"turns": 2}}), FIRST, "takes no outputTokens, turns"),
    (plain(api="completions", workload={"synthetic": {"images": {}}}), FIRST, "need api: chat, responses or messages"),
    (mixing(EMBED | {"workload": {"synthetic": {"images": {}}}}), FIRST, "need api: chat, responses or messages"),
    (with_load(synthetic={"images": {"width": 9000}}), f"{FIRST}.workload.synthetic.images.width", "4096"),
    (with_load(synthetic={"batchSize": 8}), FIRST, "needs api: embeddings or rerank"),
    (plain(api="rerank", workload=dataset()), FIRST, "a query and documents"),
    (plain(**EMBED, request={"temperature": 1}), FIRST, "request.temperature has no effect"),
    (plain(**EMBED, request={"ignoreEos": True}), FIRST, "request.ignoreEos has no effect"),
    (mixing({}, EMBED | {"request": {"jsonSchema": "{}"}}), FIRST, "request.jsonSchema has no effect"),
    (plain(api="messages", request={"maxTokensField": "max_completion_tokens"}), FIRST, "only for api: chat or"),
    (plain(**EMBED, **TTFT), FIRST, "give embeddings and rerank an slo.e2e"),
    (mixing({}, EMBED | {"slo": {"tpot": "9ms"}}), FIRST, "give embeddings and rerank an slo.e2e"),
    (mixing(TTFT, EMBED, **TTFT), FIRST, "give embeddings and rerank an slo.e2e"),
    (mixing(TTFT, EMBED) | TTFT, "spec", "give embeddings and rerank an slo.e2e"),
    (simulated(scenario(), {"name": "b", "load": {"search": {}}} | EMBED, **TTFT), "spec", "only slo.e2e applies"),
    (mixing({}, EMBED) | ON_VLLM, "spec", "either to generate or for embeddings"),
    (simulated(scenario(), {"name": "b", "api": "rerank"}) | ON_VLLM, "spec", "either to generate or for embeddings"),
    (at_endpoint(plain(**EMBED), url="http://llm.example/v1/embeddings"), "spec", "must be a base URL"),
    (plain(api="responses") | on_gpu("tgi"), "spec", "tgi serves only these values of api: chat, completions"),
    (mixing({}, {"api": "responses"}) | on_gpu("tgi"), "spec", "tgi serves only these values of api"),
    (plain(api="rerank") | on_gpu("ollama"), "spec", "ollama serves only these values of api"),
    (mixing(EMBED, {"api": "rerank"}) | on_gpu("sglang"), "spec", "started either for embeddings or for rerank"),
    # Headers and adapters
    (on_gpu("tgi") | adapted("legal"), "spec", "tgi cannot take model.adapters"),
    (plain(api="responses") | on_gpu("sglang") | adapted("a"), "spec", "take model.adapters with api: responses"),
    (plain(request={"sessionHeader": "X-Id: 1"}), f"{FIRST}.request.sessionHeader", "a header's name"),
    (mixing({"request": {"sessionHeader": "Host"}}), f"{FIRST}.mix[0].request.sessionHeader", "choose another"),
    (
        at_endpoint(plain(request={"sessionHeader": "x-id"}), headers=[{"name": "X-Id", "value": "1"}]),
        "spec",
        "endpoint.headers sets too",
    ),
    (reaching() | adapted("legal"), "spec", "ask spec.endpoint for an adapter with request.model"),
    (simulated() | adapted("legal", "legal"), "spec.model", "a name of its own"),
    (simulated() | adapted(MODEL["name"]), "spec.model", "differs from model.name"),
    (simulated() | adapted("a=b"), "spec.model.adapters[0].name", "such as legal-v2"),
    (mixing({"request": {"model": "legel"}}) | adapted("legal"), "spec", "the name of one of model.adapters"),
    (plain(request={"model": "other"}), "spec", "the name of one of model.adapters"),
]

# The API server cannot see these. `inferbench plan` and the operator refuse them.
SUBTLE_MISTAKES = [
    (laid_out(router={}) | {"scenarios": [{"name": "a", "api": "rerank"}]}, "spec", "cannot read vllm's replies"),
    (on_gpu("sglang", router={}) | {"scenarios": [scenario(api="messages")]}, "spec", "no route for api: messages"),
    (laid_out(replicas=33, nodes=2), "spec", "this one has 66"),
    (laid_out(replicas=60, prefill={"replicas": 5}), "spec", "this one has 65"),
    (laid_out(4, parallelism={"tensor": 8}), "spec", "is 8 x 1 x 1, and nodes x gpu.count is 1 x 4"),
    (laid_out(4, nodes=2, parallelism={"pipeline": 3}), "spec", "3 x 1 and nodes x gpu.count is 2 x 4, so no tensor"),
    (laid_out(4, parallelism={"tensor": 4}, prefill={"gpu": {"count": 2}}), "spec", "for engine.prefill, tensor"),
    (laid_out(0, nodes=2), "spec", "that its 2 nodes can share"),
    (laid_out(prefill={}, router={"type": "sglang-router"}), "spec", "remove engine.router.type"),
    (laid_out(router={"policy": "roundrobin"}), "spec", "vllm-router has round_robin"),
    (laid_out(prefill={"gpu": {"model": "MI300X"}}), "spec", "must be of one vendor"),
    (laid_out(prefill={}) | {"scenarios": [scenario(api="responses")]}, "spec", "only for api: chat"),
    (laid_out() | {"cost": {"perGpuHour": 9, "perPrefillGpuHour": 2}}, "spec", "add engine.prefill"),
    (on_gpu("vllm", {"model": "MI300X", "allocation": "dra"}), "spec.gpu", "claims NVIDIA's cards"),
    (
        laid_out(router={"podTemplate": {"spec": {"containers": [{"name": "engine"}]}}}),
        "spec.engine.router.podTemplate",
        "is named router",
    ),
    (on_gpu("llama-cpp") | adapted("legal"), "spec", "must be a file that ends in .gguf"),
    (staged({"duration": "720h"}, {}), f"{FIRST}.load.stages", "at most 720h together"),
    (plain(**EMBED, request={"extraBody": {"input": "a"}}), FIRST, "must not set input"),
    (mixing({"request": {"model": "test-model"}}, request={"extraBody": {"model": "a"}}), FIRST, "remove one"),
    (mixing({"api": "completions"}, workload={"synthetic": {"turns": 2}}), FIRST, "needs a scenario with api: chat"),
    (
        mixing({"workload": dataset("pvc://w/a.json")})
        | {"model": MODEL | {"adapters": [{"name": "a", "source": "pvc://w/a"}]}},
        "spec",
        "never mounts",
    ),
    (simulated(schedule="0 2 30 2 *"), "spec.schedule", "never comes"),
    (simulated(schedule="0 25 * * *"), "spec.schedule", "minute, hour, day"),
    (simulated(artifacts={"url": "pvc://w/out"}) | {"model": MODEL | {"source": "pvc://w"}}, "spec", "never mounts"),
    (reaching("http://127.0.0.256:8000"), "spec.endpoint.url", "cannot exist"),
    (reaching("http://llm.example:80000"), "spec.endpoint.url", "cannot exist"),
    (with_load(input_tokens="512..64"), "spec.scenarios[0].workload.synthetic.inputTokens", "rising range"),
    (
        with_load(synthetic={"sharedPrefixTokens": 16}),
        "spec.scenarios[0].workload.synthetic",
        "must be larger than synthetic.sharedPrefixTokens",
    ),
    (
        with_load(synthetic={"needle": True}),
        "spec.scenarios[0].workload.synthetic",
        "needle: true, it must be larger by at least 48",
    ),
    (with_load(synthetic={"turns": 3}, concurrency=[2], requests=5), "spec.scenarios[0]", "counts every turn"),
    (with_load(synthetic={"turns": 3}, api="completions"), "spec.scenarios[0]", "needs a scenario with api: chat"),
    (with_load(request={"extraBody": {"n": 2}}), "spec.scenarios[0].request.extraBody", "must not set"),
    (with_load(request={"jsonSchema": "{type: object}"}), "spec.scenarios[0].request.jsonSchema", "as JSON text"),
    (with_load(request={"jsonSchema": '{"type": "map"}'}), "spec.scenarios[0].request.jsonSchema", "at $.type"),
    (
        with_load(request={"jsonSchema": '{"$ref": "https://schemas.example/a"}'}),
        "spec.scenarios[0].request.jsonSchema",
        "not inside the schema",
    ),
    (with_load(request={"jsonSchema": '{"$dynamicRef": "#a"}'}), "spec.scenarios[0].request.jsonSchema", "schema: #a"),
    (with_load(request={"jsonSchema": '{"maximum": 1e999}'}), "spec.scenarios[0].request.jsonSchema", "too large"),
    (simulated(loadgen={"replicas": 3, "maxReplicas": 2}), "spec.loadgen", "must be at least loadgen.replicas"),
    (simulated(scenario(rate=[1], maxInFlight=1), loadgen={"replicas": 2}), "spec", "at least loadgen.replicas"),
    (
        simulated(scenario("a", 8, synthetic={"pool": "docs"}), scenario("b", 9, synthetic={"pool": "docs"})),
        "spec",
        "the same workload.synthetic.pool",
    ),
    ({"model": MODEL | {"source": "pvc://w/a", "tokenizer": "pvc://w/a"}, "gpu": {}}, "spec", "never mounts"),
    ({"model": MODEL | {"cacheClaim": "w", "tokenizer": "pvc://w/a"}, "gpu": {}}, "spec", "never mounts"),
    (on_gpu("vllm", {"model": "MI300X", "mig": "1g.10gb"}), "spec.gpu", "for NVIDIA's cards"),
    (on_gpu("triton") | {"scenarios": [scenario(request={"jsonSchema": "{}"})]}, "spec", "take request.jsonSchema"),
    (
        on_gpu("tgi") | {"scenarios": [scenario("a"), scenario(api="completions", request={"jsonSchema": "{}"})]},
        "spec",
        "use api: chat",
    ),
    (on_gpu("ollama", config={"stop\nSYSTEM": "x"}), "spec", "takes a Modelfile's parameters"),
    (on_gpu("ollama", config={"stop": ['a"""\nSYSTEM x']}), "spec", "three in a row"),
    (on_gpu("vllm", {"nodeSelector": {"a": "b c"}}), "spec.gpu.nodeSelector", "must be labels"),
    (with_template({"spec": {"affinity": {"podAntiAffinity": [{}]}}}), "spec.engine.podTemplate", "must be a map"),
    (with_template({"nodeSelector": {}}), "spec.engine.podTemplate", "indent nodeSelector"),
    (with_template({"spec": {"tolerations": True}}), "spec.engine.podTemplate", "must be a list"),
    (with_template({"spec": {"containers": {"name": "engine"}}}), "spec.engine.podTemplate", "must be a list"),
    (with_template({"spec": {"containers": [{"env": []}]}}), "spec.engine.podTemplate", "needs a name"),
    (with_template({"spec": {"containers": [{"name": "vllm"}]}}), "spec.engine.podTemplate", "is named engine"),
    (with_template({"spec": {"affinity": {"nodeAffinity": [1]}}}), "spec.engine.podTemplate", "must be a map"),
]

# Unusual, and accepted by both.
_FULLEST_CLASS = TTFT | {"request": {"model": "a63", "sessionHeader": "X-Id"}, "workload": {"synthetic": {"turns": 2}}}
_FULLEST_MIX = mixing(*[_FULLEST_CLASS] * 8, load={"rate": [1]})["scenarios"][0]
ODDITIES = [
    laid_out(4, nodes=2, replicas=2, parallelism={"pipeline": 2, "data": 2, "expert": True}, router={}),
    laid_out(0, prefill={"nodes": 2, "parallelism": {"pipeline": 2}}),
    laid_out(router={"policy": "newer", "image": "a"}) | {"gpu": {"allocation": "dra", "mig": "1g.10gb"}},
    on_gpu("llama-cpp", replicas=64, nodes=1, router={"type": "sglang-router"}),
    deployed_by("DynamoGraphDeployment", "nvidia.com/v1beta1", perPod=True) | {"cost": {"perGpuHour": 2}},
    simulated(*(_FULLEST_MIX | {"name": f"s{n}"} for n in range(16))) | adapted(*(f"a{n}" for n in range(64))),
    mixing(TTFT | {"weight": 0.5}, EMBED | {"slo": {"e2e": "1s"}}, load={"search": {}}, slo={"rate": 40}),
    mixing(TTFT, {"slo": {}}) | {"slo": {"rate": 40}, "require": ["SLOMet"]},
    mixing({}, EMBED, request={"temperature": 0.7, "jsonSchema": "{}"}) | {"slo": {"ttft": "1s", "e2e": "9s"}},
    mixing({}, {"api": "responses"}, api="completions", request={"maxTokensField": "max_completion_tokens"}),
    mixing({}, {"request": {"model": "legal"}}, workload=dataset()) | adapted("legal") | ON_VLLM,
    mixing({}, EMBED, workload=trace(format="litellm", columns={"class": "tags.0"}, classes={"*": "a", "x y": "b"})),
    mixing({"workload": {"synthetic": {"inputTokens": "64..512", "images": {}, "turns": 2}}}, api="messages"),
    at_endpoint(mixing({"request": {"model": "any", "sessionHeader": "X-Id"}}, {"api": "rerank"})),
    at_endpoint(plain(**EMBED, request={"temperature": 0, "stream": False}), url="http://embeddings/"),
    reaching("http://llm.example/messages"),
    mixing(EMBED, {"api": "rerank"}) | ON_VLLM,
    staged({"duration": "1.5ms"}, {"rate": 0.5, "ramp": True}, arrivals="constant", maxInFlight=9),
    searching({"over": "speed", "max": 0.75}, workload=trace(), maxInFlight=9, requests=1),
    logging(columns={"endTime": "at", "duration": "took", "durationUnit": "ms", "prompt": "q", "session": "id"}),
    logging("weka", maxPause="0s"),
    simulated(schedule="*/15 2,14 * Jan-MAR mon-Fri", baseline={"tolerance": 0}, require=[]),
    simulated(schedule="@daily", baseline={"from": "ibench/a.b"}, artifacts={"url": "s3://bucket/"}, suspend=True),
    {"model": MODEL, "gpu": {}},
    {"model": MODEL | {"tokenizer": "https://files.example/tokenizer.json?signed=1"}, "gpu": {"count": 0}},
    on_gpu("vllm", {"model": "NVIDIA GeForce RTX 5090"}, env=[{"name": "EMPTY"}]),
    on_gpu("tgi", {"model": "H100", "mig": "1g.10gb.me"}, dtype="auto", quantization="awq"),
    {"model": MODEL | {"source": "pvc://weights/a", "revision": "main", "cacheClaim": "cache"}, "gpu": {}},
    on_gpu("custom", image="a", args=["--port", "81"], port=81, eager=False),
    on_gpu("llama-cpp") | {"model": MODEL | {"trustRemoteCode": False}},
    {"model": MODEL | {"source": "org/repo:Q4_K_M", "tokenizer": "pvc://files"}, "engine": {"type": "llama-cpp"}},
    {"model": MODEL | {"source": "pvc://weights/.hidden/a..b/"}, "gpu": {"model": "a100-80gb", "count": 8}},
    {"model": {"name": "llama3:8b"}, "endpoint": {"url": "https://[::1]:8443/team/v1/"}},
    simulated(slo={"ttft": "1.5s", "e2e": "1m30s", "attainment": 1}, runId=7),
    simulated(scenario(warmup="0s") | {"slo": {}}, slo=None, runId="2026-12-25"),
    reaching(podSelector={"app.kubernetes.io/name": "llm"}) | {"cost": {"perGpuHour": 2, "currency": "INR"}},
    simulated(telemetry={"source": "amd", "url": "http://[::1]:5000/metrics"}, cost={"perGpuHour": 1.21}),
    with_load(requests=64),
    searching({"min": 0.5, "max": 1, "precision": 0.01}, {"e2e": "9s", "rate": 0.5}, burstiness=2, maxInFlight=1),
    searching(requests=1),
    searching({"over": "concurrency", "min": 2.0, "max": 8}, requests=8, workload=trace()),
    simulated(scenario(search={}) | {"slo": {"tpot": "35ms", "rate": 40}}),
    with_load(input_tokens="normal(550, 150)", output_tokens="64..512", rate=[0.5, 1, 2.5], requests=1, burstiness=1),
    with_load(workload=trace("configmap://data/trace.v2.jsonl"), maxInFlight=1, requests=1),
    with_load(workload=dataset("hf://datasets/org/name/a.parquet", "parquet", column="a b", outputTokens="8")),
    with_load(workload=dataset(format="jsonl", column="turns", multiTurn=True)),
    reaching("https://llm.example/openai/deployments/chat?api-version=2024-10-21"),
    with_load(request={"jsonSchema": '{"$ref": "#/$defs/a", "$defs": {"a": {}}}', "extraBody": {"a": {"b": [1]}}}),
    reaching(apiKeySecret={"name": "a.b", "key": ".key"}, headers=[{"name": "Host", "value": "llm.example"}]),
]
