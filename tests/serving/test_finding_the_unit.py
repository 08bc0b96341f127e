"""`explain` with no selector: what it chooses, when it stops, and what it then says."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import status_from

from xprobe.recording import enough

import real_servers
from support import TARGETS, codes, records, slow, xprobe

pytestmark = pytest.mark.privileged
S = 10**9


def groups_of(result):
    (measurement,) = result["measurements"]
    return [
        (group["chain"][0]["part"], group["text"]) for group in measurement["verdict"]["groups"]
    ]


@pytest.mark.parametrize(
    ("name", "part"), [("gunicorn:sync", "queued"), ("uvicorn:httptools:uvloop", "loop_blocked")]
)
def test_a_web_server_with_the_wait_before_its_handler(name, part, web_server, background, capture):
    server = web_server(name)
    options = ["--json", "--pid", server.pid, "-o", capture, "--samples", 3 * 22]
    tracer = background("explain", *options)
    for _ in range(3):
        server.fetch_many("/item", 20)
        culprit = server.ask("/reload")
        assert server.read() == "reloading"
        victim = server.ask("/victim")
        assert (status_from(culprit), status_from(victim)) == (200, 200)
    result = tracer.wait().result()
    assert result["unit"]["selector"] == "http:request"
    (measurement,) = result["measurements"]
    assert (measurement["kind"], measurement["count"]) == ("http", 3 * 22)
    reloads = {first for first, text in groups_of(result) if "reload_settings" in text}
    assert reloads >= {"sleep", part}
    for instance in measurement["slowest"]:
        assert sum(instance["breakdown_ns"].values()) == instance["latency_ns"]
    assert not codes(result) & {"PROBE_NEVER_FIRED", "SHARED_THREAD"}
    # The capture gives the same choice again, and ends with the verdict.
    text = xprobe("explain", capture).stdout
    assert "-e http:request" in " ".join(text.split("\nname")[0].split())
    assert "reload_settings" in text.partition("Verdict:")[2]


def test_a_slow_command_in_redis(redis, background):
    with redis.connect() as client, redis.connect() as other:
        client.sendall(b"DEBUG POPULATE 400000\r\n")
        assert client.recv(100) == b"+OK\r\n"
        tracer = background("explain", "--json", "--pid", redis.pid)
        for _ in range(3):
            for _ in range(50):
                other.sendall(b"PING\r\n")
                assert other.recv(100) == b"+PONG\r\n"
            client.sendall(b"KEYS *none*\r\n")
            assert client.recv(100) == b"*0\r\n"
        result = tracer.stop().result()
    assert result["unit"]["selector"] == "net:request"
    assert result["measurements"][0]["count"] == 3 * 51
    assert any("keysCommand" in text for _, text in groups_of(result))


@pytest.mark.slow
def test_a_proxy_waits_for_its_upstream_and_not_for_its_other_clients(
    web_server, background, lacking, tmp_path
):
    upstream = web_server("aiohttp")
    location = f"location /reload {{ proxy_pass http://127.0.0.1:{upstream.address[1]}; }}"

    def fetch(path):
        with nginx.connect() as connection:
            connection.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
            return status_from(connection)

    with real_servers.nginx(lacking, tmp_path, location) as nginx, ThreadPoolExecutor() as pool:
        tracer = background("explain", "--json", "--pid", nginx.pid)
        for _ in range(5):
            proxied = pool.submit(fetch, "/reload")
            assert upstream.read() == "reloading"
            assert [fetch("/") for _ in range(20)] + [proxied.result()] == [200] * 21
        result = tracer.stop().result()
    assert f"add --pid {upstream.pid}" in groups_of(result)[0][1]


@pytest.mark.parametrize("options", [["--duration", "1s"], slow([])], ids=["bounded", "by itself"])
def test_with_no_unit_each_thread_is_explained(options, start, capture):
    target = start(sys.executable, TARGETS / "batch_job.py")
    result = xprobe("explain", "--json", "--pid", target.pid, "-o", capture, *options).result()
    assert (result["unit"]["selector"], result["measurements"]) == (None, [])
    header, *_, footer = records(capture)
    assert footer["stop_reason"] == ("duration" if options else "enough")
    threads = {thread["name"]: thread for thread in result["thread_times"]}
    for thread in threads.values():
        assert sum(thread["breakdown_ns"].values()) == footer["end_ns"] - header["start_ns"]
    assert any("in crunch" in part["text"] for part in threads["cruncher"]["parts"])
    assert any("asleep in poll_slowly" in part["text"] for part in threads["poller"]["parts"])
    (sleeper,) = (thread for thread in result["threads"] if thread["name"] == "sleeper")
    assert "wait_for_ever" in sleeper["stack"]
    assert "asleep in poll_slowly" in xprobe("explain", capture).stdout


def test_a_filter_that_nothing_passes_is_not_taken_for_having_no_unit(line_server):
    options = ["--json", "--pid", line_server().pid, "--min-duration", "1h", "--duration", "200ms"]
    assert xprobe("explain", *options).json["error"]["code"] == "NO_MATCHED_SAMPLES"


def test_it_does_not_deny_a_unit_that_it_could_not_look_for(line_server, web_server):
    options, no_ebpf = ["--json", "--duration", "200ms"], {"XPROBE_BCC_PATH": "/nonexistent"}
    outcome = xprobe("explain", "--pid", line_server().pid, *options, env=no_ebpf)
    assert "bcc" in outcome.error("COLLECTOR_UNAVAILABLE", 1)["message"]
    outcome = xprobe("explain", "--pid", web_server("aiohttp").pid, *options, env=no_ebpf)
    assert "LEFT_OUT" in codes(outcome.result())


def test_a_command_that_has_no_unit():
    result = xprobe("explain", "--json", "--", "sleep", "0.3").result()
    (thread,) = result["thread_times"]
    assert thread["breakdown_ns"]["sleep"] + thread["breakdown_ns"]["run_queue"] >= 0.3e9
    assert "PROBE_NEVER_FIRED" not in codes(result)


@pytest.mark.parametrize(
    ("may_have_unit", "arming_s", "first_s", "instances_a_second", "events_a_second", "stops_at_s"),
    [
        (True, 3, 0, 100, 1_000, 11),
        (True, 3, 4, 100, 1_000, 15),
        (True, 3, 0, 1, 0, 20),
        (True, 3, 0, 0, 0, 20),
        (False, 3, 0, 0, 0, 5),
        (True, 10, 0, 100, 0, 6),
        (True, 3, 0, 50_000, 300_000, 5),
        (True, 3, 0, 10**6, 10**7, 3),
    ],
)
def test_when_it_has_enough(
    may_have_unit, arming_s, first_s, instances_a_second, events_a_second, stops_at_s, monkeypatch
):
    now_s = -arming_s
    monkeypatch.setattr(time, "monotonic_ns", lambda: now_s * S)
    rule = enough.Enough(may_have_unit)
    now_s = 0
    while not rule.is_reached(
        now_s * S, now_s * events_a_second, max(now_s - first_s, 0) * instances_a_second
    ):
        now_s += 1
    assert now_s == stops_at_s
