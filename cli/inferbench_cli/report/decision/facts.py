"""Puts a contender's figures into a manager's words: how many, what they cost, and how far ahead they are."""

from collections.abc import Iterator

from inferbench_cli.report.decision.contest import Contender, find_currency
from inferbench_cli.report.decision.leads import Lead, Standing
from inferbench_cli.report.decision.parts import Fact
from inferbench_cli.report.fleets import describe_bound
from inferbench_cli.report.formatting import format_count, format_number, format_percent, join_names
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.figures import E2E, E2E_P99, TTFT, TTFT_P99, USER_SPEED, WORK_RATE
from inferbench_core.status.results import Result

HOURS_A_MONTH = 730
MAX_FACTS = 4
_LIMITS = {"ttft": "the first token", "tpot": "each later token", "e2e": "the whole reply"}


def format_money(amount: float, currency: str) -> str:
    return f"{amount:,.0f} {currency}" if amount >= 100 else f"{amount:,.2f} {currency}"


def name_tokens(contender: Contender) -> str:
    """Return which tokens a score counts."""
    pooling = {
        each.is_pooling for point in contender.points for each in contender.spec.scenario(point.scenario).classes
    }
    return "input and output tokens" if len(pooling) > 1 else "input tokens" if True in pooling else "output tokens"


def has_slo(contender: Contender) -> bool:
    return any(point.goodput for point in contender.points)


def _name_divisor(contender: Contender) -> str:
    return " per GPU" if contender.setup.gpu_count else " per replica" if contender.spec.engine else ""


def name_merit(contender: Contender, is_by_bill: bool) -> str:
    """Return what the best contender is best at, as the object of "has"."""
    within = " within the SLO" if has_slo(contender) else ""
    per_unit = _name_divisor(contender)
    if is_by_bill:
        return ("the lowest monthly cost" if contender.objective == "cost" else "the smallest deployment") + within
    return {
        "cost": f"the lowest cost per token{within}",
        "goodput": f"the most capacity{per_unit}{within}",
        "throughput": f"the most throughput{per_unit}{within}",
        "latency": f"the lowest latency{within}",
    }[contender.objective]


def name_score(contender: Contender) -> str:
    per_unit = _name_divisor(contender)
    return {
        "cost": f"Cost of 1M {name_tokens(contender)}",
        "goodput": f"Requests/s{per_unit} within the SLO",
        "throughput": f"{name_tokens(contender).capitalize()}/s{per_unit}",
        "latency": "Median time for a reply",
    }[contender.objective]


def format_score(contender: Contender) -> str:
    if contender.objective == "cost":
        return f"{format_number(1 / contender.score)} {find_currency(contender.setup.entry)}"
    if contender.objective == "latency":
        return f"{format_number(1000 / contender.score)} ms"
    return format_number(contender.score)


def describe_load(point: Result) -> str:
    if point.concurrency:
        return f"{format_count(point.concurrency, 'request')} at a time"
    return f"{round(point.rate, 2) or point.rate:,g} requests/s" if point.rate else f"{point.load_kind} {point.load}"


def describe_slo(spec: Spec, scenario_name: str) -> str:
    """Return a sentence that gives a scenario's SLO without its acronyms, or "" if it has none."""
    scenario, parts = spec.scenario(scenario_name), []
    for each in scenario.classes:
        if slo := spec.slo_of(each):
            limits = join_names(
                f"{_LIMITS[name]} in {limit_us / 1000:,g} ms" for name, limit_us in slo.limits_us.items()
            )
            parts.append(f"{slo.target} of {f'{each.name} ' if scenario.mix else ''}requests get {limits}")
    return f"The SLO is that {'; '.join(parts)}." if parts else ""


def _describe_place(contender: Contender) -> str:
    if len(scenarios := {point.scenario for point in contender.points}) > 1:
        return f"the geometric mean of {len(scenarios)} scenarios"
    return f"at {join_names(map(describe_load, contender.points))}"


def describe_demand(contender: Contender) -> str:
    return f"{contender.demand:,g} requests/s"


def describe_size(contender: Contender) -> str:
    """Return how many of what the demand takes, or "" if there is no demand."""
    if not (need := contender.need):
        return ""
    if need.pods:
        size = format_count(need.pods, "pod")
    elif contender.spec.endpoint or contender.spec.for_prefill():
        copies = "1 copy" if need.replicas == 1 else f"{need.replicas:,} copies"
        size = f"{copies} of {'this endpoint' if contender.spec.endpoint else 'the prefill and decode group'}"
    else:
        size = format_count(need.replicas, "replica")
    return describe_bound(contender.setup, need) + size


def describe_monthly_cost(contender: Contender) -> str:
    """Return what the demand costs a month, or else the deployment that was measured, or "" without a price."""
    if not (currency := find_currency(contender.setup.entry)):
        return ""
    hourly = (contender.need and contender.need.cost_per_hour) or contender.spec.hourly_price(contender.setup.gpu_count)
    bound = describe_bound(contender.setup, contender.need) if contender.need else ""
    return bound + format_money(hourly * HOURS_A_MONTH, currency)


def _describe_gpus(contender: Contender, count: int) -> str:
    spec, card = contender.spec, contender.card
    prefill = spec.for_prefill()
    return f"{count:,} x {card}" if card and not (prefill and prefill.gpu != spec.gpu) else format_count(count, "GPU")


def build_size(contender: Contender) -> Fact | None:
    """Return how many replicas the demand takes. Without a demand, return what the measured deployment serves."""
    if need := contender.need:
        gpus = f"{_describe_gpus(contender, need.gpus)} " if need.gpus else ""
        spare = max(contender.cover(need.replicas) - 1, 0)
        room = f"{spare:,.0%} to spare" if spare >= 0.005 else "nothing to spare"
        return Fact("How many", describe_size(contender), f"{gpus}for {describe_demand(contender)}, with {room}")
    if not has_slo(contender):
        return None
    scored = (each for each in contender.points if each.goodput)
    point = min(scored, key=lambda each: each.throughput.requests_per_second)
    where = f" in {point.scenario}, the heaviest scenario" if len(contender.points) > 1 else ""
    return Fact(
        "It serves", f"{format_number(point.throughput.requests_per_second)} requests/s", f"within the SLO{where}"
    )


def build_monthly_cost(contender: Contender) -> Fact | None:
    if not (cost := describe_monthly_cost(contender)):
        return None
    if contender.need:
        return Fact("Cost a month", cost, f"for all {HOURS_A_MONTH} hours")
    count = contender.setup.gpu_count
    return Fact("Cost a month", cost, f"for {_describe_gpus(contender, count) if count else 'this one deployment'}")


def build_score(contender: Contender) -> Fact:
    return Fact(name_score(contender), format_score(contender), _describe_place(contender))


def describe_gain(share: float, contender: Contender, is_in_bill: bool = False) -> str:
    words = {"cost": "cheaper", "goodput": "more capacity", "throughput": "more throughput", "latency": "faster"}
    word = "smaller" if is_in_bill and contender.objective != "cost" else words[contender.objective]
    return f"{format_percent(share)} {word}"


def describe_interval(low: float, high: float) -> str:
    return f"95% interval {format_percent(low)} to {format_percent(high)}"


def build_lead(lead: Lead, rival_name: str) -> Fact:
    note = f"than {rival_name}"
    if lead.interval:
        note += f"; {describe_interval(*lead.interval)}"
    label = "Lead" if lead.standing is Standing.AHEAD else "Lead, not proven"
    return Fact(label, describe_gain(lead.share, lead.rival, lead.is_in_bill), note)


def build_speeds(point: Result) -> Iterator[Fact]:
    """Yield what one point gives in all, and what a user sees there."""
    rate = format_number(WORK_RATE.read(point) or 0)
    yield Fact(WORK_RATE.unit_of(point).capitalize(), rate, f"at {describe_load(point)}")
    is_streamed = TTFT.read(point) is not None
    median, tail = (each.read(point) for each in ((TTFT, TTFT_P99) if is_streamed else (E2E, E2E_P99)))
    if median is not None and tail is not None:
        label = "Wait for the first token" if is_streamed else "Time for a reply"
        yield Fact(label, f"{format_number(median)} ms", f"median; 99% within {format_number(tail)} ms")
    if speed := USER_SPEED.read(point):
        yield Fact("Speed for each user", f"{format_number(speed)} tokens/s", "median")
