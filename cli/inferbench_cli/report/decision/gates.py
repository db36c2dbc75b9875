"""Finds the required checks that failed, which no figure may hide."""

from collections.abc import Iterator
from typing import NamedTuple

from inferbench_cli.report.decision.parts import Concern
from inferbench_cli.report.phrases import shorten_miss
from inferbench_cli.study import Entry, Study
from inferbench_core.runs.slo_verdict import explain_miss
from inferbench_core.schema import Json
from inferbench_core.status.benchmark_status import Condition
from inferbench_core.status.conditions import PROGRESS_CONDITIONS


class UnmetCheck(NamedTuple):
    """This is a required condition that keeps a run which succeeded from being Ready."""

    source: str
    kind: str
    has_failed: bool
    """It is False if the condition could not be decided."""
    message: str

    @property
    def outcome(self) -> str:
        return f"the required check {self.kind} {'failed' if self.has_failed else 'could not be decided'}"


def find_unmet_checks(resource: Json) -> Iterator[UnmetCheck]:
    status, name = resource.get("status", {}), str(resource.get("metadata", {}).get("name"))
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    ready = conditions.get("Ready")
    if status.get("phase") != "Succeeded" or not ready or ready["status"] == "True":
        return
    # Ready repeats the message of the first unmet condition, which finds it even if `require` has its default.
    required = resource.get("spec", {}).get("require") or []
    unmet = [
        each
        for kind, each in conditions.items()
        if kind not in PROGRESS_CONDITIONS and each["status"] != "True"
        if kind in required or each["message"] == ready["message"]
    ]
    for each in unmet or [ready]:
        yield UnmetCheck(name, each["type"], each["status"] == "False", each["message"])


def find_failed_gate(entry: Entry) -> Condition | None:
    """Return a run's Ready condition if it is False. An invalid run says nothing against the set-up, so it has none."""
    ready = entry.status.condition("Ready")
    return ready if ready and ready.status == "False" and not entry.invalidated_by else None


def shorten_misses(message: str, study: Study) -> str:
    """Cut short why each point missed its SLO, as a table gives that in full."""
    for why in filter(None, (explain_miss(result) for entry in study.entries for result in entry.status.results)):
        message = message.replace(why, shorten_miss(why))
    return message


def describe_check(check: UnmetCheck, study: Study) -> Concern:
    source = f" in {check.source}" if len(study.resources) > 1 else ""
    subject = f"{check.outcome[0].upper()}{check.outcome[1:]}{source}"
    return Concern(subject, shorten_misses(check.message, study), is_failure=True)
