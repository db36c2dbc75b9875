"""What a grown load generator sends, and how much room it finds for more processes."""

import json

import pytest

from inferbench_core.planning.points import sweep_points
from inferbench_loadgen.points import spare_cores
from support.pipeline import spec
from support.specs import dataset, scenario, trace
from support.traffic import lanes_of, read, sent

GIB = 1 << 30


@pytest.fixture
def workloads(tmp_path):
    def write(name, rows):
        (tmp_path / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return tmp_path / name

    chats = write("chats", [{"prompt": f"Question {number}?"} for number in range(90)])
    rows = [{"timestamp": n, "input_length": 600, "output_length": 3, "hash_ids": [0, n + 1]} for n in range(30)]
    log = write("log", [{"at": 1_700_000_000 + n, "text": f"Question {n}?"} for n in range(30)])
    columns = {"time": "at", "prompt": "text"}
    return {
        "synthetic": {"synthetic": {"inputTokens": 60, "sharedPrefixTokens": 40}},
        "dataset": dataset(chats, "jsonl"),
        "trace": trace(write("trace", rows)),
        "pool": {"synthetic": {"inputTokens": 60, "pool": "docs", "prompts": 5}},
        "reused rows": dataset(chats, "jsonl", reusePrompts=True),
        "reused log": {"trace": {"url": str(log), "format": "columns", "columns": columns, "reusePrompts": True}},
    }


def openings(planned, number, **assignment):
    return {each.bodies[0]["messages"][0]["content"][:30] for each in sent(planned, number, **assignment)}


@pytest.mark.parametrize("kind", ["synthetic", "dataset", "trace", "pool", "reused rows", "reused log"])
def test_no_prompt_of_a_retry_begins_like_one_of_an_earlier_try(workloads, kind):
    planned = spec(gpu={}, scenarios=[scenario(workload=workloads[kind], rate=[5, 6])])
    tries = [openings(planned, 0, retry=retry) for retry in range(3)]
    assert len(set().union(*tries)) == sum(map(len, tries))


@pytest.mark.parametrize("kind", ["pool", "reused rows", "reused log"])
@pytest.mark.parametrize(("first_retry", "retry"), [(0, 1), (2, 0), (2, 1)])
def test_a_later_point_repeats_the_prompts_of_the_first_ones_last_try(workloads, kind, first_retry, retry):
    planned = spec(gpu={}, scenarios=[scenario(workload=workloads[kind], rate=[5, 6])])
    earlier = [(sweep_points(planned)[0], first_retry)]
    assert openings(planned, 1, retry=retry, earlier=earlier) == openings(planned, 0, retry=first_retry)


def test_pods_that_outnumber_a_later_scenarios_slots_still_send_all_its_arrivals():
    planned = spec(scenarios=[scenario(rate=[5], requests=12, maxInFlight=2)])
    lanes = [lane for pod in range(4) for lane in lanes_of(planned, pod=pod, pods=4)]
    assert sorted(each for lane in lanes for each in read(lane.measured, 99)) == sent(planned)


def test_added_processes_share_the_same_requests_and_each_has_a_client():
    planned = spec(scenarios=[scenario(concurrency=[3], requests=12)])
    lanes = lanes_of(planned, min_processes=4)
    assert [len(lane.config.first_due_ns) for lane in lanes] == [1, 1, 1]
    assert sorted(each for lane in lanes for each in read(lane.measured, 99)) == sent(planned)


@pytest.mark.parametrize(
    ("idle_cores", "files", "expected"),
    [
        (2.8, {"cpu.max": "max 100000", "memory.max": "max", "memory.current": "1"}, 3),
        (0.5, {}, 0),
        (8, {}, 7),
        (8, {"cpu.max": "250000 100000"}, 1),
        (8, {"cpu/cpu.cfs_quota_us": "20000", "cpu/cpu.cfs_period_us": "100000"}, 0),
        (8, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 7),
        (8, {"memory.max": str(GIB), "memory.current": str(GIB * 3 // 4)}, 1),
    ],
)
def test_a_process_is_spare_only_with_an_idle_core_and_within_the_limits(
    tmp_path, monkeypatch, idle_cores, files, expected
):
    monkeypatch.setattr(spare_cores, "list_allowed_cores", lambda: list(range(8)))
    monkeypatch.setattr(spare_cores.psutil, "virtual_memory", lambda: type("Memory", (), {"available": 8 * GIB}))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert spare_cores.count_spare_processes(1, (0, 0), (idle_cores, 8), tmp_path) == expected
