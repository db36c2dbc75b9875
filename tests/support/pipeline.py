"""Takes made-up replies through the real recorder and scorer, on a clock that the test feeds in."""

from array import array
from datetime import UTC, datetime

from inferbench_core.measurement.records import Point
from inferbench_core.planning.points import next_point, resolve
from inferbench_core.schema import seconds
from inferbench_core.scoring.point_results import score
from inferbench_core.spec.scenario_spec import Request, Scenario
from inferbench_core.spec.validation import parse_spec
from inferbench_core.status.benchmark_status import Environment
from inferbench_loadgen.points.recorder import Recorder
from inferbench_loadgen.timing.worker_messages import Ending, MergedRead, Reply, Window, WorkerReport
from support.specs import MODEL, scenario

NOW = datetime(2030, 1, 1, tzinfo=UTC)
EPOCH_NS = int(NOW.timestamp()) * 10**9


def at(ms):
    return EPOCH_NS + round(ms * 1e6)


def reply(sent_ms=0, after_ms=(100, 120, 140, 160, 180), tokens=None, stage="measured", **fields):
    """By default a TTFT of 100 ms, then a token each 20 ms, five in all."""
    stamps = array("q", [at(sent_ms + ms) for ms in after_ms])
    if late_chunks := fields.get("late_chunks"):
        fields.setdefault("merged_reads", [MergedRead(10**8, 10**8, late_chunks + 1)])
    return Reply(stage, at(sent_ms), stamps[-1], stamps.tobytes(), 10, tokens or len(stamps), **fields)


def failure(sent_ms=0, after_ms=1, error="Http500", stage="measured", **fields):
    return Reply(stage, at(sent_ms), at(sent_ms + after_ms), error=error, message="it broke", **fields)


def measurement(replies, duration_ms=None, name="chat", concurrency=1, repeat=1, rate=None, streamed=True, **ending):
    point = Point(scenario=name, concurrency=None if rate else concurrency, rate=rate, repeat=repeat)
    recorder = Recorder(point, Scenario(name=name, request=Request(stream=streamed)))
    recorder.add(WorkerReport(replies, Window(at(0), duration_ms and at(duration_ms)), ending=Ending(**ending)))
    return recorder.finish()


def saturated(made):
    """The same measurement from a load generator that read every reply too late."""
    return made.replace(client=made.client.replace(bunched=made.totals.succeeded))


def embedded(sent_ms=0, after_ms=50, inputs=4, input_tokens=400, **fields):
    """A reply of the embeddings or the rerank API, which has no chunks."""
    return Reply("measured", at(sent_ms), at(sent_ms + after_ms), input_tokens=input_tokens, inputs=inputs, **fields)


def record(planned, replies, window_ms=None, point=None, report_replies=10**6, **ending):
    """Measure the first point of a spec's first scenario as a load generator would, with its classes and stages."""
    own, replies = planned.scenarios[0], list(replies)
    recorder = Recorder(point or next_point(planned, []), own)
    end_ms = window_ms or (own.load.duration and 1000 * seconds(own.load.duration))
    window = Window(at(0), end_ms and at(end_ms))
    for start in range(0, len(replies), report_replies):
        recorder.add(WorkerReport(replies[start : start + report_replies], window))
    recorder.add(WorkerReport([], window, ending=Ending(**ending)))
    return recorder.finish({each.name: planned.slo_of(each) for each in own.classes}.get)


def score_one(planned, *measurements):
    (point,) = score(planned, measurements, Environment())
    return point


def spec(**fields):
    server = {} if "engine" in fields or "gpu" in fields else {"endpoint": {"url": "http://llm.example"}}
    return resolve(parse_spec({"model": MODEL, "scenarios": [scenario(concurrency=[1])], **server, **fields}))


def result_of(*measurements, environment=None, **fields):
    (result,) = score(spec(**fields), measurements, environment or Environment())
    return result


def result(replies, duration_ms=None, **fields):
    return result_of(measurement(replies, duration_ms), **fields)


def reasons(result):
    """Less the one that nearly every test would draw."""
    return [warning.reason for warning in result.warnings if warning.reason != "FewRequests"]
