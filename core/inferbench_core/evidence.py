from collections.abc import Callable
from dataclasses import dataclass

from inferbench_core.measurement import Measurement
from inferbench_core.results import Result
from inferbench_core.scenario import Scenario
from inferbench_core.spec import Spec
from inferbench_core.status import Environment
from inferbench_core.successes import Successes


@dataclass(frozen=True)
class Evidence:
    """All that a check may look at."""

    spec: Spec
    scenario: Scenario
    environment: Environment
    first_attempt: int
    repeats: list[Measurement]
    successes: Successes
    result: Result


Check = Callable[[Evidence], str | None]
