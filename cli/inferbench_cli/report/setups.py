"""Turns a study into set-ups with short labels, and groups their points for comparison."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from inferbench_cli.study import Entry, Study, are_alike
from inferbench_core.checks.validity import explain_invalid_points
from inferbench_core.comparison.baseline import Reference
from inferbench_core.planning.points import measured_settings
from inferbench_core.runs.slo_verdict import explain_miss, judge_point
from inferbench_core.scoring.point_results import find_best_point, meets_slo
from inferbench_core.spec.load_spec import Search
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.status.results import Result, SearchResult
from inferbench_core.status.warning_reasons import WarningReason
from inferbench_core.suites.cells import REPEAT_AXIS, TEMPLATE, Values, title_of
from inferbench_core.suites.suite_verdict import reason_of

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)

JOULES_PER_WH = 3600
NO_VALUE = "-"
VAGUE = frozenset({"true", "false", "on", "off", "yes", "no", "none", "auto", "default"})


@dataclass(eq=False)
class Setup:
    """A set-up is one benchmark, or one cell of a suite, as a report shows it."""

    entry: Entry
    values: Values
    """These are its values on the axes that vary in the study."""
    words: Values
    """These are the same values as its label has them, with the axis's name where a value would be unclear alone."""
    simulated: bool
    points: list["SetupPoint"] = field(default_factory=list)

    @cached_property
    def label(self) -> str:
        """Return the set-up's short name. A value of `none` is left out, as long as another value remains."""
        if set(self.entry.values.values()) - {self.entry.values.get(REPEAT_AXIS)} == {TEMPLATE}:
            return title_of(self.entry.values)
        words = {axis: word for axis, word in self.words.items() if word}
        informative = [word for axis, word in words.items() if self.values[axis] != "none"]
        return " / ".join(informative or words.values()) or self.entry.name

    @cached_property
    def reference(self) -> Reference:
        return Reference(set_up=measured_settings(self.entry.spec), status=self.entry.status)

    @property
    def model(self) -> str:
        return self.entry.spec.model.name

    @property
    def gpu_count(self) -> int:
        return self.entry.gpu_count

    @property
    def cuda_graphs(self) -> bool | None:
        engine, found = self.entry.spec.engine, self.entry.status.environment.cuda_graphs
        return False if found is None and engine and engine.eager else found

    @property
    def watt_hours(self) -> float:
        """Return the energy of the whole run, or 0 if it is unknown."""
        run = self.entry.status.run
        return ((run and run.energy_joules) or 0) / JOULES_PER_WH

    @property
    def is_unfinished(self) -> bool:
        return not self.entry.status.failure and self.entry.status.phase != "Succeeded"

    @property
    def has_valid_run(self) -> bool:
        return not (self.entry.status.failure or self.is_unfinished or self.entry.invalidated_by)

    @property
    def outcome(self) -> str:
        """Return how the run ended, in a word or two for a table."""
        status = self.entry.status
        if status.failure:
            return status.failure.reason
        if self.is_unfinished:
            return f"unfinished: {reason_of(status)}"
        if not (cause := self.entry.invalidated_by):
            return "ran"
        return f"partly invalid: {cause.reason}" if select_valid(self.points) else f"invalid: {cause.reason}"

    def find_search(self, scenario: str) -> SearchResult | None:
        return next((each for each in self.entry.status.searches if each.scenario == scenario), None)


@dataclass(eq=False)
class SetupPoint:
    """This is one point's result, together with the set-up that it was measured on."""

    setup: Setup
    result: Result
    workload: str
    invalid_reason: str | None
    """This is the reason of the warning that makes the point invalid, or None if it is valid."""

    @property
    def load(self) -> float:
        return float(getattr(self.result, self.result.load_kind))

    @cached_property
    def load_text(self) -> str:
        return f"{self.result.load_kind} {self.result.load}"

    @cached_property
    def traffic(self) -> tuple[str, str, bool]:
        """Return the scenario, the workload and whether it is simulated. Points ranked together share all three."""
        return self.result.scenario, self.workload, self.setup.simulated

    @property
    def meets_slo(self) -> bool:
        """Return whether the point is valid and meets the SLO.

        A point at a higher load than its search's answer does not count, as it may have passed by luck.
        """
        answers = (each for each in self.setup.points if each.result.search_answer and each.traffic == self.traffic)
        return not self.invalid_reason and meets_slo(self.result) and all(self.load <= each.load for each in answers)

    @property
    def slo_outcome(self) -> str | None:
        """Return how the point stands with its SLO, in the words that a search's message uses too."""
        outcome = judge_point(self.result)
        if outcome == "met" and not self.meets_slo:
            return "void" if self.invalid_reason else "met, unconfirmed"
        return outcome

    @property
    def is_searched(self) -> bool:
        """Return whether the point belongs to a search.

        A search picks its own loads and cuts points short, so only its answer is compared with other set-ups.
        """
        return bool(self.setup.entry.spec.scenario(self.result.scenario).load.search)

    @property
    def answer_precision(self) -> float | None:
        """Return the precision of the search whose answer this point is, or None if it is no answer."""
        if not self.result.search_answer:
            return None
        return (self.setup.entry.spec.scenario(self.result.scenario).load.search or Search()).precision

    @property
    def is_first_miss(self) -> bool:
        """Return whether this is the lightest load of its scenario that missed the SLO for a known reason."""
        own = (each for each in self.setup.points if each.result.scenario == self.result.scenario)
        return self is next((each for each in own if explain_miss(each.result)), None)

    @property
    def has_growing_queue(self) -> bool:
        return self.result.find_warning(WarningReason.QUEUE_GROWING) is not None

    @property
    def has_simulated_gpu(self) -> bool:
        return bool(self.result.gpu and self.result.gpu.simulated)


def make_setups(study: Study) -> list[Setup]:
    every = _find_varying_values(study.entries)
    words = _choose_words(every)
    # A cell that has not started counts as simulated if all the cells that have started are.
    all_simulated = {entry.is_simulated for entry in study.entries if entry.status.phase} == {True}
    setups = [
        Setup(entry, values, {axis: words[axis, values[axis]] for axis in values}, entry.is_simulated or all_simulated)
        for entry, values in zip(study.entries, every, strict=True)
    ]
    for setup in setups:
        setup.points = _make_points(setup)
    _match_workloads([setup for setup in setups if setup.entry.is_imported])
    return setups


def _match_workloads(imported: list[Setup]) -> None:
    """Give imported points the same workload if their lengths are alike, as an imported file does not name one."""
    known: dict[str, tuple[float, float]] = {}
    for own in (own for setup in imported for own in group_by_scenario([setup]).values()):
        lengths = compute_mean_lengths(own)
        unseen = f"{own[0].workload}{len(known)}" if own[0].workload in known else own[0].workload
        workload = next((each for each, theirs in known.items() if all(map(are_alike, lengths, theirs))), unseen)
        known.setdefault(workload, lengths)
        for point in own:
            point.workload = workload


def compute_mean_lengths(points: list[SetupPoint]) -> tuple[float, float]:
    """Return the mean length of the successes' prompts and of their replies, in tokens."""
    count, tokens = sum(each.result.requests.succeeded for each in points) or 1, [each.result.tokens for each in points]
    return sum(each.input for each in tokens) / count, sum(each.output or 0 for each in tokens) / count


def _find_varying_values(entries: list[Entry]) -> list[Values]:
    """Return each entry's values on the axes that vary. Benchmarks outside a suite get an axis of their names."""
    every = [entry.values or {"benchmark": entry.name} for entry in entries]
    axes = dict.fromkeys(axis for values in every for axis in values)
    varying = [axis for axis in axes if len({values.get(axis) for values in every}) > 1]
    shortened = {axis: _shorten_values({values.get(axis, NO_VALUE) for values in every}, entries) for axis in varying}
    return [{axis: shortened[axis][values.get(axis, NO_VALUE)] for axis in varying} for values in every]


def _shorten_values(values: set[str], entries: list[Entry]) -> dict[str, str]:
    """Return a short form of each value. A model loses its publisher, unless two models would then look the same."""
    models = {entry.spec.model.name for entry in entries}
    short = {value: value.rpartition("/")[2] or value if value in models else value for value in values}
    return short if len(set(short.values())) == len(values) else {value: value for value in values}


def is_self_explanatory(value: str) -> bool:
    """Return whether a value makes sense without the name of its axis, as `vllm` does and `8` does not."""
    return value[:1].isalpha() and value.lower() not in VAGUE


def _choose_words(every: list[Values]) -> dict[tuple[str, str], str]:
    """Return how each value on each axis is written in a label."""
    pairs = {pair for values in every for pair in values.items()}
    uses = Counter(value for _, value in pairs)

    def word(axis: str, value: str) -> str:
        return (
            "" if value == NO_VALUE else value if is_self_explanatory(value) and uses[value] == 1 else f"{axis}={value}"
        )

    return {pair: word(*pair) for pair in pairs}


def identify_workload(scenario: Scenario) -> str:
    """Return a text that is equal for scenarios with the same work. The APIs that generate text count as one."""
    classes = [(each.api if each.is_pooling else "", each.workload.model_dump_json()) for each in scenario.classes]
    return repr((classes, scenario.shares, scenario.load.stage_spans))


def _make_points(setup: Setup) -> list[SetupPoint]:
    """Return a set-up's points, by scenario and from the lightest load."""
    spec, results = setup.entry.spec, setup.entry.status.results
    workloads = {name: identify_workload(spec.scenario(name)) for name in {each.scenario for each in results}}
    points = [
        SetupPoint(setup, result, workloads[result.scenario], warning.reason if warning else None)
        for result, warning in zip(results, explain_invalid_points(results), strict=True)
    ]
    scenarios = group_by(points, lambda point: point.result.scenario).values()
    return [point for own in scenarios for point in sorted(own, key=lambda point: point.load)]


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def points_of(setups: Iterable[Setup]) -> list[SetupPoint]:
    return [point for setup in setups for point in setup.points]


def select_valid(points: Iterable[SetupPoint]) -> list[SetupPoint]:
    return [point for point in points if not point.invalid_reason]


def group_by_scenario(setups: Iterable[Setup]) -> dict[str, list[SetupPoint]]:
    return group_by(points_of(setups), lambda point: point.result.scenario)


def group_by_setup(points: Iterable[SetupPoint]) -> dict[Setup, list[SetupPoint]]:
    return group_by(points, lambda point: point.setup)


def group_by_traffic(setups: list[Setup]) -> list[tuple[str, list[SetupPoint]]]:
    """Return the valid points that may be ranked together, each group with a title.

    The title is the scenario's name, plus the values that tell the groups apart if an axis changes the workload.
    """
    found = []
    for scenario, points in group_by_scenario(setups).items():
        is_split = len({point.workload for point in points}) > 1
        for some in group_by(select_valid(points), lambda point: point.traffic).values():
            shared = [
                word
                for axis, word in some[0].setup.words.items()
                if is_split and word and all(each.setup.words[axis] == word for each in some)
            ]
            found.append((f"{scenario} with {' / '.join(shared)}" if shared else scenario, some))
    return found


def find_best_points(points: Iterable[SetupPoint]) -> list[SetupPoint]:
    """Return the best valid point of each set-up that has one. The points must be of one scenario."""
    found = []
    for own in group_by_setup(select_valid(points)).values():
        best = find_best_point([point.result for point in own], own[0].result.scenario)
        found += [point for point in own if point.result is best]
    return found


def axes_of(setups: list[Setup]) -> list[str]:
    return list(setups[0].values) if setups else []
