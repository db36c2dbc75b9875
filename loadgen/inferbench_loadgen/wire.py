"""The messages between the load generator and its worker process, which does the timing."""

import struct
from typing import Literal

import msgspec

# Warm-up and cool-down requests hold the load steady around the window. Only measured ones are counted.
Stage = Literal["warm-up", "measured", "cool-down"]

_LENGTH = struct.Struct("!I")
_STAMP = struct.Struct("q")


class Drive(msgspec.Struct, frozen=True):
    """The load of one point."""

    address: str
    port: int
    tls_name: str | None
    concurrency: int
    requests: int | None
    duration_ns: int | None
    warmup_ns: int
    timeout_ns: int
    max_error_rate: float


class Reply(msgspec.Struct, array_like=True, gc=False):
    """One request's fate. Times are on the wall clock, which the kernel's stamps use."""

    stage: Stage
    sent_ns: int
    end_ns: int
    chunk_ns: bytes = b""  # the arrival of each output chunk, as int64
    input_tokens: int | None = None
    output_tokens: int | None = None
    text: str = ""  # only if the server reported no usage
    error: str | None = None
    message: str = ""
    ttft_doubt_ns: int = 0
    late_chunks: int = 0
    turnaround_ns: int = 0
    resent: bool = False

    @property
    def chunks(self) -> int:
        return len(self.chunk_ns) // _STAMP.size

    @property
    def ttft_ns(self) -> int:
        return int(_STAMP.unpack_from(self.chunk_ns)[0]) - self.sent_ns


class Window(msgspec.Struct):
    start_ns: int | None = None
    end_ns: int | None = None  # None while it is "until the last request ends"


class Ending(msgspec.Struct):
    stopped_early: bool = False
    kernel_stamps: bool = True
    clock_step_ns: int = 0


class Report(msgspec.Struct):
    """What happened since the last report."""

    replies: list[Reply]
    window: Window
    in_flight: int = 0
    ending: Ending | None = None


def frame(payload: bytes) -> bytes:
    return _LENGTH.pack(len(payload)) + payload


def take_frames(buffer: bytearray) -> list[bytes]:
    """Removes the whole frames from the buffer's start."""
    frames, start = [], 0
    while (body := start + _LENGTH.size) <= len(buffer):
        end = body + _LENGTH.unpack_from(buffer, start)[0]
        if end > len(buffer):
            break
        frames.append(bytes(buffer[body:end]))
        start = end
    del buffer[:start]
    return frames
