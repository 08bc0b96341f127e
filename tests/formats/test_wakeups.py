"""The names of threads, and the arrows for wake-ups, in the timeline exports."""

import json
import sys

import pytest
from pages import asleep
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from xprobe.render.exports import chrome, perfetto

from captures import measure_bytes, opened, span, whole
from support import xprobe

NAME = 'consumer "with" a long name'
TASK = {"task": 5, "woken_by": "task", "waker": 1, "waker_task": 4, "ready_ns": 7000}
EVENTS = [
    {"kind": "thread", "pid": 1, "tid": 1, "name": NAME},
    {"kind": "thread", "pid": 1, "tid": 2, "name": "producer"},
    *asleep(1000, 500, "futex", waker=2, queued=30),
    *asleep(2000, 500, "nanosleep"),
    *asleep(3000, 500, "read", tid=2, waker=1),
    *span(7100, 50, "python", kind="task", span_id=1, attrs=TASK),
    # These wakers are another process, one that was not recorded, and nonsense.
    *(
        each
        for at, waker in enumerate([{"waker": 9, "waker_pid": 8}, {"waker_pid": 6}, {"waker": "x"}])
        for each in span(
            4000 + 1000 * at,
            10,
            "off_cpu",
            kind="sched",
            span_id=at,
            attrs={"woken_by": "thread"} | waker,
        )
    ),
]
# Each leads from a pid, a tid and a time to another.
ARROWS = {
    ((1, 2, 1500), (1, 1, 1530)),
    ((1, 1, 3500), (1, 2, 3500)),
    ((8, 9, 4010), (1, 1, 4010)),
    ((1, 1, 7000), (1, 1, 7100)),
}


def exported(exporter, *files):
    with opened(*files) as capture:
        return b"".join(exporter.chunks(capture))


def of_chrome(data):
    """Returns the names of the threads by pid and tid, and the arrows."""
    events = json.loads(data)["traceEvents"]

    def place(event):
        return event["pid"], event["tid"], round(event["ts"] * 1000)

    ends = {(event["ph"], event["id"]): place(event) for event in events if event["ph"] in "sf"}
    # A viewer drops an arrow that has no slice at either end.
    assert set(ends.values()) <= {place(event) for event in events if event["ph"] == "X"}
    names = (event for event in events if event["name"] == "thread_name")
    return (
        {(event["pid"], event["tid"]): event["args"]["name"] for event in names},
        {(start, ends["f", id]) for (ph, id), start in ends.items() if ph == "s"},
    )


def of_perfetto(data):
    """Does what `of_chrome` does, with Perfetto's own description of its format."""
    packets = Trace.FromString(data).packet
    tracks = (packet.track_descriptor for packet in packets)
    threads = {track.uuid: track.thread for track in tracks if track.HasField("thread")}
    starts, ends = {}, {}
    for packet in packets:
        event = packet.track_event
        for ids, found in ((event.flow_ids, starts), (event.terminating_flow_ids, ends)):
            for id in ids:
                thread = threads[event.track_uuid]
                assert id not in found
                found[id] = thread.pid, thread.tid, packet.timestamp
    return (
        {(thread.pid, thread.tid): thread.thread_name for thread in threads.values()},
        {(start, ends[id]) for id, start in starts.items()},
    )


FORMATS = pytest.mark.parametrize(
    ("exporter", "read"), [(chrome, of_chrome), (perfetto, of_perfetto)], ids=["chrome", "perfetto"]
)


@FORMATS
def test_an_arrow_leads_from_each_waker_to_when_its_sleeper_ran(exporter, read):
    names, arrows = read(exported(exporter, whole(EVENTS)))
    assert (names[1, 1], names[1, 2], arrows) == (NAME, "producer", ARROWS)
    if exporter is chrome:
        assert f"Tasks of {NAME}" in names.values()


@FORMATS
def test_arrows_stay_within_their_capture(exporter, read):
    _, arrows = read(exported(exporter, whole(EVENTS), whole(EVENTS)))
    moved = {tuple((pid + 10**7, *rest) for pid, *rest in arrow) for arrow in ARROWS}
    assert arrows == ARROWS | moved


def test_arrows_add_nothing_when_read_back():
    data = exported(chrome, whole(EVENTS))
    original, read_back = measure_bytes(whole(EVENTS)), measure_bytes(data)
    for field in ("measurements", "instants", "warnings"):
        assert read_back[field] == original[field]
    assert of_chrome(exported(chrome, data))[1] == ARROWS


PROGRAM = f"""
import queue, threading, time
jobs, done = queue.Queue(), queue.Queue()
def handle():
    time.sleep(0.01)
def consume():
    while True:
        jobs.get()
        handle()
        done.put(1)
threading.Thread(target=consume, name={NAME!r}, daemon=True).start()
for _ in range(50):
    jobs.put(1)
    done.get()
"""


@pytest.mark.privileged
def test_a_recording_has_pythons_names_and_its_wakeups(capture):
    command = ["--", sys.executable, "-c", PROGRAM]
    xprobe(
        "trace", "--json", "--explain", "-e", "python:__main__:handle", "-o", capture, *command
    ).result()
    for exporter, read in ((chrome, of_chrome), (perfetto, of_perfetto)):
        names, arrows = read(exported(exporter, capture))
        wakers_of_main = [names.get(start[:2]) for start, (pid, tid, _) in arrows if pid == tid]
        assert wakers_of_main.count(NAME) >= 40
