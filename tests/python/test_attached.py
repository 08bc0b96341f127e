"""Python functions in an interpreter that is already running, with its main thread in a read."""

import re
from collections import Counter

import pytest

from python_versions import any_hook
from support import TARGETS, by_name, codes, counts, events, selecting, wait_until, warning, xprobe

pytestmark = pytest.mark.privileged


def own(*names):
    return selecting(*(f"python:__main__:{each}" for each in names))


def calls(result):
    found = {name.partition(":")[2]: each for name, each in counts(result).items()}
    assert {each[1:] for each in found.values()} == {(0, 0)}, found
    return {name: each[0] for name, each in found.items()}


def test_counts_equal_cprofiles(app, during):
    theirs = app.ask("by_cprofile(everything, 37)")
    result = during(app, [*own("*"), "--label", "line"], "repeat(everything, 37)")
    ours = {name: each for name, each in calls(result).items() if "<module>" not in name}
    assert {re.search(r":(\d+)\)$", name)[1]: each for name, each in ours.items()} == theirs
    assert {name.partition(" ")[0] for name in ours} == {
        *("repeat", "everything", "fib", "fails", "cached", "größe", "decorated"),
        *("logged.<locals>.wrapper", "decorated.<locals>.nested", "Shape.Inner.method"),
        *("Shape.method", "Shape.static", "Shape.of_class", "Shape.size"),
    }
    assert result["capture"]["dropped"] == 0
    assert all(each["probe_cost_ns"] > 0 for each in result["measurements"])


def test_recursion_by_depth_and_detach_restores_everything(app, during, has_monitoring):
    before = app.ask("state()")
    for _ in range(2):
        result = during(
            app, [*own("fib"), "-e", "span:*", "--tree"], "repeat(fib, 5, 10)", "leaf()"
        )
        assert [each["count"] for each in result["tree"]] == [
            5,
            10,
            20,
            40,
            80,
            160,
            260,
            220,
            80,
            10,
        ]
        assert ("PYTHON_SLOWED" in codes(result)) != has_monitoring
        assert not codes(result) & {"PYTHON_HOOK_DISPLACED", "PYTHON_THREADS_MISSED"}
        assert app.ask("state()") == before
    # It was switched off twice, as not selected.
    assert calls(during(app, own("leaf"), "leaf()")) == {"leaf": 1}
    app.finish()


def test_a_generator_or_coroutine_is_one_span(app, during, capture):
    names = ("numbers", "guarded", "delegating", "waits", "sleeps", "stream", "leaf")
    result = during(app, own(*names), "repeat(generators, 3)", "asyncio.run(tasks())")
    assert calls(result) == dict(zip(names, (12, 3, 3, 7, 1, 1, 9), strict=True))
    waits = events(capture, name="__main__:waits")
    assert [each["phase"] for each in waits] == ["begin"] * 7 + ["end"] * 7
    assert all(each["attrs"]["async"] for each in waits)


def test_every_thread_and_modules_imported_later(app, during, capture, tmp_path):
    (tmp_path / "later.py").write_text("class A:\n  def f(self):\n    def g(): pass\n    g()\n")
    lines = "in_old_thread(3)", "in_thread(repeat, leaf, 5)", "in_bare_thread(7)"
    later = f"sys.path.append({str(tmp_path)!r})", "import later", "later.A().f()"
    result = during(
        app, [*own("leaf"), "-e", "python:later:A.f*", "-e", "python:never:f"], *lines, *later
    )
    assert calls(result) == {"leaf": 15, "A.f": 1, "A.f.<locals>.g": 1}
    threads = Counter(each["tid"] for each in events(capture, name="__main__:leaf", phase="end"))
    assert sorted(threads.values()) == [3, 5, 7]
    assert warning(result, "PYTHON_NOT_LOADED")["selector"] == "python:never:f"
    assert "PYTHON_THREADS_MISSED" not in codes(result)


def test_native_threads_are_recorded_or_owned_up_to(app, during, has_monitoring):
    result = during(app, own("leaf"), "leaf()", "repeat(in_native_thread, 3)")
    if has_monitoring:
        assert calls(result) == {"leaf": 4}
    else:
        assert "3 times" in warning(result, "PYTHON_THREADS_MISSED")["message"]


def test_other_tools_keep_working(app, during, recording, has_monitoring):
    app.send("exec lines = []; tracer = lambda frame, *_: lines.append(frame.f_lineno) or tracer")
    traced = "[sys.settrace(tracer), fib(4), sys.settrace(None), len(lines), lines.clear()][3]"
    expected = app.ask(traced), app.ask("by_cprofile(leaf, 5)")
    tracer = recording(app, *own("fib", "leaf"))
    assert (app.ask(traced), app.ask("by_cprofile(leaf, 5)")) == expected
    result = tracer.stop().result()
    assert calls(result) == {"fib": 9} | ({"leaf": 5} if has_monitoring else {})
    assert ("PYTHON_HOOK_DISPLACED" in codes(result)) != has_monitoring

    app.send("exec import cProfile; profiler = cProfile.Profile(); profiler.enable()")
    if has_monitoring:
        assert calls(during(app, own("leaf"), "leaf()")) == {"leaf": 1}
        app.send("[sys.monitoring.use_tool_id(each, 'other') for each in (3, 4)]")
    xprobe("trace", "--json", "--pid", app.pid, *own("leaf")).error("PROFILER_IN_USE", 1)
    app.send("repeat(größe, 3)")
    assert app.ask("[s.callcount for s in profiler.getstats() if s.code is größe.__code__]") == [3]


def test_the_hooks_go_when_xprobe_is_killed_and_from_a_forked_child(app, recording):
    before = app.ask("state()")
    tracer = recording(app, *own("*"))
    assert app.ask("state()") != before
    assert app.ask("in_child(state)") == before
    tracer.process.kill()
    wait_until(lambda: app.ask("state()") == before)
    app.finish()


@any_hook
def test_list_and_validate_load_nothing(app):
    def listed(glob):
        result = xprobe("list", "--json", "--pid", app.pid, glob).result()
        return {each["selector"].removeprefix("python:") for each in result["selectors"]}

    names = "Shape.Inner.method", "Shape.size", "Shape.static", "Shape.of_class", "größe", "cached"
    names += "decorated", "decorated.<locals>.nested", "logged.<locals>.wrapper"
    assert listed("python:python_app:*") >= {f"__main__:{each}" for each in names}
    assert listed("JSONDecoder.raw*") == {"json.decoder:JSONDecoder.raw_decode"}
    assert listed("python:gil") == {"gil"}
    result = xprobe("validate", "--json", "--pid", app.pid, *own("Shape.s*", "fob")).result()
    assert result["probes"][0]["symbols"] == ["__main__:Shape.size", "__main__:Shape.static"]
    assert result["needs_injection"]
    with open(f"/proc/{app.pid}/maps") as maps:
        assert "xprobe" not in maps.read()


@any_hook
def test_labels(app, during):
    app.send("exec class Loud: __repr__ = lambda self: os._exit(1)")
    lines = "plain(-1, 'x' * 50, Loud())()", "takes(1.5, a=2)", "plain(10**30, b'\\n')()"
    result = during(app, [*own("plain", "takes"), "--label", "args,file"], *lines)
    assert {name.removesuffix(f" ({TARGETS}/python_app.py)") for name in calls(result)} == {
        f"plain(number=-1, text='{'x' * 40}'…, thing=<Loud>)",
        "plain(number=<int>, text=b'\\n', thing=None)",
        "takes(given=<tuple>, named=<dict>)",
    }


def test_a_main_module_also_goes_by_its_own_name(start, during, python_312_or_later):
    app = start(python_312_or_later, "-m", "targets.python_app", cwd=TARGETS.parent)
    result = during(app, ["-e", "python:targets.python_app:fib"], "fib(5)")
    assert calls(result) == {"fib": 15}
    assert not result["warnings"][1:]


def test_limits_pairs_and_filters(start_app, during, recording, python_312_or_later):
    app = start_app(python_312_or_later)
    tracer = recording(app, *own("leaf"), "--samples", "11")
    app.send("repeat(leaf, 100)")
    assert calls(tracer.wait().result()) == {"leaf": 11}
    pair = ["--from", "python:__main__:leaf:return", "--to", "python:python_app:fib:entry"]
    (paired,) = during(app, pair, "[(leaf(), fib(0)) for _ in range(13)]")["measurements"]
    assert (paired["count"], paired["match"]) == (13, "stack-nested")
    lines = "repeat(leaf, 1)", "repeat(time.sleep, 1, 0.6)"
    result = during(app, [*own("repeat"), "--min-duration", "500ms"], *lines)
    assert calls(result) == {"repeat": 1}
    assert by_name(result)["__main__:repeat"]["latency_ns"]["min"] >= 600_000_000


def test_a_call_under_way_is_an_unmatched_end(app, recording):
    app.send("exec waiting = guarded(); next(waiting)")
    tracer = recording(app, *own("guarded", "leaf"))
    app.send("list(waiting)")
    assert counts(tracer.stop().result()) == {
        "__main__:guarded": (0, 0, 1),
        "__main__:leaf": (1, 0, 0),
    }


def test_a_full_ring_counts_what_it_drops(start_app, during, python_312_or_later):
    app = start_app(python_312_or_later)
    result = during(app, [*own("leaf"), "--buffer-size", "64K"], "repeat(leaf, 123_457)")
    assert result["capture"]["dropped"] > 0
    assert result["capture"]["events"] + result["capture"]["dropped"] == 2 * 123_457


def test_deep_recursion_fails_where_it_did(app, recording):
    app.send(
        "exec exec('def down(n):\\n try: return down(n + 1)\\n except RecursionError: return n')"
    )
    depth = app.ask("down(0)")
    tracer = recording(app, *own("down"))
    assert app.ask("down(0)") == depth
    assert calls(tracer.stop().result()) == {"down": depth + 1}


def test_what_is_no_supported_python_is_refused_by_name(start, build):
    target = start(build("simple.c"))
    refused = xprobe("trace", "--json", "--pid", target.pid, "-e", "python:*:*")
    assert "no CPython" in refused.error("UNSUPPORTED_INTERPRETER", 1)["message"]


def test_aggregate(start_app, background, python_312_or_later):
    app = start_app(python_312_or_later)
    options = selecting("python:python_app:fib", "python:*:numbers", "python:gc")
    for _ in range(2):
        tracer = background("measure", "--json", "--aggregate", "--pid", app.pid, *options)
        app.send("[fib(20), list(numbers()), gc.collect()]")
        result = tracer.stop().result()
        found = {name: each[0] for name, each in counts(result).items()}
        assert found == {"__main__:fib": 21_891, "__main__:numbers": 1, "gc": 1}
        assert by_name(result)["__main__:fib"]["probe_hits"] > 2


@pytest.mark.parametrize("options", [[], ["--min-duration", "1ns"]], ids=["events", "totals"])
def test_the_hits_of_callees_count_towards_probe_cost(app, during, has_monitoring, options):
    lines = "repeat(lambda: (leaf(), cached()), 37)"
    result = during(app, [*own("repeat", "leaf"), *options], lines)
    repeat, leaf = (by_name(result)[f"__main__:{name}"] for name in ("repeat", "leaf"))
    # A profile hook runs for the lambda and for `cached` too, though neither is selected.
    assert repeat["probe_hits"] == 2 + 37 * (2 if has_monitoring else 6)
    assert repeat["probe_cost_ns"] > 37 * leaf["probe_cost_ns"] / 2


def test_a_hot_spots_selector_times_it(start_app, during, python_312_or_later):
    app = start_app(python_312_or_later)
    (profile,) = during(app, ["-e", "python:sample", "--blocking"], "fib(33)")["profiles"]
    assert calls(during(app, ["-e", profile["hot_spots"][0]["selector"]], "fib(5)")) == {"fib": 15}


def test_times_are_on_the_monotonic_clock(start_app, during, capture, python_312_or_later):
    """Calls this close together are stamped from the processor's counter."""
    app = start_app(python_312_or_later)
    during(app, own("leaf"), "exec times = [leaf() or time.monotonic_ns() for _ in range(50_000)]")
    theirs, slack_ns = app.ask("times"), 300
    ours = [each["ts_ns"] for each in events(capture, phase="end")]
    assert len(ours) == 50_000
    between = zip(theirs, ours[1:], theirs[1:], strict=False)
    assert all(before - slack_ns < at < after + slack_ns for before, at, after in between)
