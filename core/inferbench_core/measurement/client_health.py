"""This module defines what a measurement records of the load generator itself: its timing and its failures."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import PositiveInt

from inferbench_core.measurement.rows import Count
from inferbench_core.measurement.totals import sum_counts, sum_numbers
from inferbench_core.schema import Model
from inferbench_core.status.results import Clock

LATE_SEND_US = 10_000


Latency = Literal["tpot", "itl", "e2e"]


class Doubt(Model):
    """This says how far late reads could have moved the values of one latency, each rounded to three digits."""

    counts_by_us: dict[Count, PositiveInt] = {}
    """This counts the values as they were recorded. It is empty for ITL, whose values are the measurement's `gaps`."""
    lowest_changes: dict[Count, int] = {}
    """Adding these to the counts gives the values as low as they may really be."""
    highest_changes: dict[Count, int] = {}


class ClientHealth(Model):
    """These figures show whether the load generator sent and timed the load as it was asked to."""

    clock: Clock = "kernel"
    clock_step_us: Count = 0
    chunks: Count = 0
    late_chunks: Count = 0
    """This counts the chunks that were read so late that their own arrival time was lost."""
    send_lag_us: Count = 0
    """This is the total time by which the load generator itself delayed requests."""
    late_sends: Count = 0
    """This counts the requests that the load generator delayed by more than `LATE_SEND_US`."""
    start_skew_us: Count = 0
    """This is how far apart the pods started, by their wall clocks."""
    ttfts_by_us: dict[Count, PositiveInt] | None = None
    """This counts the measured successes by their TTFT, rounded to three digits. Format 1 lacks it."""
    earliest_ttfts_by_us: dict[Count, PositiveInt] = {}
    """This counts them by the earliest time at which the first token may have come. It is empty if that is the same."""
    doubts: dict[Latency, Doubt] | None = None
    """Measurements that lack these are judged by their `late_chunks`."""
    bunched: Count = 0
    """This counts the successes that were read so late that they look buffered, and so have no ITL."""
    failures: Count = 0
    """This counts the requests that the load generator could not make. They are in no row and in no other total."""
    failure_message: str = ""
    """This says what the first of them lacked, such as a file descriptor."""
    warmup_sent: Count = 0
    warmup_failed: Count = 0

    def has_doubt(self, latency: Latency) -> bool:
        """Return whether a late read could have moved any value of this latency."""
        doubt = (self.doubts or {}).get(latency)
        return bool(doubt and (doubt.lowest_changes or doubt.highest_changes))


def merge_health(parts: list[ClientHealth], start_skew_us: int) -> ClientHealth:
    """Combine the figures of several pods."""
    reported = sum((Counter(part.ttfts_by_us) for part in parts), Counter[int]())
    earliest = sum((Counter(part.earliest_ttfts_by_us or part.ttfts_by_us) for part in parts), Counter[int]())
    return sum_numbers(parts).replace(
        ttfts_by_us=None if any(part.ttfts_by_us is None for part in parts) else dict(reported),
        earliest_ttfts_by_us={} if earliest == reported else dict(earliest),
        doubts=None if any(part.doubts is None for part in parts) else merge_doubts(parts),
        failure_message=next((part.failure_message for part in parts if part.failures), ""),
        clock="user" if any(part.clock == "user" for part in parts) else "kernel",
        clock_step_us=max(part.clock_step_us for part in parts),
        start_skew_us=start_skew_us,
    )


def merge_doubts(parts: list[ClientHealth]) -> dict[Latency, Doubt]:
    """Add up the doubts of several pods or repeats."""
    by_latency: dict[Latency, list[Doubt]] = {}
    for part in parts:
        for latency, doubt in (part.doubts or {}).items():
            by_latency.setdefault(latency, []).append(doubt)
    return {
        latency: Doubt(
            counts_by_us=sum_counts(each.counts_by_us for each in doubts),
            lowest_changes=_sum_changes(each.lowest_changes for each in doubts),
            highest_changes=_sum_changes(each.highest_changes for each in doubts),
        )
        for latency, doubts in by_latency.items()
    }


def _sum_changes(changes: Iterable[dict[int, int]]) -> dict[int, int]:
    total = Counter[int]()
    for each in changes:
        total.update(each)
    return {value_us: change for value_us, change in total.items() if change}
