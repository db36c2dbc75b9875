"""This module defines a measurement's totals, and adds up those of several pods."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt

from inferbench_core.measurement.rows import Column, Count
from inferbench_core.schema import Model

K = TypeVar("K")
M = TypeVar("M", bound=Model)


class Waits(NamedTuple):
    """These are sums over the successful requests that were due in one twelfth of the window."""

    requests: Count
    due_us: NonNegativeInt
    first_token_us: NonNegativeInt
    """This wait and `end_us` are both counted from when each request was due."""
    end_us: NonNegativeInt


class Totals(Model):
    """These totals cover every request, so they are exact even when the rows are only a sample."""

    succeeded: Count = 0
    wrong: Count = 0
    """This counts the successes whose answer failed its check."""
    resent: Count = 0
    marked: Count = 0
    """This counts the requests that reused a dataset's row with a unique prefix, to miss the prefix cache."""
    short: Count = 0
    """This counts the successes that ended before their output length, although they were told to ignore EOS."""
    cut_prompts: Count = 0
    """This counts the successes for which the server reported fewer input tokens than the prompt had."""
    recounted: Count = 0
    """This counts the successes whose tokens the load generator counted, as the server did not."""
    buffered: Count = 0
    """This counts the successes that the server's side delivered all at once, or in large blocks."""
    without_tpot: Count = 0
    """This counts the streamed successes of several tokens whose TPOT could not be observed."""
    timed_gaps: Count = 0
    """This counts the gaps between chunks from which ITL comes. Older measurements and imported ones lack it."""
    untimed_gaps: Count = 0
    """This counts the gaps that were not timed, to save CPU. The timed ones stand for them."""
    hidden_tokens: Count = 0
    """This is the part of `output_tokens` that was not streamed, which is usually reasoning."""
    cached_tokens: Count = 0
    """This is the part of `input_tokens` that the replies' usage says came from the prefix cache."""
    with_cached: Count = 0
    """This counts the successes whose usage had such a count."""
    cacheable_tokens: Count = 0
    """This is the part of `input_tokens` that an ideal prefix cache would have hit."""
    with_cacheable: Count = 0
    """This counts the successes for which the workload knew that."""
    replaced_models: Count = 0
    """This counts the requests that asked for the spec's model, as the server lacks the one that a log recorded."""
    all_output_tokens: Count = 0
    """This counts the output tokens of all requests, those of the warm-up and the cool-down included."""
    all_failed: Count = 0
    """This counts all failed requests, those of the warm-up and the cool-down included."""
    errors: dict[str, Count] = {}
    error_messages: dict[str, str] = {}
    """This holds the first message of each kind of failure."""
    input_tokens: Count = 0
    output_tokens: Count = 0
    window_requests: NonNegativeFloat = 0
    """Each success counts by its `window_shares` or its `served_shares`. `window_input_tokens` is weighted alike."""
    window_input_tokens: NonNegativeFloat = 0
    window_inputs: NonNegativeFloat = 0
    """These are the texts that were embedded and the documents that were ranked, which are also weighted alike."""
    window_output_tokens: NonNegativeFloat = 0
    """This counts the output tokens that arrived inside the window."""
    tokens_by_second: Column[NonNegativeFloat] = []
    peak_concurrency: Count = 0
    in_flight_us: Count = 0
    """This is the sum of the time that each request spent in flight inside the window."""
    stuck: Count = 0
    """This counts the warm-up's requests that were still in flight when the window opened, and then failed."""
    stuck_us: Count = 0
    """This is the part of `in_flight_us` that the `stuck` requests account for."""
    waits: Column[Waits] = []
    """At a request rate, this has the summed waits in each twelfth of the window or, with stages, of the last one."""
    good: dict[str, Count] = {}
    """Only format 1 has this, and only in a search. It counts the good requests, keyed by `Slo.objective`."""


def merge_totals(parts: Sequence[Totals], peak_concurrency: int) -> Totals:
    """Add up the totals of several pods, classes or stages."""
    by_second = zip_longest(*(part.tokens_by_second for part in parts), fillvalue=0)
    return sum_numbers(parts).replace(
        errors=sum_counts(part.errors for part in parts),
        error_messages={kind: message for part in reversed(parts) for kind, message in part.error_messages.items()},
        tokens_by_second=[sum(second) for second in by_second],
        peak_concurrency=peak_concurrency,
        waits=_merge_waits(part.waits for part in parts),
        good={objective: sum(part.good.get(objective, 0) for part in parts) for objective in parts[0].good},
    )


def sum_numbers(parts: Sequence[M]) -> M:
    """Return the first model, with each of its numbers replaced by the sum of that field over all the models."""
    names = [name for name, value in parts[0] if type(value) in (int, float)]
    return parts[0].replace(**{name: sum(getattr(part, name) for part in parts) for name in names})


def sum_counts(counts: Iterable[Mapping[K, int]]) -> dict[K, int]:
    """Add up several counts, key by key."""
    total = Counter[K]()
    for each in counts:
        total.update(each)
    return dict(+total)


def _merge_waits(of_pods: Iterable[list[Waits]]) -> list[Waits]:
    """Add up the waits of several pods, twelfth by twelfth."""
    given = [waits for waits in of_pods if waits]
    return [Waits(*part) for part in np.sum(given, axis=0).tolist()] if given else []
