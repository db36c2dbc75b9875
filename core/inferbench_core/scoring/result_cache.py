"""Remembers the result of each point, so that a run which gains a measurement scores only that point again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from inferbench_core.measurement.records import Measurement
from inferbench_core.status.results import Result


class _Scored(NamedTuple):
    repeats: Sequence[Measurement]
    other_inputs: object
    result: Result


class ResultCache:
    """This cache serves one run. It changes no result, as it gives one back only for the very same inputs."""

    def __init__(self) -> None:
        self._by_title: dict[str, _Scored] = {}

    def find_or_score(
        self, repeats: Sequence[Measurement], other_inputs: object, score: Callable[[], Result]
    ) -> Result:
        """Return the result of these repeats. `other_inputs` must hold everything else that `score` depends on."""
        title = repeats[0].point.title
        known = self._by_title.get(title)
        # Measurements are immutable, so comparing their identities is safe, and it reads no rows.
        if not known or [*map(id, known.repeats)] != [*map(id, repeats)] or known.other_inputs != other_inputs:
            known = self._by_title[title] = _Scored(repeats, other_inputs, score())
        return known.result
