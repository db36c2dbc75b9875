"""Decodes and times one reply, from bytes and timestamps. It has no socket and no clock.

This module knows HTTP and server-sent events. What an event means is left to the API's codec, and `output`
collects that.
"""

import re
from array import array

import httptools

from inferbench_loadgen.apis.codec import UNDECODABLE, Codec
from inferbench_loadgen.apis.tool_calls import assemble_calls
from inferbench_loadgen.timing.framing import (
    CHUNK_END,
    RESPONSE_END,
    Template,
    count_rest,
    describe_framing,
    find_template,
    split_off_ending,
)
from inferbench_loadgen.timing.output import Output
from inferbench_loadgen.timing.stamps import Stamps
from inferbench_loadgen.timing.worker_messages import Reply, Stage

MAX_LINE_BYTES = 1 << 20
MAX_TEXT_CHARS = 16 << 20
MAX_MESSAGE_CHARS = 300
LONG_READ_BYTES = 2000
MAX_TEMPLATE_MISSES = 2  # in a row

WHOLE_ANSWER = re.compile(r'\s*\{.*"(choices|output|stop_reason)"', re.DOTALL)


class Stream:
    """One streamed reply. `chunk_ns` holds the arrival time of each chunk of output."""

    def __init__(self, stage: Stage, sent_ns: int, codec: Codec) -> None:
        self.stage = stage
        self.sent_ns = sent_ns
        self.last_read_ns = sent_ns
        self._output = Output()
        self.chunk_ns, self._texts = self._output.chunk_ns, self._output.texts
        self.stamps = Stamps(self.chunk_ns, sent_ns)
        self.complete = False
        self.reusable = True
        self.answered = False
        self._read_event, self._read_text = codec.read_event, codec.read_text
        self._framing = framing = describe_framing(codec.text_event)
        self._lead_in, self._rest_bytes = framing.lead_in, framing.rest_bytes
        self._template: Template | None = None
        self._template_misses = 0
        self._between_chunks = False
        self._parser = httptools.HttpResponseParser(self)
        self._status = 0
        self._partial_line = b""
        self._stray_text = b""
        self._is_error_event = False
        self._location = self._compression = ""
        self.text_chars = 0
        self._header_bytes = 0
        self._is_past_finish = False
        self._failure: tuple[str, str] | None = None

    @property
    def is_ending(self) -> bool:
        """Return whether the server has finished or failed the reply, though more of the response may follow."""
        return bool(self._output.finish_ns or self._failure)

    @property
    def has_tokens(self) -> bool:
        """Return whether a chunk has arrived that is sure to be a token, unlike an empty one or a summary."""
        return bool(self.text_chars) and not self._output.is_only_summary

    def is_last_read(self, data: bytes) -> bool:
        """Check, without decoding it, that this read ends the response and leaves the connection fit for another."""
        if not (data.endswith(RESPONSE_END) and self._between_chunks and self.has_tokens):
            return False
        return self.reusable and not self._failure and self._parser.should_keep_alive()

    def take_token(self, data: bytes, stamp_ns: int) -> bool:
        """Take a read that is one whole HTTP chunk with one event of plain text, as nearly every read is.

        This does what `feed` would do, at a fraction of the cost. For any other read it changes nothing and returns
        False.
        """
        size, _, event = data.partition(self._lead_in)
        try:
            if not self._between_chunks or not event.endswith(CHUNK_END):
                return False
            if (self._rest_bytes.get(size) or count_rest(int(size, 16), self._lead_in)) != len(event):
                return False
            read_text = self._read_text  # Python calls a local name faster than an attribute
            text = read_text(event)
        except UNDECODABLE:
            return False
        if not text or (chars := self.text_chars) > MAX_TEXT_CHARS:
            return False
        self.text_chars = chars + len(text)
        self.chunk_ns.append(stamp_ns)
        self._texts.append(text)
        return True

    def feed(self, data: bytes, stamp_ns: int, unread_since_ns: int, stamp_is_arrival: bool = True) -> None:
        """Take one read. All of its data arrived after `unread_since_ns`, and its last byte by `stamp_ns`."""
        before, had_finish = len(self.chunk_ns), self._output.finish_ns
        self._take(self._take_leading_tokens(data, stamp_ns) if len(data) > LONG_READ_BYTES else data, stamp_ns)
        if len(self.chunk_ns) - before > stamp_is_arrival:
            self.stamps.note_merged_chunks(before, stamp_ns, unread_since_ns, stamp_is_arrival)
        if self._output.finish_ns and not had_finish and (self._is_more_after_finish() or not stamp_is_arrival):
            self.stamps.note_merged_finish(before, stamp_ns, unread_since_ns)

    def feed_gathered(self, data: bytes, stamp_ns: int, unread_since_ns: int) -> None:
        """Take a read of chunks that were left to gather in the socket, so that only the last one's time is known."""
        before, had_finish = len(self.chunk_ns), self._output.finish_ns
        if rest := self._take_leading_tokens(data, stamp_ns):
            self._take(rest, stamp_ns)
            if self._output.finish_ns and not had_finish:  # even a close that follows it replaces its timestamp
                self.stamps.note_merged_finish(before, stamp_ns, unread_since_ns)
        self.stamps.spread_chunks(before, stamp_ns, unread_since_ns)

    def abort(self, kind: str, message: str, now_ns: int) -> None:
        """End the stream with a failure. A reply that already has its finish reason or an error keeps that outcome."""
        if not self._output.finish_ns and self._status in (0, 200):
            self._fail(kind, message)
        self.last_read_ns = now_ns
        self.complete, self.reusable = True, False

    def reply(self, keep_answer: bool = False) -> Reply:
        """Return the request's outcome. The stream cannot be used afterwards."""
        del self._parser  # it refers back to this object, and the worker runs no garbage collector
        self._output.settle()
        if failure := self._outcome():
            return Reply(self.stage, self.sent_ns, self.last_read_ns, error=failure[0], message=_one_line(failure[1]))
        return self._build_success(keep_answer)

    def _build_success(self, keep_answer: bool) -> Reply:
        output, stamps = self._output, self.stamps
        tokens, (hidden_tokens, summary_chunks) = output.tokens, output.find_hidden_reasoning()
        return Reply(
            self.stage,
            self.sent_ns,
            max(self.chunk_ns[-1], output.finish_ns),
            self.chunk_ns.tobytes(),
            output.usage.input_tokens or None,  # a server that does not count says 0
            tokens,
            "".join(output.texts) if keep_answer or tokens is None else "",
            "".join(output.others) if tokens is None else "",
            ttft_uncertainty_ns=stamps.ttft_uncertainty_ns,
            e2e_uncertainty_ns=stamps.e2e_uncertainty_ns,
            trailer_ns=max(self.last_read_ns - output.finish_ns, 0),
            late_chunks=stamps.late_chunks,
            merged_reads=stamps.merged_reads,
            gap_weights=stamps.gap_weights,
            hidden_tokens=hidden_tokens,
            summary_chunks=summary_chunks,
            first_chunk_share=output.find_first_chunk_share(self.text_chars, summary_chunks),
            is_withheld=output.is_withheld,
            cached_tokens=output.find_cached_tokens(),
            tool_calls=assemble_calls(output.call_pieces) if keep_answer and output.call_pieces else (),
        )

    # httptools calls the next five methods.

    def on_header(self, name: bytes, value: bytes) -> None:
        if value == b"llama.cpp":  # this server promises keep-alive, and closes after each stream
            self.reusable = False
        elif (name := name.lower()) == b"location":
            self._location = value.partition(b"?")[0].decode(errors="replace")  # a query can hold a key
        elif name == b"content-encoding" and value.lower() != b"identity":
            self._compression = value.decode(errors="replace")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()

    def on_body(self, body: bytes) -> None:
        self._between_chunks, self._header_bytes = False, 0
        *lines, self._partial_line = (self._partial_line + body).split(b"\n")
        for line in filter(None, lines):
            if line.startswith(b"event:"):
                self._is_error_event = line[6:].strip() == b"error"
            elif self._is_error_event and line.startswith(b"data:"):
                self._fail("StreamError", line[5:].decode(errors="replace"))
            elif line.startswith(b"data:"):
                self._decode_event(line[5:])
            elif line.startswith(b"error:"):
                self._fail("StreamError", line[6:].decode(errors="replace"))
            elif not line.startswith(b":") and len(self._stray_text) < MAX_MESSAGE_CHARS:
                self._stray_text += line

    def on_chunk_complete(self) -> None:
        self._between_chunks = not (self._partial_line or self._is_error_event)

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self.complete, self.reusable = True, self.reusable and self._parser.should_keep_alive()

    def _take(self, data: bytes, stamp_ns: int) -> None:
        self.last_read_ns = stamp_ns
        while self._between_chunks and (end := data.find(CHUNK_END) + 4) > 3 and self.take_token(data[:end], stamp_ns):
            data = data[end:]
        if data:
            self._parse(data)

    def _take_leading_tokens(self, data: bytes, stamp_ns: int) -> bytes:
        """Take the tokens at the start of a long read all at once, if that is possible, and return the rest."""
        tokens, rest = split_off_ending(data)
        return rest if tokens and self._take_tokens(tokens, stamp_ns) else data

    def _take_tokens(self, data: bytes, stamp_ns: int) -> bool:
        """Do what `take_token` does, for a read of many such chunks."""
        if not self._between_chunks or self.text_chars > MAX_TEXT_CHARS:
            return False
        if (texts := self._read_by_template(data)) and all(texts):
            self._add_texts(texts, stamp_ns)
            return True
        events = self._framing.split_events(data)
        try:
            texts = list(map(self._read_text, events))
        except UNDECODABLE:
            return False
        self.last_read_ns, start = stamp_ns, 0
        for place in [place for place, text in enumerate(texts) if not text]:  # such as special tokens
            self._add_texts(texts[start:place], stamp_ns)
            self._decode_event(events[place])
            start = place + 1
        self._add_texts(texts[start:], stamp_ns)
        return bool(events)

    def _read_by_template(self, data: bytes) -> list[str]:
        """Return the chunks' texts, or nothing. No template lasts if each chunk has the time, as SGLang's do."""
        if self._template_misses >= MAX_TEMPLATE_MISSES:
            return []
        template = self._template or find_template(self._framing, data, self._read_text)
        texts = template.read_texts(data) if template else []
        self._template = template if texts else None
        self._template_misses = 0 if texts else self._template_misses + 1
        return texts

    def _add_texts(self, texts: list[str], stamp_ns: int) -> None:
        self.text_chars += self._output.add_texts(texts)
        self.chunk_ns += array("q", [stamp_ns]) * len(texts)

    def _is_more_after_finish(self) -> bool:
        return self.complete or self._is_past_finish

    def _outcome(self) -> tuple[str, str] | None:
        """Return the kind and the message of the failure, or None for a success."""
        stray_text = (self._stray_text + self._partial_line).decode(errors="replace")
        if self._compression:
            stray_text = f"the body is compressed with {self._compression}"
        if self._status not in (0, 200):
            redirection = self._status < 400 and self._location and f"redirected to {self._location}"
            return f"Http{self._status}", redirection or stray_text.strip() or "the reply has no body"
        if self._compression:
            return "Malformed", stray_text
        return self._failure or self._check_output(stray_text)

    def _check_output(self, stray_text: str) -> tuple[str, str] | None:
        if not self.chunk_ns or self._output.tokens == 0:
            if not self._output.finish_ns and WHOLE_ANSWER.match(stray_text):
                return "Malformed", "the reply is not a stream, but one JSON body"
            return "NoOutput", f"the reply holds no generated token {stray_text}"
        if not self._output.finish_ns:
            return "Truncated", "the stream ended without a finish reason"
        return None

    def _parse(self, data: bytes) -> None:
        self._between_chunks, self.answered = False, True
        self._header_bytes += len(data)  # this is reset whenever some of the body arrives
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.abort("Malformed", f"not an HTTP response: {error}", self.last_read_ns)
        self._between_chunks &= data.endswith(CHUNK_END)  # otherwise the parser is inside the next chunk's header
        if len(self._partial_line) > MAX_LINE_BYTES:
            self.abort("Malformed", f"a line passed the limit of {MAX_LINE_BYTES:,} bytes", self.last_read_ns)
        elif self._header_bytes > MAX_LINE_BYTES:
            self.abort("Malformed", f"the headers passed the limit of {MAX_LINE_BYTES:,} bytes", self.last_read_ns)
        elif self.text_chars > MAX_TEXT_CHARS:
            self.abort("Malformed", f"the text passed the limit of {MAX_TEXT_CHARS:,} characters", self.last_read_ns)

    def _decode_event(self, data: bytes) -> None:
        self._is_past_finish = bool(self._output.finish_ns)
        try:
            event = self._read_event(data, not self.chunk_ns)
        except UNDECODABLE as error:
            self._fail("Malformed", f"{error} in {data[:MAX_MESSAGE_CHARS]!r}")
            return
        if event is None:
            return
        if event.error is not None:
            self._fail("StreamError", event.error)
        if event.finish_error:  # Azure's filter may say so after an ordinary finish
            self._fail("StreamError", event.finish_error)
        self.text_chars += len(event.text or "") + len(event.other_output or "")
        self._output.add(event, self.last_read_ns)

    def _fail(self, kind: str, message: str) -> None:
        self._failure = self._failure or (kind, message)


def _one_line(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_MESSAGE_CHARS])
    return " ".join(printable.split())
