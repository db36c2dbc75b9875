"""The timing loop against the real kernel, with its streams left to gather. The test takes turns as the server."""

import contextlib
import socket
import ssl
import struct
import sys
import time
from collections import deque

import pytest
import trustme

from inferbench_loadgen.timing import clients, gathering
from inferbench_loadgen.timing.pacing import create_pacer
from inferbench_loadgen.timing.worker_messages import Address, Conversation, Route, Turn, WorkerConfig
from support.streams import HEAD, LAST_CHUNK, chunk, delta, event, usage

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives timestamps")

TOKENS = 100
WORD = chunk(delta(content=" the"))
HOUR_NS = 3600 * 10**9


class Supply(deque):
    exhausted = property(lambda self: not self)
    pop = deque.popleft

    def peek(self):
        return self[0] if self else None


class Scene:
    """One client that is to send two requests, and the server's end of its connection."""

    def __init__(self, listener, tls, ca_file):
        address = Address(*listener.getsockname(), "localhost" if tls else None)
        routes = [Route(heads=[b"POST / HTTP/1.1\r\nContent-Length: "], timeout_ns=HOUR_NS)]
        config = WorkerConfig(addresses=[address], ca_file=ca_file, routes=routes, first_due_ns=[0], max_error_rate=1)
        supply = Supply(Conversation(number, 0, [Turn(b"{", b"}", forced_tokens=TOKENS)]) for number in range(2))
        self.loop = clients.Clients(config, create_pacer(config, time.time_ns(), Supply(), supply))
        self.loop._gatherer._weights, self.loop._gatherer._draw = [gathering.MAX_WEIGHT], lambda: 0.5
        self.loop.step()
        (self.client,) = self.loop._pool.by_fd.values()
        self.server, _ = listener.accept()
        self.server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.setblocking(False)
        if tls:
            self.server = tls.wrap_socket(self.server, server_side=True, do_handshake_on_connect=False)

    def step_until(self, condition):
        for _ in range(20_000):
            with contextlib.suppress(BlockingIOError, ssl.SSLWantReadError):
                if condition():
                    return
            self.loop.step()
        raise AssertionError("the timing loop did not get there")

    def send(self, data):
        """Return the span of time in which the data arrived."""
        before_ns = time.time_ns()
        self.server.sendall(data)
        return range(before_ns, time.time_ns())

    def send_word(self):
        """Send a token, and wait for its read if it is to be read by itself."""
        time.sleep(0.002)
        stream, is_gathered = self.client.stream, self.client.reading.mark_bytes > 1
        before = len(stream.chunk_ns)
        self.send(WORD)
        self.loop.step()
        self.step_until(lambda: is_gathered or len(stream.chunk_ns) > before)

    def begin_reply(self, words):
        self.step_until(lambda: self.server.recv(4096))
        self.send(HEAD)
        self.send_word()
        time.sleep(0.05)  # as a slow pace leaves few chunks to the tail
        for _ in range(words - 1):
            self.send_word()

    def wait_for_reply(self):
        self.step_until(lambda: self.loop.replies)
        return self.loop.replies.pop()


@pytest.fixture(params=["plain", "tls"])
def scene(request, tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "SWEEP_NS", HOUR_NS // 4)
    tls, ca_file = None, None
    if request.param == "tls":
        authority, tls, ca_file = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), str(tmp_path / "ca.pem")
        authority.issue_cert("localhost").configure_cert(tls)
        authority.cert_pem.write_to_path(ca_file)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        scene = Scene(listener, tls, ca_file)
        with scene.server:
            yield scene
        for client in list(scene.loop._pool.by_fd.values()):
            client.connection.socket.close()


def test_a_reply_gathers_until_near_its_end_and_the_connection_is_used_again(scene):
    for _ in range(2):
        scene.begin_reply(words=10)
        assert len(scene.client.stream.chunk_ns) == 2
        for _ in range(TOKENS - 11):
            scene.send_word()
        assert len(scene.client.stream.chunk_ns) == TOKENS - 1
        scene.send(chunk(delta("length", content=" the")))
        scene.step_until(lambda: scene.client.stream.is_ending)
        trailer = scene.send(chunk(usage(TOKENS)) + LAST_CHUNK)
        reply = scene.wait_for_reply()
        assert (reply.error, reply.chunks, reply.output_tokens, reply.resent) == (None, TOKENS, TOKENS, False)
        assert reply.end_ns < trailer.start


@pytest.mark.parametrize("is_reset", [False, True], ids=["closed", "reset"])
def test_a_connection_that_is_lost_below_the_mark_is_seen_without_a_sweep(scene, is_reset):
    scene.begin_reply(words=5)
    stream = scene.client.stream
    scene.server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))
    scene.server.close()
    assert (scene.wait_for_reply().error, len(stream.chunk_ns)) == ("Disconnected", 5)


@pytest.mark.parametrize(
    ("ending", "error"), [(event(error="it broke"), "StreamError"), (delta("stop") + usage(5), None)]
)
def test_a_sweep_finds_a_reply_that_ended_below_the_mark_and_the_next_is_not_gathered(scene, ending, error):
    scene.begin_reply(words=5)
    ended = scene.send(chunk(ending) + LAST_CHUNK)
    scene.loop.step()
    assert not scene.loop.replies
    scene.loop._sweep_ns = 0
    reply = scene.wait_for_reply()
    assert reply.error == error
    assert reply.end_ns >= ended.start
    scene.begin_reply(words=5)
    assert len(scene.client.stream.chunk_ns) == 5


def test_a_request_that_is_due_does_not_wait_for_the_housekeeping_to_end(scene, monkeypatch):
    monkeypatch.setattr(clients, "CHECKS_PER_SEND", 1)
    scene.begin_reply(words=1)
    scene.send(chunk(delta("stop")) + LAST_CHUNK)
    scene.wait_for_reply()
    assert not scene.client.request
    scene.loop.do_housekeeping(time.time_ns())
    assert scene.client.request


def end_in_a_burst(scene, monkeypatch, ending):
    """End a gathered reply in a burst, and wait for the next request. Return the span in which the end arrived."""
    scene.begin_reply(words=5)
    monkeypatch.setattr(clients.Clients, "is_in_burst", True)
    monkeypatch.setattr(clients, "MAX_UNDECODED_NS", HOUR_NS)
    ended = scene.send(ending + LAST_CHUNK)
    scene.loop._sweep_ns = 0
    scene.step_until(lambda: scene.server.recv(4096))
    assert (scene.loop.replies, scene.loop.undecoded) == ([], 1)
    return ended


@pytest.mark.parametrize(
    ("ending", "error", "chunks"),
    [
        (chunk(delta("stop")) + chunk(usage(5)), None, 5),
        (chunk(event(error="it broke")), "StreamError", 0),
        (b"ff\r\n: cut short\n\n\r\n", "Malformed", 0),
    ],
    ids=["a success", "a failure", "a chunk that is too short"],
)
def test_in_a_burst_the_next_request_leaves_before_the_last_read_is_decoded(scene, monkeypatch, ending, error, chunks):
    ended = end_in_a_burst(scene, monkeypatch, ending)
    monkeypatch.setattr(clients.Clients, "is_in_burst", False)
    first = scene.wait_for_reply()
    scene.send(HEAD + WORD + chunk(delta("stop")) + LAST_CHUNK)  # this is less than the first reply's mark
    second = scene.wait_for_reply()
    assert (first.conversation, first.error, first.chunks) == (0, error, chunks)
    assert error or ended.start <= first.end_ns < second.sent_ns
    assert (second.conversation, second.error, second.chunks, second.resent) == (1, None, 1, False)
    assert scene.loop.pacer.is_over(time.time_ns())


def test_a_burst_that_never_ends_does_not_hold_a_reply_back_for_ever(scene, monkeypatch):
    end_in_a_burst(scene, monkeypatch, chunk(delta("stop")))
    monkeypatch.setattr(clients, "MAX_UNDECODED_NS", 0)
    assert (scene.wait_for_reply().chunks, scene.loop.undecoded) == (5, 0)
