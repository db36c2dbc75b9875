"""Past a limit, the refusal names it, and comes before the input has cost much."""

import importlib
import io
import json
import re
import tracemalloc

import httpx
import pytest
import yaml

from inferbench_core.failures.errors import RunError
from inferbench_core.manifest import parse_manifest
from inferbench_core.spec.validation import ManifestError, parse_spec
from inferbench_core.status import size_limits
from inferbench_loadgen.apis.openai import CHAT
from inferbench_loadgen.server import tokenizer
from inferbench_loadgen.telemetry import engine_reader
from inferbench_loadgen.timing import stream, whole_reply
from support.kube import manifest
from support.largest import largest_status, largest_suite_status, padded, with_note, with_note_in_template
from support.specs import mixing, reaching, scenario, simulated, staged, with_load
from support.stored import inferbench
from support.streams import HEAD, chunk, delta
from support.suites import axis, expanded, suite, suite_manifest
from support.system import ROOT


def sweeps(count, **fields):
    return simulated(*(scenario(f"s{n}", concurrency=list(range(1, 33))) for n in range(count)), **fields)


def searches(count, **fields):
    return simulated(*(scenario(f"s{n}", search={}) for n in range(count)), slo={"ttft": "1s"}, **fields)


def tower(first, next_level, levels=30):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {next_level % (n, n)}\n" for n in range(levels))


def long_values(name):
    return axis(name, f"engine.env.{name}.value", *(f"{n}{'<' * 127}" for n in range(8)))


PAST_A_LIMIT = {
    "aliases": (tower("[x]", "[*a%d, *a%d]"), "100,000 values"),
    "merges": (tower("{k: v}", "{<<: [*a%d, *a%d]}"), "100,000 values"),
    "aliases of a text": (tower("x" * 10_000, "[*a%d, *a%d]", levels=12), "16 MiB"),
    "brackets": ("[ # level\n" * 50_000, "64 levels"),
    "nesting by aliases": ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "64 levels"),
    "a number in base 60": ("a: 1" + ":59" * 1000 + ".5", "100 characters"),
    "a spec": (manifest(padded(simulated(), with_note, size_limits.MAX_SPEC_BYTES + 1)), "192 KiB"),
    "a suite's spec": (
        suite_manifest(padded(suite(), with_note_in_template, size_limits.MAX_SPEC_BYTES + 1)),
        "192 KiB",
    ),
    "points": (manifest(sweeps(9)), "288 points, and the limit is 256"),
    "repeated points": (manifest(sweeps(5, repeats=2)), "320 points, and the limit is 256"),
    "classes": (manifest(mixing(*[{}] * 8, load={"rate": list(range(1, 30))})), "261 points, and the limit is 256"),
    "stages": (manifest(staged(*[{}] * 33)), "at most 32"),
    "searches": (manifest(searches(16, repeats=30)), "the limit is 256"),
    "a cell's points": (suite_manifest(suite(axis("n", "repeats", 1, 2), template=sweeps(5))), "n=2: .* limit is 256"),
    "cells": (suite_manifest(suite(axis("a", "seed", *range(300)), axis("b", "repeats", 1, 2))), "limit is 512"),
    "combinations": (suite_manifest(suite(*(axis(f"a{n}", f"f{n}", *range(9)) for n in range(8)))), "20,000"),
    "cells' values": (suite_manifest(suite(*map(long_values, "ABC"))), "384 KiB"),
    "concurrency": (manifest(with_load(concurrency=[10**6])), "16384"),
    "a prompt": (manifest(with_load(input_tokens=2_000_000)), "1048576"),
    "a conversation": (
        manifest(with_load(input_tokens="1..9000", synthetic={"turns": 1000})),
        "must be at most 1048576",
    ),
}


@pytest.mark.parametrize(("given", "limit"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_a_manifest_past_a_limit_is_refused_in_little_memory(given, limit):
    content = (given if isinstance(given, str) else json.dumps(given)).encode()
    parse_spec(simulated()), expanded(suite())  # so that the models are built
    tracemalloc.start()
    try:
        with pytest.raises(ManifestError, match=limit):
            parse_manifest(content)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "spec", [sweeps(8), sweeps(4, repeats=30), searches(16, repeats=3), padded(simulated(), with_note)], ids=range(4)
)
def test_a_spec_at_the_limits_is_accepted(spec):
    assert len(parse_spec(spec).scenarios) == len(spec["scenarios"])


def test_a_thousand_mistakes_are_told_in_a_few_lines():
    with pytest.raises(ManifestError, match=r"\A(spec.f\d: unknown field.*\n){10}and 990 more mistakes\Z"):
        parse_spec(simulated(**{f"f{number}": 1 for number in range(1000)}))


@pytest.mark.parametrize("command", ["plan", "run"])
@pytest.mark.parametrize(
    ("spec", "line"),
    [
        (simulated(repeat=3), "spec.repeat: unknown field; did you mean repeats?"),
        (with_load(duration=30), "spec.scenarios[0].load.duration: must be a duration with its unit, such as"),
        (
            simulated(slo={"ttft": "1s", "attainment": 99}),
            "spec.slo.attainment: must be from 0 to 1: write 99% as 0.99",
        ),
        (
            simulated() | reaching(),
            "spec: spec.endpoint is for a server that already runs: remove it, or remove spec.engine",
        ),
    ],
)
def test_a_common_slip_exits_2_with_its_field_and_its_fix(command, spec, line):
    done = inferbench(command, "-", input=yaml.dump(manifest(spec)))
    assert (done.exit_code, done.stdout, line in done.stderr) == (2, "", True), done.stderr


def test_a_manifest_cannot_steer_the_terminal_that_shows_its_plan():
    done = inferbench("plan", "-", input=yaml.dump(manifest(simulated(args=["\x1b]0;title\a"]))), color=True)
    assert "' ]0;title '" in done.stdout


def without_prose(value):
    if isinstance(value, list):
        return list(map(without_prose, value))
    if isinstance(value, dict):
        return {key: without_prose(each[:8] if key == "warnings" else each) for key, each in value.items()}
    return "" if isinstance(value, str) and value.startswith(("<", "...")) else value


@pytest.mark.parametrize(
    "make",
    [
        lambda: largest_status(False),
        lambda: largest_status(True),
        lambda: largest_status(False, classes=7, stages=24),
        lambda: largest_status(True, classes=7, stages=24),
        largest_suite_status,
    ],
    ids=range(5),
)
def test_the_largest_status_fits_and_loses_only_prose_and_the_last_warnings(make):
    fitted = size_limits.trim_status(whole := make())
    assert size_limits.stored_bytes(fitted.to_json()) <= size_limits.MAX_STATUS_BYTES
    assert without_prose(fitted.replace(history=[]).to_json()) == without_prose(whole.replace(history=[]).to_json())
    # The oldest runs may also lose their details, and nothing else.
    kept = [past for past in fitted.history if past in whole.history]
    details = {"capacity": [], "best_points": [], "environment": None, "settings": {}}
    assert fitted.history == kept + [past.replace(**details) for past in whole.history[len(kept) :]]
    assert size_limits.trim_status(fitted) is fitted


@pytest.mark.parametrize(
    ("kind", "start", "more", "limit"),
    [
        (stream.Stream, HEAD, chunk(delta(content="x" * 60_000)), "the text passed the limit of 16,777,216"),
        (stream.Stream, HEAD, chunk(delta(reasoning="x" * 60_000)), "the text passed the limit of 16,777,216"),
        (stream.Stream, HEAD, chunk(b"x" * 60_000), "a line passed the limit of 1,048,576"),
        (stream.Stream, b"HTTP/1.1 200 OK\r\nx: ", b"x" * 60_000, "the headers passed the limit of 1,048,576"),
        (stream.Stream, HEAD + b"0\r\nx: ", b"x" * 60_000, "the headers passed the limit of 1,048,576"),
        (whole_reply.WholeReply, HEAD, chunk(b"x" * 60_000), "the body passed the limit of 16,777,216"),
    ],
    ids=["text", "reasoning", "line", "header", "trailer", "body"],
)
def test_a_reply_without_end_is_cut_off(kind, start, more, limit):
    reading = kind("measured", 0, CHAT)
    reading.feed(start, 1, 1)
    for _ in range(300):
        if not reading.complete and not reading.take_token(more, 1):
            reading.feed(more, 1, 1)
    assert reading.complete
    assert reading.reply().message.startswith(limit)


def endless(request):
    return httpx.Response(200, content=iter(lambda: bytes(1 << 16), None))


def test_a_page_without_end_is_cut_off():
    with httpx.Client(transport=httpx.MockTransport(endless)) as client, pytest.raises(ValueError, match="over 8 MiB"):
        engine_reader.fetch_page(client, "http://exporter.example/metrics")


def test_a_tokenizer_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(tokenizer, "MAX_FILE_BYTES", 1 << 20)
    monkeypatch.setattr(tokenizer.remote_files, "open_stream", lambda url: io.BytesIO(bytes(2 << 20)))
    with pytest.raises(RunError, match="limit of 1 MiB"):
        tokenizer._load_or_fail("https://models.example/tokenizer.json", None)


def test_each_crd_fits_the_annotation_in_which_kubectl_apply_keeps_it():
    sizes = [
        size_limits.stored_bytes(yaml.load(path.read_bytes(), yaml.CSafeLoader)) for path in (ROOT / "crds").iterdir()
    ]
    assert len(sizes) == 2
    assert max(sizes) < 255 << 10


def test_the_page_states_the_limits_of_the_code():
    page = (ROOT / "docs/reference/limits.md").read_text()
    rows = re.findall(r"^\|[^|]+\| ([\d,]+) ?(\w*)[^|]*\|.*<!-- (\S+)\.(\w+) -->", page, re.MULTILINE)
    assert len(rows) == page.count("<!--") > 25
    for figure, unit, module, name in rows:
        stated = int(figure.replace(",", "")) << {"KiB": 10, "MiB": 20, "GiB": 30}.get(unit, 0)
        assert getattr(importlib.import_module(f"inferbench_{module}"), name) == stated, name
