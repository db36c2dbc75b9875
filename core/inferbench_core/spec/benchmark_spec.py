"""This module defines the spec of an InferenceBenchmark. The CRD and the field reference are generated from it."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field, WithJsonSchema

from inferbench_core import locations
from inferbench_core.engines import compatibility
from inferbench_core.schema import Duration, Json, Rule, SpecSection, between, matches, unique_names
from inferbench_core.spec import lengths
from inferbench_core.spec.endpoint_spec import URL, Endpoint, has_valid_address
from inferbench_core.spec.engine_spec import Engine, KeyReference, ModelSpec, ObjectReference
from inferbench_core.spec.gate_spec import Artifacts, Baseline, Requirements
from inferbench_core.spec.gpu_spec import LABEL_VALUE, Gpu
from inferbench_core.spec.layout_rules import LAYOUT_RULES
from inferbench_core.spec.pod_template import check_template
from inferbench_core.spec.scenario_spec import Repeats, Scenario
from inferbench_core.spec.schedule import Schedule
from inferbench_core.spec.slo_spec import Slo
from inferbench_core.spec.traffic_rules import TRAFFIC_RULES

GROUP = "inferbench.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "InferenceBenchmark"
PLURAL = "inferencebenchmarks"

MAX_REPLICAS = 32
DEFAULT_MAX_REPLICAS = 4  # Each doubling costs one point's GPU time, and this allows two.

RunId = Annotated[
    Any,
    AfterValidator(Rule(None, lambda value: type(value) in (int, str), "must be text or a whole number").check),
    WithJsonSchema({"x-kubernetes-int-or-string": True}),
]


class TelemetrySpec(SpecSection):
    source: Literal["auto", "dcgm", "amd", "nvml", "none"] = "auto"
    """Where GPU figures come from. `auto` uses the exporter on the engine's node, or NVML if there is none. `none`
    turns off all sampling, including that of the engine's own metrics."""
    url: (
        Annotated[
            str,
            Field(max_length=1024),
            matches(URL, "must be a URL such as http://gpu-node:9400/metrics, with no password or query"),
            Rule(None, has_valid_address, "has an IP address or a port that cannot exist"),
        ]
        | None
    ) = None
    """The URL of a GPU exporter's metrics. All the GPUs that it reports count as the engine's."""

    rules: ClassVar = [
        Rule(
            "!has(self.url) || !has(self.source) || !(self.source in ['nvml', 'none'])",
            lambda telemetry: not telemetry.url or telemetry.source not in ("nvml", "none"),
            "telemetry.url points to an exporter, so telemetry.source must be auto, dcgm or amd",
        )
    ]


Price = Annotated[
    float,
    Rule(
        "double(self) >= 1e-6 && double(self) <= 1e12", lambda price: 1e-6 <= price <= 1e12, "must be a price above 0"
    ),
]


class CostSpec(SpecSection):
    per_gpu_hour: Price | None = None
    """The price of one GPU for an hour."""
    per_prefill_gpu_hour: Price | None = None
    """The price of one GPU of `engine.prefill` for an hour. Default: `perGpuHour`."""
    per_hour: Price | None = None
    """The price of the whole deployment for an hour, with all its replicas."""
    currency: Annotated[str, Field(max_length=8), matches("[A-Z]{3}", "must be a code such as USD or EUR")] = "USD"
    """The code of the price's currency, such as `EUR`. It only labels the cost figures, and nothing is converted."""

    rules: ClassVar = [
        Rule(
            "has(self.perGpuHour) != has(self.perHour)",
            lambda cost: bool(cost.per_gpu_hour) != bool(cost.per_hour),
            "give exactly one of the fields perGpuHour and perHour",
        ),
        Rule(
            "!has(self.perPrefillGpuHour) || has(self.perGpuHour)",
            lambda cost: not cost.per_prefill_gpu_hour or cost.per_gpu_hour,
            "cost.perPrefillGpuHour needs cost.perGpuHour, which is the price of the other GPUs",
        ),
    ]


class Budget(SpecSection):
    gpu_hours: Annotated[float, between(0.0001, 1_000_000)] | None = None
    """The most GPU-hours that one run may hold. Two GPUs for 30 minutes are one GPU-hour."""
    cost: Price | None = None
    """The most that one run may cost, at the prices and in the currency of the field `cost`."""

    rules: ClassVar = [
        Rule(
            "has(self.gpuHours) != has(self.cost)",
            lambda budget: bool(budget.gpu_hours) != bool(budget.cost),
            "give exactly one of the fields gpuHours and cost",
        )
    ]


class Loadgen(SpecSection):
    replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] = 1
    """How many load generator pods share the load at first. Each starts with up to one process for each core that it
    requests."""
    max_replicas: Annotated[int, Field(ge=1, le=MAX_REPLICAS)] | None = None
    """The most pods that the load generator grows to when a point saturates it. Default: twice `replicas`, but at
    least 4 and at most 32. `inferbench run` has no pods, and ignores this section."""
    pod_template: Annotated[Json, AfterValidator(lambda patch: check_template(patch, "loadgen"))] | None = None
    """A strategic merge patch for the load generator's Pod (`metadata` and `spec`). Its container is named
    `loadgen`."""

    rules: ClassVar = [
        Rule(
            "!has(self.maxReplicas) || !has(self.replicas) || self.maxReplicas >= self.replicas",
            lambda loadgen: loadgen.most_replicas >= loadgen.replicas,
            "loadgen.maxReplicas must be at least loadgen.replicas",
        )
    ]

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or min(max(2 * self.replicas, DEFAULT_MAX_REPLICAS), MAX_REPLICAS)


def _has_claim_in_both_pods(spec: "Spec") -> bool:
    """Return whether the engine and the load generator would have to mount the same volume."""

    def volumes(*places: str | None) -> set[tuple[str, str]]:
        return {(volume.scheme, volume.name) for place in places if (volume := locations.parse_volume_path(place))}

    cache = spec.model.cache_claim and f"pvc://{spec.model.cache_claim}"
    of_loadgen = volumes(spec.model.tokenizer, *spec.files.values(), spec.artifacts_url, spec.baseline_url)
    return bool(volumes(spec.weights, spec.draft_weights, *spec.adapter_weights, cache) & of_loadgen)


def _has_consistent_pools(scenarios: list[Scenario]) -> bool:
    """Return whether all scenarios that name the same prompt pool would generate the same prompts."""
    kinds = {
        (
            each.pool,
            lengths.parse(each.input_tokens),
            each.shared_prefix_tokens,
            each.prefix_groups,
            each.needle,
            each.keep_pool,
            each.batch_size,
            each.images,
        )
        for scenario in scenarios
        if (each := scenario.workload.synthetic) and each.pool
    }
    return len(kinds) == len({kind[0] for kind in kinds})


class Spec(SpecSection):
    model: ModelSpec
    """The model to measure."""
    engine: Engine | None = None
    """The engine that inferbench starts. Default: vLLM, unless `endpoint` is given."""
    endpoint: Endpoint | None = None
    """An OpenAI-compatible server that is already running. It is measured instead of starting an engine."""
    gpu: Gpu | None = None
    """The GPUs of each of the engine's pods. The engines `llama-cpp`, `ollama`, `simulator` and `custom` need none, and
    run on any node if this is left out."""
    scenarios: Annotated[
        list[Scenario],
        Field(min_length=1, max_length=16),
        unique_names("scenario"),
    ] = [Scenario(name="chat")]
    """The kinds of traffic to measure, in order. Default: one scenario named `chat`, with default fields."""
    slo: Slo | None = None
    """The service level objective: the latency limits that a good request meets. Editing it recomputes the results from
    the stored measurements and starts no pod, unless a `load.search` gets new limits."""
    repeats: Repeats = 1
    """How many times each point is measured. Figures are taken over the requests of all repeats. A search repeats
    only its answer."""
    seed: Annotated[int, Field(ge=0, le=2**31 - 1)] = 0
    """The random seed for the prompts. The same seed sends the same prompts to every engine."""
    cost: CostSpec | None = None
    """The price of the hardware, from which the cost figures are worked out. Editing it recomputes the results from the
    stored measurements, and starts no pod."""
    telemetry: TelemetrySpec = TelemetrySpec()
    """How the GPUs are sampled."""
    loadgen: Loadgen = Loadgen()
    """The load generator's pods."""
    artifacts: Artifacts | None = None
    """Where to store each run's complete results, which then outlive the resource. A change takes effect at the next
    run."""
    baseline: Baseline | None = None
    """The earlier results that this run is compared with, for the condition `NoRegression`."""
    require: Requirements = ["Valid"]
    """The conditions that must be True for `Ready`."""
    image_pull_secrets: Annotated[list[ObjectReference], Field(max_length=8)] = []
    """Secrets for pulling the images of the engine and the load generator."""
    queue: Annotated[str, Field(max_length=63), matches(LABEL_VALUE, "must be a LocalQueue's name")] | None = None
    """The Kueue LocalQueue that admits the engine's pods, all together."""
    pending_timeout: Duration = "2h"
    """How long each attempt at a run may wait for its load generator to start and its engine to be scheduled."""
    timeout: Duration = "6h"
    """How long the whole run may take, waiting included. The engine's pod ends at this deadline even if the operator
    is not running."""
    budget: Budget | None = None
    """The most that a run may spend, over all its attempts. The engine's pods end there even if the operator is not
    running, and the finished points are kept. Raising it lets a run that it ended go on."""
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    """How many times a run is tried again after a disruption, such as an eviction. Finished points are kept."""
    run_id: RunId | None = None
    """Any text or number that identifies the run. Change it to measure again."""
    schedule: Schedule | None = None
    """A cron schedule for measuring again, with five fields and in UTC. If several of its times are missed or pass
    during a run, only one new run starts."""
    suspend: bool = False
    """Pauses the benchmark, which frees its GPUs and keeps the finished points. No run starts or continues until
    this is false again."""

    rules: ClassVar = [
        Rule(
            "!has(self.endpoint) || !(has(self.engine) || has(self.gpu) || has(self.model.source))",
            lambda spec: not spec.endpoint or not (spec.engine or spec.gpu or spec.model.source),
            "spec.endpoint is for a server that already runs: remove it, or remove spec.engine, spec.gpu and "
            "spec.model.source",
        ),
        Rule(
            "!has(self.endpoint) || !(has(self.queue) || has(self.model.cacheClaim)"
            " || has(self.model.trustRemoteCode) && self.model.trustRemoteCode)",
            lambda spec: (
                not spec.endpoint or not (spec.queue or spec.model.cache_claim or spec.model.trust_remote_code)
            ),
            "the fields queue, model.cacheClaim and model.trustRemoteCode are for an engine that inferbench starts, "
            "and with spec.endpoint it starts none",
        ),
        Rule(
            "!has(self.cost) || !has(self.cost.perGpuHour) || has(self.telemetry) && has(self.telemetry.url)"
            " || has(self.telemetry) && has(self.telemetry.source) && self.telemetry.source == 'nvml'"
            " || has(self.gpu) && (!has(self.gpu.count) || self.gpu.count > 0)"
            " || has(self.endpoint) && has(self.endpoint.resource)"
            " || has(self.endpoint) && has(self.endpoint.podSelector) && size(self.endpoint.podSelector) > 0",
            lambda spec: not spec.cost or not spec.cost.per_gpu_hour or spec.has_gpus,
            "cost.perGpuHour needs GPUs to count: add the field gpu or endpoint.podSelector, or use cost.perHour",
        ),
        Rule(
            "!has(self.require) || !('NoRegression' in self.require) || has(self.baseline)",
            lambda spec: "NoRegression" not in spec.require or spec.baseline,
            "spec.require lists NoRegression, which needs a run to compare with: add spec.baseline, such as "
            "{from: lastPassed}",
        ),
        Rule(
            "!has(self.budget) || !has(self.endpoint)",
            lambda spec: not (spec.budget and spec.endpoint),
            "spec.budget limits what inferbench starts, and with spec.endpoint it starts nothing: remove the budget",
        ),
        Rule(
            "!has(self.budget) || !has(self.budget.gpuHours) || has(self.endpoint)"
            " || has(self.gpu) && (!has(self.gpu.count) || self.gpu.count > 0)"
            " || has(self.engine) && has(self.engine.prefill) && has(self.engine.prefill.gpu)"
            " && (!has(self.engine.prefill.gpu.count) || self.engine.prefill.gpu.count > 0)",
            lambda spec: not (spec.budget and spec.budget.gpu_hours) or spec.endpoint or spec.gpu_count,
            "budget.gpuHours needs GPUs to count: add the field gpu, or use budget.cost with cost.perHour",
        ),
        Rule(
            "!has(self.budget) || !has(self.budget.cost) || has(self.endpoint) || has(self.cost)",
            lambda spec: not (spec.budget and spec.budget.cost) or spec.endpoint or spec.cost,
            "budget.cost needs a price: add the field cost, or use budget.gpuHours",
        ),
        *TRAFFIC_RULES,
        *LAYOUT_RULES,
        *compatibility.build_rules(),
        Rule(
            None,
            lambda spec: all(
                (each.load.max_in_flight or MAX_REPLICAS) >= spec.loadgen.replicas for each in spec.scenarios
            ),
            "the load generator's pods share load.maxInFlight, so it must be at least loadgen.replicas",
        ),
        Rule(
            None,
            lambda spec: not _has_claim_in_both_pods(spec),
            "the load generator runs on another node, so it never mounts a claim of the engine's, such as that of "
            "model.source: put datasets, artifacts and model.tokenizer on another claim",
        ),
        Rule(
            None,
            lambda spec: _has_consistent_pools(spec.classes),
            "scenarios with the same workload.synthetic.pool must agree on the fields inputTokens, "
            "sharedPrefixTokens, prefixGroups, needle, keepPool, batchSize and images",
        ),
    ]

    @property
    def weights(self) -> str:
        return self.model.source or self.model.name

    @property
    def draft_weights(self) -> str | None:
        return self.engine.speculative.model if self.engine and self.engine.speculative else None

    @property
    def adapter_weights(self) -> list[str]:
        return [adapter.source for adapter in self.model.adapters or []]

    @property
    def served_models(self) -> list[str]:
        """Return the names that an engine which inferbench starts answers to: the model's, and each adapter's."""
        return [self.model.name, *(adapter.name for adapter in self.model.adapters or [])]

    @property
    def classes(self) -> list[Scenario]:
        """Return the classes of all scenarios. Those of different scenarios may have the same name."""
        return [each for scenario in self.scenarios for each in scenario.classes]

    @property
    def gpus_per_pod(self) -> int:
        return self.gpu.count if self.gpu else 0

    @property
    def gpus_per_replica(self) -> int:
        return self.gpus_per_pod * (self.engine.nodes if self.engine else 1)

    @property
    def gpu_count(self) -> int:
        """Return how many GPUs the whole deployment holds."""
        return self.gpus_per_replica * (self.engine.replicas if self.engine else 1) + self.prefill_gpu_count

    @property
    def prefill_gpu_count(self) -> int:
        prefill = self.for_prefill()
        return prefill.gpu_count if prefill else 0

    def for_prefill(self) -> "Spec | None":
        """Return the prefill replicas as a spec of their own, so that whatever describes an engine describes them."""
        if not self.engine or not (prefill := self.engine.prefill):
            return None
        engine = self.engine.replace(
            prefill=None,
            replicas=prefill.replicas,
            nodes=prefill.nodes or self.engine.nodes,
            parallelism=prefill.parallelism or self.engine.parallelism,
            args=[*self.engine.args, *prefill.args],
        )
        return self.replace(engine=engine, gpu=prefill.gpu or self.gpu)

    def hourly_price(self, gpu_count: int) -> float:
        """Return what the deployment costs an hour if it holds this many GPUs, its prefill replicas' among them."""
        if not self.cost:
            return 0
        price, prefill_gpus = self.cost.per_gpu_hour or 0, self.prefill_gpu_count
        prefill_price = self.cost.per_prefill_gpu_hour or price
        return self.cost.per_hour or price * (gpu_count - prefill_gpus) + prefill_price * prefill_gpus

    @property
    def has_gpus(self) -> bool:
        """Return whether the spec names GPUs to sample, through `gpu`, an endpoint's pods or `telemetry`."""
        selects_pods = self.endpoint and self.endpoint.has_pods
        return bool(self.gpu_count or selects_pods or self.telemetry.url or self.telemetry.source == "nvml")

    @property
    def wants_gpu_figures(self) -> bool:
        return self.has_gpus if self.telemetry.source == "auto" else self.telemetry.source != "none"

    @property
    def api_key_secret(self) -> KeyReference | None:
        server = self.endpoint or self.engine
        return server.api_key_secret if server else None

    @property
    def files(self) -> dict[str, str]:
        """Map a field's path to the location of each dataset, trace and certificate that the load generator reads."""
        found = {"spec.endpoint.caConfigMap": self.endpoint.ca_location if self.endpoint else None}
        for index, scenario in enumerate(self.scenarios):
            workloads = {"": scenario.workload} | {
                f".mix[{place}]": entry.workload for place, entry in enumerate(scenario.mix or []) if entry.workload
            }
            for path, workload in workloads.items():
                if workload.source:
                    kind = "dataset" if workload.dataset else "trace"
                    found[f"spec.scenarios[{index}]{path}.workload.{kind}.url"] = workload.source.url
        return {path: location for path, location in found.items() if location}

    @property
    def artifacts_url(self) -> str | None:
        return self.artifacts.url.rstrip("/") if self.artifacts else None

    @property
    def baseline_url(self) -> str | None:
        return self.baseline.url if self.baseline else None

    def scenario(self, name: str) -> Scenario:
        return next(scenario for scenario in self.scenarios if scenario.name == name)

    def repeats_of(self, scenario: Scenario) -> int:
        return scenario.repeats or self.repeats

    def slo_of(self, scenario: Scenario) -> Slo | None:
        """Return the SLO that applies to a class or a plain scenario, or None if it sets no limit.

        A mix has one for each of its `classes`. Given the mix itself, this returns only the SLO that they inherit.
        """
        slo = scenario.slo or self.slo
        if slo and scenario.is_pooling:
            slo = slo.replace(ttft=None, tpot=None)
        return slo if slo and slo.has_limit else None

    def has_slo(self, scenario: Scenario) -> bool:
        """Return whether any class of the scenario has a latency limit."""
        return any(map(self.slo_of, scenario.classes))

    def objective_of(self, scenario: Scenario) -> str:
        """Describe all that decides whether a point of the scenario meets its SLO. It is empty if there is no SLO."""
        slos = {each.name: slo for each in scenario.classes if (slo := self.slo_of(each))}
        return "; ".join(f"{name}: {slo.objective}" if scenario.mix else slo.objective for name, slo in slos.items())

    def demand_of(self, scenario: Scenario) -> float | None:
        """Return the `slo.rate` that the scenario is sized for, which counts the requests of all its classes."""
        slo = scenario.slo or self.slo
        return slo.rate if slo and self.has_slo(scenario) else None
