"""One SOURCE, as it stood when it was found."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from inferbench_cli.inputs import BadInputError, Volumes
from inferbench_cli.study import Entry
from inferbench_core.cells import Cell
from inferbench_core.manifest import Suite
from inferbench_core.measurement import Measurement
from inferbench_core.planning import resolve
from inferbench_core.schema import Json
from inferbench_core.status import Standing, Status


class NoResultsError(BadInputError):
    """A folder has none, which a run that has just begun may change."""


class AwayError(BadInputError):
    """The cluster may answer the next time."""


@dataclass(frozen=True)
class Places:
    """Where sources are looked for. What is None comes from the kubeconfig, as for kubectl."""

    claims: Volumes = field(default_factory=dict)
    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | None = None


@dataclass(frozen=True)
class Source:
    name: str
    resources: list[Json]
    """With their statuses: one, or one for each benchmark of a folder that has no result of its own."""
    status: Standing | None
    """None for such a folder."""
    entries: Callable[[Collection[str] | None], list[Entry]]
    """Reads them all, or of a suite the cells with these names."""
    suite: Suite | None = None
    notes: list[str] = field(default_factory=list)


def no_measurements() -> Iterator[Measurement]:
    return iter(())


def not_started(cell: Cell) -> Entry:
    return Entry(cell.name, cell.values, resolve(cell.spec), Status(), no_measurements)


def with_status(resource: Json, status: Standing) -> Json:
    return resource | {"status": status.to_json()}
