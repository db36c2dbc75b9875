"""What a local run does when something is in its way."""

import errno
import json
import signal

import pytest
import yaml
from click.testing import CliRunner

from inferbench_cli.commands.run import command
from inferbench_loadgen.artifacts import layout
from inferbench_loadgen.generator import Generator
from support.kube import manifest
from support.specs import dataset, scenario, simulated
from support.suites import suite, suite_manifest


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


@pytest.fixture
def run_suite(tmp_path, monkeypatch):
    """No cell gets as far as its engine."""

    async def prepare(_generator):
        raise OverflowError("too big")

    def run(spec, *options, name="test"):
        (tmp_path / "test.yaml").write_text(yaml.dump(suite_manifest(spec, name)))
        return CliRunner().invoke(command, [str(tmp_path / "test.yaml"), "-o", str(tmp_path / "out"), *options])

    monkeypatch.setattr(Generator, "prepare", prepare)
    return run


@pytest.mark.parametrize(
    ("part", "name", "options", "words"),
    [
        ({"scenarios": [scenario(workload=dataset("rows.jsonl", "jsonl"))]}, "test", ["--overwrite"], "line 2"),
        (
            {"engine": {"type": "custom", "command": ["no-such-engine"]}},
            "test",
            ["--overwrite"],
            "cell gpus=2: spec.engine.command",
        ),
        ({"baseline": {"from": "ibench/old"}}, "test", [], "cell gpus=2: spec.baseline.from"),
        ({}, "other", [], "holds other results"),
    ],
)
def test_nothing_is_lost_to_a_suite_that_may_not_start(run_suite, tmp_path, part, name, options, words):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.json")}

    (tmp_path / "rows.jsonl").write_text('{"prompt": "a"}\n{"text": "b"}\n')
    run_suite(suite())
    before = files()
    done = run_suite(suite(overrides=[{"when": {"gpus": 2}, "spec": part}], runId=2), *options, name=name)
    assert (done.exit_code, words in done.stderr, len(before), files()) == (2, True, 3, before), done.stderr


def test_a_signal_that_comes_as_a_cell_ends_stops_the_suite(run_suite, monkeypatch):
    monkeypatch.setattr(layout, "write_tables", lambda *_: signal.raise_signal(signal.SIGTERM))
    done = run_suite(suite(), "--overwrite")
    assert done.exit_code == 1
    assert "by SIGTERM. Run it again without --overwrite to go on from 1/2 cells." in " ".join(done.stdout.split())
