"""Exact counts on real processes, one hazard at a time."""

import pytest

from support import (
    by_name,
    counts,
    events,
    is_patched,
    measure,
    records,
    selecting,
    slow,
    warning,
    xprobe,
)

pytestmark = pytest.mark.privileged


def test_threads_old_and_new(build, start, measured, capture, backend):
    target = start(build("threads.c"))
    result, _ = measured(target, *selecting("uprobe:threads:work", "uprobe:threads:leaf"))
    assert counts(result) == {"work": (4 * 1237, 0, 0), "leaf": (4 * 1237, 0, 0)}
    begins = events(capture, phase="begin")
    assert len({each["tid"] for each in begins} - {target.pid}) == 4
    assert {each["pid"] for each in begins} == {target.pid}
    assert len({each["span_id"] for each in begins}) == len(begins)
    assert result["capture"] == {"events": 16 * 1237, "dropped": 0, "complete": True}
    names = [each["name"] for each in records(capture) if each["kind"] == "thread"]
    assert 'a "b"\\xff\n\x1b[1m' in names


def test_recursion_keeps_each_start_time(build, start, measured, capture):
    result, checksum = measured(start(build("recursion.c")), "-e", "uprobe:recursion:descend")
    assert (counts(result), checksum) == ({"descend": (7 * 177, 0, 0)}, 7 * 177)
    first_round = [each["span_id"] for each in events(capture)[: 2 * 177]]
    assert first_round[:177] == first_round[:176:-1]


def test_exceptions_unwind_unharmed(build, start, measured, backend):
    selectors = ["uprobe:exceptions:shop::check", "uprobe:exceptions:shop::guarded"]
    selectors.append("uprobe:exceptions:symbol=shop::Cart::add(long)")
    result, caught = measured(start(build("exceptions.cpp")), *selecting(*selectors))
    assert caught == 100
    assert counts(result) == {
        "shop::check": (1800, 200, 0),
        "shop::guarded": (1000, 0, 0),
        "shop::Cart::add(long)": (900, 100, 0),
    }
    assert "exception" in warning(result, "UNMATCHED_EVENTS")["message"]


@pytest.fixture(scope="module")
def long_jumps(build, measure_shared):
    selectors = "uprobe:longjmp:middle", "uprobe:longjmp:forward", "uprobe:libc:_setjmp"
    return measure_shared(build("longjmp.c"), *selecting(*selectors))


def test_longjmp_leaves_no_false_span(long_jumps):
    result, jumps = long_jumps
    found = {name: count for name, count in counts(result).items() if name != "_setjmp"}
    assert (found, jumps) == ({"middle": (600, 100, 0), "forward": (600, 100, 0)}, 100)


def test_setjmp_never_gets_a_uretprobe(long_jumps):
    result, jumps = long_jumps
    assert (by_name(result)["_setjmp"]["count"], jumps) == (1400, 100)


def test_go_stacks_move_and_goroutines_migrate(build, start, measured, backend):
    selectors = selecting("uprobe:goroutines:main.descend", "uprobe:goroutines:main.leaf")
    result, checksum = measured(start(build("goroutines.go")), *selectors)
    assert counts(result) == {"main.descend": (39 * 101, 0, 0), "main.leaf": (39, 0, 0)}
    assert checksum == 39 * 101


@pytest.mark.parametrize(
    "flags", [(), slow(("-Csymbol-mangling-version=v0",))], ids=["default", "v0"]
)
def test_rust_names_and_panics(build, start, measured, flags):
    selectors = selecting("uprobe:crates:crates::engine::step", "uprobe:crates:*Motor*::turn")
    result, turns = measured(start(build("crates.rs", *flags)), *selectors)
    assert counts(result).pop("crates::engine::step") == (207, 23, 0)
    assert sorted(each["count"] for each in result["measurements"]) == [turns, turns] == [207, 207]


def test_tail_calls_switches_and_cold_parts(build, start, measured, capture, backend):
    names = ["direct", "indirect", "imported", "dispatch", "with_cold_return", "leaf"]
    selectors = selecting(*(f"uprobe:tail_calls:{name}" for name in names))
    result, _ = measured(start(build("tail_calls.c")), *selectors)
    assert counts(result) == dict.fromkeys(names, (62, 0, 0)) | {"leaf": (93, 0, 0)}
    # Half of the calls of `direct` sleep in the function that they jump to.
    assert by_name(result)["direct"]["latency_ns"]["total"] >= 31 * 2_000_000
    flagged = {name: each.get("tail_calls", 0) for name, each in by_name(result).items()}
    assert flagged == dict.fromkeys(names, 0) | {"indirect": 62, "imported": 62}
    assert set(warning(result, "INDIRECT_TAIL_CALL")["names"]) == {"indirect", "imported"}
    assert events(capture, name="indirect", phase="end")[0]["attrs"] == {"tail_call": True}


def test_hand_written_code(build, start, measured):
    names = ["count_down", "with_table", "padded", "who_called"]
    selectors = selecting(*(f"uprobe:assembly:{name}" for name in names))
    result, wrong = measured(start(build("assembly.c")), *selectors)
    assert (counts(result), wrong) == (dict.fromkeys(names, (113, 0, 0)), 0)


def test_seccomp_target_gets_exit_sites(build, start, measured, capture):
    result, checksum = measured(start(build("seccomp.c")), "-e", "uprobe:seccomp:leaf")
    assert (counts(result), checksum) == ({"leaf": (311, 0, 0)}, 311)
    assert records(capture)[0]["probes"][0]["returns"] == "exit_sites"


def test_uretprobe_on_request_with_a_warning(build, start, measured, capture, backend):
    result, _ = measured(start(build("simple.c")), "-e", "uprobe:simple:outer", "--uretprobe")
    assert counts(result) == {"outer": (1237, 0, 0)}
    assert records(capture)[0]["probes"][0]["returns"] == "uretprobe"
    assert warning(result, "UNSAFE_URETPROBE")["names"] == ["outer"]


@pytest.fixture(scope="module")
def glob_and_syscalls(build, measure_shared):
    result, _ = measure_shared(build("simple.c"), *selecting("uprobe:simple:*", "syscall:*"))
    return result


def test_probes_do_not_show_as_syscalls(glob_and_syscalls):
    assert counts(glob_and_syscalls)["leaf"] == (1237, 0, 0)
    assert "uretprobe" not in counts(glob_and_syscalls)


def test_glob_lists_what_never_fired(glob_and_syscalls):
    result = glob_and_syscalls
    assert counts(result)["outer"] == counts(result)["leaf"] == (1237, 0, 0)
    assert "never_called" in warning(result, "PROBE_NEVER_FIRED")["names"]
    assert by_name(result)["leaf"]["probe_cost_ns"] > 0


def test_a_bystander_running_the_same_binary_is_not_touched(build, start, background, backend):
    program = build("simple.c")
    target, bystander = start(program), start(program)
    tracer = background("measure", "--json", "--pid", target.pid, "-e", "uprobe:simple:outer")
    assert is_patched(target, program)
    assert not is_patched(bystander, program)
    assert bystander.finish() == target.finish()
    assert counts(tracer.wait().result()) == {"outer": (1237, 0, 0)}


def test_min_duration_filters_in_the_kernel(build, start, measured, capture):
    target = start(build("tail_calls.c"))
    result, _ = measured(target, "-e", "uprobe:tail_calls:direct", "--min-duration", "2ms")
    # A stall can make a quick call slow, so the kernel's own tally is the check.
    kept = by_name(result)["direct"]["count"]
    assert 31 <= kept < 62
    assert f"left out {62 - kept} shorter" in warning(result, "SPANS_FILTERED")["message"]
    assert len(events(capture)) == 2 * kept
    assert (
        records(capture)[0]["min_duration_ns"] == result["capture"]["min_duration_ns"] == 2 * 10**6
    )
    assert by_name(result)["direct"]["latency_ns"]["min"] >= 2 * 10**6


def test_from_to_records_only_those_ends(build, start, measured, capture):
    pair = ["--from", "uprobe:simple:outer", "--to", "uprobe:simple:leaf:entry"]
    result, _ = measured(start(build("simple.c")), *pair)
    (found,) = result["measurements"]
    assert (found["count"], found["match"], found["ambiguous"]) == (1237, "stack-nested", 0)
    assert {each["phase"] for each in events(capture)} == {"begin"}
    assert measure(capture)["measurements"] == result["measurements"]


def test_a_refused_pairing_keeps_its_recording(build, start, background, tmp_path):
    (tmp_path / "capture.jsonl").write_text("mine")
    target = start(build("recursion.c"))
    pair = ["--from", "uprobe:recursion:descend:return", "--to", "uprobe:recursion:descend:entry"]
    tracer = background("measure", "--json", "--pid", target.pid, *pair, cwd=tmp_path)
    target.finish()
    error = tracer.wait().error("AMBIGUOUS_PAIRING", 1)
    assert (tmp_path / "capture.jsonl").read_text() == "mine"
    (found,) = measure(tmp_path / error["details"]["path"], "--match", "next")["measurements"]
    assert found["count"] == 6 * 177


@pytest.mark.slow
def test_from_entry_to_return_is_exact(build, start, measured):
    pair = ["--from", "uprobe:recursion:descend", "--to", "uprobe:recursion:descend"]
    result, _ = measured(start(build("recursion.c")), *pair)
    assert counts(result) == {"descend": (1239, 0, 0)}
    assert result["measurements"][0]["confidence"] == "exact"


def test_aggregate_a_glob(build, start, measured):
    target = start(build("exceptions.cpp"))
    result, _ = measured(target, "--aggregate", "-e", "uprobe:exceptions:shop::*")
    assert counts(result) == {
        "shop::check": (1800, 200, 0),
        "shop::guarded": (1000, 0, 0),
        "shop::Cart::add": (937, 100, 0),
        "shop::Cart::operator()": (37, 0, 0),
        "shop::twice<int>": (37, 0, 0),
        "shop::twice<double>": (37, 0, 0),
    }
    for each in result["measurements"]:
        latency, buckets = each["latency_ns"], each["histogram"]
        assert each["approximate"] is True
        assert sum(bucket["count"] for bucket in buckets) == each["count"]
        assert buckets[0]["from_ns"] <= latency["min"] < buckets[0]["to_ns"]
        assert buckets[-1]["from_ns"] <= latency["max"] < buckets[-1]["to_ns"]
        assert latency["min"] <= latency["p50"] <= latency["p99"] <= latency["max"]
    warning(result, "APPROXIMATE_PERCENTILES")


@pytest.mark.slow
def test_demo_measures_a_live_process():
    result = xprobe("demo", "--json", "--duration", "500ms").result()
    assert set(by_name(result)) == {"request", "handle_request", "parse_request", "look_up"}
    assert result["unit"]["selector"] == "net:request"
    assert "asleep in look_up ← handle_request" in str(by_name(result)["request"]["verdict"])
    assert by_name(result)["look_up"]["latency_ns"]["max"] >= 3_000_000


@pytest.mark.parametrize(
    "selected", [slow("Derived"), "*"], ids=["alone", "sharing the base's sites"]
)
def test_a_base_method_does_not_end_the_abandoned_call_of_its_override(
    build, start, measured, selected
):
    target = start(build("virtual_calls.cpp"))
    result, thrown = measured(target, "-e", f"uprobe:virtual_calls:{selected}::run")
    assert (counts(result)["Derived::run"], thrown) == ((153, 17, 0), 17)


def test_a_signal_handler_may_throw_through_a_leaf(build, start, measured):
    program = build("throwing_handler.cpp", "-fnon-call-exceptions")
    result, caught = measured(start(program), "-e", "uprobe:throwing_handler:load")
    assert (counts(result), caught) == ({"load": (117, 13, 0)}, 13)


@pytest.mark.slow
def test_a_launched_commands_signal_handler_may_throw_through_a_leaf(build):
    program = build("throwing_handler.cpp", "-fnon-call-exceptions")
    result = measure("-e", "uprobe:throwing_handler:load", "--", program)
    assert counts(result) == {"load": (117, 13, 0)}
