"""The live view for Prometheus. Results never come from here: these histograms have buckets, and rows do not."""

import collections
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client import CollectorRegistry, Counter, Gauge
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from inferbench_core.measurement import Point
from inferbench_loadgen import dcgm
from inferbench_loadgen.recorder import gaps_ns
from inferbench_loadgen.wire import Reply

POINT_LABELS = ("benchmark", "scenario", "concurrency", "rate", "speed", "simulated")
GPU_LABELS = ("benchmark", "uuid", "simulated")
BOUNDS_S = [*(round(step * 10.0**power, 6) for power in range(-3, 3) for step in (1, 1.5, 2, 3, 5, 7.5)), np.inf]


class BulkHistogram(Collector):
    """Takes arrays, because a call for each of 50,000 gaps a second would compete with the timing loop."""

    def __init__(self, name: str, description: str, registry: CollectorRegistry) -> None:
        self._name, self._description = name, description
        self._counts: defaultdict[tuple[str, ...], np.ndarray] = defaultdict(lambda: np.zeros(len(BOUNDS_S), int))
        self._sums_s: defaultdict[tuple[str, ...], float] = defaultdict(float)
        registry.register(self)

    def observe(self, labels: tuple[str, ...], values_ns: ArrayLike) -> None:
        values_s = np.asarray(values_ns) / 1e9
        self._counts[labels] += np.bincount(np.searchsorted(BOUNDS_S, values_s), minlength=len(BOUNDS_S))
        self._sums_s[labels] += values_s.sum()

    def collect(self) -> Iterator[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._description, labels=POINT_LABELS)
        for labels, counts in list(self._counts.items()):
            buckets = list(zip(map(floatToGoString, BOUNDS_S), np.cumsum(counts).tolist(), strict=True))
            family.add_metric(labels, buckets, self._sums_s[labels])
        yield family


class Metrics:
    def __init__(self, benchmark: str) -> None:
        self.registry = registry = CollectorRegistry()
        self._benchmark = benchmark

        def counter(name: str, description: str, *more_labels: str) -> Counter:
            return Counter(f"inferbench_{name}", description, (*POINT_LABELS, *more_labels), registry=registry)

        def gauge(name: str, description: str, labels: tuple[str, ...]) -> Gauge:
            return Gauge(f"inferbench_{name}", description, labels, registry=registry)

        self._ttft = BulkHistogram("inferbench_ttft_seconds", "Time to first token.", registry)
        self._tpot = BulkHistogram("inferbench_tpot_seconds", "Time per output token after the first.", registry)
        self._itl = BulkHistogram("inferbench_itl_seconds", "Gaps between output chunks.", registry)
        self._e2e = BulkHistogram("inferbench_e2e_seconds", "End-to-end latency.", registry)
        self._queue = BulkHistogram("inferbench_queue_seconds", "In an open loop, from due until sent.", registry)
        self._requests = counter("requests", "Measured requests that ended: Success, or the failure.", "outcome")
        self._input_tokens = counter("input_tokens", "Input tokens of the successes.")
        self._output_tokens = counter("output_tokens", "Output tokens of the successes.")
        self._in_flight = gauge("requests_in_flight", "Requests in flight, warm-up included.", POINT_LABELS)
        self._gpu_gauges = {
            dcgm.UTILIZATION: (gauge("gpu_utilization_ratio", "Utilisation of an engine's GPU.", GPU_LABELS), 0.01),
            dcgm.MEMORY: (gauge("gpu_memory_used_bytes", "Memory in use on an engine's GPU.", GPU_LABELS), 1 << 20),
            dcgm.POWER: (gauge("gpu_power_watts", "Power drawn by an engine's GPU.", GPU_LABELS), 1),
        }

    def observe_replies(
        self, point: Point, simulated: bool, streamed: bool, replies: list[Reply], in_flight: int
    ) -> None:
        loads = (point.load if kind == point.load_kind else "" for kind in ("concurrency", "rate", "speed"))
        labels = (self._benchmark, point.scenario, *loads, str(simulated).lower())
        self._in_flight.labels(*labels).set(in_flight)
        measured = [reply for reply in replies if reply.stage == "measured"]
        for outcome, count in collections.Counter(reply.error or "Success" for reply in measured).items():
            self._requests.labels(*labels, outcome).inc(count)
        if not (successes := [reply for reply in measured if not reply.error]):
            return
        ttft_ns = np.array([reply.ttft_ns for reply in successes])
        e2e_ns = np.array([reply.end_ns - reply.sent_ns for reply in successes])
        tokens = np.array([reply.output_tokens for reply in successes])
        self._e2e.observe(labels, e2e_ns)
        if streamed:
            self._ttft.observe(labels, ttft_ns)
            self._tpot.observe(labels, (e2e_ns - ttft_ns)[tokens > 1] / (tokens[tokens > 1] - 1))
            self._itl.observe(labels, gaps_ns(successes))
        if not point.concurrency:
            self._queue.observe(labels, [reply.queue_ns for reply in successes])
        self._input_tokens.labels(*labels).inc(sum(reply.input_tokens or 0 for reply in successes))
        self._output_tokens.labels(*labels).inc(int(tokens.sum()))

    def observe_gpus(self, scrape: dcgm.Scrape) -> None:
        for name, (gauge, scale) in self._gpu_gauges.items():
            gauge.clear()
            for uuid, values in scrape.values_by_uuid.items():
                if name in values:
                    gauge.labels(self._benchmark, uuid, str(scrape.simulated).lower()).set(values[name] * scale)
