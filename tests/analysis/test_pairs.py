import pytest
from hypothesis import strategies as st

from xprobe.errors import XprobeError

from captures import event, given_in_tiers, mark, measure_bytes, span, whole
from support import warning

A_TO_B = ("mark:a", "mark:b")
MARKS = st.lists(
    st.tuples(st.sampled_from("ab"), st.integers(0, 25), st.integers(1, 2), st.integers(1, 2)),
    max_size=40,
)


def outcome(result):
    (found,) = result["measurements"]
    latencies = sorted(each["latency_ns"] for each in found["slowest"])
    assert len(latencies) == found["count"]
    return latencies, found["unmatched_start"], found["unmatched_end"], found["ambiguous"]


def paired(events, between=A_TO_B, **question):
    return measure_bytes(whole(events), between=between, slowest=100, **question)


def first_after(start, unused):
    return min((end for end in unused if end >= start), default=None)


def brute_force(rows, same_thread, choose):
    lanes = {}
    for name, ts_ns, pid, tid in rows:
        lanes.setdefault((pid, tid if same_thread else None), {"a": [], "b": []})[name].append(
            ts_ns
        )
    latencies, no_end, no_start, ambiguous = [], 0, 0, 0
    for lane in lanes.values():
        starts, unused = sorted(lane["a"]), lane["b"]
        for index, start in enumerate(starts):
            end = choose(start, unused)
            if end is None:
                no_end += 1
                continue
            unused.remove(end)
            latencies.append(end - start)
            ambiguous += index + 1 < len(starts) and end > starts[index + 1]
        no_start += len(unused)
    return sorted(latencies), no_end, no_start, ambiguous


@given_in_tiers(MARKS, st.booleans(), examples=40)
def test_first_after(rows, same_thread):
    rows = [*rows, ("a", 0, 9, 9), ("b", 1, 9, 9)]
    result = paired(marks(rows), policy="first-after", same_thread=same_thread)
    assert outcome(result) == brute_force(rows, same_thread, first_after)
    assert result["measurements"][0]["confidence"] == "heuristic"


@given_in_tiers(MARKS, st.booleans(), examples=25)
def test_next(rows, same_thread):
    rows = [*rows, ("a", 0, 9, 9), ("b", 1, 9, 9)]
    ends = [(at, pid, tid if same_thread else None) for name, at, pid, tid in rows if name == "b"]
    latencies, taken, no_end = [], set(), 0
    for _, at, pid, tid in (row for row in rows if row[0] == "a"):
        later = [
            end for end in ends if end[0] >= at and end[1:] == (pid, tid if same_thread else None)
        ]
        if later:
            latencies.append(min(later)[0] - at)
            taken.add(min(later))
        else:
            no_end += 1
    result = paired(marks(rows), policy="next", same_thread=same_thread)
    assert outcome(result) == (sorted(latencies), no_end, len(ends) - len(taken), 0)


def test_a_named_policy_is_obeyed_and_its_overlap_warned_of():
    events = [mark("a", 0), mark("a", 10), mark("b", 11), mark("a", 20), mark("b", 21)]
    result = paired(events, policy="first-after")
    assert outcome(result) == ([11, 11], 1, 0, 2)
    assert "--same-thread" not in warning(result, "AMBIGUOUS_MATCHES")["message"]
    two_threads = [*events, mark("a", 30, tid=2), mark("b", 31, tid=2)]
    for is_given in (False, True):
        result = paired(two_threads, policy="first-after", same_thread=is_given)
        assert ("--same-thread" in warning(result, "AMBIGUOUS_MATCHES")["message"]) != is_given


def test_an_event_is_never_paired_with_itself():
    result = paired([mark("a", at) for at in (0, 3, 10)], ("mark:a", "mark:a"))
    assert outcome(result) == ([3, 7], 1, 1, 0)


def test_the_two_ends_of_a_span_are_exact_even_when_spans_overlap():
    events = [*span(0, 100, span_id=1), *span(10, 5, span_id=2), *span(0, 1, "other", span_id=3)]
    result = paired(events, ("span:work", "span:work"))
    assert outcome(result) == ([5, 100], 0, 0, 0)
    assert result["measurements"][0]["match"] == "exact"


def test_from_an_end_to_a_start_is_the_gap():
    events = [*span(0, 4, span_id=1), *span(10, 5, span_id=2)]
    assert outcome(paired(events, ("span:work:exit", "span:work:entry"))) == ([6], 1, 1, 0)


def test_correlation_ids_pair_the_outermost_call_with_all_its_work():
    def call(start, length, name, id, **fields):
        return span(start, length, name, kind="gpu_api", correlation_id=id, **fields)

    def kernel(start, id, **fields):
        return span(start, 1, "k", kind="kernel", correlation_id=id, tid=0, **fields)

    events = [*call(0, 9, "launch", 5), *call(2, 3, "driver", 5), *call(50, 1, "none", 0)]
    events += [*kernel(7, 5), *kernel(20, 5), *kernel(30, 5, pid=2), *kernel(60, 0)]
    from_entry = paired(events, ("cuda:api:*:entry", "cuda:kernel_start"))
    assert outcome(from_entry) == ([7, 20], 0, 2, 0)
    assert from_entry["measurements"][0]["match"] == "exact"
    assert outcome(paired(events, ("cuda:api:*:exit", "cuda:kernel_start")))[0] == [-2, 11]


def test_calls_that_share_an_id_and_do_not_nest_are_ambiguous():
    events = [
        each
        for kind, starts in (("gpu_api", (0, 100)), ("kernel", (7, 103)))
        for start in starts
        for each in span(start, 2, kind=kind, correlation_id=5)
    ]
    result = paired(events, ("cuda:api:*:entry", "cuda:kernel_start"))
    assert outcome(result) == ([3, 7], 0, 0, 2)
    assert "correlation id" in warning(result, "AMBIGUOUS_MATCHES")["message"]


def test_many_kernels_pair_with_the_one_call_that_follows():
    events = [*span(0, 9, kind="gpu_api", correlation_id=5)]
    events += [e for at in (1, 4) for e in span(at, 2, kind="kernel", correlation_id=5)]
    assert outcome(paired(events, ("cuda:kernel_end", "cuda:api:*:exit"))) == ([3, 6], 0, 0, 0)


def test_exact_is_refused_where_nothing_links_the_events():
    with pytest.raises(XprobeError) as raised:
        paired([mark("a", 0), mark("b", 1)], policy="exact")
    assert raised.value.code == "INVALID_CORRELATION_POLICY"


def test_clocks_that_are_not_aligned_are_never_subtracted():
    events = [mark("a", 0), mark("b", 1, clock="gpu"), *span(0, 3, clock="gpu")]
    with pytest.raises(XprobeError) as raised:
        paired(events)
    assert raised.value.code == "CLOCK_ALIGNMENT_FAILED"
    assert measure_bytes(whole(events), "span:work")["measurements"][0]["count"] == 1


def test_no_pair_says_how_many_events_each_side_matched():
    with pytest.raises(XprobeError) as raised:
        paired([mark("a", 5), mark("a", 6), mark("b", 1), event("begin", 0)])
    assert raised.value.code == "NO_MATCHED_SAMPLES"
    assert (raised.value.details["from_events"], raised.value.details["to_events"]) == (2, 1)


def nearest(start, unused):
    return min(unused, key=lambda end: (abs(end - start), -end), default=None)


def marks(rows, **fields):
    return [mark(name, at, pid=pid, tid=tid, **fields) for name, at, pid, tid in rows]


@given_in_tiers(MARKS, st.booleans(), examples=40)
def test_nearest(rows, same_thread):
    rows = [*rows, ("a", 0, 9, 9), ("b", 1, 9, 9)]
    result = paired(marks(rows), policy="nearest", same_thread=same_thread)
    assert outcome(result) == brute_force(rows, same_thread, nearest)
    assert result["measurements"][0]["negative"] == sum(each < 0 for each in outcome(result)[0])


@given_in_tiers(MARKS, examples=30)
def test_stream_order(rows):
    rows = [*rows, ("a", 0, 9, 9), ("b", 1, 9, 9)]
    events = [
        mark(name, at, tid=0, device=device, stream=stream) for name, at, device, stream in rows
    ]
    result = paired(events, policy="stream-order")
    assert outcome(result) == (*brute_force(rows, True, first_after)[:3], 0)
    assert result["measurements"][0]["confidence"] == "high"


@given_in_tiers(MARKS, examples=30)
def test_stack_nested(rows):
    rows = [*rows, ("a", 0, 9, 9), ("b", 1, 9, 9)]
    stacks, latencies, no_start = {}, [], 0
    for name, at, *thread in sorted(rows, key=lambda row: row[1]):
        stack = stacks.setdefault(tuple(thread), [])
        if name == "a":
            stack.append(at)
        elif stack:
            latencies.append(at - stack.pop())
        else:
            no_start += 1
    expected = sorted(latencies), sum(map(len, stacks.values())), no_start, 0
    assert outcome(paired(marks(rows), policy="stack-nested")) == expected


IDS = st.lists(st.tuples(st.integers(1, 2), st.integers(0, 4), st.integers(0, 50)), max_size=12)


@given_in_tiers(IDS, IDS, examples=30)
def test_exact_by_correlation(calls, kernels):
    calls, kernels = [*calls, (9, 9, 0)], [*kernels, (9, 9, 1)]
    outermost = {}
    for pid, id, at in sorted(calls, key=lambda call: -call[2]):
        outermost[pid, id] = at
    outermost = {key: at for key, at in outermost.items() if key[1]}
    latencies = [at - outermost[pid, id] for pid, id, at in kernels if (pid, id) in outermost]
    idle = len(outermost.keys() - {kernel[:2] for kernel in kernels}) + sum(
        not id for _, id, _ in calls
    )
    events = [
        event("begin", at, kind=kind, pid=pid, correlation_id=id)
        for kind, rows in (("gpu_api", calls), ("kernel", kernels))
        for pid, id, at in rows
    ]
    result = paired(events, ("cuda:api:*", "cuda:kernel_start"))
    assert outcome(result) == (sorted(latencies), idle, len(kernels) - len(latencies), 0)


def test_gaps_on_a_stream_are_not_shifted_by_a_kernel_of_no_length():
    times = [(0, 10), (10, 0), (15, 5), (27, 1)]
    events = [
        each
        for id, (at, length) in enumerate(times)
        for each in span(
            at, length, kind="kernel", span_id=id, correlation_id=id + 1, device=0, stream=7
        )
    ]
    assert outcome(paired(events, ("cuda:kernel_end", "cuda:kernel_start"))) == ([0, 5, 7], 1, 1, 0)


def test_stream_order_needs_streams():
    with pytest.raises(XprobeError, match="not both on streams"):
        paired([mark("a", 0), mark("b", 1)], policy="stream-order")


@pytest.mark.parametrize(
    ("first", "second", "pairs"),
    [
        ({"host": "a", "boot_id": "1"}, {"host": "a", "boot_id": "1"}, True),
        ({"host": "a", "boot_id": "1"}, {"host": "a", "boot_id": "2"}, False),
        ({"host": "a", "boot_id": "1"}, {"host": "b", "boot_id": "1"}, False),
        ({}, {}, False),
    ],
)
def test_files_pair_only_if_they_share_a_host_and_boot(first, second, pairs):
    own_pair = [mark("a", 0, pid=5), mark("b", 1, pid=5)]
    files = [whole([mark("a", 0), *own_pair], **first), whole([mark("b", 7)], **second)]
    result = measure_bytes(files, between=A_TO_B)
    assert outcome(result) == (([1, 7], 0, 0, 0) if pairs else ([1], 1, 1, 0))
