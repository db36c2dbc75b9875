"""Defines the inventory of a folder, a bucket or a cluster, and lists the runs in it. It holds no measurements."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from pydantic import TypeAdapter

from inferbench_core.redaction import MIN_DISTINCT_KEY_CHARS, find_keys, redact_keys
from inferbench_core.runs.history import summarize_run
from inferbench_core.schema import Json
from inferbench_core.status.benchmark_status import PastRun, Run, Status
from inferbench_core.status.reasons import FailureReason, VerdictReason
from inferbench_core.status.results import Capacity
from inferbench_core.status.suite_status import PastSuiteRun, SuiteRun, SuiteStatus
from inferbench_core.suites import cells
from inferbench_core.suites.cells import Values

AXIS_VALUES = TypeAdapter(Values)


@dataclass(frozen=True)
class Item:
    """An item is a benchmark or a suite with its status, as it was found. Its spec is raw, and may hold keys."""

    resource: Json
    status: Status | SuiteStatus
    source: str
    """`report` reads the current run from this SOURCE."""
    namespace: str | None = None
    """This is None unless the item was read from a cluster."""

    @property
    def name(self) -> str:
        return str(self.resource["metadata"]["name"])

    @property
    def suite(self) -> str | None:
        return find_suite(self.resource)

    @cached_property
    def values(self) -> Values:
        """Return a cell's value on each axis, without keys. It is empty for any other item."""
        try:
            values = AXIS_VALUES.validate_json(self.resource["metadata"]["annotations"][cells.VALUES_ANNOTATION])
        except (KeyError, TypeError, ValueError):
            return {}
        keys = [key for key in find_keys(self.resource.get("spec")) if len(key) >= MIN_DISTINCT_KEY_CHARS]
        return {axis: redact_keys(value, keys) for axis, value in values.items()}

    @property
    def title(self) -> str:
        return f"{self.suite}: {cells.title_of(self.values)}" if self.suite and self.values else self.name


@dataclass(frozen=True)
class Inventory:
    items: list[Item] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Each of these says what could not be read, and why."""


@dataclass(frozen=True)
class KnownRun:
    """A known run is an item's current run, or a run that only the item's history remembers."""

    item: Item
    past: PastRun | PastSuiteRun | None = None

    @property
    def record(self) -> Run | SuiteRun | PastRun | None:
        """Return what has the run's times and its spend, or None if the item has not started a run."""
        return self.past or self.item.status.run

    @property
    def id(self) -> str | None:
        return self.record.id if isinstance(self.record, Run | PastRun) else None

    @property
    def started_at(self) -> datetime | None:
        return self.record.started_at if self.record else None

    @property
    def identity(self) -> tuple[object, ...]:
        """Return what all copies of a run share. A suite's run has no id, so its namespace tells it from others."""
        return self.item.name, self.id or self.item.namespace, self.started_at

    @property
    def source(self) -> str | None:
        """Return the SOURCE that `report` reads this run from, or None if only its summary is left."""
        if not self.past:
            return self.item.source
        return self.past.artifacts if isinstance(self.past, PastRun) else None

    def summarize(self) -> PastRun | None:
        """Return the summary of a benchmark's finished run, or None for any other run."""
        if self.past:
            return self.past if isinstance(self.past, PastRun) else None
        return summarize_run(self.item.status, None) if isinstance(self.item.status, Status) else None


def find_suite(resource: Json) -> str | None:
    """Return the name of the suite that a benchmark is a cell of, if it is one."""
    match resource["metadata"]:
        case {"labels": {cells.SUITE_LABEL: str(suite)}}:
            return suite
    return None


def list_runs(items: list[Item]) -> list[KnownRun]:
    """Return the items' current runs and those in their histories, newest first.

    Each stored run repeats the ten before it in its history, so a past run is listed only if it is not there in full.
    """
    current = [KnownRun(item) for item in items]
    past = list(drop_copies((KnownRun(item, each) for item in items for each in item.status.history), current))
    # An item that has not started is the newest. The sort is stable, so within a second the histories' order holds.
    return sorted([*current, *past], key=lambda run: -run.started_at.timestamp() if run.started_at else float("-inf"))


def drop_copies(runs: Iterable[KnownRun], known: Iterable[KnownRun] = ()) -> Iterator[KnownRun]:
    """Yield the first copy of each run that is not among the known ones."""
    seen = {run.identity for run in known}
    for run in runs:
        if run.identity not in seen:
            seen.add(run.identity)
            yield run


def describe_replicas(need: Capacity) -> str:
    """Give a number of replicas, and say so if it is only a bound."""
    bounds = {(True, True): "roughly ", (True, False): "at least ", (False, True): "at most "}
    return f"{bounds.get((need.lower_bound, need.upper_bound), '')}{need.replicas:,}"


def describe_verdict(run: PastRun) -> str:
    """Say in a few words how a benchmark's run ended."""
    if run.valid is False:
        return "Ready, not valid" if run.ready else f"Not valid: {run.reason}"
    if run.ready:
        return {True: "Ready, SLO met", False: "Ready, SLO missed", None: "Ready"}[run.slo_met]
    if run.valid is None and run.reason in list(FailureReason):
        return f"Failed: {run.reason}"
    return "Not ready: SLO missed" if run.reason == VerdictReason.MISSED else f"Not ready: {run.reason}"
