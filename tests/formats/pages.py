"""Helps the tests of the HTML report to write captures, and to read the page."""

import pytest

from browser import Chromium, Firefox
from captures import event, span, whole

MS = 10**6
NAMES = "#latencies td.name"
CONTEXT = ["sched:off_cpu", "sched:run_queue", "syscall:*"]
# This runs a test in Firefox in the first tier too.
IN_BOTH_BROWSERS = pytest.mark.parametrize(
    "browser", [Chromium, Firefox], ids=["chromium", "firefox"], indirect=True
)


def calls(lengths, name="work", start=0, every=100 * MS, **fields):
    return [e for at, n in enumerate(lengths) for e in span(start + at * every, n, name, **fields)]


def samples(*counted_stacks):
    records = []
    for number, (count, frames) in enumerate(counted_stacks):
        records.append({"kind": "stack", "id": number, "frames": frames[::-1]})
        attrs = {"stack": number}
        records += [event("instant", at, "cpu", kind="sample", attrs=attrs) for at in range(count)]
    return records


def of_rank(rank, events, **header):
    process = {"kind": "process", "pid": 1, "rank": rank}
    return whole([process, *events], **{"host": f"node{rank}", "boot_id": f"boot{rank}"} | header)


def with_a_collection(name):
    """Returns nine calls, of which the last is slower by 40 ms of garbage collection."""
    collection = span(801 * MS, 40 * MS, "gc", kind="gc", attrs={"generation": 2})
    events = [*calls([2 * MS] * 8 + [42 * MS], name), *collection]
    return events, {"selectors": ["span:*"], "context": ["python:gc"]}


def asleep(start, length, syscall, tid=1, waker=None, queued=0, **fields):
    """Returns a sleep in a syscall, which a thread or a timer ends, and then a wait for a CPU."""
    fields |= {"tid": tid}
    woken = {"asleep": True, "woken_by": "thread" if waker else "timer", "waker": waker}
    end = start + length + queued
    return [
        *span(start, length + queued, syscall, kind="syscall", span_id=start + tid, **fields),
        event("begin", start, "off_cpu", kind="sched", span_id=start + tid, **fields),
        event("end", end, "off_cpu", kind="sched", span_id=start + tid, attrs=woken, **fields),
        *(
            span(end - queued, queued, "run_queue", kind="sched", span_id=end, **fields)
            if queued
            else ()
        ),
    ]


def with_a_lock(holder="flusher"):
    """Returns 40 calls of 1 ms. Six wait for a sleeping thread, and one sleeps by itself.

    The waits are of 50 to 55 ms, in the calls that start at 1.0 to 1.5 s, and each of those has
    another holder than the one before. The sleep is of 20 ms, in the call at 3 s.
    """
    events = [{"kind": "thread", "pid": 1, "tid": 1, "name": "main"}]
    events += [{"kind": "thread", "pid": 1, "tid": tid, "name": f"{holder}{tid}"} for tid in (2, 3)]
    for tid in (1, 2, 3):
        events += [*asleep(10 * MS, MS, "nanosleep", tid), *asleep(5000 * MS, MS, "nanosleep", tid)]
    for number in range(1, 41):
        start, lost = number * 100 * MS, 0
        if 10 <= number < 16:
            lost, tid = (40 + number) * MS, 2 + number % 2
            events += asleep(start - MS, lost + MS, "nanosleep", tid)
            events += asleep(start + MS // 2, lost, "futex", waker=tid)
        elif number == 30:
            lost = 20 * MS
            events += asleep(start + MS // 2, lost, "nanosleep")
        events += span(start, MS + lost, "handle")
    return whole(events, selectors=["span:handle"], context=CONTEXT)


def table(browser, place):
    """Returns the rows of the one table in a place, each as its cells by their titles."""
    titles = browser.each(f"{place} th")
    rows = browser.each(f"{place} tbody tr", "[...node.cells].map(cell => cell.textContent)")
    return [dict(zip(titles, row, strict=True)) for row in rows]


def lanes(browser):
    """Maps the title of each lane of the timeline to its bars: their parts, starts and widths."""
    bar = "[bar.dataset.part, ...[bar.style.left, bar.style.width].map(parseFloat)]"
    bars = f"[...node.querySelectorAll('.strip i')].map(bar => {bar})"
    return dict(browser.each(".lane:has(.who)", f"[node.querySelector('b').textContent, {bars}]"))
