"""`--value` and `--where` on native functions, USDT probes and syscalls."""

import os
from pathlib import Path

import pytest

from support import (
    counts,
    events,
    measure,
    records,
    selecting,
    slow,
    wait_until,
    warning,
    xprobe,
)

pytestmark = pytest.mark.privileged
ROUNDS = range(53)
NAMES = ["GET", "SET", "a name of more than sixteen bytes", ""]
# Under the second, a span is written whole at its end, so its begin's values are kept until then.
MODES = {"as they come": [], "whole": ["--min-duration", "1ns"], "explained": ["--explain"]}
EVERY_MODE = ["as they come", "whole", slow("explained")]


def valuing(**expressions):
    return [word for name, text in expressions.items() for word in ("--value", f"{name}={text}")]


class Recording:
    """Traces a command, and holds its capture."""

    def __init__(self, folder, options, *command):
        self.capture = folder / "capture.jsonl"
        options = ["--json", "--strict", "--no-inject", "-o", self.capture, *options]
        outcome = xprobe("trace", *options, "--", *command)
        outcome.result()
        assert "\ndone " in outcome.stderr
        self.header, *_, self.footer = records(self.capture)

    def values(self, value, name, phase="begin"):
        """Returns a value from each event of a probe."""
        found = events(self.capture, name=name, phase=phase)
        return [event["attrs"]["values"][value] for event in found]

    def messages(self, code, name=None):
        notices = self.header["warnings"] + self.footer["warnings"]
        return [
            notice["message"]
            for notice in notices
            if notice["code"] == code and (not name or notice["names"] == [name])
        ]


@pytest.fixture(scope="module", params=EVERY_MODE)
def tour(request, build, tmp_path_factory):
    names = "leaf", "fill", "clobbering", "*direct", "shared_tail"
    options = selecting(*(f"uprobe:valued:{name}" for name in names))
    options += selecting("usdt:valued:valued:job", "syscall:read", "syscall:faccessat")
    options += valuing(first="arg0", name="str(arg1)", result="ret")
    options += valuing(priority="i16(*(arg2 + 8))", next="**(arg2 + 24)", byte="u8(arg0)")
    options += valuing(filled="str(arg0, ret)", read="str(arg1, ret)")
    command = build("valued.c"), "functions", "tails", "syscalls", "child"
    return Recording(tmp_path_factory.mktemp("tour"), options + MODES[request.param], *command)


def test_arguments_strings_and_memory(tour):
    assert tour.values("first", "leaf")[:53] == [round - 7 for round in ROUNDS]
    assert tour.values("byte", "leaf")[:53] == [(round - 7) % 256 for round in ROUNDS]
    assert tour.values("name", "leaf")[:53] == [NAMES[round % 4] for round in ROUNDS]
    assert tour.values("priority", "leaf")[:53] == [-round for round in ROUNDS]
    assert tour.values("next", "leaf")[:53] == [round + 500 for round in ROUNDS]


def test_each_value_is_on_the_end_at_which_it_is_read(tour):
    begin, end = events(tour.capture, name="leaf")[:2]
    assert [*begin["attrs"]["values"]] == ["first", "name", "priority", "next", "byte"]
    assert [*end["attrs"]["values"]] == ["result", "filled", "read"]


def test_a_register_is_read_before_the_function_overwrites_it(tour):
    assert tour.values("first", "clobbering") == [round + 1 for round in ROUNDS]


def test_results_by_a_uretprobe_and_at_a_borrowed_exit(tour):
    returns = {probe["name"]: probe.get("returns") for probe in tour.header["probes"]}
    assert (returns["leaf"], returns["direct"]) == ("uretprobe", "exit_sites")
    assert tour.values("result", "leaf", "end")[:53] == [3 * (round - 7) for round in ROUNDS]
    assert tour.values("result", "direct", "end") == [2 * round + 1000 for round in ROUNDS]


def test_a_tail_call_to_unknown_code_has_no_result(tour):
    expected = [None if round % 2 else -round for round in ROUNDS]
    assert tour.values("result", "indirect", "end") == expected
    (message,) = tour.messages("VALUE_UNREADABLE", "result")
    assert message.startswith("result is null in 26 events: the call ended by jumping")


def test_a_buffer_is_read_at_the_end_from_the_argument_at_the_begin(tour):
    expected = [None if round % 10 == 9 else f"filled {round}"[:-1] for round in ROUNDS]
    assert tour.values("filled", "fill", "end") == expected
    assert tour.values("read", "read", "end")[-53:] == [f"message {round}" for round in ROUNDS]
    assert tour.values("name", "read")[-53:] == ["not yet"] * 53


def test_usdt_arguments(tour):
    assert tour.values("first", "job", "instant") == [-round for round in ROUNDS]
    assert tour.values("name", "job", "instant") == [NAMES[round % 4] for round in ROUNDS]
    assert tour.values("next", "job", "instant") == [round + 500 for round in ROUNDS]


def test_a_probe_lists_its_values_and_a_warning_says_why_it_lacks_others(tour):
    listed = {probe["name"]: probe.get("values") for probe in tour.header["probes"]}
    assert listed["job"] == ["first", "name", "priority", "next", "byte"]
    assert len(listed["read"]) == len(listed["leaf"]) == 8
    (message,) = tour.messages("VALUE_MISSING", "result")
    assert message.startswith("ret cannot be read from usdt:valued:valued:job.")


def test_a_path_that_the_syscall_pages_in_is_read_after_all(tour):
    assert tour.values("name", "faccessat")[-2:] == ["/nowhere/untouched", None]
    assert len(events(tour.capture, name="faccessat")) == 2 * len(tour.values("name", "faccessat"))


def test_a_childs_values(tour):
    child = events(tour.capture, name="leaf", phase="begin")[-1]
    assert child["pid"] != tour.header["pid"]
    assert {"first": 4242, "name": "child", "next": None}.items() <= child["attrs"][
        "values"
    ].items()


@pytest.fixture(scope="module", params=["as they come", slow("whole")])
def awkward(request, build, tmp_path_factory):
    options = selecting("uprobe:valued:text", "uprobe:valued:many")
    options += valuing(ended="str(arg0)", counted="str(arg0, arg1)")
    options += valuing(ninth="arg8", tenth="str(arg9)", prefix="str(arg9, ret)")
    command = build("valued.c"), "texts", "stack"
    return Recording(tmp_path_factory.mktemp("awkward"), options + MODES[request.param], *command)


def test_awkward_strings(awkward):
    long = ["x" * 1024, "y" * 1024 + "…", "y" * 1022 + "…"]
    assert awkward.values("ended", "text") == ["edge", None, None, "a", *long]
    assert awkward.values("counted", "text") == ["edge", None, None, 'a\0"\\xff\n', *long]


def test_nulls_and_cuts_are_counted(awkward):
    null, unmapped = awkward.messages("VALUE_UNREADABLE", "ended")
    assert null.startswith("ended is null in 54 events: a pointer on the way to it was null")
    assert unmapped.startswith("ended is null in 1 event: its address was bad, or its page")
    (cut,) = awkward.messages("VALUE_CUT", "ended")
    assert cut.startswith("ended is longer than 1,024 bytes in 2 events.")


def test_stack_arguments_are_those_of_the_entry(awkward):
    assert awkward.values("ninth", "many") == [round + 900 for round in ROUNDS]
    assert awkward.values("tenth", "many") == ["tenth"] * 53
    assert awkward.values("prefix", "many", "end") == ["tenth"[: round % 4] for round in ROUNDS]


def test_slow_recursive_calls_keep_their_own_values(build, tmp_path):
    options = ["-e", "uprobe:valued:nested", "--min-duration", "100ms"]
    options += valuing(depth="arg0", name="str(arg1)")
    recording = Recording(tmp_path, options, build("valued.c"), "nested")
    assert recording.values("depth", "nested")[-3:] == [3, 4, 5]
    assert recording.values("name", "nested")[-3:] == ["GET", "SET", "outermost"]


@pytest.mark.slow
def test_calls_too_many_to_keep_their_values_get_null_and_never_anothers(build, tmp_path):
    options = ["-e", "uprobe:valued:nested", "--min-duration", "1ns"]
    options += valuing(depth="arg0", result="ret")
    recording = Recording(tmp_path, options, build("valued.c"), "deep")
    assert recording.values("result", "nested", "end") == [*range(30012)]
    depths = recording.values("depth", "nested")
    assert all(found in (depth, None) for depth, found in enumerate(depths))
    assert None not in depths[:1000]
    expected = [f"depth is null in {depths.count(None):,} events"] if None in depths else []
    assert [text.split(":")[0] for text in recording.messages("VALUE_UNREADABLE")] == expected


@pytest.mark.slow
def test_threads_keep_their_own_values(build, tmp_path):
    options = ["-e", "uprobe:valued:leaf", *valuing(number="arg0", digits="str(arg1)")]
    recording = Recording(tmp_path, options, build("valued.c"), "threads")
    found = [event["attrs"]["values"] for event in events(recording.capture, phase="begin")]
    expected = [{"number": number, "digits": str(number)} for number in range(11 * 3001)]
    assert sorted(found, key=lambda values: values["number"]) == expected


@pytest.mark.slow
def test_windows_keep_the_ends_of_a_filtered_span_together(build, start, recording, capture):
    options = ["-e", "uprobe:steady:outer", *valuing(call="arg0", result="ret")]
    options += ["--where", "call >= 5", "--where", "result < 23", "--window", "100ms:100ms:3"]
    recording(start(build("steady.c")), *options).wait().result()
    begins = {event["span_id"]: event["attrs"] for event in events(capture, phase="begin")}
    ends = {event["span_id"]: event["attrs"] for event in events(capture, phase="end")}
    whole = begins.keys() & ends.keys()
    found = {(begins[span]["values"]["call"], ends[span]["values"]["result"]) for span in whole}
    assert found == {(5, 17), (6, 20)}
    assert len(begins.keys() ^ ends.keys()) <= 2 * 3


@pytest.mark.parametrize("mode", ["as they come", slow("whole")])
def test_conditions_at_both_ends_drop_whole_spans(build, tmp_path, mode):
    options = selecting("uprobe:valued:leaf", "usdt:valued:valued:job", "syscall:faccessat")
    options += valuing(number="i32(arg0)", name="str(arg1)", result="ret")
    options += ["--where", "name != SET", "--where", "number >= -100", "--where", "result < 60"]
    options += ["--where", "name != 'a name of more than sixteen bytes'", *MODES[mode]]
    recording = Recording(tmp_path, options, build("valued.c"), "functions", "syscalls")
    named = [round for round in ROUNDS if round % 4 in (0, 3)]
    kept = [round - 7 for round in named if 3 * (round - 7) < 60]
    assert recording.values("number", "leaf") == kept
    assert recording.values("result", "leaf", "end") == [3 * number for number in kept]
    assert recording.values("number", "job", "instant") == [-round for round in named]
    assert recording.values("name", "faccessat")[-1] == "/nowhere/untouched"
    assert sorted(recording.messages("WHERE_FILTER")) == [
        "--where left out 1 span of syscall:faccessat while recording.",
        "--where left out 26 events of usdt:valued:valued:job while recording.",
        f"--where left out {53 - len(kept)} spans of uprobe:valued:leaf while recording.",
    ]
    assert not recording.messages("PROBE_NEVER_FIRED")


@pytest.mark.slow
def test_a_syscall_that_explain_needs_is_kept_though_it_fails_a_condition(build, tmp_path):
    options = ["--explain", "-e", "syscall:read", "--value", "read=str(arg1, ret)"]
    options += ["--where", "read == 'message 17'"]
    recording = Recording(tmp_path, options, build("valued.c"), "syscalls")
    assert recording.values("read", "read", "end")[-53:] == [f"message {round}" for round in ROUNDS]
    assert counts(measure(recording.capture)) == {"read": (1, 0, 0)}


def test_samples_counts_the_spans_that_pass(build, start, recording, capture):
    options = ["-e", "uprobe:steady:outer", "--value", "call=arg0", "--where", "call == 17"]
    result = recording(start(build("steady.c")), *options, "--samples", 29).wait().result()
    assert counts(result)["outer"][0] == 29
    begins = events(capture, phase="begin")
    assert [begin["attrs"]["values"] for begin in begins] == [{"call": 17}] * 29


def test_one_selected_end_gets_the_values_of_the_other(build, tmp_path):
    options = ["--from", "uprobe:valued:leaf", "--to", "uprobe:valued:clobbering"]
    options += ["--key", "*arg2", "--to-key", "ret", *valuing(result="ret", first="arg0")]
    recording = Recording(tmp_path, options, build("valued.c"), "functions")
    assert recording.values("*arg2", "leaf") == [round + 100 for round in ROUNDS]
    assert recording.values("result", "leaf", "end") == [3 * (round - 7) for round in ROUNDS]
    assert recording.values("first", "clobbering") == [round + 1 for round in ROUNDS]
    assert recording.values("result", "clobbering", "end") == [round + 1 for round in ROUNDS]


def test_a_library_that_loads_later(build, plugin, tmp_path):
    (unforeseen := tmp_path / "link.so").symlink_to(plugin)
    options = ["-e", "uprobe:libplugin:plugin_work", *valuing(given="arg0", result="ret")]
    recording = Recording(tmp_path, options, build("loader.c"), unforeseen)
    assert recording.values("given", "plugin_work") == [0, 1, 2] + [1] * 541
    assert recording.values("result", "plugin_work", "end") == [11, 12, 13] + [12] * 541


def test_names_and_types_from_dwarf(build, tmp_path):
    options = ["-e", "uprobe:valued:measured", "--where", "is_odd == true"]
    options += valuing(is_odd="sample->is_odd", bits="sample->bits", tag="sample->tag")
    options += valuing(single="sample->single", wide="sample->wide")
    recording = Recording(tmp_path, options, build("valued.c", "-g"), "typed")
    found = [event["attrs"]["values"] for event in events(recording.capture, phase="begin")]
    assert found == [
        {"is_odd": True, "bits": round % 8 - 4, "tag": "full", "single": 0.1, "wide": round / 3}
        for round in ROUNDS[1::2]
    ]


def test_a_call_that_began_earlier_has_a_result_but_no_arguments(build, start, background, capture):
    target = start(build("valued.c"))
    wait_until(lambda: ") S " in Path(f"/proc/{target.pid}/stat").read_text())
    options = ["-e", "syscall:read", *valuing(size="ret", read="str(arg1, ret)"), "-o", capture]
    tracer = background("trace", "--pid", target.pid, *options)
    assert target.step() == "done 53"
    tracer.wait()
    (end,) = events(capture)
    assert end["attrs"]["values"] == {"size": 1, "read": None}
    assert "began before" in warning(records(capture)[-1], "VALUE_UNREADABLE")["message"]


def test_a_value_that_no_probe_has_is_refused_before_the_command_runs(tmp_path):
    what = ["-e", "syscall:close", "--value", "second=arg1", "--", "touch", "ran"]
    error = xprobe("trace", "--json", *what, cwd=tmp_path).error("INVALID_USAGE", 2)
    assert "arg1 cannot be read from syscall:close" in error["message"]
    assert os.listdir(tmp_path) == []


@pytest.mark.slow
def test_go_arguments_survive_a_moving_stack(build, tmp_path):
    options = ["-e", "uprobe:goroutines:main.descend", "--min-duration", "1ns"]
    options += valuing(depth="arg0", result="ret")
    recording = Recording(tmp_path, options, build("goroutines.go"))
    begins = events(recording.capture, phase="begin")
    depths = {begin["span_id"]: begin["attrs"]["values"]["depth"] for begin in begins}
    ends = events(recording.capture, phase="end")
    assert {end["span_id"]: end["attrs"]["values"]["result"] for end in ends} == depths
    assert sorted(depths.values()) == sorted([*range(101)] * 39)
