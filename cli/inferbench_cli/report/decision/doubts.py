"""Finds what keeps a question's winner from being recommended, however large its lead and however small the noise."""

import math
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from inferbench_cli.report.decision.contest import Contender
from inferbench_cli.report.decision.gates import find_failed_gate
from inferbench_cli.report.decision.obstacles import MISSED, find_obstacle, list_unmet
from inferbench_cli.report.decision.parts import Concern
from inferbench_cli.report.decision.questions import Question
from inferbench_cli.report.formatting import join_names
from inferbench_cli.report.phrases import describe_shorter_replies, name_setups
from inferbench_cli.report.rankings import find_saturation, is_tie
from inferbench_cli.report.setups import Setup, select_valid
from inferbench_core.status.results import Result
from inferbench_core.status.warning_reasons import WarningReason
from inferbench_core.suites.objectives import weigh_cell

UNEVEN = "the comparison is uneven"
UNTRIED = "a rival's limit was not found"


class Doubt(NamedTuple):
    concern: Concern
    reason: str
    """These words follow "Not sure, as"."""
    remedy: str


def list_doubts(question: Question) -> Iterator[Doubt]:
    """Yield the doubts about a question's answer, the gravest first."""
    yield from _list_own_faults(question)
    if len(question.ranked) > 1:
        yield from _list_uneven_settings(question)
        yield from _list_uneven_hardware(question)
        yield from _list_untried_loads(question)


def _list_own_faults(question: Question) -> Iterator[Doubt]:
    for each in question.front:
        name = question.name(each.setup)
        if missed := join_names(each.list_missed_scenarios()):
            text = f"{name} misses it at every load in {missed}, which did not count in the ranking."
            remedy = f"Run {missed} on every set-up, and at lighter loads."
            yield Doubt(Concern("The best misses the SLO", text, True), "it misses the SLO elsewhere", remedy)
        if any(
            search.confirmed is False for point in each.points if (search := each.setup.find_search(point.scenario))
        ):
            concern = Concern("A search's answer is not confirmed", f"{name} may have met the SLO there by luck.")
            yield Doubt(concern, "no second measurement supports it", "Set repeats to 3, and run it again.")
        is_in_headline = each is question.ranked[0] and not question.subject
        if not is_in_headline and (gate := find_failed_gate(each.setup.entry)):
            concern = Concern(f"{name} failed a required check", gate.message, is_failure=True)
            yield Doubt(concern, "a required check failed", "Remove the cause, and run it again.")


def _list_uneven_settings(question: Question) -> Iterator[Doubt]:
    def make_doubt(text: str, setting: str) -> Doubt:
        remedy = f"Give the set-ups the same {setting}, and run it again."
        return Doubt(Concern("An uneven comparison", text), UNEVEN, remedy)

    leader, rival = question.ranked[0], (question.clear or question.leads[0]).rival
    name, rival_name = question.name(leader.setup), question.name(rival.setup)
    if {leader.setup.cuda_graphs, rival.setup.cuda_graphs} == {True, False}:
        had, lacked = (name, rival_name) if leader.setup.cuda_graphs else (rival_name, name)
        yield make_doubt(f"{had} had CUDA graphs and {lacked} did not, which can decide it.", "engine.eager")
    counts_requests = leader.objective == "goodput" or question.contest.is_by_bill  # however long they are
    if counts_requests and (shorter := describe_shorter_replies(leader.setup, rival.setup)):
        yield make_doubt(shorter, "reply lengths")
    if _list_arrivals(leader) != _list_arrivals(rival):
        text = f"Requests arrived differently at {name} and at {rival_name}, and bursts are harder to serve."
        yield make_doubt(text, "kind of load and arrivals")


def _list_arrivals(contender: Contender) -> set[tuple[object, ...]]:
    loads = ((point, contender.spec.scenario(point.scenario).load) for point in contender.points)
    return {
        (point.scenario, point.load_kind, load.arrivals == "constant", load.burstiness or 1) for point, load in loads
    }


def _list_uneven_hardware(question: Question) -> Iterator[Doubt]:
    """Yield why a figure per GPU cannot order these contenders. Prices would."""
    if question.contest.objective == "cost":
        return
    remedy = "Give every set-up a price in one currency, and run it again."
    uncounted = [each.setup for each in question.ranked if not each.setup.gpu_count]
    if 0 < len(uncounted) < len(question.ranked):
        text = f"No GPU is known for {name_setups(uncounted, question.setups)}, so each replica counts as one GPU."
        yield Doubt(Concern("An uneven comparison", text), UNEVEN, remedy)
    elif len({each.card for each in question.ranked} - {None}) > 1:
        concern = Concern("No prices", "Every GPU counts as one, whatever its model, so the dearest may lead.")
        yield Doubt(concern, "unlike GPUs were compared without prices", remedy)


def _list_untried_loads(question: Question) -> Iterator[Doubt]:
    leader, *others = question.ranked
    if rivals := [each for each in others if _may_overtake(each, leader, question.contest.is_by_bill)]:
        who = name_setups((each.setup for each in rivals), question.setups)
        text = f"At a load that was not tried, {who} may beat {leader.setup.label}."
        remedy = "Add higher loads, or use load.search, to find each set-up's limit."
        if not any(map(is_open_ended, rivals)):
            remedy = "Add loads between those tried, or use load.search, to find each set-up's limit."
        yield Doubt(Concern("The order may change", text), UNTRIED, remedy)
    if overloaded := [each for each in question.setups if _may_win_if_spared(each, leader, question.contest.shared)]:
        who = name_setups(overloaded, question.setups)
        text = f"At a lighter load, {who} may meet the SLO and beat {leader.setup.label}."
        remedy = "Add lighter loads, or use load.search, to find each set-up's limit."
        yield Doubt(Concern("The order may change", text), UNTRIED, remedy)


def _may_win_if_spared(setup: Setup, leader: Contender, shared: Sequence[str]) -> bool:
    """Return whether a set-up missed the SLO at every load, but served more for its price or size than the leader."""
    weight = weigh_cell(leader.objective, setup.entry.spec, setup.gpu_count)
    if not weight or setup.simulated != leader.setup.simulated or find_obstacle(setup, shared) != MISSED:
        return False
    best = {each.scenario: each.throughput.requests_per_second / leader.weight for each in leader.points}
    lightest = [points[0].result for points in list_unmet(setup, shared).values()]
    return all(
        each.concurrency != 1
        and not each.find_warning(WarningReason.SLO_UNREACHABLE)
        and each.throughput.requests_per_second / weight > best.get(each.scenario, math.inf)
        for each in lightest
    )


def _may_overtake(rival: Contender, leader: Contender, is_by_bill: bool) -> bool:
    headrooms = {point.scenario: _estimate_headroom(rival, point, leader) for point in rival.points}
    if is_by_bill and rival.need and rival.bill and leader.bill:
        fewest = max(math.ceil(round(1 / rival.cover(1) / headrooms[rival.need.scenario], 6)), 1)
        bill = rival.bill * fewest / rival.need.replicas
        return bill < leader.bill and not is_tie(bill, leader.bill)
    if math.inf in headrooms.values():
        return True
    score = rival.score * geometric_mean(headrooms.values())
    return score > leader.score and not is_tie(score, leader.score)


def _estimate_headroom(rival: Contender, point: Result, leader: Contender) -> float:
    """Return the most by which a load that was not tried could multiply what a rival served at its best point."""
    own = [each for each in rival.setup.points if each.result.scenario == point.scenario]
    if _is_highest_load(rival, point):
        is_saturated = not own[0].is_searched and find_saturation(select_valid(own))
        return 1 if is_saturated or _had_equal_chance(rival, point, leader) else math.inf
    if own[0].is_searched:  # Its error counts as noise.
        return 1
    above = next(each.result for each in own if each.load > float(point.load))
    if point.concurrency and above.concurrency == point.concurrency + 1:
        return 1
    return max(above.throughput.requests_per_second / point.throughput.requests_per_second, 1)


def _had_equal_chance(rival: Contender, point: Result, leader: Contender) -> bool:
    """Return whether a rival had as many clients for its price or size as the leader. A rate caps what is served."""
    clients = next((each.concurrency for each in leader.points if each.scenario == point.scenario), None)
    if not (point.concurrency and clients):
        return False
    own, theirs = point.concurrency / rival.weight, clients / leader.weight
    return own >= theirs or is_tie(own, theirs)


def _is_highest_load(contender: Contender, point: Result) -> bool:
    status = contender.setup.entry.status
    if search := contender.setup.find_search(point.scenario):
        return search.at_least
    return all(float(each.load) <= float(point.load) for each in status.results if each.scenario == point.scenario)


def is_open_ended(contender: Contender) -> bool:
    """Return whether a contender did best at the highest load that it was given, so that it may do better still."""
    return any(_is_highest_load(contender, point) for point in contender.points)
