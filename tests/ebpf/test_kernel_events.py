"""USDT probes, syscalls and tracepoints."""

import errno
import signal
from pathlib import Path

import pytest

from support import by_name, counts, events, measure, selecting, slow, warning, xprobe

pytestmark = pytest.mark.privileged


@pytest.mark.parametrize("flags", [(), slow(("-O0", "-no-pie", "-fno-PIE"))], ids=["-O2", "-O0"])
def test_usdt_semaphore_and_arguments(build, start, background, capture, both_backends, flags):
    target = start(build("usdt.c", *flags))
    tracer = background("trace", "--pid", target.pid, "-e", "usdt:usdt:shop:*", "-o", capture)
    assert target.step() == "fired"
    assert tracer.stop().status == 0
    assert target.finish() == 419  # and so its semaphore is back at 0
    assert [each["attrs"] for each in events(capture, name="begin")] == [
        {"provider": "shop", "args": [item, -item, 42, -77, 200, 2**64 - 1]} for item in range(419)
    ]
    assert measure(capture)["instants"] == [
        {"kind": "usdt", "name": name, "count": 419, "selector": f"usdt:*:*:{name}"}
        for name in ("begin", "end")
    ]
    pair = measure(capture, "--from", "usdt:usdt:shop:begin", "--to", "usdt:*:shop:end")
    assert list(counts(pair).values()) == [(419, 0, 0)]


def test_usdt_semaphore_is_released_after_sigkill(build, start, background, capture):
    target = start(build("usdt.c"))
    tracer = background("trace", "--pid", target.pid, "-e", "usdt:usdt:shop:begin", "-o", capture)
    assert target.step() == "fired"
    tracer.stop(signal.SIGKILL)
    assert target.finish() == 419


def test_syscalls_with_arguments_and_results(build, start, measured, capture):
    target, bystander = start(build("syscalls.c")), start(build("steady.c"))
    result, _ = measured(target, "-e", "syscall:*")
    assert bystander.finish() == 0
    found = counts(result)
    assert found["getppid"] == (1237, 0, 0)
    assert found["read"] == (0, 0, 1)
    assert found["exit_group"] == (0, 1, 0)
    assert "poll" not in found
    assert (by_name(result)["fsync"]["errors"], by_name(result)["pwrite64"]["errors"]) == (23, 0)
    writes = [each["attrs"] for each in events(capture, name="pwrite64")]
    assert [(each["args"][0], *each["args"][2:]) for each in writes[::2]] == [
        (57, 7, 4096 + call) for call in range(19)
    ]
    assert writes[1::2] == [{"ret": 7}] * 19
    assert events(capture, name="fsync", phase="end")[0]["attrs"] == {"ret": -errno.EBADF}
    assert events(capture, name="getppid")[0]["attrs"] == {"args": []}
    assert result["measurements"][0]["name"] == "nanosleep"


def test_syscall_min_duration(build, start, measured, capture):
    result, _ = measured(start(build("syscalls.c")), "-e", "syscall:*", "--min-duration", "250ms")
    assert counts(result) == {"nanosleep": (3, 0, 0)}
    assert [each["phase"] for each in events(capture)] == ["begin", "end"] * 3


def test_aggregate_every_syscall(build, start, measured):
    result, _ = measured(start(build("syscalls.c")), "--aggregate")
    found = by_name(result)
    expected = {"getppid": (1237, 0), "pwrite64": (19, 0), "fsync": (23, 23), "nanosleep": (11, 0)}
    assert {name: (found[name]["count"], found[name]["errors"]) for name in expected} == expected
    assert "getpid" not in found  # calibration makes that call
    sleeps = found["nanosleep"]["latency_ns"]
    assert sleeps["total"] >= 900_000_000
    assert sleeps["p90"] >= 300_000_000 * 0.9375


def test_a_zero_has_its_reason(build, start, background):
    target = start(build("syscalls.c"))
    what = selecting("syscall:clock_gettime", "uprobe:libc:mkfifo")
    tracer = background("measure", "--json", "--pid", target.pid, *what)
    target.finish()
    hints = " ".join(tracer.wait().error("NO_MATCHED_SAMPLES", 1)["hints"])
    assert "syscall:clock_gettime never fired: the C library answers it from the vDSO" in hints
    assert "uprobe:libc:mkfifo never fired: the target did not call it" in hints


def test_tracepoints_with_fields_and_no_mount(build, start, measured, capture):
    mounts = Path("/proc/self/mounts").read_text()
    target = start(build("syscalls.c"))
    names = ["task:task_rename", "syscalls:sys_enter_fsync", "sched:sched_process_fork"]
    result, _ = measured(target, *selecting(*(f"tracepoint:{name}" for name in names)))
    assert {each["name"]: each["count"] for each in result["instants"]} == {
        "sys_enter_fsync": 23,
        "task_rename": 1,
    }
    assert events(capture, name="sys_enter_fsync")[0]["attrs"]["fields"]["fd"] == 999
    renamed = events(capture, name="task_rename")[0]["attrs"]
    assert renamed["category"] == "task"
    assert renamed["fields"]["oldcomm"] == "syscalls"
    assert renamed["fields"]["newcomm"] == 'q"\\\\xffé\n'
    assert warning(result, "PROBE_NEVER_FIRED")["selector"] == "tracepoint:sched:sched_process_fork"
    assert Path("/proc/self/mounts").read_text() == mounts


def test_tracepoint_with_a_string_of_any_length(build, capture):
    program = build("simple.c")
    selector = "tracepoint:sched:sched_process_exec"
    assert xprobe("trace", "-e", selector, "-o", capture, "--", "env", program).status == 0
    assert [each["attrs"]["fields"]["filename"] for each in events(capture)] == [str(program)]
