"""Says how long a search's probe lasts, and reads what a measurement shows about the limit."""

import math
from collections.abc import Sequence

from inferbench_core.checks.evidence import has_sessions
from inferbench_core.measurement.parts import PartRepeats, list_parts
from inferbench_core.measurement.records import Measurement, Point
from inferbench_core.measurement.rows import Rows
from inferbench_core.measurement.tallies import find_limit_use
from inferbench_core.planning.limit_belief import Reading
from inferbench_core.schema import seconds
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.spec.scenario_spec import Scenario

MIN_SHARE, MAX_SHARE = 0.1, 0.5  # of a full point
MIN_SECONDS = 2
MIN_REQUESTS = 10  # of each class
# A probe lasts this many times as long as a request, or gives each client this many. Under half of it, the load has
# not settled, and the probe's verdict is used only if requests were late even so.
REQUEST_LENGTHS = 3


def can_probe(scenario: Scenario) -> bool:
    """Check that a probe is like a full point. A part of a trace lacks its peaks, and conversations build up slowly."""
    return not (scenario.workload.trace or has_sessions(scenario))


def choose_length(scenario: Scenario, readings: Sequence[Reading], load: float, least_share: float) -> float | None:
    """Return the share of a full point that a probe at this load takes, or None if it needs a full point."""
    if not can_probe(scenario):
        return None
    is_open_loop, planned = scenario.load.has_rate, scenario.load
    request_s = max((each.request_s for each in readings if each.passed is not False), default=0)
    requests = MIN_REQUESTS / min(scenario.shares)
    if planned.requests:
        share = max(requests, REQUEST_LENGTHS * load * (request_s if is_open_loop else 1)) / planned.requests
    else:
        sending_s = requests / load * (1 if is_open_loop else request_s)
        share = max(MIN_SECONDS, sending_s, REQUEST_LENGTHS * request_s) / seconds(planned.duration or "30s")
    if not share <= MAX_SHARE:
        return None
    share = max(math.ceil(round(100 * max(share, least_share), 6)) / 100, MIN_SHARE)
    # A probe without a verdict is followed only by a longer one.
    return share if all(share > each.probe for each in readings if each.probe and each.passed is None) else None


def shorten_scenario(scenario: Scenario, point: Point) -> Scenario:
    """Return a resolved scenario as it is sent at this point. A probe has a share of the warm-up and of the length."""
    if point.warmup_s:
        return scenario.replace(load=scenario.load.replace(warmup=f"{point.warmup_s:.6f}s"))
    if not (share := point.probe):
        return scenario

    def shorten(duration: str | None) -> str | None:
        return duration and f"{seconds(duration) * share:.6f}s"

    load = scenario.load
    requests = load.requests and math.ceil(round(load.requests * share, 6))
    return scenario.replace(
        load=load.replace(duration=shorten(load.duration), warmup=shorten(load.warmup), requests=requests)
    )


def take_reading(spec: Spec, measurement: Measurement, passed: bool | None) -> Reading:
    """Return what a measurement with this verdict shows. It reads only exact totals, and no rows."""
    point, totals, window_s = measurement.point, measurement.totals, measurement.window_us / 1e6
    parts = list_parts(spec, spec.scenario(point.scenario), [measurement.replace(rows=Rows())])
    uses = [_find_part_use(part) for part in parts if part.slo]
    limit_use = None if None in uses else max(filter(None, uses), default=None)
    request_s = totals.in_flight_us / 1e6 / totals.window_requests if totals.window_requests else math.inf
    if point.probe:
        was_late = bool(limit_use and limit_use > 1)
        if not (was_late or (totals.succeeded and has_settled(window_s, request_s))):
            passed = None
    served_rate = totals.window_requests / window_s if point.rate and totals.window_requests >= MIN_REQUESTS else None
    is_cut = measurement.cut_short
    return Reading(float(point.load), passed, limit_use, point.probe, is_cut, served_rate, request_s, window_s)


def has_settled(window_s: float, request_s: float) -> bool:
    return window_s >= REQUEST_LENGTHS / 2 * request_s


def _find_part_use(part: PartRepeats) -> float | None:
    assert part.slo
    tally = part.repeats[0].tallies.get(part.slo.limits)
    return find_limit_use(tally, part.sent, part.slo.attainment) if tally else None
