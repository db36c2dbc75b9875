"""Suites, with the operator on a real API server."""

import pytest

from support.kube import conditions, reason, run_without_spend, uids
from support.specs import scenario, simulated
from support.system import eventually

QUICK = scenario(concurrency=[1], requests=2)


def suite(seeds, *scenarios, template=None, **fields):
    matrix = [{"name": "seed", "field": "seed", "values": seeds}]
    return {"template": simulated(*scenarios or [QUICK]) | (template or {}), "matrix": matrix, **fields}


def run_ids(suites):
    return {values: cell["status"]["run"]["id"] for values, cell in suites.cells().items()}


@pytest.mark.every_kubernetes
def test_a_suite_is_scored_again_shrunk_and_run_again_on_its_schedule(namespace):
    suites, fields = namespace.suites, {"schedule": "@yearly", "parallelism": 2, "require": ["AllReady"]}
    gate = {"slo": {"ttft": "1m"}, "require": ["SLOMet"]}
    suites.apply(suite([1, 2], template=gate, **fields))
    first, before = suites.finished(), run_ids(suites)
    assert (first["progress"], conditions(first)["Ready"]) == ("2/2", "True")
    assert "unchanged" in suites.apply(suite([1, 2], template=gate, **fields)).stdout

    suites.apply(suite([1, 2], template=gate | {"slo": {"ttft": "1ms"}}, **fields))
    status = suites.until(bool)  # so no status of this generation comes before the new verdict
    assert (reason(status), [cell["reason"] for cell in status["cells"]]) == ("CellsNotReady", ["Missed"] * 2)
    assert (run_ids(suites), "history" in status) == (before, False)
    assert run_without_spend(status) == run_without_spend(first)

    suites.apply(suite([2], template=gate, **fields))
    assert (suites.finished()["progress"], run_ids(suites)) == ("1/1", {"2": before["2"]})

    assert conditions(suites.miss_slots()) == {"Ready": "True", "Finished": "False", "AllReady": "True"}
    assert [each["ready"] for each in suites.finished()["history"]] == [True]
    assert [each["id"] for each in suites.cells()["2"]["status"]["history"]] == [before["2"]]

    suites.kubectl("delete", "isuite/test")
    eventually(lambda: not suites.cells())


def test_a_suspended_or_invalid_suite_holds_no_pod(namespace):
    suites, endless = namespace.suites, scenario(concurrency=[1], duration="1h", warmup="0s")
    for stopping in ({"suspend": True}, {"overrides": [{"when": {"seed": 2}, "spec": {"repeats": 0}}]}):
        suites.apply(suite([1, 2], endless))
        (name,) = uids(eventually(suites.cells).values())
        namespace.pod("loadgen", name)
        suites.apply(suite([1, 2], endless, **stopping))
        namespace.until(lambda status: status["phase"] == "Suspended", name)
        namespace.until_no_pods(name)
    status = suites.finished()
    assert (reason(status), list(suites.cells())) == ("InvalidSpec", ["1"])
    assert status["message"].startswith("cell seed=2: spec.repeats")


def test_a_deleted_suite_that_a_finalizer_holds_frees_its_gpus(namespace):
    suites = namespace.suites
    suites.apply(suite([1, 2], scenario(concurrency=[1], duration="1h", warmup="0s")))
    (name,) = uids(eventually(suites.cells).values())
    namespace.pod("engine", name)
    hold = '{"metadata": {"finalizers": ["example.com/backup"]}}'
    namespace.kubectl("patch", "isuite/test", "--type", "merge", "--patch", hold)
    namespace.kubectl("delete", "isuite/test", "--wait=false")
    namespace.until(lambda status: status["phase"] == "Suspended", name)
    namespace.until_no_pods(name)
    assert list(suites.cells()) == ["1"]
    namespace.kubectl("patch", "isuite/test", "--type", "merge", "--patch", '{"metadata": {"finalizers": null}}')


def test_a_cell_whose_name_is_taken_fails_and_leaves_the_other_benchmark_alone(namespace):
    suites = namespace.suites
    suites.apply(suite([1], suspend=True))
    name = suites.until(bool)["cells"][0]["name"]
    namespace.apply(simulated(suspend=True), name)
    suites.apply(suite([1]))
    (cell,) = suites.finished()["cells"]
    assert (cell["reason"], "already exists" in cell["message"]) == ("CellRefused", True)
    assert namespace.until(bool, name)["observedGeneration"] == 1
