"""Collects what the events of one reply say, and reconciles the chunks that were seen with the server's count."""

from array import array

from inferbench_loadgen.apis.codec import Event, ToolCall, Usage

# Streamed reasoning is only a summary if it accounts for less than this share of the reasoning tokens.
MIN_REASONING_SHARE = 0.5
USUAL_TOKEN_CHARS = 4


class Output:
    """The output of one reply. For speed, `Stream` appends plain text to `chunk_ns` and `texts` by itself."""

    def __init__(self) -> None:
        self.chunk_ns = array("q")
        self.texts: list[str] = []  # the first is one chunk's, and a later one may be that of several
        self.others: list[str] = []  # reasoning, refusals and tool calls
        self.call_pieces: list[ToolCall] = []
        self.results = 0  # the inputs that have a vector or a score
        self.finish_ns = 0
        self.usage = Usage(None, None)
        self.tokens: int | None = None  # the server's count, once `settle` has accepted it
        self.is_withheld = False  # the server counted tokens, and sent none of them
        self._texts_at_usage = 0
        self._joined_texts = 0  # how many more chunks had text than `texts` has entries
        self._empty_chunks: list[int] = []  # the places in `chunk_ns` of the chunks with empty text
        self._reasoning_chunks = 0  # the chunks up to the last reasoning that came before the answer
        self._has_summary = False
        self._finish_had_empty_text = False

    @property
    def is_only_summary(self) -> bool:
        """Return whether a summary of the reasoning has arrived, and nothing of the answer."""
        return self._has_summary and not self.texts

    def add(self, event: Event, stamp_ns: int) -> None:
        text, other, usage = event.text, event.other_output, event.usage
        if text or other is not None:
            self.chunk_ns.append(stamp_ns)
        elif text == "" and not (event.is_finish or self.finish_ns or (usage and usage.output_tokens == 0)):
            self._empty_chunks.append(len(self.chunk_ns))
            self.chunk_ns.append(stamp_ns)
        if other is not None:
            self.others.append(other)
            self._has_summary |= event.is_summary
            if event.is_reasoning and not self.texts:
                self._reasoning_chunks = len(self.chunk_ns)
        if text:
            self.texts.append(text)
        if event.calls:
            self.call_pieces += event.calls
        if event.results:
            self.results = event.results
        if usage and (usage.output_tokens or not self.usage.output_tokens):
            if usage.input_tokens is None:  # the Messages API may count the input only in its first event
                usage.input_tokens, usage.cached_tokens = self.usage.input_tokens, self.usage.cached_tokens
            self.usage, self._texts_at_usage = usage, self._count_texts()
        if event.is_finish and not self.finish_ns:
            self.finish_ns = stamp_ns
            self._finish_had_empty_text = text == "" and other is None

    def add_texts(self, texts: list[str]) -> int:
        """Keep the plain texts of several chunks, and return their length. Joined, they take far less memory."""
        joined = "".join(texts)
        if self.texts and texts:
            self.texts.append(joined)
            self._joined_texts += len(texts) - 1
        else:
            self.texts += texts
        return len(joined)

    def settle(self) -> None:
        """Work out the count of tokens, and which events with empty text were special tokens and not only fillers."""
        texts, tokens = self._count_texts(), self.usage.output_tokens or 0
        # A server that does not count says 0, and one that counts only at the start says too little.
        is_wrong = tokens < texts and (not tokens or self._texts_at_usage < texts)
        self.tokens = None if is_wrong else self.usage.output_tokens
        tokens = self.tokens or 0
        # A finish with no text is the end-of-sequence token if the server counts one more token than it sent.
        came_apart = bool(self.chunk_ns) and self.finish_ns > self.chunk_ns[-1]
        if (self._finish_had_empty_text or came_apart) and tokens == len(self.chunk_ns) + 1:
            self.chunk_ns.append(self.finish_ns)
        if empty := self._empty_chunks:
            streamed_tokens = tokens if self._reasoning_chunks else max(tokens - self.usage.reasoning_tokens, 0)
            surplus = len(self.chunk_ns) - streamed_tokens
            # If chunks hold several tokens, the count cannot vouch for an empty first one, so it does not set the TTFT.
            self._drop_chunks(set(empty[:surplus]) if surplus >= 0 else {0}.intersection(empty))
        if not self.chunk_ns and self.finish_ns and tokens > 1:  # a lone token is only the end of the sequence
            self.is_withheld = True
            self.chunk_ns.append(self.finish_ns)

    def find_cached_tokens(self) -> int | None:
        """Return how many of the input tokens came from the prefix cache, if the server's counts say so."""
        input_tokens, cached_tokens = self.usage.input_tokens, self.usage.cached_tokens
        return cached_tokens if input_tokens and (cached_tokens or 0) <= input_tokens else None

    def find_hidden_reasoning(self) -> tuple[int, int]:
        """Return how many tokens were not streamed, and how many chunks at the start only summarize them."""
        tokens, reasoning_tokens, chunks = self.tokens or 0, self.usage.reasoning_tokens, self._reasoning_chunks
        if self.is_withheld:
            return tokens, 0
        if not reasoning_tokens:
            return self._count_tokens_without_text(tokens), 0
        if not tokens or "".join(self.texts[:4]).lstrip().startswith("<think>"):
            return 0, 0
        shown_tokens = max(chunks, sum(map(len, self.others[:chunks])) / USUAL_TOKEN_CHARS)
        if not self._has_summary and shown_tokens >= MIN_REASONING_SHARE * reasoning_tokens:
            return 0, 0
        answer_chunks = len(self.chunk_ns) - chunks
        return max(min(reasoning_tokens, tokens - answer_chunks), 0), min(chunks, len(self.chunk_ns) - 1)

    def _count_texts(self) -> int:
        return len(self.texts) + self._joined_texts + len(self.others)

    def _count_tokens_without_text(self, tokens: int) -> int:
        """Estimate the hidden tokens of a server that does not name them. Only a special token has less than a byte."""
        chunks = len(self.chunk_ns)
        if chunks < 2 or tokens < 2 * chunks or self._empty_chunks:
            return 0
        text_bytes = sum(len(text.encode(errors="replace")) for text in (*self.texts, *self.others))
        return tokens - max(chunks, round(text_bytes / USUAL_TOKEN_CHARS)) if text_bytes < tokens else 0

    def find_first_chunk_share(self, all_chars: int, summary_chunks: int) -> float:
        """Return the share of the text that the first chunk held. A summary of reasoning is left out of both."""
        others = self.others
        if summary_chunks:
            others, all_chars = others[summary_chunks:], all_chars - sum(map(len, others[:summary_chunks]))
        first = others if self._reasoning_chunks > summary_chunks else self.texts or others
        return len(first[0]) / all_chars if first and all_chars else 0

    def _drop_chunks(self, places: set[int]) -> None:
        if places:
            self.chunk_ns[:] = array("q", [stamp for place, stamp in enumerate(self.chunk_ns) if place not in places])
            self._reasoning_chunks -= sum(place < self._reasoning_chunks for place in places)
