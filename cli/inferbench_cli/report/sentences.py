"""What a finding is, and the phrases that findings share."""

from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

from inferbench_cli.report.contests import TIE, Ranking, is_close, value
from inferbench_cli.report.measures import Measure
from inferbench_cli.report.setups import Measured, Setup
from inferbench_cli.report.wording import against, listed, number

MAX_NAMES_CHARS = 80


class Finding(NamedTuple):
    subject: str
    text: str
    simulated: bool = False


def finding(subject: str, sentences: Iterable[str], about: Iterable[Setup], gap: str = " ") -> Finding:
    """A gap of a new line sets sentences apart where there is room."""
    return Finding(subject, gap.join(filter(None, sentences)), any(setup.simulated for setup in about))


def name(point: Measured) -> str:
    return point.setup.label


def name_and_load(point: Measured) -> str:
    return f"{point.setup.label} at {point.load_text}"


def place(point: Measured) -> str:
    return f"{point.result.scenario} at {point.load_text}"


def names(setups: Iterable[Setup], among: Iterable[Setup] = ()) -> str:
    """A list, or, if it is long, the values that pick just these from among the others."""
    some, others = list(dict.fromkeys(setups)), list(dict.fromkeys(among))
    if len(whole := listed((each.label for each in some), most=len(some))) <= MAX_NAMES_CHARS or len(some) == 1:
        return whole
    if set(some) == set(others):
        return f"all {len(some)} set-ups"
    wanted = {axis: dict.fromkeys(each.words[axis] for each in some) for axis in some[0].words}
    for axis in sorted(wanted, key=lambda axis: -len(wanted[axis])):
        if _picked(others, rest := {name: words for name, words in wanted.items() if name != axis}) == set(some):
            wanted = rest
    if _picked(others, wanted) == set(some):
        choices = (" or ".join(words).replace(f" or {axis}=", " or ") for axis, words in wanted.items())
        if len(text := " / ".join(filter(None, choices))) <= MAX_NAMES_CHARS:
            return f"the {len(some)} set-ups with {text}"
    return f"{len(some)} set-ups (such as {some[0].label})"


def _picked(setups: list[Setup], wanted: Mapping[str, Container[str]]) -> set[Setup]:
    return {each for each in setups if all(each.words[axis] in words for axis, words in wanted.items())}


def figure(point: Measured, measure: Measure) -> str:
    return f"{number(value(point, measure))} {measure.unit_of(point.result)}"


def both(one: Measured, other: Measured, measure: Measure) -> str:
    return f"{number(value(one, measure))} against {figure(other, measure)}"


def verdict(ranking: Ranking, prize: str, with_loads: bool = False, after: Ranking | None = None) -> str:
    """Such as: a has the most throughput, 120 tokens/s, 20% more than b (100). Names just said are not repeated."""
    measure, leader, tied, beaten = ranking
    best, is_again = value(leader, measure), after and _leaders(after) == _leaders(ranking)
    loads = listed(each.result.load for each in (leader, *tied))
    where = f" at {leader.result.load_kind} {loads}" * with_loads
    if tied:
        last = tied[-1]
        why = f"within {TIE:.0%} of {figure(leader, measure)}"
        if not is_close(best, value(last, measure)):
            why = f"as the noise of the repeats covers {both(leader, last, measure)}"
        who = names((each.setup for each in (leader, *tied)), among=(each.setup for each in (leader, *tied, *beaten)))
        text = f"{'they also' if is_again else who} tie for {prize}{where}, {why}"
    else:
        text = f"{'it also' if is_again else name(leader)} has {prize}{where}, {figure(leader, measure)}"
    if not beaten:
        return f"{text}."
    rival, theirs = beaten[0], value(beaten[0], measure)
    is_same_rival = is_again and after and after.beaten and after.beaten[0].setup is rival.setup
    other = "the next" if is_same_rival and len(beaten) > 1 else name(rival)
    there = f" at {rival.load_text}" * (rival.load_text != leader.load_text)
    text += f", {'the best being ' * bool(tied and theirs)}{against(best, theirs)} {other} ({number(theirs)}{there})"
    if {leader.setup.cuda_graphs, rival.setup.cuda_graphs} == {True, False}:
        text += f"; but only {name(leader if leader.setup.cuda_graphs else rival)} had CUDA graphs"
    return f"{text}."


def _leaders(ranking: Ranking) -> set[Setup]:
    return {point.setup for point in (ranking.leader, *ranking.tied)}
