"""`inferbench list` on folders. tests/integration/test_reading.py has the cluster and S3."""

import json
import shlex
import shutil

import pytest

from inferbench_cli.listing import Row, format_rows
from inferbench_core.status.benchmark_status import Failure
from inferbench_core.status.results import Capacity
from support.stored import SPEC, inferbench, reported, store, store_cells, store_suite
from support.suites import SEEDS, suite
from support.trends import edit_status, store_in_place

SIZED = SPEC | {"slo": {"ttft": "1s", "rate": 50}}


def listed(*arguments):
    done = inferbench("list", *arguments, "--format", "json")
    assert done.exit_code == 0, done.stderr
    return json.loads(done.stdout)


def test_runs_at_any_depth_come_newest_first_with_a_source_that_report_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store("results/a b", SIZED, "sized", day=1)
    store("results/night/20300104-000000-run3", SPEC | {"slo": {"ttft": "1ms"}}, "night", day=3)
    store("results/night/20300103-000000-run2", name="night", day=2, failure=Failure(reason="OutOfMemory", message="."))
    runs = listed()["runs"]
    assert [(each["id"], each["verdict"]) for each in runs] == [
        ("run3", "Ready, SLO missed"),
        ("run2", "Failed: OutOfMemory"),
        ("run1", "Ready, SLO met"),
    ]
    statuses = [reported(each["source"])["status"] for each in runs]
    assert [each["run"]["id"] for each in statuses] == ["run3", "run2", "run1"]
    assert ("summary" in runs[1], runs[2]["summary"]["ttftP99Ms"]) == (False, statuses[2]["summary"]["ttftP99Ms"])

    last = inferbench("list").stdout.splitlines()[-1]
    assert shlex.split(last)[-2:] == [str(statuses[2]["capacity"][0]["replicas"]), "results/a b"]
    assert [each["id"] for each in listed("--limit", 1)["runs"]] == ["run3"]
    assert listed("pvc://claim/night", "--claim", "claim=results")["runs"][0]["source"] == (
        "pvc://claim/night/20300104-000000-run3"
    )


def test_a_suite_is_one_row_unless_its_cells_are_asked_for_or_are_all_there_is(tmp_path):
    matrix = suite(SEEDS, template=SPEC)
    store_suite(tmp_path / "local", matrix, finished=2)
    store_cells(tmp_path / "artifacts", matrix)
    assert "2 of 3 cells ready" in inferbench("list", tmp_path / "local").stdout
    assert [each["kind"] for each in listed(tmp_path / "local")["runs"]] == ["InferenceBenchmarkSuite"]
    assert len(listed(tmp_path / "local", "--cells")["runs"]) == 3
    titles = {each["title"] for each in listed(tmp_path / "artifacts")["runs"]}
    assert titles == {f"test: seed={seed}" for seed in SEEDS["values"]}


@pytest.mark.parametrize(("slo_met", "shown"), [(True, "at most 9"), (False, "")])
def test_the_replicas_are_those_of_the_most_demanding_scenario_and_absent_if_one_is_not_sized(slo_met, shown):
    capacity = [
        Capacity(scenario="chat", rate_per_replica=25, replicas=2),
        Capacity(scenario="rag", rate_per_replica=6, replicas=9, upper_bound=True),
    ]
    row = Row(kind="", name="a", title="a", verdict="Ready", slo_met=slo_met, capacity=capacity)
    assert format_rows([row], [], False).splitlines()[-1].partition("Ready")[2].strip() == shown


@pytest.mark.parametrize(("confirmed", "shown"), [(True, "a confirmed gain of 19%"), (False, "no confirmed gain")])
def test_a_tuned_suite_gives_what_tuning_found(tmp_path, confirmed, shown):
    store_suite(tmp_path, suite(SEEDS, template=SPEC))
    edit_status(tmp_path, best={"cell": "a", "improvement": 0.19, "confirmed": confirmed, "message": ""})
    assert shown in inferbench("list", tmp_path).stdout
    assert listed(tmp_path)["runs"][0]["best"]["confirmed"] == confirmed


def test_a_past_run_is_listed_once_and_has_a_source_only_if_it_is_stored(tmp_path):
    store_in_place(tmp_path / "latest", [{}])
    shutil.copytree(tmp_path / "latest", tmp_path / "copy")
    store_in_place(tmp_path / "latest", [{}, {}, {}])
    assert [(each["id"], each.get("source")) for each in listed(tmp_path)["runs"]] == [
        ("run2", f"{tmp_path}/latest"),
        ("run1", None),
        ("run0", f"{tmp_path}/copy"),
    ]


@pytest.mark.parametrize(
    "content", ["", "[]", '{"apiVersion": "inferbench.dev/v9"}', '{"apiVersion": "inferbench.dev/v1alpha1"}', "\x1b[2J"]
)
def test_a_damaged_result_is_named_and_hides_no_other_not_even_its_own_cells(tmp_path, content):
    store_suite(tmp_path / "broken", suite(SEEDS, template=SPEC))
    (tmp_path / "broken/result.json").write_text(content)
    (tmp_path / "cancelled/parts").mkdir(parents=True)
    found, done = listed(tmp_path), inferbench("list", tmp_path)
    assert (len(found["runs"]), done.stderr.splitlines()) == (3, found["problems"])
    assert [each.split()[0] for each in found["problems"]] == [
        f"{tmp_path}/broken/result.json",
        f"{tmp_path}/cancelled",
    ]


def test_no_measurement_is_read_and_a_run_under_way_shows_no_figures(tmp_path):
    store(tmp_path)
    next((tmp_path / "measurements").iterdir()).write_text("damaged")
    edit_status(tmp_path, phase="Running", progress="1/2", conditions=[])
    [run] = listed(tmp_path)["runs"]
    assert (run["verdict"], "summary" in run, "ready" in run) == ("Running 1/2", False, False)


def test_a_link_to_a_parent_does_not_list_a_run_again(tmp_path):
    store(tmp_path / "a")
    (tmp_path / "a/up").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to(tmp_path / "a")
    assert listed(tmp_path) == {"runs": listed(tmp_path / "a")["runs"], "problems": []}


@pytest.mark.parametrize(
    ("arguments", "exit_code", "words"),
    [
        ([], 2, "there is no folder ./results; name a SOURCE, or add --cluster"),
        (["absent"], 2, "absent does not exist"),
        ([".", "-A"], 2, "give only one"),
        (["-A", "-n", "team"], 2, "remove -n"),
        (["--kubeconfig", "absent"], 2, "there is no kubeconfig at absent"),
        (["."], 0, "There is no run in ."),
    ],
)
def test_nothing_to_list_says_why(tmp_path, monkeypatch, arguments, exit_code, words):
    monkeypatch.chdir(tmp_path)
    done = inferbench("list", *arguments)
    assert (done.exit_code, done.stdout, words in done.stderr) == (exit_code, "", True), done.stderr
