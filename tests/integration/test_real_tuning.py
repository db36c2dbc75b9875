"""Tuning real vLLM on the CPU with `inferbench run`, over the engine's own space. It starts the engine ten times."""

import subprocess

import pytest
import yaml

from support.command import command, status
from support.real_engines import environment_with, real
from support.specs import scenario
from support.stored import inferbench

pytestmark = pytest.mark.layouts

# One sequence at a time leaves seven of the eight clients waiting.
TEMPLATE = real("vllm", scenario(output_tokens=16, concurrency=[8], requests=16, warmup="0s"), maxSequences=1)
BUDGET = 3600
SUITE = {
    "template": TEMPLATE | {"cost": {"perHour": 3600}},  # A second costs 1.
    "tune": {"objective": "throughput", "trials": 4},
    "budget": {"cost": BUDGET},
}


def test_a_poor_setting_of_vllm_is_found_with_no_matrix_and_replaced_in_the_export(tmp_path):
    environment = environment_with("vllm", tmp_path)
    done = subprocess.run(command(tmp_path, SUITE), text=True, capture_output=True, env=environment)
    assert done.returncode == 0, done.stdout + done.stderr
    found = status(tmp_path)
    print(found["message"], found["run"]["spend"])
    sequences = found["best"]["values"].get("sequences")
    assert (found["best"]["confirmed"], "simulated" in found) == (True, False), found["message"]
    assert int(sequences) > 1
    assert 0 < found["run"]["spend"]["cost"] <= BUDGET
    assert f"--max-num-seqs {sequences} " in read_command(inferbench("export", tmp_path / "out").stdout)


def read_command(exported):
    deployment = next(yaml.safe_load_all(exported))
    return " ".join(deployment["spec"]["template"]["spec"]["containers"][0]["args"]) + " "
