"""Publishes live metrics for Prometheus. Results never come from here, since histogram buckets lose precision."""

import collections
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import CollectorRegistry, Counter, Gauge, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from inferbench_core.measurement.protocol import Assignment, ReplicaTarget
from inferbench_core.measurement.tallies import are_good
from inferbench_core.spec.api_rules import POOLING_APIS
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.telemetry.usage import SLOWDOWNS
from inferbench_loadgen.points.reply_rows import find_gaps, gather_replies
from inferbench_loadgen.telemetry.metrics_pages import GpuPage, Values
from inferbench_loadgen.telemetry.replica_totals import add_up_replicas, leave_out_transfers
from inferbench_loadgen.timing.worker_messages import Reply

# For each name: the sampled value, what it is, and how it becomes the name's unit.
Series = dict[str, tuple[str, str, Callable[[float], float]]]

GPU_SERIES: Series = {
    "gpu_utilization_ratio": ("utilization_percent", "Utilisation of an engine's GPU.", lambda percent: percent / 100),
    "gpu_memory_used_bytes": ("memory_mib", "Memory in use on an engine's GPU.", lambda mib: mib * 2**20),
    "gpu_power_watts": ("power_watts", "Power drawn by an engine's GPU.", float),
    "gpu_energy_joules_total": ("energy_joules", "The energy counter of an engine's GPU.", float),
    "gpu_shared": ("shared", "1 if the card is shared or partitioned, so its power is not the engine's alone.", float),
    "gpu_temperature_celsius": ("celsius", "Temperature of an engine's GPU.", float),
    "gpu_throttled": ("clock_events", "1 while heat or protection slows it.", lambda mask: bool(int(mask) & SLOWDOWNS)),
}
ENGINE_SERIES: Series = {
    "engine_queue_depth": ("queue_depth", "Requests that wait in the engine.", float),
    "engine_running_requests": ("running", "Requests that the engine is serving.", float),
    "engine_kv_cache_usage_ratio": ("kv_usage", "How full the engine's KV cache is.", float),
    "engine_preemptions_total": ("preemptions", "Requests put back for lack of KV cache.", float),
    "engine_prefix_cache_hit_tokens_total": ("prefix_hits", "Prompt tokens found in the prefix cache.", float),
    "engine_prefix_cache_query_tokens_total": ("prefix_queries", "Prompt tokens looked for in it.", float),
    "engine_accepted_draft_tokens_total": ("accepted_drafts", "Drafted tokens that were accepted.", float),
    "engine_draft_tokens_total": ("drafts", "Tokens drafted by speculative decoding.", float),
}
REPLICA_SERIES: Series = {
    "replica_requests_total": ("requests", "Requests that a replica has finished.", float),
    "replica_output_tokens_total": ("output_tokens", "Tokens that a replica has generated.", float),
    "replica_queue_depth": ("queue_depth", "Requests that wait in a replica.", float),
    "replica_running_requests": ("running", "Requests that a replica is serving.", float),
    "replica_kv_cache_usage_ratio": ("kv_usage", "How full a replica's KV cache is.", float),
    "replica_prefix_cache_hit_tokens_total": ("prefix_hits", "Prompt tokens found in a replica's prefix cache.", float),
    "replica_prefix_cache_query_tokens_total": ("prefix_queries", "Prompt tokens that a replica looked for.", float),
}
HISTOGRAMS = {
    "ttft": "Time to first token.",
    "tpot": "Time per output token after the first.",
    "itl": "Gaps between output chunks.",
    "e2e": "End-to-end latency.",
    "queue": "In an open loop, from due until sent.",
}
COUNTERS = {
    # A kind of failure has no series until it occurs, so `rate()` misses its first count. This total starts at 0.
    "failed_requests": "Measured requests that failed, of every kind.",
    "inputs": "Texts that the successes embedded, and documents that they ranked.",
    "input_tokens": "Input tokens of the successes.",
    "output_tokens": "Output tokens of the successes.",
    "good_requests": "Successes that met the SLO.",
    "good_output_tokens": "Output tokens of the successes that met the SLO.",
}
POINT_LABELS = ("namespace", "benchmark", "scenario", "concurrency", "rate", "speed", "simulated")
BOUNDS_S = [*(round(step * 10.0**power, 6) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7.5)), np.inf]


class BulkHistogram(Collector):
    """A histogram that takes whole arrays.

    One call for each of 50,000 gaps a second would compete with the timing loop.
    """

    def __init__(self, name: str, description: str, labels: tuple[str, ...], registry: CollectorRegistry) -> None:
        self._name, self._description, self._labels = name, description, labels
        self._counts: defaultdict[tuple[str, ...], np.ndarray] = defaultdict(lambda: np.zeros(len(BOUNDS_S), int))
        self._sums_s: defaultdict[tuple[str, ...], float] = defaultdict(float)
        registry.register(self)

    def observe(self, labels: tuple[str, ...], values_ns: ArrayLike, weight: int = 1) -> None:
        """Count each value `weight` times. NaN stands for one that was not observed, and is left out."""
        values_s = np.asarray(values_ns) / 1e9
        values_s = values_s[~np.isnan(values_s)]
        self._counts[labels] += weight * np.bincount(np.searchsorted(BOUNDS_S, values_s), minlength=len(BOUNDS_S))
        self._sums_s[labels] += weight * values_s.sum()

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._description, labels=self._labels)
        for labels, counts in list(self._counts.items()):
            buckets = list(zip(map(floatToGoString, BOUNDS_S), np.cumsum(counts).tolist(), strict=True))
            family.add_metric(labels, buckets, self._sums_s[labels])
        yield family


class LatestValues(Collector):
    """Publishes the latest values of each source.

    A value that a source stops giving is dropped, so no graph shows it as current.
    """

    def __init__(self, labels: tuple[str, ...], series: Series, registry: CollectorRegistry) -> None:
        self._labels, self._series = labels, series
        self.by_source: dict[str | None, dict[tuple[str, ...], Values]] = {}
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        rows = {labels: values for source in list(self.by_source.values()) for labels, values in source.items()}
        for name, (field, description, convert) in self._series.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"inferbench_{name}", description, labels=self._labels)
            for labels, values in rows.items():
                if field in values:
                    family.add_metric(labels, convert(values[field]))
            yield family


class Observed(NamedTuple):
    """This is what some replies of one class add to the metrics."""

    outcomes: collections.Counter[str]
    counts: dict[str, int]
    latencies_ns: dict[str, Mapping[int, ArrayLike]]
    """Each latency's values are keyed by how many values one of them stands for."""


def _observe_class(replies: list[Reply], traffic_class: Scenario, assignment: Assignment) -> Observed:
    outcomes = collections.Counter(reply.error or "Success" for reply in replies)
    successes = [reply for reply in replies if not reply.error]
    counts = {"failed_requests": len(replies) - len(successes)}
    if not successes:
        return Observed(outcomes, counts, {})
    seen = gather_replies(successes, traffic_class.request.stream)
    latencies_ns: dict[str, Mapping[int, ArrayLike]] = {
        "ttft": {1: 1000 * seen.ttft_us},
        "tpot": {1: 1000 * seen.tpot_us},
        "itl": find_gaps(successes, seen).timed_ns,
        "e2e": {1: 1000 * seen.e2e_us},
        "queue": {1: 1000 * seen.queue_us},
    }
    slo = assignment.slo_of(traffic_class.name)
    good = are_good(seen, slo) if slo else np.ones(len(successes), bool)
    counts |= {
        "inputs": sum(reply.inputs for reply in successes),
        "input_tokens": sum(reply.input_tokens or 0 for reply in successes),
        "output_tokens": int(seen.output_tokens.sum()),
        "good_requests": int(good.sum()),
        "good_output_tokens": int(seen.output_tokens[good].sum()),
    }
    return Observed(outcomes, counts, latencies_ns)


def _name_observable(classes: Sequence[Scenario], assignment: Assignment) -> set[str]:
    """Return the counters and histograms that apply to these classes. The others get no series, rather than a 0."""
    names = {"failed_requests", "input_tokens", "e2e"}
    if not assignment.point.concurrency:
        names.add("queue")
    for each in classes:
        names |= {"inputs"} if each.api in POOLING_APIS else {"output_tokens", "ttft", "tpot", "itl"}
    if any(assignment.slo_of(each.name) for each in classes):
        names |= {"good_requests", "good_output_tokens"} if "output_tokens" in names else {"good_requests"}
    return names


class RequestMetrics:
    """The counters and histograms of requests. Whole points have one set of them, and the classes of a mix another."""

    def __init__(self, prefix: str, labels: tuple[str, ...], registry: CollectorRegistry) -> None:
        self._histograms = {
            name: BulkHistogram(f"{prefix}_{name}_seconds", description, labels, registry)
            for name, description in HISTOGRAMS.items()
        }
        description = "Measured requests that ended: Success, or the failure."
        self._requests = Counter(f"{prefix}_requests", description, (*labels, "outcome"), registry=registry)
        self._counters = {
            name: Counter(f"{prefix}_{name}", description, labels, registry=registry)
            for name, description in COUNTERS.items()
        }
        self._names_by_labels: dict[tuple[str, ...], set[str]] = {}

    def start(self, labels: tuple[str, ...], names: set[str]) -> None:
        """Start these series at 0, or `rate()` would miss their first step."""
        self._names_by_labels[labels] = names
        nothing = Observed(
            collections.Counter(Success=0), dict.fromkeys(COUNTERS, 0), {name: {1: []} for name in HISTOGRAMS}
        )
        self.add(labels, nothing)

    def add(self, labels: tuple[str, ...], observed: Observed) -> None:
        names = self._names_by_labels[labels]
        for outcome, count in observed.outcomes.items():
            self._requests.labels(*labels, outcome).inc(count)
        for name in names.intersection(observed.counts):
            self._counters[name].labels(*labels).inc(observed.counts[name])
        for name in names.intersection(observed.latencies_ns):
            for weight, values_ns in observed.latencies_ns[name].items():
                self._histograms[name].observe(labels, values_ns, weight)


class LiveMetrics:
    """All metrics of one load generator."""

    def __init__(self, benchmark: str, namespace: str = "") -> None:
        self.registry = registry = CollectorRegistry()
        self._owner = (namespace, benchmark)
        self._labels: tuple[str, ...] = ()
        self._assignment: Assignment | None = None
        self._scenario: Scenario | None = None
        self._classes: Sequence[Scenario] = ()

        def gauge(name: str, description: str) -> Gauge:
            return Gauge(f"inferbench_{name}", description, POINT_LABELS, registry=registry)

        self._of_points = RequestMetrics("inferbench", POINT_LABELS, registry)
        self._of_classes = RequestMetrics("inferbench_class", (*POINT_LABELS, "class"), registry)
        self._in_flight = gauge("requests_in_flight", "Requests in flight, warm-up included.")
        self._offered = gauge("offered_load", "This pod's share of the concurrency, rate or speed being offered.")
        self._stage = gauge("stage", "The stage that is under way, counted from 1, or 0 before and after the stages.")
        self._gpus = LatestValues(("namespace", "benchmark", "uuid", "simulated"), GPU_SERIES, registry)
        self._engine = LatestValues(("namespace", "benchmark", "simulated"), ENGINE_SERIES, registry)
        replica_labels = ("namespace", "benchmark", "simulated", "replica", "role")
        self._replicas = LatestValues(replica_labels, REPLICA_SERIES, registry)

    @contextlib.contextmanager
    def point(self, assignment: Assignment, simulated: bool, scenario: Scenario | None = None) -> Iterator[None]:
        """Label the metrics with this point while it runs. The default scenario is a streamed chat."""
        point, self._assignment = assignment.point, assignment
        scenario = self._scenario = scenario or Scenario(name=point.scenario)
        self._classes = scenario.classes
        loads = (point.load if kind == point.load_kind else "" for kind in ("concurrency", "rate", "speed"))
        labels = self._labels = (*self._owner, point.scenario, *loads, str(simulated).lower())
        self._of_points.start(labels, _name_observable(self._classes, assignment))
        for each in self._classes if scenario.mix else []:
            self._of_classes.start((*labels, each.name), _name_observable([each], assignment))
        self._offered.labels(*labels).set(float(point.load) / assignment.pods)
        self.observe_time(-math.inf)
        try:
            yield
        finally:
            self.observe_time(math.inf)
            self._offered.labels(*labels).set(0)
            self._in_flight.labels(*labels).set(0)

    def observe_time(self, elapsed_s: float) -> None:
        """Publish the stage and its rate at this time since the warm-up's end, if the load has stages."""
        assert self._scenario and self._assignment, "a time belongs to a point"
        if not (spans := self._scenario.load.stage_spans):
            return
        number, rate = 0, spans[0].start_rate if elapsed_s < 0 else 0
        for index, span in enumerate(spans):
            if span.start_s <= elapsed_s < span.end_s:
                share = (elapsed_s - span.start_s) / (span.end_s - span.start_s)
                number, rate = index + 1, span.start_rate + share * (span.end_rate - span.start_rate)
        self._stage.labels(*self._labels).set(number)
        self._offered.labels(*self._labels).set(rate / self._assignment.pods)

    def observe_replies(self, replies: list[Reply], in_flight: int) -> None:
        assert self._scenario and self._assignment, "replies belong to a point"
        self._in_flight.labels(*self._labels).set(in_flight)
        by_class = defaultdict(list)
        for reply in replies:
            if reply.stage == "measured":
                by_class[reply.class_index].append(reply)
        for index, own in by_class.items():
            observed = _observe_class(own, self._classes[index], self._assignment)
            self._of_points.add(self._labels, observed)
            if self._scenario.mix:
                self._of_classes.add((*self._labels, self._classes[index].name), observed)

    def observe_gpus(self, source: str | None, page: GpuPage | None) -> None:
        """Replace a source's GPU values with those of its latest page, or drop them if it gave none."""
        gpus, simulated = (page.values_by_uuid, str(page.simulated).lower()) if page else ({}, "")
        if page and page.shared:  # a shared card's energy is not the engine's alone
            gpus = {
                uuid: {key: values[key] for key in values.keys() - {"energy_joules"}} for uuid, values in gpus.items()
            }
        sharing = {"shared": float(bool(page and page.shared))}
        self._gpus.by_source[source] = {
            (*self._owner, uuid, simulated): values | sharing for uuid, values in gpus.items()
        }

    def observe_engine(self, values: Values) -> None:
        self._engine.by_source[None] = {(*self._owner, *self._labels[-1:]): values}
        self._replicas.by_source.clear()  # an endpoint may have shrunk to one pod

    def observe_replicas(self, replicas: Sequence[tuple[ReplicaTarget, Values]]) -> None:
        """Replace the values of all replicas with these, and the engine's with their total."""
        labels = (*self._owner, *self._labels[-1:])
        own = [(replica, leave_out_transfers(replica.role, values)) for replica, values in replicas]
        self._engine.by_source[None] = {labels: add_up_replicas([(replica.role, values) for replica, values in own])}
        self._replicas.by_source[None] = {(*labels, replica.name, replica.role): values for replica, values in own}
