"""This benchmark times `inferbench report` on a suite of 300 cells and a million requests, and its page's filter."""

import shutil
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import table
from playwright.sync_api import Error as BrowserError
from playwright.sync_api import Page, sync_playwright
from rig import BenchError, Rig, run_client

from inferbench_core.manifest import Suite, parse_resource
from inferbench_core.measurement.records import Histogram, Measurement, Point
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.samples import GpuSample, Telemetry
from inferbench_core.measurement.totals import Totals
from inferbench_core.planning.points import resolve, sweep_points
from inferbench_core.runs import verdict
from inferbench_core.spec.benchmark_spec import API_VERSION
from inferbench_core.spec.suite_spec import SUITE_KIND
from inferbench_core.status.benchmark_status import Failure, Run, Status
from inferbench_core.status.suite_status import SuiteStatus
from inferbench_core.suites import suite_verdict
from inferbench_core.suites.cells import Cell
from inferbench_storage import results_folder
from inferbench_storage.folder import folder_at

INFERBENCH = Path(sys.executable).with_name("inferbench")
REQUESTS = 1_000_000
TOKENS = 128
START = datetime(2030, 1, 1, tzinfo=UTC)
COLUMNS = ("form", "wall s", "CPU s", "peak MiB", "size KiB", "wall / json's")
STEP_COLUMNS = ("step", "median ms", "worst ms", "charts ms", "worst charts ms")
TRIES = 5
PATIENCE_MS = 120_000
# This acts on the page, and returns the times until the next frame, and until the frame after the charts in view.
TIME_STEP = """async ([selector, text]) => {
  const giveUpAt = performance.now() + 60_000;
  const painted = () => new Promise((done, fail) => {
    setTimeout(fail, giveUpAt - performance.now(), new Error("the charts in view were not drawn in a minute"));
    requestAnimationFrame(() => scheduler.postTask(done, { priority: "user-blocking" }));
  });
  const isWaiting = (chart) => {
    const box = chart.getBoundingClientRect();
    return chart.checkVisibility() && box.bottom > 0 && box.top < innerHeight && !("drawn" in chart.dataset);
  };
  const control = document.querySelector(selector), start = performance.now();
  if (text) Object.assign(control, { value: text }).dispatchEvent(new Event("input", { bubbles: true }));
  else control?.click();
  await painted();
  const answered = performance.now();
  while ([...document.querySelectorAll(".chart")].some(isWaiting)) await painted();
  return [answered - start, performance.now() - start];
}"""
STEPS = {
    "tick a value": ["#filter [type=checkbox]", ""],
    "type a name": ["#filter [type=search]", "gpus=2"],
    "clear": ["#filter [type=reset]", ""],
}
SPEC = {
    "template": {
        "engine": {"type": "simulator"},
        "scenarios": [{"name": "chat", "load": {"concurrency": [1, 4, 16, 64], "requests": 1000}}],
        "slo": {"ttft": "300ms", "tpot": "40ms"},
        "cost": {"perGpuHour": 2},
    },
    "matrix": [
        {"name": "model", "field": "model.name", "values": [f"example/model-{size}B" for size in range(2, 12)]},
        {"name": "batch", "field": "engine.maxSequences", "values": [8, 16, 32, 64, 128]},
        {"name": "gpus", "field": "gpu.count", "values": [1, 2, 4]},
        {"name": "cache", "field": "engine.prefixCaching", "values": [True, False]},
    ],
}


def run(rig: Rig, runs: int) -> None:
    folder, report = rig.folder / "suite", rig.folder / "report"
    cells, requests = write_suite(folder, rig.scaled(REQUESTS))
    table.head(f"A report of {cells} cells and {requests:,} requests", COLUMNS)
    on_both_cores = ["taskset", "--cpu-list", f"{rig.server_core},{rig.client_core}"]  # as no server runs
    for _ in range(runs):
        reading_s = None
        for name, options in {
            "json": ["--format", "json"],  # which only reads the statuses
            "table": ["--format", "table"],
            "markdown": ["--format", "markdown"],
            "html": ["--format", "html"],
            "html --slo": ["--format", "html", "--slo", "ttft=200ms,tpot=30ms"],  # which scores each request again
        }.items():
            with table.attempt(name):
                usage = run_client(rig, [*on_both_cores, INFERBENCH, "report", folder, *options, "-o", report], report)
                wall_s, size_kib = usage.times_s[-1] - usage.times_s[0], report.stat().st_size / 1024
                reading_s = reading_s or wall_s
                figures = f"{wall_s:.1f}", f"{usage.cpu_s[-1]:.1f}", f"{usage.peak_mib:.0f}", f"{size_kib:,.0f}"
                table.row(COLUMNS, [name, *figures, table.ratio(wall_s, reading_s)])
    table.head(f"Waits, {TRIES} times each: for an answer, and for the charts in view", STEP_COLUMNS)
    _print_waits("--help", [[_time_help_ms()] for _ in range(TRIES)])
    with table.attempt("the page"):
        _time_page(report)


def _time_help_ms() -> float:
    start_s = time.perf_counter()
    subprocess.run([INFERBENCH, "--help"], check=True, capture_output=True)
    return 1000 * (time.perf_counter() - start_s)


def _time_page(report: Path) -> None:
    """Time the filter in Chromium, with the frontier's charts in view."""
    if not (program := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        raise BenchError("Chromium is not installed; run hack/system-packages integration")
    if not report.exists():
        raise BenchError("no page was written")
    try:
        with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
            page = browser.new_page(viewport={"width": 1440, "height": 900}, offline=True)
            address = Path(shutil.copy(report, report.with_suffix(".html"))).as_uri()
            _print_waits("open the page", [_time_opening_ms(page, address) for _ in range(TRIES)])
            waits: dict[str, list[list[float]]] = {name: [] for name in STEPS}
            for name in [*STEPS] * TRIES:
                page.wait_for_timeout(1000)  # A reader pauses, in which time the charts just out of view are drawn.
                waits[name].append(page.evaluate(TIME_STEP, STEPS[name]))
    except BrowserError as error:
        raise BenchError(error.message) from None
    for name, some in waits.items():
        _print_waits(name, some)


def _time_opening_ms(page: Page, address: str) -> list[float]:
    page.goto("about:blank")
    page.goto(address, timeout=PATIENCE_MS)
    loaded_ms = page.evaluate("performance.now()")
    page.evaluate("document.getElementById('frontier').scrollIntoView({behavior: 'instant'})")
    page.wait_for_selector("#frontier .chart[data-drawn]", timeout=PATIENCE_MS)  # so that a broken page cannot hang
    page.evaluate(TIME_STEP, ["#nothing", ""])
    return [loaded_ms, page.evaluate("performance.now()")]


def _print_waits(name: str, waits_ms: list[list[float]]) -> None:
    cells = [f"{pick(some):,.0f}" for some in zip(*waits_ms, strict=True) for pick in (statistics.median, max)]
    table.row(STEP_COLUMNS, [name, *cells, "-", "-"][: len(STEP_COLUMNS)])


def write_suite(path: Path, requests: int) -> tuple[int, int]:
    """Score and store the suite as a real run would, and return its numbers of cells and requests.

    The largest model fails on one GPU, so that the report has failed cells too.
    """
    suite = parse_resource({"apiVersion": API_VERSION, "kind": SUITE_KIND, "metadata": {"name": "large"}, "spec": SPEC})
    assert isinstance(suite, Suite)
    too_large = Failure(reason="OutOfMemory", message="The weights do not fit.", hint="Raise gpu.count.")
    fitting = [cell for cell in suite.cells if _billions(cell) < 11 * cell.spec.gpu_count]
    each = -(-requests // sum(len(sweep_points(resolve(cell.spec))) for cell in fitting))
    random, statuses, total = np.random.default_rng(0), {}, 0
    for cell in suite.cells:
        spec, folder, at = resolve(cell.spec), folder_at(path / cell.key), START
        measurements = []
        for number, point in enumerate(sweep_points(spec) if cell in fitting else (), 1):
            measurements.append(made := _measurement(cell, point, each, at, random))
            results_folder.write_measurement(folder, number, made)
            at, total = at + timedelta(microseconds=made.window_us, seconds=5), total + len(made.rows)
        started = Status(run=Run(id="run", spec_hash="hash", attempt=1, started_at=START))
        statuses[cell.name] = verdict.finish_run(started, spec, measurements, None if measurements else too_large, at)
        results_folder.write_result(folder, suite.benchmark(cell).resource, statuses[cell.name])
    status = suite_verdict.judge_suite(SuiteStatus(), suite.spec, suite.cells, statuses, START)
    results_folder.write_result(folder_at(path), suite.resource, status)
    return len(suite.cells), total


def _billions(cell: Cell) -> int:
    return int(cell.values["model"].rpartition("-")[2].removesuffix("B"))


def _measurement(cell: Cell, point: Point, count: int, at: datetime, random: np.random.Generator) -> Measurement:
    clients, gpus, batch = point.concurrency or 1, cell.spec.gpu_count, int(cell.values["batch"])
    step_us = (4000 + 2500 * _billions(cell) / gpus**0.7) * (1 + min(clients, batch) / 60)
    waiting_us = max(clients / batch - 1, 0) * TOKENS * step_us
    ttft_us = ((3 * step_us + waiting_us) * random.lognormal(0, 0.25, count)).astype(int)
    e2e_us = ttft_us + ((TOKENS - 1) * step_us * random.lognormal(0, 0.05, count)).astype(int)
    sent_us = (np.cumsum(e2e_us) - e2e_us) // clients
    window_us = int((sent_us + e2e_us).max())
    zeros, tokens = [0] * count, [TOKENS] * count
    rows = Rows.model_validate(
        {"sent_us": sent_us.tolist(), "ttft_us": ttft_us.tolist(), "e2e_us": e2e_us.tolist()}
        | {"queue_us": zeros, "ttft_doubt_us": zeros, "input_tokens": tokens, "output_tokens": tokens}
        | {"wrong": [False] * count, "error": [None] * count}
    )
    totals = Totals(
        succeeded=count,
        input_tokens=count * TOKENS,
        output_tokens=count * TOKENS,
        window_requests=count,
        window_input_tokens=count * TOKENS,
        window_output_tokens=count * TOKENS,
        tokens_by_second=(np.bincount((sent_us + e2e_us) // 1_000_000) * TOKENS).tolist(),
        peak_concurrency=clients,
    )
    samples = [
        GpuSample(
            at_us=int(at_us), uuid=f"GPU-{gpu}", power_watts=round(random.normal(150 + min(clients, batch), 3), 1)
        )
        for at_us in np.linspace(0, window_us, 30)
        for gpu in range(gpus)
    ]
    gap_us, gaps = round(step_us), count * (TOKENS - 1)
    return Measurement(
        point=point,
        started_at=at,
        window_us=window_us,
        simulated=True,
        rows=rows,
        totals=totals,
        gaps=Histogram(counts_by_us={gap_us: gaps}, total_us=gap_us * gaps, max_us=gap_us),
        telemetry=Telemetry(samples=samples, gpu_count=gpus, simulated=True),
    )
