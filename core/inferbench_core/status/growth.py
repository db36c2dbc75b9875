"""Defines what a status and a measurement record of the load generator's size."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt

from inferbench_core.schema import Model

MAX_LIMIT_CHARS = 1000


class Growth(Model):
    pods: int
    """How many load generator pods share the load now."""
    processes: int = 0
    """The fewest sending processes that each pod runs, or 0 if none have been added."""
    wanted_pods: int | None = None
    """How many pods the run has asked for, while it waits for the added ones."""
    point: str
    """The last point that saturated the load generator."""
    retries: int = 0
    """How many times that point has been started again. This uses none of `spec.retries`."""
    message: str
    """How the load generator last grew, or why it could not."""
    limit: str | None = None
    """Why the cluster gives this attempt no more pods."""

    def with_pods(self, pods: int) -> Self:
        """Record that there are now this many pods, and that the point starts again on them."""
        message = f"The load generator grew from {self.pods} to {pods} pods, and measures {self.point} again."
        return self.replace(pods=pods, wanted_pods=None, retries=self.retries + 1, message=message)

    def for_next_attempt(self) -> Self:
        """Start another attempt with the pods that were awaited. The cluster may have room for more by then."""
        return (self.with_pods(self.wanted_pods) if self.wanted_pods else self).replace(limit=None)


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
