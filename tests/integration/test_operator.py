"""The operator against a real API server, with real load generators and simulated engines as its pods."""

import base64
import json
import signal
import sys
from datetime import UTC, datetime

import httpx
import pytest

from inferbench_core.measurement.encoding import decode
from integration.pod_runner import HELD
from support.kube import conditions, measuring, reason, run_without_spend, uids
from support.specs import MODEL, dataset, deployed_by, on_gpu, scenario, simulated
from support.system import background, eventually, free_port

TWO_POINTS = scenario(concurrency=[1, 2], duration="3s", warmup="0s")


@pytest.mark.every_kubernetes
def test_a_run_from_apply_to_delete(namespace):
    namespace.apply(simulated(slo={"ttft": "1m"}, repeats=2))
    namespace.kubectl("wait", "--for", "condition=Finished", "ibench/test", "--timeout", "3m")
    status = namespace.status()

    assert (status["phase"], status["progress"]) == ("Succeeded", "4/4"), status.get("failure")
    assert conditions(status) == {"Ready": "True", "Finished": "True", "Valid": "True", "SLOMet": "True"}
    assert [(each["concurrency"], each["requests"], each["tokens"]) for each in status["results"]] == [
        (1, {"succeeded": 8, "failed": 0}, {"input": 160, "output": 32}),
        (2, {"succeeded": 8, "failed": 0}, {"input": 160, "output": 32}),
    ]
    heading, row = namespace.kubectl("get", "ibench").stdout.splitlines()
    columns = dict(zip(heading.split(), row.split(), strict=True))
    assert float(columns["TOKENS/S"]) == status["summary"]["outputTokensPerSecond"]
    assert (columns["PHASE"], columns["SLO-MET"], columns["SIMULATED"]) == ("Succeeded", "True", "true")

    namespace.until_no_pods()
    reasons = [event["reason"] for event in namespace.events()]
    assert (reasons[0], reasons[-1], reasons.count("PointMeasured")) == ("Accepted", "Succeeded", 4)
    stored = namespace.children("configmaps")
    assert [each["immutable"] for each in stored] == [True] * 5

    namespace.kubectl("delete", "ibench/test")
    eventually(lambda: not namespace.children("configmaps"))


@pytest.mark.every_kubernetes
def test_replicas_over_several_pods_outlive_a_lost_worker_and_leave_nothing_behind(namespace):
    spec = simulated(scenario(concurrency=[2], duration="3s", warmup="0s"))
    spec["engine"] |= {"replicas": 2, "nodes": 2}
    namespace.apply(spec)
    uid = namespace.until(lambda status: len(status["run"].get("serverPodUids", {})) == 4)["run"]["serverPodUids"]
    (worker,) = (pod for pod in namespace.children("pods") if pod["metadata"]["uid"] == uid["engine-1-worker-1"])
    namespace.cluster.http.delete(namespace.path("pods", worker["metadata"]["name"])).raise_for_status()

    status = namespace.finished()
    assert status["phase"] == "Succeeded", status.get("failure")
    assert [each["message"] for each in status["run"]["disruptions"]] == [
        "The worker engine-1-worker-1's pod was deleted."
    ]
    assert [each["name"] for each in status["results"][0]["replicas"]] == ["engine-0", "engine-1"]
    namespace.until_no_pods()
    eventually(lambda: not namespace.children("services"))


@pytest.mark.every_kubernetes
def test_a_run_waits_for_a_resource_that_the_chart_lets_it_read_and_fails_for_any_other(namespace):
    namespace.apply(deployed_by())
    namespace.until(lambda status: "to roll out: it does not exist in the namespace" in status["message"])
    namespace.kubectl(
        "create", "deployment", deployed_by()["endpoint"]["resource"]["name"], "--image", "llm.example/llm"
    )
    namespace.until(lambda status: "its controller has not yet seen its current spec" in status["message"])

    namespace.apply(deployed_by(api_version="apps/v9"))
    namespace.until(lambda status: "the cluster has no kind Deployment in apps/v9" in status["message"])
    namespace.apply(deployed_by("LeaderWorkerSet", "leaderworkerset.x-k8s.io/v1"))
    failure = namespace.finished()["failure"]
    assert (failure["reason"], "rbac.readKinds" in failure["hint"]) == ("AccessDenied", True)


def test_a_changed_slo_scores_again_and_a_changed_spec_runs_again(namespace):
    namespace.apply(simulated(slo={"ttft": "1m"}))
    first = namespace.finished()
    namespace.until_no_pods()
    stored = uids(namespace.children("configmaps"))

    namespace.apply(simulated(slo={"ttft": "1ms"}, retries=5, timeout="1h", cost={"perHour": 2}))
    rescored = namespace.finished()
    assert (conditions(first)["SLOMet"], conditions(rescored)["SLOMet"]) == ("True", "False")
    assert run_without_spend(rescored) == run_without_spend(first)
    assert rescored["results"][0]["ttftMs"] == first["results"][0]["ttftMs"]
    assert ("cost" in first["results"][0], rescored["results"][0]["cost"]["perHour"]) == (False, 2)
    assert rescored["results"][0]["goodput"]["attainment"] == 0
    eventually(lambda: namespace.events()[-1]["reason"] == "Rescored")
    assert not namespace.children("jobs")
    assert uids(namespace.children("configmaps")) == stored

    namespace.apply(simulated(runId="again"))
    assert conditions(namespace.until(bool))["Finished"] == "False"
    second = namespace.finished()
    assert (second["phase"], "SLOMet" in conditions(second)) == ("Succeeded", False)
    assert second["run"]["id"] != first["run"]["id"]
    assert not uids(namespace.children("configmaps")).keys() & stored.keys()


def test_a_search_runs_again_for_new_limits_and_not_for_a_new_demand(namespace):
    short = scenario(search={"over": "concurrency", "max": 2}, requests=2)
    namespace.apply(simulated(short, slo={"ttft": "1m"}))
    first = namespace.finished()
    assert [(each["outcome"], each["load"]) for each in first["searches"]] == [("MaxPasses", 2)]

    namespace.apply(simulated(short, slo={"ttft": "1m", "rate": 1000}))
    sized = namespace.finished()
    assert (run_without_spend(sized), sized["searches"]) == (run_without_spend(first), first["searches"])
    assert sized["capacity"][0]["replicas"] > 1

    namespace.apply(simulated(short, slo={"ttft": "1ms"}))
    assert namespace.until(bool)["run"]["id"] != first["run"]["id"]


def test_an_edit_during_a_point_cancels_the_run(namespace):
    namespace.apply(simulated(scenario(concurrency=[1], duration="1h", warmup="0s")))
    namespace.until(measuring(1))
    namespace.apply(simulated())
    assert namespace.finished()["progress"] == "2/2"
    namespace.until_no_pods()


def test_deleting_a_running_benchmark_needs_no_operator(namespace, operator):
    namespace.apply(simulated(scenario(concurrency=[1], duration="1h", warmup="0s")))
    namespace.until(measuring(1))
    with operator.down():
        namespace.kubectl("delete", "ibench/test")
        namespace.until_no_pods()
        eventually(lambda: not namespace.children("configmaps"))
    assert not namespace.kubectl("get", "ibench").stdout


def test_a_point_that_ends_while_the_operator_is_dead_is_kept(namespace, operator):
    namespace.apply(simulated(TWO_POINTS))
    namespace.until(lambda status: status["progress"] == "1/2" and "concurrency 2: " in status["message"])
    with operator.down():
        committed = uids(namespace.children("configmaps", "measurement"))
        token = json.loads(namespace.children("configmaps", "plan")[0]["data"]["plan.json"])["token"]
        url = f"http://{namespace.pod('loadgen')['status']['podIP']}:8080"
        with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False) as loadgen:
            eventually(lambda: loadgen.get("/state").json()["measured"])
            held = loadgen.get("/measurement").content

    status = namespace.finished()
    first, second = namespace.children("configmaps", "measurement")
    assert (status["phase"], status["run"]["attempt"]) == ("Succeeded", 1)
    assert uids([first]) == committed
    stored = decode(base64.b64decode(second["binaryData"]["measurement.json.gz"]))
    assert stored == decode(held).replace(environment=stored.environment)  # the operator adds what the attempt ran on
    assert status["results"][1]["requests"]["succeeded"] == decode(held).totals.succeeded


@pytest.mark.parametrize("role", ["engine", pytest.param("loadgen", marks=pytest.mark.slow)])
def test_a_lost_pod_starts_another_attempt_that_keeps_the_finished_points(namespace, role):
    namespace.apply(simulated(TWO_POINTS))
    namespace.until(lambda status: status["progress"] == "1/2")
    committed = uids(namespace.children("configmaps", "measurement"))
    name = namespace.pod(role)["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    namespace.cluster.http.post(namespace.path("pods", f"{name}/eviction"), json=eviction).raise_for_status()

    status = namespace.finished()
    assert (status["phase"], status["run"]["attempt"], len(status["run"]["disruptions"])) == ("Succeeded", 2, 1)
    assert committed.items() < uids(namespace.children("configmaps", "measurement")).items()
    assert status["results"][1]["requests"]["failed"] == 0
    assert "PodChanged" in [warning["reason"] for warning in status["results"][1]["warnings"]]


def test_a_lost_pod_with_no_retries_left_fails_the_run(namespace):
    namespace.apply(simulated(scenario(concurrency=[1], duration="1h", warmup="0s"), retries=0))
    namespace.until(measuring(1))
    namespace.kubectl("delete", "pod", namespace.pod("loadgen")["metadata"]["name"])
    status = namespace.finished()
    assert (status["phase"], status["failure"]["reason"], "results" in status) == ("Failed", "PodLost", False)
    namespace.until_no_pods()


@pytest.mark.parametrize(
    ("role", "kill_with", "expected"),
    [
        ("engine", signal.SIGABRT, "EngineCrashed"),
        ("loadgen", signal.SIGKILL, "OOMKilled"),
        ("loadgen", signal.SIGUSR1, "LoadgenFailed"),
    ],
)
def test_a_crash_fails_the_run_and_keeps_the_earlier_points(namespace, pod_runner, role, kill_with, expected):
    endless = scenario("endless", concurrency=[2], duration="1h", warmup="0s")
    namespace.apply(simulated(scenario(concurrency=[1], requests=2), endless))
    namespace.until(measuring(2))
    pod_runner.process(namespace.pod(role)).send_signal(kill_with)

    status = namespace.finished()
    assert (status["phase"], status["failure"]["reason"], status["progress"]) == ("Failed", expected, "1/2")
    assert conditions(status) == {"Ready": "False", "Stalled": "True", "Finished": "True", "Valid": "Unknown"}
    assert "partial" in status["message"]
    assert [result["scenario"] for result in status["results"]] == ["chat"]
    namespace.until_no_pods()


def test_an_engine_that_cannot_start_shows_its_log(namespace):
    namespace.apply(simulated(args=["--no-such-flag"]))
    failure = namespace.finished()["failure"]
    assert failure["reason"] == "BadArgument"
    assert failure["message"].startswith("The engine exited with status 2: Error: No such option")
    assert "--no-such-flag" in failure["logTail"]


def test_a_missing_tokenizer_fails_before_an_engine_is_made(namespace):
    namespace.apply(simulated() | {"model": MODEL | {"tokenizer": "/no/such/folder"}})
    status = namespace.finished()
    assert status["failure"]["reason"] == "TokenizerUnavailable"
    assert "/no/such/folder" in status["message"]
    assert "CreatingEngine" not in [event["reason"] for event in namespace.events()]


def test_a_bad_row_fails_before_an_engine_is_made(namespace, tmp_path):
    (tmp_path / "rows.csv").write_text('prompt\nfine\n"never closed\n')
    namespace.apply(simulated(scenario(workload=dataset(tmp_path / "rows.csv", "csv"))))
    status = namespace.finished()
    assert (status["failure"]["reason"], "enginePodUid" in status["run"]) == ("BadData", False)
    assert "rows.csv" in status["message"] and "line 3" in status["message"]


@pytest.mark.slow
def test_three_pods_share_each_load_and_go_on_when_one_is_lost(namespace):
    closed = scenario("closed", concurrency=[1, 4], requests=9)
    namespace.apply(simulated(closed, scenario("open", rate=[20], duration="3s", warmup="0s"), loadgen={"replicas": 3}))
    namespace.until(lambda status: "open at rate 20" in status["message"])
    namespace.kubectl("delete", "pod", namespace.children("pods", "loadgen")[1]["metadata"]["name"], "--wait=false")
    status = namespace.finished()
    assert (status["phase"], status["run"]["attempt"], len(status["run"]["loadgenPodUids"])) == ("Succeeded", 2, 3)
    assert [result["requests"]["succeeded"] for result in status["results"]] == [9, 9, 60]
    assert all(result["engine"]["outputTokens"] >= result["tokens"]["output"] for result in status["results"])
    assert [result["peakConcurrency"] <= result["concurrency"] for result in status["results"][:2]] == [True, True]


@pytest.fixture
def metrics_server(cluster):
    """A stand-in: plain objects at its path."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "pods.metrics.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": "metrics.k8s.io",
            "scope": "Namespaced",
            "names": {"plural": "pods", "kind": "PodMetrics"},
            "versions": [{"name": "v1beta1", "served": True, "storage": True, "schema": schema}],
        },
    }
    cluster.kubectl("apply", "-f", "-", stdin=json.dumps(definition))
    cluster.kubectl("wait", "--for", "condition=Established", "crd/pods.metrics.k8s.io")
    yield
    cluster.kubectl("delete", "crd/pods.metrics.k8s.io")


def test_the_engines_cpu_use_comes_from_metrics_server(namespace, metrics_server):
    namespace.apply(simulated(scenario(concurrency=[1], duration="12s", warmup="0s")))
    namespace.until(lambda status: measuring(1)(status) and not status["message"].endswith((" 0%.", " 10%.")))
    usage = {
        "apiVersion": "metrics.k8s.io/v1beta1",
        "kind": "PodMetrics",
        "metadata": {"name": namespace.pod("engine")["metadata"]["name"]},
        "timestamp": datetime.now(UTC).isoformat(),
        "window": "1.5s",
        "containers": [{"usage": {"cpu": "1250000000n"}}, {"usage": {"cpu": "250m"}}],
    }
    path = f"/apis/metrics.k8s.io/v1beta1/namespaces/{namespace.name}/pods"
    namespace.cluster.http.post(path, json=usage).raise_for_status()
    assert namespace.finished()["results"][0]["engine"]["meanCpuCores"] == 1.5


def test_an_endpoint_is_measured_with_no_engine_pod(namespace):
    namespace.apply(simulated(scenario(concurrency=[1], duration="1h", warmup="0s")), "server")
    namespace.until(measuring(1), "server")
    url = f"http://{namespace.pod('engine', 'server')['status']['podIP']}:8000/v1"
    namespace.apply({"model": MODEL, "endpoint": {"url": url}, "scenarios": [scenario(concurrency=[2], requests=6)]})
    status = namespace.finished()
    assert status["results"][0]["requests"] == {"succeeded": 6, "failed": 0}
    assert status["environment"]["simulated"]
    assert "enginePodUid" not in status["run"]


def test_an_endpoint_that_does_not_answer_fails_the_run(namespace):
    namespace.apply({"model": MODEL, "endpoint": {"url": f"http://127.0.0.1:{free_port()}"}})
    status = namespace.finished()
    assert (status["failure"]["reason"], status["run"]["attempt"]) == ("Unreachable", 1)


@pytest.mark.slow
def test_a_run_goes_on_with_its_points_when_its_endpoint_comes_back(namespace, tmp_path):
    port, log = free_port(), tmp_path / "log"
    server = (sys.executable, "-m", "inferbench_simulator", "engine", "--model", MODEL["name"], "--port", port)
    scenarios = [scenario("short", concurrency=[1], requests=1), scenario(concurrency=[2], duration="3s", warmup="0s")]
    with background(log, *server):
        eventually(lambda: "Listening" in log.read_text())
        namespace.apply({"model": MODEL, "endpoint": {"url": f"http://127.0.0.1:{port}"}, "scenarios": scenarios})
        namespace.until(lambda status: status.get("progress") == "1/2")
    committed = uids(namespace.children("configmaps", "measurement"))
    namespace.until(lambda status: status["message"] == "Waiting for the endpoint to answer again.")
    with background(log, *server):
        status = namespace.finished()
    assert (status["phase"], status["run"]["attempt"]) == ("Succeeded", 2)
    assert [result["requests"]["failed"] for result in status["results"]] == [0, 0]
    assert committed.items() < uids(namespace.children("configmaps", "measurement")).items()


def test_a_quota_that_may_clear_is_waited_for_until_the_pending_timeout(namespace):
    namespace.create_quota("few", "pods=1")
    namespace.apply(simulated())
    assert namespace.until(lambda status: "exceeded quota: few" in status["message"])["phase"] == "Pending"

    namespace.apply(simulated(pendingTimeout="1ms"))
    failure = namespace.finished()["failure"]
    assert (failure["reason"], "exceeded quota: few" in failure["message"]) == ("QuotaExceeded", True)
    namespace.until_no_pods()


@pytest.mark.parametrize("limit", ["pods=0", "requests.nvidia.com/gpu=1"])
def test_a_quota_that_the_pod_can_never_fit_fails_the_run(namespace, limit):
    namespace.create_quota("few", limit)
    namespace.apply(simulated(gpu={"count": 2}))
    failure = namespace.finished()["failure"]
    assert (failure["reason"], f"limited: {limit}" in failure["message"]) == ("QuotaExceeded", True)


def test_an_engine_with_no_image_for_its_gpu_starts_nothing(namespace):
    namespace.apply(on_gpu("tensorrt-llm", {"model": "MI300X"}))
    assert namespace.finished()["message"].startswith("spec.engine.image: is required")
    assert not namespace.children("jobs")


def test_what_cannot_work_is_in_the_status_before_any_pod_runs(namespace):
    namespace.apply(on_gpu("vllm", {"model": "V100"}, dtype="bfloat16") | {"loadgen": HELD})
    status = namespace.until(bool)
    assert (status["phase"], [each["reason"] for each in status["warnings"]]) == ("Pending", ["UnsupportedDtype"])
    eventually(lambda: "UnsupportedDtype" in [event["reason"] for event in namespace.events()])


def test_a_run_goes_on_when_the_quota_allows_it(namespace):
    namespace.create_quota("few", "pods=1")
    namespace.apply(simulated())
    namespace.until(lambda status: "exceeded quota: few" in status["message"])
    namespace.kubectl("delete", "quota", "few")
    assert namespace.finished()["phase"] == "Succeeded"


@pytest.mark.parametrize(
    ("role", "pod_spec", "cause"),
    [
        ("engine", {"nodeSelectr": {"a": "b"}}, 'unknown field "spec.nodeSelectr"'),
        ("engine", {"hostNetwork": True}, "violates PodSecurity"),
        ("loadgen", {"hostNetwork": True}, "violates PodSecurity"),
        ("loadgen", {"dnsPolicy": "Sometimes"}, 'Unsupported value: "Sometimes"'),
        ("loadgen", {"hostname": ["loadgen"]}, "cannot unmarshal"),
    ],
)
def test_a_pod_that_the_cluster_refuses_fails_the_run(namespace, role, pod_spec, cause):
    spec = simulated(loadgen={})
    spec[role] |= {"podTemplate": {"spec": pod_spec}}
    namespace.apply(spec)
    failure = namespace.finished()["failure"]
    assert failure["reason"] == ("PodSecurityViolation" if "PodSecurity" in cause else "PodRefused")
    assert cause in failure["message"]


def test_the_timeout_ends_a_run_and_says_what_it_was_doing(namespace):
    namespace.apply(simulated(loadgen=HELD))
    namespace.until(lambda status: "being scheduled" in status["message"])
    assert 21_000 < namespace.pod("loadgen")["spec"]["activeDeadlineSeconds"] <= 21_600

    namespace.apply(simulated(loadgen=HELD, timeout="1ms"))
    status = namespace.finished()
    assert reason(status) == "Timeout"
    assert "being scheduled" in status["message"]
    namespace.until_no_pods()


def test_results_whose_measurements_were_deleted_are_not_judged_again(namespace):
    namespace.apply(simulated(slo={"ttft": "1m"}))
    before = namespace.finished()
    namespace.kubectl("delete", "configmap", namespace.children("configmaps", "measurement")[0]["metadata"]["name"])
    namespace.apply(simulated(slo={"ttft": "2m"}))
    after = namespace.finished()
    assert (reason(after), conditions(after)["SLOMet"]) == ("MeasurementsLost", "Unknown")
    assert after["results"] == before["results"]
