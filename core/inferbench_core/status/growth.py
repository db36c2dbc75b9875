"""Defines what a status and a measurement record of the load generator's size."""

from pydantic import Field, NonNegativeInt, PositiveInt

from inferbench_core.schema import Model

MAX_LIMIT_CHARS = 1000


class Growth(Model):
    pods: int
    """How many load generator pods share the load now."""
    processes: int = 0
    """The fewest sending processes that each of them runs. It is absent until processes have been added."""
    wanted_pods: int | None = None
    """How many pods there are to be, while the run waits for the added ones."""
    point: str
    """The last point that saturated the load generator."""
    retries: int = 0
    """How many times that point has been started again."""
    message: str
    """How the load generator last grew, or why it could not."""
    limit: str | None = None
    """Why the cluster gives this run no more pods."""


class LoadgenUse(Model):
    """This says how large the load generator was during one measurement, and whether it could have been larger."""

    pods: PositiveInt = 1
    processes: NonNegativeInt = 1
    """This is the most sending processes that a pod ran."""
    spare_processes: NonNegativeInt = 0
    """Each pod had idle cores and free memory for this many more."""
    retry: NonNegativeInt = 0
    """The point had been tried this many times before, on a smaller load generator."""
    limit: str | None = Field(None, max_length=MAX_LIMIT_CHARS)
    """If the load generator fell behind and did not grow, these sentences say why, and what to change."""
