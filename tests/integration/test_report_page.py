"""Reports in a real browser that has no network."""

import shutil
import subprocess

import pytest
from playwright.sync_api import sync_playwright

from inferbench_cli.report import html
from support import command
from support.reports import MARKUP, entry, of_every_kind, point, study
from support.specs import simulated

WIDTHS = {"phone": 360, "desktop": 1280}


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    assert program, "install Chromium: hack/system-packages integration"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    assert command.run(folder, simulated(slo={"ttft": "1s"})).returncode in (0, 1)  # 1 if a busy machine voids it
    subprocess.check_call([command.INFERBENCH, "report", folder / "out", "-o", folder / "one.html"])
    many = [
        entry(
            {"model": f"a-model-with-a-rather-long-name-{size}B", "engine": engine, "batch": str(batch)},
            point(size + batch),
        )
        for size in range(1, 31)
        for engine in ("vllm", "sglang")
        for batch in range(1, 6)
    ]
    (folder / "many.html").write_text(html.render(study(*many)))
    (folder / "mixed.html").write_text(html.render(of_every_kind()))
    return folder


@pytest.mark.parametrize("width", WIDTHS.values(), ids=WIDTHS)
@pytest.mark.parametrize(
    ("name", "words"), [("one", "SIMULATED: no real engine"), ("many", "300 set-ups"), ("mixed", MARKUP)]
)
def test_a_report_opens_offline_and_fits(browser, reports, name, words, width):
    page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
    complaints, fetched = [], []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda complaint: complaints.append(complaint))
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url := (reports / f"{name}.html").as_uri())

    assert page.locator("h2").first.inner_text() == "Findings"
    assert words in page.inner_text("body")
    page.click("details > summary >> visible=true")
    assert page.locator("details[open]").count() == 1
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    sizes = page.evaluate("[...document.images].map(each => [each.naturalWidth, each.width])")
    assert len(sizes) >= 8
    assert all(0 < 0.7 * own <= shown for own, shown in sizes)  # drawn, and with its text still legible
    assert page.evaluate("[...document.links].every(each => document.querySelector(each.hash))")
    assert (complaints, [each for each in fetched if not each.startswith("data:")]) == ([], [url])
    page.close()
