"""Writes `--format llm-d`: one line of JSON for each load, which is a Benchmark Report of llm-d-benchmark.

A report holds one load, so a point with stages has a report for each stage. The schema has no field for validity or
simulation, so `run.keywords` and `run.description` say so.
"""

import json
import uuid
from collections.abc import Iterator
from datetime import timedelta

from inferbench_cli.formats.llmd import load, observability, performance, stack
from inferbench_cli.formats.llmd.fields import drop_unset
from inferbench_cli.inputs import BadInputError
from inferbench_cli.study import Entry, Study
from inferbench_cli.terminal_text import SIMULATED
from inferbench_core.checks.validity import explain_invalid_points
from inferbench_core.measurement.parts import find_stage_windows, split_by_stage
from inferbench_core.measurement.records import Measurement
from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import GROUP
from inferbench_core.status.part_results import list_stages
from inferbench_core.status.results import Result
from inferbench_core.suites.cells import title_of

SCHEMA_VERSION = "0.2.1"
_ID_SPACE = uuid.uuid5(uuid.NAMESPACE_DNS, GROUP)


def render(study: Study) -> str:
    runs = sorted(entry.status.run.id for entry in study.entries if entry.status.run)
    experiment_id = _make_id(study.title, *runs)
    lines = [json.dumps(drop_unset(each)) for entry in study.entries for each in _build_reports(entry, experiment_id)]
    if not lines:
        raise BadInputError(
            f"{study.title} has no measured point, and this format has no place for the cause; see --format json"
        )
    return "\n".join(lines)


def _make_id(*names: str) -> str:
    """Return a UUID that is the same in every export, so that a reader can tell a report that it already has."""
    return str(uuid.uuid5(_ID_SPACE, json.dumps(names)))


def _build_reports(entry: Entry, experiment_id: str) -> Iterator[Json]:
    status, validity = entry.status, entry.validity_by_point
    measurements = list(entry.measurements()) if status.results else []
    components = stack.build_stack(entry)
    for point, warning in zip(status.results, explain_invalid_points(status.results), strict=True):
        invalidity = warning or (entry.invalidated_by if validity[point.title] is False else None)
        repeats = [each for each in measurements if each.point.title == point.title][: point.repeats]
        if len(repeats) < point.repeats:  # some are lost, and the rest would not agree with the status
            repeats = []
        for stage, (result, own) in enumerate(_split_loads(point, repeats)):
            yield {
                "version": SCHEMA_VERSION,
                "run": {
                    "uid": _make_id(status.run.id if status.run else "", entry.name, result.title),
                    "eid": experiment_id,
                    "time": _describe_time(result, own),
                    "description": _describe_run(entry, result, invalidity.message if invalidity else None),
                    "keywords": _list_keywords(entry, point, is_invalid=bool(invalidity)),
                },
                "scenario": {"stack": components, "load": load.build_load(entry, result, stage, own)},
                "results": {
                    "request_performance": performance.build_request_performance(result, own),
                    "session_performance": performance.build_session_performance(result, own),
                    "observability": observability.build_observability(entry, result, own),
                },
            }


def _split_loads(point: Result, repeats: list[Measurement]) -> Iterator[tuple[Result, list[Measurement]]]:
    """Yield the point itself or each of its stages, with the measurements of that alone."""
    if not point.stages:
        yield point, repeats
    by_repeat = [_split_stages(each) for each in repeats]
    for index, stage in enumerate(list_stages(point)):
        yield stage, [stages[index] for stages in by_repeat]


def _split_stages(whole: Measurement) -> list[Measurement]:
    windows = find_stage_windows(whole.breakdown.stage_ends_us if whole.breakdown else [], whole.window_us)
    return [
        stage.replace(started_at=whole.started_at + timedelta(microseconds=window.start_us))
        for stage, window in zip(split_by_stage(whole), windows, strict=True)
    ]


def _describe_time(result: Result, repeats: list[Measurement]) -> Json:
    """Return the span of the repeats. The duration is only their measured periods, which the rates are taken over."""
    ends = [each.started_at + timedelta(microseconds=each.window_us) for each in repeats]
    return {
        "start": min(each.started_at for each in repeats).isoformat() if repeats else None,
        "end": max(ends).isoformat() if repeats else None,
        "duration": f"PT{result.seconds:.6f}".rstrip("0").removesuffix(".") + "S",
    }


def _describe_run(entry: Entry, result: Result, why_invalid: str | None) -> str:
    sentences = [f"{SIMULATED}."] if entry.is_simulated else []
    if why_invalid is not None:
        sentences.append(f"INVALID: {why_invalid}")
    if failure := entry.status.failure:
        sentences.append(f"The run failed with {failure.reason}: {failure.message}")
    return " ".join([*sentences, f"{title_of(entry.values) or entry.name}: {result.title}"])


def _list_keywords(entry: Entry, point: Result, is_invalid: bool) -> list[str]:
    flags = {
        "simulated": entry.is_simulated,
        "simulated-gpu": point.gpu and point.gpu.simulated,
        "invalid": is_invalid,
        "run-failed": entry.status.failure,
        "unfinished": not entry.status.holds("Finished"),
        "estimated": point.estimated,
        "itl-sampled": point.itl_share is not None,
    }
    return [
        *(flag for flag, applies in flags.items() if applies),
        *(f"warning:{warning.reason}" for warning in point.warnings),
        *(f"{axis}={value}" for axis, value in entry.values.items()),
    ]
