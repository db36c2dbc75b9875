"""What the operator stores of a point: any length fits, nothing forged is kept, and it is scored once."""

import asyncio
import gzip
import json
import threading
from dataclasses import replace

import httpx
import pytest

from inferbench_core.measurement.encoding import (
    MAX_STORED_BYTES,
    MIN_ROW_BYTES,
    encode,
    estimate_memory_bytes,
    fit_rows,
)
from inferbench_core.measurement.merging import merge
from inferbench_core.measurement.protocol import RunPlan
from inferbench_core.measurement.rows import OPTIONAL_COLUMNS, Rows
from inferbench_core.measurement.tallies import add_tally
from inferbench_core.planning.points import resolve
from inferbench_core.runs import verdict
from inferbench_core.scoring import point_results
from inferbench_core.spec.slo_spec import Slo
from inferbench_core.spec.validation import parse_spec
from inferbench_operator.benchmark import memory_limits
from inferbench_operator.benchmark.commit import commit_point
from inferbench_operator.benchmark.decide import decide
from inferbench_operator.benchmark.loadgen_client import LoadgenClient
from inferbench_operator.benchmark.snapshot import Commit
from inferbench_storage import config_maps
from support.long_points import DAY_S, busy_point, sampled_gpus
from support.pipeline import measurement, reply, result_of
from support.snapshots import FIRST, IDENTITY, NEW, after, healthy, loadgen
from support.specs import scenario, simulated
from support.world import is_at_rest, operate, until_one_point_is_kept


class Store:
    """An API server on which the attempt's pods keep running."""

    def __init__(self, seen):
        self.pods, self.created = {pod["metadata"].get("name"): pod for pod in seen.attempt_pods}, []

    async def get(self, kind, namespace, name):
        return self.pods[name]

    async def create(self, config_map):
        self.created.append(config_map)


async def commit(parts, **changes):
    pod = loadgen()
    seen = healthy(loadgen_pods=[pod | {"metadata": pod["metadata"] | {"name": "loadgen"}}] * len(parts), **changes)
    seen, store = replace(seen, **after(hours=25)), Store(seen)

    def serve(request):
        return httpx.Response(200, stream=httpx.ByteStream(encode(parts[request.url.port - 1])))

    async with httpx.AsyncClient(transport=httpx.MockTransport(serve)) as http:
        clients = [LoadgenClient(http, f"http://127.0.0.1:{number + 1}", "") for number in range(len(parts))]
        await commit_point(store, clients, seen, Commit(FIRST, 1), [])
    (config_map,) = store.created
    assert len(config_map["binaryData"][config_maps.MEASUREMENT_KEY]) <= MAX_STORED_BYTES * 4 / 3
    return config_maps.read_measurement(config_map, memory_limits.max_run_bytes(seen, 1))


@pytest.fixture(scope="module")
def day_of_gpus():
    return sampled_gpus(DAY_S, gpus=8, every_s=6)


@pytest.mark.parametrize(("pods", "stored_row_bytes"), [(1, 0), (3, config_maps.RUN_ROW_BYTES - 16_000)])
async def test_a_day_commits_with_exact_totals_energy_and_verdict(day_of_gpus, pods, stored_row_bytes):
    (telemetry, joules), slo = day_of_gpus, {"ttft": "248ms", "attainment": 0.99}
    parts = [add_tally(busy_point(seed=pod), Slo(**slo)) for pod in range(pods)]
    parts[0] = parts[0].replace(telemetry=telemetry)
    assert len(encode(parts[0])) > MAX_STORED_BYTES

    stored = await commit(parts, stored_row_bytes=stored_row_bytes)
    whole, kept = (result_of(each, slo=slo) for each in (merge(parts), stored.measurement))
    assert (kept.estimated, stored.row_bytes <= config_maps.RUN_ROW_BYTES - stored_row_bytes) == (pods > 1, True)
    assert (kept.requests, kept.tokens, kept.itl_ms, kept.gpu) == (
        whole.requests,
        whole.tokens,
        whole.itl_ms,
        whole.gpu,
    )
    assert (kept.goodput.attainment, kept.goodput.slo_met) == (whole.goodput.attainment, whole.goodput.slo_met)
    for rate in ("requests_per_second", "output_tokens_per_second", "peak_output_tokens_per_second"):
        assert getattr(kept.throughput, rate) == getattr(whole.throughput, rate)
    assert sum(stored.measurement.totals.tokens_by_second) == pytest.approx(whole.tokens.output, 1e-5)
    assert (kept.gpu.energy_joules, kept.gpu.energy_from) == (pytest.approx(joules, 1e-4), "counter")
    assert kept.gpu.utilization_percent == pytest.approx(60, 0.01)


@pytest.mark.parametrize(("gpus", "has_counter"), [(8, False), (256, True)])
async def test_a_day_of_power_readings_or_of_many_gpus_gives_the_energy_within_its_error(gpus, has_counter):
    telemetry, joules = sampled_gpus(DAY_S, gpus, every_s=15 if gpus == 8 else 600, has_counter=has_counter)
    stored = await commit([measurement([reply()], DAY_S * 1000).replace(telemetry=telemetry)])
    gpu = result_of(stored.measurement).gpu
    assert gpu.mean_power_watts * DAY_S == pytest.approx(joules, 0.03)
    assert gpu.energy_joules == pytest.approx(joules, 0.03) or not (has_counter or gpu.energy_joules)


def test_a_run_of_many_points_keeps_fewer_samples_of_each_and_the_same_energy():
    spec = parse_spec(simulated(scenario(concurrency=list(range(1, 33)), duration="5m"), repeats=16))
    seen = healthy(
        spec=spec,
        status=decide(replace(NEW, spec=spec)).status,
        plan=RunPlan(benchmark="", spec=resolve(spec), token=""),
    )
    allowed = decide(seen).actions[-1].assignment.max_gpu_samples
    telemetry, joules = sampled_gpus(300, gpus=8, max_samples=allowed)
    assert 32 * 16 * len(telemetry.samples) <= 1.25 * config_maps.RUN_GPU_SAMPLES
    gpu = result_of(measurement([reply()], 300_000).replace(telemetry=telemetry)).gpu
    assert (gpu.energy_joules, gpu.utilization_percent) == (pytest.approx(joules, 1e-4), pytest.approx(60, 0.03))


def test_the_widest_real_row_is_within_the_memory_allowed_for_one():
    row = dict.fromkeys(Rows.model_fields, 999_999) | dict.fromkeys(OPTIONAL_COLUMNS, 9999)
    row |= {"sent_us": DAY_S * 10**6, "wrong": False, "error": "ConnectFailed"}
    wide = measurement([]).replace(rows=Rows(**{name: [value] * 1000 for name, value in row.items()}))
    added_bytes = estimate_memory_bytes(encode(wide)) - estimate_memory_bytes(encode(measurement([])))
    assert added_bytes <= 1000 * memory_limits.BYTES_PER_ROW


def test_rows_that_pack_into_nothing_still_use_up_the_budget():
    assert len(fit_rows(measurement([reply()] * 5000), 6000).rows) <= 6000 // MIN_ROW_BYTES


def forged(change):
    data = json.loads(gzip.decompress(encode(measurement([reply()], concurrency=2))))
    change(data)
    return gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 1)


FORGERIES = {
    "rows": lambda data: data.update(rows={name: column * 350_000 for name, column in data["rows"].items()}),
    "samples": lambda data: data["telemetry"].update(samples=[{"atUs": 0, "uuid": ""}] * 200_000),
    "seconds": lambda data: data["totals"].update(tokensBySecond=[0] * 3_000_000),
    "lists": lambda data: data.update(engineVersion=[[]] * 200_000),
    "nonsense": lambda data: data.pop("totals"),
}


@pytest.mark.parametrize("forgery", [*FORGERIES, "large"])
async def test_what_cannot_be_stored_ends_the_run_at_once_and_the_earlier_point_stays(world, forgery):
    stored = await until_one_point_is_kept(world)
    packed = forged(FORGERIES[forgery]) if forgery in FORGERIES else bytes(3 * MAX_STORED_BYTES)
    world.measure = lambda point: packed
    await operate(world, passes=7)
    status = world.resource["status"]
    assert (status["failure"]["reason"], status["run"]["attempt"], len(status["results"])) == ("StoreRefused", 1, 1)
    assert is_at_rest(world) and world.all("ConfigMap") == stored


async def test_a_forged_config_map_is_not_unpacked_beyond_the_plan(world):
    first = next(each for each in await until_one_point_is_kept(world) if "binaryData" in each)
    first["binaryData"] = config_maps.measurement_config_map(IDENTITY, 1, forged(FORGERIES["rows"]))["binaryData"]
    world.check = lambda status: None
    await operate(world, passes=3)
    failure = world.resource["status"]["failure"]
    assert (failure["reason"], "its plan allows" in failure["message"]) == ("StoreUnreadable", True)


@pytest.fixture
def scorings(monkeypatch):
    """The number of measurements and the thread of each call that scored any."""
    calls, score_status = [], verdict.score_status

    def counted(status, spec, measurements, cache):
        if measurements:
            calls.append((len(measurements), threading.current_thread()))
        return score_status(status, spec, measurements, cache)

    monkeypatch.setattr(verdict, "score_status", counted)
    return calls


async def test_a_run_reads_its_plan_once_and_scores_each_point_once(world, monkeypatch):
    scored, plans, score_point, read_plan = [], [], point_results._score_point, config_maps.read_plan

    def note_point(spec, repeats, *more):
        scored.append(repeats[0].point.concurrency)
        return score_point(spec, repeats, *more)

    monkeypatch.setattr(point_results, "_score_point", note_point)
    monkeypatch.setattr(config_maps, "read_plan", lambda config_map: plans.append(1) or read_plan(config_map))
    await operate(world, passes=60)
    assert world.status.phase == "Succeeded"
    assert (scored, len(plans)) == ([1, 2], 2)  # The stand-in for the load generator reads the plan too.


async def test_a_busy_run_is_scored_once_for_each_change(world, scorings):
    await until_one_point_is_kept(world)
    world.is_measuring_slowly = True
    await operate(world, passes=5)
    assert len(scorings) == 1
    world.edit(slo={"ttft": "1ms"})
    await operate(world, passes=5)
    assert (len(scorings), world.resource["status"]["results"][0]["goodput"]["sloMet"]) == (2, False)


async def test_a_finished_run_is_not_scored_again_while_it_looks_for_its_baseline(world, scorings):
    world.edit(baseline={"from": "ibench/absent"})
    for _ in range(3):
        await operate(world, passes=20)
    assert [count for count, _ in scorings] == [1, 2]


async def test_no_scoring_runs_on_the_event_loop(world, scorings, monkeypatch):
    monkeypatch.setattr(asyncio, "to_thread", asyncio.threads.to_thread)
    await operate(world, passes=20)
    assert scorings and threading.current_thread() not in [thread for _, thread in scorings]
