"""`--slo`: the stored measurements against other limits. Nothing is measured, and no source is changed."""

import re
from dataclasses import replace

from inferbench_cli.inputs import BadInputError
from inferbench_cli.sources.source import Source, with_status
from inferbench_cli.study import Entry, Study
from inferbench_core import suite_verdict, verdict
from inferbench_core.conditions import Finding
from inferbench_core.mistakes import ManifestError, validated
from inferbench_core.scenario import Slo
from inferbench_core.schema import Json
from inferbench_core.spec import Spec
from inferbench_core.standing import scored
from inferbench_core.status import Status
from inferbench_core.suite_status import SuiteStatus

EXAMPLE = "ttft=100ms,tpot=35ms"


def parse_slo(text: str) -> Slo:
    fields: Json = {}
    for part in filter(
        None, re.split(r"[,\s]+", re.sub(r"\s*=\s*|(?<=\d)\s+(?=(?:ms|s|m|h)\b)", _tight, text.lower()))
    ):
        key, is_pair, value = part.partition("=")
        if not is_pair:
            raise BadInputError(f"--slo: {part!r} is not NAME=VALUE; write it as {EXAMPLE}")
        if key in fields:
            raise BadInputError(f"--slo: {key} is given twice; keep one")
        fields[key] = _number(key, value) if key in ("attainment", "rate") else value
    try:
        slo = validated(Slo, fields, "--slo")
    except ManifestError as error:
        raise BadInputError(str(error).replace("--slo.", "--slo ")) from None
    if not slo.limits:
        raise BadInputError(f"--slo: give a limit, as in {EXAMPLE}")
    return slo


def _tight(match: re.Match[str]) -> str:
    return match[0].strip()


def _number(key: str, text: str) -> float:
    try:
        return round(float(text[:-1]) / 100, 12) if text.endswith("%") and key == "attainment" else float(text)
    except ValueError:
        raise BadInputError(f"--slo {key}: must be a number") from None


def rescored(study: Study, source: Source, slo: Slo) -> Study:
    entries = [_entry(entry, slo) for entry in study.entries]
    if source.suite and isinstance(source.status, SuiteStatus):
        resources = [with_status(source.resources[0], _of_suite(source, source.status, entries))]
    else:
        resources = [_resource(*pair) for pair in zip(study.resources, entries, strict=True)]
    return replace(study, entries=entries, resources=resources, notes=[*study.notes, f"Scored again for {slo.limits}."])


def _entry(entry: Entry, slo: Slo) -> Entry:
    spec = _under(entry.spec, slo)
    return replace(entry, spec=spec, status=_status(entry, spec) if entry.status.results else entry.status)


def _under(spec: Spec, slo: Slo) -> Spec:
    """The limits hold for every scenario. The attainment and the rate stay as they are, unless they are given."""
    kept = spec.slo.model_dump(include={"attainment", "rate"}, exclude_unset=True) if spec.slo else {}
    return spec.replace(
        slo=Slo.model_validate(kept | slo.model_dump(exclude_unset=True)),
        scenarios=[scenario.replace(slo=None) for scenario in spec.scenarios],
    )


def _status(entry: Entry, spec: Spec) -> Status:
    status, measurements = entry.status, list(entry.measurements())
    if len(measurements) < (wanted := sum(result.repeats for result in status.results)):
        raise BadInputError(
            f"{entry.name} cannot be scored again: only {len(measurements)} of its {wanted} measurements are left"
        )
    if not status.run or not status.run.finished_at:
        return scored(status, spec, measurements)
    known = status.condition("NoRegression")
    regression = Finding(known.status, known.reason, known.message) if known else None
    return verdict.finished(status, spec, measurements, status.failure, status.run.finished_at, regression)


def _of_suite(source: Source, before: SuiteStatus, entries: list[Entry]) -> SuiteStatus:
    assert source.suite
    if not before.run:
        return before
    statuses = {entry.name: entry.status for entry in entries if entry.status.phase}
    at = before.run.finished_at or before.run.started_at
    after = suite_verdict.judged(before, source.suite.spec, source.suite.cells, statuses, at)
    return after if before.run.finished_at and after.holds("Finished") else before.replace(cells=after.cells)


def _resource(resource: Json, entry: Entry) -> Json:
    assert entry.spec.slo
    spec = resource["spec"] | {"slo": entry.spec.slo.model_dump(exclude_unset=True)}
    if scenarios := spec.get("scenarios"):
        spec["scenarios"] = [{key: value for key, value in each.items() if key != "slo"} for each in scenarios]
    return with_status(resource | {"spec": spec}, entry.status)
