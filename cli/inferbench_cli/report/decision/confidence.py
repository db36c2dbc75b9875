"""Says how sure an answer is, what it rests on, and what to measure to be surer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from inferbench_cli.report.decision.contest import Contender, find_currency
from inferbench_cli.report.decision.doubts import is_open_ended, list_doubts
from inferbench_cli.report.decision.facts import describe_slo, has_slo
from inferbench_cli.report.decision.leads import Lead, Standing, count_repeats, find_precision, find_spread
from inferbench_cli.report.decision.questions import Question
from inferbench_cli.report.fleets import advise_higher_load
from inferbench_cli.report.formatting import format_count, format_number, format_percent, join_names
from inferbench_core.comparison.rule import MAX_REPEATS
from inferbench_core.scoring.capacity import count_measured_replicas

STEADY_MARGIN = 0.1  # A lone set-up's figure is sure if its 95% interval stays within this share of it.


class Confidence(NamedTuple):
    words: str
    is_sure: bool = False


SIMULATED = Confidence("Not sure, as this is a simulation")
UNFINISHED = Confidence("Not final, as the run has not ended")
MEASURED_ONCE = Confidence("Not confirmed by repeats")


def judge_confidence(question: Question) -> Confidence:
    leader = question.ranked[0]
    if leader.setup.simulated:
        return SIMULATED
    if any(each.is_unfinished for each in question.setups):
        return UNFINISHED
    if question.standing is Standing.UNTESTED:
        return Confidence("Not sure, as the difference was not tested")
    if question.standing is Standing.UNDECIDED:
        return Confidence("Not sure, as noise could explain the lead")
    if _has_invalid_runs(question):
        return Confidence("Not sure, as some measurements are not valid")
    if doubt := next(list_doubts(question), None):
        return Confidence(f"Not sure, as {doubt.reason}")
    if not (deciding := [*question.close, *filter(None, [question.clear])]):
        return _judge_alone(leader)
    if not all(lead.noise for lead in deciding):
        return MEASURED_ONCE
    sides = [leader, *(lead.rival for lead in deciding)]
    if any(count_repeats(each) == 1 and not find_precision(each) for each in sides):
        return MEASURED_ONCE
    if question.close and question.contest.is_by_bill:
        return Confidence("Fairly sure, as the tie rests on whole replicas", is_sure=True)
    claim = "the tie holds despite" if question.close else "the lead is larger than"
    if any(map(find_precision, sides)):
        return Confidence(f"Fairly sure, as {claim} a search's usual error", is_sure=True)
    return Confidence(f"Sure, as {claim} the noise between repeats", is_sure=True)


def _has_invalid_runs(question: Question) -> bool:
    return any(each.entry.invalidated_by for each in question.setups if not each.entry.status.failure)


def _judge_alone(contender: Contender) -> Confidence:
    if precision := find_precision(contender):
        found = f"found the load to within {format_percent(precision)}"
        if is_open_ended(contender):
            found = "confirmed this load, though the limit may be higher"
        return Confidence(f"Fairly sure, as a search {found}", is_sure=True)
    spreads = [find_spread(contender, point) for point in contender.points]
    if not all(spreads):
        return MEASURED_ONCE
    margin = max((each.ci95[1] - each.mean) / each.mean for each in spreads if each)
    is_sure = margin <= STEADY_MARGIN
    return Confidence(
        f"{'Sure' if is_sure else 'Not sure'}, as repeats put it within ±{format_percent(margin)}", is_sure
    )


def describe_basis(contenders: Sequence[Contender], times_measured: int | None = None) -> str:
    """Say what ran, how often, against which SLO, and whose prices were used."""
    first = contenders[0]
    fewest, most = (times_measured or pick(map(count_repeats, contenders)) for pick in (min, max))
    times = f"{fewest} to {most} times" if fewest < most else "once" if most == 1 else f"{most} times"
    if first.setup.simulated:
        sentences = [f"This answer rests on no real engine or GPU, and each load was simulated {times}."]
    else:
        requests = format_count(min(point.requests.succeeded for point in first.points), "request")
        tool = "by another tool" if first.setup.entry.is_imported else "on a real server"
        least = "at least " if len(first.points) > 1 else ""
        sentences = [f"Each load was measured {times} {tool}, and the answer rests on {least}{requests}."]
    slos = {describe_slo(each.spec, point.scenario) for each in contenders for point in each.points}
    if len(slos) == 1 and (slo := slos.pop()):
        sentences.append(slo)
    if prices := _describe_prices(contenders):
        sentences.append(f"Costs assume full use, and the manifest's own {prices}.")
    if first.need and (peak := first.need.peak_rate_per_replica):
        mean = format_number(first.need.rate_per_replica)
        sentences.append(
            f"The size is for traffic like the stages: a mean of {mean} requests/s and a peak of {format_number(peak)}."
        )
    if first.need and first.need.replicas != count_measured_replicas(first.spec):
        sentences.append("The size assumes that twice as many serve twice as much.")
    return " ".join(sentences)


def qualify_order(questions: list[Question]) -> str:
    """Return a sentence to add to the basis if a rival did best at its highest load, or else ""."""
    is_open = any(is_open_ended(each) for question in questions for each in question.ranked[1:])
    return " The order holds only for the loads tried." if is_open else ""


def _describe_prices(contenders: Sequence[Contender]) -> str:
    found: dict[str, set[float]] = {}
    for each in contenders:
        if (price := each.spec.cost) and find_currency(each.setup.entry):
            unit = f"{price.currency} {'a GPU-hour' if price.per_gpu_hour else 'an hour'}"
            given = price.per_gpu_hour, price.per_prefill_gpu_hour, price.per_hour
            found.setdefault(unit, set()).update(filter(None, given))
    spans = [
        f"{' to '.join(dict.fromkeys(f'{pick(amounts):,g}' for pick in (min, max)))} {unit}"
        for unit, amounts in found.items()
    ]
    noun = "prices" if sum(map(len, found.values())) > 1 else "price"
    return f"{noun} of {join_names(spans)}" if spans else ""


def advise_on_certainty(question: Question) -> Iterator[str]:
    """Yield what to measure to be sure of a question's answer."""
    undecided = [lead for lead in question.close if lead.standing is Standing.UNDECIDED]
    if question.ranked[0].setup.simulated:
        yield advise_real_run(question.ranked[0])
    elif judge_confidence(question) is UNFINISHED:
        return
    elif question.standing is Standing.UNTESTED:
        yield "Run it where those settings take effect, such as in a cluster."
    elif undecided and find_precision(question.ranked[0]):
        yield "Lower load.search.precision, and run it again."
    elif undecided and any(lead.noise for lead in undecided):
        yield _advise_repeats(undecided)
    elif _has_invalid_runs(question):
        yield "Remove what voided the measurements, and run it again."
    elif doubt := next(list_doubts(question), None):
        yield doubt.remedy
    elif not judge_confidence(question).is_sure:
        yield f"Set repeats to {max(3, 2 * count_repeats(question.ranked[0]))}, and run it again to confirm this."


def advise_real_run(contender: Contender) -> str:
    if contender.setup.entry.is_rehearsal:
        return "Run it on real hardware, without --simulate, before you buy."
    return "Measure a real engine in place of the simulator."


def _advise_repeats(undecided: list[Lead]) -> str:
    if all(needed := [lead.repeats_to_decide or 0 for lead in undecided]):
        return f"Set repeats to {max(needed)}, which should decide it."
    return f"Raise load.duration or load.requests, as even {MAX_REPEATS} repeats may not decide it."


def advise_on_inputs(contender: Contender) -> Iterator[str]:
    """Yield what to add to learn how many to deploy, and what they cost."""
    if not has_slo(contender):
        limit = "ttft=500ms" if all(point.ttft_ms for point in contender.points) else "e2e=1s"
        yield f"To learn how many you need, report again with your SLO and demand, such as --slo {limit},rate=50."
    elif not contender.need:
        yield "To learn how many you need, report again with your demand in requests/s, such as --slo rate=50."
    if contender.need and (advice := advise_higher_load(contender.setup, contender.need)):
        yield advice
    elif contender.need and contender.need.lower_bound:
        yield "Set load.search to {over: rate}, to size it for requests that come in bursts."
    elif not contender.need and is_open_ended(contender):
        field = "Raise load.search.max" if find_precision(contender) else "Add a higher load"
        yield f"{field}: the best result came at the highest load tried, so the limit is not known."
    if not contender.spec.cost:
        price = "cost.perGpuHour" if contender.setup.gpu_count else "cost.perHour"
        yield f"Add your price as {price} to learn what it costs."
    if contender.spec.endpoint and contender.need and not contender.need.pods:
        yield "Set endpoint.podSelector or endpoint.resource to get a number of pods."
