"""`--by`, `--tree`, the GPU overview, and the selectors that narrow a row."""

import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xprobe.analysis.narrowing import selector_for, short_selector
from xprobe.analysis.pairing import spans as span_pairing
from xprobe.selectors import parse_selector

from captures import ask, event, given_in_tiers, measure_bytes, opened, span, spans, whole
from support import counts, warning


def split(result, *keys):
    return {tuple(each[key] for key in keys): each["count"] for each in result["measurements"]}


def test_by_splits_and_carries_its_keys():
    def worker(rank):
        process = {"kind": "process", "pid": 1, "rank": rank}
        return whole([process, *span(0, 5), *span(0, 5, tid=2), *span(9, 5, tid=2, pid=8)])

    files = [worker(0), worker(3)]
    assert split(measure_bytes(files, by=("rank",)), "rank") == {(0,): 2, (3,): 2, (None,): 2}
    assert split(measure_bytes(files, by=("pid", "tid")), "pid", "tid") == dict.fromkeys(
        [(1, 1), (1, 2), (8, 2)], 2
    )


def kernel(at, length, name="k", **fields):
    place = {"kind": "kernel", "tid": 0, "device": 0, "stream": 7, "span_id": at}
    return span(at, length, name, **(place | fields))


def test_a_launch_is_split_by_its_kernel():
    events = [*kernel(5, 1, "a", correlation_id=1), *kernel(9, 1, "b", correlation_id=1, stream=8)]
    events += span(0, 2, "launch", kind="gpu_api", correlation_id=1)
    result = measure_bytes(
        whole(events), between=("cuda:api:*", "cuda:kernel_start"), by=("name", "stream")
    )
    assert split(result, "name", "stream") == {("a", 7): 1, ("b", 8): 1}


def fibonacci(n, events):
    events.append(event("begin", len(events), "fib"))
    if n > 1:
        fibonacci(n - 1, events)
        fibonacci(n - 2, events)
    events.append(event("end", len(events), "fib"))


def test_depth_counts_spans_on_the_thread():
    events = []
    for _ in range(5):
        fibonacci(10, events)
    expected = [5, 10, 20, 40, 80, 160, 260, 220, 80, 10]
    assert split(measure_bytes(whole(events), by=("depth",)), "depth") == {
        (depth,): count for depth, count in enumerate(expected)
    }
    tree = measure_bytes(whole(events), tree=True)["tree"]
    assert [(node["depth"], node["count"]) for node in tree] == list(enumerate(expected))
    assert sum(node["self_ns"] for node in tree) == tree[0]["total_ns"]


def test_tree_has_total_and_self_time():
    events = [*span(0, 100, "main"), *span(0, 30, "load"), *span(5, 10, "read")]
    events += [*span(30, 50, "run"), *span(40, 5, "read"), *span(0, 7, "other", tid=2)]
    rows = [tuple(node.values())[1:] for node in measure_bytes(whole(events), tree=True)["tree"]]
    assert rows == [
        ("main", None, 0, 1, 100, 20),
        ("run", 0, 1, 1, 50, 45),
        ("read", 1, 2, 1, 5, 5),
        ("load", 0, 1, 1, 30, 20),
        ("read", 3, 2, 1, 10, 10),
        ("other", None, 0, 1, 7, 7),
    ]
    narrowed = measure_bytes(whole(events), "span:load", tree=True)["tree"]
    assert [(node["name"], node["parent"]) for node in narrowed] == [
        ("main", None),
        ("load", 0),
        ("read", 1),
    ]


def test_spans_that_do_not_nest_are_reported():
    result = measure_bytes(whole([*span(0, 10, "a"), *span(6, 10, "b")]), tree=True)
    assert [node["self_ns"] for node in result["tree"]] == [10, 10]
    warning(result, "OVERLAPPING_SPANS")


@given_in_tiers(
    st.dictionaries(
        st.integers(0, 60), st.tuples(st.integers(0, 15), st.integers(0, 1)), min_size=1
    ),
    examples=15,
)
def test_overlapping_work_is_busy_time_once(work):
    events = [
        e for at, (n, device) in work.items() for e in kernel(at, n, device=device, stream=at % 3)
    ]
    gpu = measure_bytes(whole(events))["gpu"]
    for found in gpu["devices"]:
        own = [(at, at + n) for at, (n, device) in work.items() if device == found["device"]]
        busy = {tick for start, end in own for tick in range(start, end)}
        window = max(end for _, end in own) - min(own)[0]
        assert (found["busy_ns"], found["idle_ns"]) == (len(busy), window - len(busy))
    assert len(gpu["devices"]) == len({device for _, device in work.values()})


def test_gaps_and_bandwidth():
    def copy(at, length, **attrs):
        return kernel(at, length, "copy", kind="memcpy", attrs={"direction": "HtoD"} | attrs)

    events = [*kernel(0, 100, "long"), *kernel(10, 5, "short", stream=8), *kernel(130, 10, "late")]
    events += [*copy(140, 1000, bytes=4000), *copy(1150, 9000)]
    result = measure_bytes(whole(events))
    gaps = [(each["idle_ns"], each["after"], each["before"]) for each in result["gpu"]["gaps"]]
    assert gaps == [(30, "long", "late"), (10, "copy", "copy")]
    (copies,) = result["gpu"]["copies"]
    assert (copies["bytes"], copies["unknown_size"], copies["bytes_per_s"]) == (4000, 1, 4e9)
    assert counts(measure_bytes(whole(events), copies["selector"])) == {"copy": (2, 0, 0)}
    assert result["gpu"]["launch_latency"] is None
    warning(result, "NO_LAUNCH_LATENCY")


KINDS = ["function", "syscall", "span", "kernel", "nvtx", "gpu_api", "python", "acme.db"]


def test_each_rows_selector_selects_that_row_alone():
    names = ["a", "a*", "a:entry", 'q"\\', "f(int)", "x\n", " "]
    events = [each for kind in KINDS for name in names for each in span(0, 1, name, kind=kind)]
    with opened(whole(events)) as capture:
        rows = ask(capture)["measurements"]
        assert len(rows) == len(KINDS) * len(names)
        for name in names:
            found = ask(capture, *(row["selector"] for row in rows if row["name"] == name))
            assert Counter(row["name"] for row in found["measurements"]) == {name: len(KINDS)}


TEMPLATES = st.lists(
    st.sampled_from(["float", "int", "4", "44", "Add", "*", ", "]), max_size=4
).map(
    lambda parts: f"void at::native::vectorized_elementwise_kernel<{''.join(parts)}>(int, char**)"
)


@given(st.sets(TEMPLATES, min_size=1, max_size=6))
def test_a_shortened_selector_is_still_exact(names):
    for name in names:
        short = short_selector(selector_for("kernel", name), "kernel", name, names)
        assert [each for each in names if parse_selector(short).matches_name(each)] == [name]
        assert not re.search("native", short) or len(names) > 1


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("cuda:runtime_api:*", {"cudaMalloc"}),
        ("cuda:driver_api:*", {"cuMemAlloc"}),
        ("nvtx:range:domain=io", {"read"}),
        ("nvtx:range:domain=default", {"step"}),
        ("cuda:kernel:device=1", {"second"}),
        ("gpu:kernel:stream=7:name~^f", {"first"}),
    ],
)
def test_filters(selector, expected):
    events = [*span(0, 1, "cudaMalloc", kind="gpu_api"), *span(0, 1, "cuMemAlloc", kind="gpu_api")]
    events += [
        *span(0, 1, "read", kind="nvtx", attrs={"domain": "io"}),
        *span(0, 1, "step", kind="nvtx"),
    ]
    events += [*kernel(0, 1, "first"), *kernel(2, 1, "second", device=1)]
    assert set(counts(measure_bytes(whole(events), selector))) == expected


def test_pairing_ids_a_range_at_a_time_changes_nothing(monkeypatch):
    data = whole([*spans(*range(3000)), event("begin", 0, span_id=2**64 - 1)])
    at_once = measure_bytes(data)
    monkeypatch.setattr(span_pairing, "_EVENTS_PER_ID_RANGE", 1000)
    assert measure_bytes(data) == at_once
    assert counts(at_once) == {"work": (3000, 1, 0)}


def test_the_time_between_two_recordings_is_not_idle():
    def recording(*starts):
        kernels = [e for at in starts for e in span(at, 10, kind="kernel", tid=0, device=0)]
        return whole(kernels, host="a", boot_id="1")

    result = measure_bytes([recording(0, 30), recording(15), recording(9000, 9011)])
    assert [(each["busy_ns"], each["idle_ns"]) for each in result["gpu"]["devices"]] == [
        (30, 10),
        (20, 1),
    ]
