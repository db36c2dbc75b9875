"""The Markdown for a pull request, from `report` and from `compare`."""

import json
import re
from dataclasses import replace
from html import unescape

import pytest
from markdown_it import MarkdownIt

from inferbench_cli import comparing
from inferbench_cli.report import markdown
from inferbench_cli.report.decision import decide
from inferbench_cli.report.markdown import blocks
from inferbench_cli.report.scope import find_scope
from inferbench_core.comparison.baseline import make_reference
from inferbench_core.measurement.client_health import ClientHealth
from inferbench_core.planning.points import measured_settings
from inferbench_core.runs import verdict
from inferbench_core.status.benchmark_status import Failure
from inferbench_core.status.figures import DEFAULT_COMPARED_PATHS
from inferbench_core.status.results import PrefixCache
from inferbench_storage import baselines
from support.pipeline import NOW, failure
from support.reports import MARKUP, entry, of_every_kind, point, repeated, study
from support.stored import SPEC, inferbench, store, store_suite
from support.suites import axis, suite

GATE = {"baseline": {"from": "./main"}, "require": ["Valid", "NoRegression"]}
SLO_GATE = {"slo": {"ttft": "200ms"}, "require": ["Valid", "SLOMet"]}
CRASH = Failure(reason="EngineCrashed", message="It ended.")
SPOILED = point().replace(client=ClientHealth(clock_step_us=10**6))
OVERLOADED = point(10, more=[failure()] * 90, concurrency=8)
SIMULATED = point().replace(simulated=True)
NOISY = [point(ttft_ms=ttft_ms, repeat=repeat) for repeat, ttft_ms in enumerate((60, 100, 170), 1)]


def gated(before, after, old_fields=None, **fields):
    """Return a run that the real gate has judged against a run of the points `before`."""
    old, new = entry("main", *before, **old_fields or {}), entry("test", *after, **GATE | fields)
    kept = make_reference(old.status, measured_settings(old.spec), "main", "./main")
    status = verdict.finish_run(new.status, new.spec, after, new.status.failure, NOW, kept)
    return replace(new, status=status, read_baseline=lambda: kept)


def report(*entries):
    return markdown.render(study(*entries))


def compare(a, b):
    return comparing.as_markdown(comparing.compare(("a", "b"), study(*a), study(*b), DEFAULT_COMPARED_PATHS))


def opening(text):
    return text.partition("\n")[0].removeprefix("## ")


def unfolded(text):
    return re.sub("<details>.*?</details>", "", text, flags=re.DOTALL)


def to_html(text):
    return MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(text)


@pytest.mark.parametrize(
    ("before", "after", "of_report", "of_compare", "row"),
    [
        (
            [point()],
            [point(ttft_ms=102)],
            "PASS: test has no regression",
            "PASS: no regression of over 5% in 7 figures",
            "| TTFT p50, ms | 100 | 102 | +2.0% | within 5% |",
        ),
        ([point()], [point(ttft_ms=50)], "PASS", "PASS", "| TTFT p50, ms | 100 | 50 | -50.0% | better |"),
        (
            [point()],
            [point(ttft_ms=150)],
            "FAIL: test has regressed",
            "FAIL: 4 of 7 figures regressed",
            "| **TTFT p50, ms** | **100** | **150** | **+50.0%** | **❌ regressed** |",
        ),
        (
            [point(400)],
            [point(400, more=[failure()] * 20)],
            "FAIL: test has regressed",
            "FAIL: 1 of 8 figures regressed",
            "| **failed requests** | **0.0%** | **4.8%** | **+4.8 pp** | **❌ regressed** |",
        ),
        (NOISY, NOISY, "FAIL: test could not be cleared", "UNDECIDED: noise could hide", "| +0.0% | ⚠️ too noisy |"),
        (
            [point(), point(concurrency=2)],
            [point()],
            "FAIL: test could not be cleared",
            "UNDECIDED: not everything could be compared",
            "lacks chat at concurrency 2",
        ),
        ([point()], [point(concurrency=2)], "FAIL: test could not be", "UNDECIDED: nothing was compared", ""),
        ([point()], [SPOILED], "FAIL: test has results that are not valid", "UNDECIDED", ""),
        ([SPOILED], [point()], "FAIL: test has no baseline", "UNDECIDED: nothing was compared", ""),
        ([point(), OVERLOADED], [point(), OVERLOADED], *["UNDECIDED: some points are invalid"] * 2, "within 5%"),
        ([point(), point(concurrency=8)], [point(), OVERLOADED], "FAIL", "FAIL", "failed requests (TooManyErrors)"),
        ([SIMULATED], [SIMULATED], "SIMULATED: test has no", "SIMULATED: no regression", "after (simulated)"),
        ([point()], [SIMULATED], "FAIL", "UNDECIDED: only one side is simulated", "| not judged |"),
    ],
)
def test_the_verdict_comes_first_and_then_before_and_after(before, after, of_report, of_compare, row):
    texts = report(gated(before, after)), compare([entry("a", *before)], [entry("b", *after)])
    for text, expected in zip(texts, (of_report, of_compare), strict=True):
        assert opening(text).startswith(expected)
        assert row in unfolded(text) and "Succeeded" not in unfolded(text)
        assert ("PASS" in text) == expected.startswith("PASS")


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        (entry("a", point(), **SLO_GATE), "PASS: test meets the SLO"),
        (entry("a", point(ttft_ms=900), **SLO_GATE), "FAIL: test misses the SLO"),
        (entry("a", failure=CRASH, **SLO_GATE), "FAIL: test failed to run"),
        (entry("a", point(), baseline={}), "UNDECIDED: test has no baseline, so nothing was compared"),
        (entry("a", point(), baseline={}, **SLO_GATE), "UNDECIDED: test has no baseline, so nothing was compared"),
        (gated([point()], [point(ttft_ms=150)], require=["Valid"]), "FAIL: test has regressed"),
        (gated([point()], NOISY, require=["Valid"]), "UNDECIDED: test could not be cleared of a regression"),
        (gated([point()], [SPOILED], require=[]), "UNDECIDED: test has results that are not valid"),
    ],
)
def test_each_kind_of_gate_has_its_verdict(made, expected):
    assert opening(report(made)) == expected


def test_a_verdict_on_an_earlier_spec_or_run_is_no_pass():
    passed = study(entry("a", point(), **SLO_GATE))
    assert "| 100 |" in unfolded(markdown.render(passed))
    (resource,) = passed.resources
    resource["metadata"]["generation"], resource["status"]["observedGeneration"] = 2, 1
    assert opening(markdown.render(passed)) == "UNDECIDED: the last change to test has not been judged yet"
    resource["status"] |= {"observedGeneration": 2, "phase": "Running"}
    resource["status"]["conditions"] = [each for each in resource["status"]["conditions"] if each["type"] != "Finished"]
    assert opening(markdown.render(passed)) == "UNDECIDED: test has not finished"


def test_a_report_without_a_gate_opens_with_the_decision_and_folds_the_rest():
    shown = study(entry("a", *repeated(100, 101, 102), slo={"ttft": "200ms"}))
    text = markdown.render(shown)
    assert opening(text) == blocks.escape(decide(shown, find_scope(shown)).headline)
    assert "PASS" not in text and "TTFT p99" in text and "TTFT p99" not in unfolded(text)


def test_compare_fails_if_only_b_crashed_and_does_not_pass_without_a_cell_of_a():
    assert opening(compare([entry("a", point())], [entry("b", failure=CRASH)])) == "FAIL: B failed, and A did not"
    assert opening(compare([entry("a", point(), failure=CRASH)], [entry("b", point())])).startswith("UNDECIDED")
    cells = [entry({"seed": seed}, point()) for seed in "123"]
    assert opening(compare(cells, cells[:2])) == "UNDECIDED: not everything could be compared"
    assert opening(compare(cells[:2], cells)).startswith("PASS")
    assert opening(compare(cells[:2], [*cells[:2], entry({"seed": "3"}, failure=CRASH)])).startswith("UNDECIDED")


def test_compare_does_not_pass_a_run_that_failed_its_own_gate():
    a, b = ([entry(name, point(ttft_ms=900), **SLO_GATE)] for name in "ab")
    assert opening(compare(a, b)) == "UNDECIDED: no figure regressed, but B failed a required check of its own"


def test_a_lighter_workload_is_named_beside_the_table():
    heavy = {"output_tokens": 50}
    texts = report(gated([point()], [point()], heavy)), compare([entry("a", point(), **heavy)], [entry("b", point())])
    assert all("The workload changed" in unfolded(text) for text in texts)


def test_the_commands_read_the_kept_baseline_and_compare_exits_with_0(tmp_path):
    store(tmp_path / "main")
    kept = baselines.fetch("./main", str(tmp_path / "main"), [])
    store(tmp_path / "change", SPEC | GATE, slowness=2, baseline=kept)
    row = "| **TTFT p50, ms** | **250** | **500** | **+100.0%** | **❌ regressed** |"

    without_copy = inferbench("report", tmp_path / "change", "--format", "markdown").stdout
    assert without_copy.startswith("## FAIL") and "`inferbench compare BASELINE SOURCE" in without_copy
    (tmp_path / "change" / baselines.FETCHED_BASELINE_FILE).write_text(kept.model_dump_json())
    for command in (["report"], ["compare", tmp_path / "main"]):
        done = inferbench(*command, tmp_path / "change", "--format", "markdown")
        assert done.exit_code == 0 and done.stdout.startswith("## FAIL") and row in done.stdout


def test_a_pass_under_another_slo_says_so(tmp_path):
    store(tmp_path, SPEC | SLO_GATE)
    assert inferbench("report", tmp_path, "--format", "markdown").stdout.startswith("## FAIL")
    text = inferbench("report", tmp_path, "--slo", "ttft=1s", "--format", "markdown").stdout
    assert text.startswith("## PASS") and "recomputed for" in unfolded(text)


def test_a_suite_shows_each_cell_against_its_twin(tmp_path):
    store_suite(tmp_path, suite(axis("seed", "seed", 1, 2), template=SPEC) | {"compare": [{"seed": 1}]})
    text = inferbench("report", tmp_path, "--format", "markdown").stdout
    assert opening(text) == "PASS: test has no regression"
    assert "| seed=2 against seed=1 | chat at concurrency 1 |" in unfolded(text)


def test_a_key_in_the_baseline_stays_hidden():
    engine = {"type": "llama-cpp", "args": ["--api-key", "planted-in-the-baseline"]}
    text = report(gated([point()], [point()], {"engine": engine}, engine={"type": "llama-cpp"}))
    assert "spec.engine.args" in text and "planted" not in text


def test_the_hit_rate_is_shown_if_both_sides_have_it():
    def hitting(rate):
        made = entry("a", point())
        results = [each.replace(prefix_cache=PrefixCache(hit_rate=rate)) for each in made.status.results]
        return study(replace(made, status=made.status.replace(results=results)))

    found = comparing.compare(("a", "b"), hitting(0.8), hitting(0), ["ttftMs.p50"])
    assert "prefix cache hits 80.0% 0.0% -80.0 pp" in " ".join(comparing.as_text(found).split())
    assert "| prefix cache hits | 80.0% | 0.0% | -80.0 pp |  |" in comparing.as_markdown(found)
    assert comparing.as_json(found)["pairs"][0]["cacheHitRates"] == [
        {"point": "chat at concurrency 1", "a": 0.8, "b": 0}
    ]
    one_sided = comparing.compare(("a", "b"), hitting(0.8), hitting(None), ["ttftMs.p50"])
    assert "80.0%" not in comparing.as_text(one_sided) and "0.8" not in json.dumps(comparing.as_json(one_sided))


def test_names_stay_text():
    rendered = to_html(markdown.render(of_every_kind()))
    assert ">invalid: ClockStepped</td>" in rendered and ">simulated</td>" in rendered
    compared = to_html(compare([entry("a", point())], [entry({"x": name}, point()) for name in (MARKUP, "y")]))
    for html in (rendered, compared):
        assert not re.search("<(img|a|em)[ >]", html) and f"{MARKUP}</td>" in unescape(html)


@pytest.mark.parametrize("text", ["- a", "+ a", "---", "12. a", "1) a", "# a", "> a", "```", "</details>", "-5% \\"])
def test_text_at_the_start_of_a_line_stays_text(text):
    assert unescape(to_html(blocks.escape(text))) == f"<p>{text}</p>\n"


def test_nobody_is_mentioned_and_nothing_is_linked():
    text = report(entry("@team a@-b.example #12 GH-3 :smile: https://www.a.example"))
    assert not re.search(r"@team|a@-b|#12|GH-3|:smile|https://|www\.", text)


def test_a_long_comparison_fits_a_comment_and_keeps_its_regression_in_sight():
    def cells(slow):
        return [entry({"x": f"{n} {'長' * 300}"}, point(5, ttft_ms=200 if n == slow else 100)) for n in range(60)]

    text = compare(cells(None), cells(59))
    assert len(text.encode()) <= blocks.MAX_BYTES
    assert "**x=59 " in unfolded(text) and "of 420 rows matter most" in text


@pytest.mark.parametrize(("spare_bytes", "sign"), [(-1000, "rows. `--format html` has them all"), (None, "not fit")])
def test_a_report_is_shortened_until_it_fits(monkeypatch, spare_bytes, sign):
    shown = of_every_kind()
    whole = markdown.render(shown)
    monkeypatch.setattr(blocks, "MAX_BYTES", most := len(whole.encode()) + spare_bytes if spare_bytes else 2000)
    text = markdown.render(shown)
    assert len(text.encode()) <= most and sign in text and opening(text) == opening(whole)
    assert text.count("<details>") == text.count("</details>")
