"""The values of programs that are unusual, which must be unharmed and never misread."""

import subprocess
import sys
from pathlib import Path

import pytest
from python_probing import PROGRAM, asking_for, assert_cases, messages, traced, values_in
from test_values import CALLS, CASES, OF_CLASS, PARTS, PROBE, sequence, text

from support import FIXED_LAYOUT, TARGETS, selecting, xprobe

LARGE_INTS = 2**64, 10**27, 10**27 - 1, -(10**36) - 7, 2**90, 3**1292, -(2**2048) + 1
UNUSUAL = {
    **{f"probe({number})": {"x": str(number)} for number in LARGE_INTS},
    "probe(2**2048)": {},
    "probe_unfilled('Tuple')": {"x": [None, None], "n": 2},
    "probe_unfilled('List')": {"x": [None, None], "n": 2},
    "probe(tuple.__new__(Point))": {"x": [], "n": 0},
    "probe(Plain.__new__(Plain))": {"x": "<Plain>", **OF_CLASS},
    "probe(Slotted.__new__(Slotted))": {"x": "<Slotted>"},
    "probe(object.__new__(Colour))": {"x": "<Colour>"},
    "probe(types.ModuleType.__new__(types.ModuleType))": {"x": "<module>"},
    "probe([kind.__new__(kind) for kind in (bytearray, set, collections.deque)])": sequence(
        "", [], []
    ),
    "made_with({'a': 3, '__del__': probe}) and None": {"x": "<Made>", "a": 3},
    "probe(os.terminal_size((3, 4)))": sequence(3, 4),
    "probe({Rehashed('k'): 'other', 'k': 5})": {"x": "<dict>", "k": 5, "n": 2},
    "probe({Rehashed('k'): 'other'})": {"x": "<dict>", "n": 1},
    "probe({-2: 'of the same hash', -1: 5})": {"x": "<dict>", "last": 5, "n": 2},
    "probe({**dict.fromkeys(range(1, 70_000)), 0: 3, 'k': 5})": {"x": "<dict>", "first": 3}
    | {"k": 5, "n": 70_001},
    "probe(drained(dict, 300) | {-1: 5})": {"x": "<dict>", "last": 5, "n": 2},
    "probe(drained(dict, 300))": {"x": "<dict>", "n": 1},
    "probe(Asking(k=5))": {"x": "<Asking>"},
    "probe(colliding(Plain(3), 'shared', Agreeing))": {"x": "<Plain>", "a": 3},
    "probe(made_with({Agreeing('a'): 3, 'name': 'n', 7: 7}))": {"x": "<Made>", "name": "n"},
    "probe(made_with({Key('__len__'): 3, Key('__getitem__'): 3}, list))": {"x": []},
    "probe(type(made_with({Agreeing('a'): 3, 'name': 'n'})))": {"x": "<type>", "name": "n"},
    "probe(getattr(thing := Plain(3), Letter.K, thing))": {"x": "<Plain>", "a": 3, **OF_CLASS},
    "probe(type('collections.deque', (), {})())": {"x": "<deque>"},
    "probe({'a' * 2000 + end for end in 'xy'} | {'b'})": {
        "x": ["a" * 1024 + "…"] * 2 + ["b"],
        "n": 3,
    },
    "probe({2**70, 5, -2**70})": {"x": [str(-(2**70)), 5, str(2**70)], "n": 3},
    # The sets of one value share a limit on the empty slots that are searched.
    "probe([drained(set, 3000)] * 6)": text([[2999]] * 5 + [["…"]], [2999], [2999], 6),
}


def test_unusual_objects_are_read_rightly_or_not_at_all(python, capture):
    lines = [f"{source}, TRAPPED" for source in UNUSUAL]
    answers = traced(python, capture, [*PROBE, *PARTS], lines)
    assert_cases(values_in(capture), UNUSUAL)
    assert answers == [[None, []]] * len(lines)


@pytest.mark.parametrize("options", [["--value", "x=x"], ["--label", "args"]], ids=" ".join)
def test_a_pending_signal_is_left_to_the_program(python, capture, options):
    lines = ["[*map(is_interrupted, [2**100, 2**40, 'text', 0.5, None])]"]
    assert traced(python, capture, [*PROBE, *options], lines) == [[True] * 5]


def test_a_str_that_c_has_not_finished_is_not_taken_for_an_empty_one(find_python, capture):
    lines = "exec from _testcapi import unicode_legacy_string as old", "probe(old('abc'))"
    python = find_python("3.9")
    if subprocess.run([python, "-c", "import _testcapi"], check=False).returncode:
        pytest.skip("This Python was built without its test modules.")
    traced(python, capture, [*PROBE, "--value", "x=x"], lines)
    assert values_in(capture) == [{"x": None}]
    assert "x was of type str" in messages(capture, "VALUE_UNREADABLE")[0]


FUNCTIONS = r"""
def shadowed(x): return [lambda: x for x in range(3)] and [x for x in 'ab'] and x
def captured(x): return [x + each for each in range(2)][1]
def deleting(x):
    del x
    return 5
def lazy(x):
    yield lambda: x
def thrown(generator):
    try: generator.throw(KeyError(7))
    except KeyError as error: return error.args[0]
"""
FRAMES = "shadowed(11), captured(12), deleting(13), thrown(lazy(14)), lazy(15).close()"


def test_a_parameter_is_found_however_the_function_uses_it(python, capture):
    options = selecting(*(f"python:__main__:{name}" for name in ("shadowed", "captured", "del*")))
    options += ["-e", "python:__main__:lazy", *asking_for(x="x", result="ret")]
    _, answers = traced(python, capture, options, [f"exec exec({FUNCTIONS!r})", FRAMES])
    assert answers == [11, 13, 5, 7, None]
    # Only some versions report the start of a generator that never runs.
    assert [each["x"] for each in values_in(capture)] in ([11, 12, 13], [11, 12, 13, 14, 15])
    assert [each["result"] for each in values_in(capture, "end")][:3] == [11, 13, 5]


WITH_SUBINTERPRETER = """
import sys
interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")
def probe(x): pass
other = interpreters.create()
interpreters.run_string(other, "def probe(x): print(x, flush=True)\\nprobe(11)")
interpreters.destroy(other)
probe(37)
"""


def test_a_subinterpreter_runs_undisturbed(python, capture):
    options = ["-o", capture, *PROBE, "--value", "x=x"]
    outcome = xprobe("trace", *options, "--", python, "-c", WITH_SUBINTERPRETER)
    assert (outcome.stdout, values_in(capture)) == ("11\n", [{"x": 37}])
    assert "Error" not in outcome.stderr


def test_a_numpy_dtype_has_the_name_that_numpy_gives_it(capture):
    lines = ["exec import numpy as np"]
    lines += ["[probe(np.zeros(1, code)) or np.dtype(code).name for code in '?bBhHiIlLqQefdFDO']"]
    lines += ["probe(type('numpy.ndarray', (), {'dtype': property(trap('dtype'))})())"]
    _, names, _ = traced(sys.executable, capture, [*PROBE, "--value", "dtype=x.dtype"], lines)
    assert [each["dtype"] for each in values_in(capture)] == [*names, None]


@pytest.mark.parametrize("release", ["2.1", "2.2"])
def test_a_tensor_is_read_as_its_release_lays_it_out_or_not_at_all(capture, release):
    options = [*PROBE, *asking_for(shape="x.shape", device="x.device")]
    command = sys.executable, TARGETS / "python_tensor_layouts.py", release
    outcome = xprobe("trace", "-o", capture, *options, "--", *command)
    assert outcome.stdout == "done\n", outcome.stderr
    known = [{"shape": [3, 7], "device": name} for name in ("cpu", "cuda:0", "cuda:3")]
    assert values_in(capture) == known + [{"shape": None, "device": None}] * 3


@pytest.mark.privileged
@pytest.mark.slow
def test_values_under_sanitizers(python, start, recording, capture, sanitized_agent):
    agent = sanitized_agent("address,undefined")
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    settings = [f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0", "PYTHONMALLOC=malloc_debug"]
    # From 3.13, a class with a key that is not a str gets a warning.
    settings += ["PYTHONWARNINGS=ignore::RuntimeWarning"]
    program = start(*FIXED_LAYOUT, "env", *settings, python, PROGRAM, stderr=subprocess.PIPE)
    program.send(f"exec import ctypes; ctypes.CDLL({str(agent)!r}).xprobe_agent_start()")
    cases = {f"probe({source})": expected for source, expected in CASES.items()} | UNUSUAL
    tracer = recording(program, *PROBE, *PARTS)
    for line in cases:
        assert program.send(line), program.process.stderr.read().decode()
    tracer.stop().result()
    assert_cases(values_in(capture), cases)

    # The first of these recordings ends in the middle of a call, and the second at an exit.
    options = ["-e", "python:__main__:*", "--min-duration", "1ns"]
    options += asking_for(first="first", x="x", path='self.scope["path"]', result="ret")
    tracer = recording(program, *options)
    for line in (*CALLS, "exec begun = counting(1, 2); next(begun)"):
        assert program.send(line), program.process.stderr.read().decode()
    tracer.stop().result()
    assert values_in(capture, name="__main__:Request.method") == [{"path": "/a"}]
    tracer = recording(program, *options)
    program.send("exec [*begun]; last = made_with({'__del__': probe})")
    mappings = Path(f"/proc/{program.pid}/maps").read_text().split()
    assert {each for each in mappings if "libxprobe_agent" in each} == {str(agent)}
    program.finish()
    assert program.process.stderr.read() == b""
