"""Synthetic prompts of an exact length, made of words that are one token each."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.resources import files

import numpy as np

from inferbench_loadgen.errors import LoadgenError

CountTokens = Callable[[str], int]

MIN_WORDS = 100
MAX_OPENERS = 32


@dataclass(frozen=True)
class Vocabulary:
    openers: list[str]  # one token at the start of a text
    words: list[str]  # one token after a space


def build_vocabulary(count_tokens: CountTokens) -> Vocabulary:
    candidates = list(dict.fromkeys(files(__package__).joinpath("words.txt").read_text("utf-8").split()))
    openers = [word for word in candidates[:MAX_OPENERS] if count_tokens(word) == 1]
    words = _single_tokens(candidates, openers[0], count_tokens) if openers else []
    vocabulary = Vocabulary(openers, words)
    if len(words) < MIN_WORDS or count_tokens(next(prompts(vocabulary, 2000, "check"))) != 2000:
        raise LoadgenError(
            "TokenizerUnusable",
            "The tokenizer does not keep common English words whole, so prompts cannot have an exact length.",
            "Check that model.tokenizer is the model's own.",
        )
    return vocabulary


def _single_tokens(words: list[str], opener: str, count_tokens: CountTokens) -> list[str]:
    """By halving, because each count may be a call to the engine."""
    if count_tokens(" ".join([opener, *words])) == 1 + len(words):
        return words
    if len(words) == 1:
        return []
    middle = len(words) // 2
    return _single_tokens(words[:middle], opener, count_tokens) + _single_tokens(words[middle:], opener, count_tokens)


def prompts(vocabulary: Vocabulary, tokens: int, seed: str) -> Iterator[str]:
    """Endless, and the same for one seed on every machine and version."""
    words = np.array(vocabulary.words, object)
    number = 0
    while True:
        draws = np.frombuffer(hashlib.shake_128(f"{seed}/{number}".encode()).digest(4 * tokens), "<u4")
        yield " ".join([vocabulary.openers[draws[0] % len(vocabulary.openers)], *words[draws[1:] % len(words)]])
        number += 1
