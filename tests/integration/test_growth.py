"""A real load generator that is saturated on purpose grows by a pod, under the operator on a real API server."""

import psutil

from inferbench_core.planning.points import resolve
from inferbench_core.runs.run_results import score_status
from inferbench_storage import config_maps, results_folder
from inferbench_storage.folder import folder_at
from support.specs import scenario, simulated
from support.stalling import keep_to_one_core, stalling_workers


def test_a_saturated_point_is_measured_again_by_two_pods_through_a_restart_of_the_operator(
    namespace, operator, pod_runner, s3
):
    # One client cannot be shared out, so that point is stored first whatever the machine does.
    spec = simulated(
        scenario(input_tokens=256, output_tokens=20, concurrency=[1, 4], requests=8),
        args=["--step-ms", "10"],
        loadgen={"maxReplicas": 2},
        artifacts={"url": f"s3://bucket/{namespace.name}", "envFromSecret": "s3"},
    )
    namespace.create_secret("s3", s3)
    namespace.apply(spec)
    first = namespace.until(lambda status: "enginePodUid" in status["run"])["run"]
    process = psutil.Process(pod_runner.process(namespace.pod("loadgen")).pid)
    keep_to_one_core(process)
    with stalling_workers(process):
        namespace.until(lambda status: "growth" in status["run"])
    operator.kill()
    operator.start()
    status = namespace.finished()

    run = status["run"]
    assert (status["phase"], run["attempt"], run["enginePodUid"]) == ("Succeeded", 1, first["enginePodUid"]), status
    assert (
        run["growth"]["message"]
        == "The load generator grew from 1 to 2 pods, and measures chat at concurrency 4 again."
    )
    assert "LoadgenGrew" in [each["reason"] for each in namespace.events()]
    lone, shared = status["results"]
    assert [each["requests"]["succeeded"] for each in (lone, shared)] == [8, 8]
    assert "each of the point's clients has a pod of its own" in str(lone["warnings"])
    assert shared["engine"]["prefixCacheHitRate"] < 0.1
    assert shared["engine"]["outputTokens"] >= shared["tokens"]["output"]  # the engine also counts the warm-up

    stored = [
        config_maps.read_measurement(each).measurement for each in namespace.children("configmaps", "measurement")
    ]
    assert [(each.loadgen.pods, each.loadgen.retry) for each in stored] == [(1, 0), (2, 1)]
    folder = folder_at(status["artifacts"]["url"])
    archived = results_folder.read_result(folder)
    for measurements in (stored, list(results_folder.read_measurements(folder))):
        rescored = score_status(archived.status, resolve(archived.benchmark.spec), measurements)
        assert rescored.to_json()["results"] == status["results"]
    namespace.until_no_pods()
