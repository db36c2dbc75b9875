import asyncio
import copy
from types import SimpleNamespace

import httpx
import kopf
import pytest
from prometheus_client.parser import text_string_to_metric_families

from inferbench_operator.runtime import handlers, work_queue
from inferbench_operator.runtime.kube import ApiError
from inferbench_operator.runtime.metrics import Metrics, serving
from inferbench_operator.runtime.scrape_page import DESCRIPTIONS
from inferbench_operator.timeouts import Timeouts
from support.system import ROOT, free_port

LATENCY = {"mean": 20, "p50": 10, "p90": 30, "p95": 40, "p99": 50, "max": 60}
BARE_RESULT = {
    "scenario": "chat",
    "rate": 2.5,
    "repeats": 1,
    "seconds": 10,
    "peakConcurrency": 4,
    "requests": {"succeeded": 20, "failed": 3, "errors": {"Timeout": 3}},
    "tokens": {"input": 200, "output": 400},
    "throughput": {
        "requestsPerSecond": 2,
        "inputTokensPerSecond": 20,
        "outputTokensPerSecond": 40,
        "totalTokensPerSecond": 60,
    },
}
REPLICA = {
    "name": "engine-0",
    "role": "decode",
    "share": 0.6,
    "engine": {"peakQueueDepth": 3, "prefixCacheHitRate": 0.2},
    "gpu": {"source": "dcgm", "utilizationPercent": 80},
}
FULL_RESULT = BARE_RESULT | {
    "throughput": BARE_RESULT["throughput"] | {"outputTokensPerSecondPerGpu": 5},
    "engine": {"kvTransferredBytes": 1024},
    "replicas": [REPLICA],
    **{f"{name}Ms": LATENCY for name in ("ttft", "tpot", "itl", "e2e", "queue")},
    "goodput": {"requestsPerSecond": 1, "outputTokensPerSecond": 20, "attainment": 0.4, "sloMet": False},
    "gpu": {"source": "dcgm", "meanPowerWatts": 100, "energyJoules": 1000, "joulesPerOutputToken": 2.5},
    "cost": {
        "currency": "EUR",
        "perHour": 1.44,
        "perMillionOutputTokens": 10,
        "perMillionGoodOutputTokens": 20,
        "tokensPerSecondPerHourlyPrice": 27.8,
    },
}
PART = {
    name: value for name, value in FULL_RESULT.items() if name in ("requests", "tokens", "goodput") or "Ms" in name
} | {
    "throughput": BARE_RESULT["throughput"] | {"inputsPerSecond": 8},
    "prefixCache": {"hitRate": 0.5, "idealHitRate": 0.7},
}
SESSIONS = {"sessions": {"count": 2, "durationMs": LATENCY}}
MIXED_RESULT = (
    FULL_RESULT
    | PART
    | SESSIONS
    | {
        "scenario": "mixed",
        "classes": [PART | SESSIONS | {"name": "rag"}],
        "stages": [PART | {"rate": 4, "seconds": 10}],
        "recoverySeconds": 12,
        "gpu": {"source": "dcgm", "joulesPerInputToken": 0.1},
        "cost": {"currency": "EUR", "perHour": 1.44, "perMillionInputTokens": 20},
    }
)
RUN = {"id": "r1", "specHash": "h", "attempt": 1, "startedAt": "2026-01-01T00:00:00Z"}
MISSED = {
    "type": "SLOMet",
    "status": "False",
    "reason": "Missed",
    "message": "",
    "lastTransitionTime": RUN["startedAt"],
}
OWNER = {"namespace": "team", "benchmark": "test"}
POINT = OWNER | {"run": "r1", "scenario": "chat", "load_kind": "rate", "load": "2.5", "simulated": "false"}
MIXED = POINT | {"scenario": "mixed"}


def resource(*results, uid="u1", **status):
    base = {"observedGeneration": 1, "phase": "Running", "progress": "1/2", "run": RUN, "results": list(results)}
    return {
        "metadata": {"namespace": "team", "name": "test", "uid": uid, "generation": 1},
        "spec": {"model": {"name": "org/model"}},
        "status": copy.deepcopy(base | status),
    }


SPEND = {"gpuSeconds": 10, "startupSeconds": 4, "measuringSeconds": 6, "cost": 0.5, "currency": "EUR"}


def suite(uid="s1", **budget):
    return {
        "kind": "InferenceBenchmarkSuite",
        "metadata": {"namespace": "team", "name": "test", "uid": uid},
        "spec": {"budget": budget},
        "status": {"simulated": True, "run": {"startedAt": RUN["startedAt"], "spend": SPEND}},
    }


def everything():
    return resource(
        FULL_RESULT,
        MIXED_RESULT,
        phase="Failed",
        run=RUN | {"finishedAt": "2026-01-01T00:01:00Z", "energyJoules": 1500, "spend": SPEND},
        failure={"reason": "OutOfMemory", "message": "free text"},
        conditions=[MISSED],
        environment={"gpuProduct": "NVIDIA-A30"},
    )


def fed(*resources, max_scrape_mib=10):
    metrics = Metrics(max_scrape_mib)
    for each in resources:
        metrics.benchmarks.update(kopf.Body(each))
    return metrics


def scrape(metrics):
    return b"".join(metrics.render())


def series(metrics, name):
    lines = [line for line in scrape(metrics).decode().split("\n") if line.startswith(f"inferbench_{name}")]
    found = [sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples]
    return [(sample.labels, sample.value) for sample in found if sample.name == f"inferbench_{name}"]


def names(metrics):
    families = text_string_to_metric_families(b"".join(metrics.benchmarks.render()).decode())
    return {family.name.removeprefix("inferbench_") for family in families}


@pytest.mark.parametrize(
    ("name", "labels", "value"),
    [
        ("result_requests", POINT | {"outcome": "Success"}, 20),
        ("result_requests", POINT | {"outcome": "Timeout"}, 3),
        ("result_input_tokens", POINT, 200),
        ("result_output_tokens", POINT, 400),
        ("result_output_tokens_per_second", POINT, 40),
        ("result_output_tokens_per_second_per_gpu", POINT, 5),
        ("result_replica_request_share_ratio", POINT | {"replica": "engine-0", "role": "decode"}, 0.6),
        ("result_replica_gpu_utilization_ratio", POINT | {"replica": "engine-0", "role": "decode"}, 0.8),
        ("result_good_requests_per_second", POINT, 1),
        ("result_slo_attainment_ratio", POINT, 0.4),
        ("result_ttft_seconds", POINT | {"statistic": "p99"}, 0.05),
        ("result_e2e_seconds", POINT | {"statistic": "mean"}, 0.02),
        ("result_gpu_power_watts", POINT, 100),
        ("result_gpu_energy_joules", POINT, 1000),
        ("result_gpu_energy_per_output_token_joules", POINT, 2.5),
        ("result_cost_per_million_output_tokens", POINT | {"currency": "EUR"}, 10),
        ("result_cost_per_million_good_output_tokens", POINT | {"currency": "EUR"}, 20),
        ("result_inputs_per_second", MIXED, 8),
        ("result_recovery_seconds", MIXED, 12),
        ("result_session_seconds", MIXED | {"statistic": "p99"}, 0.05),
        ("result_class_ttft_seconds", MIXED | {"class": "rag", "statistic": "p99"}, 0.05),
        ("result_stage_requests", MIXED | {"stage": "1", "outcome": "Timeout"}, 3),
        ("result_stage_rate", MIXED | {"stage": "1"}, 4),
        ("benchmark_phase", OWNER | {"phase": "Failed"}, 1),
        ("benchmark_phase", OWNER | {"phase": "Running"}, 0),
        ("benchmark_condition", OWNER | {"condition": "SLOMet", "status": "False", "reason": "Missed"}, 1),
        ("benchmark_failure_info", OWNER | {"reason": "OutOfMemory"}, 1),
        ("benchmark_measurements_done", OWNER | {"run": "r1"}, 1),
        ("benchmark_measurements_planned", OWNER | {"run": "r1"}, 2),
        ("benchmark_run_finish_timestamp_seconds", OWNER | {"run": "r1"}, 1767225660),
        ("benchmark_run_energy_joules", OWNER | {"run": "r1", "simulated": "false"}, 1500),
        ("benchmark_spend_gpu_seconds", OWNER | {"run": "r1", "simulated": "false", "part": "startup"}, 4),
        ("benchmark_spend_cost", OWNER | {"run": "r1", "simulated": "false", "currency": "EUR"}, 0.5),
    ],
)
def test_a_figure_of_the_status_is_a_series(name, labels, value):
    assert (labels, value) in series(fed(everything()), name)


def test_a_suite_has_its_spend_and_budget_beside_a_benchmark_of_the_same_name():
    metrics, owner = fed(everything(), suite(gpuHours=2)), {"namespace": "team", "suite": "test"}
    assert series(metrics, "suite_budget_gpu_seconds") == [(owner, 7200)]
    assert (owner | {"simulated": "true", "part": "measuring"}, 6) in series(metrics, "suite_spend_gpu_seconds")
    assert "benchmark_phase" in names(metrics) and "suite_budget_cost" not in names(metrics)
    assert (metrics.benchmarks.uids(), metrics.benchmarks.uids("InferenceBenchmarkSuite")) == ({"u1"}, {"s1"})


def test_every_metric_is_served_and_documented():
    served = names(fed(resource(*[FULL_RESULT] * 100), max_scrape_mib=1))
    for budget in ({"gpuHours": 1}, {"cost": 1}):
        benchmark = everything()
        benchmark["spec"]["budget"] = budget
        served |= names(fed(benchmark, suite(**budget)))
    assert served == set(DESCRIPTIONS)
    page = (ROOT / "docs/how-to/monitoring.md").read_text()
    # The page gives one rule for the metrics of classes and stages, which repeat those of points.
    of_points = [name.replace("_class_", "_").replace("_stage_", "_") for name in DESCRIPTIONS]
    assert [
        own
        for own, name in zip(DESCRIPTIONS, of_points, strict=True)
        if f"`{name}`" not in page and f"`{own}`" not in page
    ] == []


@pytest.mark.parametrize(
    ("part", "engine"), [({}, "vllm"), ({"engine": {"type": "tgi"}}, "tgi"), ({"endpoint": {}}, "endpoint")]
)
def test_info_says_what_is_measured(part, engine):
    benchmark = everything()
    benchmark["spec"] |= part
    labels = {"model": "org/model", "engine": engine, "gpu": "NVIDIA-A30", "run": "r1", "simulated": "false"}
    assert series(fed(benchmark), "benchmark_info") == [(OWNER | labels, 1)]


def test_an_edited_spec_is_not_credited_with_the_old_run():
    assert "benchmark_info" not in names(fed(resource(observedGeneration=0)))


def test_an_absent_figure_has_no_series():
    withheld = BARE_RESULT | {"gpu": {"source": "dcgm", "meanPowerWatts": 100}}
    served = names(fed(resource(withheld)))
    assert "result_gpu_power_watts" in served
    assert not [name for name in served for word in ("energy", "cost", "good", "ttft", "finish") if word in name]


def test_a_stand_in_exporter_makes_only_the_gpu_figures_simulated():
    result = FULL_RESULT | {"gpu": FULL_RESULT["gpu"] | {"simulated": True}}
    metrics = fed(resource(result, run=RUN | {"energyJoules": 1}))
    expected = {"result_gpu_energy_joules": "true", "benchmark_run_energy_joules": "true", "result_requests": "false"}
    assert {name: series(metrics, name)[0][0]["simulated"] for name in expected} == expected


def test_only_a_scenarios_best_point_has_series_for_its_replicas():
    busier = FULL_RESULT | {"rate": 5, "throughput": BARE_RESULT["throughput"] | {"outputTokensPerSecond": 80}}
    found = series(fed(resource(FULL_RESULT, busier, FULL_RESULT | {"rate": 9})), "result_replica_peak_queue_depth")
    assert [(labels["load"], value) for labels, value in found] == [("5", 3)]


def test_a_new_run_replaces_the_old_one():
    assert not series(fed(everything(), resource(run=RUN | {"id": "r2"})), "result_requests")


@pytest.mark.parametrize("broken", [{"phase": "Dreaming"}, {"results": [{}]}, {"progress": "some"}])
def test_an_unreadable_status_loses_only_its_own_series(broken):
    other = resource(BARE_RESULT, uid="u2")
    other["metadata"]["name"] = "other"
    metrics = fed(everything(), other, resource(**broken))
    assert {labels["benchmark"] for labels, _ in series(metrics, "benchmark_phase")} == {"other"}


def test_a_benchmark_made_again_survives_the_late_events_of_the_deleted_one():
    metrics = fed(everything(), resource(uid="u2", progress="0/2"), everything())
    assert [value for _, value in series(metrics, "benchmark_measurements_done")] == [0]
    metrics.benchmarks.forget("u1")
    assert [value for _, value in series(metrics, "benchmark_measurements_done")] == [0]
    metrics.benchmarks.forget("u2")
    assert all(name.startswith("operator_") for name in names(metrics))


def test_a_label_may_hold_any_text():
    benchmark, model = everything(), 'a "b"\\n\n\\ é}'
    benchmark["spec"]["model"]["name"] = model
    assert series(fed(benchmark), "benchmark_info")[0][0]["model"] == model


def finished(number, points=9, **status):
    """Return a benchmark that ended at this second. The names are not in the order of the times."""
    run = RUN | {"finishedAt": f"2026-01-01T01:{number // 60:02}:{number % 60:02}Z"}
    results = [FULL_RESULT | {"rate": rate + 1} for rate in range(points)]
    made = resource(*results, uid=f"u{number}", **{"phase": "Succeeded", "run": run} | status)
    made["metadata"]["name"] = str(number)
    return made


def numbers_with(metrics, name):
    return {int(labels["benchmark"]) for labels, _ in series(metrics, name)}


def count_omitted(metrics):
    return {labels["part"]: value for labels, value in series(metrics, "operator_omitted_resources")}


def test_a_full_page_has_every_status_and_the_whole_results_of_the_running_and_the_newest():
    metrics = fed(finished(0, phase="Running", run=RUN), *map(finished, range(1, 40)), max_scrape_mib=1)
    kept = numbers_with(metrics, "result_requests")
    assert 0.8 * 2**20 < len(scrape(metrics)) < 2**20
    assert kept == {0, *range(41 - len(kept), 40)} and 5 < len(kept) < 40
    assert len(series(metrics, "result_ttft_seconds")) == len(kept) * 9 * len(LATENCY)
    assert numbers_with(metrics, "benchmark_info") == set(range(40))
    assert numbers_with(metrics, "benchmark_results_omitted") == set(range(40)) - kept
    assert count_omitted(metrics) == {"alerts": 0, "status": 0, "results": 40 - len(kept)}
    assert series(metrics, "operator_scrape_limit_bytes") == [({}, 2**20)]
    assert count_omitted(fed(*map(finished, range(40))))["results"] == 0


def test_old_results_do_not_return_while_a_benchmark_runs_again_but_do_once_there_is_room():
    metrics = fed(*map(finished, range(40)), max_scrape_mib=1)
    omitted = numbers_with(metrics, "benchmark_results_omitted")
    for points in (0, 5, 9):
        metrics.benchmarks.update(finished(39, points, phase="Running", run=RUN | {"id": "r2"}))
        assert numbers_with(metrics, "benchmark_results_omitted") == omitted
    for number in range(5, 40):
        metrics.benchmarks.forget(f"u{number}")
    assert numbers_with(metrics, "result_requests") == set(range(5))


def test_results_too_large_for_the_page_displace_no_others():
    metrics = fed(finished(1), finished(2, points=100), max_scrape_mib=1)
    assert numbers_with(metrics, "result_requests") == {1}
    labels = {"namespace": "team", "benchmark": "2", "run": "r1", "reason": "TooLarge"}
    assert series(metrics, "benchmark_results_omitted") == [(labels, 1)]


def test_too_many_statuses_cost_no_alert_and_leave_room_for_new_results():
    failed = finished(0, phase="Failed", failure={"reason": "OutOfMemory", "message": ""}, conditions=[MISSED])
    stuck = finished(1, phase="Pending", run=RUN)
    metrics = fed(failed, stuck, *(finished(number, points=1) for number in range(2, 900)), max_scrape_mib=1)
    assert len(scrape(metrics)) < 2**20
    assert numbers_with(metrics, "benchmark_failure_info") == numbers_with(metrics, "benchmark_condition") == {0}
    with_status = numbers_with(metrics, "benchmark_measurements_done")
    assert with_status == {1, *range(901 - len(with_status), 900)}
    assert count_omitted(metrics)["status"] == 900 - len(with_status) > 0
    assert {1, 899} <= numbers_with(metrics, "result_requests")


def test_the_page_keeps_its_limit_even_if_the_alerts_alone_are_too_many():
    conditions = [MISSED | {"reason": "x" * 20_000}]
    metrics = fed(*(finished(number, 1, conditions=conditions) for number in range(100)), max_scrape_mib=1)
    assert len(scrape(metrics)) < 2**20 and count_omitted(metrics)["alerts"] > 0
    assert 99 in numbers_with(metrics, "benchmark_condition")


async def test_the_sweep_finds_a_deletion_that_the_watch_missed():
    metrics, done = fed(resource(uid="gone"), resource(uid="kept")), asyncio.Event()
    answers = [OSError("down"), [resource(uid="kept")]]

    async def find(*_, **__):
        if not answers:
            done.set()
            await asyncio.Future()
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        metrics.benchmarks.update(resource(uid="new"))
        return answer

    sweeping = asyncio.create_task(handlers.sweep(SimpleNamespace(find=find), metrics.benchmarks, interval_s=0))
    await asyncio.wait_for(done.wait(), 10)
    sweeping.cancel()
    assert metrics.benchmarks.uids() == {"kept", "new"}


async def test_passes_are_counted_by_outcome():
    metrics, errors, done = Metrics(), [ApiError(409, "changed"), OSError("down")], asyncio.Event()

    async def reconcile(*_):
        if errors:
            raise errors.pop()
        done.set()

    work_queue.WorkQueue(lambda: reconcile, metrics, Timeouts(max_backoff_s=0)).wake("team", "test")
    assert series(metrics, "operator_active_loops") == [({}, 1)]
    await asyncio.wait_for(done.wait(), 10)
    counts = {labels["outcome"]: value for labels, value in series(metrics, "operator_reconciles_total")}
    assert counts == {"success": 1, "conflict": 1, "error": 1}
    assert series(metrics, "operator_reconcile_duration_seconds_count") == [({}, 3)]
    assert series(metrics, "operator_active_loops") == [({}, 0)]


async def test_the_page_is_served():
    port = free_port()
    async with serving(fed(everything()), port, "127.0.0.1"), httpx.AsyncClient(trust_env=False) as http:
        response = await http.get(f"http://127.0.0.1:{port}/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert "inferbench_result_output_tokens{" in response.text
