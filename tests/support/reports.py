"""Studies of made-up replies, scored by the real pipeline."""

import re
from datetime import timedelta

from inferbench_cli.report.decision import decide
from inferbench_cli.report.findings import collect_findings
from inferbench_cli.report.scope import find_scope
from inferbench_cli.report.setups import make_setups
from inferbench_cli.study import Entry, Study
from inferbench_core.measurement.client_health import ClientHealth
from inferbench_core.measurement.samples import GpuSample, Telemetry
from inferbench_core.runs import verdict
from inferbench_core.status.benchmark_status import Environment, Failure, Run, Status
from support.kube import manifest
from support.pipeline import NOW, measurement, reply, spec
from support.specs import scenario

WINDOW_MS = 10_000
MARKUP = "a<img src=x onerror=alert(1)> $\\frac$ | *a* [b](c) &lt; 模型"
CAVEAT_OR_RIVAL = re.compile(r"\bbut\b|rests on only|\(\d")  # a rival's value is in brackets


def point(requests=100, ttft_ms=100, tpot_ms=20, more=(), **fields):
    """Replies of five tokens in a window of ten seconds, so 100 of them are 10 requests/s and 50 tokens/s."""
    ttfts = ttft_ms if isinstance(ttft_ms, list) else [ttft_ms] * requests
    replies = [reply(0, [ttft + token * tpot_ms for token in range(5)]) for ttft in ttfts]
    return measurement([*replies, *more], WINDOW_MS, **fields)


def repeated(*counts, **fields):
    return [point(count, repeat=repeat, **fields) for repeat, count in enumerate(counts, 1)]


def entry(values, *measured, failure=None, environment=None, output_tokens=5, **fields):
    """`values` is a cell's, or the name of a benchmark on its own."""
    loads = {each.point.scenario: {} for each in measured} or {"chat": {1: None}}
    for each in measured:
        loads[each.point.scenario][each.point.concurrency] = None
    scenarios = [
        scenario(name, 10, output_tokens, concurrency=list(some), requests=100) for name, some in loads.items()
    ]
    repeats = max((each.point.repeat for each in measured), default=1)
    resolved = spec(**{"scenarios": scenarios, "repeats": repeats} | fields)
    run = Run(id="run", spec_hash="hash", attempt=1, started_at=NOW)
    status = verdict.finish_run(
        Status(run=run, environment=Environment(**environment or {})), resolved, measured, failure, NOW
    )
    name, values = (values, {}) if isinstance(values, str) else ("-".join(values.values()), values)
    return Entry(name, values, resolved, status, lambda: iter(measured))


def study(*entries):
    resources = [
        manifest(each.spec.model_dump(mode="json", exclude_none=True)) | {"status": each.status.to_json()}
        for each in entries[:1]
    ]
    return Study("test", list(entries), resources)


def statements(finder, *entries):
    """Return each line of the findings that `finder` makes of these entries."""
    return [line for finding in finder(make_setups(study(*entries))) for line in finding.text.splitlines()]


class Says:
    """This equals a statement that has the given phrases, in order and as whole words and numbers.

    Put the subject and the direction in one phrase, such as "a beats b". A phrase that starts with ^ must open the
    statement. A caveat or a rival that no phrase mentions is a mismatch.
    """

    def __init__(self, *phrases):
        self.phrases = phrases

    def __eq__(self, text):
        whole = (
            ("^" if phrase.startswith("^") else r"(?<![\w.,])") + re.escape(phrase.removeprefix("^")) + r"(?![.,]?\w)"
            for phrase in self.phrases
        )
        found = re.fullmatch("(.*?)".join(["", *whole, ""]), text)
        return bool(found) and not any(map(CAVEAT_OR_RIVAL.search, found.groups()))

    def __repr__(self):
        return f"Says{self.phrases}"


def decision_of(*entries):
    made = study(*entries)
    return decide(made, find_scope(made))


def offer(name, *measured, price=None, currency="USD", demand=None, **fields):
    """A set-up on one GPU, with an SLO. A point of 100 requests is 10 requests/s and 50 output tokens/s."""
    cost = {"cost": {"perGpuHour": price, "currency": currency}} if price else {}
    slo = {"ttft": "200ms"} | ({"rate": demand} if demand else {})
    return entry(name, *measured, **{"gpu": {}, "slo": slo} | cost | fields)


def facts_of(decision):
    return {each.label: (each.value, each.note) for each in decision.facts}


def rows_of(decision):
    return [each.cells for each in decision.shortlist.options]


def concerns_of(*entries):
    return {each.subject: each.text for each in decision_of(*entries).concerns}


def all_findings(*entries):
    return [each for some in collect_findings(make_setups(study(*entries))).values() for each in some]


def of_every_kind():
    """Sweeps with repeats and GPU samples, one invalid, one simulated and one failed, under names that are markup."""
    samples = [GpuSample(at_us=second * 10**6, uuid="GPU-0", power_watts=200 + second) for second in range(11)]
    telemetry = Telemetry(samples=samples, gpu_count=1)

    def sweep(speed, **changes):
        return [
            point(speed * load + repeat, 40 * load + repeat, concurrency=load, repeat=repeat).replace(
                telemetry=telemetry, started_at=NOW + timedelta(seconds=40 * repeat + load), **changes
            )
            for repeat in (1, 2)
            for load in (1, 16)
        ]

    crash = Failure(reason="EngineCrashed", message=MARKUP, hint=MARKUP, log_tail=f"{MARKUP}\n\x1b]0;title\x07")
    shared = {"slo": {"ttft": "200ms"}, "cost": {"perHour": 2}, "gpu": {}}
    return study(
        entry({"engine": MARKUP}, *sweep(9), **shared),
        entry({"engine": "plain"}, *sweep(6), **shared),
        entry({"engine": "voided"}, *sweep(12, client=ClientHealth(clock_step_us=10**6)), **shared),
        entry({"engine": "toy"}, *sweep(3, simulated=True), **shared),
        entry({"engine": "broken"}, failure=crash, **shared),
    )
