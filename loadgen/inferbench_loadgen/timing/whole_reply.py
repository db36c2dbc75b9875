"""Decodes the replies that are not streamed, and chooses the reader for a request."""

import re

from inferbench_loadgen.apis.codec import Codec
from inferbench_loadgen.timing.stream import MAX_MESSAGE_CHARS, Stream
from inferbench_loadgen.timing.worker_messages import Reply, Stage

MAX_BODY_BYTES = 16 << 20
MAX_BATCH_BODY_BYTES = 128 << 20  # vectors are large: 2,048 of 4,096 numbers take 45 MB


class WholeReply(Stream):
    """One unstreamed reply. Its body is a single event, which arrives with its last byte."""

    _max_body_bytes = MAX_BODY_BYTES

    def __init__(self, stage: Stage, sent_ns: int, codec: Codec) -> None:
        super().__init__(stage, sent_ns, codec)
        self._body = bytearray()

    def abort(self, kind: str, message: str, now_ns: int) -> None:
        if self._body and kind == "Disconnected" and not self._parser.should_keep_alive():
            self._decode_body()  # with no length given, the close ends the body
        super().abort(kind, message, now_ns)

    def on_body(self, body: bytes) -> None:
        self._body += body
        self._header_bytes = 0
        self._stray_text = bytes(self._body[:MAX_MESSAGE_CHARS])
        if len(self._body) > self._max_body_bytes:
            self.abort("Malformed", f"the body passed the limit of {self._max_body_bytes:,} bytes", self.last_read_ns)

    def on_chunk_complete(self) -> None:
        pass

    def _is_more_after_finish(self) -> bool:
        return False

    def on_message_complete(self) -> None:
        self._decode_body()
        super().on_message_complete()

    def _decode_body(self) -> None:
        if self._status == 200:
            self._decode_event(bytes(self._body))
            if not self.chunk_ns and self._output.finish_ns and self._output.usage.output_tokens:  # tokens, but no text
                self.chunk_ns.append(self._output.finish_ns)


class BatchReply(WholeReply):
    """One reply of embeddings or ranks. It has no chunks, and succeeds only with a result for each of its inputs."""

    _max_body_bytes = MAX_BATCH_BODY_BYTES

    def __init__(self, stage: Stage, sent_ns: int, codec: Codec, inputs: int) -> None:
        super().__init__(stage, sent_ns, codec)
        self._inputs = inputs
        self._header_tokens = 0

    def on_header(self, name: bytes, value: bytes) -> None:
        super().on_header(name, value)
        if name.lower() == b"x-compute-tokens" and re.fullmatch(rb"\d{1,9}", value):  # TEI's only count for a rerank
            self._header_tokens = int(value)

    def _check_output(self, stray_text: str) -> tuple[str, str] | None:
        if not (results := self._output.results):
            return "NoOutput", f"the reply holds no result {stray_text}"
        if results != self._inputs:
            return "Malformed", f"the reply has results for {results:,} of {self._inputs:,} inputs"
        return None

    def _build_success(self, keep_answer: bool) -> Reply:
        input_tokens = self._output.usage.input_tokens or self._header_tokens or None
        return Reply(self.stage, self.sent_ns, self._output.finish_ns, input_tokens=input_tokens, inputs=self._inputs)


def create_stream(stage: Stage, sent_ns: int, codec: Codec, is_streamed: bool, inputs: int = 0) -> Stream:
    """Return the reader of one reply. `inputs` is the number of results that the request must get, if it has any."""
    if codec.count_inputs:
        return BatchReply(stage, sent_ns, codec, inputs)
    return (Stream if is_streamed else WholeReply)(stage, sent_ns, codec)
