"""What NVTX calls become, in a command that xprobe starts. None of this needs root."""

import json
import os
import signal

import pytest

from xprobe.agent import archive_path, library_path
from xprobe.target.linux import syscall_numbers

from support import (
    PIPE,
    Target,
    counts,
    events,
    launched,
    measure,
    records,
    script,
    selecting,
    wait_until,
    warning,
    xprobe,
)

BOTH = selecting("nvtx:range", "nvtx:mark")


@pytest.fixture(scope="module")
def whole_api(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("api") / "capture.jsonl"
    launched(path, build("nvtx_api.c"), "", options=BOTH).result()
    return path


def attrs_of(path, name):
    return [each.get("attrs") for each in events(path, name=name)]


def test_every_kind_of_range(whole_api):
    names = ["push a", "push wé世😀", "push ex", "start a", "start w", "start ex", "domain start"]
    expected = dict.fromkeys([*names, "registered a", "registered w"], (1, 0, 0))
    assert counts(measure(whole_api, "-e", "nvtx:range")) == expected | {"(unnamed)": (2, 0, 0)}
    assert xprobe("check", whole_api).status == 0
    assert records(whole_api)[0]["injection"] == {"method": "environment"}


def test_domains_overlap_without_nesting(whole_api):
    order = [(e["name"], e["phase"]) for e in events(whole_api) if e["name"].startswith("regis")]
    assert order == [(f"registered {w}", phase) for phase in ("begin", "end") for w in "aw"]
    assert list(counts(measure(whole_api, "-e", "nvtx:range:domain=nét"))) == ["registered w"]


def test_a_range_ends_on_another_thread(whole_api):
    begin, end = events(whole_api, name="start a")
    assert begin["tid"] != end["tid"]
    assert begin["attrs"] == end["attrs"] == {"async": True}
    names = {each["tid"]: each["name"] for each in records(whole_api) if each["kind"] == "thread"}
    assert names[begin["tid"]] == "a name longer than the kernel keeps"
    assert names[end["tid"]] == "endér"


def test_attributes(whole_api):
    assert attrs_of(whole_api, "color") == [{"color": 0xFF102030}]
    payloads = [2**64 - 1, -(2**63), 0.1 + 0.2, 2**32 - 1, -7, 0.1, "nan"]
    assert attrs_of(whole_api, "payload") == [{"payload": each} for each in payloads]
    assert attrs_of(whole_api, "untagged") == [None]
    categories = [
        (each["category"], each.get("category_name")) for each in attrs_of(whole_api, "category")
    ]
    assert categories == [
        (1, "plain a"),
        (1, "io a"),
        (2, "plain w"),
        (2, "io w"),
        (3, None),
        (3, None),
    ]
    unnamed = events(whole_api, name="(unnamed)", phase="instant")
    assert [each["attrs"] for each in unnamed] == [{"category": 77}, {"category": 78}]
    (resource,) = (each for each in records(whole_api) if each["kind"] == "resource")
    assert (resource["name"], resource["domain"], resource["identifier"]) == ("queue", "io", 1237)


def test_any_string_stays_text_and_is_cut_only_at_64_kib(whole_api):
    marks = [(each["name"], each.get("attrs")) for each in events(whole_api, phase="instant")[-5:]]
    cut = {"name_truncated": True}
    assert marks == [
        ('"quoted\\\n\x1b[2J\\xff', None),
        ("b\ufffd\ufffd", None),
        ("n" * 65536, None),
        ("c" * 65536, cut),
        ("世" * (65536 // 3), cut),
    ]
    assert "2 names" in warning(measure(whole_api), "NVTX_NAMES_TRUNCATED")["message"]


def test_each_image_has_its_own_tables(capture, commands, nvtx_plugin):
    plugins = [f"plugin {count} {nvtx_plugin(name)}" for name, count in (("one", 11), ("two", 13))]
    result = launched(capture, commands, "threads 1237 main", *plugins).result()
    assert counts(result) == {"main": (4 * 1237, 0, 0), "one": (11, 0, 0), "two": (13, 0, 0)}
    assert 0 < result["measurements"][0]["probe_cost_ns"] < 5000


def test_filters_apply_while_recording_also_to_names_that_travel_inline(capture, commands):
    options = selecting(
        "nvtx:range:name~^unique \\d*777$", "nvtx:range:domain=dis?", "nvtx:mark:name~no"
    )
    lines = ["unique 50000", "register 0 disk", "registered", "mark 0 yes"]
    result = launched(capture, commands, *lines, options=options).result()
    names = ["registered", *(f"unique {number}" for number in range(777, 50000, 1000))]
    assert counts(result) == dict.fromkeys(names, (1, 0, 0))
    assert len(events(capture)) == 2 * len(names)
    assert warning(result, "PROBE_NEVER_FIRED")["selector"] == "nvtx:mark:name~no"


def test_a_regex_that_backtracks_for_ever_ends_the_recording(capture, commands):
    options = selecting("nvtx:range:name~(a+)+!")
    error = launched(capture, commands, "ranges 1 " + "a" * 80, options=options).error(
        "INVALID_USAGE", 2
    )
    assert "'(a+)+!' was given up" in error["message"]
    assert records(capture)[-1]["stop_reason"] == "error"


def test_min_duration_samples_and_pairs(capture, commands):
    lines = ["push 0 slow", "ranges 3 quick", "sleep 300", "pop", "mark 0 after"]
    result = launched(
        capture, commands, *lines, options=["-e", "nvtx:range", "--min-duration", "299ms"]
    ).result()
    assert counts(result) == {"slow": (1, 0, 0)}
    assert result["measurements"][0]["probe_hits"] == 2 + 3 * 2
    result = launched(
        capture, commands, "ranges 500 r", options=["-e", "nvtx:range", "--samples", "37"]
    ).result()
    assert counts(result) == {"r": (37, 0, 0)}
    pair = ["--from", "nvtx:range_start:name~slow", "--to", "nvtx:mark"]
    (found,) = launched(capture, commands, *lines, options=pair).result()["measurements"]
    assert (found["count"], len(events(capture))) == (1, 2)
    assert found["latency_ns"]["min"] > 300_000_000


def test_children_record_under_their_own_pids(capture, commands):
    lines = [
        "push 0 parent",
        "fork 11 forked",
        "raw_fork 13 cloned",
        "spawn 17 spawned",
        "pop",
        "exec",
        "ranges 19 again",
    ]
    outcome = launched(capture, commands, *lines)
    expected = {"parent": 1, "forked": 11, "cloned": 13, "spawned": 17, "again": 19}
    assert counts(outcome.result()) == {name: (count, 0, 0) for name, count in expected.items()}
    children = [int(word) for word in outcome.stderr.split("\nready\n")[1].split()[1:4]]
    pids = {each["name"]: each["pid"] for each in events(capture)}
    assert [pids[name] for name in ("forked", "cloned", "spawned")] == children
    parents = {
        each["pid"]: each["parent"] for each in records(capture) if each["kind"] == "process"
    }
    assert {parents[each] for each in children} == {pids["parent"]} == {pids["again"]}
    assert {notice["code"] for notice in outcome.json["warnings"]} == {"PROBE_COST"}
    assert xprobe("check", capture).status == 0


def test_events_survive_a_crash(capture, commands):
    outcome = launched(capture, commands, "crash 1237 last")
    assert (outcome.status, counts(outcome.json)) == (128 + signal.SIGKILL, {"last": (1237, 0, 0)})


def events_and_losses(capture):
    """Counts the events that a capture in progress holds or reports as lost."""
    data = capture.read_bytes()
    whole_lines = data[: data.rfind(b"\n")].splitlines()
    losses = [json.loads(line)["count"] for line in whole_lines if b'"kind":"loss"' in line]
    return data.count(b'"phase"') + sum(losses)


def test_a_full_ring_drops_counts_never_mispairs_and_is_reused(capture, commands, background):
    options = ["-e", "nvtx:range", "--buffer-size", "64K", "-o", capture]
    tracer = background("trace", *options, "--", commands, stdin=PIPE)
    target = Target.of(tracer.process)
    assert target.read() == "ready"
    target.send("push 0 outer")
    for _ in range(5):
        target.send("nests 20000")
    tracer.await_stderr(b"dropped")
    wait_until(lambda: events_and_losses(capture) == 1 + 5 * 4 * 20000 * 8)
    target.send("ranges 37 after")
    target.send("pop")
    target.finish()
    result = measure(capture)
    assert result["capture"]["dropped"] > 0
    assert result["capture"]["events"] + result["capture"]["dropped"] == 5 * 4 * 20000 * 8 + 2 * 38
    found = counts(result)
    assert (found["outer"], found["after"]) == ((1, 0, 0), (37, 0, 0))
    # With an end given to the wrong begin, a range would hold another of its own level.
    open_span = {}
    for each in sorted(events(capture), key=lambda event: event["ts_ns"]):
        if each["phase"] == "begin":
            open_span[each["tid"], each["name"]] = each["span_id"]
        else:
            assert open_span[each["tid"], each["name"]] == each["span_id"]


def test_a_short_table_is_filled_as_far_as_it_goes_and_reported(capture, build):
    result = launched(capture, build("nvtx_short_table.c")).result()
    assert counts(result) == {"short": (1, 0, 0)}
    assert "nvtx_short_table lacks 20 functions" in warning(result, "NVTX_PARTIAL_TABLE")["message"]


def test_the_users_own_tool_and_preload_are_kept(capture, commands, build):
    tool = str(build("nvtx_other_tool.c", "-shared", "-fPIC"))
    environment = {"NVTX_INJECTION64_PATH": tool, "LD_PRELOAD": "libm.so.6"}
    outcome = xprobe(
        "trace",
        "--json",
        "-e",
        "nvtx:range",
        "-o",
        capture,
        "--",
        "sh",
        "-c",
        f"echo $LD_PRELOAD; exec {commands}",
        input=script("push 0 x"),
        env=environment,
    )
    assert "libm.so.6\nready\n1237\n" in outcome.stderr
    assert tool in warning(outcome.result(), "NVTX_OTHER_TOOL")["message"]


def test_a_static_program_needs_the_archive(capture, build):
    alone = build("nvtx_commands.c", "-static")
    outcome = launched(capture, alone, "ranges 3 r")
    assert "statically linked" in outcome.error("INJECTION_FAILED", 1)["message"]
    assert "done 0" in outcome.stderr
    whole = ["-Wl,--whole-archive", str(archive_path()), "-Wl,--no-whole-archive"]
    linked = build("nvtx_commands.c", "-static", *whole)
    assert counts(launched(capture, linked, "ranges 3 r", "fork 5 child").result()) == {
        "r": (3, 0, 0),
        "child": (5, 0, 0),
    }


def test_no_inject_loads_nothing(capture, commands):
    outcome = launched(capture, commands, options=["-e", "nvtx:range", "--no-inject"])
    outcome.error("COLLECTOR_UNAVAILABLE", 1)
    assert "ready" not in outcome.stderr


@pytest.mark.privileged
def test_the_waiting_of_a_preloaded_agents_thread_is_not_recorded(capture, commands):
    preloaded = {"NVTX_INJECTION64_PATH": str(library_path())}
    lines, options = ["ranges 37 r", "sleep 1100"], selecting("nvtx:range", "syscall:*")
    found = counts(launched(capture, commands, *lines, options=options, env=preloaded).result())
    assert found["r"] == (37, 0, 0)
    assert "clock_nanosleep" in found
    assert not {"readlink", "readlinkat"} & set(found)


def test_a_preloaded_agent_does_not_keep_a_program_alive(capture, commands):
    preloaded = {"NVTX_INJECTION64_PATH": str(library_path())}
    result = launched(capture, commands, "ranges 3 r", "leave", env=preloaded).result()
    assert counts(result) == {"r": (3, 0, 0)}


def test_a_program_that_closes_every_descriptor_is_still_recorded(capture, commands):
    result = launched(capture, commands, "ranges 3 r", "close", "ranges 5 late").result()
    assert counts(result) == {"r": (3, 0, 0), "late": (5, 0, 0)}


@pytest.mark.privileged
def test_ids_and_times_are_the_hosts_in_other_namespaces(capture, commands):
    apart = ["unshare", "--pid", "--time", "--monotonic", "100000", "--fork", commands]
    outcome = xprobe(
        "trace", "-e", "nvtx:range", "-o", capture, "--", *apart, input=script("ranges 3 r")
    )
    assert (outcome.status, xprobe("check", capture).status) == (0, 0)
    ((pid, tid),) = {(each["pid"], each["tid"]) for each in events(capture)}
    assert pid == tid not in (1, os.getpid(), records(capture)[0]["pid"])


def test_processes_that_the_agent_cannot_join_are_unharmed_and_reported(
    capture, commands, build, background
):
    sandboxed = f"{build('killing_filter.c')} {syscall_numbers()['socket']}"
    # Each process lives until the test closes the standard input that it shares with xprobe.
    child = f"(echo 'ranges 3 r'; cat <&3) | {{}} {commands}"
    shell = f"exec 3<&0; {child.format(sandboxed)} & {child.format('env -i A=1')}; wait"
    options = ["-e", "nvtx:range", "-o", capture]
    tracer = background("trace", *options, "--", "sh", "-c", shell, stdin=PIPE)
    tracer.await_stderr(b"has a seccomp filter")
    tracer.await_stderr(b"without xprobe's variables")
    outcome = tracer.wait()
    assert (outcome.status, outcome.stdout.count("done 0")) == (0, 2)
