"""A capture that is cut out of the latest events is valid, and trusts no context that it lacks."""

from contextlib import closing
from dataclasses import replace

import pytest

from xprobe.collectors.batch import BatchBuilder
from xprobe.collectors.clock import clock_pair
from xprobe.events import Event, Footer, Header, Loss, Missed
from xprobe.recording.pipeline import backlog
from xprobe.recording.pipeline.recent import RecentCapture

from support import events, records, xprobe

MS = 10**6


@pytest.fixture
def recent():
    with closing(RecentCapture()) as kept:
        yield kept


@pytest.fixture
def header():
    """Gives the header of a recording that began ten seconds ago."""
    clocks = clock_pair()
    clocks.monotonic_ns -= 10_000 * MS
    recorded = {"selectors": ["span:work"], "context": ["sched:off_cpu", "syscall:*"], "pid": 1}
    return Header(start_ns=clocks.monotonic_ns, clock_pairs=[clocks], **recorded)


def add_span(recent, header, number, start_ms, end_ms, kind="span", name="work", tid=1):
    builder = BatchBuilder()
    for phase, ms in (("begin", start_ms), ("end", end_ms)):
        place = {"pid": 1, "tid": tid, "ts_ns": header.start_ns + ms * MS, "span_id": number}
        builder.add(Event(kind=kind, name=name, phase=phase, **place), 0, number)
    recent.add(replace(builder.build(), collector="test"))


def cut(recent, header, path, first_ms, last_ms):
    times = (header.start_ns + ms * MS for ms in (first_ms, last_ms))
    path.write_bytes(b"".join(recent.excerpt(*times, header, Footer(), [1]).pieces))
    return path


def test_it_has_its_time_and_the_start_of_what_was_under_way(recent, header, capture):
    for number in range(100):
        add_span(recent, header, number, 10 * number, 10 * number + 5)
    add_span(recent, header, 1, 3, 550, "sched", "off_cpu", tid=2)
    cut(recent, header, capture, 497, 597)
    assert xprobe("check", capture).status == 0
    (row,) = xprobe("measure", "--json", capture).result()["measurements"]
    assert (row["count"], row["unmatched_start"], row["unmatched_end"]) == (10, 0, 0)
    assert len(events(capture, kind="sched")) == 2


def test_time_before_the_cut_is_never_taken_for_work(recent, header, capture):
    add_span(recent, header, 1, 200, 400, "sched", "off_cpu")
    add_span(recent, header, 2, 490, 501, "sched", "off_cpu")
    add_span(recent, header, 1, 100, 600)
    (row,) = xprobe("explain", "--json", cut(recent, header, capture, 500, 700)).result()[
        "measurements"
    ]
    parts = row["slowest"][0]["breakdown_ns"]
    assert parts["on_cpu"] == 99 * MS
    assert parts["unknown"] >= 390 * MS


def test_a_loss_is_in_each_capture_that_it_may_be_of(recent, header, capture):
    add_span(recent, header, 1, 100, 600)
    recent.write(Loss(collector="test", count=7, ts_ns=header.start_ns + 800 * MS).line())
    assert records(cut(recent, header, capture, 0, 700))[-1]["dropped"] == {"test": 7}
    assert records(cut(recent, header, capture, 900, 999))[-1]["dropped"] == {}


def test_it_claims_no_time_whose_events_were_forgotten(recent, header, monkeypatch):
    monkeypatch.setattr(backlog, "MOST_BYTES", 300 << 10)
    for number in range(9000):
        add_span(recent, header, number, number, number)
    excerpt = recent.excerpt(0, header.start_ns + 9000 * MS, header, Footer(), [1])
    assert excerpt.first_ns > header.start_ns + 9000 * MS
    assert b'"phase"' not in b"".join(excerpt.pieces)


def test_it_is_complete_only_if_no_process_ran_unrecorded_then(recent, header, capture):
    add_span(recent, header, 1, 100, 600)
    at = [header.start_ns + ms * MS for ms in range(1000)]
    footer = Footer(missed=[Missed(pid=2, selectors=["span:work"], start_ns=at[5], end_ns=at[80])])
    for first_ms, missed_ns in ((50, 30 * MS), (90, None)):
        excerpt = recent.excerpt(at[first_ms], at[700], header, footer, [1])
        capture.write_bytes(b"".join(excerpt.pieces))
        quality = xprobe("measure", "--json", capture).result()["capture"]
        assert (quality["complete"], quality.get("missed_ns")) == (not missed_ns, missed_ns)
