"""The spec of an InferenceBenchmark: the one source of the CRD and of the field reference."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from inferbench_core import gpus, locations
from inferbench_core.schema import Duration, DurationOrZero, Json, Rule, Section, matches

GROUP = "inferbench.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "InferenceBenchmark"
PLURAL = "inferencebenchmarks"

MAX_CONCURRENCY = 16_384
MAX_TOKENS = 1_048_576

Share = Annotated[
    float,
    Rule("self >= 0.0 && self <= 1.0", lambda share: 0 <= share <= 1, "must be from 0 to 1: write 99% as 0.99"),
]
Location = Annotated[
    str,
    Field(max_length=1024),
    matches(locations.PATTERN, "must be a hub id such as org/name, a path, or pvc://claim/path"),
]
RunId = Annotated[
    Any,
    AfterValidator(Rule("", lambda value: type(value) in (int, str), "must be text or a whole number").check),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]
Repeats = Annotated[int, Field(ge=1, le=30)]
Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]


class ModelSpec(Section):
    name: Annotated[
        str,
        Field(max_length=256),
        matches(r"[^-\s]\S*", "must be a name without spaces, such as Qwen/Qwen2.5-7B-Instruct"),
    ]
    """The name sent in requests, and the hub id of the weights unless `source` is given."""
    source: Location | None = None
    """Where the engine finds the weights: a hub id, a path, or `pvc://claim/path`. Default: `name`, on the hub."""
    tokenizer: Location | None = None
    """A `tokenizer.json` or its folder: a hub id, a path, or `pvc://claim/path`. Default: the model's, else the
    engine's `/tokenize` route."""


class Engine(Section):
    type: Literal["vllm", "llama-cpp", "simulator"] = "vllm"
    """Which engine to start. Results from `simulator` are marked simulated."""
    image: Annotated[str, Field(max_length=512), matches(r"\S+", "must be an image name without spaces")] | None = None
    """The engine's container image. Default: a pinned image for each engine."""
    args: Annotated[
        list[Annotated[str, Field(max_length=4096)]],
        Field(max_length=128),
        Rule(
            "self.all(arg, !arg.matches('^--(host|port)(=|$)'))",
            lambda args: all(arg.partition("=")[0] not in ("--host", "--port") for arg in args),
            "inferbench chooses the engine's address: remove --host and --port",
        ),
    ] = []
    """More arguments, passed as they are. They come last, so they have the last word."""
    pod_template: Json | None = None
    """A strategic merge patch for the engine's Pod (`metadata` and `spec`). Its container is `engine`."""


class Endpoint(Section):
    url: Annotated[
        str,
        Field(max_length=1024),
        matches(
            r"https?://([-A-Za-z0-9._]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[-A-Za-z0-9._~%:@+=,/]*)?",
            "must be a base URL such as http://llm.default:8000/v1, with no password or query",
        ),
    ]
    """The base URL of an OpenAI-compatible server, with or without `/v1`."""


class Gpu(Section):
    model: (
        Annotated[
            str,
            Field(max_length=64),
            Rule(
                f"self.upperAscii() in {list(gpus.PRODUCTS)}",
                lambda model: model.upper() in gpus.PRODUCTS,
                f"must be one of {', '.join(gpus.PRODUCTS)}; for another card, leave it out and select the node "
                "in engine.podTemplate",
            ),
        ]
        | None
    ) = None
    """The card, such as `A10G` or `A100-80GB`, in any letter case. Default: any NVIDIA GPU."""
    count: Annotated[int, Field(ge=1, le=64)] = 1
    """How many GPUs the engine gets, all on one node. For vLLM this is the tensor parallel size."""


class Slo(Section):
    ttft: Duration | None = None
    """The longest time to first token that a good request may have."""
    tpot: Duration | None = None
    """The longest time per output token that a good request may have."""
    e2e: Duration | None = Field(None, alias="e2e")
    """The longest end-to-end latency that a good request may have."""
    attainment: Share = 0.99
    """The share of all requests, failures included, that must be good for a point to meet the SLO."""


class Synthetic(Section):
    input_tokens: Tokens = 128
    """The exact length of each prompt, without the chat template."""
    output_tokens: Tokens = 128
    """The `max_tokens` of each request."""


class Workload(Section):
    synthetic: Synthetic = Synthetic()
    """Generated prompts, fresh for every request."""


class Request(Section):
    temperature: Annotated[float, Field(ge=0, le=2)] = 0
    """The sampling temperature. It is always sent, because engines' own defaults differ."""
    ignore_eos: bool = True
    """Ask the engine to go on to `outputTokens`. Turn it off for a server that refuses `ignore_eos`."""
    timeout: Duration = "10m"
    """How long a request may take, from sending to its end, before it counts as a `Timeout`."""


class Load(Section):
    concurrency: Annotated[
        list[Annotated[int, Field(ge=1, le=MAX_CONCURRENCY)]],
        Field(min_length=1, max_length=32),
        Rule(
            "self.all(one, self.exists_one(other, other == one))",
            lambda values: len(set(values)) == len(values),
            "must not name a value twice: use repeats to measure a point again",
        ),
    ] = [1, 4, 16, 64]
    """A point for each value: that many clients, each sending its next request when the last one ends."""
    duration: Duration | None = None
    """How long each point is measured, after the warm-up. Default: `30s`, unless `requests` is given."""
    requests: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    """How many requests each repeat of a point sends. Equal to the concurrency, it is one burst."""
    warmup: DurationOrZero | None = None
    """Unmeasured load before each point. Default: a quarter of `duration`, at most `30s`; none with `requests`."""
    max_error_rate: Share = 0.2
    """Above this share of failures a point does not count, and from 50 requests on it stops."""

    rules: ClassVar = [
        Rule(
            "!(has(self.duration) && has(self.requests))",
            lambda load: not (load.duration and load.requests),
            "give duration or requests, not both",
        ),
        Rule(
            "!has(self.requests) || (has(self.concurrency) ? self.concurrency : [64]).all(c, c <= self.requests)",
            lambda load: not load.requests or max(load.concurrency) <= load.requests,
            "requests must be at least the highest concurrency (64 by default), or that load is never reached",
        ),
    ]


class Scenario(Section):
    name: Annotated[
        str,
        Field(max_length=63),
        matches("[a-z0-9]([-a-z0-9]*[a-z0-9])?", "must be lower-case letters, digits and dashes, such as long-prompts"),
    ]
    """The scenario's name in results and metrics."""
    api: Literal["chat", "completions"] = "chat"
    """Which OpenAI API to call. Replies are streamed."""
    workload: Workload = Workload()
    """What the requests contain."""
    request: Request = Request()
    """Settings of each request."""
    load: Load = Load()
    """How hard and how long to drive the engine."""
    slo: Slo | None = None
    """Replaces the benchmark's `slo` whole; `{}` opts out."""
    repeats: Repeats | None = None
    """Replaces the benchmark's `repeats`."""


class Loadgen(Section):
    pod_template: Json | None = None
    """A strategic merge patch for the load generator's Pod (`metadata` and `spec`). Its container is `loadgen`."""


class Spec(Section):
    model: ModelSpec
    """The model to measure."""
    engine: Engine | None = None
    """The engine that inferbench starts. Default: vLLM, unless `endpoint` is given."""
    endpoint: Endpoint | None = None
    """A server that already runs, measured instead of an engine."""
    gpu: Gpu | None = None
    """The GPUs that the engine runs on. Without it, `llama-cpp` and `simulator` run on any node."""
    scenarios: Annotated[
        list[Scenario],
        Field(min_length=1, max_length=16),
        Rule(
            "self.all(one, self.exists_one(other, other.name == one.name))",
            lambda scenarios: len({scenario.name for scenario in scenarios}) == len(scenarios),
            "each scenario needs a name of its own",
        ),
    ] = [Scenario(name="chat")]
    """The traffic to send, in order. Default: one scenario, `chat`, with every default below."""
    slo: Slo | None = None
    """The limits that a good request meets. Editing it scores the stored measurements again, and starts no pod."""
    repeats: Repeats = 1
    """How many times each point is measured. Figures are taken over the requests of all repeats."""
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    """Chooses the prompts: one seed sends the same prompts to every engine."""
    loadgen: Loadgen = Loadgen()
    """The load generator's pod."""
    pending_timeout: Duration = "2h"
    """How long an attempt may wait for its pods to be scheduled and started."""
    timeout: Duration = "6h"
    """How long the whole run may take, waiting included. It bounds the engine's pod even with the operator gone."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """How many new attempts follow a disruption, such as an eviction. They keep the finished points."""
    run_id: RunId | None = None
    """Any text or number. Change it to measure again."""

    rules: ClassVar = [
        Rule(
            "!has(self.endpoint) || !(has(self.engine) || has(self.gpu) || has(self.model.source))",
            lambda spec: not spec.endpoint or not (spec.engine or spec.gpu or spec.model.source),
            "endpoint measures a server that already runs: remove it, or remove engine, gpu and model.source",
        ),
        Rule(
            "has(self.endpoint) || has(self.gpu)"
            " || (has(self.engine) && has(self.engine.type) && self.engine.type != 'vllm')",
            lambda spec: spec.endpoint or spec.gpu or (spec.engine and spec.engine.type != "vllm"),
            "vllm needs a GPU: add gpu, such as {model: A10G}, or choose another engine.type or an endpoint",
        ),
    ]

    @property
    def weights(self) -> str:
        return self.model.source or self.model.name

    def scenario(self, name: str) -> Scenario:
        return next(scenario for scenario in self.scenarios if scenario.name == name)

    def slo_of(self, scenario: Scenario) -> Slo | None:
        """The SLO that applies to the scenario, or None if it sets no limit."""
        slo = scenario.slo or self.slo
        return slo if slo and (slo.ttft or slo.tpot or slo.e2e) else None
