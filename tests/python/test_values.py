"""The values of Python calls: what is read, what is not, and that the program cannot tell."""

import re
import sys

import pytest
from python_probing import PROGRAM, asking_for, assert_cases, messages, traced, values_in

from xprobe.agent.layout import XP
from xprobe.values import parse_condition
from xprobe.values.limits import LONGEST_STRING_BYTES, MOST_VALUES

from python_versions import any_hook
from support import codes, counts, events, measure, records, script, selecting, warning, xprobe

PROBE = ["-e", "python:__main__:probe"]
PARTS = asking_for(
    x="x",
    a="x.a",
    name="x.name",
    first="x[0]",
    last="x[-1]",
    k='x["k"]',
    n="len(x)",
    shared="x.shared",
)
OF_CLASS = {"shared": "of the class"}


def sequence(*items):
    return {"x": [*items], "first": items[0], "last": items[-1], "n": len(items)}


def text(whole, first, last, length):
    return {"x": whole, "first": first, "last": last, "n": length}


CASES = {
    "None": {},
    "True": {"x": True},
    "-37": {"x": -37},
    "-2**63": {"x": -(2**63)},
    "2**64 - 1": {"x": 2**64 - 1},
    "2**64": {"x": str(2**64)},
    "-2**63 - 1": {"x": str(-(2**63) - 1)},
    "10**5000": {},
    "Number(2**70)": {"x": str(2**70)},
    "[0.1, 3.0, 1e999, -1e999, float('nan')]": sequence(0.1, 3.0, "inf", "-inf", "nan"),
    "''": {"x": "", "n": 0},
    "'\"a\\0\\\\\\n'": text('"a\0\\\n', '"', "\n", 5),
    "'é€😀\\ud800z'": text("é€😀\\xed\\xa0\\x80z", "é", "z", 5),
    "'a' * 1024": text("a" * 1024, "a", "a", 1024),
    "'a' * 1025": text("a" * 1024 + "…", "a", "a", 1025),
    "'€' * 400": text("€" * 341 + "…", "€", "€", 400),
    "Key('a€')": text("a€", "a", "€", 2),
    "Key('aé')": text("aé", "a", "é", 2),
    "Letter.K": text("k", "k", "k", 1) | {"name": "K"},
    "b'\\0a\\xff'": text("\0a\\xff", 0, 255, 3),
    "bytearray(b'ab')": text("ab", 97, 98, 2),
    "[]": {"x": [], "n": 0},
    "(1, ['a', None], Plain(1))": sequence(1, ["a", None], "<Plain>"),
    "[*range(600)]": {"x": [*range(512), "…"], "first": 0, "last": 599, "n": 600},
    "['b' * 1000] * 40": text(["b" * 1000] * 30 + ["…"], "b" * 1000, "b" * 1000, 40),
    "[cycle := [], cycle.append(cycle)][0]": text(*[[[[[["…"]]]]]] * 3, 1),
    "{9, 'b', 1, Number(5), 'a'}": {"x": ["a", "b", 1, 5, 9], "n": 5},
    "frozenset([1, 9])": {"x": [1, 9], "n": 2},
    "collections.deque([3, 4])": sequence(3, 4),
    "Row([3, 4])": sequence(3, 4),
    "Odd([3, 4])": {"x": [3, 4]},
    "Point(3, 'p')": sequence(3, "p") | {"a": 3, "name": "p"},
    "{'k': 5}": {"x": "<dict>", "k": 5, "n": 1},
    "{0: 'zero', -1: 'minus', 'k': 5}": text("<dict>", "zero", "minus", 3) | {"k": 5},
    "{Key('k'): 5}": {"x": "<dict>", "n": 1},
    "{Letter.K: 5}": {"x": "<dict>", "k": 5, "n": 1},
    "collections.OrderedDict(k=5)": {"x": "<OrderedDict>", "k": 5, "n": 1},
    "collections.defaultdict(trap('factory'))": {"x": "<defaultdict>", "n": 0},
    "Defaulting(j=1)": {"x": "<Defaulting>", "n": 1},
    "Plain(3)": {"x": "<Plain>", "a": 3, **OF_CLASS},
    "having(Plain(3), shared='own')": {"x": "<Plain>", "a": 3, "shared": "own"},
    "colliding(Plain(3), 'name')": {"x": "<Plain>", "a": 3, **OF_CLASS},
    "Plain": {"x": "<type>", **OF_CLASS},
    "Slotted(3)": {"x": "<Slotted>", "a": 3},
    "Data(3)": {"x": "<Data>", "a": 3, "name": "default"},
    "types.SimpleNamespace(a=3)": {"x": "<SimpleNamespace>", "a": 3},
    "module_with(a=3, __getattr__=trap('module'))": {"x": "<module>", "a": 3},
    "Colour.RED": {"x": "Colour.RED", "name": "RED"},
    "Level.HIGH": {"x": 41, "name": "HIGH"},
    "Computed()": {"x": "<Computed>"},
    "Cached()": {"x": "<Cached>"},
    "warmed(Cached())": {"x": "<Cached>", "a": "cached"},
    "Fallback(3)": {"x": "<Fallback>", "a": 3, **OF_CLASS},
    "Intercepting(3)": {"x": "<Intercepting>"},
    "Thief()": {"x": "<Thief>"},
    "sys.stdin": {"x": "<TextIOWrapper>"},
}


def test_the_agent_has_the_stated_limits():
    assert (XP.MOST_VALUES, XP.LONGEST_STRING) == (MOST_VALUES, LONGEST_STRING_BYTES)


def test_every_sort_of_object_is_read_and_none_of_the_programs_code_runs(python, capture):
    lines = [f"probe({source})" for source in CASES]
    lines += [
        "TRAPPED",
        "state_after_probing([Plain([]), Data(3), 'é' * 9, [Plain(1)], {'k': []}])",
    ]
    *_, trapped, is_unchanged = traced(python, capture, [*PROBE, *PARTS], lines)
    assert_cases(values_in(capture)[:-5], CASES)
    assert (trapped, is_unchanged) == ([], True)
    assert "In 5 calls, x was cut, and has … there." in "".join(messages(capture, "VALUE_CUT"))
    assert xprobe("check", capture).status == 0


CALLS = (
    "every_sort(1, only=3)",
    "every_sort(11, 12, 13, 14, only=15, first=16)",
    "closing(21, 22)",
    "caught(failing, 31)",
    "len([*counting(3, 42)])",
    "asyncio.run(waiting(51))",
    "Request('/a').method(61)",
    "in_child(closing, 71, 72)",
)


@pytest.mark.parametrize("held", [[], ["--min-duration", "1ns"]], ids=["at once", "held"])
def test_parameters_are_read_at_the_start_and_the_result_at_the_end(python, capture, held):
    names = "every_sort", "closing", "failing", "counting", "waiting", "Request.method"
    options = selecting(*(f"python:__main__:{name}" for name in names))
    options += asking_for(
        first="first",
        second="second",
        args="args",
        only="only",
        named='kwargs["first"]',
        path='self.scope["path"]',
        kind="self.__class__.__name__",
        result="ret",
    )
    answers = traced(python, capture, [*options, *held], CALLS)
    assert answers == [["changed"], ["changed"], [[21], 22], 31, 3, 52, 61, 0]
    assert values_in(capture) == [
        {"first": 1, "second": 2, "args": [], "only": 3, "named": None},
        {"first": 11, "second": 12, "args": [13, 14], "only": 15, "named": 16},
        {"first": 21, "second": 22},
        {"first": 31},
        {"first": 3, "second": 42},
        {"first": 51},
        {"path": "/a", "kind": "Request"},
        {"first": 71, "second": 72},
    ]
    results = [["changed"], ["changed"], [[21], 22], None, "counted", 52, 61, [[71], 72]]
    assert values_in(capture, "end") == [{"result": each} for each in results]
    assert messages(capture, "VALUE_UNREADABLE")[-1] == (
        "In 1 call, result is null. The function raised an exception, or was closed, and so "
        "returned nothing."
    )


def test_a_class_that_changes_is_looked_at_again(python, capture):
    changes = (
        "Plain.a = property(trap('late'))",
        "del Plain.a",
        "Plain.__getattribute__ = trap('late')",
    )
    lines = ["exec thing = Fallback(37)", "probe(thing), probe(thing)"]
    lines += [f"exec {change}; probe(thing); probe(thing)" for change in changes]
    *_, trapped = traced(python, capture, [*PROBE, "--value", "a=x.a"], [*lines, "TRAPPED"])
    assert ([each["a"] for each in values_in(capture)], trapped) == ([37, 37, None, None] * 2, [])


def test_a_call_with_no_frame_does_not_take_its_callers_locals(python_312_or_later, capture):
    lines = "probe(37)", "start_without_frame(probe)"
    traced(python_312_or_later, capture, [*PROBE, "--value", "x=x"], lines)
    assert values_in(capture) == [{"x": 37}, {"x": None}]


def test_what_cannot_be_read_is_counted_with_what_would_work(python, capture):
    options = ["-e", "python:__main__:handle"]
    options += asking_for(
        path="request.url.path",
        user="request.userid",
        key='request.scope["paht"]',
        other='request.scope["other"]',
        size="len(request.user_id)",
        whole="request",
    )
    traced(python, capture, options, ["[handle(Request('/a')) for _ in range(37)]"])
    assert [
        each.removeprefix("In 37 calls, ") for each in messages(capture, "VALUE_UNREADABLE")
    ] == [
        "path is null. In the first, Request.url is a property or a method, and xprobe runs none "
        'of the program\'s code. Try request.scope["path"].',
        "user is null. In the first, request was of type Request, and had no attribute userid. "
        "Try request.user_id.",
        'key is null. In the first, request.scope was of type dict, and had no item ["paht"]. '
        'Try request.scope["path"].',
        'other is null. In the first, request.scope was of type dict, and had no item ["other"].',
        "size is null. In the first, request.user_id was of type int, which has no length.",
        "whole is only an object's type and address. In the first, request was of type Request. "
        "Its stored attributes are scope, user_id.",
    ]


def test_pydantic_and_numpy(capture):
    cases = {
        "Model(a=3)": {"x": "<Model>", "a": 3},
        "np.zeros((2, 3), 'f4')": {"x": "<ndarray>", "shape": [2, 3], "last": 3, "n": 2}
        | {"ndim": 2, "dtype": "float32", "device": "cpu"},
        "np.array(7)": {
            "x": "<ndarray>",
            "shape": [],
            "ndim": 0,
            "dtype": "int64",
            "device": "cpu",
        },
        "[np.int8(-3), np.uint64(2**63), np.float32(0.5), np.float64(2), np.bool_(1)]": {
            "x": [-3, 2**63, 0.5, 2.0, True],
            "n": 5,
        },
    }
    options = asking_for(x="x", a="x.a", shape="x.shape", last="x.shape[-1]", n="len(x)")
    options += asking_for(ndim="x.ndim", dtype="x.dtype", device="x.device")
    lines = ["exec import numpy as np, pydantic", "exec class Model(pydantic.BaseModel): a: int"]
    lines += [*(f"probe({source})" for source in cases), "collections_while_probing(np.zeros(3))"]
    *_, collections = traced(sys.executable, capture, [*PROBE, *options], lines)
    assert_cases(values_in(capture)[:-1000], cases)
    # Before 3.12, the interpreter allocates a frame object for the hook in each call.
    assert collections <= traced(sys.executable, capture, PROBE, lines)[-1]


LITERALS = "5", "5.0", "5.5", "'5'", "'a'", "b'a'", "'é'", "'\\\\xff'", "b'\\xff'", "True", "None"
LITERALS += "2**53 + 1", "2**64", "1e999", "float('nan')", "[5]", "'a' * 2000", "-6"


@any_hook
@pytest.mark.parametrize(
    ("condition", "left_out"),
    [
        ("x == 5", 8),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in [
                ("x != 5", 3),
                ("x > 5", 3),
                ("x <= -6", 3),
                ("x == é", 6),
                ("x == \\xff", 0),
                ("x == inf", 7),
                (f"x == {2**53}", 11),
                ("x == true", 7),
                ("x == null", 0),
                ("x ~ a", 0),
            ]
        ),
    ],
)
def test_where_leaves_out_only_calls_that_fail_it(python, tmp_path, condition, left_out):
    options, lines = [*PROBE, "--value", "x=x"], [f"probe({each})" for each in LITERALS]
    whole, part = tmp_path / "whole.jsonl", tmp_path / "part.jsonl"
    traced(python, whole, options, lines)
    traced(python, part, [*options, "--where", condition], lines)
    holds = parse_condition(condition).holds
    passing = [[each for each in values_in(path) if holds(each["x"])] for path in (whole, part)]
    assert passing[0] == passing[1]
    assert len(values_in(part)) == len(values_in(part, "end"))
    in_target = [each for each in messages(part, "WHERE_FILTER") if "inside the target" in each]
    assert sum(int(each.split()[0]) for each in in_target) == left_out


@any_hook
def test_a_function_whose_calls_are_all_left_out_has_still_fired(python, capture):
    options = [*PROBE, "--value", "x=x", "--where", "x > 100"]
    traced(python, capture, options, ["[probe(each) for each in range(37)]"])
    assert not events(capture)
    assert not messages(capture, "PROBE_NEVER_FIRED")
    assert messages(capture, "WHERE_FILTER") == [
        "37 Python calls failed --where (x > 100) inside the target, and left no events."
    ]


@any_hook
def test_a_key_may_be_at_the_other_end_of_a_selected_span(python, capture):
    pair = ["--from", "python:__main__:every_sort:entry", "--to", "python:__main__:probe:return"]
    lines = ["[probe(every_sort(1, only=2)[0]) for _ in range(37)]", "probe('other')"]
    traced(python, capture, [*pair, "--key", "ret[0]", "--to-key", "x"], lines)
    assert [*counts(measure(capture)).values()] == [(37, 0, 1)]


@any_hook
def test_long_strings_pair_by_all_of_their_text(python, capture):
    pair = ["--from", "python:__main__:probe:entry", "--to", "python:__main__:handle:entry"]
    lines = ["[probe(start * 2000 + end) for start in 'a€' for end in 'xyz']"]
    lines += ["handle([start * 2000 + end for start in 'a€' for end in 'xyw'])"]
    traced(python, capture, [*pair, "--key", "x", "--to-key", "request"], lines)
    assert [each[:2] for each in counts(measure(capture)).values()] == [(4, 2)]
    assert re.fullmatch("a{1024}…#[0-9a-f]+", values_in(capture)[0]["x"])


BY_LETTER = [*PROBE, "--value", "x=x", "--where", "x != c"]
LETTERS = "len([*map(probe, 'a' * 37 + 'b' * 11 + 'c' * 5)])"


def counts_by_letter(result):
    return {row["values"]["x"]: row["count"] for row in result["measurements"]}


@any_hook
def test_totals_split_by_a_value(python):
    options = ["--json", "--aggregate", *BY_LETTER, "--by", "x"]
    outcome = xprobe("measure", *options, "--", python, PROGRAM, input=script(LETTERS))
    assert counts_by_letter(outcome.result()) == {"a": 37, "b": 11}


@any_hook
@pytest.mark.privileged
@pytest.mark.slow
def test_a_recording_for_explain_has_values(python, capture):
    traced(python, capture, ["--explain", *BY_LETTER], [LETTERS])
    assert counts_by_letter(measure(capture, *PROBE, "--by", "x")) == {"a": 37, "b": 11}


@any_hook
def test_a_launched_command_reports_a_parameter_that_no_function_has(python, capture):
    options = ["-e", "python:__main__:handle", "--value", "r=reqest.user_id"]
    traced(python, capture, options, ["handle(None)"])
    assert messages(capture, "VALUE_MISSING") == [
        "reqest.user_id cannot be read from python:__main__:handle. No function of it has a "
        "parameter reqest. Did you mean request?"
    ]


@pytest.mark.privileged
def test_a_parameter_that_no_function_has_fails_before_the_agent_is_loaded(python, start):
    program = start(python, PROGRAM)
    options = ["--pid", program.pid, "-e", "python:__main__:every_sort", "--value", "n=size"]
    error = xprobe("measure", "--json", *options).error("INVALID_USAGE", 2)
    assert error["message"].endswith("The parameters are first, second, only, args, kwargs.")
    with open(f"/proc/{program.pid}/maps") as mappings:
        assert "xprobe" not in mappings.read()


@pytest.mark.privileged
def test_each_recording_of_a_running_process_has_its_own_values(python, start, recording, capture):
    program = start(python, PROGRAM)
    program.send("exec begun = counting(1, 2); next(begun)")
    both = selecting("python:__main__:closing", "python:__main__:counting", "python:__main__:probe")
    tracer = recording(program, "--children", *both, *asking_for(one="first", result="ret"))
    program.send("closing(3, 4), [*begun], in_child(closing, 5, 6)")
    result = tracer.stop().result()
    assert values_in(capture) == [{"one": 3}, {"one": 5}]
    results = [each["result"] for each in values_in(capture, "end")]
    assert results == [[[3], 4], "counted", [[5], 6]]
    assert warning(result, "VALUE_MISSING")["selector"] == "python:__main__:probe"
    names = [probe["values"] for probe in records(capture)[0]["probes"]]
    assert names == [["one", "result"], ["one", "result"], ["result"]]

    for options, expected in ((asking_for(two="second"), {"two": 8}), ([], None)):
        tracer = recording(program, "-e", "python:__main__:closing", *options)
        program.send("closing(7, 8)")
        result = tracer.stop().result()
        assert (values_in(capture), values_in(capture, "end")) == ([expected], [None])
        assert counts(result) == {"__main__:closing": (1, 0, 0)}
        assert not any(code.startswith("VALUE_") for code in codes(result))
    program.finish()
