"""Reads a run's datasets and traces once, and gives each point its conversations."""

import hashlib
import math
import os.path
from collections.abc import Callable, Mapping
from typing import NamedTuple

from inferbench_core.failures.errors import RunError
from inferbench_core.measurement.protocol import Assignment
from inferbench_core.measurement.records import Point
from inferbench_core.planning import search
from inferbench_core.planning.points import sweep_points
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.load_spec import search_budget
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.spec.workload_spec import Dataset
from inferbench_core.status.reasons import FailureReason
from inferbench_loadgen.readers.datasets import read_dataset
from inferbench_loadgen.readers.traces import TraceRequests
from inferbench_loadgen.workloads import dataset, mix, synthetic, trace_replay
from inferbench_loadgen.workloads.conversations import Conversations
from inferbench_loadgen.workloads.text_generator import CountTokens, TextGenerator


class DatasetFile(NamedTuple):
    rows: dataset.DatasetRows
    digest: str
    notes: list[str]


class RunWorkloads:
    """The workloads of all scenarios of one run."""

    def __init__(self, spec: Spec, paths: Mapping[str, str]) -> None:
        """Read the files. `paths` maps each file that the spec names to its path on this machine."""
        self._spec, self._paths = spec, paths
        self.traces: dict[str, TraceRequests] = {}  # by scenario
        self.digests: dict[str, str] = {}  # by scenario or scenario/class: the SHA-256 of its file, unpacked
        self.notes: dict[str, list[str]] = {each.name: [] for each in spec.scenarios}  # what its files hold unsent
        self._replays: dict[str, trace_replay.Replay] = {}
        self._datasets: dict[tuple[object, ...], DatasetFile] = {}
        self._count_tokens: CountTokens | None = None
        self._text_generator: TextGenerator | None = None
        for scenario in spec.scenarios:
            try:
                self._read_trace(scenario)
                for each in scenario.classes:
                    self._read_dataset(scenario, each)
            except OSError as error:
                kind = "trace" if scenario.workload.trace else "dataset"
                message = f"The {kind} of {scenario.name} cannot be kept in a temporary file: {error}"
                raise RunError(FailureReason.DATA_UNAVAILABLE, message, "Make room in TMPDIR.") from error

    def use_tokenizer(self, count_tokens: CountTokens) -> None:
        self._count_tokens = count_tokens
        if not all(each.workload.dataset for each in self._spec.classes):
            self._text_generator = TextGenerator(count_tokens)

    def conversations(self, scenario: Scenario, assignment: Assignment) -> Conversations:
        """Return a point's conversations, with seeds that keep its prompts apart from those of other points."""
        if replay := self._replays.get(scenario.name):  # its rows name their own classes
            assert self._text_generator
            retry = self._name_first_retry(assignment, lambda each, _: each.workload.trace == scenario.workload.trace)
            return trace_replay.build_conversations(replay, self._text_generator, self._seed(assignment), retry)
        classes = {each.name: self._build_conversations(scenario, each, assignment) for each in scenario.classes}
        return mix.mix_conversations(classes, scenario.shares) if scenario.mix else classes[scenario.name]

    def close(self) -> None:
        for file in self._datasets.values():
            file.rows.close()
        for trace in self.traces.values():
            trace.close()

    def _read_trace(self, scenario: Scenario) -> None:
        if source := scenario.workload.trace:
            path, digest = self._paths.get(source.url, source.url), hashlib.sha256()
            replay = self._replays[scenario.name] = trace_replay.read_replay(scenario, path, digest.update)
            self.traces[scenario.name], self.notes[scenario.name] = replay.trace, replay.notes
            self.digests[scenario.name] = digest.hexdigest()
            _check_span(self.traces[scenario.name], scenario, self._spec.timeout)

    def _read_dataset(self, scenario: Scenario, traffic_class: Scenario) -> None:
        if not (source := traffic_class.workload.dataset):
            return
        if (key := self._dataset_key(source)) not in self._datasets:
            path, digest = self._paths.get(source.url, source.url), hashlib.sha256()
            notes: list[str] = []
            conversations = read_dataset(path, source.format, source.column, source.multi_turn, digest.update, notes)
            rows = dataset.DatasetRows(conversations, self._spec.seed)
            self._datasets[key] = DatasetFile(rows, digest.hexdigest(), notes)
        file, known = self._datasets[key], self.notes[scenario.name]
        self.digests[_name_class(scenario, traffic_class)] = file.digest
        known += [note for note in file.notes + file.rows.notes_for(traffic_class.api) if note not in known]

    def _build_conversations(
        self, scenario: Scenario, traffic_class: Scenario, assignment: Assignment
    ) -> Conversations:
        """Return the conversations of one class, which are numbered as if it were alone."""
        seed, point, workload = self._spec.seed, assignment.point, traffic_class.workload
        name, suffix = _name_class(scenario, traffic_class), f"/class {traffic_class.name}" if scenario.mix else ""
        fresh = self._seed(assignment) + suffix
        if source := workload.dataset:
            assert self._count_tokens
            rows = self._datasets[self._dataset_key(source)].rows
            needs = self._count_needed_rows(source, len(rows))
            own = dataset.divide_rows(len(rows), list(needs.values()))[list(needs).index((name, point.step or point))]
            same_in_every_run = f"{seed}/{point.title}/{point.repeat}/1{suffix}"
            prefix_seed = None if fresh == same_in_every_run else self._seed(assignment)
            if source.reuse_prompts:
                prefix_seed = self._name_first_retry(assignment, lambda each, _: self._reuses_rows(each, source))
            return dataset.build_conversations(source, rows, self._count_tokens, same_in_every_run, own, prefix_seed)
        assert self._text_generator and workload.synthetic
        pool = _name_pool(traffic_class, point)
        lengths = f"{seed}/{pool}" if pool else f"{seed}/{name}/{point.repeat}"
        text = fresh
        if pool:
            retry = self._name_first_retry(assignment, lambda each, its_point: _name_pool(each, its_point) == pool)
            text = f"{seed}/{pool}{self._name_rerun(assignment)}{retry}"
        seeds = synthetic.Seeds(fresh, text, f"{lengths}/lengths")
        return synthetic.build_conversations(workload.synthetic, self._text_generator, seeds, traffic_class.api)

    def _seed(self, assignment: Assignment) -> str:
        """Return a seed that no other point uses.

        An endpoint may still have the prompts of another run or cell, or of an interrupted point, in its cache. An
        engine that we start has an empty cache, so every run sends it the same prompts.
        """
        point, attempt = assignment.point, assignment.attempt if self._spec.endpoint else 1
        retry = f"/retry {assignment.retry}" if assignment.retry else ""
        return f"{self._spec.seed}{self._name_rerun(assignment)}/{point.title}/{point.repeat}/{attempt}{retry}"

    def _name_first_retry(self, assignment: Assignment, sends_them: Callable[[Scenario, Point], bool]) -> str:
        """Return a seed's suffix for prompts that the spec asks to repeat. It is empty unless their first point had a
        retry.

        That point is meant to find none of them in the cache, so each of its tries sends new ones. Later points are
        meant to find them there, so they send those of its last try.
        """
        for point, retry in [*assignment.earlier, (assignment.point, assignment.retry)]:
            if any(sends_them(each, point) for each in self._spec.scenario(point.scenario).classes):
                return f"{self._name_rerun(assignment)}/{point}/retry {retry}" if retry else ""
        return ""

    def _reuses_rows(self, traffic_class: Scenario, source: Dataset) -> bool:
        own = traffic_class.workload.dataset
        return bool(own and own.reuse_prompts and self._file(own) == self._file(source))

    def _name_rerun(self, assignment: Assignment) -> str:
        run_ids = (self._spec.run_id, assignment.run_id) if self._spec.endpoint else ()
        return "".join(f" in run {each}" for each in run_ids if each is not None)

    def _count_needed_rows(self, source: Dataset, rows: int) -> dict[tuple[str, Point | int], int]:
        """Return how many of this file's rows each class wants in each point. A search's points are step numbers."""
        spec = self._spec
        points: list[tuple[Scenario, Point | int]] = [
            (spec.scenario(each.scenario), each) for each in sweep_points(spec)
        ]
        for scenario in spec.scenarios:
            if scenario.load.search:
                points += [(scenario, step + 1) for step in range(search.measurement_budget(spec, scenario))]
        wanted = {
            scenario.name: {
                _name_class(scenario, each): math.ceil(share * (scenario.load.requests or rows))
                for each, share in zip(scenario.classes, scenario.shares, strict=True)
                if each.workload.dataset and self._file(each.workload.dataset) == self._file(source)
            }
            for scenario in spec.scenarios
        }
        needs: dict[tuple[str, Point | int], int] = {}
        for scenario, point in points:
            # Few searches take more steps than they may take full points, so no rows are kept back for those.
            searched = scenario.load.search
            is_rare = searched and isinstance(point, int) and point > search_budget(searched, spec.repeats_of(scenario))
            needs |= {(name, point): 0 if is_rare else count for name, count in wanted[scenario.name].items()}
        return needs

    def _dataset_key(self, source: Dataset) -> tuple[object, ...]:
        return self._file(source), source.format, source.column, source.multi_turn

    def _file(self, source: Dataset) -> str:
        return os.path.normpath(self._paths.get(source.url, source.url))


def _name_class(scenario: Scenario, traffic_class: Scenario) -> str:
    """Return a name for the class that is unique in the run."""
    return f"{scenario.name}/{traffic_class.name}" if scenario.mix else scenario.name


def _name_pool(traffic_class: Scenario, point: Point) -> str | None:
    """Return the name of the pool from which the class takes its prompts at this point, if it has one."""
    source = traffic_class.workload.synthetic
    return f"pool {source.pool}/{1 if source.keep_pool else point.repeat}" if source and source.pool else None


def _check_span(trace: TraceRequests, scenario: Scenario, timeout: str) -> None:
    """Refuse a trace that takes longer to replay than the run's timeout allows."""
    load = scenario.load
    if not load.has_speed or load.duration:
        return
    speed = load.search.min if load.search else min(load.speed or [1])
    span_s = trace.span_ns(load.requests) / 1e9 / speed
    faster = "load.search.min" if load.search else "load.speed"
    shorter = "trace.maxPause, " if trace.requests > len(trace.arrival_ns) else ""
    if span_s > seconds(timeout):
        raise RunError(
            FailureReason.BAD_DATA,
            f"The trace of {scenario.name} takes {span_s:,.0f} s at speed {speed:g}, "
            f"which is longer than the timeout of {timeout}.",
            f"Check its timestamps, or set load.duration, {shorter}a higher {faster} or a longer timeout.",
        )
