"""Holds the state of one of the timing loop's connections."""

from dataclasses import dataclass
from typing import NamedTuple

from inferbench_loadgen.timing.connection import Connection
from inferbench_loadgen.timing.gathering import Reading
from inferbench_loadgen.timing.sessions import PlannedRequest
from inferbench_loadgen.timing.stream import Stream


@dataclass(slots=True, eq=False)
class Client:
    """The state of one connection, and of the request that is on it."""

    address: int  # its place among the worker's addresses
    connection: Connection | None = None  # None once it is closed
    watches_writes: bool = True
    awaits_first_token: bool = False
    is_urgent: bool = False  # it is read before the others
    request: PlannedRequest | None = None
    on_kept_connection: bool = False
    resent: bool = False
    stream: Stream | None = None
    deadline_ns: int = 0
    holds_large_body: bool = False
    reading: Reading | None = None  # only if the reply may be gathered
    is_plain: bool = False  # a read that is one token needs nothing but its time and its text

    @property
    def is_gathered(self) -> bool:
        return bool(self.reading and self.reading.mark_bytes > 1)

    def release_body(self) -> None:
        """Free the request's body if the server has it, as slow replies to images would otherwise fill the memory."""
        if self.request and self.connection and self.connection.is_acknowledged():
            self.request.conversation.turns[0].opening = b""
            self.holds_large_body = self.on_kept_connection = False  # so it is never sent again

    def set_mark(self, mark_bytes: int) -> None:
        """Follow a plan of `Gatherer`."""
        assert self.reading
        self.is_plain = not mark_bytes
        if self.connection and (mark_bytes or 1) != self.reading.mark_bytes:
            self.reading.mark_bytes = mark_bytes or 1
            self.connection.set_low_water_mark(mark_bytes or 1)

    def hand_over_connection(self) -> "Client":
        """Return an idle client with this one's connection. This one keeps its request."""
        connection, self.connection = self.connection, None
        assert connection
        if self.is_gathered:
            connection.set_low_water_mark(1)
        return Client(self.address, connection, self.watches_writes)


class LastRead(NamedTuple):
    """The read that ended a reply, which waits to be decoded."""

    client: Client
    data: bytes
    stamp_ns: int
    unread_since_ns: int
