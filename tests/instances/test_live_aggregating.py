"""`--aggregate`, `--where` and `--samples` on real processes."""

import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import (
    TARGETS,
    by_name,
    codes,
    counts,
    events,
    measure,
    records,
    script,
    slow,
    wait_until,
    warning,
    xprobe,
)

POST, DELIVER = "uprobe:sorting_office:post", "uprobe:sorting_office:deliver"
PAIR = ["--from", POST, "--to", f"{DELIVER}:entry", "--key", "arg0"]
TOWNS = ["Oslo", "Bergen", "Tromsø"]
DELIVERED = [parcel for parcel in range(1237) if parcel % 100]


@pytest.fixture(scope="module")
def office(build):
    return build("sorting_office.c")


def launch(command, *arguments):
    return xprobe(command, "--json", *arguments, input=b"\n")


@pytest.mark.parametrize(
    "flags",
    [
        ["--by", "depth"],
        ["--by", "range"],
        ["--tree"],
        ["--window", "1s:1s:1"],
        ["-o", "capture.jsonl"],
        ["-e", "nvtx:mark"],
    ],
    ids=" ".join,
)
def test_what_needs_events_is_refused(flags):
    outcome = launch("measure", "--aggregate", "-e", "nvtx:range", *flags, "--", "true")
    assert (
        flags[-1 if flags[0] in ("--by", "-e") else 0]
        in (outcome.error("INVALID_USAGE", 2)["message"])
    )


def test_a_pair_with_no_key_is_refused():
    outcome = launch("measure", "--aggregate", *PAIR[:4], "--", "true")
    assert "--key" in outcome.error("INVALID_USAGE", 2)["hints"][0]


def test_nvtx_ranges_of_both_sorts(office):
    result = launch("measure", "--aggregate", "-e", "nvtx:range", "--", office).result()
    expected = {"Oslo": 413, "Bergen": 412, "Tromsø": 412, "round": len(DELIVERED)}
    assert counts(result) == {name: (count, 0, 0) for name, count in expected.items()}
    for row in result["measurements"]:
        assert row["approximate"]
        assert row["slowest"][0]["latency_ns"] == row["latency_ns"]["max"]
    assert by_name(result)["round"]["probe_hits"] == 2


def test_nvtx_ranges_by_process_with_a_filter_and_a_limit(office):
    what = ["-e", "nvtx:range:name~^Berg", "--by", "pid", "--samples", 137]
    result = launch("measure", "--aggregate", *what, "--", office, "fork").result()
    (row,) = result["measurements"]
    assert (row["name"], row["count"], row["pid"]) == ("Bergen", 137, row["slowest"][0]["pid"])


@pytest.mark.privileged
def test_a_pair_between_processes_by_one_value_and_where_another(office):
    town = ["--value", "town=str(arg1)"]
    what = [*PAIR, "--across-processes", *town, "--by", "town", "--where", "arg0 >= 37"]
    result = launch("measure", "--aggregate", *what, "--", office, "fork").result()
    rows = {row["values"]["town"]: row for row in result["measurements"]}
    passing = Counter(TOWNS[parcel % 3] for parcel in DELIVERED if parcel >= 37)
    assert {town: row["count"] for town, row in rows.items()} == passing
    assert [row["unmatched_start"] for row in rows.values()] == [4, 4, 4]
    for town, row in rows.items():
        assert (row["kind"], row["match"], row["unmatched_end"]) == ("pair", "key", 0)
        assert TOWNS[row["slowest"][0]["values"]["arg0"] % 3] == town


@pytest.mark.privileged
@pytest.mark.parametrize("mode", [[], slow(["--aggregate"])], ids=["events", "aggregate"])
def test_samples_counts_what_passes_a_condition_that_no_collector_applies(office, capture, mode):
    what = ["-e", POST, "--value", "town=str(arg1)", "--where", "town ~ ^B.*n$", "--samples", 137]
    result = launch("measure", *(mode or ["-o", capture]), *what, "--", office).result()
    assert by_name(result)["post"]["count"] == 137
    assert "PROBE_NEVER_FIRED" not in codes(result)
    if not mode:
        begins = events(capture, phase="begin")
        assert [begin["attrs"]["values"]["town"] for begin in begins] == ["Bergen"] * 137
        assert len(events(capture, phase="end")) == 137


@pytest.mark.privileged
@pytest.mark.parametrize("mode", [[], slow(["--aggregate"])], ids=["events", "aggregate"])
def test_samples_counts_the_keyed_pairs_that_pass(office, mode):
    what = [*PAIR, "--value", "town=str(arg1)", "--where", "town == Oslo", "--samples", 137]
    (row,) = launch("measure", *mode, *what, "--", office).result()["measurements"]
    assert row["count"] == 137


@pytest.mark.privileged
def test_a_selector_beside_the_pair_is_written_once_and_only_the_ends_count(office, capture):
    beside = ["-e", POST, "-e", DELIVER, "--min-duration", "1ns", "--samples", 137]
    traced = launch("trace", "-o", capture, *PAIR, *beside, "--", office).result()
    assert traced["stop_reason"] == "samples"
    assert sorted(probe["name"] for probe in _probes(capture)) == ["deliver", "post"]
    identities = [(event["span_id"], event["phase"]) for event in events(capture)]
    assert len(identities) == len(set(identities))
    assert len(events(capture, name="deliver", phase="begin")) == 137
    rows = by_name(measure(capture))
    assert rows[f"{POST} -> {DELIVER}:entry"]["count"] == 137
    assert rows["post"]["count"] >= 137


def _probes(capture):
    header, *_, footer = records(capture)
    return header["probes"] + footer["probes"]


def test_samples_says_so_where_it_cannot_count_what_passes(office):
    pair = ["--from", "nvtx:range:name~Oslo", "--to", "nvtx:range:name~Oslo"]
    what = [*pair, "--where", "attrs.async == true", "--samples", 137]
    result = launch("measure", *what, "--", office).result()
    assert "--samples counts every" in warning(result, "WHERE_FILTER")["message"]


def test_python_pairs_in_a_family_by_what_their_end_returns():
    pair = ["--from", "python:__main__:take", "--to", "python:__main__:serve:entry"]
    values = ["--key", "order", "--value", "status=ret", "--value", "route=route"]
    what = [*pair, *values, "-e", "python:__main__:serve", "--by", "pid,status"]
    command = [sys.executable, TARGETS / "shop_workers.py"]
    result = launch("measure", "--aggregate", *what, "--", *command).result()
    found = Counter(
        (row["kind"], row["values"]["status"], row["count"]) for row in result["measurements"]
    )
    # What `take` returns is None, and the start's values win.
    assert found == {("pair", None, 137): 2, ("python", 200, 124): 2, ("python", 500, 13): 2}
    assert "In 90 calls, route was cut" in warning(result, "VALUE_CUT")["message"]


@pytest.mark.privileged
def test_no_pair_is_made_across_dropped_events(start, background):
    """The first job 5 loses its end, and the second its start. Job 6 is the first true pair."""
    target = start(sys.executable, TARGETS / "put_and_get.py")
    pair = ["--from", "python:__main__:put", "--to", "python:__main__:get:entry", "--key", "job"]
    what = [*pair, "--where", "job > 0", "--by", "job", "--samples", 1, "--buffer-size", "64K"]
    tracer = background("measure", "--json", "--aggregate", "--pid", target.pid, *what)
    tracer.process.send_signal(signal.SIGSTOP)
    wait_until(lambda: "T (stopped)" in Path(f"/proc/{tracer.process.pid}/status").read_text())
    for line in ("put 5 1", "put 0 10000", "get 5 1", "put 5 1"):
        target.send(line)
    tracer.process.send_signal(signal.SIGCONT)

    def has_ended():
        for line in ("get 5 1", "put 6 1", "get 6 1"):
            target.send(line)
        return tracer.process.poll() is not None

    wait_until(has_ended)
    result = tracer.wait().result()
    rows = {row["values"]["job"]: row for row in result["measurements"]}
    assert (rows[5]["count"], rows[5]["unmatched_start"], rows[6]["count"]) == (0, 1, 1)
    assert "while events were dropped" in warning(result, "AGGREGATE_SATURATED")["message"]
    assert "-o FILE" not in warning(result, "EVENTS_DROPPED")["message"]


def test_kernels_by_stream_and_by_what_only_their_begin_has(cuda):
    lines = [f"kernel 0 {1000 + ns} 0 {7 + ns % 2} 1 |steady" for ns in range(137)]
    what = ["--aggregate", "-e", "cuda:kernel", "--by", "stream,attrs.block[0]"]
    outcome = xprobe(
        "measure", "--json", *what, "--", cuda.feed, input=script("init", "base", *lines)
    )
    rows = outcome.result()["measurements"]
    assert {row["stream"]: (row["count"], row["latency_ns"]["total"]) for row in rows} == {
        7: (69, sum(range(1000, 1137, 2))),
        8: (68, sum(range(1001, 1137, 2))),
    }
    assert [row["values"] for row in rows] == [{"attrs.block[0]": 0}] * 2
