"""`export` and `query` show pairs and values, and keep only what passes."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from xprobe.analysis.query import query
from xprobe.analysis.report.report import report
from xprobe.capture.masked import mask_secrets
from xprobe.cli.flags import parse_query, split_by
from xprobe.cli.questions import parse_question
from xprobe.cli.value_flags import ValueFlags
from xprobe.errors import XprobeError
from xprobe.render.exports import chrome, folded, html, jsonl, parquet, perfetto

from captures import event, mark, measure_bytes, opened, span, whole
from support import counts, warning, xprobe

PAIR = "span:put -> span:run"
HOSTILE = "</script><img src=x onerror=window.ran=1>'); DROP TABLE pairs; --{x}\x1b"
READ_BACK = pytest.mark.parametrize(
    "exporter", [jsonl, parquet, chrome], ids=lambda module: module.__name__
)


def call(name, start, end, tid, at_begin, at_end=None):
    fields = {"span_id": start, "tid": tid}
    return [
        event("begin", start, name, **fields, attrs={"values": at_begin}),
        event("end", end, name, **fields, attrs=at_end and {"values": at_end}),
    ]


def jobs(ids=(2**64 - 1, 7, 8), routes=("/a", "/b", HOSTILE), name="id", **header):
    """Returns three jobs that end in reverse order, after 900, 700 and 500 ns."""
    events = []
    for job, (id, route) in enumerate(zip(ids, routes, strict=True)):
        events += call("put", 100 * job, 100 * job + 10, 1, {name: id, "route": route})
        events += call("run", 850 - 100 * job, 900 - 100 * job, 2 + job, {name: id}, {"ok": job})
    recorded = {
        "pair": {"start": "span:put", "end": "span:run", "key": name},
        "values": {name: "job", "route": "job.route", "ok": "ret"},
    }
    return whole(events, **recorded | header)


def asked(events=None, start=None, end=None, match=None, by=None, **flags):
    selected = ValueFlags(**flags).added_to(parse_query(events, start, end, match), split_by(by))
    return parse_question(selected, match, False, by, None)


def exported(exporter, data, masks=False, **flags):
    with opened(data) as capture:
        question = asked(**flags)
        if masks:
            question = replace(question, query=mask_secrets(capture, question.query))
        return b"".join(exporter.chunks(capture, question))


def latencies(data):
    (row,) = measure_bytes(data)["measurements"]
    assert (row["match"], row["unmatched_start"], row["unmatched_end"]) == ("key", 0, 0)
    return [(each["latency_ns"], each["values"]) for each in row["slowest"]]


def rows(data, sql, **flags):
    with opened(data) as capture:
        return query(capture, sql, asked(**flags)).rows


def trace_events(data, **flags):
    return json.loads(exported(chrome, data, **flags))["traceEvents"]


@READ_BACK
def test_a_pair_and_its_values_read_back_once(exporter):
    data = exported(exporter, jobs())
    assert latencies(data) == [
        (900, {"id": 2**64 - 1, "route": "/a", "ok": 0}),
        (700, {"id": 7, "route": "/b", "ok": 1}),
        (500, {"id": 8, "route": HOSTILE, "ok": 2}),
    ]
    result = measure_bytes(data, "span:*")
    assert (counts(result), result["warnings"]) == ({"put": (3, 0, 0), "run": (3, 0, 0)}, [])


@READ_BACK
def test_where_keeps_whole_pairs(exporter):
    data = exported(exporter, jobs(), where=["route ~ ^/", "ok > 0"])
    assert latencies(data) == [(700, {"id": 7, "route": "/b", "ok": 1})]
    result = measure_bytes(data)
    assert result["capture"]["events"] == 4
    assert "ok > 0" in warning(result, "WHERE_FILTER")["message"]


@READ_BACK
def test_a_pair_that_is_named_goes_into_the_header(exporter):
    flags = {"start": "span:put:exit", "end": "span:run:entry", "value": ["n=job"], "key": "n"}
    data = exported(exporter, jobs(pair=None), **flags)
    assert [ns for ns, _ in latencies(data)] == [840, 640, 440]


def test_e_keeps_only_its_spans_and_the_context():
    waits = span(5, 2, "off_cpu", kind="sched")
    events = [*span(0, 9, "a", attrs={"n": 1}), *span(10, 9, "a", attrs={"n": 2}), *span(0, 5, "b")]
    data = whole([*events, *waits], selectors=["span:a", "span:b"], context=["sched:off_cpu"])
    text = exported(jsonl, data, events=["span:a"], where=["attrs.n == 2"])
    header, *kept, _ = map(json.loads, text.splitlines())
    assert [(each["name"], each["ts_ns"]) for each in kept] == [
        *[("a", 10), ("a", 19), ("off_cpu", 5), ("off_cpu", 7)]
    ]
    assert (header["selectors"], header["where"]) == (["span:a"], ["attrs.n == 2"])


def test_chrome_has_an_async_slice_for_each_pair_and_values_in_args():
    events = trace_events(jobs(), by=["route"])
    begins, ends = ({str(e["id2"]): e for e in events if e["ph"] == phase} for phase in "be")
    found = {
        begin["name"]: (round(1000 * (ends[id]["ts"] - begin["ts"])), begin["args"]["key"])
        for id, begin in begins.items()
    }
    assert found == {
        f"{PAIR} (route=/a)": (900, 2**64 - 1),
        f"{PAIR} (route=/b)": (700, 7),
        f"{PAIR} (route={HOSTILE})": (500, 8),
    }
    slices = {(each["name"], each["tid"]): each["args"] for each in events if each["ph"] == "X"}
    assert slices["run", 3] == {"values": {"id": 7, "ok": 1}}
    assert slices["put (route=/b)", 1] == {"values": {"id": 7, "route": "/b"}}
    assert latencies(exported(chrome, jobs(), by=["route"])) == latencies(jobs())


def test_perfetto_has_overlapping_pairs_on_tracks_of_their_own(lacking):
    try:
        from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos
    except ImportError:
        lacking("needs the package perfetto")
    begun, found = {}, []
    for packet in protos.Trace.FromString(exported(perfetto, jobs())).packet:
        slice_event = packet.track_event
        if slice_event.name == PAIR:
            assert slice_event.track_uuid not in begun
            (values,) = (each for each in slice_event.debug_annotations if each.name == "values")
            route = {each.name: each.string_value for each in values.dict_entries}["route"]
            begun[slice_event.track_uuid] = packet.timestamp, route
        elif slice_event.track_uuid in begun:
            start_ns, route = begun[slice_event.track_uuid]
            found.append((packet.timestamp - start_ns, route))
    assert found == [(900, "/a"), (700, "/b"), (500, HOSTILE)]


def test_a_recorded_pair_that_is_refused_leaves_the_spans_and_a_named_one_is_an_error():
    data = jobs(ids=(1, 1, 1))
    with opened(data) as capture:
        events = json.loads(b"".join(chrome.chunks(capture)))["traceEvents"]
        assert [notice.code for notice in capture.warnings] == ["AMBIGUOUS_PAIRING"]
    assert Counter(each["ph"] for each in events) == {"X": 6}
    assert rows(data, "SELECT count(*) AS pairs FROM spans") == [[6]]
    for fails in (
        lambda: rows(data, "FROM pairs"),
        lambda: exported(jsonl, data, key="id"),
        lambda: exported(html, data, start="span:put", end="span:run"),
    ):
        with pytest.raises(XprobeError, match="does not tell instances apart"):
            fails()


def test_a_pair_that_only_a_later_release_knows_is_passed_over():
    events = trace_events(jobs(pair={"start": "future:put", "end": "span:run"}))
    assert Counter(each["ph"] for each in events) == {"X": 6}


def test_a_flame_graph_of_spans_splits_by_value():
    lines = exported(folded, jobs(), events=["span:run"], by=["ok"], where=["id < 9"])
    assert lines.splitlines() == [b"run (ok=1) 50", b"run (ok=2) 50"]


def test_a_flame_graph_of_samples_has_those_inside_the_spans_that_pass():
    stacks = [{"kind": "stack", "id": id, "frames": [name]} for id, name in enumerate("xyz")]
    samples = [
        event("instant", at, "cpu", kind="sample", tid=tid, attrs={"stack": id})
        for at, tid, id in [(5, 1, 0), (25, 1, 1), (28, 1, 1), (25, 2, 2), (31, 1, 2)]
    ]
    calls = [*call("get", 0, 10, 1, {"n": 1}), *call("get", 20, 30, 1, {"n": 2})]
    data = whole([*stacks, *samples, *calls])
    assert exported(folded, data, where=["n == 2"]) == b"y 2\n"
    with pytest.raises(XprobeError, match="no values for --by"):
        exported(folded, data, by=["n"])


def test_query_has_pairs_and_values():
    sql = "SELECT duration_ns, key, values ->> 'route', values.ok, tid, end_tid FROM pairs"
    assert sorted(rows(jobs(ids=(-5, "x", 8)), sql)) == [
        [500, 8, HOSTILE, 2, 1, 4],
        [700, "x", "/b", 1, 1, 3],
        [900, -5, "/a", 0, 1, 2],
    ]
    assert rows(jobs(), "SELECT values FROM spans WHERE tid = 3") == [[{"id": 7, "ok": 1}]]
    sql = "SELECT values FROM events WHERE tid = 3 ORDER BY ts_ns"
    assert rows(jobs(), sql) == [[{"id": 7}], [{"ok": 1}]]
    assert rows(jobs(), "SELECT duration_ns FROM pairs", where=["route == /b"]) == [[700]]


def test_query_takes_a_pair_with_any_policy():
    data = whole([mark("a", 0), mark("a", 2), mark("b", 9, attrs={"n": 4})])
    flags = {"start": "mark:a", "end": "mark:b", "match": "next", "value": ["n=attrs.n"]}
    assert rows(data, "SELECT duration_ns, match, key, values FROM pairs ORDER BY 1", **flags) == [
        [7, "next", None, {"n": 4}],
        [9, "next", None, {"n": 4}],
    ]
    with pytest.raises(XprobeError) as raised:
        rows(data, "FROM pairs")
    assert "--from" in raised.value.hints[-1]


def test_the_report_has_the_pair_beside_the_spans():
    with opened(jobs()) as capture:
        found = report(capture)
    assert [(row.name, row.count) for row in found.result.measurements] == [
        *[(PAIR, 3), ("run", 3), ("put", 3)]
    ]
    assert [sum(chart.histogram) for chart in found.charts] == [3, 3, 3]


def test_the_page_splits_by_value_and_shows_values_as_text(browser, page):
    page.write_bytes(exported(html, jobs(), by=["route"], where=["id != 7"]))
    browser.open(page)
    splits = browser.each("#latencies td.split")
    assert splits[:2] == ["route=/a", "route=" + HOSTILE.replace("\x1b", r"\x1b")]
    browser.click("#latencies td.name button", PAIR)
    assert f"id={2**64 - 1}" in browser.each("button.instance")[0]
    assert browser.each("#values h4") == ["id", "ok"]
    assert (browser.problems, browser.evaluate("window.ran")) == ([], None)


SECRETS = ("opensesame", "swordfish", "letmein…")
URLS = [f"https://me:{secret}@example.com/" for secret in SECRETS]


@pytest.mark.parametrize(
    ("name", "expression", "ids"),
    [
        ("password", "job", SECRETS),
        ("token", "job", SECRETS),
        ("id", "job.password", SECRETS),
        ("url", "job", [*URLS[:2], URLS[2] + "…"]),
    ],
)
def test_masked_keys_still_pair(name, expression, ids):
    data = exported(jsonl, jobs(ids, name=name, values={name: expression}), masks=True)
    assert not any(secret.rstrip("…").encode() in data for secret in SECRETS)
    assert json.loads(data.splitlines()[0])["values"] == {name: expression}
    (row,) = measure_bytes(data)["measurements"]
    assert [each["latency_ns"] for each in row["slowest"]] == [900, 700]
    assert (row["unmatched_start"], row["unmatched_end"]) == (1, 1)


@pytest.mark.parametrize(
    "condition", ["token == swordfish", "token ~ ^sw", "route ~ :sw", f"route == {URLS[1]}"]
)
@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_condition_on_a_secret_chooses_the_same_and_is_masked(condition, is_recorded):
    data = jobs(SECRETS, URLS, name="token", where=[condition] if is_recorded else None)
    flags = {} if is_recorded else {"where": [condition]}
    masked = exported(jsonl, data, masks=True, **flags)
    assert [ns for ns, _ in latencies(masked)] == [700]
    assert b"swordfish" not in masked + exported(html, data, masks=True, **flags)


def test_the_commands(capture, tmp_path):
    capture.write_bytes(jobs(pair=None))
    pair = ["--from", "span:put", "--to", "span:run", "--key", "id", "--where", "ok < 2"]
    result = xprobe("query", "--json", capture, *pair, "--sql", "SELECT count(*) FROM pairs")
    assert result.result()["rows"] == [[2]]
    export = ["export", "--json", capture, "-o", tmp_path / "out", "--format"]
    result = xprobe(*export, "parquet", *pair).result()
    assert result["capture"]["events"] == 8
    warning(result, "WHERE_FILTER")
    for refused in (["jsonl", "--by", "route"], ["chrome", "--by", "tid"], ["folded", *pair]):
        xprobe(*export, *refused).error("INVALID_USAGE", 2)
