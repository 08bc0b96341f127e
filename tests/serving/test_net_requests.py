"""net:request, in a server of lines and in Debian's Redis, PostgreSQL and nginx."""

import struct
import time

import pytest
from serving import exchange, requests_in, unread_bytes

from support import codes, counts, events, launched, slow, wait_until, warning, xprobe

pytestmark = pytest.mark.privileged
NET = ("-e", "net:request")


@pytest.mark.parametrize("family", ["tcp", "unix"])
def test_requests_are_exact(family, line_server, recording, capture, tmp_path):
    server = line_server(path=tmp_path / "socket" if family == "unix" else None)
    other = line_server()
    # Its thread is already blocked in a read when the recording begins.
    old = server.connect()
    exchange(old, b"ping\n")
    tracer = recording(server, *NET)
    for _ in range(137):
        exchange(old, b"ping\n")
    for _ in range(11):
        with server.connect() as new:
            exchange(new, b"ping\n")
    # The server's own request, to another, is none of its requests.
    exchange(old, b"relay %d\n" % other.address[1])
    old.sendall(b"long " + b"x" * 100_000)
    exchange(old, b"x" * 100_000 + b"\n")
    sent_ns = time.monotonic_ns()
    old.sendall(b"parts\n")
    assert server.read() == "holding"
    released_ns = time.monotonic_ns()
    server.release()
    exchange(old, b"")
    answered_ns = time.monotonic_ns()
    result = tracer.stop().result()
    old.close()

    assert counts(result) == {"request": (137 + 11 + 3, 0, 0)}
    last = requests_in(capture, "net")[-1]
    assert sent_ns < last["begin_ns"] < released_ns < last["end_ns"] < answered_ns
    assert last["peer"] is None if family == "unix" else last["peer"].startswith("127.0.0.1:")
    assert not result["warnings"]
    assert xprobe("check", capture).status == 0


def test_a_request_with_no_reply_is_unmatched(line_server, recording):
    server = line_server()
    tracer = recording(server, *NET)
    with server.connect() as connection:
        exchange(connection, b"ping\n")
        connection.sendall(b"hold\n")
        assert server.read() == "holding"
        assert counts(tracer.stop().result()) == {"request": (1, 1, 0)}


def test_the_last_request_of_an_idle_connection_counts(line_server, background):
    server = line_server()
    tracer = background("measure", "--json", "--pid", server.pid, *NET, "--samples", 23)
    with server.connect() as connection:
        for _ in range(23):
            exchange(connection, b"ping\n")
        assert counts(tracer.wait().result()) == {"request": (23, 0, 0)}


def test_requests_that_overlap_are_kept_apart_from_single_ones(line_server, recording, capture):
    server = line_server()
    tracer = recording(server, *NET)
    with server.connect() as connection:
        exchange(connection, b"ping\n" * 3, count=3)
        exchange(connection, b"ping\n")
        # Only the time of arrival shows that these two overlap.
        connection.sendall(b"hold\n")
        assert server.read() == "holding"
        connection.sendall(b"ping\n")
        wait_until(lambda: unread_bytes(server.address[1]))
        server.release()
        exchange(connection, b"", count=2)
    result = tracer.stop().result()
    names = [one["name"] for one in requests_in(capture, "net")]
    assert names == ["overlapping requests", "request", *["overlapping requests"] * 2]
    assert "cannot tell them apart" in warning(result, "REQUESTS_OVERLAP")["message"]
    assert xprobe("measure", capture).stdout.startswith("warning: Requests overlapped")


def test_a_command_with_a_backlog_of_zero(build, capture):
    result = launched(capture, build("echoes.c"), options=NET).result()
    assert counts(result) == {"request": (2 * 419, 0, 0), "overlapping requests": (2, 0, 0)}


def command(*words):
    parts = (b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
    return b"*%d\r\n%b" % (len(words), b"".join(parts))


def test_redis(redis, recording, capture):
    tracer = recording(redis, *NET)
    with redis.connect() as client, redis.connect() as other, redis.connect() as subscriber:
        for size in range(137):
            exchange(client, command(b"SET", b"key", b"\r\n*1\r\n" * size), b"OK")
        exchange(client, command(b"SET", b"a", b"x" * 2000) + command(b"PING"), b"PONG")
        exchange(subscriber, command(b"SUBSCRIBE", b"news"), b":1")
        client.sendall(command(b"DEBUG", b"SLEEP", b"0.3"))
        wait_until(lambda: not unread_bytes(redis.port))
        exchange(other, command(b"PING"), b"PONG")
        exchange(client, b"", b"OK")
        published_ns = time.monotonic_ns()
        exchange(client, command(b"PUBLISH", b"news", b"hello"), b":1")
        exchange(subscriber, b"", b"hello")
        result = tracer.stop().result()
    assert counts(result) == {"request": (137 + 4, 0, 0), "overlapping requests": (1, 0, 0)}
    subscribed, slept, waited, _ = requests_in(capture, "net")[-4:]
    # A message that nobody asked for is no part of a reply.
    assert subscribed["end_ns"] < published_ns
    assert slept["end_ns"] - slept["begin_ns"] >= 0.3e9
    assert waited["begin_ns"] + waited["waited_ns"] > slept["begin_ns"] + 0.3e9


def message(letter, body):
    return letter + struct.pack("!I", 4 + len(body)) + body


def test_postgresql_from_the_pid_of_its_postmaster(postgresql, recording):
    ready = b"Z\0\0\0\5I"
    statement = (
        message(b"P", b"\0SELECT 1\0\0\0") + message(b"B", bytes(8)) + message(b"E", bytes(5))
    )
    tracer = recording(postgresql, *NET)
    with postgresql.connect() as client:
        exchange(client, message(b"", b"\0\3\0\0user\0test\0database\0postgres\0\0"), ready)
        for _ in range(23):
            exchange(client, message(b"Q", b"SELECT 1\0"), ready)
            exchange(client, statement + message(b"S", b""), ready)
        exchange(client, statement * 2 + message(b"S", b""), ready)
        result = tracer.stop().result()
    assert counts(result) == {"request": (1 + 2 * 23, 0, 0), "overlapping requests": (1, 0, 0)}


@pytest.mark.parametrize("options", [slow([]), ["--min-duration", "1ns"]])
def test_nginx_from_the_pid_of_its_master(options, nginx, recording, capture):
    tracer = recording(nginx, *NET, *options)
    request = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
    with nginx.connect() as client:
        for _ in range(137):
            exchange(client, request, b"fine")
        exchange(client, request + request.replace(b"GET", b"PUT"), b"fine", count=2)
        result = tracer.stop().result()
    assert counts(result) == {"request": (137, 0, 0), "overlapping requests": (1, 0, 0)}
    assert nginx.pid not in {event["pid"] for event in events(capture, kind="net")}
    assert "ARRIVAL_UNKNOWN" not in codes(result)
