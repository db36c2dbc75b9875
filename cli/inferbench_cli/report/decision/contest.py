"""Ranks a study's set-ups. The report's decision and `inferbench export` both take their choice from this ranking.

Scores are those of tuning's objectives. They count only the scenarios that every measured set-up ran, so that none
wins by leaving out a hard one. If every set-up was sized for a demand, the smallest bill for that demand comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inferbench_cli.report.setups import Setup
from inferbench_cli.study import Entry
from inferbench_core.scoring.capacity import count_measured_replicas
from inferbench_core.spec.benchmark_spec import Spec
from inferbench_core.status.results import Capacity, Result
from inferbench_core.suites import objectives
from inferbench_core.suites.cells import REPEAT_AXIS
from inferbench_core.suites.objectives import Objective


@dataclass(frozen=True, eq=False)
class Contender:
    """A contender is a set-up that has a score."""

    setup: Setup
    objective: Objective
    score: float
    """A higher score is better, whatever the objective."""
    points: list[Result]
    """These are the points that the score is made from."""
    need: Capacity | None
    """This is the capacity of the most demanding scenario, if there is a demand."""

    @property
    def spec(self) -> Spec:
        return self.setup.entry.spec

    @property
    def card(self) -> str | None:
        return (self.spec.gpu and self.spec.gpu.model) or self.setup.entry.status.environment.gpu_product

    @property
    def weight(self) -> float:
        return objectives.weigh_cell(self.objective, self.spec, self.setup.gpu_count)

    @property
    def demand(self) -> float:
        """Return the requests a second that `need` is for, or 0 if there is no demand."""
        return (self.need and self.spec.demand_of(self.spec.scenario(self.need.scenario))) or 0

    @property
    def bill(self) -> float | None:
        """Return what serving the demand takes: money for an hour if the objective is cost, or else GPUs or pods."""
        if not self.need:
            return None
        if self.need.pods and self.objective != "cost" and not self.setup.gpu_count:
            return self.need.pods
        return round(self.need.replicas * self.weight / count_measured_replicas(self.spec), 9)

    def cover(self, replicas: int) -> float:
        """Return what this many replicas serve, as a multiple of the demand."""
        assert self.need
        return replicas * self.need.rate_per_replica / self.demand

    def list_missed_scenarios(self) -> list[str]:
        """Return the scenarios that did not count in the score, and in which no load meets the SLO."""
        counted = {point.scenario for point in self.points}
        others = (each.name for each in self.spec.scenarios if each.name not in counted and self.spec.has_slo(each))
        return [name for name in others if not score_setup(self.setup, "goodput", [name])]


class Contest(NamedTuple):
    objective: Objective
    shared: list[str]
    """Every measured set-up ran these scenarios. If there are none, each is scored on its own."""
    ranked: list[Contender]
    """The best comes first."""
    is_by_bill: bool


def hold_contest(setups: Sequence[Setup], objective: Objective | None = None) -> Contest:
    """Rank the set-ups by this objective alone, or else by the most telling one and by their bills."""
    measured = [each.entry for each in setups if each.points and each.entry.status.phase == "Succeeded"]
    names = [[scenario.name for scenario in each.spec.scenarios] for each in measured]
    shared = [name for name in next(iter(names), []) if all(name in own for own in names)]
    # Only a set-up that can win has a say in the objective, and a rehearsal never beats a measurement.
    fit = [each for each in setups if score_setup(each, objective or "throughput", shared)]
    fit = [each for each in fit if not each.simulated] or fit
    chosen = objective or choose_objective([each.entry for each in fit] or measured, shared)
    scored = [each for setup in fit if (each := score_setup(setup, chosen, shared))]
    is_by_bill = not objective and all(each.need for each in scored)
    ranked = sorted(scored, key=lambda each: ((is_by_bill and each.bill) or 0, -each.score))
    return Contest(chosen, shared, ranked, is_by_bill)


def choose_objective(entries: Sequence[Entry], shared: Sequence[str] = ()) -> Objective:
    """Return the first of cost, goodput and throughput that all these entries have."""
    currencies = {find_currency(each) for each in entries}
    if len(currencies) == 1 and None not in currencies:
        return "cost"
    specs = [narrow_spec(each.spec, shared) for each in entries]
    has_slos = {spec.has_slo(each) for spec in specs for each in spec.scenarios} == {True}
    return "goodput" if has_slos else "throughput"


def find_currency(entry: Entry) -> str | None:
    """Return the currency of an entry's price, or None if it has none. A price for each GPU needs a count of them."""
    price = entry.spec.cost
    return price.currency if price and entry.spec.hourly_price(entry.gpu_count) else None


def narrow_spec(spec: Spec, shared: Sequence[str]) -> Spec:
    """Return the spec with only the scenarios that count."""
    return spec.model_copy(
        update={"scenarios": [each for each in spec.scenarios if each.name in shared] or spec.scenarios}
    )


def score_setup(setup: Setup, objective: Objective, shared: Sequence[str] = ()) -> Contender | None:
    """Return the set-up with its score, or None if it has none."""
    spec, status = narrow_spec(setup.entry.spec, shared), setup.entry.status
    if objectives.explain_unscorable(objective, spec) or not (score := objectives.score_cell(objective, spec, status)):
        return None
    points = objectives.find_scored_points(objective, spec, status)
    needs = [need for need in status.capacity if need.scenario in {point.scenario for point in points}]
    return Contender(setup, objective, score, points, find_largest_need(needs))


def find_largest_need(needs: Sequence[Capacity]) -> Capacity | None:
    return max(needs, key=lambda need: (need.replicas, -need.rate_per_replica), default=None)


def score_repeated(setup: Setup, repeats: Sequence[Setup], objective: Objective) -> tuple[Contender, int] | None:
    """Return what stands for a trial that tuning measured several times, and how many measurements that rests on.

    The measurement for which a trial was chosen flatters it, so the median of the later ones gives its score. The worst
    of them all gives its size.
    """
    every = [each for one in (setup, *repeats) if (each := score_setup(one, objective))]
    if not (fresh := [each for each in every if REPEAT_AXIS in each.setup.entry.values] or every[:1]):
        return None
    median = sorted(fresh, key=lambda each: each.score)[(len(fresh) - 1) // 2]
    need = find_largest_need([need for one in (setup, *repeats) for need in one.entry.status.capacity])
    return Contender(setup, objective, median.score, median.points, need), len(fresh)
