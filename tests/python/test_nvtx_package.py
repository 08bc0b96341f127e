"""Python's nvtx package keeps nothing once a recording is over."""

import os
import sys

import pytest

from xprobe.agent import library_path

from support import AGENT_SOURCE, counts

PROGRAM = """if True:
    import sys, nvtx
    def hold():
        global held
        held = nvtx.get_domain("held")
    def work(first, count):
        for number in range(first, first + count):
            with nvtx.annotate(f"request {number}"):
                held.push_range(held.get_event_attributes(f"held {number}", category=f"{number}"))
                held.pop_range()
    def blocks_kept(first):
        work(first, 10)
        before = sys.getallocatedblocks()
        work(first + 10, 5000)
        return sys.getallocatedblocks() - before
    def run_script(path, *calls):
        script = {}
        with open(path) as file: exec(file.read(), script)
        return [script[each]() for each in calls]
    print("ready", flush=True)
    for line in sys.stdin:
        print(eval(line), flush=True)"""
FEW_BLOCKS = 100


def test_nothing_grows_after_a_recording_and_a_held_domain_serves_the_next(start, recording):
    program = start(sys.executable, "-c", PROGRAM)
    for number, line in enumerate(["hold(), work(0, 1)", "work(1, 1)"]):
        tracer = recording(program)
        program.send(line)
        found = counts(tracer.stop().result())
        assert found == {f"request {number}": (1, 0, 0), f"held {number}": (1, 0, 0)}
        assert int(program.send(f"blocks_kept({10_000 * (number + 1)})")) < FEW_BLOCKS


@pytest.mark.parametrize("before", [(), ("on_tool_found", "on_end", "on_end", "on_start")])
def test_a_second_agent_undoes_what_the_first_did(start, before):
    environment = os.environ | {"NVTX_INJECTION64_PATH": str(library_path())}
    program = start(sys.executable, "-W", "error", "-c", PROGRAM, env=environment)
    path, names = AGENT_SOURCE / "nvtx/package.py", "sorted(sys.modules), dir(nvtx.nvtx)"
    program.send("hold()")
    alone = program.send(names)
    program.send(f"run_script('{path}', *{before}, 'on_tool_found', 'on_end')")
    is_cached = "held.get_registered_string('a') is held.get_registered_string('a')"
    assert program.send(is_cached) == "False"
    program.send(f"run_script('{path}', 'on_start')")
    assert program.send(is_cached) == "True"
    assert program.send(names) == alone
