"""What `measure`, `check`, `query` and `export` make of samples."""

import json

import pytest

from captures import event, faults, measure_bytes, span, whole
from sampled import profile, spots
from support import measure, warning, xprobe

HOSTILE = "a;b\n\x1b[2J'); DROP TABLE frames; --"


def stack(number, *frames, **flags):
    frames = [each if isinstance(each, dict) else {"name": each} for each in frames]
    return {"kind": "stack", "id": number, "frames": frames} | flags


def samples(number, times, sampler="cpu", **fields):
    attrs = {"sampler": sampler, "stack": number}
    return [event("instant", at, sampler, kind="sample", attrs=attrs, **fields) for at in times]


def at_hz(frequency):
    return {"probes": [{"kind": "sample", "name": "cpu", "frequency_hz": frequency}]}


FIRST = whole(
    [
        *[stack(1, "leaf", "again", "again", "main"), *samples(1, range(5))],
        *[stack(3, "again", "main", has_gaps=True), *samples(3, range(10, 13), tid=2)],
        *[stack(5, {}, cut_off=True), *samples(5, (20, 21))],
    ],
    **at_hz(100),
)
# The same id as in the first, for another stack.
SECOND = whole([stack(1, HOSTILE, "main"), *samples(1, range(10))], **at_hz(100))


@pytest.fixture
def files(tmp_path):
    (first := tmp_path / "first").write_bytes(FIRST)
    (second := tmp_path / "second").write_bytes(SECOND)
    return first, second


def figures(result, sampler=None):
    return {k: (v["self_samples"], v["total_samples"]) for k, v in spots(result, sampler).items()}


def test_self_total_and_flawed_shares():
    result = measure_bytes(FIRST)
    assert figures(result) == {"leaf": (5, 5), "again": (3, 8), "main": (0, 8), "[unknown]": (2, 2)}
    shares = [profile(result)[f"{each}_share"] for each in ("unknown", "cut_off", "gaps")]
    assert shares == [0.2, 0.2, 0.3]
    assert warning(result, "UNKNOWN_FRAMES")
    by_thread = measure_bytes(FIRST, by=("tid",))["profiles"]
    assert [(each["tid"], each["samples"]) for each in by_thread] == [(1, 7), (2, 3)]


def test_samplers_stay_apart():
    data = whole([stack(1, "c"), stack(2, "p"), *samples(1, [1]), *samples(2, [1, 2], "python")])
    assert figures(measure_bytes(data), "cpu") == {"c": (1, 1)}
    assert figures(measure_bytes(data, "python:sample")) == {"p": (2, 2)}


def test_a_kernel_function_gets_the_one_syscall_that_reaches_it():
    def kernel(name, selector=None):
        return {"name": name, "kind": "kernel", "selector": selector}

    reading = stack(1, kernel("shared"), kernel("vfs_read"), kernel("ksys_read", "syscall:read"))
    writing = stack(2, kernel("shared"), kernel("ksys_write", "syscall:write"))
    named = spots(measure_bytes(whole([reading, writing, *samples(1, [1]), *samples(2, [2])])))
    assert (named["vfs_read"]["selector"], named["shared"]["selector"]) == ("syscall:read", None)


def test_mixed_frequencies_are_pointed_out():
    result = measure_bytes([FIRST, whole([stack(1, "x"), *samples(1, [1])], **at_hz(7))])
    assert profile(result)["frequency_hz"] is None
    assert warning(result, "MIXED_FREQUENCIES")


@pytest.mark.parametrize("form", ["jsonl", "parquet", "chrome"])
def test_ids_stay_with_their_capture_through_an_export(files, tmp_path, form):
    together = measure(*files)
    assert (figures(together)["leaf"], figures(together)[HOSTILE]) == ((5, 5), (10, 10))
    assert xprobe("export", *files, "--format", form, "-o", tmp_path / "out").status == 0
    assert measure(tmp_path / "out")["profiles"] == together["profiles"]


def test_the_terminal_gets_text_only(files):
    shown = xprobe("measure", *files).stdout
    assert "Hot spots of cpu:sample: 20 samples at 100 Hz" in shown
    assert "\x1b" not in shown
    assert r"50.0%   50.0%  a;b\n\x1b[2J" in shown


def test_folded(files):
    assert xprobe("export", *files, "--format", "folded", "-o", "-").stdout.splitlines() == [
        "[cut off];[unknown] 2",
        r"main;a\x3bb\n\x1b[2J')\x3b DROP TABLE frames\x3b -- 10",
        "main;again 3",
        "main;again;again;leaf 5",
    ]


def test_speedscope(files):
    found = json.loads(xprobe("export", files[0], "--format", "speedscope", "-o", "-").stdout)
    names = [each["name"] for each in found["shared"]["frames"]]
    busiest, other = found["profiles"]
    assert [names[each] for each in busiest["samples"][0]] == ["main", "again", "again", "leaf"]
    assert (other["weights"], other["unit"]) == ([10_000_000] * 3, "nanoseconds")
    assert other["endValue"] == 30_000_000


def test_without_samples_spans_are_folded_by_self_time():
    command = ["export", "-", "--format", "folded", "-o", "-"]
    nested = whole([*span(0, 100, "outer"), *span(10, 30, "inner")])
    assert xprobe(*command, input=nested).stdout == "outer 70\nouter;inner 30\n"
    assert "NO_MATCHED_SAMPLES" in xprobe(*command, input=whole([])).stderr


def test_check_finds_missing_and_repeated_stacks():
    assert faults(FIRST, SECOND) == {}
    assert faults(FIRST, whole(samples(1, range(3)))) == {"UNKNOWN_STACK": 3}
    twice = whole([stack(1, "a"), stack(1, "b"), *samples(1, range(3))])
    assert faults(twice) == {"DUPLICATE_STACK_ID": 1}


def test_sql_finds_what_was_hot_inside_a_span():
    data = whole([stack(1, "in", "main"), stack(2, "out"), *span(10, 5)])
    data += b"".join(
        json.dumps(e).encode() + b"\n" for e in samples(1, [11, 12]) + samples(2, [30])
    )
    sql = """SELECT frames.name, names, count(*) FROM spans
        JOIN events USING (source, pid, tid) JOIN frames USING (source, stack)
        JOIN stacks USING (source, stack)
        WHERE ts_ns BETWEEN start_ns AND end_ns AND frames.depth = 0 GROUP BY ALL"""
    result = xprobe("query", "--json", "-", "--sql", sql, input=data).result()
    assert result["rows"] == [["in", ["in", "main"], 2]]
