"""Continuous batching with chunked prefill, as arithmetic: a queue goes in and one step comes out."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

PREFILL_TOKENS_PER_STEP = 2048
GPU_SCALING_EXPONENT = 0.65  # Tensor parallelism over PCIe: 78% efficient on two GPUs, 62% on four.

Key = TypeVar("Key")


@dataclass(frozen=True)
class Settings:
    """The defaults resemble an 8B model in 16 bits on a mid-range GPU."""

    gpus: int = 1
    max_sequences: int = 256
    max_model_len: int = 32768
    step_ms: float = 25.0
    decode_ms_per_sequence: float = 0.2
    prefill_ms_per_token: float = 0.15


class Work(NamedTuple):
    """What remains to be done for one sequence."""

    prompt_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Step(Generic[Key]):
    seconds: float
    prefilled_tokens: int
    emitted: list[Key]  # The sequences that gain a token when the step ends.
    batch: dict[Key, Work]  # Every sequence that takes part, with the work then left.


def next_step(queue: Mapping[Key, Work], settings: Settings) -> Step[Key]:
    """Plan one forward pass over the unfinished sequences, which are in order of arrival."""
    batch: dict[Key, Work] = {}
    decoding = prefilled = 0
    for key, work in islice(queue.items(), settings.max_sequences):
        if not work.prompt_tokens:
            decoding += 1
            batch[key] = Work(0, work.output_tokens - 1)
        elif chunk := min(work.prompt_tokens, PREFILL_TOKENS_PER_STEP - prefilled):
            prefilled += chunk
            unread = work.prompt_tokens - chunk
            # The pass that reads the end of a prompt also yields the first token.
            batch[key] = Work(unread, work.output_tokens if unread else work.output_tokens - 1)
    cost_ms = settings.step_ms + decoding * settings.decode_ms_per_sequence + prefilled * settings.prefill_ms_per_token
    return Step(
        seconds=cost_ms / 1000 / settings.gpus**GPU_SCALING_EXPONENT,
        prefilled_tokens=prefilled,
        emitted=[key for key, work in batch.items() if not work.prompt_tokens],
        batch=batch,
    )
