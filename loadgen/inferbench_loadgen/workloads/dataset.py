"""Builds conversations from a dataset, in an order that the seed chooses, and keeps them out of the prefix cache."""

import hashlib
import itertools
import math
from array import array
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from inferbench_core.spec import lengths
from inferbench_core.spec.api_rules import CHAT_APIS
from inferbench_core.spec.workload_spec import Dataset
from inferbench_loadgen.apis.codec import Prompt
from inferbench_loadgen.readers.datasets import Exchange
from inferbench_loadgen.readers.row_file import RowFile
from inferbench_loadgen.workloads.conversations import Conversations
from inferbench_loadgen.workloads.seeded_random import random_fractions, random_integers
from inferbench_loadgen.workloads.text_generator import CountTokens

DEFAULT_OUTPUT_TOKENS = 128


class DatasetRows:
    """A dataset's conversations, shuffled.

    They are kept in a temporary file, so memory holds only a few numbers for each.
    """

    def __init__(self, conversations: Iterable[list[Exchange]], seed: int) -> None:
        self._file = RowFile(list[Exchange])
        turns, openings = array("i"), bytearray()
        self._has_tools = False
        for exchanges in conversations:
            self._file.append(exchanges)
            turns.append(len(exchanges))
            self._has_tools |= "tools" in exchanges[0].settings
            openings += hashlib.blake2b(msgspec.msgpack.encode(exchanges[0].messages), digest_size=8).digest()
        self._file.flush()
        self._order = np.argsort(random_integers(f"{seed}/shuffle", len(turns)), kind="stable")
        self.turns = np.array(turns)[self._order]
        self.is_repeat = np.ones(len(turns), bool)  # an earlier row has the same first turn
        self.is_repeat[np.unique(np.frombuffer(openings, np.int64)[self._order], return_index=True)[1]] = False

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> list[Exchange]:
        return self._file[self._order[position]]

    def notes_for(self, api: str) -> list[str]:
        """Return a sentence for each thing in the rows that this API cannot send."""
        if self._has_tools and api not in CHAT_APIS:
            return [f"The file holds tools, which api: {api} does not send. Use api: chat to send them."]
        return []

    def close(self) -> None:
        self._file.close()


def divide_rows(rows: int, needs: list[int]) -> list[range]:
    """Divide `rows` rows into one range for each entry of `needs`, which is a number of rows that is wanted.

    The ranges are of equal size, except that rows which one entry does not need go to the others.
    """
    sizes = [0] * len(needs)
    for served, index in enumerate(sorted(range(len(needs)), key=needs.__getitem__)):
        sizes[index] = min(needs[index], math.ceil(rows / (len(needs) - served)))
        rows -= sizes[index]
    return [range(*bounds) for bounds in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def build_conversations(
    dataset: Dataset,
    rows: DatasetRows,
    count_tokens: CountTokens,
    seed: str,
    own: range,
    prefix_seed: str | None = None,
) -> Conversations:
    """Return a point's conversations. They start with the rows in `own`, which no other point starts with.

    After those it goes on through the whole dataset. A prompt that this run has sent before gets a unique prefix.

    `prefix_seed` is for a server that other runs may have sent the rows to. It gives all conversations one more
    prefix, the same for each, so they share with each other what they do in the file, and nothing with other runs.
    """
    output_lengths = lengths.parse(dataset.output_tokens) if dataset.output_tokens else None

    def position(index: int) -> int:
        return (index + (0 if dataset.reuse_prompts else own.start)) % len(rows)

    def has_unique_prefix(index: int) -> bool:
        is_fresh = 0 <= index < len(own) and not rows.is_repeat[position(index)]
        return not (is_fresh or dataset.reuse_prompts)

    def max_tokens(exchange: Exchange, share: float) -> int:
        if output_lengths:
            return output_lengths.at(share)
        return exchange.max_tokens or (exchange.reply and count_tokens(exchange.reply)) or DEFAULT_OUTPUT_TOKENS

    def prompts(index: int) -> list[Prompt]:
        exchanges = rows[position(index)]
        opening = exchanges[0].messages
        if has_unique_prefix(index):
            # A system prompt gets none, since real requests share it too.
            first_question = next((message for message in opening if message.get("role") == "user"), opening[0])
            add_prefix(first_question, f"[{random_integers(f'{seed}/mark/{index}', 1)[0]:08x}] ")
        if prefix_seed:
            add_prefix(opening[0], number_prefix(prefix_seed))
        drawn = random_fractions(f"{seed}/lengths/{index}", len(exchanges))
        return [
            Prompt(exchange.messages, max_tokens(exchange, share), settings=exchange.settings)
            for exchange, share in zip(exchanges, drawn, strict=True)
        ]

    return Conversations(
        prompts, lambda index: int(rows.turns[position(index)]), float(rows.turns.mean()), None, has_unique_prefix
    )


def number_prefix(seed: str) -> str:
    """Return a prefix of nine digits. Tokenizers split digits by their count, so every such prefix is as long."""
    return f"[{random_integers(seed, 1)[0] % 10**9:09d}] "


def add_prefix(message: dict[str, Any], prefix: str) -> None:
    content = message.get("content") or ""
    message["content"] = [{"type": "text", "text": prefix}, *content] if isinstance(content, list) else prefix + content
