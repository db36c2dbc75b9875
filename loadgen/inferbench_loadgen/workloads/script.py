from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Ask(NamedTuple):
    """One turn of a conversation."""

    messages: list[dict[str, Any]]  # those that it adds
    max_tokens: int
    input_tokens: int | None = None  # of those messages, if it is known without a tokenizer
    settings: dict[str, Any] | None = None  # more fields of the body

    @property
    def text(self) -> str:
        contents = [message.get("content") or "" for message in self.messages]
        parts = [part for content in contents for part in (content if isinstance(content, list) else [content])]
        return "\n\n".join(str(part.get("text", "") if isinstance(part, dict) else part) for part in parts)


@dataclass(frozen=True)
class Script:
    """The conversations of one point, by number. The warm-up's have negative numbers."""

    asks: Callable[[int], list[Ask]]
    turns: Callable[[int], int] = field(default=lambda index: 1)
    mean_turns: float = 1
    code: Callable[[int], list[str]] | None = None  # the words that the answer must hold
    is_marked: Callable[[int], bool] = field(default=lambda index: False)


def from_user(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]
