"""A FastAPI server under uvicorn: latency by path, and each request's wait in a batching queue."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from statistics import median

import pytest

from support import PIPE, TARGETS, Target, Tracer, measure, selecting

PATHS = {"/classify": 61, "/health": 37, "/absent": 5}
APP = "python:fastapi.applications:FastAPI.__call__"
QUEUE = "--from", "python:__main__:submit:entry", "--to", "python:__main__:run_batch:entry"


def fetch(port, path, number):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", f"{path}?text=request-{number}")
    connection.getresponse().read()
    connection.close()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Records the server under load. Returns the capture, and the server's own timing."""
    capture = tmp_path_factory.mktemp("served") / "capture.jsonl"
    options = selecting(APP)
    options += [*QUEUE, "--key", "text", "--to-key", "texts", "--value", 'path=scope["path"]']
    options += ["--value", "future=future", "--value", "futures=futures"]
    command = sys.executable, TARGETS / "python_batching.py"
    tracer = Tracer("trace", "-o", capture, *options, "--", *command, stdin=PIPE)
    try:
        server = Target.of(tracer.process)
        assert server.read() == "ready"
        port = int(server.step())
        requests = [(port, path, number) for path in PATHS for number in range(PATHS[path])]
        with ThreadPoolExecutor(10) as pool:
            list(pool.map(fetch, *zip(*requests, strict=True)))
    finally:
        outcome = tracer.wait()
    assert outcome.status == 0, outcome.stderr
    return capture, json.loads(outcome.stdout)


def test_requests_split_by_path(served):
    rows = measure(served[0], "-e", APP, "--by", "path")["measurements"]
    assert {row["values"]["path"]: row["count"] for row in rows} == PATHS


@pytest.mark.parametrize("keys", [("text", "texts"), ("future", "futures")], ids="-".join)
def test_the_queue_wait_agrees_with_the_servers_own_timing(served, keys):
    capture, own = served
    (row,) = measure(capture, *QUEUE, "--key", keys[0], "--to-key", keys[1])["measurements"]
    assert max(own["batch_sizes"]) > 1
    assert (row["count"], row["unmatched_start"], row["unmatched_end"]) == (61, 0, 0)
    assert row["latency_ns"]["p50"] == pytest.approx(median(own["waits_ns"]), rel=0.05)
