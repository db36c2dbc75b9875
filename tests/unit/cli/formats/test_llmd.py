"""`--format llm-d`. Every report here is read by the package of the format's makers, which refuses unknown fields."""

import json
from dataclasses import replace

import pytest
from llmd_benchmark_report import yaml_str_to_benchmark_report

from inferbench_cli.formats import llmd, vllm
from inferbench_cli.report.setups import make_setups
from inferbench_cli.report.tables.table import describe_flags
from inferbench_core.measurement.records import Imported
from inferbench_core.measurement.samples import EngineSample, Telemetry
from inferbench_core.status.benchmark_status import Failure
from support import pipeline, production
from support.replicated import H100, routed_entry, split_entry
from support.reports import MARKUP, entry, point, study
from support.specs import scenario, simulated
from support.stored import SPEC, inferbench, store, store_suite
from support.suites import suite, variants


def read(text):
    return [yaml_str_to_benchmark_report(line).dump() for line in text.splitlines()]


def export(*entries):
    return read(llmd.render(study(*entries)))


def stack_of(report):
    return {each["metadata"]["label"]: each["standardized"] for each in report["scenario"]["stack"]}


def load_of(report):
    return report["scenario"]["load"]["standardized"]


def aggregate_of(report):
    return report["results"]["request_performance"]["aggregate"]


def test_each_point_has_a_report_with_the_statistics_of_its_requests(tmp_path):
    store(tmp_path, SPEC | {"scenarios": [scenario(concurrency=[1, 2], requests=4)], "repeats": 2})
    text = inferbench("report", tmp_path, "--format", "llm-d").stdout
    first, second = read(text)
    assert (load_of(first)["concurrency"], load_of(second)["concurrency"]) == (1, 2)
    assert first["run"]["uid"] != second["run"]["uid"] and first["run"]["eid"] == second["run"]["eid"]
    assert text == inferbench("report", tmp_path, "--format", "llm-d").stdout
    assert first["run"]["time"]["duration"] == "PT6.96S"
    requests, latency, throughput = aggregate_of(first).values()
    assert (requests["total"], requests["failures"]) == (8, 0)
    assert (requests["input_length"]["p50"], requests["output_length"]["mean"]) == (10, 5)
    # The TTFTs are 100, 200, 300 and 400 ms, twice.
    expected = {"units": "ms", "mean": 250, "stddev": 111.803, "min": 100, "p25": 175, "p75": 325, "max": 400}
    assert {name: latency["time_to_first_token"][name] for name in expected} == expected
    assert {name: each["p50"] for name, each in latency.items()} == {
        "time_to_first_token": 250,
        "normalized_time_per_output_token": 66,
        "time_per_output_token": 20,
        "inter_token_latency": 20,
        "request_latency": 330,
    }
    assert throughput["output_token_rate"]["mean"] == pytest.approx(20 / 3.48)


def test_replicas_behind_a_router_each_have_their_own_figures():
    (report,) = export(routed_entry(environment={"gpu_product": "NVIDIA-H100", "engine_version": "0.36.0"}))
    assert stack_of(report) == {
        "engine": {
            "kind": "inference_engine",
            "tool": "vllm",
            "tool_version": "0.36.0",
            "role": "replica",
            "replicas": 2,
            "model": {"name": "test-model"},
            "accelerator": {
                "model": "NVIDIA-H100",
                "count": 4,
                "parallelism": {"tp": 4, "dp": 1, "dp_local": 1, "workers": 1, "ep": 1, "pp": 1},
            },
        },
        "router": {"kind": "generic", "tool": "vllm-router", "tool_version": "", "policy": "cache_aware"},
    }
    names = ("waiting_requests", "kv_cache_usage", "cache_hit_rate", "gpu_utilization", "power_consumption")
    assert {
        (each["component_label"], each["replica_id"]): [each["aggregate"][name]["mean"] for name in names]
        for each in report["results"]["observability"]["components"]
    } == {("engine", "engine-0"): [1, 0.1, 0.25, 20, 400], ("engine", "engine-1"): [2, 0.2, 0.5, 40, 800]}


def test_prefill_and_decode_are_components_with_their_own_cards():
    (report,) = export(split_entry(environment={"gpu_product": "NVIDIA-H100"}))
    assert {
        label: (each["role"], each["replicas"], each["accelerator"]["count"], each["accelerator"]["model"])
        for label, each in stack_of(report).items()
        if label != "router"
    } == {"prefill": ("prefill", 2, 1, "L4"), "decode": ("decode", 1, 4, "NVIDIA-H100")}
    observed = report["results"]["observability"]["components"]
    assert sorted(each["component_label"] for each in observed) == ["decode", "prefill", "prefill"]


@pytest.mark.parametrize(
    ("engine", "sizes"),
    [
        ({"nodes": 2, "parallelism": {"pipeline": 2}}, {"tp": 4, "pp": 2, "workers": 2}),
        (
            {"nodes": 2, "parallelism": {"data": 4, "expert": True}},
            {"tp": 2, "dp": 4, "dp_local": 2, "workers": 2, "ep": 8},
        ),
        ({"args": ["--tensor-parallel-size=2", "-pp", "2"]}, {"tp": 2, "pp": 2}),
        ({"type": "llama-cpp"}, {"tp": 0}),
    ],
)
def test_the_parallelism_is_what_the_engine_was_given(engine, sizes):
    (report,) = export(entry("a", point(), engine=engine, gpu=H100))
    found = stack_of(report)["engine"]["accelerator"]["parallelism"]
    assert {name: size for name, size in found.items() if size != 1} == sizes


def test_an_endpoint_gets_no_invented_engine_and_a_lone_engine_has_its_gauges():
    samples = [
        EngineSample(at_us=at_s * 10**6, values={"queue_depth": depth}) for at_s, depth in ((-1, 50), (1, 2), (2, 4))
    ]
    (report,) = export(entry("a", point().replace(telemetry=Telemetry(engine=samples))))
    assert stack_of(report) == {
        "endpoint": {"kind": "generic", "tool": "", "tool_version": "", "model": {"name": "test-model"}}
    }
    (observed,) = report["results"]["observability"]["components"]
    assert {name: each["mean"] for name, each in observed["aggregate"].items()} == {"waiting_requests": 3}


@pytest.mark.parametrize(
    ("workload", "source", "length"),
    [
        (
            {"synthetic": {"inputTokens": "10..20"}},
            "random",
            {"distribution": "uniform", "value": 15, "min": 10, "max": 20},
        ),
        (
            {"synthetic": {"inputTokens": "normal(50,5)"}},
            "random",
            {"distribution": "gaussian", "value": 50, "std_dev": 5},
        ),
        ({"synthetic": {"turns": 2}}, "random", {"distribution": "other", "value": 10}),
        ({"dataset": {"url": "a.jsonl", "format": "jsonl"}}, "sampled", {"distribution": "other", "value": 10}),
        ({"trace": {"url": "a.jsonl", "format": "mooncake"}}, "unknown", {"distribution": "other", "value": 10}),
    ],
)
def test_lengths_are_the_specs_or_else_the_measured_mean(workload, source, length):
    scenarios = [{"name": "chat", "workload": workload, "load": {"concurrency": [1]}}]
    (report,) = export(entry("a", point(), scenarios=scenarios))
    assert (load_of(report)["source"], load_of(report)["input_seq_len"]) == (source, length)


def test_a_load_whose_lengths_are_unknown_is_left_out():
    scenarios = [
        {"name": "chat", "workload": {"dataset": {"url": "a", "format": "jsonl"}}, "load": {"concurrency": [1]}}
    ]
    (report,) = export(entry("a", point(0, more=[pipeline.failure()] * 3), scenarios=scenarios))
    assert "load" not in report["scenario"] and "invalid" in report["run"]["keywords"]
    assert (aggregate_of(report)["requests"], aggregate_of(report)["latency"]) == ({"total": 3, "failures": 3}, {})


def test_each_stage_of_a_mix_has_a_report():
    reports = export(production.mixed_entry(spike_ttft_ms=900))
    assert [(load_of(each)["stage"], load_of(each)["rate_qps"]) for each in reports] == [(0, 5), (1, 20), (2, 5)]
    assert [aggregate_of(each)["requests"]["total"] for each in reports] == [50, 100, 200]
    assert [aggregate_of(each)["latency"]["time_to_first_token"]["min"] for each in reports] == [100, 900, 100]
    assert [each["run"]["time"]["start"][-3:] for each in reports] == ["00Z", "10Z", "15Z"]
    assert len({each["run"]["uid"] for each in reports}) == 3


def test_embeddings_have_nothing_about_output():
    (report,) = export(production.embeddings_entry())
    assert {name: set(section) for name, section in aggregate_of(report).items()} == {
        "requests": {"total", "failures", "input_length"},
        "latency": {"request_latency"},
        "throughput": {"input_token_rate", "total_token_rate", "request_rate"},
    }
    assert "output_seq_len" not in load_of(report)


def test_an_imported_result_names_its_own_tool_and_no_server():
    (report,) = export(entry("a", point().replace(imported=Imported(tool="vllm bench serve", has_send_times=True))))
    assert (load_of(report)["tool"], load_of(report)["source"]) == ("vllm bench serve", "unknown")
    assert "llm.example" not in str(report)


def test_lost_measurements_leave_the_statistics_of_the_status():
    (report,) = export(replace(routed_entry(), measurements=lambda: iter(())))
    assert set(aggregate_of(report)["latency"]["request_latency"]) == {
        "units",
        "mean",
        "p50",
        "p90",
        "p95",
        "p99",
        "max",
    }


def test_what_is_simulated_invalid_or_failed_says_so(tmp_path):
    store(tmp_path, simulated(scenario(concurrency=[1], requests=4), gpu=H100), clock_step_ns=10**9)
    (report,) = read(inferbench("report", tmp_path, "--format", "llm-d").stdout)
    engine = stack_of(report)["engine"]
    assert (engine["tool"], engine["accelerator"]["model"]) == ("inferbench-simulator", "H100 (simulated)")
    assert {"simulated", "invalid", "warning:ClockStepped"} <= set(report["run"]["keywords"])
    assert report["run"]["description"].startswith("SIMULATED") and "INVALID: " in report["run"]["description"]
    (crashed,) = export(entry("a", point(), failure=Failure(reason="EngineCrashed", message=MARKUP)))
    assert "run-failed" in crashed["run"]["keywords"] and MARKUP in crashed["run"]["description"]


def test_an_itl_from_a_share_of_the_requests_says_so():
    made = point()
    sampled = entry("a", made.replace(totals=made.totals.replace(timed_gaps=30, untimed_gaps=370)))
    assert ["itl-sampled" in each["run"]["keywords"] for each in export(sampled, entry("b", made))] == [True, False]
    assert json.loads(vllm.render(study(sampled)))["itl_share"] == 0.075
    (setup,) = make_setups(study(sampled))
    assert "ITL from 7%" in describe_flags(setup.points[0], is_mixed=False)


def test_a_benchmark_with_no_point_is_named(tmp_path):
    store(tmp_path / "failed", failure=Failure(reason="OutOfMemory", message="It did not fit."))
    done = inferbench("report", tmp_path / "failed", "--format", "llm-d")
    assert (done.exit_code, "no measured point" in done.stderr) == (2, True)
    store_suite(tmp_path / "half", suite(variants("side", one={}, two={}), template=SPEC), finished=1)
    done = inferbench("report", tmp_path / "half", "--format", "llm-d")
    assert "side=one" in read(done.stdout)[0]["run"]["keywords"]
    assert "Left out for lack of a measured point: test-two" in done.stderr


def test_a_key_in_the_spec_is_not_exported(tmp_path):
    store(
        tmp_path,
        simulated(scenario(concurrency=[1], requests=4), gpu=H100)
        | {"engine": {"args": ["--hf-token", "hunter2hunter2"]}},
    )
    text = inferbench("report", tmp_path, "--format", "llm-d").stdout
    assert "--hf-token" in text and "hunter2" not in text
