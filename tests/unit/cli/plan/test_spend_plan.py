"""The likely and the largest spend in a plan. Each expected figure is worked out beside it."""

import json

import pytest
import yaml

from inferbench_cli.plan import estimates
from inferbench_core.planning.points import min_seconds, resolve
from inferbench_core.spec.validation import parse_spec
from support.kube import manifest
from support.specs import trace
from support.stored import inferbench
from support.suites import suite_manifest

STARTUP_S, REPLY_S = 180, 3  # 100 tokens take 30 ms each.


def on_gpu(load, **fields):
    chat = {"name": "chat", "workload": {"synthetic": {"outputTokens": 100}}, "load": load}
    return {"model": {"name": "org/m"}, "gpu": {"model": "H100"}, "scenarios": [chat], "slo": {"ttft": "1s"}} | fields


def resolved(spec):
    return resolve(parse_spec(spec))


def plan(resource, *options):
    done = inferbench("plan", "-", *options, input=json.dumps(resource))
    assert done.exit_code == 0, done.stderr
    return done.stdout if options else "\n".join(" ".join(line.split()) for line in done.stdout.splitlines())


ONE_POINT = {"concurrency": [1], "duration": "177s", "warmup": "0s"}  # With its start-up, it takes 0.1 hours.
SEATS = {"name": "seats", "field": "engine.maxSequences", "values": list(range(1, 17))}


def test_sixteen_searches_count_all_their_points_and_start_ups():
    template = on_gpu({"search": {}})
    assert 16 * min_seconds(resolved(template)) / 3600 == pytest.approx(0.3, abs=0.005)
    # Each cell starts in 180 s, and takes 6 points of 7.5 + 30 + 3 s.
    assert "Likely 1:52:48, 1.88 GPU-hours\nassuming 180 s to start an engine, 6 full points" in plan(
        suite_manifest({"template": template, "matrix": [SEATS]})
    )


@pytest.mark.parametrize(
    ("spec", "points_s"),
    [
        (on_gpu({"concurrency": [1, 2], "duration": "40s"}, repeats=3), 6 * (10 + 40 + REPLY_S)),
        (on_gpu({"rate": [2, 4], "requests": 101}), 50 + 25 + 2 * REPLY_S),
        (on_gpu({"search": {}, "duration": "40s"}, repeats=5), (6 + 3) * (10 + 40 + REPLY_S)),
    ],
)
def test_the_likely_time_counts_repeats_and_one_start_up(spec, points_s):
    likely = estimates.estimate_likely(resolved(spec))
    assert (likely.seconds, likely.unknown) == (pytest.approx(STARTUP_S + points_s), set())


@pytest.mark.parametrize(
    ("scenario", "cause"),
    [
        ({"load": {"concurrency": [1], "requests": 100}}, "the engine's speed"),
        ({"load": {"search": {}, "requests": 100}}, "the engine's speed"),
        ({"workload": trace(), "load": {"speed": [1]}}, "the trace's length"),
    ],
)
def test_a_length_that_the_spec_does_not_decide_is_not_guessed(scenario, cause):
    text = plan(manifest(on_gpu({}, scenarios=[{"name": "chat"} | scenario])))
    assert "Likely more than 0:03:00" in text and f"depends on {cause}; `inferbench run --simulate`" in text


def test_the_largest_is_the_timeout_or_the_budget_with_the_time_to_stop():
    spec = on_gpu(ONE_POINT, timeout="1h", gpu={"model": "H100", "count": 2}, cost={"perGpuHour": 3})
    assert "Largest 1:00:10, 2.01 GPU-hours, 6.02 USD, at the timeout of 1h" in plan(manifest(spec | {"retries": 1}))
    text = plan(manifest(spec | {"budget": {"cost": 0.451}}))  # It pays for 270.6 s, of which 180 are the start-up.
    assert "Largest 0:04:36, 0.15 GPU-hours, 0.46 USD, at the budget" in text
    assert "0.60 USD, if no limit ended it earlier" in text and "likely to pay for 50% of the measuring" in text


def test_a_suites_budget_bounds_it_and_pays_for_its_first_cells():
    spec = {"template": on_gpu(ONE_POINT), "matrix": [SEATS], "budget": {"gpuHours": 0.55}, "parallelism": 4}
    text = plan(suite_manifest(spec))
    assert "Largest 0:33:20, 0.56 GPU-hours, at the budget" in text  # Four cells may each take 5 s to stop.
    assert "Elapsed likely 0:24:00" in text and "pay for 5 of the 16 cells" in text and "Saving" not in text


def test_cells_that_differ_only_in_traffic_could_be_scenarios():
    lengths = {"name": "in", "field": "scenarios.chat.workload.synthetic.inputTokens", "values": [64, 128, 256]}
    text = plan(suite_manifest({"template": on_gpu(ONE_POINT), "matrix": [SEATS | {"values": [8, 16]}, lengths]}))
    assert "6 cells restart an identical engine along in;" in text
    assert "save 4 of their start-ups: 0:12:00, 0.20 GPU-hours" in text


def test_a_tuned_suite_is_described_by_its_space_and_bounded_by_its_dearest_combination():
    gpus = {"name": "gpus", "field": "gpu.count", "values": [1, 2]}
    replicas = {"name": "replicas", "field": "engine.replicas", "values": [1, 4]}
    template = on_gpu(ONE_POINT, timeout="3595s", retries=0)
    spec = {"template": template, "matrix": [SEATS, gpus, replicas], "tune": {"trials": 10}}
    text = plan(suite_manifest(spec))
    assert "Space 64 combinations\nseats 1, 2, 3" in text and "Cell" not in text
    assert "Largest 16:00:00, 100.00 GPU-hours" in text  # 4 hours of the template's 1 GPU, and 12 of 8 GPUs
    kinds = [each["kind"] for each in yaml.safe_load_all(plan(suite_manifest(spec), "--manifests"))]
    assert kinds == ["InferenceBenchmark", "ConfigMap", "Job", "Pod"]


@pytest.mark.parametrize(("gpu_hours", "allowed"), [(1.25, "5 of the 10 trials"), (0.5, "no trial but the template")])
def test_tuning_keeps_back_what_measuring_again_takes(gpu_hours, allowed):
    spec = {"template": on_gpu(ONE_POINT), "matrix": [SEATS], "tune": {"trials": 10}, "budget": {"gpuHours": gpu_hours}}
    assert f"likely to pay for {allowed}" in plan(suite_manifest(spec))  # The reserve is 1.2 * 6 * 0.1 hours.
