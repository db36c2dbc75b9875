"""Keeps the timing loop's connections: which are opening or idle, and which events each is polled for."""

import select
import ssl

from inferbench_loadgen.timing.client_state import Client
from inferbench_loadgen.timing.connection import Connection, TlsConnection
from inferbench_loadgen.timing.poller import Poller
from inferbench_loadgen.timing.worker_messages import WorkerConfig


class ConnectionPool:
    """The classes of a mix share the connections, and each address has its own."""

    def __init__(self, config: WorkerConfig) -> None:
        self.by_fd: dict[int, Client] = {}
        self.poller = Poller()
        self.urgent_poller = Poller()  # also watches the connections that are read first
        self._addresses = config.addresses
        has_tls = any(address.tls_name for address in config.addresses)
        self._tls = ssl.create_default_context(cafile=config.ca_file) if has_tls else None
        # Each address has a stack of idle connections, so that those that are not needed stay unused.
        self._idle: list[dict[Client, None]] = [{} for _ in config.addresses]
        self._opening: list[set[Client]] = [set() for _ in config.addresses]

    @property
    def is_opening_spares(self) -> bool:
        return any(self._opening)

    def connect(self, client: Client) -> None:
        """Begin to open a connection for the client, or raise OSError."""
        address = self._addresses[client.address]
        connection: Connection
        if self._tls and address.tls_name:
            connection = TlsConnection(address.host, address.port, self._tls, address.tls_name)
        else:
            connection = Connection(address.host, address.port)
        try:
            self.poller.register(connection.fd, select.POLLIN | select.POLLOUT)
        except OSError:
            connection.socket.close()
            raise
        client.connection, client.watches_writes = connection, True
        self.by_fd[connection.fd] = client

    def open_spares(self, address: int, wanted: int, most_new: int | None = None) -> None:
        """Open connections until `wanted` are idle or opening. If one fails, a request will meet and report that."""
        missing = wanted - len(self._idle[address]) - len(self._opening[address])
        for _ in range(missing if most_new is None else min(missing, most_new)):
            client = Client(address)
            try:
                self.connect(client)
            except OSError:
                continue
            self._opening[address].add(client)

    def is_opening_spare(self, client: Client) -> bool:
        return client in self._opening[client.address]

    def take_idle(self, address: int) -> Client | None:
        idle = self._idle[address]
        return idle.popitem()[0] if idle else None

    def make_idle(self, client: Client) -> None:
        self._opening[client.address].discard(client)
        self._idle[client.address][client] = None

    def free_connection(self, client: Client) -> None:
        """Make the client's connection idle, while the client keeps its request."""
        self.set_urgency(client, False)
        successor = client.hand_over_connection()
        assert successor.connection
        self.by_fd[successor.connection.fd] = successor
        self.make_idle(successor)

    def watch_writes_if_needed(self, client: Client, connection: Connection) -> None:
        wants_writes = bool(connection.unsent) or not connection.connected
        if wants_writes != client.watches_writes:
            client.watches_writes = wants_writes
            self.poller.modify(connection.fd, select.POLLIN | (select.POLLOUT if wants_writes else 0))

    def set_urgency(self, client: Client, is_urgent: bool) -> None:
        if client.connection and is_urgent != client.is_urgent:
            client.is_urgent = is_urgent
            if is_urgent:
                self.urgent_poller.register(client.connection.fd, select.POLLIN)
            else:
                self.urgent_poller.unregister(client.connection.fd)

    def close(self, client: Client) -> None:
        self._idle[client.address].pop(client, None)
        self._opening[client.address].discard(client)
        if connection := client.connection:
            self.set_urgency(client, False)
            self.poller.unregister(connection.fd)
            del self.by_fd[connection.fd]
            connection.socket.close()
            client.connection = None
