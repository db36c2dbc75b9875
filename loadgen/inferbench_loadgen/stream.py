"""Decodes and times one streamed reply. It takes bytes and timestamps, and has no socket or clock."""

from array import array
from typing import Annotated, Any

import httptools
import msgspec

from inferbench_loadgen.wire import Reply, Stage

MAX_LINE_BYTES = 1 << 20
MAX_CHUNKS = 1 << 21
MAX_MESSAGE_CHARS = 300
LATE_READ_NS = 2_000_000

TokenCount = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]


class Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | None = None


class ToolCall(msgspec.Struct, gc=False):
    function: Function | None = None


class Delta(msgspec.Struct, gc=False):
    content: str | None = None
    role: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None


class Choice(msgspec.Struct, gc=False):
    delta: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class Usage(msgspec.Struct, gc=False):
    prompt_tokens: TokenCount | None = None
    completion_tokens: TokenCount | None = None


class Event(msgspec.Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(Event).decode


class Stream:
    def __init__(self, stage: Stage, sent_ns: int) -> None:
        self.stage = stage
        self.sent_ns = sent_ns
        self.complete = False
        self.reusable = False
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0
        self.last_read_ns = sent_ns
        self._partial_line = b""
        self._other_text = b""
        self._chunk_ns = array("q")
        self._texts: list[str] = []
        self._finish_ns = 0
        self._finish_had_empty_text = False
        self._usage = Usage()
        self._failure: tuple[str, str] | None = None
        self._ttft_doubt_ns = 0
        self._late_chunks = 0

    def feed(self, data: bytes, stamp_ns: int, unread_since_ns: int, stamp_is_arrival: bool = True) -> None:
        """Takes one read. All of it arrived after `unread_since_ns`, and its last byte by `stamp_ns`."""
        self.last_read_ns = stamp_ns
        before = len(self._chunk_ns)
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.abort("Malformed", f"not an HTTP response: {error}", stamp_ns)
        # Unread segments merge and keep the last one's stamp, so only a read's last chunk has its own.
        unstamped = len(self._chunk_ns) - before - stamp_is_arrival
        if unstamped > 0 and (doubt_ns := stamp_ns - max(unread_since_ns, self.sent_ns)) > LATE_READ_NS:
            self._late_chunks += unstamped
            if not before:
                self._ttft_doubt_ns = doubt_ns

    def abort(self, kind: str, message: str, now_ns: int) -> None:
        """Ends the stream here. A reply that already has its finish reason or its error keeps that outcome."""
        if not self._finish_ns and self._status in (0, 200):
            self._fail(kind, message)
        self.last_read_ns = now_ns
        self.complete, self.reusable = True, False

    def reply(self) -> Reply:
        del self._parser  # it refers back to this object, and the worker runs no garbage collector
        tokens = self._usage.completion_tokens
        # Empty text beside the finish reason is a special token in vLLM and nothing in llama.cpp. Usage tells which.
        if self._finish_had_empty_text and (tokens or 0) > len(self._chunk_ns):
            self._chunk_ns.append(self._finish_ns)
        if failure := self._outcome():
            return Reply(self.stage, self.sent_ns, self.last_read_ns, error=failure[0], message=_one_line(failure[1]))
        return Reply(
            self.stage,
            self.sent_ns,
            max(self._chunk_ns[-1], self._finish_ns),
            self._chunk_ns.tobytes(),
            self._usage.prompt_tokens,
            tokens,
            "".join(self._texts) if tokens is None else "",
            ttft_doubt_ns=self._ttft_doubt_ns,
            late_chunks=self._late_chunks,
        )

    def _outcome(self) -> tuple[str, str] | None:
        other_text = (self._other_text + self._partial_line).decode(errors="replace")
        if self._status not in (0, 200):
            return f"Http{self._status}", other_text.strip() or "the reply has no body"
        if self._failure:
            return self._failure
        if not self._chunk_ns or self._usage.completion_tokens == 0:
            return "NoOutput", f"the reply holds no generated token {other_text}"
        if not self._finish_ns:
            return "Truncated", "the stream ended without a finish reason"
        return None

    # httptools calls the next three.

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self.complete, self.reusable = True, self._parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        lines = (self._partial_line + body).split(b"\n")
        self._partial_line = lines.pop()
        for line in lines:
            if not line:
                continue
            if line[:5] == b"data:":
                self._on_data(line[5:])
            elif line[:6] == b"error:":
                self._fail("StreamError", line[6:].decode(errors="replace"))
            elif line[:1] != b":" and len(self._other_text) < MAX_MESSAGE_CHARS:
                self._other_text += line
        if len(self._partial_line) > MAX_LINE_BYTES or len(self._chunk_ns) > MAX_CHUNKS:
            limits = f"{MAX_LINE_BYTES:,} bytes in a line or {MAX_CHUNKS:,} chunks"
            self.abort("Malformed", f"the stream passed the limit of {limits}", self.last_read_ns)

    def _on_data(self, data: bytes) -> None:
        try:
            event = _decode_event(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            if data.strip() not in (b"[DONE]", b""):
                self._fail("Malformed", f"{error} in {data[:MAX_MESSAGE_CHARS]!r}")
            return
        if event.error:
            self._fail("StreamError", _error_message(event.error))
        if event.usage:
            self._usage = event.usage
        if not event.choices:
            return
        choice = event.choices[0]
        text = choice.text if choice.delta is None else self._delta_text(choice.delta)
        if text or (text is not None and not choice.finish_reason and not self._finish_ns):
            self._chunk_ns.append(self.last_read_ns)
            self._texts.append(text)
        if choice.finish_reason and not self._finish_ns:
            self._finish_ns = self.last_read_ns
            self._finish_had_empty_text = text == ""
            if choice.finish_reason in ("abort", "error"):
                self._fail("StreamError", f"the finish reason is {choice.finish_reason}")

    def _delta_text(self, delta: Delta) -> str | None:
        """The generated text of a chat event, or None if it has none."""
        reasoning = delta.reasoning or delta.reasoning_content
        if reasoning or delta.tool_calls:
            functions = [call.function for call in delta.tool_calls or () if call.function]
            calls = "".join((function.name or "") + (function.arguments or "") for function in functions)
            return (reasoning or "") + (delta.content or "") + calls
        # Some engines repeat the role in every event, so it only marks an empty one before the first token.
        return None if delta.role and not delta.content and not self._chunk_ns else delta.content

    def _fail(self, kind: str, message: str) -> None:
        self._failure = self._failure or (kind, message)


def _error_message(error: object) -> str:
    return str(error["message"] if isinstance(error, dict) and error.get("message") else error)


def _one_line(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_MESSAGE_CHARS])
    return " ".join(printable.split())
