"""Wraps a non-blocking socket, with or without TLS, so that each read carries the kernel's receive timestamp."""

import contextlib
import errno
import fcntl
import os
import socket
import ssl
import struct
import sys
import termios
import time

_SO_TIMESTAMPNS = 35  # Linux only, and missing from the socket module
_TIMESPEC = struct.Struct("ll")
_CONTROL_BYTES = socket.CMSG_SPACE(_TIMESPEC.size)
_READ_BYTES = 65536
# Shared, because allocating a buffer this size for each read costs more than copying out a chunk.
_BUFFER = memoryview(bytearray(_READ_BYTES))
_BUFFERS = (_BUFFER,)


class Connection:
    """A TCP connection. It is `connected` once the server accepts it, and `ready` once it can carry a request."""

    def __init__(self, address: str, port: int) -> None:
        self.socket = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
        self.fd = self.socket.fileno()
        self.connected = False
        self.ready = False
        self.unsent = bytearray()
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "linux":
            with contextlib.suppress(OSError):  # some sandboxes have no stamps
                self.socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        if (code := self.socket.connect_ex((address, port))) not in (0, errno.EINPROGRESS):
            self.socket.close()
            raise OSError(code, os.strerror(code))

    def on_writable(self) -> None:
        """Finish connecting, and write what is still unsent."""
        if not self.connected:
            if code := self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise OSError(code, os.strerror(code))
            self.connected = True
            self._on_connected()
        self._flush()

    def send(self, *pieces: bytes | memoryview) -> int:
        """Start writing the pieces of a request, and return the time just before the write."""
        self.unsent = bytearray().join((self.unsent, *pieces))
        sent_ns = time.time_ns()
        self._flush()
        return sent_ns

    def receive(self) -> tuple[bytes, int]:
        """Return the data, and the time at which its last byte arrived. The time is 0 if the kernel gave none."""
        size, control, _, _ = self.socket.recvmsg_into(_BUFFERS, _CONTROL_BYTES)
        if not size:
            raise ConnectionResetError("the server closed the connection")
        data = _BUFFER[:size].tobytes()
        if not control:
            return data, 0
        seconds, nanoseconds = _TIMESPEC.unpack(control[0][2])
        return data, seconds * 1_000_000_000 + nanoseconds

    def set_low_water_mark(self, size: int) -> None:
        """Make polls ignore the socket until it holds this many bytes or is closed. A read still takes any amount."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)

    def left_request_unread(self) -> bool:
        """Check whether the server closed this connection without reading the request.

        It did so if it never acknowledged the request's bytes, or if it closed first and then answered them with a
        reset.
        """
        return not self.is_acknowledged() or self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.EPIPE

    def is_acknowledged(self) -> bool:
        """Check that all of the request has been written and, where the kernel tells, that the server has it."""
        return not (self.unsent or (sys.platform == "linux" and any(fcntl.ioctl(self.fd, termios.TIOCOUTQ, bytes(4)))))

    def _on_connected(self) -> None:
        self.ready = True

    def _flush(self) -> None:
        if self.unsent:
            try:
                del self.unsent[: self.socket.send(self.unsent)]
            except BlockingIOError:
                return


class TlsConnection(Connection):
    """A connection that does TLS in memory, so that its socket is still read directly, with timestamps."""

    def __init__(self, address: str, port: int, context: ssl.SSLContext, server_name: str) -> None:
        super().__init__(address, port)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_name)

    def send(self, *pieces: bytes | memoryview) -> int:
        self._tls.write(b"".join(pieces))
        return super().send(self._outgoing.read())

    def receive(self) -> tuple[bytes, int]:
        encrypted, stamp_ns = super().receive()
        self._incoming.write(encrypted)
        if not self.ready:
            self._shake_hands()
        data = b""
        with contextlib.suppress(ssl.SSLWantReadError):
            while self.ready and (record := self._tls.read(_READ_BYTES)):
                data += record
        return data, stamp_ns

    def _on_connected(self) -> None:
        self._shake_hands()

    def _shake_hands(self) -> None:
        with contextlib.suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()
            self.ready = True
        super().send(self._outgoing.read())
