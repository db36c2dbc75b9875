"""Splits a point's load among pods, and a pod's among its workers. Together they send what a single process would."""

import hashlib
import itertools
import math
import uuid
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from inferbench_core.measurement.protocol import Assignment
from inferbench_core.schema import microseconds, seconds
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.spec.slo_spec import Slo
from inferbench_loadgen.points import arrivals
from inferbench_loadgen.points.address_dealer import AddressDealer
from inferbench_loadgen.points.early_stop import MissCounter
from inferbench_loadgen.points.requests import RequestEncoder
from inferbench_loadgen.points.worker_pool import WorkerLoad
from inferbench_loadgen.readers.traces import TraceRequests
from inferbench_loadgen.timing.worker_messages import Conversation, WorkerConfig
from inferbench_loadgen.workloads.conversations import Conversations

# Below these, another process would only cost memory.
CLIENTS_PER_WORKER = 64
RATE_PER_WORKER = 32


class Traffic(NamedTuple):
    """The whole load of one point, across all pods."""

    scenario: Scenario
    assignment: Assignment
    conversations: Conversations
    trace: TraceRequests | None
    encoder: RequestEncoder
    seed: int
    run_id: str | None = None

    @property
    def rate(self) -> float:
        """Return the mean requests per second in the measured period of an open loop, or 0 for a closed loop."""
        point, trace = self.assignment.point, self.trace
        if not (trace and point.speed):
            return point.rate or 0
        # A duration may cover only the trace's start, which can be far busier than its mean.
        lap_ns = arrivals.lap_ns(trace.arrival_ns)
        replayed_ns = nanoseconds(self.scenario.load.duration) * point.speed or lap_ns
        laps, rest_ns = divmod(replayed_ns, lap_ns)
        requests = laps * trace.requests + int(trace.firsts[trace.arrival_ns.searchsorted(rest_ns)])
        return requests * 1e9 / replayed_ns * point.speed

    @property
    def peak_rate(self) -> float:
        """Return the rate that the workers and their spare connections must be able to send."""
        return max((stage.rate for stage in self.scenario.load.stages or []), default=self.rate)


def nanoseconds(duration: str | None) -> int:
    return 1000 * microseconds(duration or "0s")


def planned_requests(traffic: Traffic) -> int | None:
    """Return how many requests the point measures, or None if a duration ends it."""
    load = traffic.scenario.load
    if load.duration or load.requests:
        return load.requests
    return traffic.trace.requests if traffic.trace else None


def count_workers(slots: int | None, rate: float, cores: int, at_least: int = 0) -> int:
    """Return how many workers a pod needs for its slots or, if its load has none, for its rate.

    `at_least` is the number that the load generator has grown to. No worker is ever left without a slot.
    """
    needed = min(cores, math.ceil(rate / RATE_PER_WORKER if slots is None else slots / CLIENTS_PER_WORKER))
    return max(needed, at_least if slots is None else min(at_least, slots))


def split_load(traffic: Traffic, base_config: WorkerConfig, cores: int) -> list[WorkerLoad]:
    """Return the load of each of this pod's workers.

    Arrivals and slots are dealt out in turn, first to pods and then to workers. A slot is a client of a closed loop, or
    a place under `maxInFlight`.
    """
    assignment, load = traffic.assignment, traffic.scenario.load
    concurrency = assignment.point.concurrency
    if load.max_in_flight and load.max_in_flight < assignment.pods:  # A pod without a slot must be dealt no arrival.
        assignment = assignment.replace(pods=load.max_in_flight)
        traffic = traffic._replace(assignment=assignment)
    pod_slots = range(assignment.pod, concurrency or load.max_in_flight or 0, assignment.pods)
    pod_rate = traffic.peak_rate / assignment.pods
    slot_count = len(pod_slots) if concurrency or load.max_in_flight else None
    workers = count_workers(slot_count, pod_rate, cores, assignment.min_processes)
    base_config = replace(base_config, mean_turns=traffic.conversations.mean_turns)
    misses = None
    if load.search:
        base_config = _configure_search(traffic, base_config)
        expected = planned_requests(traffic) or traffic.rate * seconds(load.duration or "0s")
        misses = MissCounter(traffic.scenario, assignment, expected)

    def load_of(worker: int) -> WorkerLoad:
        slots, warmup_ns = pod_slots[worker::workers], base_config.warmup_ns
        if concurrency:  # staggered, so that clients do not move in lockstep
            config = replace(base_config, first_due_ns=[warmup_ns * slot // concurrency for slot in slots])
        else:
            config = replace(base_config, max_in_flight=len(slots) or None, rate=pod_rate / workers)
        own_numbers = range(assignment.pod + assignment.pods * worker, 1 << 62, assignment.pods * workers)
        return WorkerLoad(
            config,
            _encode_conversations(traffic, own_numbers, len(config.addresses), is_warmup=True),
            _encode_conversations(traffic, own_numbers, len(config.addresses), is_warmup=False),
            misses,
        )

    return [load_of(worker) for worker in range(workers)]


def _configure_search(traffic: Traffic, config: WorkerConfig) -> WorkerConfig:
    """Add the limits past which a request is overdue, and the point's own length, since it may be a probe."""
    load = traffic.scenario.load
    slos = [traffic.assignment.slo_of(each.name) or Slo() for each in traffic.scenario.classes]
    routes = [
        replace(route, ttft_limit_ns=nanoseconds(slo.ttft), e2e_limit_ns=nanoseconds(slo.e2e))
        for route, slo in zip(config.routes, slos, strict=True)
    ]
    return replace(
        config, routes=routes, duration_ns=nanoseconds(load.duration) or None, warmup_ns=nanoseconds(load.warmup)
    )


def _encode_conversations(
    traffic: Traffic, own_numbers: range, address_count: int, is_warmup: bool
) -> Iterator[Conversation]:
    """Yield the conversations of one worker, for the warm-up or for the measured period.

    The two are numbered separately, so a faster engine still gets the same measured prompts.
    """
    scenario, conversations, point = traffic.scenario, traffic.conversations, traffic.assignment.point
    has_session_header = any(each.request.session_header for each in scenario.classes)
    warmup_ns = nanoseconds(scenario.load.warmup)
    turns_left = math.inf if is_warmup else planned_requests(traffic) or math.inf
    # The workers of an open loop share one round robin. In a closed loop each goes at its own pace, so it has its own.
    owner = own_numbers.start if point.concurrency else "all"
    dealer = AddressDealer(address_count, f"{traffic.seed}/{point.title}/{point.repeat}/addresses/{is_warmup}/{owner}")
    for number, due_ns in enumerate(_arrivals(traffic, is_warmup)):
        if turns_left <= 0 or (is_warmup and due_ns >= warmup_ns):
            return
        index = ~number if is_warmup else number
        all_turns = conversations.turns(index)
        turns = int(min(all_turns, turns_left))
        turns_left -= turns
        # A burst gives each client one conversation, which dealing out each class by itself would not.
        is_burst = point.concurrency and point.concurrency == scenario.load.requests
        place = number if is_burst and not is_warmup else conversations.place_in_deal(number)
        if (place % point.concurrency if point.concurrency else place) in own_numbers:
            yield Conversation(
                index,
                due_ns,
                traffic.encoder.encode(conversations.prompts(index)[:turns], point.speed or 1),
                session_id=_make_session_id(traffic, index) if has_session_header else b"",
                is_cut=turns < all_turns,
                address=dealer.deal(conversations.class_of(number)) if address_count > 1 else 0,
            )
        elif address_count > 1 and not point.concurrency:
            dealer.skip(conversations.class_of(number))


def _make_session_id(traffic: Traffic, index: int) -> bytes:
    """Return a UUID that no other conversation of any point, repeat, retry, attempt or run has."""
    assignment, point = traffic.assignment, traffic.assignment.point
    name = f"{traffic.seed}/{traffic.run_id}/{assignment.run_id}/{point.title}/{point.repeat}/{assignment.attempt}"
    if assignment.retry:
        name += f"/retry {assignment.retry}"
    return str(uuid.UUID(bytes=hashlib.shake_128(f"{name}/{index}".encode()).digest(16), version=4)).encode()


def _arrivals(traffic: Traffic, is_warmup: bool) -> Iterator[int]:
    point, load = traffic.assignment.point, traffic.scenario.load
    if traffic.trace and point.speed:
        return arrivals.of_trace(traffic.trace.arrival_ns, point.speed)
    if not point.rate:
        return itertools.repeat(0)
    turns = traffic.conversations.mean_turns  # the rate counts requests, and an arrival brings a whole conversation
    shape = {"poisson": 1, "constant": None, "gamma": load.burstiness}[load.arrivals or "poisson"]
    seed = f"{traffic.seed}/{point.title}/{point.repeat}/arrivals/{is_warmup}"
    if load.stages and not is_warmup:
        return arrivals.in_stages(load.stage_spans, turns, shape, seed)
    rate = (load.stages[0].rate if load.stages else point.rate) / turns
    span_ns = nanoseconds(load.warmup if is_warmup else load.duration)
    count = rate * span_ns / 1e9 if span_ns else (load.requests or 0) / turns
    return arrivals.at_rate(rate, shape, math.ceil(round(count, 6)), seed)
