"""The GitHub workflows: all are linted, and the steps that need no GitHub are run."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from inferbench_core.manifest import parse_manifest
from support.command import INFERBENCH
from support.kube import conditions
from support.specs import scenario, simulated
from support.stored import inferbench
from support.system import CACHE, ROOT, background, eventually, free_port

EXAMPLE, RELEASE = ROOT / "examples/ci/workflow.yaml", ROOT / ".github/workflows/release.yaml"
REGRESSION = ROOT / "examples/ci/regression/workflow.yaml"
PATH = os.pathsep.join(
    map(str, [INFERBENCH.parent, CACHE / "gitops/bin", CACHE / "kubernetes/bin", os.environ["PATH"]])
)
VERSION = yaml.safe_load((ROOT / "charts/inferbench/Chart.yaml").read_text())["version"]


def run(folder, *command, **variables):
    environment = os.environ | {"PATH": PATH} | variables
    return subprocess.run(command, cwd=folder, env=environment, text=True, capture_output=True)


def run_step(workflow, name, folder, **variables):
    jobs = yaml.safe_load(workflow.read_text())["jobs"].values()
    (script,) = [step["run"] for job in jobs for step in job.get("steps", []) if step.get("name") == name]
    return run(folder, "bash", "-e", "-c", script, **variables)


def test_actionlint_and_shellcheck_find_nothing():
    done = run(ROOT, "actionlint", EXAMPLE, REGRESSION, *RELEASE.parent.iterdir())
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.parametrize(("step_ms", "exit_status", "slo_met"), [(10, 0, "True"), (100, 1, "False")])
def test_the_example_fails_its_job_on_a_missed_slo(tmp_path, step_ms, exit_status, slo_met):
    """Only the address and the amount of traffic differ from the example's. Its limit for TPOT is 50 ms."""
    text, port = EXAMPLE.with_name("slo.yaml").read_bytes(), free_port()
    parse_manifest(text)
    benchmark = yaml.safe_load(text)
    benchmark["spec"]["endpoint"]["url"] = f"http://127.0.0.1:{port}/v1"
    benchmark["spec"]["scenarios"] = [scenario(output_tokens=10, concurrency=[1], requests=1)]
    benchmark["spec"]["seed"] = 2**15  # which bash's RANDOM never gives
    (tmp_path / "slo.yaml").write_text(yaml.dump(benchmark))
    flags = f"--model {benchmark['spec']['model']['name']} --port {port} --step-ms {step_ms} --api-key planted"

    with background(tmp_path / "log", sys.executable, "-m", "inferbench_simulator", "engine", *flags.split()):
        eventually(lambda: "Listening" in (tmp_path / "log").read_text())
        done = run_step(EXAMPLE, "Measure", tmp_path, INFERBENCH_API_KEY="planted")

    assert done.returncode == exit_status, done.stdout + done.stderr
    result = yaml.safe_load((tmp_path / "results/result.json").read_text())
    assert conditions(result["status"]).items() >= {"Valid": "True", "SLOMet": slo_met}.items()
    assert result["spec"]["seed"] != benchmark["spec"]["seed"]
    run_step(EXAMPLE, "Summarize", tmp_path, GITHUB_STEP_SUMMARY="summary.md")
    assert (tmp_path / "summary.md").read_text().startswith("## FAIL: slo misses" if exit_status else "## SIMULATED")


def run_job(workflow, folder, **variables):
    """Run the named steps in order, and return those that failed. After a failure, only those with an `if` run."""
    (job,) = yaml.safe_load(workflow.read_text())["jobs"].values()
    failed = []
    for step in (each for each in job["steps"] if "name" in each):
        if not failed or "!cancelled()" in step.get("if", ""):
            done = run(folder, "bash", "-e", "-c", step["run"], **dict.fromkeys(step.get("env", {}), "7") | variables)
            print(step["name"], done.stdout, done.stderr)
            failed += [step["name"]] if done.returncode else []
    return failed


def commit(folder):
    run(folder, "git", "add", "--all")
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    assert run(folder, "git", *identity, "commit", "--allow-empty", "--message", "test").returncode == 0


@pytest.mark.parametrize(
    ("base_has_gate", "slots", "failed", "opening"),
    [
        (False, 4, [], "## SIMULATED: serving has no regression"),
        (True, 1, ["Measure the pull request"], "## FAIL: serving has regressed (simulated)"),
    ],
)
def test_the_regression_gate_needs_nothing_but_a_checkout(tmp_path, base_has_gate, slots, failed, opening):
    """The example's files run as they are. Its runs are rehearsed on a virtual clock, so no timing enters."""
    checkout, programs = tmp_path / "checkout", tmp_path / "bin"
    programs.mkdir()
    for name, script in {
        "inferbench": f'if [ "$1" = run ]; then set -- "$@" --simulate; fi; exec {INFERBENCH} "$@"',
        "micromamba": 'for last; do :; done; grep llama.cpp "$last"',
        "gh": '[ "$1 $2 $3 $4" = "pr comment 7 --body-file" ] && cp "$5" ../posted.md',
    }.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)
    run(tmp_path, "git", "init", checkout)
    if not base_has_gate:
        commit(checkout)
    gate = shutil.copytree(REGRESSION.with_name("benchmark"), checkout / "benchmark") / "gate.yaml"
    if base_has_gate:
        commit(checkout)
    gate.write_text(gate.read_text().replace("maxSequences: 4", f"maxSequences: {slots}"))
    commit(checkout)

    variables = {"PATH": f"{programs}{os.pathsep}{PATH}", "GITHUB_STEP_SUMMARY": "../summary.md"}
    assert run_job(REGRESSION, checkout, **variables) == failed

    posted = (tmp_path / "posted.md").read_text()
    assert posted.startswith(opening) and "### Before and after (simulated)" in posted
    assert ("❌ regressed" in posted) == ("| spec.engine.maxSequences | 4 | 1 |" in posted) == bool(failed)
    assert (tmp_path / "summary.md").read_text() == posted


@pytest.mark.slow
def test_a_job_with_a_cluster_gets_before_and_after_from_the_stored_baseline(namespace):
    lenient = {"tolerance": 0.99, "metrics": ["throughput.requestsPerSecond"]}
    spec = simulated(scenario(concurrency=[1], requests=3), baseline=lenient, require=["NoRegression"])
    there = "--kubeconfig", namespace.cluster.kubeconfig, "-n", namespace.name
    for seed in (1, 2):
        namespace.apply(spec | {"seed": seed})
        namespace.finished()
    text = inferbench("report", "ibench/test", *there, "--format", "markdown").stdout
    assert text.startswith("## SIMULATED: test has no regression")
    assert "| chat at concurrency 1 | requests/s |" in text and "| spec.seed | 1 | 2 |" in text


def package(folder, tag):
    shutil.copytree(ROOT / "charts", folder / "charts")
    shutil.copy(ROOT / "pyproject.toml", folder)
    return run_step(RELEASE, "Package the chart", folder, GITHUB_REF_NAME=tag, IMAGE="registry.example/Team/inferbench")


def test_a_released_chart_installs_the_released_image(tmp_path):
    assert package(tmp_path, f"v{VERSION}").returncode == 0
    rendered = run(tmp_path, "helm", "template", f"dist/inferbench-{VERSION}.tgz").stdout
    assert f'image: "registry.example/team/inferbench:{VERSION}"' in rendered


def test_a_tag_that_is_not_the_version_releases_nothing(tmp_path):
    done = package(tmp_path, "v99.0.0")
    assert (done.returncode, done.stdout) == (
        1,
        '::error::The tag is v99.0.0, but pyproject.toml lacks: version = "99.0.0"\n',
    )
    assert not (tmp_path / "dist").exists()
