"""`inferbench run` keeps its budget and its count even when the command itself cannot act."""

import signal

import psutil
import pytest

from inferbench_cli.local.engine_guard import GRACE_S, STOPPED_FILE
from support.command import command, run, status
from support.specs import scenario, simulated
from support.system import background, eventually

BUDGET_S = 20


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_the_engine_ends_and_is_paid_for_when_the_command_is_killed_or_stopped(tmp_path, number):
    endless = scenario(concurrency=[1], requests=100_000)
    spec = simulated(endless, cost={"perHour": 3600}, budget={"cost": BUDGET_S})  # so that a second costs 1

    def find_engine():
        children = psutil.Process(process.pid).children()
        return next((each for each in children if "inferbench_simulator" in each.cmdline()), None)

    with background(tmp_path / "log", *command(tmp_path, spec)) as process:
        engine = eventually(find_engine, (tmp_path / "log").read_text)
        eventually(lambda: status(tmp_path).get("phase") == "Running", (tmp_path / "log").read_text)
        counted = status(tmp_path)["run"]["spend"]["cost"]
        process.send_signal(number)
        eventually((tmp_path / "out" / STOPPED_FILE).exists)
        assert not engine.is_running() or engine.status() == psutil.STATUS_ZOMBIE
        process.kill()

    done = run(tmp_path, spec | {"budget": {"cost": 1}})
    ended = status(tmp_path)
    assert (done.returncode, ended["failure"]["reason"], ended.get("history")) == (1, "BudgetSpent", None), done.stderr
    assert (BUDGET_S if number == signal.SIGSTOP else counted) < ended["run"]["spend"]["cost"] < BUDGET_S + 2 * GRACE_S
