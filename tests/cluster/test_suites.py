"""Suites and gates, with kubelets and a scheduler."""

import pytest

from support.kube import condition, conditions, reason, uids
from support.specs import scenario, simulated
from support.system import eventually

TEMPLATE = simulated(scenario(concurrency=[2], requests=4), require=[])  # a busy machine makes no cell unready
NO_MEMORY = ["--say", "torch.OutOfMemoryError: CUDA out of memory.", "--exit-status", "1"]


def table(status):
    return {", ".join(cell["values"].values()): cell["reason"] for cell in status["cells"]}


def is_spend_final(cells):
    """A meter lists a pod until that pod is gone."""
    return not any(each["status"]["run"]["meter"].get("holds") for each in cells.values())


@pytest.mark.slow
def test_a_suite_with_a_failing_cell_survives_a_restart_and_a_new_value_runs_only_its_cells(
    namespace, operator_namespace
):
    def suite(*batches):
        return {
            "template": TEMPLATE,
            "matrix": [
                {"name": "batch", "field": "engine.maxSequences", "values": batches},
                {"name": "gpu", "field": "gpu.model", "values": ["A10G", "A30"]},
            ],
            "overrides": [{"when": {"batch": 2, "gpu": "A10G"}, "spec": {"engine": {"args": NO_MEMORY}}}],
            "parallelism": 2,
        }

    suites = namespace.suites
    suites.apply(suite(1, 2))
    suites.until(lambda status: status["progress"] != "0/4")
    operator_namespace.kubectl("delete", "pods", "--all", "--grace-period", "0", "--force")
    status = suites.finished()
    before = eventually(lambda: is_spend_final(cells := suites.cells()) and cells)
    spent_s = sum(each["status"]["run"]["spend"]["gpuSeconds"] for each in before.values())
    eventually(lambda: suites.status()["run"]["spend"]["gpuSeconds"] == pytest.approx(spent_s, abs=0.01))

    good = "Succeeded"
    assert table(status) == {"1, A10G": good, "1, A30": good, "2, A10G": "OutOfMemory", "2, A30": good}
    assert conditions(status) == {"Ready": "True", "Finished": "True", "AllReady": "False"}
    for cell, (values, child) in zip(status["cells"], sorted(before.items()), strict=True):
        assert (cell["name"], cell.get("summary")) == (child["metadata"]["name"], child["status"].get("summary"))
        assert ("summary" in cell) == (conditions(child["status"])["Valid"] == "True")  # a busy machine voids a point
        assert child["status"]["environment"]["node"] == f"gpu-{values.split()[1].lower()}"
        assert (child["status"]["run"]["attempt"], "history" in child["status"]) == (1, False)
    heading, row = suites.kubectl("get", "isuite").stdout.splitlines()
    assert {"PROGRESS": "4/4", "FAILED": "1"}.items() <= dict(zip(heading.split(), row.split(), strict=False)).items()

    suites.apply(suite(4, 1, 2))
    status, after = suites.finished(), suites.cells()
    assert (status["progress"], after.keys() - before.keys()) == ("6/6", {"4, A10G", "4, A30"})
    assert {values: after[values] for values in before} == before


@pytest.mark.slow
def test_an_absent_gpu_holds_up_no_other_cell_and_is_waited_for_once(namespace):
    matrix = [
        {"name": "gpu", "field": "gpu.model", "values": ["H100", "A30"]},
        {"name": "seed", "field": "seed", "values": [1, 2]},
    ]
    suite = {"template": TEMPLATE, "matrix": matrix, "exclude": [{"gpu": "A30", "seed": 2}]}
    suites = namespace.suites
    suites.apply(suite)
    status = suites.until(lambda status: status["progress"] == "1/3")
    assert [cell["reason"] for cell in status["cells"]] == ["Unschedulable", "AwaitingTurn", "Succeeded"]

    suites.apply(suite | {"template": TEMPLATE | {"pendingTimeout": "1ms"}})
    assert [cell["reason"] for cell in suites.finished()["cells"]] == ["PendingTimeout", "PendingTimeout", "Succeeded"]
    assert len(uids(suites.cells().values())) == 2


@pytest.mark.slow
def test_a_slowdown_of_a_fifth_fails_the_gate_and_undoing_it_passes(namespace):
    def run_with(step_ms):
        load = scenario(output_tokens=3, concurrency=[1], requests=1)
        # A pass must show that the noise is within the tolerance, which is 75 ms here. The slowdown is 150 ms.
        baseline = {"from": "lastPassed", "metrics": ["e2eMs.p50"], "tolerance": 0.1}
        gate = {"baseline": baseline, "require": ["Valid", "NoRegression"], "repeats": 3}
        namespace.apply(simulated(load, args=["--step-ms", str(step_ms)], **gate))
        return namespace.finished()

    first, slowed, undone = run_with(250), run_with(300), run_with(250)
    verdicts = [(conditions(each)["NoRegression"], conditions(each)["Ready"]) for each in (first, slowed, undone)]
    assert verdicts == [("True", "True"), ("False", "False"), ("True", "True")]
    assert (reason(slowed), "spec.engine.args" in slowed["message"]) == ("Regressed", True)
    assert f"from run {first['run']['id']}" in condition(undone, "NoRegression")["message"]
    eventually(lambda: len(namespace.children("configmaps", "passed")) == 1)
