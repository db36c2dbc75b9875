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
from support.specs import scenario
from support.system import CACHE, ROOT, background, eventually, free_port

EXAMPLE, RELEASE = ROOT / "examples/ci/workflow.yaml", ROOT / ".github/workflows/release.yaml"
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
    done = run(ROOT, "actionlint", EXAMPLE, *RELEASE.parent.iterdir())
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
