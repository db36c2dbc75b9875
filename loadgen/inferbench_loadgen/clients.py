"""The timing loop: many clients on one thread, each with one connection and one request at a time."""

import heapq
import math
import select
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from inferbench_loadgen.connection import Connection, TlsConnection
from inferbench_loadgen.pacing import ClosedLoop
from inferbench_loadgen.poller import Poller
from inferbench_loadgen.stream import Stream
from inferbench_loadgen.wire import Drive, Reply, Stage

# Waking this often bounds how long data can have lain unread, even if the process was stopped meanwhile.
POLL_NS = 1_000_000
# Bursts are cut up, so that neither sends nor first tokens wait long behind other work.
SENDS_PER_STEP = 8
READS_PER_STEP = 64
ENDS_PER_STEP = 4
MAX_CHUNKS = 1 << 21
PRE_OPEN_NS = 10_000_000_000


@dataclass(slots=True)
class Client:
    index: int
    connection: Connection | None = None
    watches_writes: bool = False
    awaits_first_token: bool = False
    stage: Stage | None = None  # of the request that it holds
    last_stage: Stage | None = None
    request: bytes | None = None
    on_kept_connection: bool = False
    resent: bool = False
    stream: Stream | None = None
    deadline_ns: int = 0
    turnaround_ns: int = 0


class Clients:
    def __init__(self, drive: Drive, take_request: Callable[[Stage], bytes | None]) -> None:
        self.replies: list[Reply] = []
        self.stamp_balance = 0  # negative if most reads come without the kernel's stamp
        self._drive = drive
        self._take_request = take_request
        self._tls = ssl.create_default_context() if drive.tls_name else None
        self._clients = [Client(index) for index in range(drive.concurrency)]
        self._by_fd: dict[int, Client] = {}
        self._poller = Poller(drive.concurrency)
        self._first_tokens = Poller(drive.concurrency)  # also watches the connections that wait for one
        self._backlog: list[Client] = []  # those with something to read
        self._pre_open()
        self.pacer = ClosedLoop(drive, time.time_ns())
        self._due = [(self.pacer.first_due_ns(client.index), client.index) for client in self._clients]

    def step(self) -> None:
        """Sends what is due, then reads what has arrived."""
        all_sent = any(not self._begin_next() for _ in range(SENDS_PER_STEP))
        self._poll(POLL_NS if all_sent else 0)

    def expire(self, now_ns: int) -> None:
        for client in self._clients:
            if client.stage and client.deadline_ns <= now_ns:
                self._drop(client, "Timeout", f"no end after {self._drive.timeout_ns / 1e9:g} s")
            elif client.stream and len(client.stream.chunk_ns) > MAX_CHUNKS:
                self._drop(client, "Malformed", f"the stream passed the limit of {MAX_CHUNKS:,} chunks")

    def _pre_open(self) -> None:
        """Connects before the clock starts. A client that cannot will try again, and fail, with its first request."""
        give_up_ns = time.time_ns() + PRE_OPEN_NS
        for client in self._clients:
            self._connect(client)
        while time.time_ns() < give_up_ns and any(c.connection and not c.connection.ready for c in self._clients):
            self._poll(POLL_NS)

    def _begin_next(self) -> bool:
        now_ns = time.time_ns()
        if not self._due or self._due[0][0] > now_ns or not (stage := self.pacer.next_stage(now_ns)):
            return False
        if not (request := self._take_request(stage)):
            return False
        due_ns, index = heapq.heappop(self._due)
        client = self._clients[index]
        client.stage, client.request, client.deadline_ns = stage, request, now_ns + self._drive.timeout_ns
        client.turnaround_ns = now_ns - due_ns if client.last_stage == stage else 0
        client.on_kept_connection, client.resent = bool(client.connection), False
        self.pacer.begin(stage)
        if client.connection:
            self._write(client, client.connection)
        else:
            self._connect(client)
        return True

    def _connect(self, client: Client) -> None:
        drive = self._drive
        try:
            if self._tls and drive.tls_name:
                client.connection = TlsConnection(drive.address, drive.port, self._tls, drive.tls_name)
            else:
                client.connection = Connection(drive.address, drive.port)
        except OSError as error:
            self._drop(client, "ConnectFailed", str(error))
            return
        client.watches_writes = True
        self._by_fd[client.connection.fd] = client
        self._poller.register(client.connection.fd, select.POLLIN | select.POLLOUT)

    def _poll(self, timeout_ns: int) -> None:
        by_fd = self._by_fd
        if self._backlog:  # a first token must be read before the second hides its stamp
            waiting = [by_fd[fd] for fd, _ in self._first_tokens.look(0)]
            self._read(waiting, max(self._poller.unread_since_ns, self._first_tokens.unread_since_ns))
        else:
            events = self._poller.look(timeout_ns)
            self._backlog = [by_fd[fd] for fd, event in events if event != select.POLLOUT]
            for client in [by_fd[fd] for fd, event in events if event & select.POLLOUT]:
                self._on_writable(client)
        del self._backlog[: self._read(self._backlog[:READS_PER_STEP], self._poller.unread_since_ns, ENDS_PER_STEP)]

    def _read(self, clients: list[Client], unread_since_ns: int, most_ends: float = math.inf) -> int:
        """Returns how many clients it got through."""
        most_replies = len(self.replies) + most_ends
        for count, client in enumerate(clients, 1):
            if not (connection := client.connection):
                continue
            try:
                data, stamp_ns = connection.receive()
            except BlockingIOError:
                continue
            except OSError as error:
                self._on_disconnect(client, error)
                continue
            stream = client.stream
            if not (stream and stamp_ns and not client.awaits_first_token and stream.take_token(data, stamp_ns)):
                self._on_data(client, connection, data, stamp_ns, unread_since_ns)
                if len(self.replies) >= most_replies:
                    return count
        return len(clients)

    def _on_data(
        self, client: Client, connection: Connection, data: bytes, stamp_ns: int, unread_since_ns: int
    ) -> None:
        if not (stream := client.stream):
            if data:  # an idle connection has nothing to say but goodbye
                self._drop(client, "Disconnected", "the server spoke first")
            else:  # a step of the TLS handshake
                self._write(client, connection)
            return
        self.stamp_balance += 1 if stamp_ns else -1
        stream.feed(data, stamp_ns or time.time_ns(), unread_since_ns, stamp_is_arrival=bool(stamp_ns))
        if stream.chunk_ns or stream.complete:
            self._stop_awaiting(client, connection)
        if stream.complete:
            if not stream.reusable or connection.unsent:
                self._close(client)
            self._end(client, stream.reply())

    def _on_writable(self, client: Client) -> None:
        assert client.connection
        try:
            client.connection.on_writable()
        except OSError as error:
            self._on_disconnect(client, error)
        else:
            self._write(client, client.connection)

    def _write(self, client: Client, connection: Connection) -> None:
        if client.stage and client.request and not client.stream and connection.ready:
            try:
                sent_ns = connection.send(client.request)
            except OSError as error:
                self._on_disconnect(client, error)
                return
            client.stream, client.awaits_first_token = Stream(client.stage, sent_ns), True
            self._first_tokens.register(connection.fd, select.POLLIN)
            self.pacer.sent(client.stage, sent_ns)
        wants_writes = bool(connection.unsent) or not connection.connected
        if wants_writes != client.watches_writes:
            client.watches_writes = wants_writes
            self._poller.modify(connection.fd, select.POLLIN | (select.POLLOUT if wants_writes else 0))

    def _on_disconnect(self, client: Client, error: OSError) -> None:
        """A server may close an idle connection just as a request leaves. That request gets a new connection."""
        assert client.connection
        unanswered = client.stage and not (client.stream and client.stream.answered)
        if unanswered and client.on_kept_connection and client.connection.left_request_unread():
            self._close(client)
            client.stream, client.on_kept_connection, client.resent = None, False, True
            self._connect(client)
        else:
            self._drop(client, "Disconnected", str(error))

    def _drop(self, client: Client, kind: str, message: str) -> None:
        """Closes the connection. A request that was on it fails, and is never sent again."""
        self._close(client)
        now_ns = time.time_ns()
        if client.stream:
            client.stream.abort(kind, message, now_ns)
            self._end(client, client.stream.reply())
        elif client.stage:
            self.pacer.sent(client.stage, now_ns)
            self._end(client, Reply(client.stage, now_ns, now_ns, error="ConnectFailed", message=message))

    def _stop_awaiting(self, client: Client, connection: Connection) -> None:
        if client.awaits_first_token:
            client.awaits_first_token = False
            self._first_tokens.unregister(connection.fd)

    def _close(self, client: Client) -> None:
        if connection := client.connection:
            self._stop_awaiting(client, connection)
            self._poller.unregister(connection.fd)
            del self._by_fd[connection.fd]
            connection.socket.close()
            client.connection = None

    def _end(self, client: Client, reply: Reply) -> None:
        assert client.stage
        reply.turnaround_ns, reply.resent = client.turnaround_ns, client.resent
        self.replies.append(reply)
        free_ns = client.stream.last_read_ns if client.stream else reply.end_ns
        heapq.heappush(self._due, (self.pacer.end(client.stage, bool(reply.error), free_ns), client.index))
        client.last_stage, client.stage, client.request, client.stream = client.stage, None, None, None
