"""Defines the comparison of two studies, and rates each figure in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from inferbench_cli.report.changes import ShareChange
from inferbench_cli.study import Entry
from inferbench_core.comparison.differences import Difference
from inferbench_core.comparison.rule import TIE_TOLERANCE, Change

SIDES = ("A", "B")


class Rating(StrEnum):
    """A rating is what the table's last column says of B. A question mark means that the noise is unknown."""

    INVALID = "INVALID"
    SAME = "same"
    TIED = "tied"
    INCONCLUSIVE = "inconclusive"
    BETTER = "better"
    WORSE = "worse"
    MAYBE_TIED = "tied?"
    MAYBE_BETTER = "better?"
    MAYBE_WORSE = "worse?"


@dataclass(frozen=True)
class Pair:
    """A pair is one benchmark of each study, with what differs between the two."""

    title: str
    a: Entry
    b: Entry
    metrics: Sequence[str]
    differences: list[Difference]
    cache_hits: list[ShareChange]
    changes: list[str]
    notes: list[str]


@dataclass(frozen=True)
class Comparison:
    """A comparison holds the pairs, and the titles of the benchmarks that only A or only B has."""

    titles: tuple[str, str]
    pairs: list[Pair]
    unpaired: tuple[list[str], list[str]]
    tests: int
    """This counts the differences whose noise is known."""
    all_of_b: list[Entry]
    """These are B's benchmarks, paired or not."""

    def exceeds_noise(self, difference: Difference) -> bool | None:
        """Return whether a difference is significant. Each test counts twice, as either direction matters."""
        return difference.exceeds_noise(2 * self.tests)

    def judge(self, pair: Pair, difference: Difference) -> Rating:
        """Return how B's figure compares with A's. Where the noise is known, any difference beyond it counts."""
        if any(side.validity_by_point.get(difference.point, side.is_valid) is False for side in (pair.a, pair.b)):
            return Rating.INVALID
        return self._rate(difference)

    def count_repeats_to_decide(self, pair: Pair, difference: Difference) -> int | None:
        """Return the repeats that would decide an inconclusive figure, or None if it is decided or none would do."""
        if self.judge(pair, difference) is not Rating.INCONCLUSIVE:
            return None
        return difference.count_repeats_until(lambda each: self._rate(each) is not Rating.INCONCLUSIVE)

    def _rate(self, difference: Difference) -> Rating:
        tolerance = 0 if self.exceeds_noise(difference) else TIE_TOLERANCE
        match difference.classify(tolerance, 2 * self.tests):
            case Change.WITHIN_TOLERANCE if difference.before == difference.after:
                return Rating.SAME
            case Change.WITHIN_TOLERANCE:
                return Rating.TIED if difference.noise else Rating.MAYBE_TIED
            case Change.INCONCLUSIVE:
                return Rating.INCONCLUSIVE
            case Change.BETTER:
                return Rating.BETTER if difference.noise else Rating.MAYBE_BETTER
            case Change.WORSE:
                return Rating.WORSE if difference.noise else Rating.MAYBE_WORSE
