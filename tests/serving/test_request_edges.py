"""Where net:request draws the edges of a request, when reads and writes do not simply alternate."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import exchange, make_certificate, requests_in, status_from, unread_bytes

from support import codes, counts, slow, wait_until, warning

pytestmark = pytest.mark.privileged
NET = ("-e", "net:request")


def test_what_gets_no_reply_is_no_part_of_the_next_request(line_server, recording, capture):
    server = line_server()
    tracer, sent_ns = recording(server, *NET), []
    # These are a body that was answered unread, and the message that closes a statement in MySQL.
    for first, unanswered in ((b"POST\n", b"silent\n"), (b"ping\n", b"\5\0\0\0\x19\1\0\0\0")):
        with server.connect() as connection:
            exchange(connection, first)
            connection.sendall(unanswered)
            wait_until(lambda: not unread_bytes(server.address[1]))
            sent_ns.append(time.monotonic_ns())
            exchange(connection, b"POST\n")
    with server.connect() as connection:
        exchange(connection, b"duplicate\n")
    result = tracer.stop().result()
    assert counts(result) == {"request": (5, 0, 0)}
    begins = [request["begin_ns"] for request in requests_in(capture, "net")]
    assert (begins[1] > sent_ns[0], begins[3] > sent_ns[1], codes(result)) == (True, True, set())


def test_a_long_silence_does_not_end_a_reply_in_http(line_server, recording, capture):
    server = line_server()
    tracer = recording(server, *NET)
    with server.connect() as connection:
        exchange(connection, b"GET\n")
    assert not tracer.stop().result()["warnings"]
    (request,) = requests_in(capture, "net")
    assert request["end_ns"] - request["begin_ns"] >= 1.2e9


def test_pauses_that_could_mean_either_are_told(line_server, recording):
    server = line_server()
    tracer = recording(server, *NET)
    with server.connect() as resumed, server.connect() as paused:
        paused.sendall(b"silent\n")
        exchange(resumed, b"resume\n")
        exchange(paused, b"ping\n")
    assert "2 requests may be" in warning(tracer.stop().result(), "REQUESTS_UNCLEAR")["message"]


def test_tls_neither_cuts_a_reply_nor_extends_it(line_server, recording, capture, tmp_path):
    server = line_server(certificate=make_certificate(tmp_path))
    tracer = recording(server, *NET)
    with server.connect() as connection:
        exchange(connection, b"resume\n")
        answered_ns = time.monotonic_ns()
        # The server answers this with TLS's goodbye.
        socket.socket.shutdown(connection, socket.SHUT_WR)
        assert socket.socket.recv(connection, 100)
    tracer.stop().result()
    (request,) = requests_in(capture, "net")
    assert request["begin_ns"] + 1.2e9 <= request["end_ns"] < answered_ns


@pytest.mark.slow
def test_what_follows_an_upgrade_is_no_reply(line_server, recording, capture):
    server = line_server()
    tracer = recording(server, *NET)
    with server.connect() as connection:
        exchange(connection, b"upgrade\n", b"Protocols")
        assert server.read() == "holding"
        released_ns = time.monotonic_ns()
        server.release()
        exchange(connection, b"")
        exchange(connection, b"ping\n")
    tracer.stop().result()
    upgrade, message = requests_in(capture, "net")
    assert (upgrade["end_ns"] < released_ns, message["name"]) == (True, "overlapping requests")


@pytest.mark.parametrize("line", [b"hold\n", slow(b"stream\n")])
def test_a_request_that_is_cut_off_is_unmatched(line, line_server, recording):
    """The first loses its server, and the second is still being answered when recording stops."""
    server = line_server()
    tracer = recording(server, *NET)
    with server.connect() as connection:
        exchange(connection, b"ping\n")
        connection.sendall(line)
        assert server.read() == "holding"
        if line == b"hold\n":
            server.process.kill()
        outcome = tracer.wait() if line == b"hold\n" else tracer.stop()
    assert counts(outcome.result()) == {"request": (1, 1, 0)}


def test_a_request_inherits_the_wait_of_its_handshake(web_server, recording, capture, tmp_path):
    server = web_server("gunicorn:sync", certificate=make_certificate(tmp_path))
    tracer = recording(server, *NET, "-e", "http:request")
    holder = server.ask("/hold")
    assert server.read() == "holding"
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(server.fetch, "/waiter")
        wait_until(lambda: unread_bytes(server.address[1]) > 100)
        queued_ns = time.monotonic_ns()
        # The wait must be the greater part of the handshake.
        time.sleep(1)
        server.release()
        assert (status_from(holder), waiter.result()) == (200, 200)
    server.fetch("/last")
    tracer.stop().result()
    for kind in ("http", "net"):
        assert requests_in(capture, kind)[1]["begin_ns"] < queued_ns
