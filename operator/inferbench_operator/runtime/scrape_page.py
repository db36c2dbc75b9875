"""Chooses which series of the benchmarks fit in a scrape, and writes them in Prometheus's text format.

A benchmark's series come in three parts, and a page has each part whole or not at all. The page takes one part from all
benchmarks before it takes the next: first from the running ones, and then from the others, newest first. It stops at
the first that does not fit, so that what is left out is always the oldest.

A watch event only stores the resource. The next scrape writes its lines, and later scrapes use those again.
"""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec

from inferbench_core.schema import Json
from inferbench_core.spec.benchmark_spec import KIND
from inferbench_core.status.benchmark_status import Status
from inferbench_operator.runtime import series
from inferbench_operator.runtime.series import Series

log = logging.getLogger(__name__)

Part = Literal["alerts", "status", "results"]
Lines = dict[str, bytes]  # by the metric's name

# Each part may fill the page up to this share, so that thousands of old benchmarks leave room for new results.
CEILINGS: dict[Part, float] = {"alerts": 0.5, "status": 0.75, "results": 1}
# A part that was left out returns only below this share of its ceiling. Otherwise old results would come and go
# whenever a benchmark runs again, since it frees its room at first.
RETURN_SHARE = 0.9
# Results that take more than this share are left out by themselves, so that they do not displace all others.
MAX_RESULTS_SHARE = 0.5
RESERVED_BYTES = 64 << 10  # for the HELP and TYPE lines, and the operator's own metrics
RUNNING_PHASES = ("Pending", "Starting", "Running")
DESCRIPTIONS = series.DESCRIPTIONS | {
    "operator_omitted_resources": "Benchmarks and suites for which this page lacks a part, as it has no room.",
    "operator_scrape_limit_bytes": "The size that this page stays under.",
}


@dataclass(eq=False)
class _Entry:
    """This is one version of a benchmark or a suite. The fields with defaults are set by a scrape."""

    identity: tuple[str, str, str]  # the kind, the namespace and the name
    run_key: tuple[str, str | None]  # the UID and the run's id
    rank: tuple[bool, float]  # the lowest comes first
    resource_json: bytes  # which takes a fraction of the memory of the parsed resource
    lines: dict[Part, Lines] = field(default_factory=dict)
    sizes: dict[Part, int] = field(default_factory=dict)  # in bytes, and kept when the lines are dropped
    omissions: dict[str, Lines] = field(default_factory=dict)  # by the reason; empty if there are no results

    def write_status_lines(self) -> None:
        resource, found = msgspec.json.decode(self.resource_json), list[Series]()
        try:
            if self.identity[0] == KIND:
                status = Status.model_validate(resource["status"])
                found = list(series.read_status_series(resource, status))
                for reason in ("Older", "TooLarge") if status.results else ():
                    self.omissions[reason] = _write_lines([series.describe_omission(resource, status, reason)])
            else:
                found = list(series.read_suite_series(resource))
        except ValueError:
            log.warning("%s/%s: no metrics, as its status cannot be read", *self.identity[1:])
        self._keep("alerts", filter(_is_for_alerts, found))
        self._keep("status", (each for each in found if not _is_for_alerts(each)))
        self.sizes["status"] += max(map(_count_bytes, self.omissions.values()), default=0)
        if not self.omissions:
            self._keep("results", [])

    def write_result_lines(self) -> None:
        resource = msgspec.json.decode(self.resource_json)
        self._keep("results", series.read_result_series(resource, Status.model_validate(resource["status"])))

    def _keep(self, part: Part, found: Iterable[Series]) -> None:
        self.lines[part] = _write_lines(found)
        self.sizes[part] = _count_bytes(self.lines[part])


class Benchmarks:
    """This holds every benchmark and suite, and renders as many of their series as fit in `limit_bytes`.

    They are kept by UID, because the events of a deleted benchmark can arrive after those of a new one with the same
    name.
    """

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._by_uid: dict[str, _Entry] = {}
        self._omitted_runs: dict[Part, set[tuple[str, str | None]]] = {part: set() for part in CEILINGS}

    def update(self, resource: Mapping[str, Any]) -> None:
        metadata, status = resource["metadata"], resource.get("status", {})
        needed = {
            "metadata": {key: metadata.get(key) for key in ("namespace", "name", "generation")},
            "spec": resource.get("spec", {}),
            "status": status,
        }
        self._by_uid[metadata["uid"]] = _Entry(
            identity=(resource.get("kind", KIND), metadata["namespace"], metadata["name"]),
            run_key=(metadata["uid"], status.get("run", {}).get("id")),
            rank=_rank(status),
            resource_json=msgspec.json.encode(needed),
        )

    def forget(self, uid: str) -> None:
        self._by_uid.pop(uid, None)

    def uids(self, kind: str = KIND) -> set[str]:
        return {uid for uid, entry in self._by_uid.items() if entry.identity[0] == kind}

    def render(self) -> Iterator[bytes]:
        """Yield the text of one metric after another."""
        lines_by_name = defaultdict(list)
        for lines in self._fill_page():
            for name, text in lines.items():
                lines_by_name[name].append(text)
        for name, description in DESCRIPTIONS.items():
            if texts := lines_by_name.get(name):
                heading = f"# HELP inferbench_{name} {description}\n# TYPE inferbench_{name} gauge\n"
                yield b"".join([heading.encode(), *texts])

    def _fill_page(self) -> list[Lines]:
        newest = {entry.identity: entry for entry in self._by_uid.copy().values()}  # a copy, as this runs in a thread
        entries = sorted(newest.values(), key=lambda entry: (entry.rank, entry.identity))
        for entry in entries:
            if not entry.sizes:
                entry.write_status_lines()
        page, own = list[Lines](), [Series("operator_scrape_limit_bytes", {}, self._limit_bytes)]
        candidates, used_bytes = entries, RESERVED_BYTES
        for part in CEILINGS:
            chosen = self._choose(part, candidates, used_bytes)
            used_bytes += sum(entry.sizes[part] for entry in chosen)
            page += [entry.lines[part] for entry in chosen]
            omitted = {entry for entry in set(entries).difference(chosen) if entry.sizes.get(part) != 0}
            self._omitted_runs[part] = {entry.run_key for entry in omitted}
            own.append(Series("operator_omitted_resources", {"part": part}, len(omitted)))
            if part == "status":  # A dashboard needs a benchmark's status to show its results.
                candidates = chosen
            elif part == "results":
                page += [self._explain_omission(entry) for entry in candidates if entry in omitted]
                for entry in omitted:
                    entry.lines.pop(part, None)
        return [*page, _write_lines(own)]

    def _choose(self, part: Part, entries: Sequence[_Entry], used_bytes: int) -> list[_Entry]:
        """Return the first entries whose part fits on a page that has `used_bytes` already."""
        chosen = []
        for entry in entries:
            if part not in entry.sizes:
                entry.write_result_lines()
            if part == "results" and self._has_oversized_results(entry):
                entry.lines.pop(part, None)
                continue
            share = CEILINGS[part] * (RETURN_SHARE if entry.run_key in self._omitted_runs[part] else 1)
            used_bytes += entry.sizes[part]
            if entry.sizes[part] and used_bytes > share * self._limit_bytes:
                break
            if part not in entry.lines:
                entry.write_result_lines()
            chosen.append(entry)
        return chosen

    def _has_oversized_results(self, entry: _Entry) -> bool:
        return entry.sizes.get("results", 0) > MAX_RESULTS_SHARE * self._limit_bytes

    def _explain_omission(self, entry: _Entry) -> Lines:
        return entry.omissions["TooLarge" if self._has_oversized_results(entry) else "Older"]


def _rank(status: Json) -> tuple[bool, float]:
    """Put the running first, and then go by when the run ended, or else by when it began."""
    run, at_s = status.get("run", {}), 0.0
    with contextlib.suppress(TypeError, ValueError):  # it has no run yet, or its status is damaged
        at_s = datetime.fromisoformat(run.get("finishedAt") or run.get("startedAt")).timestamp()
    return status.get("phase") not in RUNNING_PHASES, -at_s


def _is_for_alerts(each: Series) -> bool:
    """Return whether the series reports trouble, so that dropping it would resolve an alert."""
    return each.name == "benchmark_failure_info" or (
        each.name == "benchmark_condition" and each.labels["status"] == "False"
    )


def _write_lines(found: Iterable[Series]) -> Lines:
    lines_by_name = defaultdict(list)
    for name, labels, value in found:
        pairs = ",".join([f'{key}="{_escape(text)}"' for key, text in sorted(labels.items())])
        selector = f"{{{pairs}}}" if pairs else ""
        lines_by_name[name].append(f"inferbench_{name}{selector} {float(value)!r}\n")
    return {name: "".join(lines).encode() for name, lines in lines_by_name.items()}


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")


def _count_bytes(lines: Lines) -> int:
    return sum(map(len, lines.values()))
