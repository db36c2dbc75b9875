"""Errors that no step of a local run foresees."""

import errno
import json

import pytest
import yaml
from click.testing import CliRunner

from inferbench_cli.commands.run import command
from inferbench_loadgen.generator import Generator
from support.kube import manifest
from support.specs import simulated


@pytest.fixture
def run_that_raises(tmp_path, monkeypatch):
    def run(error):
        async def prepare(_generator):
            raise error

        monkeypatch.setattr(Generator, "prepare", prepare)
        (tmp_path / "test.yaml").write_text(yaml.dump(manifest(simulated())))
        return CliRunner().invoke(command, [str(tmp_path / "test.yaml"), "-o", str(tmp_path / "out")])

    return run


def test_an_unforeseen_error_ends_the_run_as_failed(run_that_raises, tmp_path):
    assert run_that_raises(OverflowError("too big")).exit_code == 1
    status = json.loads((tmp_path / "out/result.json").read_text())["status"]
    assert (status["phase"], status["failure"]["message"]) == ("Failed", "The load generator failed: too big")


def test_a_full_disk_is_not_blamed_on_the_load_generator(run_that_raises):
    done = run_that_raises(OSError(errno.ENOSPC, "No space left on device"))
    assert done.exit_code == 1
    assert "No space left on device; the finished points are in" in done.output
