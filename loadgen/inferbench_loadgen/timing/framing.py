"""Recognises HTTP chunks that each hold exactly one server-sent event, without the cost of an HTTP parser."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from inferbench_loadgen.apis.codec import UNDECODABLE

CHUNK_END = b"\n\n\r\n"  # the end of an event, and then that of the HTTP chunk around it
RESPONSE_END = CHUNK_END + b"0\r\n\r\n"  # the end of the last event, and then the empty chunk
USUAL_CHUNK_BYTES = 1024
USUAL_TEXT_BYTES = 128
ENDING_CHUNKS = 4  # the most that any API has from its last token or its finish onwards
PROBE_TEXT = "inferbench"

_decode_texts = msgspec.json.Decoder(list[str]).decode


class Framing(NamedTuple):
    """How the chunks of one API's text events look."""

    lead_in: bytes  # what stands between a chunk's size and the event's JSON
    # The tables are keyed by a size's hexadecimal spelling, as looking one up is faster than parsing it.
    rest_bytes: dict[bytes, int]  # the length of the chunk after its lead-in
    event_bytes: dict[bytes, int]  # the same, without CHUNK_END
    boundary: re.Pattern[bytes]  # all that stands between two events, with the second one's size as its group

    def split_events(self, data: bytes) -> list[bytes]:
        """Return the JSON of each event, or nothing unless the data is only whole chunks of the usual sizes."""
        if not data.endswith(CHUNK_END):
            return []
        parts = self.boundary.split(CHUNK_END + data[: -len(CHUNK_END)])
        events = parts[2::2]
        is_sound = not parts[0] and list(map(self.event_bytes.get, parts[1::2])) == list(map(len, events))
        return events if is_sound else []


class Template(NamedTuple):
    """The bytes around the text of a stream's chunks, which most servers repeat in each. They need no decoding."""

    # A carriage return is the quickest thing to split at, so these describe the lines between two of those.
    before: bytes
    after: bytes
    text_bytes: dict[bytes, int]  # the length of the text, by the line that has the chunk's size

    def read_texts(self, data: bytes) -> list[str]:
        """Return the text of each chunk, or nothing unless the data is only whole chunks of this form."""
        *lines, rest = (b"\n" + data).split(b"\r")
        events, text_place = lines[1::2], slice(len(self.before), -len(self.after))
        encoded = [event[text_place] for event in events]
        if rest != b"\n" or list(map(self.text_bytes.get, lines[::2])) != list(map(len, encoded)):
            return []
        if b"".join(events) != b"".join([self.before, (self.after + self.before).join(encoded), self.after]):
            return []
        try:
            texts = _decode_texts(b'["%b"]' % b'","'.join(encoded))
        except UNDECODABLE:
            return []
        return texts if len(texts) == len(encoded) else []


def split_off_ending(data: bytes) -> tuple[bytes, bytes]:
    """Split data that stops within a chunk or at the response's end, so that the first part is likely only tokens."""
    if data.endswith(CHUNK_END):
        return data, b""
    end = len(data)
    for _ in range(ENDING_CHUNKS + 1):
        if (end := data.rfind(CHUNK_END, 0, end)) < 0:
            return b"", data
    return data[: end + len(CHUNK_END)], data[end + len(CHUNK_END) :]


def find_template(framing: Framing, data: bytes, read_text: Callable[[bytes], str]) -> Template | None:
    """Return the template of the first chunk in the data, if that is an event of plain text."""
    event = data[: data.find(CHUNK_END)].partition(framing.lead_in)[2]
    try:
        before, _, after = event.rpartition(msgspec.json.encode(read_text(event)))
        if read_text(b'%b"%b"%b' % (before, PROBE_TEXT.encode(), after)) != PROBE_TEXT:  # another field had that text
            return None
    except UNDECODABLE:
        return None
    before, after = b'%b%b"' % (framing.lead_in[1:], before), b'"%b\n\n' % after
    return Template(before, after, _tabulate_texts(len(before) + len(after)))


@functools.lru_cache(64)
def _tabulate_texts(template_bytes: int) -> dict[bytes, int]:
    least = template_bytes - 1  # a chunk's size leaves out the line feed before its data
    return {form % (least + size): size for form in (b"\n%x", b"\n%X") for size in range(USUAL_TEXT_BYTES)}


@functools.cache
def describe_framing(text_event: bytes) -> Framing:
    """Return the framing of the events that have this name, which is empty if the API names none."""
    lead_in = b"\r\nevent: %b\ndata:" % text_event if text_event else b"\r\ndata:"
    rest_bytes = {
        form % size: count_rest(size, lead_in) for form in (b"%x", b"%X") for size in range(USUAL_CHUNK_BYTES)
    }
    event_bytes = {size: rest - len(CHUNK_END) for size, rest in rest_bytes.items()}
    return Framing(lead_in, rest_bytes, event_bytes, re.compile(CHUNK_END + b"([0-9a-fA-F]+)" + re.escape(lead_in)))


def count_rest(chunk_size: int, lead_in: bytes) -> int:
    """Return the length of a chunk after its lead-in. Its size leaves out the line ends before and after its data."""
    return chunk_size + 4 - len(lead_in)
