"""The figures of `top` do not mislead, and what it keeps is bounded. These need no terminal."""

from array import array
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from xprobe.cli.top.messages import TICK_NS, Cause, Found, Packed, RowKey, Slow, Tick, Totals
from xprobe.cli.top.view.layout import fitted, padded
from xprobe.cli.top.view.slow_list import SlowList
from xprobe.cli.top.view.stretch import Stretch
from xprobe.cli.top.view.tables import slow_table, spans_table


def totals(latencies, name="f", pid=1, probe_ns=0):
    middles = sorted(set(latencies))
    counts = array("Q", map(latencies.count, middles))
    figures = len(latencies), 0, sum(latencies), min(latencies), max(latencies), probe_ns
    return Totals(RowKey("span", name, ""), pid, *figures, array("Q", middles), counts)


def tick(index, *rows, may_lack_events=False):
    times = {"start_ns": index * TICK_NS, "end_ns": (index + 1) * TICK_NS}
    nothing = {"silent": [], "samples": 0, "hot": [], "places": {}, "uses": [], "flaws": []}
    return Tick(index=index, totals=[*rows], may_lack_events=may_lack_events, **times, **nothing)


def cells(ticks, seconds=10, width=120):
    table = spans_table(Stretch(ticks, seconds), None)
    columns = fitted(table, table.column(None), width)
    return {one.title: one.cell(table.rows[0].item, own).strip() for one, own in columns}


@pytest.mark.parametrize(
    ("count", "p50", "p99"), [(2, "-", "-"), (99, "~1.00 ms", "-"), (100, "~1.00 ms", "~1.00 ms")]
)
def test_a_percentile_needs_enough_instances(count, p50, p99):
    row = cells([tick(0, totals([10**6] * (count - 1) + [10**9]))])
    assert (row["p50"], row["p99"], row["max"]) == (p50, p99, "1.00 s")


def test_percentiles_are_of_all_the_instances_of_all_the_processes_in_the_stretch():
    old, fast, slow = totals([10**9] * 500), totals([1000] * 970), totals([10**6] * 30, pid=2)
    row = cells([tick(0, old), tick(1, fast), tick(2, slow)], seconds=2)
    assert (row["rate/s"], row["p50"], row["p99"]) == ("500", "~1.00 µs", "~1.00 ms")


def test_a_row_that_has_gone_quiet_has_a_rate_of_zero_and_no_latency():
    row = cells([tick(0, totals([1000] * 200)), tick(1)], seconds=1)
    assert (row["rate/s"], row["p50"], row["max"]) == ("0", "-", "-")


def test_dropped_events_and_unseen_seconds_are_marked():
    row = totals([1000] * 10)
    shown = cells([tick(0, row), tick(1, row, may_lack_events=True), tick(2), tick(4, row)])
    assert (shown["rate/s"], shown["p99 trend"]) == ("≥7.5", "█? ?█")


def test_a_narrow_table_keeps_the_cost_of_probes_if_that_matters():
    assert "probe" not in cells([tick(0, totals([1000] * 10, probe_ns=100))], width=78)
    assert cells([tick(0, totals([1000] * 10, probe_ns=9000))], width=78)["probe"] == "90%"


@given(st.text(), st.integers(60, 200))
def test_any_name_makes_a_printable_line_that_fits(name, width):
    table = spans_table(Stretch([tick(0, totals([1000] * 10, name + "漢" * 9))], 10), None)
    columns = fitted(table, table.column(None), width)
    line = "".join(padded(one, one.cell(table.rows[0].item, own), own) for one, own in columns)
    assert cell_len(line.rstrip()) <= max(width, 66)
    assert not {*line} & {*map(chr, range(32)), "\x9b", "\u202e"}


def found(second, latency_ns, size=1):
    start_ns = second * TICK_NS
    fields = {"pid": 1, "tid": 1, "rank": None, "median_ns": 1000, "time_s": second, "values": {}}
    slow = Slow(key=RowKey("span", "f", ""), start_ns=start_ns, latency_ns=latency_ns, **fields)
    return Found([slow], Packed(start_ns - TICK_NS // 2, slow.end_ns + TICK_NS, size, bytes(size)))


def test_the_list_keeps_the_latest_and_the_worst_in_bounded_memory():
    listed = SlowList()
    for second in range(500):
        listed.add(found(second, 10**9 if second == 7 else 10**7, size=1 << 20), ())
    seconds = [entry.slow.time_s for entry in listed.entries]
    assert len(seconds) <= 50
    assert {7, *range(460, 500)} <= {*seconds}
    with_captures = [entry.slow.time_s for entry in listed.entries if entry.capture]
    assert len(with_captures) == 16
    assert {7, 499} <= {*with_captures}
    assert all(entry.capture or "no context" in entry.cause.text for entry in listed.entries)


def test_explain_never_reads_one_event_twice():
    listed = SlowList()
    for second in range(6):
        listed.add(found(second, 10**8), ())
    request = listed.next_request()
    times = sorted((one.first_ns, one.last_ns) for one in request.captures)
    assert len(times) > 1
    assert all(one[1] < other[0] for one, other in pairwise(times))
    assert listed.next_request() is None


def test_instances_that_wait_for_a_cause_do_not_push_the_causes_off_the_screen():
    listed = SlowList()
    for second in range(9):
        listed.add(found(second, 10**8), ())
    listed.entries[0].cause = Cause("asleep")
    table = slow_table(listed.entries, None, is_watched=False)
    causes = [table.column("cause").cell(row.item, 80) for row in table.rows]
    assert causes == ["asleep", "waiting its turn, with 7 more; Tab here"]
    assert len(slow_table(listed.entries, None, is_watched=True).rows) == 9


def test_values_that_never_repeat_make_a_bounded_table_of_the_largest():
    ticks = [
        tick(second, *(totals([1 + n], f"{second} {n}") for n in range(300)))
        for second in range(60)
    ]
    table = spans_table(Stretch(ticks, 10), None)
    assert (table.columns[0].title, len(table.rows)) == ("Top 1,000 spans", 1000)
    assert min(row.item.figures.total_ns for row in table.rows) == 201
    assert len(spans_table(Stretch(ticks, 1), None).rows) <= 1000
