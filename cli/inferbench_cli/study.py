"""What reports are made from: the benchmarks of one or more sources, whatever kind those are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from inferbench_core.cells import Values
from inferbench_core.measurement import Measurement
from inferbench_core.schema import Json
from inferbench_core.spec import Spec
from inferbench_core.status import Condition, Status

UNKNOWN_SERVER = "http://imported.invalid"  # an imported file does not name it


@dataclass(frozen=True)
class Entry:
    """One benchmark, or one cell of a suite."""

    name: str
    """No other entry of its study has it."""
    values: Values
    """A cell's value on each axis. Empty for a benchmark on its own."""
    spec: Spec
    """Resolved, and with the SLO that `status` was scored against."""
    status: Status
    """Empty for a cell that has not started."""
    measurements: Callable[[], Iterator[Measurement]]
    """Reads them anew on each call, so that a large study need not fit in memory."""

    @property
    def is_simulated(self) -> bool:
        return self.status.environment.simulated

    @property
    def is_imported(self) -> bool:
        return bool(self.spec.endpoint and self.spec.endpoint.url == UNKNOWN_SERVER)

    @property
    def voided_by(self) -> Condition | None:
        """The condition `Valid`, if it is False."""
        valid = self.status.condition("Valid")
        return valid if valid and valid.status == "False" else None


@dataclass(frozen=True)
class Study:
    title: str
    entries: list[Entry]
    resources: list[Json]
    """Each source's benchmark or suite, with its status."""
    notes: list[str] = field(default_factory=list)
    """What a reader should know about how the sources were read."""
