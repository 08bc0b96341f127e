import json
import os
import stat

import pytest
from hypothesis import strategies as st

from xprobe.errors import XprobeError
from xprobe.render.exports import chrome, jsonl, parquet, perfetto
from xprobe.render.exports.destination import write_atomically

from captures import HEADER, event, given_in_tiers, mark, measure_bytes, opened, span, whole
from captures import jsonl as lines
from support import warning, xprobe

EVENTS = [
    {"kind": "process", "pid": 1, "command": ["train"], "rank": 2},
    {"kind": "thread", "pid": 1, "tid": 1, "name": 'main "loop"'},
    {"kind": "loss", "collector": "ebpf", "count": 3},
    *span(2**60 + 1, 999, "launch", kind="gpu_api", correlation_id=5, span_id=1),
    *span(2**60 + 2000, 7, "k<'>", kind="kernel", correlation_id=5, tid=0, device=0, stream=7),
    event("begin", 2**60, "read", kind="syscall", span_id=1, attrs={"args": [3]}),
    event("end", 2**60 + 500, "read", kind="syscall", span_id=1, attrs={"ret": -9}),
    event("begin", 2**60 + 10, "thrown", span_id=2),
    event("end", 2**60 + 20, "thrown", span_id=3),
    mark("tick\n", 2**60 + 30),
]


def exported(exporter, *files):
    with opened(*files) as capture:
        return b"".join(exporter.chunks(capture))


def essence(data, **question):
    result = measure_bytes(data, **question)
    for device in result.get("gpu", {}).get("devices", []):
        del device["file"]
    return {key: value for key, value in result.items() if key != "warnings"}


@pytest.mark.parametrize("exporter", [jsonl, parquet, chrome], ids=lambda module: module.__name__)
@pytest.mark.parametrize(
    "data",
    [whole(EVENTS, min_duration_ns=2), lines(HEADER, *EVENTS), lines(*EVENTS)],
    ids=["whole", "no footer", "bare"],
)
def test_an_export_reads_back_as_the_same_capture(exporter, data):
    assert essence(exported(exporter, data), by=("rank",)) == essence(data, by=("rank",))


@pytest.mark.parametrize("exporter", [jsonl, parquet, chrome], ids=lambda module: module.__name__)
def test_several_captures_stay_apart(exporter):
    result = measure_bytes(exported(exporter, whole(EVENTS), whole(EVENTS)))
    assert (result["gpu"]["launch_latency"]["count"], result["capture"]["dropped"]) == (2, 6)
    assert len(result["gpu"]["devices"]) == 2


@pytest.mark.parametrize("exporter", [jsonl, parquet, chrome], ids=lambda module: module.__name__)
def test_an_export_remembers_what_was_left_out(exporter):
    data = whole(EVENTS, warnings=[{"code": "ZERO_TIMESTAMPS", "message": "Some."}]) + b"oops\n"
    with opened(data, on_bad_line=lambda error: None) as capture:
        result = measure_bytes(b"".join(exporter.chunks(capture)))
    assert "1 invalid line" in warning(result, "INVALID_LINES_SKIPPED")["message"]
    warning(result, "ZERO_TIMESTAMPS")


def test_joined_parquet_files_are_refused():
    with pytest.raises(XprobeError, match="joined end to end"):
        measure_bytes(exported(parquet, whole(EVENTS)) * 2)


SPANS = st.tuples(
    st.integers(-(2**61), 2**61), st.integers(-5, 2**40), st.text(max_size=3), st.integers(0, 2)
)


@given_in_tiers(st.lists(SPANS, min_size=1, max_size=8), examples=15)
def test_chrome_keeps_any_duration(rows):
    data = whole(
        e
        for id, (at, n, name, tid) in enumerate(rows)
        for e in span(at, n, name, tid=tid, span_id=id)
    )
    assert essence(exported(chrome, data)) == essence(data)


def test_chrome_has_arrows_and_thread_names():
    events = json.loads(exported(chrome, whole(EVENTS)), parse_float=str)["traceEvents"]
    named = {each["name"]: each for each in events if each["ph"] == "X"}
    start, finish = (next(each for each in events if each["ph"] == phase) for phase in "sf")
    assert start["id"] == finish["id"]
    for arrow, name in ((start, "launch"), (finish, "k<'>")):
        assert all(arrow[key] == named[name][key] for key in ("pid", "tid", "ts"))
    labels = {each["args"]["name"] for each in events if each["ph"] == "M"}
    assert labels == {"rank 2: train", 'main "loop"', "GPU 0 stream 7"}


def test_perfetto_slices_nest_and_keep_their_durations(lacking):
    try:
        from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos
    except ImportError:
        lacking("needs the package perfetto")
    trace = protos.Trace.FromString(exported(perfetto, whole(EVENTS)))
    tracks, durations, flows = {}, {}, {}
    for packet in trace.packet:
        slice_event = packet.track_event
        if packet.HasField("track_descriptor"):
            tracks[packet.track_descriptor.uuid] = []
        elif slice_event.type == slice_event.TYPE_SLICE_BEGIN:
            tracks[slice_event.track_uuid].append((slice_event.name, packet.timestamp))
            flows[slice_event.name] = [*slice_event.flow_ids], [*slice_event.terminating_flow_ids]
        elif slice_event.type == slice_event.TYPE_SLICE_END:
            name, start_ns = tracks[slice_event.track_uuid].pop()
            durations[name] = packet.timestamp - start_ns
    assert durations == {"launch": 999, "k<'>": 7, "read": 500}
    assert flows["launch"][0] == flows["k<'>"][1] != []
    assert 'main "loop"' in {packet.track_descriptor.thread.thread_name for packet in trace.packet}


def test_a_failed_export_leaves_the_old_file(tmp_path):
    def failing():
        yield bytes(1 << 20)
        raise XprobeError("INVALID_CAPTURE", "half way")

    (tmp_path / "out").write_text("old")
    with pytest.raises(XprobeError):
        write_atomically(str(tmp_path / "out"), failing())
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("out", "old")]


def test_the_command(capture, tmp_path):
    capture.write_bytes(whole(EVENTS))
    output = tmp_path / "out [1].json.gz"
    result = xprobe("export", "--json", capture, "--format", "chrome", "-o", output).result()
    assert (result["path"], result["capture"]["events"]) == (str(output), 9)
    assert stat.S_IMODE(os.stat(output).st_mode) == 0o600
    assert essence(output) == essence(capture)
    assert len(xprobe("export", capture, "--format", "jsonl", "-o", "-").stdout.splitlines()) == 14
    xprobe("export", "--json", capture, "--format", "jsonl", "-o", capture).error(
        "INVALID_USAGE", 2
    )
