"""The spec of an InferenceBenchmark: the one source of the CRD and of the field reference."""

import ipaddress
import re
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, WithJsonSchema

from inferbench_core import gpus, lengths, locations
from inferbench_core.pod_template import check_template
from inferbench_core.scenario import Repeats, Scenario, Slo
from inferbench_core.schema import Duration, Json, Rule, Section, matches

GROUP = "inferbench.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "InferenceBenchmark"
PLURAL = "inferencebenchmarks"

MAX_REPLICAS = 32
RESERVED_HEADERS = ["connection", "content-length", "content-type", "transfer-encoding", "accept-encoding"]

Location = Annotated[
    str,
    Field(max_length=1024),
    matches(locations.PATTERN, "must be a hub id such as org/name, a path, or pvc://claim/path"),
]
RunId = Annotated[
    Any,
    AfterValidator(Rule(None, lambda value: type(value) in (int, str), "must be text or a whole number").check),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]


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
    pod_template: Annotated[Json, AfterValidator(lambda patch: check_template(patch, "engine"))] | None = None
    """A strategic merge patch for the engine's Pod (`metadata` and `spec`). Its container is `engine`."""


def _has_valid_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        if re.fullmatch("[0-9.]+", parts.hostname or ""):
            ipaddress.ip_address(parts.hostname or "")
        return parts.port != 0
    except ValueError:
        return False


class KeyReference(Section):
    name: Annotated[str, Field(max_length=253), matches(locations.OBJECT_NAME, "must be a Kubernetes object's name")]
    """The object's name, in the benchmark's namespace."""
    key: Annotated[str, Field(max_length=253), matches(locations.KEY, "must be letters, digits, -, _ and dots")]
    """The key in it."""


class Header(Section):
    name: Annotated[
        str,
        Field(max_length=128),
        matches("[-_A-Za-z0-9.]+", "must be a header's name, such as X-Team"),
        Rule(
            f"!(self.lowerAscii() in {RESERVED_HEADERS})",
            lambda name: name.lower() not in RESERVED_HEADERS,
            "inferbench sets this header itself: remove it",
        ),
    ]
    """The header's name."""
    value: Annotated[str, Field(max_length=4096), matches("[ -~]*", "must be one line of printable ASCII")]
    """Its value, which anyone who may read the benchmark can see."""


class Endpoint(Section):
    url: Annotated[
        str,
        Field(max_length=1024),
        matches(
            r"https?://([-A-Za-z0-9._]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[-A-Za-z0-9._~%:@+=,/]*)?",
            "must be a base URL such as http://llm.default:8000/v1, with no password or query",
        ),
        Rule(
            "!self.matches('/completions/?$')",
            lambda url: not url.removesuffix("/").endswith("/completions"),
            "must be a base URL: remove /chat/completions or /completions, which the scenario's api adds",
        ),
        Rule(None, _has_valid_address, "has an IP address or a port that cannot exist"),
    ]
    """The base URL of an OpenAI-compatible server, with or without `/v1`."""
    api_key_secret: KeyReference | None = None
    """A Secret's key, sent as a bearer token. `inferbench run` reads `INFERBENCH_API_KEY` instead."""
    ca_config_map: KeyReference | None = None
    """A ConfigMap's key with the PEM certificates to trust, instead of the system's."""
    headers: Annotated[list[Header], Field(max_length=16)] = []
    """More headers for each request."""

    rules: ClassVar = [
        Rule(
            "!has(self.caConfigMap) || self.url.startsWith('https://')",
            lambda endpoint: not endpoint.ca_config_map or endpoint.url.startswith("https://"),
            "caConfigMap needs a url that starts with https://",
        )
    ]

    @property
    def ca_location(self) -> str | None:
        return f"configmap://{self.ca_config_map.name}/{self.ca_config_map.key}" if self.ca_config_map else None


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


class Loadgen(Section):
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] = 1
    """How many pods share the load. Each runs up to one process for each core that it requests."""
    pod_template: Annotated[Json, AfterValidator(lambda patch: check_template(patch, "loadgen"))] | None = None
    """A strategic merge patch for the load generator's Pod (`metadata` and `spec`). Its container is `loadgen`."""


def _shares_weights_claim(spec: "Spec") -> bool:
    weights, *others = map(locations.on_volume, (spec.model.source, spec.model.tokenizer, *spec.files.values()))
    return any(weights and other and other[:2] == weights[:2] for other in others)


def _pools_agree(scenarios: list[Scenario]) -> bool:
    kinds = {
        (each.pool, lengths.parse(each.input_tokens), each.shared_prefix_tokens, each.prefix_groups, each.needle)
        for scenario in scenarios
        if (each := scenario.workload.synthetic) and each.pool
    }
    return len(kinds) == len({kind[0] for kind in kinds})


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
    """The load generator's pods."""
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
        Rule(
            None,
            lambda spec: all(
                (each.load.max_in_flight or MAX_REPLICAS) >= spec.loadgen.replicas for each in spec.scenarios
            ),
            "the pods share load.maxInFlight, so it must be at least loadgen.replicas",
        ),
        Rule(
            None,
            lambda spec: not _shares_weights_claim(spec),
            "the load generator runs on another node, so it never mounts the claim of model.source: put datasets on "
            "another claim, and leave model.tokenizer out, so that the engine counts tokens",
        ),
        Rule(
            None,
            lambda spec: _pools_agree(spec.scenarios),
            "scenarios that name one pool must have the same inputTokens, sharedPrefixTokens, prefixGroups and needle",
        ),
    ]

    @property
    def weights(self) -> str:
        return self.model.source or self.model.name

    @property
    def files(self) -> dict[str, str]:
        """The location of each dataset, trace and certificate that the load generator reads, by its field's path."""
        found = {"spec.endpoint.caConfigMap": self.endpoint.ca_location if self.endpoint else None}
        for index, scenario in enumerate(self.scenarios):
            if source := scenario.workload.source:
                kind = "dataset" if scenario.workload.dataset else "trace"
                found[f"spec.scenarios[{index}].workload.{kind}.url"] = source.url
        return {path: location for path, location in found.items() if location}

    def scenario(self, name: str) -> Scenario:
        return next(scenario for scenario in self.scenarios if scenario.name == name)

    def slo_of(self, scenario: Scenario) -> Slo | None:
        """The SLO that applies to the scenario, or None if it sets no limit."""
        slo = scenario.slo or self.slo
        return slo if slo and (slo.ttft or slo.tpot or slo.e2e) else None
