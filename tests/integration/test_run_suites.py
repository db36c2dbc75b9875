"""`inferbench run` on suites, and with baselines and artifacts."""

import json
import shutil
import signal
import sys

import pandas as pd
import pytest

from inferbench_cli import sources
from inferbench_cli.report import html
from support.command import command, run, status
from support.kube import conditions
from support.specs import MODEL, scenario
from support.suites import axis, suite
from support.system import background, eventually, free_port

ONE_POINT = scenario(concurrency=[1], requests=2)


class Engine:
    """The simulator behind a script, so that a test can count its starts and change it under the same spec."""

    def __init__(self, folder):
        self.folder, self.script, self.port = folder, folder / "serve", free_port()
        self.script.write_text(
            f"#!/bin/sh\ncd {folder}\necho $CELL >> starts\nexec {sys.executable} -m inferbench_simulator engine "
            f"--model {MODEL['name']} --port {self.port} $(cat flags-$CELL)\n"
        )
        self.script.chmod(0o755)

    def give(self, cell, flags):
        (self.folder / f"flags-{cell}").write_text(flags)

    def starts(self):
        return "".join((self.folder / "starts").read_text().split())

    def suite(self, cells, scenarios=(ONE_POINT,), template=None, **fields):
        engine = {"type": "custom", "command": [str(self.script)], "port": self.port}
        # A busy machine may void a result, which is beside the point of most of these tests.
        template = {"model": MODEL, "engine": engine, "scenarios": list(scenarios), "require": []} | (template or {})
        return suite(axis("cell", "engine.env.CELL.value", *cells), template=template, **fields)


@pytest.fixture
def engine(tmp_path):
    return Engine(tmp_path)


def folder_of(tmp_path, cell):
    (folder,) = (tmp_path / "out").glob(f"{cell}-*")
    return folder


def status_of(tmp_path, cell):
    return json.loads((folder_of(tmp_path, cell) / "result.json").read_text())["status"]


def outcomes(tmp_path):
    return {cell["values"]["cell"]: cell["reason"] for cell in status(tmp_path)["cells"]}


def test_a_suite_measures_only_what_its_folder_lacks(tmp_path, engine):
    engine.give("a", "--no-such-flag")
    done = run(tmp_path, engine.suite("ab"))
    assert (done.returncode, outcomes(tmp_path)) == (0, {"a": "BadArgument", "b": "Succeeded"}), done.stderr
    assert all(words in done.stdout for words in ("SIMULATED", "BadArgument", "--no-such-flag"))

    run(tmp_path, engine.suite("cab"))
    assert (engine.starts(), status(tmp_path)["progress"]) == ("abc", "3/3")

    refused = run(tmp_path, engine.suite("cab", overrides=[{"when": {"cell": "b"}, "spec": {"seed": 1}}]))
    assert (refused.returncode, f"remove {folder_of(tmp_path, 'b')}" in refused.stderr) == (2, True)

    engine.script.unlink()
    judged = {"slo": {"ttft": "1ms"}, "cost": {"perHour": 2}, "require": ["SLOMet"]}
    done = run(tmp_path, engine.suite("ac", template=judged, require=["AllReady"]))
    assert (done.returncode, outcomes(tmp_path)) == (1, {"a": "BadArgument", "c": "Missed"}), done.stderr
    assert status_of(tmp_path, "c")["results"][0]["cost"]["perHour"] == 2
    assert status_of(tmp_path, "b")["phase"] == "Succeeded"


def test_an_interrupted_suite_goes_on_from_the_point_that_it_was_at(tmp_path, engine):
    spec = engine.suite("ab", [scenario("first", output_tokens=1, concurrency=[1], requests=2), ONE_POINT])
    engine.give("b", "--decode-ms-per-sequence 1e7")  # so that only a reply of one token ends
    with background(tmp_path / "log", *command(tmp_path, spec)) as process:
        eventually(lambda: "cell=b: [1/2]" in (tmp_path / "log").read_text(), (tmp_path / "log").read_text)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
    assert (status(tmp_path)["phase"], status(tmp_path)["progress"]) == ("Failed", "1/2")
    first = (folder_of(tmp_path, "b") / "measurements/0001.json.gz").read_bytes()

    engine.give("b", "")
    assert run(tmp_path, spec).returncode == 0
    assert (engine.starts(), outcomes(tmp_path)) == ("abb", {"a": "Succeeded", "b": "Succeeded"})
    assert (folder_of(tmp_path, "b") / "measurements/0001.json.gz").read_bytes() == first
    rows = pd.read_parquet(folder_of(tmp_path, "b") / "requests.parquet")
    assert rows.scenario.tolist() == ["first", "first", "chat", "chat"]


def gated(engine, source, **template):
    gate = {"from": source, "tolerance": 0.5, "metrics": ["tpotMs.p50"]}
    return engine.suite("a", template={"baseline": gate} | template, require=["NoRegression"])


def test_last_passed_catches_a_slower_engine_and_never_takes_it_as_the_baseline(tmp_path, engine):
    def exit_status(step_ms):
        engine.give("a", f"--step-ms {step_ms}")
        return run(tmp_path, gated(engine, "lastPassed"), "--overwrite").returncode

    assert exit_status(50) == 0, status_of(tmp_path, "a")
    good = status_of(tmp_path, "a")["run"]["id"]
    assert (exit_status(150), conditions(status(tmp_path))["NoRegression"]) == (1, "False")
    assert "cell=a: In chat at concurrency 1, TPOT p50 is " in status(tmp_path)["message"]
    assert exit_status(50) == 0
    assert f"from run {good} " in status_of(tmp_path, "a")["message"]
    assert len(status_of(tmp_path, "a")["history"]) == 2


@pytest.mark.slow
def test_artifacts_on_a_claim_outlive_the_folder_and_serve_as_a_baseline(tmp_path, engine):
    claim, options = tmp_path / "claim", ("--claim", f"kept={tmp_path / 'claim'}")
    spec = gated(engine, "pvc://kept/runs", artifacts={"url": "pvc://kept/runs"})
    claim.write_text("not a folder")
    assert run(tmp_path, spec, *options).returncode == 1
    assert ("Cannot write to pvc://kept" in status(tmp_path)["message"], (tmp_path / "starts").exists()) == (
        True,
        False,
    )

    claim.unlink()
    engine.give("a", "--step-ms 50")
    for _ in ("measured", "scored again, when the claim holds this very run"):
        run(tmp_path, spec, *options)
        assert "holds no run that passed" in status(tmp_path)["message"]
    (kept,) = claim.glob("runs/test/a-*/*")
    assert status_of(tmp_path, "a")["artifacts"] == {"url": f"pvc://kept/{kept.relative_to(claim)}", "state": "Written"}
    for name in ("requests.parquet", "engine.log", "measurements/0001.json.gz"):
        assert (kept / name).read_bytes() == (folder_of(tmp_path, "a") / name).read_bytes()

    shutil.rmtree(tmp_path / "out")
    engine.give("a", "--step-ms 150")
    assert (run(tmp_path, spec, *options).returncode, conditions(status(tmp_path))["NoRegression"]) == (1, "False")


@pytest.mark.slow
def test_a_rehearsal_tunes_within_its_budget_and_goes_on_with_more(tmp_path):
    load = {"search": {"max": 100, "precision": 0.1}, "duration": "8s"}
    workload = {"synthetic": {"inputTokens": 16, "outputTokens": 16}}
    template = {"model": MODEL, "engine": {"type": "simulator", "maxSequences": 4}, "gpu": {}, "slo": {"ttft": "300ms"}}
    template["scenarios"] = [{"name": "chat", "workload": workload, "load": load}]
    spec = suite(axis("slots", "engine.maxSequences", 1, 4, 16), template=template, tune={})

    done = run(tmp_path, spec | {"budget": {"gpuHours": 0.01}}, "--simulate")
    first = status(tmp_path)
    assert (done.returncode, [cell["reason"] for cell in first["cells"]]) == (1, ["BudgetSpent"]), done.stderr
    assert first["run"]["spend"]["gpuSeconds"] <= 36

    done = run(tmp_path, spec | {"budget": {"gpuHours": 1}}, "--simulate")
    ended = status(tmp_path)
    assert (done.returncode, ended["best"]["values"], ended["best"]["confirmed"]) == (0, {"slots": "16"}, True)
    assert status_of(tmp_path, "1")["searches"][0]["outcome"] == "GaveUp"
    assert "slots=1: no score (simulated)" in done.stderr and "good requests/s per GPU (simulated)" in done.stderr
    own = [json.loads(path.read_text())["status"]["run"] for path in (tmp_path / "out").glob("*/result.json")]
    assert ended["run"]["spend"]["gpuSeconds"] == pytest.approx(sum(each["spend"]["gpuSeconds"] for each in own))

    study = sources.load([str(tmp_path / "out")])
    assert [entry.name for entry in study.entries] == [cell["name"] for cell in ended["cells"]]
    assert ended["best"]["message"] in study.notes[-1]
    page = html.render(study)
    assert '<section id="trials">' in page and '<section id="frontier">' not in page
    assert "Measuring" not in run(tmp_path, spec | {"budget": {"gpuHours": 1}}, "--simulate").stderr
    assert (status(tmp_path)["best"], status(tmp_path)["run"]) == (ended["best"], ended["run"])
