"""Background work defers to the workers, but never so far that other programs on a busy machine starve it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferbench_loadgen import priority

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a priority for each thread")


@pytest.mark.parametrize(("cores", "increase"), [({3}, 19), ({0, 1}, 5)])
def test_only_a_single_core_gets_the_lowest_priority(monkeypatch, cores, increase):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    before, policy = os.nice(0), os.sched_getscheduler(0)
    with ThreadPoolExecutor(1, initializer=priority.lower) as background:
        assert background.submit(os.nice, 0).result() == min(before + increase, 19)
        assert background.submit(os.sched_getscheduler, 0).result() == (os.SCHED_IDLE if len(cores) == 1 else policy)
    assert (os.nice(0), os.sched_getscheduler(0)) == (before, policy)


@pytest.mark.parametrize(("cores", "expected"), [({3}, ["yield"]), ({0, 1}, [])])
def test_a_time_slice_is_given_up_only_on_a_single_core(monkeypatch, cores, expected):
    calls = []
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores)
    monkeypatch.setattr(os, "sched_yield", lambda: calls.append("yield"))
    priority.give_way()
    assert calls == expected
