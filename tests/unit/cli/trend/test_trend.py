"""`report --trend`, from stored runs and from a history alone."""

import csv
import io
import json

import pytest

from inferbench_cli.sources import Places
from inferbench_cli.trend import charts
from inferbench_cli.trend.loading import load_trend
from inferbench_core.status.benchmark_status import Failure
from support.specs import on_gpu, scenario
from support.stored import SPEC, inferbench, reported, store, store_cells
from support.suites import SEEDS, suite
from support.system import ROOT
from support.trends import edit_status, store_in_place, store_side_by_side

STORED = ROOT / "tests/formats"
CRASH = Failure(reason="EngineCrashed", message="It died.")
LONGER = SPEC | {"scenarios": [scenario(input_tokens=99, concurrency=[1], requests=4)]}
both_ways = pytest.mark.parametrize("keep", [store_side_by_side, store_in_place])


def engine(**fields):
    return on_gpu("vllm", **fields) | {"scenarios": SPEC["scenarios"]}


def records(*sources):
    return reported("--trend", *sources)["runs"]


def text_of(*arguments):
    done = inferbench("report", "--trend", *arguments)
    assert done.exit_code == 0, done.stderr
    return " ".join(done.stdout.split())


def chart_of(source, title):
    [series] = load_trend([str(source)], Places()).series
    return next(each.spec["datasets"] for each in charts.draw_series(series) if each.title == title)


@both_ways
def test_a_move_is_told_with_what_changed_there(tmp_path, keep):
    before = {"image": "vllm:1", "engineVersion": "1", "driverVersion": "570", "gpuProduct": "A30", "modelCommit": "a"}
    after = {"image": "vllm:2", "engineVersion": "2", "driverVersion": "580", "gpuProduct": "L4", "modelCommit": "b"}
    old = {"spec": engine(args=["--kept", "--size", "1"]), "environment": before}
    new = {"spec": engine(args=["--kept", "--size", "2"], maxSequences=8), "environment": after}
    rebuilt = [new | {"environment": after | {"imageDigest": f"sha256:{digit * 64}"}} for digit in "01"]
    keep(
        tmp_path,
        [old, old | {"slowness": 1.02}, rebuilt[0] | {"slowness": 1.5}, rebuilt[1], rebuilt[1] | {"slowness": 2}],
    )
    runs = records(tmp_path)
    assert ["ttft_p50_ms" in each["worse"] for each in runs] == [False, False, True, False, True]
    assert "ttft_p50_ms" in runs[3]["better"]
    assert set(runs[2]["changes"]) == {
        "image from vllm:1 to vllm:2",
        "engine version from 1 to 2",
        "driver from 570 to 580",
        "GPU from A30 to L4",
        "model commit from a to b",
        "flags (added --size 2, removed --size 1)",
        "engine.maxSequences from unset to 8",
    }
    assert [each["changes"] for each in runs[3:]] == [["image digest from 000000000000 to 111111111111"], []]
    assert "TPOT p50 x2.0. Nothing known changed." in text_of(tmp_path)
    assert [each["label"] for each in chart_of(tmp_path, "TTFT p50")["labels"]] == ["image +6", "image digest"]


@both_ways
@pytest.mark.parametrize(("jitter", "is_move"), [(0.001, True), (0.2, False)])
def test_a_difference_within_the_noise_of_the_repeats_is_no_move(tmp_path, keep, jitter, is_move):
    day = {"spec": SPEC | {"repeats": 3}, "jitter": jitter}
    keep(tmp_path, [day, day | {"slowness": 1.15}])
    assert bool(records(tmp_path)[1]["worse"]) == is_move
    assert ("No figure has moved beyond the noise" in text_of(tmp_path)) != is_move


@both_ways
@pytest.mark.parametrize(
    "other",
    [
        {"spec": LONGER},
        {"spec": SPEC | {"model": {"name": "another"}}},
        {"environment": {"simulated": True}},
        {"environment": {"dataDigests": {"chat": "sha256:1"}}},
    ],
)
def test_runs_that_measured_different_things_are_neither_compared_nor_joined(tmp_path, keep, other):
    keep(tmp_path, [{}, other | {"slowness": 2}, {}])
    runs = records(tmp_path)
    assert [(each["compared"], each["worse"], each["better"]) for each in runs[1:]] == [(False, [], []), (True, [], [])]
    assert runs[2]["previous_run_id"] == "run0"
    assert [row["line"] for row in chart_of(tmp_path, "Throughput")["rows"]] == [0, 1, 0]
    assert "Not compared, as" in text_of(tmp_path)


@both_ways
def test_capacity_is_followed_while_the_limits_stay_the_same(tmp_path, keep):
    days = [{"spec": SPEC | {"slo": {"ttft": limit, "rate": 50}}} for limit in ("1s", "1s", "2s", "2s")]
    keep(tmp_path, days)
    runs = records(tmp_path)
    assert all(each["replicas"] > 1 and each["rate_per_replica"] for each in runs)
    assert runs[2]["changes"] == ["SLO from TTFT 1000 ms to TTFT 2000 ms"]
    assert [row["line"] for row in chart_of(tmp_path, "Capacity")["rows"]] == [0, 0, 2, 2]
    assert [row["line"] for row in chart_of(tmp_path, "TTFT p50")["rows"]] == [0, 0, 0, 0]


def test_the_busiest_point_of_a_run_that_misses_its_slo_does_not_pass_for_a_gain(tmp_path):
    spec = SPEC | {"scenarios": [scenario(concurrency=[1, 2], requests=4)], "slo": {"ttft": "1s"}}
    store_side_by_side(tmp_path, [{"spec": spec}, *[{"spec": spec, "slowness": 3}] * 2])
    for folder in sorted(tmp_path.iterdir())[1:]:
        light, heavy = json.loads((folder / "result.json").read_text())["status"]["results"]
        heavy["throughput"]["outputTokensPerSecond"] *= 2
        edit_status(folder, results=[light, heavy])
    assert [(each["concurrency"], each["compared"]) for each in records(tmp_path)] == [
        (1, False),
        (2, False),
        (2, True),
    ]
    assert text_of(tmp_path).endswith("The SLO is no longer met.")


@both_ways
def test_a_run_that_failed_or_is_not_valid_is_shown_and_passed_over(tmp_path, keep):
    void = {"type": "Valid", "status": "False", "reason": "CpuFallback", "message": "."}
    keep(tmp_path, [{}, {"failure": CRASH}, {}, {"slowness": 0.1}])
    last = max(tmp_path.rglob("result.json")).parent
    conditions = json.loads((last / "result.json").read_text())["status"]["conditions"]
    edit_status(last, conditions=[each | void if each["type"] == "Valid" else each for each in conditions])
    assert [(each["counts"], each.get("previous_run_id")) for each in records(tmp_path)] == [
        (True, None),
        (False, None),
        (True, "run0"),
        (False, None),
    ]
    drawn = chart_of(tmp_path, "TTFT p50")
    assert ([row["valid"] for row in drawn["rows"]], len(drawn["crosses"])) == ([True, True, False], 1)
    assert "The last run of test does not count." in text_of(tmp_path)
    assert "No figure has moved since" in text_of(tmp_path)


@pytest.mark.parametrize(("precision", "is_move"), [(0.01, True), (0.25, False)])
def test_the_answer_of_a_search_is_as_noisy_as_its_precision_and_its_latency_is_not_compared(
    tmp_path, precision, is_move
):
    store_side_by_side(tmp_path, [{}, {"slowness": 2}])
    search = {"scenario": "chat", "over": "rate", "outcome": "Found", "objective": "", "message": ""}
    for folder, rate in zip(sorted(tmp_path.iterdir()), (10, 9), strict=True):
        [result] = json.loads((folder / "result.json").read_text())["status"]["results"]
        result |= {"concurrency": None, "rate": rate, "searchAnswer": True}
        result["throughput"]["outputTokensPerSecond"] = rate * 5
        edit_status(folder, results=[result], searches=[search | {"load": rate, "precision": precision}])
    assert records(tmp_path)[1]["worse"] == (["output_tokens_per_second"] if is_move else [])


def test_the_folders_of_the_first_release_are_listed_and_followed():
    assert not json.loads(inferbench("list", STORED, "--format", "json").stdout)["problems"]
    assert any(each["counts"] and each["workload"] for each in records(STORED))


def test_small_moves_add_up_and_an_old_gain_hides_no_new_loss(tmp_path):
    store_side_by_side(tmp_path / "creeping", [{"slowness": 1.02**day} for day in range(5)])
    assert not any(each["worse"] for each in records(tmp_path / "creeping"))
    assert "Worse since" in text_of(tmp_path / "creeping")
    store_side_by_side(tmp_path / "fallen", [{"slowness": each} for each in (2, 1, 1.2)])
    assert "the last valid run is worse than the one before it. Better since" in text_of(tmp_path / "fallen")


def test_the_history_of_the_first_release_is_shown_and_not_compared(tmp_path):
    store(tmp_path, day=9)
    summary = {"scenario": "chat", "concurrency": 1, "outputTokensPerSecond": 99, "ttftP50Ms": 5}
    times = [dict.fromkeys(("startedAt", "finishedAt"), f"2020-01-0{day}T00:00:00Z") for day in (2, 1)]
    old = {"ready": True, "reason": "Succeeded", "summary": summary}
    edit_status(tmp_path, history=[old | at | {"id": f"old{n}", "image": f"vllm:{n}"} for n, at in enumerate(times)])
    runs = records(tmp_path)
    assert [(each["counts"], each["compared"]) for each in runs] == [(True, False)] * 3
    assert (runs[1]["output_tokens_per_second"], runs[1]["changes"]) == (99, ["image from vllm:1 to vllm:0"])
    assert "No line joins them." in text_of(tmp_path)


def test_each_cell_has_its_own_trend_and_a_damaged_run_hides_no_other(tmp_path):
    for day in range(3):
        store_cells(tmp_path, suite(SEEDS, template=SPEC), day=day, slowness=1 + day)
    min(tmp_path.rglob("result.json")).write_text("{")
    assert len(records(tmp_path)) == 8
    assert len({each["benchmark"] for each in records(tmp_path)}) == 3
    for form in ("table", "markdown"):
        text = text_of(tmp_path, "--format", form)
        assert ("Of 3 scenarios, 3 got worse." in text, "Left out: 1 result" in text) == (True, True)


def test_folders_that_hold_one_run_each_make_one_trend_and_a_copy_counts_once(tmp_path):
    for day, name in enumerate(["monday", "tuesday"]):
        store(tmp_path / name, name=name, day=day)
    store(tmp_path / "copy", name="monday")
    runs = records(tmp_path / "tuesday", tmp_path / "monday", tmp_path / "copy")
    assert [(each["run_id"], each["compared"]) for each in runs] == [("run0", False), ("run1", True)]
    assert [each["compared"] for each in records(tmp_path)] == [False, False]


@both_ways
def test_no_format_shows_a_key_or_lets_a_name_act(tmp_path, keep):
    hostile = {"spec": engine(args=["--api-key", "hunter2"]), "environment": {"image": "=<b>@you\x1b[2J"}}
    keep(tmp_path, [{"spec": engine(), "environment": {"image": "plain"}}, hostile, {"failure": CRASH}])
    texts = {form: text_of(tmp_path, "--format", form) for form in ("table", "markdown", "csv", "json")}
    assert not any("hunter2" in text or "\x1b" in text for text in texts.values())
    assert "--api-key" in texts["table"] and "<b>" not in texts["markdown"]
    rows = list(csv.DictReader(io.StringIO(inferbench("report", "--trend", tmp_path, "--format", "csv").stdout)))
    assert [(row["concurrency"], row["ttft_p50_ms"]) for row in rows] == [("1", "250.0"), ("1", "250.0"), ("", "")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--format", "vllm"], "--trend has no format vllm; choose from table, markdown, html, json, csv"),
        (["--slo", "ttft=1s"], "remove --slo"),
        ([], "there is no finished run in"),
    ],
)
def test_what_a_trend_cannot_do_is_refused(tmp_path, arguments, words):
    done = inferbench("report", "--trend", tmp_path, *arguments)
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


def test_a_benchmark_that_only_failed_still_has_a_table(tmp_path):
    store_side_by_side(tmp_path, [{"failure": CRASH}] * 2)
    assert text_of(tmp_path).count("Failed: EngineCrashed") == 3
    assert text_of(tmp_path).endswith("No run has a valid point.")


@both_ways
def test_a_failed_run_is_only_in_the_series_of_its_own_scenarios(tmp_path, keep):
    other = SPEC | {"scenarios": [SPEC["scenarios"][0] | {"name": "other"}]}
    keep(tmp_path, [{}, {"spec": other}, {"spec": other, "failure": CRASH}])
    assert [each["run_id"] for each in records(tmp_path) if each["scenario"] != "other"] == ["run0"]
    assert [each["run_id"] for each in records(tmp_path) if each["scenario"] == "other"] == ["run1", "run2"]


def test_the_headline_gives_what_got_better_after_what_got_worse(tmp_path):
    store_side_by_side(
        tmp_path, [{"spec": SPEC | {"cost": {"perHour": price}}, "slowness": 1 / price} for price in (1, 2)]
    )
    worse, _, better = text_of(tmp_path).rpartition("Worse since")[2].partition(" Better: ")
    assert "cost" in worse and "TTFT p50 -50%" in better
