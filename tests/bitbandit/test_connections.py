"""How the blocking client's own connections behave, against scripted servers."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bitbandit import Client, Invalid, Refusal, Unavailable
from bitbandit.processes import free_ports, local_url
from tests.rig import eventually


@contextmanager
def serving(answer):
    """Yields the URL, and each request's port and path. `answer` writes the reply."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append((self.client_address[1], self.path))
            answer(self)

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield local_url(server.server_port), seen
        finally:
            server.shutdown()


def replying(body, status=200):
    def answer(handler):
        head = b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
        handler.wfile.write(head + body)

    return answer


def test_calls_share_a_connection_and_keep_the_addresss_path():
    with serving(replying(b"[]")) as (url, seen), Client(f"{url}/under/", None) as client:
        assert client.bandits() == []
        client.run(client.calls("a b").get("/plan", agents=None, stay=0.5, whole=True))
    assert [path for _, path in seen] == [
        "/under/v1/bandits",
        "/under/v1/bandits/a%20b/plan?stay=0.5&whole=true",
    ]
    assert seen[0][0] == seen[1][0]


def test_a_connection_that_the_server_closed_is_not_used_again():
    closed = []

    def answer(handler):
        replying(b"[]")(handler)
        handler.connection.shutdown(socket.SHUT_RDWR)
        closed.append(handler)

    with serving(answer) as (url, seen), Client(url, None, patience_seconds=0) as client:
        for calls in (1, 2):
            assert client.bandits() == []
            eventually(lambda calls=calls: len(closed) == calls)
    assert len({port for port, _ in seen}) == 2


def test_a_chunked_reply_and_one_that_runs_to_the_close_are_read_whole():
    replies = [
        b"HTTP/1.1 200 -\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n[1\r\n3\r\n,2]\r\n0\r\n\r\n",
        b"HTTP/1.0 200 -\r\n\r\n[3]",
    ]

    def answer(handler):
        handler.wfile.write(replies.pop(0))
        handler.close_connection = not replies

    with serving(answer) as (url, _), Client(url, None, patience_seconds=0) as client:
        assert (client.bandits(), client.bandits()) == ([1, 2], [3])


def test_a_refusal_that_comes_before_a_large_body_is_sent_gives_its_cause():
    def answer(handler):
        replying(b'{"code": "too-large", "detail": "too many bytes"}', 413)(handler)
        handler.close_connection = True

    with serving(answer) as (url, _), pytest.raises(Refusal, match="too many bytes"):
        client = Client(url, None, patience_seconds=0)
        client.run(client.decision_maker.send("POST", "/", bytes(2**25)))


def test_a_call_that_may_have_arrived_is_repeated_only_if_that_is_safe():
    def answer(handler):
        handler.close_connection = True

    with serving(answer) as (url, seen), Client(url, None, patience_seconds=0.2) as client:
        with pytest.raises(Unavailable, match="closed before the answer"):
            client.create("x", actions=[0, 1], bits_per_agent=1)
        assert len(seen) == 1
        with pytest.raises(Unavailable):
            client.bandits()
        assert len(seen) > 2


def test_a_silent_server_and_a_closed_port_are_unavailable():
    with serving(lambda _: time.sleep(1)) as (url, _):
        client = Client(url, None, timeout_seconds=0.05, patience_seconds=0)
        with pytest.raises(Unavailable, match="timed out"):
            client.bandits()
    with pytest.raises(Unavailable, match="refused"):
        Client(local_url(*free_ports(1)), None, patience_seconds=0).bandits()


def test_threads_that_share_a_client_each_get_their_own_reply():
    def answer(handler):
        replying(b'"%s"' % handler.path.encode())(handler)

    paths = [f"/{number}" for number in range(200)]
    with serving(answer) as (url, _), Client(url, None) as client, ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda path: client.run(client.decision_maker.json("GET", path)), paths)
        assert list(replies) == paths


def test_a_long_header_is_read():
    def answer(handler):
        handler.wfile.write(b"HTTP/1.1 204 -\r\nLong: %s\r\n\r\n" % (b"x" * 400_000))

    with serving(answer) as (url, _), Client(url, None, patience_seconds=0) as client:
        assert len(client.run(client.decision_maker.send("GET", "/")).headers[b"long"]) == 400_000


def test_what_is_not_a_rounds_number_is_refused_as_such(rig):
    with Client(rig.decision_maker_process.url, rig.controller_process.url) as client:
        bandit = client.create("mistyped", actions=[0, 1], bits_per_agent=1)
        for wrong in (bandit.decide([0]), "é ?", [1]):
            with pytest.raises(Invalid, match="number: "):
                bandit.reward(wrong, [1])
