"""Finds the failures and the caveats that bear on a decision."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from inferbench_cli.report.decision.contest import Contender, Contest, find_currency, find_largest_need
from inferbench_cli.report.decision.facts import describe_load, describe_size, has_slo
from inferbench_cli.report.decision.parts import Concern
from inferbench_cli.report.decision.questions import Question, join_words, list_varying_axes
from inferbench_cli.report.formatting import format_count, format_number, format_percent, join_names
from inferbench_cli.report.phrases import (
    NOTABLE_FAILURES,
    end_sentence,
    failed_share,
    find_remedy,
    name_setups,
)
from inferbench_cli.report.setups import Setup, axes_of, group_by, points_of, select_valid
from inferbench_cli.study import describe_commonest_error
from inferbench_core.checks.validity import explain_invalid_points, find_client_fault
from inferbench_core.status.figures import TTFT, USER_SPEED
from inferbench_core.status.results import Result
from inferbench_core.status.warning_reasons import WarningReason

MAX_CAUSES = 3
# These say nothing against a score, or another part of the decision says what they do.
_MINOR_WARNINGS = frozenset(
    {
        WarningReason.FEW_REQUESTS,
        WarningReason.ROWS_SAMPLED,
        WarningReason.IMPORTED,
        WarningReason.NO_GPU_TELEMETRY,
        WarningReason.ENERGY_WITHHELD,
        WarningReason.ENGINE_METRICS_WITHHELD,
        WarningReason.REPLICAS_TRIMMED,
    }
)


def list_failures(setups: list[Setup], noun: str = "set-up") -> Iterator[Concern]:
    """Yield the commonest causes of failure, each with its remedy."""
    failed = [(setup, failure) for setup in setups if (failure := setup.entry.status.failure)]
    causes = sorted(group_by(failed, lambda pair: pair[1].reason).items(), key=lambda cause: -len(cause[1]))
    shown = causes if len(causes) <= MAX_CAUSES + 1 else causes[:MAX_CAUSES]
    for reason, some in shown:
        setup, failure = some[0]
        if len(setups) == 1:
            yield Concern(reason, f"{end_sentence(failure.message)} {failure.hint or ''}".strip(), is_failure=True)
            continue
        remedies = Counter(find_remedy(each) or end_sentence(each.message) for _, each in some)
        ((remedy, count),) = remedies.most_common(1)
        who = setup.label if len(some) == 1 else _count_alike([each for each, _ in some], noun)
        yield Concern(
            f"{who} failed: {reason}", remedy if count == len(some) else f"For {count} of them: {remedy}", True
        )
    if rest := causes[len(shown) :]:
        count, reasons = sum(len(some) for _, some in rest), join_names(reason for reason, _ in rest)
        yield Concern(f"{count} more failed", f"The causes are {reasons}.", is_failure=True)


def _count_alike(setups: list[Setup], noun: str) -> str:
    """Return how many set-ups there are, with the values that all of them share."""
    varying = list_varying_axes(setups)
    shared = join_words(setups[0], [axis for axis in axes_of(setups) if axis not in varying])
    return format_count(len(setups), noun) + (f" with {shared}" if shared else "")


def list_invalid_points(setups: list[Setup]) -> Iterator[Concern]:
    """Yield the warnings that took a run out of the decision, or a point that might have changed it."""
    cases = [
        (setup, result, warning)
        for setup in setups
        for results in [setup.entry.status.results]
        for result, warning in zip(results, explain_invalid_points(results), strict=True)
        if warning and (setup.entry.invalidated_by or find_client_fault(result))
    ]
    for reason, some in list(group_by(cases, lambda case: case[2].reason).items())[:MAX_CAUSES]:
        where = join_names(result.title for _, result, _ in some)
        if len(setups) > 1:
            where = name_setups((setup for setup, _, _ in some), setups)
        text = f"This voids {format_count(len(some), 'measurement')} ({where}), which might change the answer."
        yield Concern(f"Not valid: {reason}", f"{text} {some[0][2].message}", is_failure=True)


def list_left_out(setups: list[Setup], contest: Contest) -> Iterator[Concern]:
    """Yield what the ranking could not compare: prices, scenarios and simulated set-ups."""
    measured = [each for each in setups if each.points and each.entry.status.phase == "Succeeded"]
    by_currency = group_by(measured, lambda each: find_currency(each.entry))
    if len(by_currency) > 1 and contest.objective != "cost":
        groups = sorted(by_currency.items(), key=lambda pair: pair[0] is not None)
        parts = [f"{currency or 'no price'} for {name_setups(some, measured)}" for currency, some in groups]
        text = f"The manifest has {join_names(parts)}. Give every set-up a price in one currency."
        yield Concern("Costs were not compared", text)
    others = [each for each in points_of(measured) if contest.shared and each.result.scenario not in contest.shared]
    if others:
        names = join_names(each.result.scenario for each in others)
        text = f"Only {join_names(contest.shared)} counted, as not every set-up ran {names}."
        scored = group_by(
            (each for each in select_valid(others) if each.result.goodput), lambda each: each.result.scenario
        )
        if missed := [name for name, some in scored.items() if not any(each.meets_slo for each in some)]:
            text += f" No set-up meets the SLO in {join_names(missed)}."
        yield Concern("Some scenarios were not compared", text)
    simulated = [each for each in measured if each.simulated]
    if simulated and contest.ranked and not contest.ranked[0].setup.simulated:
        yield Concern("Not compared", f"The figures of {name_setups(simulated, measured)} are simulated.")


def list_quality_doubts(question: Question) -> Iterator[Concern]:
    if question.compares_models:
        yield Concern(
            "The models differ", "The quality of their answers was not measured, and smaller ones are faster."
        )
    elif len({(each.setup.model, each.spec.engine and each.spec.engine.quantization) for each in question.ranked}) > 1:
        yield Concern("The weights differ", "Quantized weights may answer less well, and that was not measured.")


def list_caveats(contender: Contender, is_compared: bool) -> Iterator[Concern]:
    """Yield what to know about the chosen set-up's own figures."""
    who = contender.setup.label if is_compared else "It"
    worst = max(contender.points, key=failed_share)
    if (share := failed_share(worst)) >= NOTABLE_FAILURES:
        text = f"{who} failed {format_percent(share)} of its requests, with {describe_commonest_error(worst)}"
        yield Concern("Failed requests", end_sentence(text), is_failure=True)
    if wrong := sum(
        each.requests.succeeded - n for each in contender.points if (n := each.requests.correct) is not None
    ):
        yield Concern("Wrong answers", f"{who} got {format_count(wrong, 'checked answer')} wrong.", is_failure=True)
    gate = contender.setup.entry.status.condition("NoRegression")
    if gate and gate.status == "False" and gate.type not in contender.spec.require:  # A required one comes first.
        yield Concern("A regression", gate.message, is_failure=True)
    if is_compared and not has_slo(contender):
        yield Concern("No limit on latency (SLO)", _describe_waits(contender.points))
    yield from _note_larger_need(contender, who)
    if contender.need and contender.need.lower_bound:
        yield Concern("The load had no bursts", "It was a fixed number of clients, so real traffic needs more.")
    warnings = {each.reason: each for point in contender.points for each in point.warnings}
    if warnings.pop(WarningReason.WIDE_SPREAD, None):
        yield Concern("The repeats vary widely", "Another run may give other figures. Longer points would steady them.")
    if notable := [each for reason, each in warnings.items() if reason not in _MINOR_WARNINGS]:
        text = notable[0].message if len(notable) == 1 else 'The table "Warnings" says what each one means.'
        yield Concern(f"Warning: {join_names(each.reason for each in notable)}", text)


def _note_larger_need(contender: Contender, who: str) -> Iterator[Concern]:
    """Yield the size for a scenario that did not count, if it is larger than the size that the decision gives."""
    largest = find_largest_need(contender.setup.entry.status.capacity)
    if largest and contender.need and largest.replicas > contender.need.replicas:
        size = describe_size(replace(contender, need=largest))
        yield Concern(f"The size does not cover {largest.scenario}", f"{who} needs {size} for that.")


def _describe_waits(points: list[Result]) -> str:
    point = max(points, key=lambda each: TTFT.read(each) or 0)
    if (wait := TTFT.read(point)) is None or not (speed := USER_SPEED.read(point)):
        return "Each set-up counts at its best load, however long a reply takes there."
    return (
        f"At {describe_load(point)}, a typical user waits {format_number(wait)} ms for the first token, and then gets "
        f"{format_number(speed)} tokens/s."
    )
