"""Estimates what a run is likely to spend, and works out the most that it can. Every spec here is resolved.

The likely figure rests on stated assumptions, and leaves out the points whose length the spec does not decide. The
largest rests on none: the engine's pods end at `timeout` or at the budget, even if the operator is not running.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from inferbench_cli.plan.facts import Fact
from inferbench_core.planning.bisection import CONFIRMATIONS
from inferbench_core.planning.points import sweep_points
from inferbench_core.planning.probes import can_probe
from inferbench_core.runs.spending import assume_startup_seconds
from inferbench_core.schema import seconds
from inferbench_core.spec import lengths
from inferbench_core.spec.benchmark_spec import Budget, Spec
from inferbench_core.spec.load_spec import search_budget
from inferbench_core.spec.scenario_spec import Scenario
from inferbench_core.suites import budgets
from inferbench_operator.manifests.pod_parts import read_grace_s

# A search typically lasts as long as this many full points, its probes included.
POINTS_WITH_PROBES, POINTS_WITHOUT_PROBES = 6, 8.5
ASSUMED_TOKEN_S = 0.03  # A point ends with the wait for its last replies, which get a token this often.
ASSUMED_OUTPUT_TOKENS = 256  # for a file whose rows decide the length of a reply


@dataclass(frozen=True)
class Estimate:
    """An estimate holds a time for which engines run, and what they hold and cost in it."""

    seconds: float = 0
    gpu_hours: float = 0
    costs: Counter[str] = field(default_factory=Counter)
    """The amount in each currency."""
    unknown: frozenset[str] = frozenset()
    """What decides the length of the points that the figures leave out."""

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(
            self.seconds + other.seconds,
            self.gpu_hours + other.gpu_hours,
            self.costs + other.costs,
            self.unknown | other.unknown,
        )

    def __mul__(self, factor: float) -> "Estimate":
        costs = Counter({currency: amount * factor for currency, amount in self.costs.items()})
        return Estimate(self.seconds * factor, self.gpu_hours * factor, costs, self.unknown)

    def count_in(self, budget: Budget) -> float:
        """Return the spend in the budget's unit."""
        return self.gpu_hours if budget.gpu_hours else sum(self.costs.values())

    @property
    def columns(self) -> list[str]:
        """Return the time, the GPU-hours and the cost. A figure that does not apply is empty."""
        return [
            str(timedelta(seconds=math.ceil(round(self.seconds, 6)))),
            format_amount(self.gpu_hours) if self.gpu_hours else "",
            " + ".join(f"{format_amount(amount)} {currency}" for currency, amount in (+self.costs).items()),
        ]

    def __str__(self) -> str:
        time, gpu_hours, cost = self.columns
        return ", ".join(filter(None, [time, gpu_hours and f"{gpu_hours} GPU-hours", cost]))


def format_amount(value: float) -> str:
    """Format a positive number with two decimals, or with as many as it takes to show two significant digits."""
    return f"{value:,.{max(2, 1 - math.floor(math.log10(value)))}f}"


def add_up(estimates: Iterable[Estimate]) -> Estimate:
    return sum(estimates, Estimate())


def find_ceiling(estimates: Sequence[Estimate]) -> Estimate:
    """Return the highest of each figure, which may come from different estimates."""
    costs: Counter[str] = Counter()
    for each in estimates:
        costs |= each.costs
    return Estimate(max(each.seconds for each in estimates), max(each.gpu_hours for each in estimates), costs)


def price_time(spec: Spec, time_s: float) -> Estimate:
    """Return what the deployment spends in this time. An endpoint is not the run's to pay for."""
    if spec.endpoint:
        return Estimate(time_s)
    costs = {spec.cost.currency: time_s / 3600 * spec.hourly_price(spec.gpu_count)} if spec.cost else {}
    return Estimate(time_s, time_s / 3600 * spec.gpu_count, Counter(costs))


def estimate_startup(spec: Spec) -> Estimate:
    return price_time(spec, 0 if spec.endpoint else assume_startup_seconds(spec))


def estimate_likely(spec: Spec) -> Estimate:
    """Return what one attempt is likely to spend on all its points, if neither timeout nor budget ends it."""
    points = [_estimate_point(spec, spec.scenario(point.scenario), point.rate) for point in sweep_points(spec)]
    searches = [
        _estimate_point(spec, each, None) * _count_likely_points(spec, each)
        for each in spec.scenarios
        if each.load.search
    ]
    return add_up([estimate_startup(spec), *points, *searches])


def estimate_largest(spec: Spec) -> Estimate:
    """Return the most that a run can spend. The timeout and the budget each cover all attempts together."""
    stopping_s = read_grace_s(spec)
    longest_s = seconds(spec.timeout) + (spec.retries + 1) * stopping_s
    if spec.budget and (rate := budgets.rate_of(spec, spec.budget)):
        longest_s = min(longest_s, budgets.limit_of(spec.budget) / rate + stopping_s)
    return price_time(spec, longest_s)


def cap_by_budget(largest: Estimate, budget: Budget | None, specs: Sequence[Spec], parallelism: int) -> Estimate:
    """Lower a suite's largest spend to what its budget pays for, whichever of these cells it is spent on."""
    if not budget:
        return largest
    rates = [(spec, budgets.rate_of(spec, budget)) for spec in specs]
    limit = budgets.limit_of(budget) + parallelism * max(rate * read_grace_s(spec) for spec, rate in rates)
    # The budget does not limit a cell that spends nothing in its unit.
    most = find_ceiling([price_time(spec, limit / rate) for spec, rate in rates if rate] or [largest])
    free = find_ceiling([price_time(spec, 1) for spec, rate in rates if not rate] or [Estimate()])
    return Estimate(
        largest.seconds if free.seconds else min(largest.seconds, most.seconds),
        largest.gpu_hours if free.gpu_hours else min(largest.gpu_hours, most.gpu_hours),
        largest.costs if free.costs.total() else largest.costs & most.costs,
    )


def describe_likely(likely: Estimate, largest: Estimate, specs: Sequence[Spec]) -> Fact:
    """Describe a likely spend, with what it assumes and what it leaves out."""
    startups_s = sorted({assume_startup_seconds(spec) for spec in specs if not spec.endpoint})
    assumed = [f"{' or '.join(f'{each:g}' for each in startups_s)} s to start an engine"] if startups_s else []
    if searches := [_count_likely_points(spec, it) for spec in specs for it in spec.scenarios if it.load.search]:
        counts = " to ".join(dict.fromkeys(f"{pick(searches):g}" for pick in (min, max)))
        assumed.append(f"{counts} full points for a search")
    assumed += [f"{ASSUMED_TOKEN_S * 1000:g} ms a token for a point's last replies", "no retry or wait"]
    details = [Fact("assuming", ", ".join(assumed))]
    text = f"{likely}, if no limit ended it earlier" if likely.seconds > largest.seconds else str(likely)
    if not likely.unknown:
        return Fact("Likely", text, tuple(details))
    causes = " and ".join(sorted(likely.unknown))
    details.insert(0, Fact("unknown", f"the time that depends on {causes}; `inferbench run --simulate` estimates it"))
    return Fact("Likely", f"more than {text}" if likely.seconds else "not known", tuple(details))


def describe_budget(budget: Budget, likely: Estimate, allowed: str) -> Fact:
    """Say whether a budget pays for the likely spend. `allowed` says what it pays for if it does not."""
    amount = budgets.describe_budget(budget, next(iter(likely.costs), None))
    if likely.count_in(budget) > budgets.limit_of(budget):
        return Fact("Budget", f"{amount}, which is likely to pay for {'at most ' if likely.unknown else ''}{allowed}")
    return Fact("Budget", f"{amount}, which {'may or may not' if likely.unknown else 'is likely to'} be enough")


def _count_likely_points(spec: Spec, scenario: Scenario) -> float:
    assert scenario.load.search
    repeats = spec.repeats_of(scenario)
    typical = POINTS_WITH_PROBES if can_probe(scenario) else POINTS_WITHOUT_PROBES
    return min(typical + max(repeats - CONFIRMATIONS, 0), search_budget(scenario.load.search, repeats))


def _estimate_point(spec: Spec, scenario: Scenario, rate: float | None) -> Estimate:
    load = scenario.load
    warmup_s, draining_s = seconds(load.warmup or "0s"), max(map(_assume_reply_seconds, scenario.classes))
    if load.duration:
        return price_time(spec, warmup_s + seconds(load.duration) + draining_s)
    if load.requests and rate:
        return price_time(spec, warmup_s + (load.requests - 1) / rate + draining_s)
    cause = "the trace's length" if load.has_speed else "the engine's speed"
    return price_time(spec, warmup_s) + Estimate(unknown=frozenset([cause]))


def _assume_reply_seconds(each: Scenario) -> float:
    if each.is_pooling:
        return 0
    source = each.workload.synthetic or each.workload.dataset
    tokens = lengths.parse((source and source.output_tokens) or ASSUMED_OUTPUT_TOKENS).at(0.5)
    return min(tokens * ASSUMED_TOKEN_S, seconds(each.request.timeout))
