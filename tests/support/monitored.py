"""An hour of benchmarks, as the metrics pages of the operator and the load generators show it.

Made-up replies go through the real recorder and scorer for the statuses, and through the real metrics for the pages.
"""

import functools
from dataclasses import dataclass, field
from datetime import UTC, datetime

from prometheus_client import generate_latest

from inferbench_core.measurement.protocol import Assignment, ReplicaTarget
from inferbench_core.measurement.records import Point
from inferbench_core.scoring.point_results import score
from inferbench_core.spec.slo_spec import Slo
from inferbench_core.status.benchmark_status import Environment
from inferbench_core.status.results import PrefixCache, Sessions
from inferbench_loadgen import live_metrics as loadgen
from inferbench_loadgen.telemetry.metrics_pages import read_gpus
from inferbench_operator.runtime import metrics as operator
from support import pipeline, production, replicated, sampling
from support.pipeline import failure, reply
from support.specs import scenario

START_S = int(datetime(2026, 1, 1, tzinfo=UTC).timestamp())
END_S = START_S + 3600
# The chart's defaults.
OPERATOR_INTERVAL_S = 30
LOADGEN_INTERVAL_S = 5
OPERATOR_RESTART_MINUTE = 25

SLO = {"ttft": "200ms"}
PRICE = {"perHour": 1.2}
SWEEP = (("chat", "concurrency", (1, 4, 16, 64)),)


@functools.cache
def measure(name, kind, load, slowness, has_gpu, simulated):
    """A measurement whose figures differ from those at any other load or slowness."""
    ttft_ms, gap_ms = slowness * (40 + 3 * load), slowness * (10 + load / 4)
    replies = [
        reply(100 * index, [ttft_ms + 5 * index + gap_ms * token * (1 + index / 99) for token in range(5)], tokens=9)
        for index in range(round(10 + (load + 20) / slowness))
    ]
    page_at = sampling.drawing(100 * slowness + load) if has_gpu else None
    measured = sampling.sampled(page_at, replies=[*replies, failure()], name=name, **{kind: load})
    return measured.replace(simulated=simulated)


@dataclass(frozen=True)
class State:
    """What a benchmark's resource holds from one minute until its next state."""

    minute: float
    run: str
    loads: tuple = SWEEP
    slowness: float = 1
    slo: dict | None = field(default_factory=SLO.copy)
    cost: dict | None = field(default_factory=PRICE.copy)
    gpu: str | None = "NVIDIA-A30"
    simulated: bool = False
    engine: str = "vllm"
    is_mixed: bool = False
    is_split: bool = False
    is_omitted: bool = False  # its results are repeated until a scrape has no room for them

    @functools.cached_property
    def results(self):
        """The results as the status has them."""
        if self.is_split:
            (point,) = replicated.split_entry().status.results
            return [point.replace(scenario="split", simulated=True).model_dump(mode="json", exclude_none=True)]
        if self.is_mixed:
            (point,) = production.mixed_entry(spike_ttft_ms=900, slow_until_s=19).status.results
            sessions = Sessions(count=2, duration_ms=point.e2e_ms)
            point = point.replace(sessions=sessions, prefix_cache=PrefixCache(hit_rate=0.5, ideal_hit_rate=0.7))
            return [point.model_dump(mode="json", exclude_none=True)]
        scenarios = [scenario(name, **{kind: list(loads)}) for name, kind, loads in self.loads]
        spec = pipeline.spec(slo=self.slo, cost=self.cost, scenarios=scenarios or [scenario()])
        measurements = [
            measure(name, kind, load, self.slowness, bool(self.gpu), self.simulated)
            for name, kind, loads in self.loads
            for load in loads
        ]
        return [each.model_dump(mode="json", exclude_none=True) for each in score(spec, measurements, Environment())]


TWO_SCENARIOS = (*SWEEP, ("open", "rate", (0.5, 2.5, 10)))
BENCHMARKS = {
    ("team-a", "vllm-0.31"): [State(1, "a1", TWO_SCENARIOS)],
    # Unless the dot above is escaped, it also selects this name.
    ("team-a", "vllm-0x31"): [
        State(2, "b1", (("chat", "concurrency", (2, 4, 128)),), 1.3, cost={"perHour": 2, "currency": "EUR"})
    ],
    ("team-a", "bare"): [State(3, "c1", (("chat", "rate", (3,)), ("open", "rate", (1, 10))), 1.7, None, None, None)],
    ("team-b", "vllm-0.31"): [State(4, "d1", slowness=0.7, simulated=True, engine="simulator")],
    ("team-b", "deleted"): [State(5, "e1", slowness=2), State(30, run="")],
    ("team-b", "large"): [State(5, "f1", slowness=3), State(20, "f1", slowness=3, is_omitted=True)],
    ("team-d", "mixed"): [State(6, "m1", is_mixed=True)],
    ("team-d", "split"): [State(7, "s1", is_split=True)],
    # The runs' ids are not in the order of their starts.
    ("team-c", "nightly"): [
        # The GPU is unknown until the engine is scheduled, and the results come point by point.
        State(1, "n9", (), gpu=None),
        State(2, "n9", (("chat", "concurrency", (1, 4)),)),
        State(3, "n9"),
        # This run fails before it measures anything.
        State(10, "n3", (), gpu=None, engine="sglang"),
        # This one is scored again, with a lower price in another currency, and an SLO that fewer points meet.
        State(14, "n7", slowness=1.2),
        State(17, "n7", slowness=1.2, slo={"ttft": "100ms"}, cost={"perHour": 0.5, "currency": "EUR"}),
        # This one is scored again, to lower figures, just as the operator restarts.
        State(22, "n1", (("chat", "concurrency", (4, 8, 128)),), 0.9, gpu="NVIDIA-L4"),
        State(25, "n1", (("chat", "concurrency", (4, 8, 128)),), 0.9, {"ttft": "150ms"}, {"perHour": 1}, "NVIDIA-L4"),
        # This one is of an endpoint, which turns out to be the simulator. The next run replaces it within a minute.
        State(31.5, "n8", (), gpu=None, engine="endpoint"),
        State(32, "n8", TWO_SCENARIOS, 0.5, gpu=None, simulated=True, engine="endpoint"),
        # This one moves to another kind of GPU in its second attempt.
        State(32.5, "n2", (), gpu="NVIDIA-L4"),
        State(36, "n2", TWO_SCENARIOS, 1.4),
        # The current run loses its SLO and its price.
        State(45, "n5", TWO_SCENARIOS, 1.1),
        State(59.5, "n5", TWO_SCENARIOS, 1.1, slo=None, cost=None),
    ],
}


def states_until(benchmark, at_s):
    return [state for state in BENCHMARKS[benchmark] if START_S + 60 * state.minute <= at_s]


def started_at(benchmark, run):
    minute = min(state.minute for state in BENCHMARKS[benchmark] if state.run == run)
    return datetime.fromtimestamp(START_S + 60 * minute, UTC)


def make_resource(benchmark, state):
    namespace, name = benchmark
    run = {"id": state.run, "specHash": "h", "attempt": 1, "startedAt": started_at(benchmark, state.run).isoformat()}
    run["spend"] = {"gpuSeconds": 90, "startupSeconds": 60, "measuringSeconds": 30}
    server = {"endpoint": {}} if state.engine == "endpoint" else {"engine": {"type": state.engine}}
    environment = {"gpuProduct": state.gpu, "simulated": state.simulated}
    results = state.results * 30 if state.is_omitted else state.results
    return {
        "metadata": {"namespace": namespace, "name": name, "uid": f"{namespace}/{name}", "generation": 1},
        "spec": {"model": {"name": "org/model"}, "budget": {"gpuHours": 1}, **server},
        "status": {"observedGeneration": 1, "run": run, "results": results, "environment": environment},
    }


SUITE = {
    "kind": "InferenceBenchmarkSuite",
    "metadata": {"namespace": "team-b", "name": "tune", "uid": "tune"},
    "spec": {"budget": {"gpuHours": 4}},
    "status": {"simulated": True, "run": {"spend": {"gpuSeconds": 500, "startupSeconds": 200, "otherSeconds": 300}}},
}


def scrape_operator():
    rendered_states, page = None, ""
    for at_s in range(START_S, END_S + 1, OPERATOR_INTERVAL_S):
        states = {benchmark: past[-1] for benchmark in BENCHMARKS if (past := states_until(benchmark, at_s))}
        if states != rendered_states:
            metrics = operator.Metrics(max_scrape_mib=1)
            for benchmark, state in states.items():
                if state.run:
                    metrics.benchmarks.update(make_resource(benchmark, state))
            metrics.benchmarks.update(SUITE)
            rendered_states, page = states, b"".join(metrics.render()).decode()
        yield at_s, "operator-1" if at_s < START_S + 60 * OPERATOR_RESTART_MINUTE else "operator-2", page


POINT_S = 150
PODS = 2
LIVE_START_S = END_S - 600
IN_FLIGHT_PER_POD = 3


@dataclass(frozen=True)
class LivePoint:
    """A point with steady traffic: in each scrape interval, each pod ends the same requests."""

    point: Point
    requests_per_interval: int
    slo: dict | None = None
    watts_per_gpu: int = 150
    failures_per_interval: int = 0
    burst_of_failures: int = 0  # on one pod, 30 s before the point ends

    def replies(self, interval, pod):
        sent_ms, queue_ns = 1000 * LOADGEN_INTERVAL_S * interval, 4_000_000 if self.point.rate else 0
        # Three in four meet the SLO. Their chunks of two tokens each are 25 ms apart.
        ttfts_ms = [400 if index % 4 == 3 else 120 for index in range(self.requests_per_interval)]
        replies = [
            reply(sent_ms, [ttft_ms + 25 * chunk for chunk in range(8)], tokens=16, queue_ns=queue_ns)
            for ttft_ms in ttfts_ms
        ]
        replies += [failure(sent_ms, error="Timeout") for _ in range(self.failures_per_interval)]
        if pod == 0 and interval == (POINT_S - 30) // LOADGEN_INTERVAL_S:
            replies += [failure(sent_ms) for _ in range(self.burst_of_failures)]
        return replies

    @functools.cached_property
    def result(self):
        """What the status says of the same replies."""
        intervals = range(POINT_S // LOADGEN_INTERVAL_S)
        replies = [each for interval in intervals for pod in range(PODS) for each in self.replies(interval, pod)]
        load = {"concurrency": self.point.concurrency, "rate": self.point.rate}
        measured = pipeline.measurement(replies, 1000 * POINT_S, **load)
        return pipeline.result_of(measured, slo=self.slo).model_dump(mode="json", exclude_none=True)


CLOSED = LivePoint(Point(scenario="chat", concurrency=6, repeat=1), 8, SLO, failures_per_interval=2)
OPEN = LivePoint(Point(scenario="open", rate=4.8, repeat=1), 12, SLO, watts_per_gpu=200)
WITHOUT_SLO = LivePoint(Point(scenario="batch", concurrency=32, repeat=1), 4, watts_per_gpu=250)
BURST = LivePoint(Point(scenario="chat", concurrency=6, repeat=1), 8, SLO, burst_of_failures=192)


@dataclass(frozen=True)
class LiveRun:
    points: tuple
    gpus: int = 0
    gpu_labels: str = sampling.OWN
    has_engine_metrics: bool = False
    has_replicas: bool = False
    simulated: bool = False


LIVE_REPLICAS = [("engine-0", "decode", 3), ("engine-1", "decode", 1), ("prefill-0", "prefill", 4)]  # and requests/s
LIVE_RUNS = {
    ("team-a", "full"): LiveRun((CLOSED, OPEN, WITHOUT_SLO), gpus=2, has_engine_metrics=True),
    ("team-b", "full"): LiveRun((OPEN,), gpus=1, has_engine_metrics=True, simulated=True),
    ("team-a", "bare"): LiveRun((WITHOUT_SLO,)),
    ("team-d", "split"): LiveRun((CLOSED,), has_replicas=True, simulated=True),
    ("team-a", "burst"): LiveRun((BURST,)),
    ("team-a", "partition"): LiveRun((CLOSED,), gpus=1, gpu_labels=f'{sampling.OWN},GPU_I_ID="1"'),
    ("team-a", "stand-in-gpu"): LiveRun((CLOSED,), gpus=1, gpu_labels=f'{sampling.OWN},simulated="true"'),
}


def observe_telemetry(metrics, run, watts, elapsed_s):
    pages = []
    for gpu in range(run.gpus):
        readings = {
            sampling.POWER: watts + gpu,
            sampling.UTILIZATION: 80 + gpu,
            sampling.MEMORY: 20480,
            sampling.CELSIUS: 60 + gpu,
            sampling.EVENTS: 0x20 if gpu == 1 else 0x1,  # slowed by heat, or idle
        }
        pages.append(sampling.page(readings, f"GPU-{gpu}", run.gpu_labels))
    if pages:
        metrics.observe_gpus(None, read_gpus("".join(pages), sampling.EXPORTER))
    if run.has_engine_metrics:
        gauges = {"running": 5, "queue_depth": 2, "kv_usage": 0.4}
        growth_per_s = {"preemptions": 0.2, "prefix_hits": 30, "prefix_queries": 120}
        metrics.observe_engine(gauges | {name: rate * elapsed_s for name, rate in growth_per_s.items()})
    if run.has_replicas:
        metrics.observe_replicas(
            [
                (ReplicaTarget(name=name, role=role), read_replica(number, requests_per_s, elapsed_s))
                for number, (name, role, requests_per_s) in enumerate(LIVE_REPLICAS, 1)
            ]
        )


def read_replica(number, requests_per_s, elapsed_s):
    growth_per_s = {
        "requests": requests_per_s,
        "output_tokens": 10 * number,
        "prefix_hits": number,
        "prefix_queries": 5,
    }
    gauges = {"running": 2 * number, "queue_depth": number, "kv_usage": number / 10}
    return gauges | {name: rate * elapsed_s for name, rate in growth_per_s.items()}


def scrape_loadgen(benchmark, pod):
    (namespace, name), run = benchmark, LIVE_RUNS[benchmark]
    metrics, at_s = loadgen.LiveMetrics(name, namespace), LIVE_START_S
    for live in run.points:
        assignment = Assignment(point=live.point, slo=Slo(**live.slo) if live.slo else None, pod=pod, pods=PODS)
        with metrics.point(assignment, run.simulated):
            for interval in range(POINT_S // LOADGEN_INTERVAL_S):
                at_s += LOADGEN_INTERVAL_S
                metrics.observe_replies(live.replies(interval, pod), IN_FLIGHT_PER_POD)
                if pod == 0:
                    observe_telemetry(metrics, run, live.watts_per_gpu, at_s - LIVE_START_S)
                yield at_s, f"{namespace}-{name}-{pod}", generate_latest(metrics.registry).decode()


def scrape_mix():
    """Yield the pages of a mix's spike, in which each interval ends 80 slow chats and 20 requests for embeddings."""
    planned, metrics = production.mixed_spec(), loadgen.LiveMetrics("mixed", "team-d")
    (mix,) = planned.scenarios
    slos = {each.name: planned.slo_of(each) for each in mix.classes}
    replies = list(production.mixed_replies(spike_ttft_ms=900))[50:150]
    with metrics.point(Assignment(point=Point(scenario="mixed", rate=6, repeat=1), class_slos=slos), False, mix):
        metrics.observe_time(12)
        for at_s in range(LIVE_START_S, LIVE_START_S + POINT_S + 1, LOADGEN_INTERVAL_S):
            metrics.observe_replies(replies, IN_FLIGHT_PER_POD)
            yield at_s, "team-d-mixed-0", generate_latest(metrics.registry).decode()


def scrape_everything():
    yield from scrape_operator()
    yield from scrape_mix()
    for benchmark in LIVE_RUNS:
        for pod in range(PODS):
            yield from scrape_loadgen(benchmark, pod)
