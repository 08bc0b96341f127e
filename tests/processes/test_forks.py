"""Forks of an attached process, which join its recording by themselves."""

import signal
import sys

import pytest

from xprobe.missed import OTHER_PROCESSES, MissedLog, total_ns
from xprobe.target.linux import read_status, syscall_numbers

from support import TARGETS, codes, counts, records, selecting, wait_until, warning

privileged = pytest.mark.privileged


@pytest.fixture
def commands(build):
    return build("nvtx_commands.c", "-s")


def by_pid(result):
    return {each["pid"]: each["count"] for each in result["measurements"]}


@privileged
@pytest.mark.parametrize("is_recent", [False, True])
def test_every_python_call_of_forks_and_of_theirs(is_recent, python_312_or_later, start, recording):
    """Only the forks import the function, and the last of them outlives the target."""
    target = start(python_312_or_later if is_recent else sys.executable, TARGETS / "forking.py")
    tracer = recording(target, "-e", "python:workers:job", "--children", "--by", "pid")
    lines = [("fork", 3 + each) for each in range(20)] + [("grandchild", 37), ("daemon", 41)]
    expected = {int(target.send(*line)): line[1] for line in lines}
    result = tracer.wait().result()
    assert by_pid(result) == expected
    assert result["capture"]["complete"]
    assert codes(result) <= {"PYTHON_SLOWED", "PROBE_COST"}
    assert target.process.wait() == 0


@privileged
def test_every_range_of_forks_whose_parent_has_yet_to_use_nvtx(commands, start, recording):
    target = start(commands)
    tracer = recording(target, "--children", "--by", "pid")
    expected = {int(target.send("fork", 5 + each, "r")): 5 + each for each in range(10)}
    target.send("ranges 1 r")
    expected |= {target.pid: 1, int(target.send("raw_fork 37 r")): 37}
    result = tracer.stop().result()
    assert (by_pid(result), result["capture"]["complete"]) == (expected, True)
    assert "PROBED_LATE" not in codes(result)
    assert int(target.send("fork 1 r")) > 0
    assert target.send("variable 0 NVTX_INJECTION64_PATH") == "0"


@privileged
def test_trace_owns_up_to_a_child_that_ran_another_program(commands, start, background, capture):
    target = start(commands)
    what = [*selecting("nvtx:range"), "--children", "--json", "-o", capture]
    tracer = background("trace", "--pid", target.pid, *what)
    child = int(target.send("spawn 5 r"))
    wait_until(lambda: any(each.get("pid") == child for each in records(capture)))
    outcome = tracer.stop()
    result, missed = outcome.result(), records(capture)[-1]["missed"]
    assert {(each["pid"], *each["selectors"]) for each in missed} == {(child, "nvtx:range")}
    assert (result["capture"]["complete"], result["capture"]["missed_ns"] > 0) == (False, True)
    assert "It is not complete" in outcome.stderr
    assert "went unrecorded" in warning(result, "PROBE_NEVER_FIRED")["message"]


@privileged
@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL])
def test_no_fork_waits_for_an_xprobe_that_cannot_answer(fate, commands, start, recording):
    target = start(commands)
    tracer = recording(target, "--children")
    target.send("ranges 3 r")
    tracer.process.send_signal(fate)
    wait_until(lambda: read_status(f"/proc/{tracer.process.pid}/status")["State"][0] in "TZ")
    # Were each to wait out its patience, the test's own time would run out.
    assert all(int(target.send("fork 5 r")) > 0 for _ in range(300))
    if fate == signal.SIGSTOP:
        tracer.process.send_signal(signal.SIGCONT)
        result = tracer.stop().result()
        assert (counts(result), result["capture"]["complete"]) == ({"r": (3, 0, 0)}, False)
    target.finish()


@privileged
def test_a_fork_makes_no_call_that_its_filter_would_kill_it_for(build, commands, start, recording):
    target = start(build("killing_filter.c"), syscall_numbers()["connect"], commands)
    tracer = recording(target, "--children")
    target.send("ranges 3 r")
    assert int(target.send("fork 5 r")) > 0
    result = tracer.stop().result()
    assert (counts(result), result["capture"]["complete"]) == ({"r": (3, 0, 0)}, False)


def test_the_time_missed_adds_up_in_bounded_memory():
    log = MissedLog()
    for pid in range(1, 5001):
        log.add(pid, ["a"], 100, 137)
    log.open(1, ["b"], 120)
    log.close_all(140)
    assert len(log.records()) == 1001
    assert log.records()[-1].pid == OTHER_PROCESSES
    assert total_ns(log.records()) == 5000 * 37 + 20


@privileged
def test_a_target_that_runs_another_program_is_armed_again(commands, start, recording, capture):
    target = start(commands)
    tracer = recording(target, "--children")
    target.send("ranges 3 old")
    assert target.send("exec") == "ready"
    wait_until(lambda: target.send("ranges 1 new") and b'"new"' in capture.read_bytes())
    result = tracer.stop().result()
    assert (counts(result)["old"], result["capture"]["complete"]) == ((3, 0, 0), False)
    assert "AGENT_DISCONNECTED" not in codes(result)
