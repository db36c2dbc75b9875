"""The timing loop, which runs many connections on one thread, each with one request at a time.

It gives these guarantees:

- A request is timed from just before its write. Connections are opened ahead of need, and a handshake never counts
  towards TTFT.
- A chunk's time is the kernel's receive timestamp, so reading it late does not change it. Where the kernel gives none,
  the time of the read is used, and the measurement says so.
- Chunks that wait unread merge, and keep only the last timestamp. So connections that await a first token, or
  whose gaps stand for others, are read first. A reply records how far a late read could have moved its times (see
  `stamps`).
- Under pressure, most streams are left to gather in the kernel between their first chunks and their last (see
  `gathering`).
- A step does a bounded amount of work and waits at most POLL_NS, so a burst delays neither sends nor first tokens for
  long. A reply records how late its request left (see `pacing`).
- If many replies of a closed loop end at once under pressure, the next requests leave before the last reads are
  decoded. That changes no time in a reply, but its outcome may be known only after about MAX_UNDECODED_NS.
- Every request that begins ends in exactly one reply. It is sent again only if the server closed a reused connection
  without reading it, and then only once.
- If this machine lacks a file, a port or memory for a request, the failure has the kind CLIENT_FAILED.

The loop never builds a request or counts tokens: the parent process does both. `pacing` and `sessions` decide when a
request is due, `connection_pool` keeps the connections, `stream` decodes a reply, and `worker` calls `step` and passes
the replies on.
"""

import math
import select
import time
from collections import deque
from operator import attrgetter

from inferbench_loadgen.apis import CODECS
from inferbench_loadgen.timing.client_state import Client, LastRead
from inferbench_loadgen.timing.connection import Connection
from inferbench_loadgen.timing.connection_pool import ConnectionPool
from inferbench_loadgen.timing.gathering import Gatherer, Work, find_next_sweep_ns
from inferbench_loadgen.timing.pacing import CLIENT_FAILED, Pacer
from inferbench_loadgen.timing.sessions import PlannedRequest
from inferbench_loadgen.timing.socket_errors import classify_error
from inferbench_loadgen.timing.stream import Stream
from inferbench_loadgen.timing.whole_reply import create_stream
from inferbench_loadgen.timing.worker_messages import Reply, WorkerConfig

# Waking this often bounds how long data can have waited unread, even if the process was stopped meanwhile.
POLL_NS = 1_000_000
# With this many connections, waking for each chunk would fill the core and starve the parent that builds requests.
# A chunk keeps its timestamp while it waits.
MANY_CONNECTIONS = 512
BATCH_POLL_NS = 500_000
# Bursts are split across steps, so that neither sends nor first tokens wait long behind other work.
SENDS_PER_STEP = 8
READS_PER_STEP = 16
SWEPT_PER_POLL = 8
ENDS_PER_STEP = 4
CHECKS_PER_SEND = 128
MAX_UNDECODED_NS = 500_000_000
MAX_CHUNKS = 1 << 21
PRE_OPEN_NS = 10_000_000_000
# An open loop keeps connections ready for this many seconds of arrivals, so that no request waits for a handshake.
SPARE_S = 0.02
MIN_SPARES = 2
LARGE_BODY_BYTES = 1 << 16


class Clients:
    """Sends the pacer's requests, and collects their outcomes in `replies`."""

    def __init__(self, config: WorkerConfig, pacer: Pacer) -> None:
        self.pacer = pacer
        self.replies: list[Reply] = []
        self.stamp_balance = 0  # negative if most reads come without the kernel's timestamp
        self._config = config
        self._pool = ConnectionPool(config)
        rate_per_address = config.rate / len(config.addresses)
        self._spares = 0 if config.first_due_ns else MIN_SPARES + math.ceil(rate_per_address * SPARE_S)
        self._backlog: list[Client] = []  # the clients that have data to read
        self._gatherer = Gatherer(len(config.routes))
        self._token_reads = self._sweep_ns = 0
        self._unswept: list[Client] = []  # the gathered streams that are to be read, however little they hold
        self._undecoded: deque[LastRead] = deque()

    @property
    def undecoded(self) -> int:
        """Return how many requests have ended, but are still in flight for the pacer."""
        return len(self._undecoded)

    @property
    def is_in_burst(self) -> bool:
        """Return whether many reads are waiting, although the loop already saves all that it can."""
        return len(self._backlog) > READS_PER_STEP and self._gatherer.pressure.is_on

    def pre_open(self) -> None:
        """Open connections before the clock starts. If that fails, each request will try again and report the error."""
        give_up_ns = time.time_ns() + PRE_OPEN_NS
        address_count = len(self._config.addresses)
        clients_per_address = math.ceil(len(self._config.first_due_ns or ()) / address_count)
        for address in range(address_count):
            self._pool.open_spares(address, clients_per_address or self._spares)
        while self._pool.is_opening_spares and time.time_ns() < give_up_ns:
            self._poll(POLL_NS)

    def step(self) -> None:
        """Send the requests that are due, and then read what has arrived."""
        self._poll(self.send_due())

    def send_due(self) -> int:
        """Send some of the requests that are due, and return how long the loop may then wait."""
        for _ in range(SENDS_PER_STEP):
            now_ns = time.time_ns()
            if (wait_ns := self.pacer.next_due_ns() - now_ns) > 0 or not (request := self.pacer.begin_next(now_ns)):
                return wait_ns if 0 < wait_ns < POLL_NS else POLL_NS
            self._begin(request, now_ns + request.route.timeout_ns)
        return 0

    def do_housekeeping(self, now_ns: int) -> None:
        """End the requests that passed a limit, open spare connections, and choose the share of streams to time.

        None of this needs an exact time, so requests that fall due meanwhile are sent first.
        """
        streams_by_class = [0] * len(self._config.routes)
        for count, client in enumerate(list(self._pool.by_fd.values()), 1):
            if not count % CHECKS_PER_SEND:
                self.send_due()
            if not (request := client.request):
                continue
            if client.reading:
                streams_by_class[client.reading.class_index] += 1
            if client.deadline_ns <= now_ns:
                self._drop(client, "Timeout", f"no end after {request.route.timeout_ns / 1e9:g} s")
            elif client.stream and len(client.stream.chunk_ns) > MAX_CHUNKS:
                self._drop(client, "Malformed", f"the stream passed the limit of {MAX_CHUNKS:,} chunks")
            elif client.holds_large_body:
                client.release_body()
        self.replies += self.pacer.give_up_unsent(now_ns)
        for address in range(len(self._config.addresses)):
            self._pool.open_spares(address, self._spares)
        if self.stamp_balance > 0:  # without the kernel's timestamps, a reply's end cannot be timed after the event
            self._gatherer.pressure.update(
                Work(now_ns, self._pool.poller.idle_ns, self._token_reads, self._gatherer.saved_reads)
            )
        if self._gatherer.update_weights(streams_by_class):
            for client in self._pool.by_fd.values():
                client.is_plain = False

    def count_overdue(self, now_ns: int) -> list[int]:
        """Count, for each class, the measured requests in flight that have already missed the SLO.

        A search needs this, because behind a long queue no measured request may end before the measured period does.
        """
        overdue = [0] * len(self._config.routes)
        if any(route.ttft_limit_ns or route.e2e_limit_ns for route in self._config.routes):
            for client in self._pool.by_fd.values():
                if not (request := client.request) or request.stage != "measured":
                    continue
                if request.route.is_overdue(now_ns - request.due_ns, client.awaits_first_token):
                    overdue[request.conversation.turns[request.turn].class_index] += 1
        return overdue

    def _begin(self, request: PlannedRequest, deadline_ns: int) -> None:
        address = request.conversation.address
        if client := self._pool.take_idle(address):
            client.request, client.deadline_ns = request, deadline_ns
            client.on_kept_connection, client.resent = True, False
            assert client.connection
            self._write(client, client.connection)
        else:
            self._connect(Client(address, request=request, deadline_ns=deadline_ns))
        if self._spares:
            self._pool.open_spares(address, self._spares, most_new=1)

    def _connect(self, client: Client) -> None:
        try:
            self._pool.connect(client)
        except OSError as error:
            self._drop(client, *classify_error(error, "ConnectFailed"))

    def _poll(self, timeout_ns: int) -> None:
        by_fd, poller, urgent_poller = self._pool.by_fd, self._pool.poller, self._pool.urgent_poller
        # A loop that is behind with its sends has no time to wait, and must still get on with its reads.
        until_ns = time.time_ns() + timeout_ns if timeout_ns else math.inf
        has_time = False
        if self._backlog:  # a first token must be read before the second one replaces its timestamp
            waiting = [by_fd[fd] for fd, _ in urgent_poller.poll(0)]
            self._read(waiting, max(poller.unread_since_ns, urgent_poller.unread_since_ns))
        else:
            if self._unswept or self._undecoded:
                timeout_ns = 0
            if len(by_fd) > MANY_CONNECTIONS and self.stamp_balance > 0:
                is_crowded = len(by_fd) > 2 * MANY_CONNECTIONS and self._gatherer.pressure.is_on
                events = poller.poll_in_batches(POLL_NS if is_crowded else BATCH_POLL_NS, timeout_ns)
            else:
                events = poller.poll(timeout_ns)
            self._backlog = [by_fd[fd] for fd, event in events if event != select.POLLOUT]
            if len(events) > READS_PER_STEP:  # a reply that may have ended comes first, as a request may wait for it
                self._backlog.sort(key=attrgetter("is_plain"), reverse=True)
            for client in [by_fd[fd] for fd, event in events if event & select.POLLOUT]:
                self._on_writable(client)
            self._sweep(poller.unread_since_ns)
            has_time = not self.is_in_burst
        first = self._backlog[:READS_PER_STEP]
        del self._backlog[: self._read(first, poller.unread_since_ns, ENDS_PER_STEP, until_ns)]
        if self._undecoded and (has_time or time.time_ns() - self._undecoded[0].stamp_ns > MAX_UNDECODED_NS):
            self._decode_last_reads()

    def _sweep(self, now_ns: int) -> None:
        """Add some gathered streams to the backlog, once it is time to read them all."""
        if not self._unswept and now_ns >= self._sweep_ns:
            self._sweep_ns = find_next_sweep_ns(now_ns, self.pacer.window)
            self._unswept = [each for each in self._pool.by_fd.values() if each.is_gathered]
        if self._unswept:
            count = SWEPT_PER_POLL + len(self._backlog) // 8  # so that it ends even if the worker is never idle
            self._backlog += [each for each in self._unswept[-count:] if each.is_gathered]
            del self._unswept[-count:]

    def _read(
        self, clients: list[Client], unread_since_ns: int, most_ends: float = math.inf, until_ns: float = math.inf
    ) -> int:
        """Read once from each client, and return how many it read.

        It stops after `most_ends` requests have ended, and after any costly read that lasts past `until_ns`.
        """
        most_ended = len(self.replies) + len(self._undecoded) + most_ends
        for count, client in enumerate(clients, 1):
            if not (connection := client.connection):
                continue
            try:
                data, stamp_ns = connection.receive()
            except BlockingIOError:
                if client.is_gathered:
                    self._plan(client, 0, 0)
                continue
            except OSError as error:
                self._on_disconnect(client, error)
                continue
            stream = client.stream
            if stream and stamp_ns and client.is_plain and stream.take_token(data, stamp_ns):
                self._token_reads += 1
                continue
            if stream and stamp_ns and stream.is_last_read(data) and self._release(client, connection, stamp_ns):
                self._undecoded.append(LastRead(client, data, stamp_ns, unread_since_ns))
            else:
                self._on_data(client, data, stamp_ns, unread_since_ns)
            if len(self.replies) + len(self._undecoded) >= most_ended or time.time_ns() > until_ns:
                return count
        return len(clients)

    def _release(self, client: Client, connection: Connection, free_ns: int) -> bool:
        """In a burst, free the connection and the pacer's client for the next request. Return whether it did."""
        assert client.request
        if not self.is_in_burst or connection.unsent or not self.pacer.release(client.request, free_ns):
            return False
        self._pool.free_connection(client)
        return True

    def _decode_last_reads(self) -> None:
        """End some of the requests that were released."""
        for _ in range(min(ENDS_PER_STEP, len(self._undecoded))):
            client, data, stamp_ns, unread_since_ns = self._undecoded.popleft()
            self._on_data(client, data, stamp_ns, unread_since_ns)
            if client.request:
                self._drop(client, "Malformed", "a chunk of the response is shorter than its size says")

    def _on_data(self, client: Client, data: bytes, stamp_ns: int, unread_since_ns: int) -> None:
        connection = client.connection
        if not (stream := client.stream):
            if data:  # on an idle connection, a server only speaks before it closes
                self._drop(client, "Disconnected", "the server spoke first")
            elif connection:  # a step of the TLS handshake
                self._write(client, connection)
            return
        self.stamp_balance += 1 if stamp_ns else -1
        reading, before = client.reading, len(stream.chunk_ns)
        if reading and reading.mark_bytes > 1:
            stream.feed_gathered(data, stamp_ns or time.time_ns(), reading.read_ns)
        else:
            stream.feed(data, stamp_ns or time.time_ns(), unread_since_ns, stamp_is_arrival=bool(stamp_ns))
        if stream.chunk_ns or stream.complete:
            client.awaits_first_token = False
        if reading and stream.chunk_ns and not client.is_plain:
            self._plan(client, len(data), len(stream.chunk_ns) - before)
        else:
            client.is_plain = bool(stream.chunk_ns)
        if stream.complete:
            if not stream.reusable or (connection and connection.unsent):
                self._pool.close(client)
            reply = self._end(client, stream)
            if reading and self._gatherer.learn(reading, stream, reply):
                self._sweep_ns = 0
        self._pool.set_urgency(client, not stream.complete and (client.awaits_first_token or stream.stamps.weight > 1))

    def _plan(self, client: Client, read_bytes: int, read_chunks: int) -> None:
        """Choose when to read a stream next."""
        reading, stream = client.reading, client.stream
        assert reading and stream
        reading.read_ns = now_ns = self._pool.poller.unread_since_ns  # it is sure to be before the read
        client.set_mark(self._gatherer.plan(reading, stream, read_bytes, read_chunks, now_ns))

    def _on_writable(self, client: Client) -> None:
        assert client.connection
        try:
            client.connection.on_writable()
        except OSError as error:
            self._on_disconnect(client, error)
        else:
            self._write(client, client.connection)

    def _write(self, client: Client, connection: Connection) -> None:
        """Send the client's request once its connection is ready, or make a spare connection idle."""
        if connection.ready and self._pool.is_opening_spare(client):
            self._pool.make_idle(client)
        elif connection.ready and (request := client.request) and not client.stream:
            try:
                sent_ns = connection.send(*request.encode())
            except OSError as error:
                self._on_disconnect(client, error)
                return
            route, turn = request.route, request.conversation.turns[request.turn]
            client.stream = create_stream(request.stage, sent_ns, CODECS[route.api], route.streamed, turn.inputs)
            client.holds_large_body = not request.session and len(turn.opening) > LARGE_BODY_BYTES
            if route.streamed:
                client.reading = self._gatherer.begin(turn.class_index, turn.forced_tokens, client.deadline_ns)
            client.awaits_first_token, client.is_plain = True, False
            self._pool.set_urgency(client, True)
        self._pool.watch_writes_if_needed(client, connection)

    def _on_disconnect(self, client: Client, error: OSError) -> None:
        """Fail the request, or send it again if the server closed an idle connection just as it left."""
        assert client.connection
        kind, message = classify_error(error, "Disconnected")
        unanswered = client.request and not (client.stream and client.stream.answered)
        if (
            kind != CLIENT_FAILED
            and unanswered
            and client.on_kept_connection
            and client.connection.left_request_unread()
        ):
            self._pool.close(client)
            if client.stream:
                client.stream.reply()  # this frees the stream's parser
            self._connect(Client(client.address, request=client.request, deadline_ns=client.deadline_ns, resent=True))
        else:
            self._drop(client, kind, message)

    def _drop(self, client: Client, kind: str, message: str) -> None:
        """Close the connection. A request that was on it fails, and is never sent again."""
        self._pool.close(client)
        if client.request:
            now_ns = time.time_ns()
            stream = client.stream or Stream(client.request.stage, now_ns, CODECS[client.request.route.api])
            stream.abort(kind if client.stream or kind == CLIENT_FAILED else "ConnectFailed", message, now_ns)
            self._end(client, stream)

    def _end(self, client: Client, stream: Stream) -> Reply:
        if client.reading:
            client.set_mark(1)
        request, client.request, client.stream, client.reading = client.request, None, None, None
        client.holds_large_body = False
        assert request
        reply = stream.reply(request.route.keeps_answers or request.has_next_turn)
        reply.resent = client.resent
        self.replies.append(reply)
        self.pacer.end(request, reply, stream.last_read_ns)
        if client.connection:
            self._pool.make_idle(client)
        return reply
