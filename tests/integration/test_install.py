"""The distribution, installed outside the checkout with its own dependencies and no others."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from support.kube import manifest
from support.specs import simulated
from support.system import ROOT

pytestmark = pytest.mark.patient

UV = Path(sys.executable).with_name("uv")


def call(folder, *command):
    done = subprocess.run(command, cwd=folder, text=True, capture_output=True)
    assert not done.returncode, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The working tree as a commit, so that uncommitted changes are tested too."""
    copy = tmp_path / "repository"
    for name in call(ROOT, "git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    call(copy, "git", "init")
    call(copy, "git", "add", ".")
    call(
        copy, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--no-gpg-sign", "-m", "All"
    )
    return copy


@pytest.mark.parametrize(("origin", "program"), [("wheel", "inferbench"), ("git", "kubectl-inferbench")])
def test_an_installed_command_runs_a_benchmark(tmp_path, repository, origin, program):
    source = f"git+{repository.as_uri()}"
    if origin == "wheel":
        call(tmp_path, UV, "build", "--python", sys.executable, "--out-dir", "dist", repository)
        (source,) = tmp_path.glob("dist/*.whl")
    call(tmp_path, UV, "venv", "--python", sys.executable, "venv")
    call(tmp_path, UV, "pip", "install", "--python", "venv", "--constraints", ROOT / "requirements.txt", source)
    shutil.rmtree(repository)

    (tmp_path / "test.yaml").write_text(yaml.dump(manifest(simulated())))
    assert "kind: Job" in call(tmp_path, f"venv/bin/{program}", "plan", "--manifests", "test.yaml")
    assert "test: Succeeded" in call(tmp_path, f"venv/bin/{program}", "run", "test.yaml")
    assert json.loads((tmp_path / "results/test/result.json").read_text())["status"]["progress"] == "2/2"
    assert (tmp_path / "results/test/requests.parquet").exists()
