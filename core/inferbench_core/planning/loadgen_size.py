"""Works out from a resolved spec how much CPU and memory the load generator is likely to need.

The engine's speed is not known before the run, so this is an estimate. `runs.growth` corrects one that is too low.
"""

import math
from typing import NamedTuple

from inferbench_core.spec import lengths
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario

# These are about 1.6 times what `make bench` measures on a fast core, which is what a slow core takes. They count all
# of the load generator's processes.
CPU_US_PER_TOKEN = 6
CPU_US_PER_UNGATHERED_TOKEN = 16  # A reply that may end at any token is read chunk by chunk.
CPU_US_PER_REQUEST = 600
BUSY_SHARE = 0.5  # Load comes in bursts, so a core that is busier than this on average reads some chunks late.

ASSUMED_TOKENS_PER_SECOND = 50  # of one stream
ASSUMED_POOLING_S = 0.05  # the time of one request for embeddings or rerank
ASSUMED_INPUT_TOKENS, ASSUMED_OUTPUT_TOKENS = 1024, 256  # for a file, whose rows decide the lengths

MAIN_PROCESS_MIB, WORKER_MIB = 384, 64
STREAM_BYTES, BYTES_PER_INPUT_TOKEN = 32 << 10, 16  # A prompt is held several times on its way to the socket.


class PodSize(NamedTuple):
    """The requests of one load generator pod."""

    millicores: int
    memory_mib: int


SMALLEST_POD = PodSize(500, 512)
# One process builds all of a pod's requests and records its replies, so beyond this another pod helps more.
LARGEST_POD = PodSize(4000, 3072)


class Demand(NamedTuple):
    """What the highest load of a scenario asks of the load generator's pods together."""

    cores: float = 0
    tokens_per_second: float = 0
    requests_per_second: float = 0
    streams_mib: float = 0
    assumption: str | None = None
    """This says what was assumed of the engine's speed, if the rates depend on that."""


def size_pod(spec: Spec) -> PodSize:
    """Return what each of the `loadgen.replicas` pods should request. A `podTemplate` is not looked at."""
    demands, pods = list_demands(spec), spec.loadgen.replicas
    cores = max(each.cores for each in demands) / pods
    millicores = min(max(100 * math.ceil(round(cores * 10, 6)), SMALLEST_POD.millicores), LARGEST_POD.millicores)
    needed_mib = MAIN_PROCESS_MIB + WORKER_MIB * math.ceil(millicores / 1000)
    needed_mib += math.ceil(max(each.streams_mib for each in demands) / pods)
    return PodSize(millicores, min(128 * math.ceil(needed_mib / 128), LARGEST_POD.memory_mib))


def list_demands(spec: Spec) -> list[Demand]:
    return list(map(_estimate_demand, spec.scenarios))


def _estimate_demand(scenario: Scenario) -> Demand:
    """Estimate a scenario's highest load. A trace that is replayed at a speed has none that the spec could tell."""
    load = scenario.load
    if load.has_speed:
        return Demand()
    shares = list(zip(scenario.shares, scenario.classes, strict=True))
    reply_s = sum(share * _assume_reply_seconds(each) for share, each in shares)
    if load.has_rate:
        wanted_streams = (load.search.max if load.search else load.highest_rate) * reply_s
    else:
        wanted_streams = load.search.max if load.search else max(load.concurrency or [1])
    streams = min(wanted_streams, load.max_in_flight or math.inf, load.requests or math.inf)
    rate = streams / reply_s
    streamed_tokens = sum(share * _assume_output_tokens(each) for share, each in shares if each.request.stream)
    input_tokens = sum(share * _assume_input_tokens(each) for share, each in shares)
    request_us = sum(share * _estimate_request_us(each) for share, each in shares)
    return Demand(
        cores=rate * request_us / 1e6 / BUSY_SHARE,
        tokens_per_second=rate * streamed_tokens,
        requests_per_second=rate,
        streams_mib=streams * (STREAM_BYTES + BYTES_PER_INPUT_TOKEN * input_tokens) / 2**20,
        assumption=None if load.has_rate and streams == wanted_streams else _describe_assumed_speed(scenario),
    )


def _estimate_request_us(each: Scenario) -> int:
    """Return the CPU time of one request of a class, with its reply."""
    token_us = CPU_US_PER_TOKEN if each.request.ignore_eos else CPU_US_PER_UNGATHERED_TOKEN
    return CPU_US_PER_REQUEST + (token_us * _assume_output_tokens(each) if each.request.stream else 0)


def _describe_assumed_speed(scenario: Scenario) -> str:
    if all(each.is_pooling for each in scenario.classes):
        return f"that a request takes {1000 * ASSUMED_POOLING_S:g} ms"
    return f"that each reply gets {ASSUMED_TOKENS_PER_SECOND} tokens a second"


def _assume_reply_seconds(each: Scenario) -> float:
    return ASSUMED_POOLING_S if each.is_pooling else _assume_output_tokens(each) / ASSUMED_TOKENS_PER_SECOND


def _assume_output_tokens(each: Scenario) -> int:
    source = each.workload.synthetic or each.workload.dataset
    return lengths.parse((source and source.output_tokens) or ASSUMED_OUTPUT_TOKENS).at(0.5)


def _assume_input_tokens(each: Scenario) -> int:
    if not (synthetic := each.workload.synthetic):
        return ASSUMED_INPUT_TOKENS
    return lengths.parse(synthetic.input_tokens).at(0.5) * synthetic.turns * (synthetic.batch_size or 1)
