"""Whole programs, from their start. None of this needs root."""

import asyncio
import inspect
import os
import subprocess
import sys

import pytest

import xprobe as annotations

from python_versions import any_hook
from support import TARGETS, counts, events, script, selecting, xprobe

APP, ANNOTATED = TARGETS / "python_app.py", TARGETS / "python_annotated.py"


def run(capture, options, *command, lines=(), **keywords):
    arguments = ["measure", "--json", "--strict", "-o", capture, *options, "--", *command]
    return xprobe(*arguments, input=script(*lines), **keywords)


def calls(outcome, *names):
    found = counts(outcome.result())
    return [found.get(f"__main__:{each}", [0])[0] for each in names]


def test_everything_is_traced_and_well_formed(python, capture):
    lines = "repeat(everything, 3)", "generators()", "asyncio.run(tasks())"
    outcome = run(capture, ["-e", "python:*:*"], python, APP, lines=lines)
    assert calls(outcome, "fib", "Shape.Inner.method", "logged.<locals>.wrapper") == [15, 3, 3]
    found = counts(outcome.json)
    assert found["asyncio.runners:run"] == found["asyncio:<module>"] == (1, 0, 0)
    assert not any(each[2] for each in found.values())
    assert xprobe("check", capture).status == 0


def test_an_excluded_function_hides_its_callees(python, capture):
    options = [
        "-e",
        "python:*:*",
        "--include",
        "^python_app:",
        "--exclude",
        ":(numbers|in_thread)$",
    ]
    lines = "[leaf() for _ in numbers()]", "in_thread(fib, 1)"
    outcome = run(
        capture, [*options, "--exclude", "wrapper"], python, APP, lines=[*lines, "decorated()"]
    )
    assert calls(outcome, "leaf", "numbers", "in_thread", "fib", "decorated") == [2, 0, 0, 1, 0]
    assert {name.partition(":")[0] for name in counts(outcome.json)} == {"__main__"}


@any_hook
def test_regexes_neither_backtrack_nor_import_anything_in_the_target(python, capture):
    slow = "load_" * 40
    program = (
        f"import sys\ndef {slow}(): pass\ndef load_handler(): pass\ndef test_handler(): pass\n"
    )
    program += (
        f"{slow}(); load_handler(); test_handler(); print('re' in sys.modules, file=sys.stderr)"
    )
    options = ["-e", "python:*:*", "--include", r"^__main__:(?!test_)(\w+_?)+handler$"]
    options += ["--exclude", r"(\w*)*!"]
    outcome = run(capture, options, python, "-c", program)
    assert counts(outcome.result()) == {"__main__:load_handler": (1, 0, 0)}
    alone = subprocess.run([python, "-c", program], capture_output=True, text=True, check=True)
    assert alone.stderr.strip() in outcome.stderr.splitlines()


@any_hook
def test_profile_and_noprofile_as_builtins(python, capture):
    options, names = (
        ["-e", "python:*:*", "--builtins"],
        ("seen", "unseen", "outside", "loud", "quiet"),
    )
    outcome = run(capture, options, python, ANNOTATED, "builtins")
    assert calls(outcome, *names) == [2, 0, 2, 1, 0]
    assert not any("xprobe" in name for name in counts(outcome.json))
    only = run(capture, [*options, "--only-profiled"], python, ANNOTATED, "builtins")
    assert {name: each[0] for name, each in counts(only.result()).items()} == {
        "__main__:seen": 2,
        "__main__:loud": 1,
    }


def test_profile_and_noprofile_imported(capture):
    outcome = run(capture, ["-e", "python:__main__:*"], sys.executable, ANNOTATED)
    assert calls(outcome, "seen", "unseen", "outside", "loud", "quiet") == [2, 0, 2, 1, 0]


def test_forked_and_started_children_are_recorded(python, capture):
    child = [python, "-c", "def leaf(): pass\nleaf(); leaf()"]
    lines = "leaf()", "in_child(repeat, leaf, 4)", "import subprocess", f"subprocess.call({child})"
    options = ["-e", "python:__main__:leaf", "-e", "python:__main__:in_child", "--by", "pid"]
    rows = run(capture, options, "sh", "-c", '"$@"; true', "sh", python, APP, lines=lines).result()
    found = sorted(
        (each["name"], each["count"], each["unmatched_end"]) for each in rows["measurements"]
    )
    assert found == [("__main__:in_child", 1, 0), *[("__main__:leaf", n, 0) for n in (1, 2, 4)]]


@pytest.mark.parametrize("has_own", [False, True])
@any_hook
def test_the_program_sees_its_own_path_and_sitecustomize(python, capture, tmp_path, has_own):
    (tmp_path / ("sitecustomize.py" if has_own else "other.py")).write_text("value = 7")
    program = "import sys; own = sys.modules.get('sitecustomize')\n"
    program += "print(sys.path, own.value if own else 0, sorted(sys.modules))"
    environment = {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.check_output(
        [python, "-c", program], env=os.environ | environment, text=True
    )
    traced = xprobe(
        "trace",
        "-o",
        capture,
        "-e",
        "python:__main__:*",
        "--",
        python,
        "-c",
        program,
        env=environment,
    )
    assert traced.stdout.replace("'atexit', ", "") == plain.replace("'atexit', ", "")
    assert (" 7 " in plain) == has_own


def test_spans_and_marks(capture):
    program = """if True:
        import asyncio, xprobe
        @xprobe.span("call")
        def call(): xprobe.mark("in \\udcff it")
        shared = xprobe.span("task")
        @xprobe.span("call")
        async def task():
            with shared: await asyncio.sleep(0)
        async def tasks(): await asyncio.gather(task(), task())
        block = xprobe.span("block")
        with block, block, xprobe.span("other"):
            call()
        asyncio.run(tasks())"""
    options = selecting("span:*l*", "span:task", "mark:*")
    result = run(capture, options, sys.executable, "-c", program).result()
    assert counts(result) == {"block": (2, 0, 0), "call": (3, 0, 0), "task": (2, 0, 0)}
    assert [(each["name"], each["count"]) for each in result["instants"]] == [("in \\udcff it", 1)]
    assert [each["attrs"] for each in events(capture, name="task")] == [{"async": True}] * 4
    first, second, *ends = (each["span_id"] for each in events(capture, name="task"))
    assert ends == [first, second]


def test_annotations_change_nothing_without_a_recording():
    def double(number):
        """Twice."""
        return 2 * number

    async def later():
        return 3

    assert annotations.profile(double) is annotations.noprofile()(double) is double
    with annotations.noprofile, annotations.profile(), annotations.span("block"):
        assert annotations.span("call")(double)(4) == 8
    assert double.__doc__ == "Twice."
    assert inspect.iscoroutinefunction(wrapped := annotations.span("task")(later))
    assert asyncio.run(wrapped()) == 3
    for misuse in (annotations.span, annotations.mark, annotations.profile):
        with pytest.raises(TypeError):
            misuse(len)


def test_a_python_that_ignores_its_environment_is_refused(capture):
    refused = run(capture, ["-e", "python:*:*"], sys.executable, "-W", "error", "-uI", "-c", "1")
    assert "with -I" in refused.error("COLLECTOR_UNAVAILABLE", 1)["message"]
    wrapped = run(capture, ["-e", "python:*:*"], "env", sys.executable, "-I", "-c", "1")
    assert "needs --pid" in str(wrapped.error("NO_MATCHED_SAMPLES", 1)["hints"])


@pytest.mark.parametrize(
    "options",
    [
        ["-e", "python:*:*", "--include", "("],
        ["-e", "python:*:*", "--label", "colour"],
        ["-e", "syscall:read", "--exclude", "x"],
    ],
)
def test_bad_options(capture, options):
    assert run(capture, options, "true").error("INVALID_USAGE", 2)["hints"]


@pytest.mark.parametrize("regex", [r"(\w+)_\1", r"(\w{99}){99}", "("])
def test_a_regex_that_could_hang_the_target_never_reaches_it(regex, tmp_path):
    options = "--json", "-e", "python:*:*", "--exclude", regex
    outcome = xprobe("measure", *options, "--", "touch", tmp_path / "ran")
    assert "regular expression" in outcome.error("INVALID_USAGE", 2)["message"]
    assert not (tmp_path / "ran").exists()
