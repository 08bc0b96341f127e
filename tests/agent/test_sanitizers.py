"""Runs the agent, rebuilt with sanitizers, in targets that are built with them too."""

import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from xprobe.collectors.injected.attach import AttachedSession
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.selectors import parse_selector
from xprobe.target.process.process import Process

from support import FIXED_LAYOUT, sanitizer_flags, selecting, wait_until, xprobe

MEMORY, THREADS = "address,undefined", "thread"
# The first tier runs each test under the sanitizer that is likelier to find a fault in it.
MEMORY_FIRST = [MEMORY, pytest.param(THREADS, marks=pytest.mark.slow)]
THREADS_FIRST = [THREADS, pytest.param(MEMORY, marks=pytest.mark.slow)]


@pytest.fixture(scope="module")
def sanitized(build, sanitized_agent):
    """Gives a function that returns a sanitized target's command line, with an agent to match."""

    def command(source, sanitizer):
        flags = sanitizer_flags(sanitizer)
        # NVTX's own headers read their tables without atomics.
        own = ("-Wl,--no-as-needed", "-ltsan") if sanitizer == THREADS else flags
        return [
            *FIXED_LAYOUT,
            "env",
            f"NVTX_INJECTION64_PATH={sanitized_agent(sanitizer)}",
            build(source, *own),
        ]

    return command


class Tally(Sink):
    """Counts the events of ranges named `cycle`, and all that were dropped."""

    events = dropped = 0

    def room(self):
        return 2**62, 2**62

    def emit_batch(self, batch):
        self.events += batch.lines.count(b'"name":"cycle"')

    def lost(self, count):
        self.dropped += count


@pytest.mark.parametrize("sanitizer", MEMORY_FIRST)
def test_the_whole_api(sanitized, sanitizer, capture):
    options = ["--json", *selecting("nvtx:range", "nvtx:mark"), "-o", capture]
    outcome = xprobe("trace", *options, "--", *sanitized("nvtx_api.c", sanitizer), input=b"\n")
    assert outcome.result()["capture"]["events"] == 44
    assert "Sanitizer" not in outcome.stderr


@pytest.mark.parametrize("sanitizer", MEMORY_FIRST)
def test_overflow_reuse_and_a_full_name_table(sanitized, sanitizer, capture):
    options = ["--json", "-e", "nvtx:range", "--buffer-size", "64K", "-o", capture]
    lines = b"unique 40000\nnests 10000\nregister 0 d\nregistered\n"
    expected = 80_002 + 320_000
    if sanitizer == MEMORY:
        lines += b"fork 37 child\n"
        expected += 74
    outcome = xprobe("trace", *options, "--", *sanitized("nvtx_commands.c", sanitizer), input=lines)
    kept = outcome.result()["capture"]
    assert kept["events"] + kept["dropped"] == expected
    assert "Sanitizer" not in outcome.stderr


@pytest.mark.parametrize("sanitizer", THREADS_FIRST)
def test_100_arm_cycles_under_load_leave_nothing_behind(sanitized, sanitizer, start):
    target = start(*sanitized("nvtx_commands.c", sanitizer), stderr=subprocess.PIPE)
    target.send("ranges 1 first")
    target.send("spin 1")
    request = Request.of(Process(target.pid), [parse_selector("nvtx:range")], inject=False)
    for _ in range(100):
        with closing(AttachedSession(request)) as session:
            session.arm()
            session.start()
            target.send("ranges 37 cycle")
            session.stop()
            tally = Tally()
            while session.drain(tally):
                pass
        assert (tally.events, tally.dropped) == (74, 0)
    # The agent says that it is disarmed just before it unmaps the ring.
    wait_until(lambda: "xprobe-ring" not in Path(f"/proc/{target.pid}/maps").read_text())
    assert len(os.listdir(f"/proc/{target.pid}/fd")) <= 5
    target.send("spin 0")
    target.finish()
    assert target.process.stderr.read() == b""
