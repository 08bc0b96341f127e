"""A program behaves with the agent as it does alone: during a recording, and after its end."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from xprobe.agent.layout import XP
from xprobe.target.linux import read_status

from support import (
    AGENT_SOURCE,
    NVTX_HEADERS,
    PIPE,
    Target,
    agent_sources,
    children_of,
    counts,
    events,
    launched,
    measure,
    wait_until,
    warning,
    xprobe,
)

privileged = pytest.mark.privileged
VARIABLE = "NVTX_INJECTION64_PATH"
ENDINGS = [signal.SIGINT, signal.SIGKILL]


@pytest.fixture
def noticing(build):
    return build("noticing.c")


@pytest.fixture
def launch(background, capture):
    """Gives a function that records a command, and returns the tracer and the command."""

    def started(*command, options=("-e", "nvtx:range")):
        tracer = background("trace", *options, "-o", capture, "--", *command, stdin=PIPE)
        target = Target.of(tracer.process)
        assert target.read() == "ready"
        (target.pid,) = (
            each
            for each in children_of(tracer.process.pid)
            if os.path.samefile(f"/proc/{each}/fd/0", f"/proc/{tracer.process.pid}/fd/0")
        )
        return tracer, target

    return started


def end_recording(tracer, target, ending):
    """Ends a recording that has `--samples 1`, and leaves the command running."""
    if ending == signal.SIGKILL:
        tracer.process.kill()
        tracer.process.wait()
    else:
        target.send("ranges 1")
        tracer.await_stderr(b"Waiting for the command")


def status_of(target, field):
    text = Path(f"/proc/{target.pid}/status").read_text()
    return int(re.search(rf"^{field}:\s+(\d+)", text, re.MULTILINE)[1])


def test_a_command_has_one_thread_and_no_descriptor_of_the_agents(noticing, launch, capture):
    tracer, target = launch(noticing)
    before = os.listdir(f"/proc/{target.pid}/fd")
    assert [target.send("ranges 37"), target.send("unshare")] == ["0", "0"]
    assert os.listdir(f"/proc/{target.pid}/fd") == before
    assert tracer.wait().status == 0
    assert counts(measure(capture)) == {"r": (37, 0, 0)}


@privileged
def test_an_attached_process_has_one_thread_during_and_after(noticing, start, recording):
    target = start(noticing)
    for ending in (signal.SIGKILL, signal.SIGINT):
        tracer = recording(target)
        assert [target.send("ranges 37"), target.send("unshare")] == ["0", "0"]
        outcome = tracer.stop(ending)
        assert target.send("unshare") == "0"
    assert counts(outcome.result()) == {"r": (37, 0, 0)}
    assert sorted(os.listdir(f"/proc/{target.pid}/fd")) == ["0", "1", "2"]


@privileged
def test_mlockall_locks_little_more_than_the_ring(noticing, start, launch):
    alone = start(noticing)
    _, recorded = launch(noticing)
    for target in (alone, recorded):
        assert [target.send("ranges 1"), target.send("lock")] == ["0", "0"]
    assert status_of(recorded, "VmLck") - status_of(alone, "VmLck") < (32 + 8) * 1024


def test_a_filter_on_all_threads_meets_no_system_call(noticing, capture):
    lines = (
        "start_thread",
        "ranges 3",
        "clearenv",
        "sandboxed_child 5",
        "sandbox",
        "thread_ranges 7",
        "ranges 9",
    )
    outcome = launched(capture, noticing, *lines)
    assert counts(outcome.result()) == {"r": (3 + 5 + 7 + 9, 0, 0)}
    assert "ready\n" + "0\n" * len(lines) in outcome.stderr
    assert len({each["tid"] for each in events(capture)}) == 3


@privileged
def test_a_filter_meets_no_system_call_as_a_recording_ends(noticing, start, recording):
    target = start(noticing)
    tracer = recording(target)
    assert [target.send(each) for each in ("ranges 3", "sandbox", "ranges 5")] == ["0"] * 3
    assert counts(tracer.stop().result()) == {"r": (8, 0, 0)}
    assert target.send("ranges 7") == "0"
    assert status_of(target, "RssShmem") <= 2 * os.sysconf("SC_PAGESIZE") // 1024
    target.finish()


@pytest.mark.parametrize("ending", ENDINGS)
def test_afterwards_nothing_grows_and_children_load_nothing(noticing, launch, ending):
    tracer, target = launch(noticing, options=["-e", "nvtx:range", "--samples", "1"])
    assert [target.send("unique 10"), target.send("spawn")] == ["10", "1"]
    end_recording(tracer, target, ending)
    assert [target.send("unique 5000"), target.send("spawn")] == ["10", "0"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_filter_that_comes_after_the_end_meets_no_system_call(noticing, launch, ending):
    tracer, target = launch(noticing, options=["-e", "nvtx:range", "--samples", "1"])
    target.send("unique 1")
    end_recording(tracer, target, ending)
    # This waits for time itself: the agent trusts xprobe's last check for a filter for 0.1 s.
    time.sleep(0.2)
    assert [target.send("sandbox"), target.send("ranges 3")] == ["0", "0"]


@privileged
def test_a_filter_that_xprobe_may_not_read_keeps_it_from_waking_the_agent(
    noticing, start, recording, capture
):
    without_admin = ["setpriv", "--bounding-set", "-sys_admin"]
    target = start(noticing)
    tracer = recording(target, prefix=without_admin)
    assert [target.send("ranges 3"), target.send("sandbox")] == ["0", "0"]
    assert counts(tracer.stop().result()) == {"r": (3, 0, 0)}
    again = ["trace", "--json", "--pid", target.pid, "-e", "nvtx:range", "-o", capture]
    error = xprobe(*again, prefix=without_admin).error("PERMISSION_DENIED", 4)
    assert "seccomp filter" in error["message"]
    assert target.send("ranges 3") == "0"


@privileged
def test_disarming_allocates_nothing_and_a_lost_name_is_not_replaced_by_an_old_one(
    noticing, start, recording, capture
):
    target = start(noticing)
    tracer = recording(target)
    target.send("name_thread 1"), target.send("setenv")
    assert target.send("variables") == "3"
    tracer.stop(signal.SIGKILL)
    assert [target.send("ranges_in_allocator 1"), target.send("variables")] == ["0", "1"]
    target.send("name_thread 2")
    tracer = recording(target)
    target.send("ranges 1")
    warning(tracer.stop().result(), "NVTX_LATE_ATTACH")
    assert b"name 1" not in capture.read_bytes()
    assert "xprobe-ring" not in Path(f"/proc/{target.pid}/maps").read_text()


PYTHON_COMMANDS = """
import gc, os, subprocess, sys, threading, warnings, nvtx
warnings.simplefilter("error")
held = nvtx.get_domain("held")
CHILD = '''
import nvtx
print(type(nvtx.get_domain()).__name__, "xprobe_agent" in open("/proc/self/maps").read())
'''
def ranges(count):
    for _ in range(count):
        with nvtx.annotate("r"): pass
def unique(count):
    gc.collect()
    before = sys.getallocatedblocks()
    for number in range(count):
        with nvtx.annotate(f"request {number}"): pass
        held.mark(held.get_event_attributes(f"held {number}"))
    gc.collect()
    return sys.getallocatedblocks() - before
def spawn(count):
    return subprocess.check_output([sys.executable, "-c", CHILD], text=True).strip()
def serve():
    print("ready", flush=True)
    for line in sys.stdin:
        word, count = line.split()
        print(globals()[word](int(count)), flush=True)
# The main thread runs no Python from here on.
(thread := threading.Thread(target=serve)).start()
thread.join()
"""


@pytest.mark.parametrize("ending", ENDINGS)
def test_afterwards_pythons_nvtx_package_keeps_nothing_and_children_load_nothing(launch, ending):
    options = ["-e", "nvtx:range", "-e", "python:__main__:absent", "--samples", "1"]
    tracer, target = launch(sys.executable, "-c", PYTHON_COMMANDS, options=options)
    assert target.send("spawn 1") == "Domain True"
    end_recording(tracer, target, ending)
    assert int(target.send("unique 20000")) < 2000
    assert target.send("spawn 1") == "DummyDomain False"


@privileged
def test_a_later_child_can_still_be_attached_to(launch, background):
    code = "import nvtx, sys\nnvtx.mark()\nfor _ in sys.stdin: print(nvtx.mark('m'), flush=True)"
    script = 'echo ready; read -r line; exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-c", code]
    first, target = launch(*command, options=["-e", "nvtx:range", "--duration", "10ms"])
    first.await_stderr(b"Waiting for the command")
    assert target.send("go\n") == "None"
    second = background("trace", "--json", "--pid", target.pid, "-e", "nvtx:mark", "-o", os.devnull)
    assert [target.step() for _ in range(3)] == ["None"] * 3
    assert second.stop().result()["capture"]["events"] == 3


@privileged
def test_python_forks_without_a_warning_of_threads(python_312_or_later, start, recording):
    code = (
        "import os, sys\n"
        "def fork(): return os.waitpid(os.fork() or os._exit(0), 0)[1]\n"
        "print('ready', flush=True)\n"
        "for line in sys.stdin: print(fork(), flush=True)\n"
        "print('done 0')"
    )
    target = start(python_312_or_later, "-W", "always", "-c", code, stderr=PIPE)
    tracer = recording(target, "-e", "python:__main__:fork")
    assert target.step() == "0"
    assert counts(tracer.stop().result()) == {"__main__:fork": (1, 0, 0)}
    assert target.step() == "0"
    target.finish()
    assert target.process.stderr.read() == b""


def test_a_stopped_xprobe_keeps_no_child_waiting(noticing, launch):
    tracer, target = launch(noticing)
    target.send("ranges 1")
    tracer.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: read_status(f"/proc/{tracer.process.pid}/status")["State"][0] == "T")
    # Were each to wait out its patience, the test's own time would run out.
    assert {target.send("sandboxed_child 1") for _ in range(50)} == {"0"}
    target.process.stdin.close()
    target.process.stdin = None
    tracer.process.send_signal(signal.SIGCONT)
    assert "could not be armed (50 times)" in tracer.wait().stderr


def test_a_static_descendant_loads_no_second_libc(build, capture):
    program = build("noticing.c", "-static", "-DSTATIC")
    command = ["sh", "-c", f"env | grep -c ^{VARIABLE}=; {program} report; echo $?"]
    outcome = xprobe("trace", "-e", "nvtx:range", "-o", capture, "--", *command)
    assert outcome.stdout == "1\n0\n"


def assert_says_how_to_record_nvtx(result, program):
    messages = " ".join(each["message"] for each in result["warnings"])
    assert f"has NVTX, in {program}" in messages
    assert "-e nvtx:range" in messages


@privileged
def test_the_overview_sets_no_nvtx_variable_and_says_how_to_record_it(commands, capture):
    lines = f"variable 0 {VARIABLE}", "variable 0 CUDA_INJECTION64_PATH", "ranges 37 r"
    outcome = launched(capture, commands, *lines, options=[])
    assert "ready\n0\n1\n" in outcome.stderr
    assert "r" not in counts(outcome.result())
    assert_says_how_to_record_nvtx(outcome.json, commands)


@privileged
@pytest.mark.slow
def test_the_overview_of_a_commands_nvtx_needs_inject(commands, capture):
    result = launched(capture, commands, "ranges 37 r", options=["--inject"]).result()
    assert counts(result)["r"] == (37, 0, 0)


@privileged
@pytest.mark.slow
def test_the_overview_of_a_running_process_says_how_to_record_nvtx(commands, start, capture):
    attached = ["--json", "--pid", start(commands).pid, "--duration", "10ms", "-o", capture]
    assert_says_how_to_record_nvtx(xprobe("trace", *attached).result(), commands)


@privileged
def test_it_works_beside_a_dormant_agent_of_another_version(commands, start, recording, tmp_path):
    source = Path(shutil.copytree(AGENT_SOURCE, tmp_path / "source"))
    header, library = source / "protocol.h", tmp_path / XP.LIBRARY_NAME
    version = f"XP_AGENT_VERSION = {XP.AGENT_VERSION}"
    header.write_text(header.read_text().replace(version, f"{version} - 1"))
    flags = ["-D_GNU_SOURCE", "-isystem", NVTX_HEADERS, "-shared", "-fPIC", "-fvisibility=hidden"]
    subprocess.run(["gcc", *flags, *agent_sources(source), "-o", library], check=True)
    target = start(commands, env=os.environ | {VARIABLE: str(library)})
    target.send("register 0 disk")
    tracer = recording(target)
    # These take the numbers that the other agent's handles have.
    target.send("name_thread 0 one"), target.send("name_thread 0 two")
    target.send("ranges 37 r"), target.send("registered")
    result = tracer.stop().result()
    assert counts(result) == {"r": (37, 0, 0), "(name lost)": (1, 0, 0)}
    warning(result, "NVTX_LATE_ATTACH")
    wait_until(lambda: status_of(target, "Threads") == 2)
    target.finish()
