import pytest
from prometheus_client import generate_latest

from inferbench_core.measurement import Point
from inferbench_loadgen.dcgm import ENERGY, MAX_STORED_REFRESHES, MEMORY, POWER, UTILIZATION, read_page, telemetry
from inferbench_loadgen.metrics import Metrics
from support.pipeline import at, failure, measurement, reply, result_of

OWN = 'namespace="team",pod="engine"'


def page(values, uuid="GPU-0", owner=OWN):
    return "".join(
        f'{name}{{gpu="0",UUID="{uuid}",modelName="NVIDIA A30",{owner}}} {value}\n' for name, value in values.items()
    )


def gpu_figures(pages_by_second, window_s=10):
    scrapes = [read_page(text, "team", "engine", at(second * 1000)) for second, text in pages_by_second.items()]
    sampled = measurement([reply()]).replace(telemetry=telemetry(scrapes, at(0), at(window_s * 1000)))
    return result_of(sampled, gpu={})


def test_only_the_engines_own_gpus_count_and_their_power_adds_up():
    def node(energy):
        return (
            page({UTILIZATION: 80, MEMORY: 20_000, POWER: 150, ENERGY: energy})
            + page({UTILIZATION: 60, MEMORY: 10_000, POWER: 100}, "GPU-1", 'pod_namespace="team",pod_name="engine"')
            + page({POWER: 999}, "GPU-2", 'namespace="other",pod="engine"')
            + page({POWER: 999}, "GPU-3", 'namespace="team",pod="engine-2"')
        )

    gpu = gpu_figures({1: node(3e9), 2: node(4e9), 3: node(5e9)}).gpu
    assert (gpu.utilization_percent, gpu.mean_memory_mib, gpu.peak_memory_mib, gpu.mean_power_watts) == (
        70,
        15_000,
        20_000,
        250,
    )
    assert not gpu.simulated


def test_values_from_the_warm_up_or_after_the_window_do_not_count():
    watts = {-2: 50, -1: 60, 1: 60, 2: 60, 3: 300, 4: 300, 5: 200, 11: 70}
    assert gpu_figures({second: page({POWER: value}) for second, value in watts.items()}).gpu.mean_power_watts == 250


@pytest.mark.parametrize("blank", [2147483632, 140737488355328.0, 9223372036854775792, "NaN"])
def test_a_blank_or_missing_value_is_absent_not_zero(blank):
    gpu = gpu_figures({second: page({UTILIZATION: second, POWER: blank}) for second in (1, 2)}).gpu
    assert (gpu.utilization_percent, gpu.mean_power_watts, gpu.peak_memory_mib) == (2, None, None)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (page({POWER: 60}), "DCGM_EXPORTER_INTERVAL"),
        (page({POWER: 60}, owner='Hostname="a"'), "DCGM_EXPORTER_KUBERNETES"),
    ],
)
def test_figures_that_cannot_be_vouched_for_are_withheld_with_the_remedy(text, remedy):
    found = gpu_figures({1: text, 5: text})
    assert (found.gpu, found.warnings[0].reason) == (None, "NoGpuTelemetry")
    assert remedy in found.warnings[0].message


def test_a_stand_in_exporter_marks_its_figures():
    assert gpu_figures({s: page({POWER: s}, owner=OWN + ',simulated="true"') for s in (1, 2)}).gpu.simulated


def test_a_long_window_is_thinned_and_keeps_its_peak():
    scrapes = [read_page(page({MEMORY: 900 if s == 2 else 5, ENERGY: s}), "team", "engine", at(s)) for s in range(1300)]
    samples = telemetry(scrapes, at(0), at(2000)).samples
    assert len(samples) <= MAX_STORED_REFRESHES
    assert max(sample.memory_mib for sample in samples) == 900


def test_metrics_count_the_measured_requests():
    metrics = Metrics("first")
    replies = [reply(), reply(after_ms=[400]), reply(stage="warm-up"), failure()]
    metrics.observe_replies(Point(scenario="chat", concurrency=8, repeat=1), True, True, replies, in_flight=8)
    metrics.observe_gpus(read_page(page({UTILIZATION: 50}), "team", "engine", 0))

    def value(name, **labels):
        point = {
            "benchmark": "first",
            "scenario": "chat",
            "concurrency": "8",
            "rate": "",
            "speed": "",
            "simulated": "true",
        }
        return metrics.registry.get_sample_value(f"inferbench_{name}", point | labels)

    assert (value("requests_total", outcome="Success"), value("requests_total", outcome="Http500")) == (2, 1)
    assert (value("input_tokens_total"), value("output_tokens_total"), value("requests_in_flight")) == (20, 6, 8)
    assert (value("ttft_seconds_bucket", le="0.1"), value("ttft_seconds_count"), value("ttft_seconds_sum")) == (
        1,
        2,
        0.5,
    )
    assert (value("itl_seconds_bucket", le="0.02"), value("itl_seconds_count"), value("tpot_seconds_count")) == (
        4,
        4,
        1,
    )
    assert b'gpu_utilization_ratio{benchmark="first",simulated="false",uuid="GPU-0"} 0.5' in generate_latest(
        metrics.registry
    )
