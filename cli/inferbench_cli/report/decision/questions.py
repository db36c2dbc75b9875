"""Divides a study into questions. The set-ups of one question are alternatives for each other, and others are not."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from inferbench_cli.report.decision.contest import Contender, Contest, narrow_spec
from inferbench_cli.report.decision.leads import Lead, Standing, measure_lead
from inferbench_cli.report.setups import Setup, axes_of, group_by, identify_workload

# This ends the name of a quantized copy, which is another way to serve the same model.
_QUANTIZED = re.compile(r"[-_.](awq|gptq|gguf|bnb|quantized|(nv|mx)?fp[48]|int[48]|w\da\d+|q\d)(?![a-z0-9]).*")


@dataclass(frozen=True, eq=False)
class Question:
    """A question asks which of these set-ups should serve one model for one traffic."""

    subject: str
    """These words tell it from the study's other questions. They are empty if there is no other."""
    setups: list[Setup]
    ranked: list[Contender]
    contest: Contest

    @cached_property
    def leads(self) -> list[Lead]:
        """Return the best contender's lead over each of the others, in their order."""
        return [measure_lead(self.ranked[0], each, self.contest.is_by_bill) for each in self.ranked[1:]]

    @cached_property
    def close(self) -> list[Lead]:
        """Return the leads that do not decide. A rival behind a beaten one is beaten too, however noisy it is."""
        near = list(takewhile(lambda lead: lead.standing is not Standing.AHEAD, self.leads))
        # A bill moves in whole replicas, so a rival far behind can still be the closest.
        rest = (each for each in self.leads[len(near) :] if each.is_in_bill or each.standing is Standing.UNTESTED)
        return near + [lead for lead in rest if lead.standing is not Standing.AHEAD]

    @property
    def clear(self) -> Lead | None:
        """Return the lead over the best rival that is beaten."""
        return next((lead for lead in self.leads if lead.standing is Standing.AHEAD), None)

    @property
    def front(self) -> list[Contender]:
        """Return the best contender, and every one that it is not known to beat."""
        return [*self.ranked[:1], *(lead.rival for lead in self.close)]

    @property
    def leaders(self) -> list[Setup]:
        return [each.setup for each in self.front]

    @property
    def standing(self) -> Standing:
        """Return the weakest standing of the best contender."""
        found = {lead.standing for lead in self.close}
        weakest_first = (Standing.UNTESTED, Standing.UNDECIDED, Standing.TIED)
        return next((each for each in weakest_first if each in found), Standing.AHEAD)

    @property
    def axes(self) -> list[str]:
        return list_varying_axes(self.setups)

    @property
    def compares_models(self) -> bool:
        return len({identify_model(each.setup) for each in self.ranked}) > 1

    def name(self, setup: Setup) -> str:
        """Return a set-up's label, without the words that all of this question's set-ups share."""
        return (self.subject and join_words(setup, self.axes)) or setup.label


def ask_questions(setups: list[Setup], contest: Contest) -> list[Question]:
    """Return a question for each model and traffic. The one with the contest's winner comes first."""
    is_split = _are_models_apart(setups)
    groups = group_by(
        setups, lambda each: (identify_model(each) if is_split else "", _identify_traffic(each, contest.shared))
    )
    # A set-up that was not measured, and whose traffic is its own, is a failure and no question.
    kept = [some for (model, _), some in groups.items() if _is_asked(some, model, groups)] or [setups]
    questions = [
        Question(
            _name_subject(some, kept) if len(kept) > 1 else "",
            some,
            [each for each in contest.ranked if each.setup in some],
            contest,
        )
        for some in kept
    ]
    places = {each: place for place, each in enumerate(contest.ranked)}
    return sorted(questions, key=lambda each: places[each.ranked[0]] if each.ranked else len(places))


def _is_asked(some: list[Setup], model: str, groups: dict[tuple[str, Hashable], list[Setup]]) -> bool:
    of_model = (each for (other, _), own in groups.items() if other == model for each in own)
    return any(each.points for each in some) or (bool(model) and not any(each.points for each in of_model))


def identify_model(setup: Setup) -> str:
    return _QUANTIZED.sub("", setup.model.rstrip("/").rpartition("/")[2].lower())


def _are_models_apart(setups: list[Setup]) -> bool:
    """Return whether each model is a question. Models are rivals only in a study that compares nothing else."""
    is_one_axis = len(axes_of(setups)) == 1 and all(each.entry.values for each in setups)
    return not is_one_axis and 1 < len(set(map(identify_model, setups))) < len(setups)


def _identify_traffic(setup: Setup, shared: Sequence[str]) -> Hashable:
    spec, measured = (
        narrow_spec(setup.entry.spec, shared),
        {each.result.scenario: each.workload for each in setup.points},
    )
    return frozenset(
        (each.name, measured.get(each.name) or identify_workload(each), spec.objective_of(each), spec.demand_of(each))
        for each in spec.scenarios
    )


def _name_subject(some: list[Setup], groups: list[list[Setup]]) -> str:
    """Return the values that these set-ups share, on the axes that divide the questions."""
    varying = {axis for group in groups for axis in list_varying_axes(group)}
    if words := join_words(some[0], [axis for axis in axes_of(some) if axis not in varying]):
        return words
    if len({identify_model(group[0]) for group in groups}) == len(groups):
        return some[0].model
    return join_words(some[0], [axis for axis in axes_of(some) if axis not in list_varying_axes(some)]) or (
        f"the traffic of {some[0].label}"
    )


def list_varying_axes(setups: list[Setup]) -> list[str]:
    return [axis for axis in axes_of(setups) if len({each.values[axis] for each in setups}) > 1]


def join_words(setup: Setup, axes: Sequence[str]) -> str:
    """Return a set-up's label on these axes. A value of `none` is left out, as long as another value remains."""
    words = {axis: word for axis in axes if (word := setup.words[axis])}
    return " / ".join([word for axis, word in words.items() if setup.values[axis] != "none"] or words.values())
