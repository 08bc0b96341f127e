"""http:request, in each of the servers that it follows."""

import os
import signal
import socket
import sysconfig
import time
from contextlib import suppress
from http.client import IncompleteRead

import pytest
from serving import make_certificate, requests_in, status_from, web_command

from support import Tracer, by_name, codes, counts, slow, warning, xprobe

pytestmark = pytest.mark.privileged
SERVERS = [
    "gunicorn:sync",
    slow("gunicorn:gthread"),
    slow("gunicorn:gevent"),
    "gunicorn:asgi",
    slow("gunicorn:uvicorn.workers.UvicornWorker"),
    slow("uvicorn:h11:asyncio"),
    "uvicorn:httptools:uvloop",
    "aiohttp",
]


def ask_while_held(server):
    """Sends a request while another blocks the server. Returns a time at which it was waiting."""
    holder = server.ask("/hold")
    assert server.read() == "holding"
    sent_ns, waiter = time.monotonic_ns(), server.ask("/waiter")
    # Without eBPF, only a wait of some ticks shows.
    time.sleep(0.05)
    released_ns = time.monotonic_ns()
    server.release()
    assert (status_from(holder), status_from(waiter)) == (200, 200)
    return sent_ns, released_ns


def settle(server):
    """Returns once the server has ended every earlier request, which may be after it replied."""
    server.fetch("/last")


def of_path(requests, path):
    (request,) = (one for one in requests if one["path"] == path)
    return request


def exercise(server, name, recording, capture):
    tracer = recording(server, "-e", "http:request")
    server.fetch_many("/item?token=secret", 137)
    statuses = [server.fetch(path) for path in ("/missing", "/fail", "/caf%C3%A9%20au%3Flait?x")]
    assert statuses == [404, 500, 200]
    assert server.fetch("/submit;session=secret", "POST") == 200
    sent_ns, released_ns = ask_while_held(server)
    if name != "aiohttp":
        server.fetch("/afterwards")
        afterwards_ns = int(server.read())
    settle(server)
    result = tracer.stop().result()

    assert "secret" not in capture.read_text()
    requests = [one for one in requests_in(capture, "http") if one["path"] != "/last"]
    assert [(one["method"], one["path"], one["status"]) for one in requests][:143] == [
        *[("GET", "/item", 200)] * 137,
        ("GET", "/missing", 404),
        ("GET", "/fail", 500),
        ("GET", "/café au?lait", 200),
        ("POST", "/submit", 200),
        ("GET", "/hold", 200),
        ("GET", "/waiter", 200),
    ]
    assert len(requests) == 143 + (name != "aiohttp")
    waiter = of_path(requests, "/waiter")
    assert sent_ns < waiter["begin_ns"] < released_ns
    assert waiter["begin_ns"] + waiter["waited_ns"] > released_ns
    if name != "aiohttp":
        assert of_path(requests, "/afterwards")["end_ns"] < afterwards_ns
    assert not codes(result) & {"ARRIVAL_UNKNOWN", "PYTHON_SLOWED"}
    assert by_name(result)["request"]["slowest"][0]["values"].keys() == {"method", "path", "status"}
    assert xprobe("check", capture).status == 0
    assert server.fetch("/") == 200


@pytest.mark.parametrize("name", SERVERS)
def test_requests_are_exact(name, web_server, recording, capture):
    exercise(web_server(name), name, recording, capture)


@pytest.mark.parametrize(
    "name", [slow("gunicorn:sync"), slow("gunicorn:asgi"), "uvicorn:h11:asyncio", slow("aiohttp")]
)
def test_no_credential_is_recorded(name, web_server, recording, capture):
    server = web_server(name)
    tracer = recording(server, "-e", "http:request")
    for target in ("http://user:secret@localhost/item?secret", "/item#secret"):
        server.fetch(target)
    server.ask("user:secret@localhost:443", "CONNECT").close()
    with server.connect() as connection:
        upgrade = "Connection: Upgrade\r\nUpgrade: h2c"
        connection.sendall(f"GET /item HTTP/1.1\r\nHost: localhost\r\n{upgrade}\r\n\r\n".encode())
        assert status_from(connection) == 200
    settle(server)
    tracer.stop().result()
    assert "secret" not in capture.read_text()
    assert [one.get("path") for one in requests_in(capture, "http")].count("/item") == 3


@pytest.mark.parametrize(
    "name", [slow("gunicorn:sync"), "uvicorn:h11:asyncio", slow("gunicorn:asgi")]
)
def test_on_a_newer_python(name, web_server, recording, capture, find_python):
    """These servers are pure Python, so any release can import them from this environment."""
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    exercise(web_server(name, find_python("3.13"), env=environment), name, recording, capture)


@pytest.mark.parametrize("name", [slow("gunicorn:sync"), slow("uvicorn:httptools:uvloop")])
def test_on_a_unix_socket(name, web_server, recording, capture, tmp_path):
    exercise(web_server(name, path=tmp_path / "socket"), name, recording, capture)


@pytest.mark.parametrize(
    "name", [slow("gunicorn:sync"), "uvicorn:httptools:uvloop", slow("aiohttp")]
)
def test_under_tls(name, web_server, recording, capture, tmp_path):
    server = web_server(name, certificate=make_certificate(tmp_path))
    tracer = recording(server, "-e", "http:request", "-e", "net:request")
    for _ in range(7):
        server.fetch_many("/item", 3)
    settle(server)
    result = tracer.stop().result()
    assert [one["path"] for one in requests_in(capture, "http")][:22] in (
        ["/item"] * 21,
        ["/item"] * 21 + ["/last"],
    )
    # A handshake is no request.
    assert [one["name"] for one in requests_in(capture, "net")] == ["request"] * 22
    assert "ARRIVAL_UNKNOWN" not in codes(result)


@pytest.mark.parametrize("name", ["uvicorn:h11:asyncio", slow("gunicorn:asgi")])
def test_a_broken_response_ends_and_pipelined_requests_are_apart(
    name, web_server, recording, capture
):
    server = web_server(name)
    tracer = recording(server, "-e", "http:request")
    with suppress(IncompleteRead):
        server.fetch("/abort")
    with server.connect() as connection:
        connection.sendall(b"GET /piped HTTP/1.1\r\nHost: localhost\r\n\r\n" * 5)
        replies = b""
        while replies.count(b"\r\n\r\nok") < 5:
            replies += connection.recv(4096)
    settle(server)
    tracer.stop().result()
    requests = requests_in(capture, "http")
    assert [one["path"] for one in requests][:6] == ["/abort", *["/piped"] * 5]


def test_without_ebpf_the_wait_is_never_too_long(web_server, recording, capture):
    server = web_server("gunicorn:sync")
    tracer = recording(server, "-e", "http:request", env={"XPROBE_BCC_PATH": "/nonexistent"})
    sent_ns, released_ns = ask_while_held(server)
    settle(server)
    result = tracer.stop().result()
    assert sent_ns < of_path(requests_in(capture, "http"), "/waiter")["begin_ns"] < released_ns
    assert "takes eBPF" in warning(result, "ARRIVAL_UNKNOWN")["message"]


def test_values_split_filter_and_aggregate(web_server, background):
    server = web_server("uvicorn:h11:asyncio")
    options = ["--aggregate", "--by", "path", "--where", "status < 400", "--samples", 29]
    tracer = background("measure", "--json", "--pid", server.pid, "-e", "http:request", *options)
    for path, count in (("/a", 11), ("/missing", 5), ("/b", 18)):
        server.fetch_many(path, count)
    rows = tracer.wait().result()["measurements"]
    assert {row["values"]["path"]: row["count"] for row in rows} == {"/a": 11, "/b": 18}


def test_the_minimum_duration_includes_the_wait(web_server, recording, capture):
    server = web_server("aiohttp")
    tracer = recording(server, "-e", "http:request", "--min-duration", "45ms")
    server.fetch_many("/item", 50)
    ask_while_held(server)
    settle(server)
    tracer.stop().result()
    requests = requests_in(capture, "http")
    assert {"/hold", "/waiter"} <= {one["path"] for one in requests}
    assert all(one["end_ns"] - one["begin_ns"] >= 45e6 for one in requests)


@pytest.mark.parametrize("name", ["gunicorn:sync", slow("uvicorn:h11:asyncio"), slow("aiohttp")])
def test_a_launched_server_is_followed_from_its_first_request(name, reaped):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [*web_command(name), listener.fileno()]
        options = ["--json", "-e", "http:request", "--samples", 23]
        tracer = Tracer("measure", *options, "--", *command, pass_fds=[listener.fileno()])
        reaped.append(tracer.process)
        for _ in range(23):
            connection = socket.create_connection(listener.getsockname())
            connection.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert status_from(connection) == 200
    tracer.await_stderr(b"Waiting for the command")
    assert counts(tracer.stop(signal.SIGTERM).json) == {"request": (23, 0, 0)}


def test_a_server_goes_on_after_xprobe_is_killed(web_server, recording, capture):
    server = web_server("uvicorn:h11:asyncio")
    tracer = recording(server, "-e", "http:request")
    holder = server.ask("/hold")
    assert server.read() == "holding"
    tracer.process.kill()
    tracer.process.wait()
    server.release()
    assert status_from(holder) == 200
    server.fetch_many("/item", 20)
    exercise(server, "uvicorn", recording, capture)
