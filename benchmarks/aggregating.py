"""How many events a second xprobe's own aggregator takes, and how much memory it needs for that."""

import json
import sys
import time
from contextlib import closing
from dataclasses import replace

from xprobe.collectors.batch import ENTRY_BYTES, xp

from agent_cost import ranges
from harness import HERE, XPROBE, cpu_ns, memory_mb, report, tracing

sys.path += [str(HERE.parent / "tests"), str(HERE.parent / "tests/instances")]

_ROUTES = ["/", "/users", "/users/search", "/orders", "/orders/history"]
_REACH = 1.5
# The events come at the rate to reach, in batches of about a drain's size.
_STEP_NS, _JOBS_A_BATCH, _BATCHES, _IN_FLIGHT = round(1000 / _REACH), 2500, 600, 100


def _event(number, phase, name, span_id, **values):
    """Returns an event as a uprobe's is written."""
    place = {"pid": 424242, "tid": 424243, "probe_hits": 10**7, "probe_ns": 10**10}
    head = {"kind": "function", "phase": phase, "ts_ns": 10**14 + number * _STEP_NS, "name": name}
    return head | place | {"span_id": span_id} | ({"attrs": {"values": values}} if values else {})


def _calls(job):
    yield _event(2 * job, "begin", "handle", 2**40 + job, id=job, route=_ROUTES[job % 5])
    yield _event(2 * job + 1, "end", "handle", 2**40 + job)


def _handovers(job):
    yield _event(2 * job, "begin", "submit", 2 * job, id=job)
    yield _event(2 * job + 1, "begin", "handle", 2 * job + 1, id=(job - _IN_FLIGHT) % _JOBS_A_BATCH)


def _batches(events_of):
    """Yields one batch again and again, each time later, with the time at which it ends."""
    from feeding import batch_of

    batch = batch_of(event for job in range(_JOBS_A_BATCH) for event in events_of(job))
    index = bytearray(batch.index)
    times = memoryview(index).cast("q")[xp.index_entry.ts_ns.offset // 8 :: ENTRY_BYTES // 8]
    for _ in range(_BATCHES):
        for position, ts_ns in enumerate(times):
            times[position] = ts_ns + len(batch) * _STEP_NS
        yield replace(batch, index=bytes(index)), times[-1]


def _report_rate(what, events, spent_ns, note=""):
    rate = 1e3 * events / spent_ns
    verdict = "met" if rate >= _REACH else "MISSED"
    report(what, f"{rate:.1f} M", f"(reach: {_REACH}; {verdict}){note}")


def _by_itself():
    from feeding import aggregator_for, question_of, result_of

    from xprobe.recording.instances.where_filter import WhereFilter
    from xprobe.recording.pipeline.filters import LONGEST_DELAY_NS

    values, handle = ["id=arg0", "route=str(arg1)"], "uprobe:server:handle"
    pair = "uprobe:server:submit", f"{handle}:entry"
    cases = {
        "spans by a string, where an integer": (
            question_of(handle, value=values, by=["route"], where=["id >= 0"]),
            _calls,
        ),
        "pairs by key": (question_of(pair=pair, value=values, key="id"), _handovers),
    }
    jobs = _JOBS_A_BATCH * _BATCHES
    for case, (question, events_of) in cases.items():
        spent_ns = 0
        with aggregator_for(question) as aggregator:
            for batch, last_ns in _batches(events_of):
                began_ns = time.thread_time_ns()
                aggregator.add(batch)
                aggregator.advance(last_ns - LONGEST_DELAY_NS)
                spent_ns += time.thread_time_ns() - began_ns
            rows = result_of(aggregator, question)["measurements"]
        assert sum(row["count"] for row in rows) >= jobs - _IN_FLIGHT
        _report_rate(f"by itself: {case}", 2 * jobs, spent_ns)

    spent_ns = passed = 0
    with closing(
        WhereFilter(question_of(handle, value=values, where=["route ~ ^/u"]).query)
    ) as where:
        for batch, _ in _batches(_calls):
            began_ns = time.thread_time_ns()
            passed += where.apply(batch).counted
            spent_ns += time.thread_time_ns() - began_ns
    assert passed == jobs * 2 // 5
    _report_rate("by itself: the filter of --where, with a regex", 2 * jobs, spent_ns)


def aggregate_rate(folder):
    """Events that `--aggregate` takes for each second of xprobe's CPU time."""
    _by_itself()
    count = 3 * 10**6
    with ranges(folder) as target:
        command = [XPROBE, "measure", "--aggregate", "--json", "--pid", target.pid]
        with tracing([*command, "-e", "nvtx:range", "--by", "tid"], b"Ctrl-C stops") as tracer:
            began_ns = cpu_ns(tracer.pid)
            target.ns_per_call("paced", count)
            time.sleep(1)  # so that the ring is drained
            spent_ns, peak_mb = cpu_ns(tracer.pid) - began_ns, memory_mb(tracer.pid, "VmHWM")
    result = json.loads(tracer.said[tracer.said.index("{") :])
    dropped = result["capture"]["dropped"]
    assert dropped or sum(row["count"] for row in result["measurements"]) == count
    note = f", {dropped:,} dropped, {peak_mb:.0f} MB at most"
    _report_rate("with the drain: 2 M NVTX events a second", 2 * count - dropped, spent_ns, note)


BENCHMARKS = [aggregate_rate]
