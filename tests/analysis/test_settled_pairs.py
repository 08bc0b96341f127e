"""With no --match, a pair is right or it is refused."""

import pytest

from xprobe.analysis.report.report import report
from xprobe.errors import XprobeError

from captures import event, mark, measure_bytes, opened, span, whole
from support import warning

A_TO_B = ("mark:a", "mark:b")


def paired(events, between=A_TO_B, **question):
    result = measure_bytes(whole(events), between=between, slowest=1000, **question)
    (found,) = result["measurements"]
    latencies = sorted(each["latency_ns"] for each in found["slowest"])
    return found["match"], latencies, found["unmatched_start"], found["unmatched_end"]


def refusal(events, between=A_TO_B, **question):
    with pytest.raises(XprobeError) as raised:
        paired(events, between, **question)
    assert (raised.value.code, raised.value.exit_status) == ("AMBIGUOUS_PAIRING", 1)
    return " ".join(raised.value.hints)


def on_thread(order, tid=1, step=10, at=0):
    return [mark(name, at + step * index, tid=tid) for index, name in enumerate(order)]


def test_a_start_with_no_end_shifts_nothing():
    events = on_thread("babaabaaaba") + on_thread("abab", tid=2, step=33, at=1)
    assert paired(events) == ("stack-nested", [10, 10, 10, 33, 33], 4, 1)
    assert paired(events, policy="stack-nested") == paired(events)


def test_an_end_listed_before_a_start_of_the_same_time_is_still_its_end():
    events = [mark(name, at) for at in (0, 100, 200) for name in "ba"]
    assert paired(events) == ("first-after", [0, 0, 0], 0, 0)


def test_an_end_at_the_time_of_the_next_start_belongs_to_the_start_before():
    events = [
        mark(name, at + length) for at in (0, 10, 20) for name, length in [("a", 0), ("b", 10)]
    ]
    assert paired(events) == ("stack-nested", [10, 10, 10], 0, 0)


def jobs(slow, threads=3):
    """Returns 200 jobs that end on workers' threads, of which `slow` outlast the next start."""
    return [
        each
        for job in range(200)
        for each in (
            mark("a", 100 * job),
            mark("b", 100 * job + (105 if job in slow else 20), tid=2 + job % threads),
        )
    ]


@pytest.mark.parametrize("threads", [3, 200])
def test_a_queue_is_taken_in_order_only_while_a_hundredth_overlaps(threads):
    assert paired(jobs({5, 50}, threads)) == ("first-after", [20] * 198 + [105] * 2, 0, 0)
    hints = refusal(jobs({5, 50, 70}, threads))
    assert "--match first-after" in hints
    assert f"on {threads} threads" in hints
    assert not any(flag in hints for flag in ("--same-thread", "stack-nested", "--match next"))


def test_a_refusal_proposes_only_what_could_help():
    assert "--match stack-nested" in refusal(on_thread("aabb" * 3))
    batches = on_thread("a" * 12) + on_thread("bbb", tid=2, step=40, at=35)
    assert "--match next" in refusal(batches)
    spare_ends = on_thread("abb" * 3, step=10) + on_thread("abb" * 3, tid=2, step=10, at=1)
    assert "--same-thread" in refusal(spare_ends)
    assert paired(spare_ends, same_thread=True) == ("first-after", [10] * 6, 0, 6)
    assert "--same-thread" not in refusal(on_thread("aabb") + spare_ends, same_thread=True)


def test_work_on_a_stream_goes_in_its_order_unless_that_overlaps():
    def on_stream(order):
        return [each | {"device": 0, "stream": 7} for each in on_thread(order, tid=0)]

    assert paired(on_stream("abab")) == ("stream-order", [10, 10], 0, 0)
    assert "--match stream-order" in refusal(on_stream("aabaab"))


def test_a_report_of_a_refused_pair_says_why():
    pair = {"start": "mark:a", "end": "mark:b"}
    with opened(whole(on_thread("aabb"), pair=pair)) as capture:
        result = report(capture).result
    assert not result.measurements
    assert "AMBIGUOUS_PAIRING" in [each.code for each in result.warnings]


def launch(at, id, runs_at, tid=1, name="cudaLaunchKernel", kind="kernel"):
    work = {"kind": kind, "tid": 0, "device": 0, "stream": 7, "correlation_id": id}
    call = span(at, 2, name, kind="gpu_api", correlation_id=id, tid=tid)
    return call + (span(runs_at, 5, f"k{id}", **work) if runs_at else [])


@pytest.mark.parametrize(
    ("kind", "selector"),
    [("span", "span:op"), ("python", "python:*:op"), ("function", "uprobe:*:op")],
)
def test_any_host_span_pairs_with_the_work_launched_in_it(kind, selector):
    # The queue is deep: the first kernel to start after a span is never its own.
    events = [*launch(5, 1, 110), *launch(105, 2, 1000), *launch(110, 3, 1010)]
    events += [*launch(106, 4, 1020, tid=2), *launch(150, 5, 1030), *launch(205, 6, 1040)]
    for id, at in enumerate((100, 200, 300)):
        events += span(at, 20, "op", kind=kind, span_id=id)
    assert paired(events, (selector, "cuda:kernel_start")) == ("exact", [840, 900, 910], 1, 3)
    from_exit = paired(events, (f"{selector}:exit", "cuda:kernel_end"), policy="exact")
    assert from_exit[1] == [825, 885, 895]
    assert paired(events, ("cuda:kernel_end", selector)) == ("exact", [-895, -885, -825], 3, 1)
    result = measure_bytes(whole(events), between=(selector, "cuda:kernel_start"))
    assert "3 GPU operations launched outside" in warning(result, "UNMATCHED_EVENTS")["message"]


def test_nested_spans_that_begin_together_share_no_work_twice():
    events = [*span(0, 50, span_id=1), *span(0, 20, span_id=2), *launch(5, 1, 100)]
    assert paired(events, ("span:work", "cuda:kernel_start")) == ("exact", [100], 1, 0)


def test_a_function_that_an_exception_left_takes_no_later_work():
    function = {"name": "op", "kind": "function"}
    events = [*span(0, 20, span_id=1, **function), event("begin", 30, span_id=2, **function)]
    events += [*launch(5, 1, 100), *launch(5000, 2, 5100)]
    assert paired(events, ("uprobe:*:op", "cuda:kernel_start")) == ("exact", [100], 1, 1)


def test_calls_that_launch_nothing_are_not_unmatched():
    events = [*launch(0, 1, 10), *launch(20, 2, 35), *launch(40, 3, None)]
    events += launch(50, 4, None, name="cudaMalloc")
    events += launch(60, 5, 70, name="cudaMemcpyAsync", kind="memcpy")
    assert paired(events, ("cuda:api:*", "cuda:kernel_start")) == ("exact", [10, 15], 1, 0)
    assert paired(events, ("cuda:api:*", "cuda:kernel_start:name~k2")) == ("exact", [15], 0, 0)
    assert paired(events, ("cuda:memcpy_end", "cuda:api:*")) == ("exact", [-13], 0, 0)
