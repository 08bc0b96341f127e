"""Collections, and waits for the GIL."""

import sys
from pathlib import Path

import pytest

from xprobe.target.process.process import Process
from xprobe.target.runtimes.python import require_interpreter

from python_versions import any_hook
from support import TARGETS, counts, events, script, warning, xprobe

pytestmark = pytest.mark.privileged
# Debian's is static and stripped, and has USDT probes.
SYSTEM_PYTHON = "/usr/bin/python3"


def collections(capture):
    return [each["attrs"] for each in events(capture, kind="gc", phase="end")]


def check_collections(app, recording, capture):
    app.send("gc.collect()")
    tracer = recording(app, "-e", "python:gc")
    expected = [
        {"generation": each, "collected": app.ask(f"collect({137 + each}, {each})")}
        for each in (0, 2, 2)
    ]
    assert counts(tracer.stop().result()) == {"gc": (3, 0, 0)}
    assert collections(capture) == expected
    assert expected[1]["collected"] >= 139
    assert app.ask("len(gc.callbacks)") == 0


def test_collections(app, recording, capture):
    check_collections(app, recording, capture)


def test_collections_by_usdt_load_nothing(start_app, recording, capture, lacking):
    app = start_app(SYSTEM_PYTHON)
    if not require_interpreter(Process(app.pid)).gc_sites():
        lacking(f"{SYSTEM_PYTHON} has no USDT probes")
    check_collections(app, recording, capture)
    assert not has_agent(app)


def has_agent(app):
    return "xprobe" in Path(f"/proc/{app.pid}/maps").read_text()


@pytest.fixture
def with_and_without_usdt(start_app, find_python, lacking):
    apps = [start_app(SYSTEM_PYTHON), start_app(find_python("3.13"))]
    if [bool(require_interpreter(Process(app.pid)).gc_sites()) for app in apps] != [True, False]:
        lacking("needs one Python with USDT probes, and one without")
    return apps


@pytest.mark.parametrize(
    "options", [["-e", "python:gc", "--no-inject"], ["-e", "syscall:read", "--explain"]]
)
def test_a_python_without_usdt_brings_the_agent_into_no_other(
    with_and_without_usdt, background, capture, options
):
    probed, other = with_and_without_usdt
    tracer = background(
        "trace", "--json", "-o", capture, "--pid", other.pid, "--pid", probed.pid, *options
    )
    probed.ask("collect(137, 2)")
    assert str(other.pid) in warning(tracer.stop().result(), "PROCESS_LEFT_OUT")["message"]
    assert {event["pid"] for event in events(capture, kind="gc")} == {probed.pid}
    assert not has_agent(probed)
    assert not has_agent(other)


def check_waits(capture, waiter):
    """One wait is several futex calls, of 5 ms each."""
    begins = {each["span_id"]: each["ts_ns"] for each in events(capture, kind="gil", phase="begin")}
    ends = events(capture, kind="gil", phase="end")
    assert len(ends) == len(begins)
    long = [each for each in ends if each["ts_ns"] - begins[each["span_id"]] > 15_000_000]
    waits = [each for each in long if each["tid"] == waiter]
    assert 2 <= len(waits) <= 22
    assert {each["attrs"]["holder"] for each in waits} <= {each["pid"] for each in waits}
    assert xprobe("check", capture).status == 0


@any_hook
def test_waits_for_the_gil(app, recording, capture):
    tracer = recording(app, "-e", "python:gil")
    waiter = app.ask("hog_gil(7)")
    tracer.stop().result()
    check_waits(capture, waiter)


def test_waits_in_a_launched_stripped_interpreter(capture):
    command = ["env", SYSTEM_PYTHON, TARGETS / "python_app.py"]
    outcome = xprobe(
        "trace", "-o", capture, "-e", "python:gil", "--", *command, input=script("hog_gil(7)")
    )
    check_waits(capture, int(outcome.stdout.split()[1]))


def test_a_lock_is_not_the_gil(start_app, recording):
    app = start_app(sys.executable)
    tracer = recording(app, "-e", "python:gil")
    app.send("threading.Event().wait(0.05)")
    assert "no thread had to wait" in str(tracer.stop().error("NO_MATCHED_SAMPLES", 1)["hints"])


def test_functions_in_a_static_stripped_interpreter(start_app, during):
    result = during(start_app(SYSTEM_PYTHON), ["-e", "python:*:fib"], "fib(5)")
    assert counts(result) == {"__main__:fib": (15, 0, 0)}
