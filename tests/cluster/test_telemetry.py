"""GPU figures in a cluster: from the stand-in exporter, and from NVML inside the engine's container."""

import base64

import pytest

from inferbench_core.measurement.encoding import decode
from inferbench_operator.manifests.pod_parts import RESTRICTED
from support.specs import MODEL, MODEST_LOADGEN, scenario, simulated
from support.system import stand_in_nvml

STEADY = scenario(output_tokens=32, concurrency=[8], duration="15s", warmup="2s")
IDLE_A30_WATTS = 0.15 * 165


def sampled_gpus(namespace, name):
    (stored,) = namespace.children("configmaps", "measurement", name)
    return {
        each.uuid for each in decode(base64.b64decode(stored["binaryData"]["measurement.json.gz"])).telemetry.samples
    }


def test_two_benchmarks_on_one_node_each_get_their_own_gpus(namespace, stand_in_exporter):
    # The exporter looks for load on port 8000, so the first engine's card draws exactly its idle power.
    command = ["python", "-m", "inferbench_simulator", "engine", "--model=test-model", "--host=0.0.0.0", "--port=9000"]
    container = {"name": "engine", "securityContext": RESTRICTED}
    engine = {"type": "custom", "image": "localhost/inferbench:dev", "command": command, "port": 9000}
    engine["podTemplate"] = {"spec": {"containers": [container]}}
    known = simulated(STEADY, gpu={"model": "A30"}) | {"engine": engine, "model": MODEL | {"source": "/no/hub"}}
    namespace.apply(known, "known")
    namespace.apply(simulated(STEADY, gpu={"model": "A30", "count": 2}, cost={"perGpuHour": 1}), "busy")
    known, busy = namespace.finished("known"), namespace.finished("busy")

    gpu = known["results"][0]["gpu"]
    assert (gpu["energyJoules"], gpu["energyFrom"]) == (pytest.approx(15 * IDLE_A30_WATTS, 0.03), "counter")
    assert (gpu["source"], gpu["simulated"], gpu["utilizationPercent"]) == ("dcgm", True, 0)
    environment, (result,) = busy["environment"], busy["results"]
    assert (environment["node"], environment["gpuProduct"], environment["gpuCount"]) == ("gpu-a30", "NVIDIA-A30", 2)
    assert 0.69 * 24576 < result["gpu"]["meanMemoryMiB"] <= result["gpu"]["peakMemoryMiB"] < 0.9 * 24576
    assert 2 * 2 * IDLE_A30_WATTS < result["gpu"]["meanPowerWatts"] <= 2 * 165
    assert (result["cost"]["perHour"], busy["run"]["energyJoules"] > result["gpu"]["energyJoules"]) == (2, True)
    ours, theirs = sampled_gpus(namespace, "known"), sampled_gpus(namespace, "busy")
    assert (len(ours), len(theirs), ours & theirs) == (1, 2, set())


@pytest.mark.slow
def test_an_endpoints_pods_are_found_by_their_labels(namespace, stand_in_exporter):
    idle = scenario(rate=[0.001], duration="1h", warmup="0s")
    namespace.apply(simulated(idle, gpu={"model": "A30", "count": 3}), "server")
    namespace.until(lambda status: status["phase"] == "Running", "server")
    selector = {"inferbench.dev/benchmark": "server", "inferbench.dev/role": "engine"}
    endpoint = {"url": f"http://{namespace.pod('engine', 'server')['status']['podIP']}:8000", "podSelector": selector}
    spec = {"model": MODEL, "endpoint": endpoint, "cost": {"perGpuHour": 1}} | MODEST_LOADGEN
    namespace.apply(spec | {"scenarios": [scenario(concurrency=[2], duration="5s")]})

    status = namespace.finished()
    assert (status["environment"]["gpuCount"], status["results"][0]["cost"]["perHour"]) == (3, 3)
    assert status["environment"]["serverPods"] == 1
    assert (len(sampled_gpus(namespace, "test")), status["results"][0]["engine"]["preemptions"]) == (3, 0)


def with_nvml(namespace, folder, *scenarios):
    namespace.kubectl("create", "configmap", "driver", f"--from-file={stand_in_nvml(folder)}")
    container = {"name": "engine", "volumeMounts": [{"name": "driver", "mountPath": "/driver"}]}
    template = {"spec": {"volumes": [{"name": "driver", "configMap": {"name": "driver"}}], "containers": [container]}}
    engine = {"type": "simulator", "env": [{"name": "LD_LIBRARY_PATH", "value": "/driver"}], "podTemplate": template}
    return simulated(*scenarios, gpu={"model": "A30", "count": 3}, telemetry={"source": "nvml"}) | {"engine": engine}


@pytest.mark.every_ip_family
def test_with_no_exporter_nvml_is_read_in_the_engines_container(namespace, tmp_path):
    namespace.apply(with_nvml(namespace, tmp_path, scenario(concurrency=[2], duration="8s", warmup="2s")))
    gpu = namespace.finished()["results"][0]["gpu"]
    assert (gpu["source"], gpu["energyJoules"]) == ("nvml", pytest.approx(8 * (100 + 200 + 300), 0.03))


@pytest.mark.slow
def test_an_engine_with_no_nvml_is_measured_and_the_status_says_why(namespace):
    namespace.apply(simulated(scenario(concurrency=[1], duration="3s"), gpu={}, telemetry={"source": "nvml"}))
    status = namespace.finished()
    assert (status["phase"], "NVML Shared Library Not Found" in status["environment"]["telemetry"]) == (
        "Succeeded",
        True,
    )
