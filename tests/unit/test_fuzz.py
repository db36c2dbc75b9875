"""Whatever a parser is given, it answers or raises its own error. Inputs are real ones, damaged."""

import contextlib
import gzip
import io
import json
import math
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from inferbench_cli.importing import benchmark, result_files
from inferbench_cli.inputs import BadInputError
from inferbench_cli.report import as_table
from inferbench_cli.study import Entry, Study
from inferbench_core.engines.adapters import ADAPTERS
from inferbench_core.failures import engine_log
from inferbench_core.failures.causes import CAUSES
from inferbench_core.manifest import parse_manifest
from inferbench_core.measurement.encoding import MeasurementError, decode, encode
from inferbench_core.measurement.protocol import Exporter
from inferbench_core.measurement.samples import EngineSample, GpuSample, Telemetry
from inferbench_core.planning.points import check_planned, resolve
from inferbench_core.runs import verdict
from inferbench_core.spec.validation import ManifestError
from inferbench_core.status.benchmark_status import Environment, Run, Status
from inferbench_loadgen.apis.openai import CHAT
from inferbench_loadgen.telemetry import metrics_pages, sample_history
from inferbench_loadgen.timing.stream import MAX_MESSAGE_CHARS, Stream
from inferbench_loadgen.timing.whole_reply import WholeReply
from inferbench_storage import tables
from support.kube import manifest
from support.pipeline import NOW, failure, measurement, reply, spec
from support.specs import scenario, simulated
from support.streams import DONE, HEAD, LAST_CHUNK, chunk, delta, text, usage
from support.suites import SEEDS, suite, suite_manifest, variants
from support.system import ROOT

pytestmark = pytest.mark.filterwarnings("error")

EDGES = [None, True, "", "x", "\ud800", "\x1b[2J", [], {}, [[]], 0, 1, -1, 0.5, 1e-320, 1e6, 2**53 - 1, 10**400, 1e308]
ODD = st.sampled_from([*EDGES, math.inf, math.nan, "0001-01-01T00:00:00", "9999-12-31T23:59:59Z", "00010101-000000"])
GONE = object()


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value[:2]) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


def changed(value, changes):
    value = json.loads(json.dumps(value))
    for (*steps, last), new in sorted(changes, key=lambda change: -len(change[0])):
        with contextlib.suppress(LookupError):
            parent = value
            for step in steps:
                parent = parent[step]
            parent.pop(last) if new is GONE else parent.__setitem__(last, new)
    return json.dumps(value).encode()


def damaged_json(value):
    change = st.tuples(st.sampled_from(list(paths(value))), ODD | st.just(GONE))
    return st.lists(change, min_size=1, max_size=2).map(lambda changes: changed(value, changes))


@st.composite
def damaged(draw, originals, pieces=()):
    content = draw(originals)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(content)))
        new = draw(st.binary(max_size=3) | st.sampled_from([b"\n", b"\r\n", b'"', b"\\", b"9" * 400, *pieces]))
        content = content[:start] + new + content[start + draw(st.integers(0, 8)) :]
    return content


def shown(spec, status, measurements):
    return as_table(Study("test", [Entry("test", {}, spec, status, lambda: iter(measurements))], []))


def judged(measurements, **fields):
    """All that is done with a measurement."""
    check_planned(spec(**fields), measurements)
    started = Status(run=Run(id="run", spec_hash="hash", attempt=1, started_at=NOW))
    status = verdict.finish_run(started, spec(**fields), measurements, None, NOW)
    tables.requests_frame(measurements)
    assert Status.model_validate_json(status.model_dump_json()) == status
    shown(spec(**fields), status, measurements).encode()


CHOICE = {"delta": {"content": "a", "tool_calls": [{"function": {"name": "f"}}]}, "finish_reason": "stop"}
EVENT = {"choices": [CHOICE], "usage": {"prompt_tokens": 1, "completion_tokens": 2}, "error": None}
EVENTS = st.sampled_from(
    [delta(content="é"), delta("stop"), delta(role="a"), text(""), text("", "stop"), usage(1), DONE]
)
BODIES = st.lists(damaged(EVENTS | damaged_json(EVENT).map(lambda event: b"data: %b\n\n" % event)) | EVENTS, max_size=5)
STREAMED = BODIES.map(lambda bodies: HEAD + b"".join(map(chunk, filter(None, bodies))) + LAST_CHUNK)
UNSTREAMED = damaged_json(EVENT).map(lambda body: HEAD + chunk(body) + LAST_CHUNK)
HTTP = [HEAD, LAST_CHUNK, b"HTTP/1.1 100 Continue\r\n\r\n", b"upgrade: x\r\nconnection: upgrade\r\n"]


def read(kind, reads):
    stream = kind("measured", 1, CHAT)
    for data in reads:
        if data and not stream.complete and not stream.take_token(data, 2):
            stream.feed(data, 2, 2)
    if not stream.complete:
        stream.abort("Disconnected", "it closed", 3)
    return stream.reply(keep_answer=True)


@given(st.sampled_from([Stream, WholeReply]), damaged(STREAMED | UNSTREAMED, HTTP), st.integers(1, 200))
def test_any_bytes_are_a_success_with_a_token_or_a_failure_in_one_line(kind, content, size):
    found = read(kind, [content[start : start + size] for start in range(0, len(content), size)])
    assert bool(found.error) != bool(found.chunks)
    assert found.message.isprintable() and len(found.message) <= MAX_MESSAGE_CHARS
    assert "callback" not in found.message  # httptools' word for an exception of ours


@given(BODIES)
def test_the_shortcut_reads_any_events_as_the_parser_does(bodies):
    reads = [HEAD, *map(chunk, filter(None, bodies)), LAST_CHUNK]
    assert read(Stream, reads) == read(Stream, [b"".join(reads)])


LOGS = [adapter.log for adapter in ADAPTERS.values()]
SIGNS = [sign for cause in CAUSES for sign in cause.patterns]
FACTS = [each for log in LOGS for each in (log.graphs_on, log.on_cpu, log.version, *log.kv_tokens) if each]
LINES = st.sampled_from(SIGNS + FACTS).flatmap(st.from_regex) | st.sampled_from(["key hunter2", "WARNING", "\x1b[1m"])


@given(damaged(st.lists(LINES, max_size=4).map(lambda lines: "\n".join(lines).encode())), st.sampled_from(LOGS))
def test_any_log_gives_a_short_and_harmless_diagnosis(content, patterns):
    log = engine_log.redact_log(engine_log.split_log(content), ["hunter2"])
    said = engine_log.diagnose(log, "It ended").model_dump()
    assert not re.search("hunter2|[\0-\b\v-\x1f\x7f-\x9f]", "".join(filter(None, said.values())))
    assert len(said["message"]) < 2 * engine_log.MAX_LINE_CHARS
    Environment.model_validate_json(engine_log.update_environment(Environment(), patterns, log.lines).model_dump_json())


GPU = {"uuid": "a", "utilization_percent": 5, "memory_mib": 5, "power_watts": 5, "celsius": 5, "clock_events": 8}
COUNTERS = {name for adapter in ADAPTERS.values() if adapter.metrics for name in adapter.metrics.series} | {"cpu_cores"}
TELEMETRY = Telemetry(
    gpu_count=1,
    samples=[GpuSample(at_us=n * 10**6, energy_joules=5 * n + 5, **GPU) for n in range(3)],
    engine=[EngineSample(at_us=n * 10**6, values=dict.fromkeys(sorted(COUNTERS), n)) for n in range(3)],
)
STORED = measurement([reply(0), reply(900), failure(950)], 2000, rate=1).replace(telemetry=TELEMETRY)
SCORED_BY = {"scenarios": [scenario(rate=[1])], "slo": {"ttft": "1s"}, "cost": {"perHour": 1}, "repeats": 2}


def stored_with(**point):
    return gzip.compress(changed(STORED.model_dump(mode="json"), [(("point", key), point[key]) for key in point]))


@example(stored_with(rate=None))
@example(stored_with(scenario="x"))
@example(stored_with(rate=0.5))
@example(stored_with(step=1))
@given(damaged_json(STORED.model_dump(mode="json")).map(gzip.compress) | damaged(st.just(encode(STORED))))
def test_a_stored_measurement_is_refused_or_can_be_scored(stored):
    with contextlib.suppress(MeasurementError):
        judged([decode(stored), STORED.replace(point=STORED.point.replace(repeat=2))], **SCORED_BY)


METRIC_NAMES = [adapter.metrics for adapter in ADAPTERS.values() if adapter.metrics]
NAMES = sorted(
    {*metrics_pages.SERIES, *(name for each in METRIC_NAMES for names in each.series.values() for name in names)}
)
LABELS = ["", '{gpu="0"}', '{UUID="a",pod="p",namespace="n"}', '{UUID="a",GPU_I_ID="1",pod="q"}', '{gpu_id="\\""}']
NUMBERS = ["0", "1", "0.5", "-1", "NaN", "+Inf", "1e308", "9" * 400, "2147483632", "5 17"]
SAMPLES = st.builds("{}{} {}\n".format, *map(st.sampled_from, (NAMES, LABELS, NUMBERS))).map(lambda line: line * 2)
PAGES = damaged(st.lists(SAMPLES, max_size=5).map(lambda lines: "".join(lines).encode()), [b"{", b"}", b",", b"="])


@example([b"", b'DCGM_FI_DEV_CLOCKS_EVENT_REASONS{gpu="0"} %b\n' % (b"9" * 400)], [])
@given(st.lists(PAGES, min_size=2, max_size=2), st.sampled_from([[], ["p"]]))
def test_any_pages_are_unreadable_or_give_samples_that_can_be_stored_and_scored(contents, pods):
    gpus, engine = sample_history.SourceHistory(), sample_history.SourceHistory()
    for at_ns, content in zip((10**8, 19 * 10**8), contents, strict=True):
        page = content.decode(errors="replace")
        with contextlib.suppress(ValueError):
            gpus.add(
                metrics_pages.read_gpus(page, Exporter(url="http://a.example", namespace="n", pods=pods)), at_ns, at_ns
            )
        with contextlib.suppress(ValueError):
            engine.keep(sample_history.Scrape(at_ns, 0, {"": metrics_pages.read_engine(page, METRIC_NAMES)}))
    telemetry = sample_history.build_telemetry([gpus], engine, 0, 0, 2 * 10**9)
    judged([decode(encode(STORED.replace(telemetry=telemetry)))], **SCORED_BY)


RESULTS = [
    json.loads((ROOT / f"tests/unit/cli/importing/vllm/{name}.json").read_text()) for name in ("rate", "failing")
]


@example(changed(RESULTS[0], [(("errors", 0), "\ud800")]))
@example(changed(RESULTS[0], [(("completed",), 10**400)]))
@given(st.one_of(*map(damaged_json, RESULTS), damaged(st.just(json.dumps(RESULTS[0]).encode()))))
def test_a_file_of_vllms_is_refused_or_imported(content):
    with contextlib.suppress(BadInputError):
        found = result_files.read(io.BytesIO(content))
        run = benchmark.assemble("test", found, None, NOW)
        assert [decode(encode(each)) for each in run.measurements] == run.measurements
        "".join(
            [
                shown(resolve(run.benchmark.spec), run.status, run.measurements),
                *benchmark.compare_with_files(run, found),
            ]
        ).encode()


WHEN = {"exclude": [{"seed": [1]}], "overrides": [{"when": {"seed": 2}, "unset": ["slo"]}], "compare": [{"seed": 2}]}
BENCHMARK = simulated(scenario(rate=[1], request={"jsonSchema": "{}"}), slo={"ttft": "1s"}, schedule="@daily")
SUITE = suite(SEEDS, variants("v", a={"engine": {"args": ["a"]}}), template=simulated(slo={}), **WHEN)
YAML = [b"&a ", b"*a ", b"<<: ", b"? ", b"!!omap ", b"!!float ", b"!!int ", b"0x", b"\\U7fffffff", b"---\n"]


@given(damaged(damaged_json(manifest(BENCHMARK)) | damaged_json(suite_manifest(SUITE)), YAML))
def test_a_manifest_is_refused_or_can_be_stored(content):
    with contextlib.suppress(ManifestError):
        for each in parse_manifest(content):
            each.spec.model_dump_json()
