"""Schedules, suspension and baselines, with the operator on a real API server."""

import pytest

from integration.pod_runner import HELD
from support.kube import condition, conditions, reason, uids
from support.specs import scenario, simulated
from support.system import eventually

QUICK = scenario(concurrency=[1], requests=3)
LENIENT = {"tolerance": 0.99, "metrics": ["throughput.requestsPerSecond"]}


def test_missed_slots_start_one_run_that_keeps_the_last_verdict_and_is_held_against_it(namespace):
    namespace.apply(simulated(QUICK, schedule="@yearly", baseline=LENIENT, require=["NoRegression"]))
    first = namespace.finished()
    assert (reason(first, "NoRegression"), first["nextRunAt"][4:]) == ("FirstRun", "-01-01T00:00:00Z")

    running = namespace.miss_slots()
    assert conditions(running) == {"Ready": "True", "Finished": "False", "Valid": "True", "NoRegression": "True"}
    second = namespace.finished()
    assert (second["observedGeneration"], second["nextRunAt"]) == (1, first["nextRunAt"])
    assert second["run"]["scheduledFor"] == f"{int(first['nextRunAt'][:4]) - 1}-01-01T00:00:00Z"
    assert [(each["id"], each["summary"]) for each in second["history"]] == [(first["run"]["id"], first["summary"])]
    assert f"from run {first['run']['id']}" in condition(second, "NoRegression")["message"]


@pytest.mark.slow
def test_suspending_frees_the_pods_and_resuming_measures_only_what_is_left(namespace):
    namespace.apply(simulated(scenario(concurrency=[1, 2], duration="2s", warmup="0s"), retries=0))
    namespace.until(lambda status: status["progress"] == "1/2")
    namespace.set_suspended(True)
    status = namespace.until(lambda status: status["phase"] == "Suspended")
    namespace.until_no_pods()
    committed = uids(namespace.children("configmaps", "measurement"))
    assert (len(committed), len(status["results"]), "Reconciling" in conditions(status)) == (1, 1, False)

    namespace.set_suspended(False)
    status = namespace.finished()
    assert (status["phase"], status["progress"], "disruptions" in status["run"]) == ("Succeeded", "2/2", False)
    assert committed.items() < uids(namespace.children("configmaps", "measurement")).items()


@pytest.mark.slow
def test_another_benchmark_is_unknown_while_missing_awaited_while_it_runs_and_then_kept(namespace):
    spec = simulated(QUICK, baseline={"from": "ibench/stable", **LENIENT}, require=["NoRegression"])
    namespace.apply(spec)
    status = namespace.finished()
    assert (reason(status), conditions(status)["NoRegression"]) == ("BaselineMissing", "Unknown")

    namespace.apply(simulated(QUICK, loadgen=HELD), "stable")
    namespace.apply(spec | {"retries": 1})
    namespace.until(lambda status: reason(status) == "AwaitingBaseline")
    namespace.apply(simulated(QUICK), "stable")
    assert reason(namespace.finished(), "NoRegression") == "WithinTolerance"

    eventually(lambda: namespace.children("configmaps", "baseline"))
    namespace.kubectl("delete", "ibench/stable")
    namespace.apply(spec)
    assert reason(namespace.finished(), "NoRegression") == "WithinTolerance"
