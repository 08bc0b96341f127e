"""Attaching to a running process: late NVTX, the control channel, and other users' processes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from xprobe.agent import archive_path, library_path
from xprobe.agent.channel import Channel, new_socket, socket_address
from xprobe.agent.detection import find_listener
from xprobe.agent.layout import XP
from xprobe.target.process.process import Process

from injecting import in_fork
from support import (
    TARGETS,
    children_of,
    counts,
    doctor_without_ebpf,
    events,
    records,
    wait_until,
    warning,
    xprobe,
)

pytestmark = pytest.mark.privileged

VARIABLE = "NVTX_INJECTION64_PATH"
OTHER_USER = 1237


def maps_of(target):
    return Path(f"/proc/{target.pid}/maps").read_text()


def test_late_attach_to_stripped_images_says_what_it_lost(
    start, commands, nvtx_plugin, recording, capture
):
    target = start(commands)
    assert target.send("push 0 open") == "-2"
    target.send("start 0 open")
    target.send("register 0 early")
    target.send("plugin 1", nvtx_plugin("one"))
    tracer = recording(target)
    target.send("threads 1237 main")
    assert target.send("plugin 11", nvtx_plugin("one")) == "0"
    target.send("plugin 13", nvtx_plugin("two"))
    target.send("registered")
    target.send("end")
    assert int(target.send("pop")) < 0
    target.finish()
    outcome = tracer.wait()
    result = outcome.result()
    expected = {"main": 4 * 1237, "one": 11, "two": 13, "(name lost)": 1}
    assert counts(result) == {name: (count, 0, 0) for name, count in expected.items()}
    domains = {each["name"]: each.get("attrs", {}).get("domain") for each in events(capture)}
    assert (domains["one"], domains["two"]) == (None, "plugin")
    assert "2 ranges" in warning(result, "NVTX_OPEN_RANGES")["message"]
    for code in ("NVTX_LATE_ATTACH", "NVTX_NAMES_LOST"):
        assert VARIABLE in warning(result, code)["message"]
    assert "Injecting the agent" in outcome.stderr
    assert records(capture)[0]["injection"] == {"method": "ptrace", "tid": target.pid}


def test_levels_and_names_carry_over_to_the_next_recording(start, commands, recording, capture):
    target = start(commands)
    tracer = recording(target)
    assert [
        target.send(line)
        for line in ("push 0 first", "register 0 disk", "name_thread 0 worker", "ranges 1 r")
    ] == ["0"] * 4
    assert counts(tracer.stop().result())["first"] == (0, 1, 0)
    assert (target.send("variable 0", VARIABLE), target.send("push 0 between")) == ("0", "1")
    assert "xprobe-ring" not in maps_of(target)
    tracer = recording(target, "--no-inject")
    assert [target.send(line) for line in ("push 0 second", "pop", "pop", "pop")] == list("2210")
    target.send("registered")
    target.finish()
    outcome = tracer.wait()
    assert counts(outcome.result()) == {"second": (1, 0, 0), "registered": (1, 0, 0)}
    assert {each["code"] for each in outcome.json["warnings"]} <= {
        "NVTX_OPEN_RANGES",
        "PROBE_COST",
        "FILE_MOVED",
    }
    assert events(capture, name="registered")[0]["attrs"] == {"domain": "disk"}
    assert {"kind": "thread", "pid": target.pid, "tid": target.pid, "name": "worker"} in records(
        capture
    )
    assert "injection" not in records(capture)[0]
    assert "Injecting" not in outcome.stderr


def test_a_process_with_no_nvtx_yet_is_picked_up(start, recording, nvtx_plugin):
    code = (
        "import ctypes, sys; print('ready', flush=True); input(); "
        "print('done', ctypes.CDLL(sys.argv[1]).plugin_ranges(37))"
    )
    target = start(sys.executable, "-c", code, nvtx_plugin("one"))
    tracer = recording(target)
    assert target.step() == "done 0"
    result = tracer.wait().result()
    assert counts(result) == {"one": (37, 0, 0)}
    assert "NVTX_NOT_LOADED" not in {each["code"] for each in result["warnings"]}


def test_pythons_nvtx_package(start, recording, capture):
    target = start(sys.executable, TARGETS / "nvtx_package.py")
    tracer = recording(target, "-e", "nvtx:range", "-e", "nvtx:mark")
    assert target.finish() == 0
    result = tracer.wait().result()
    assert counts(result) == dict.fromkeys(["step", "inner", "started"], (37, 0, 0))
    assert len(events(capture, name="marked")) == 37
    attrs = events(capture, name="step")[0]["attrs"]
    assert (attrs["domain"], attrs["category_name"], attrs["payload"]) == ("app", "compute", 7)
    assert "decorated" in warning(result, "NVTX_PYTHON_LATE")["message"]


def test_the_remedy_for_late_attach_misses_nothing(start, recording):
    environment = os.environ | {VARIABLE: str(library_path())}
    target = start(sys.executable, TARGETS / "nvtx_package.py", env=environment)
    tracer = recording(target, "--no-inject")
    target.finish()
    result = tracer.wait().result()
    assert counts(result)["decorated early"] == (37, 0, 0)
    assert {each["code"] for each in result["warnings"]} <= {"PROBE_COST"}


def test_another_tools_callbacks_are_left_alone(start, commands, build, recording):
    tool = build("nvtx_other_tool.c", "-shared", "-fPIC")
    target = start(commands, env=os.environ | {VARIABLE: str(tool)})
    assert target.send("push 0 x") == "1237"
    tracer = recording(target)
    assert target.send("push 0 x") == "1237"
    target.finish()
    hints = tracer.wait().error("NO_MATCHED_SAMPLES", 1)["hints"]
    assert any(f"NVTX in {commands} belongs to another tool" in hint for hint in hints)


def test_looking_and_no_inject_touch_nothing(start, commands, capture):
    target = start(commands)
    before, pid = maps_of(target), ["--json", "--pid", target.pid]
    result = xprobe("validate", *pid, "-e", "nvtx:range").result()
    assert (result["needs_injection"], result["probes"][0]["binary"]) == (True, str(commands))
    listed = xprobe("list", *pid, "nvtx:*").result()["selectors"]
    assert [each["selector"] for each in listed] == ["nvtx:range", "nvtx:mark"]
    checks = {check["name"]: check for check in doctor_without_ebpf("--pid", target.pid)}
    assert checks["agent.injection"]["status"] == "available"
    assert commands.name in checks["target.nvtx"]["detail"]
    tracing = ["trace", *pid, "-o", capture, "--duration", "10ms"]
    xprobe(*tracing, "-e", "nvtx:range", "--no-inject").error("COLLECTOR_UNAVAILABLE", 1)
    xprobe(*tracing).result()
    assert maps_of(target) == before
    xprobe(*tracing, "--inject").result()
    assert "nvtx:range" in records(capture)[0]["selectors"]
    assert xprobe("validate", *pid, "-e", "nvtx:range").result()["needs_injection"] is False


def test_a_second_xprobe_is_refused_until_the_first_dies(start, commands, recording, tmp_path):
    target = start(commands)
    first = recording(target)
    second = ["trace", "--json", "--pid", target.pid, "-e", "nvtx:mark", "-o", tmp_path / "second"]
    assert xprobe(*second).error("AGENT_IN_USE", 1)["details"] == {"other_pid": first.process.pid}
    first.stop(signal.SIGKILL)
    target.send("mark 0 finds that xprobe has died")
    assert target.send("variable 0", VARIABLE) == "0"
    third = recording(target)
    target.send("ranges 37 r")
    assert counts(third.stop().result()) == {"r": (37, 0, 0)}


def test_children_and_a_new_program_are_not_recorded(start, commands, recording):
    target = start(commands)
    tracer = recording(target)
    target.send("ranges 3 parent")
    assert all(int(target.send(way, "5 child")) > 0 for way in ("fork", "raw_fork", "spawn"))
    assert target.send("exec") == "ready"
    target.send("ranges 7 new")
    result = tracer.stop().result()
    assert counts(result) == {"parent": (3, 0, 0)}
    warning(result, "AGENT_DISCONNECTED")
    target.finish()


def test_only_the_owner_and_root_may_claim_the_agent(start, commands, recording, public_folder):
    preloadable = shutil.copy(library_path(), public_folder)
    target = start(commands, user=OTHER_USER, group=OTHER_USER)
    tracer = recording(target)
    target.send("ranges 37 r")
    assert counts(tracer.stop().result()) == {"r": (37, 0, 0)}
    target = start(commands, user=OTHER_USER, env=os.environ | {VARIABLE: preloadable})
    target.send("ranges 1 r")
    address = socket_address(find_listener(Process(target.pid)).socket_id)

    def status_for(uid):
        def claim():
            os.setuid(uid)
            (connection := new_socket()).connect(address)
            return Channel(connection).ask(XP.REQUEST_CLAIM).status

        return os.waitstatus_to_exitcode(os.waitpid(in_fork(claim), 0)[1])

    assert [status_for(OTHER_USER + 1), status_for(OTHER_USER)] == [
        XP.STATUS_FORBIDDEN,
        XP.STATUS_DONE,
    ]


def test_a_container_that_cannot_see_xprobe(start, commands, recording, capture):
    hide = f"mount -t tmpfs none {library_path().parent} && exec {commands}"
    apart = [
        "--user",
        "--map-root-user",
        "--mount",
        "--net",
        "--pid",
        "--mount-proc",
        "--kill-child",
    ]
    target = start("unshare", *apart, "sh", "-c", hide, user=0)
    (target.pid,) = children_of(target.pid)
    target.send("ranges 1 early")
    tracer = recording(target)
    target.send("ranges 37 r")
    assert counts(tracer.stop().result()) == {"r": (37, 0, 0)}
    assert {(each["pid"], each["tid"]) for each in events(capture)} == {(target.pid, target.pid)}


def test_a_root_with_no_proc(start, commands, recording, tmp_path):
    root = tmp_path / "root"
    needed = subprocess.check_output(["ldd", commands], text=True).split()
    for path in [commands, *(Path(word) for word in needed if word.startswith("/"))]:
        (root / path.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    files = set(root.rglob("*"))
    target = start("unshare", "--root", root, commands)
    tracer = recording(target)
    target.send("ranges 37 r")
    assert counts(tracer.stop().result()) == {"r": (37, 0, 0)}
    assert set(root.rglob("*")) == files


@pytest.mark.parametrize(
    ("flags", "compiler", "reason"),
    [(["-static"], "gcc", "statically linked"), ([], "musl-gcc", "musl")],
)
def test_static_and_musl_programs_are_refused(start, build, capture, flags, compiler, reason):
    target = start(build("simple.c", *flags, compiler=compiler))
    outcome = xprobe("trace", "--json", "--pid", target.pid, "-e", "nvtx:range", "-o", capture)
    assert reason in outcome.error("INJECTION_FAILED", 1)["message"]
    assert not capture.exists()
    target.finish()


def test_a_static_program_with_the_archive_needs_no_injection(start, build, recording):
    whole = ["-Wl,--whole-archive", str(archive_path()), "-Wl,--no-whole-archive"]
    target = start(build("nvtx_commands.c", "-static", *whole))
    target.send("register 0 disk")
    tracer = recording(target, "--no-inject", "-e", "nvtx:range:domain=disk")
    target.send("registered")
    assert counts(tracer.stop().result()) == {"registered": (1, 0, 0)}


def test_from_nvtx_to_a_syscall_on_one_clock(start, commands, recording):
    target = start(commands)
    tracer = recording(target, "--from", "nvtx:mark", "--to", "syscall:clock_nanosleep")
    target.send("mark 0 m")
    target.send("sleep 20")
    (found,) = tracer.stop().result()["measurements"]
    assert found["count"] == 1
    assert 20e6 < found["latency_ns"]["min"] < 60e9


def test_a_stripped_images_payload_pushes_are_found(start, commands, recording):
    target = start(commands)
    assert [target.send(line) for line in ("payload", "pop")] == ["-2", "-2"]
    tracer = recording(target)
    assert [target.send(line) for line in ("push 0 outer", "payload", "pop", "pop")] == list("0110")
    assert counts(tracer.stop().result()) == {"outer": (1, 0, 0), "(unnamed)": (1, 0, 0)}


def test_a_program_that_resets_its_environment_is_still_picked_up(start, commands, recording):
    target = start(commands)
    tracer = recording(target)
    target.send("clearenv")
    wait_until(lambda: (target.send("push 0 r"), target.send("pop")) == ("0", "0"))
    assert counts(tracer.stop().result()) == {"r": (1, 0, 0)}


def test_perl_keeps_its_environment(start, recording):
    script = r'$| = 1; print "ready\n"; <STDIN>; { local %ENV = (A => 1); } print "done 0\n"'
    target = start("perl", "-e", script)
    tracer = recording(target)
    assert target.finish() == 0
    tracer.wait().error("NO_MATCHED_SAMPLES", 1)


def test_pythons_package_is_disabled_again_between_recordings(start, recording):
    code = (
        "import nvtx, sys; nvtx.mark(); print('ready', flush=True)\n"
        "for line in sys.stdin:\n"
        "    with nvtx.annotate('r'): print(type(nvtx.get_domain()).__name__, flush=True)"
    )
    target = start(sys.executable, "-c", code)
    for ending in (signal.SIGKILL, signal.SIGINT):
        tracer = recording(target)
        assert [target.step(), target.step()] == ["Domain"] * 2
        outcome = tracer.stop(ending)
        wait_until(lambda: target.step() == "DummyDomain")
    assert counts(outcome.result())["r"][0] >= 1
