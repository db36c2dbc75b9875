"""Artifacts on a real S3 server, through the operator's Job and the real load generator."""

import json
import signal

import pytest

from inferbench_storage import results_folder
from inferbench_storage.folder import folder_at
from support.artifacts import assert_whole
from support.kube import condition, conditions, measuring, reason
from support.s3 import SECRET_KEY
from support.specs import scenario, simulated


@pytest.fixture
def artifacts(namespace, s3):
    namespace.create_secret("s3", s3)
    return {"url": f"s3://bucket/{namespace.name}", "envFromSecret": "s3"}


def test_two_pods_and_two_attempts_give_one_whole_folder(namespace, artifacts):
    points = scenario(concurrency=[2], requests=6), scenario("long", concurrency=[2], duration="2s", warmup="0s")
    namespace.apply(simulated(*points, artifacts=artifacts, loadgen={"replicas": 2}))
    namespace.until(lambda status: status["progress"] == "1/2")
    namespace.set_suspended(True)
    namespace.until_no_pods()
    namespace.set_suspended(False)
    status = namespace.finished()
    assert status["run"]["attempt"] == 2
    assert_whole(folder_at(status["artifacts"]["url"]), status)


def test_a_folder_outlives_its_resource_as_a_baseline(namespace, artifacts):
    # A baseline must be valid, and a busy machine can put several pods out of step.
    point = scenario(concurrency=[2], requests=6)
    namespace.apply(simulated(point, artifacts=artifacts))
    status = namespace.finished()
    namespace.kubectl("delete", "ibench/test")

    gate = {"baseline": {"from": f"{artifacts['url']}/test"}, "require": ["NoRegression"], "artifacts": artifacts}
    namespace.apply(simulated(point, args=["--step-ms", "100"], **gate), "slower")
    verdict = condition(namespace.finished("slower"), "NoRegression")
    assert (verdict["reason"], f"run {status['run']['id']} of test" in verdict["message"]) == ("Regressed", True)

    namespace.until_no_pods("slower")
    gate["baseline"] |= {"tolerance": 0.99, "metrics": ["throughput.requestsPerSecond"]}
    namespace.apply(simulated(point, args=["--step-ms", "100"], **gate), "slower")
    assert conditions(namespace.finished("slower"))["NoRegression"] == "True"


def test_artifacts_have_every_request_when_the_status_has_a_sample(namespace, artifacts):
    spec = simulated(scenario(output_tokens=2, concurrency=[20], requests=400), artifacts=artifacts)
    metadata = {"name": "test", "annotations": {"inferbench.dev/row-bytes": "1000"}}
    resource = {"apiVersion": "inferbench.dev/v1alpha1", "kind": "InferenceBenchmark", "metadata": metadata}
    namespace.kubectl("apply", "-f", "-", stdin=json.dumps(resource | {"spec": spec}))
    status = namespace.finished()
    assert "RowsSampled" in [warning["reason"] for warning in status["results"][0]["warnings"]]
    (whole,) = results_folder.read_measurements(folder_at(status["artifacts"]["url"]))
    assert len(whole.rows.sent_us) == whole.totals.succeeded == 400


def test_a_crash_keeps_the_finished_points(namespace, artifacts, pod_runner):
    endless = scenario("endless", concurrency=[2], duration="1h", warmup="0s")
    namespace.apply(simulated(scenario(concurrency=[1], requests=2), endless, artifacts=artifacts))
    namespace.until(measuring(2))
    pod_runner.process(namespace.pod("engine")).send_signal(signal.SIGABRT)

    status = namespace.finished()
    folder = folder_at(status["artifacts"]["url"])
    assert (reason(status), results_folder.read_result(folder).status.failure.reason) == (
        "EngineCrashed",
        "EngineCrashed",
    )
    assert [each.point.scenario for each in results_folder.read_measurements(folder)] == ["chat"]


def test_a_store_that_refuses_writes_fails_the_run_before_an_engine_is_made(namespace, s3):
    namespace.create_secret("s3", s3 | {"AWS_ACCESS_KEY_ID": "reader"})
    namespace.apply(simulated(artifacts={"url": "s3://bucket/refused", "envFromSecret": "s3"}))
    status = namespace.finished()
    assert (reason(status), "ACCESS_DENIED" in status["message"]) == ("ArtifactsUnwritable", True)
    assert "CreatingEngine" not in [event["reason"] for event in namespace.events()]
    assert SECRET_KEY not in json.dumps(status)
    namespace.until_no_pods()
