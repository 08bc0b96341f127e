"""Tests the demo and every kind of eBPF probe. run.py runs this file on each kernel.

Under emulation xprobe takes most of a minute to start. So its commands run in this process, which
imports it once, and each recording serves many tests.
"""

import json
from collections import Counter

import pytest

from xprobe.collectors.bpf.btf import has_tracepoint
from xprobe.collectors.ebpf import checks
from xprobe.collectors.injected.sources.cpython.arrivals import Arrivals
from xprobe.collectors.stacks.python_sampling import PythonSampling

from support import TARGETS, by_name, counts, events, in_this_process, records, selecting, warning

pytestmark = pytest.mark.privileged
CONTEXT = {"syscall:*", "sched:off_cpu", "sched:run_queue", "sched:page_fault", "python:gil"}


class Recording:
    """Launches a command under xprobe, and holds the result, the capture and its own report."""

    def __init__(self, folder, options, command):
        self.folder, capture = folder, folder / "capture.jsonl"
        words = [*options, "--json", "--no-inject", "-o", capture, "--", *command]
        self.result = in_this_process([*map(str, words), str(folder)]).result()
        self.header, *self._records = records(capture)
        self.report = json.loads((folder / "report.json").read_text())

    def events(self, **fields):
        """Returns the records that have all these fields."""
        return [record for record in self._records if fields.items() <= record.items()]

    def spans(self, **fields):
        """Returns each matching span's end, with the time at which it began as `begin_ns`."""
        found = [event for event in self.events(**fields) if "span_id" in event]
        begins = {event["span_id"]: event["ts_ns"] for event in found if event["phase"] == "begin"}
        ends = (event for event in found if event["phase"] == "end")
        return [end | {"begin_ns": begins.get(end["span_id"], 0)} for end in ends]

    def during_last(self, function, **fields):
        """Returns the matching spans that began in the last call of `function`, on its thread."""
        call = self.spans(kind="function", name=function)[-1]
        return [
            span
            for span in self.spans(tid=call["tid"], **fields)
            if call["begin_ns"] <= span["begin_ns"] <= call["ts_ns"]
        ]


@pytest.fixture(scope="module")
def tour(build, tmp_path_factory):
    """Records tour.c under `explain`, with a selector of each kind."""
    folder = tmp_path_factory.mktemp("tour")
    selectors = [f"uprobe:tour:{name}" for name in ("leaf", "caller", "touch_pages", "nap")]
    selectors += ["usdt:tour:tour:stop", "syscall:getppid"]
    selectors += ["tracepoint:task:task_rename", "tracepoint:sched:sched_process_exec"]
    return Recording(folder, ["explain", *selecting(*selectors)], [build("tour.c")])


@pytest.fixture(scope="module")
def python_tour(tmp_path_factory):
    """Records tour.py in Debian's Python, which has the USDT probes that time collections."""
    command = ["/usr/bin/python3", "-S", TARGETS / "tour.py"]
    folder = tmp_path_factory.mktemp("python")
    return Recording(folder, ["measure", *selecting("python:gil", "python:gc")], command)


def test_naps_have_samples_of_their_waits(tour):
    """Under emulation the tour may end before its mappings are read, so frames go unchecked."""
    waits = tour.events(kind="sample", name="wait")
    call = tour.spans(kind="function", name="nap")[-1]
    during = [wait for wait in waits if call["begin_ns"] < wait["ts_ns"] < call["ts_ns"]]
    assert 0 < len(during) <= tour.report["sleeps"]
    assert 0 < sum(wait["attrs"]["weight_ns"] for wait in during) < call["ts_ns"] - call["begin_ns"]


def test_explain_has_all_its_context(tour):
    assert {*tour.header["context"]} >= CONTEXT
    assert not [notice for notice in tour.result["warnings"] if "eBPF" in notice["message"]]
    (longest, _) = by_name(tour.result)["nap"]["slowest"]
    assert any("clock_nanosleep" in detail["what"] for detail in longest["details"])


def test_functions_by_exit_sites(tour):
    probes = {probe["name"]: probe for probe in tour.header["probes"]}
    assert probes["caller"]["returns"] == "exit_sites"
    assert counts(tour.result)["caller"] == (419, 0, 0)


def test_children_by_fork_and_by_exec(tour):
    by_process = Counter(span["pid"] for span in tour.spans(kind="function", name="leaf"))
    assert [*by_process.values()] == [1237, 101, 53]
    assert counts(tour.result)["leaf"] == (1237 + 101 + 53, 0, 0)


def test_usdt(tour):
    fired = [event["attrs"]["args"] for event in tour.events(kind="usdt", phase="instant")]
    assert fired == [[index, -index] for index in range(419)]


def test_syscalls_and_their_files(tour):
    assert counts(tour.result)["getppid"] == (419, 0, 0)
    written = {"ret": 1 << 20, "file": str(tour.folder / "data"), "peer": None}
    assert [span["attrs"] for span in tour.spans(name="write")].count(written) == 1


def test_tracepoints(tour, build):
    def fields(name):
        return [event["attrs"]["fields"] for event in tour.events(name=name, phase="instant")]

    assert [rename["newcomm"] for rename in fields("task_rename")].count("renamed") == 11
    assert fields("sched_process_exec")[-1]["filename"] == str(build("tour.c"))


def test_page_faults(tour):
    assert len(tour.during_last("touch_pages", name="page_fault")) == 613


def test_scheduling(tour):
    off_cpu = tour.during_last("nap", name="off_cpu")
    assert sum(span["attrs"]["asleep"] for span in off_cpu) == tour.report["sleeps"]
    assert len(tour.during_last("nap", name="run_queue")) == len(off_cpu) > 0
    assert "timer" in {span["attrs"]["woken_by"] for span in off_cpu}
    assert {span["attrs"]["throttled_ns"] for span in tour.spans(name="run_queue")} == {0}


def test_aggregate_and_uretprobes(build, tmp_path):
    options = ["measure", "--json", "--aggregate", "--uretprobe"]
    options += selecting("uprobe:tour:leaf", "uprobe:tour:caller", "syscall:getppid")
    result = in_this_process([*options, "--", str(build("tour.c")), str(tmp_path)]).result()
    assert counts(result) == {
        "leaf": (1237 + 101 + 53, 0, 0),
        "caller": (419, 0, 0),
        "getppid": (419, 0, 0),
    }
    assert "caller" in warning(result, "UNSAFE_URETPROBE")["names"]


def test_values_and_conditions(build, tmp_path):
    capture, program = tmp_path / "capture.jsonl", build("valued.c")
    options = ["trace", "--json", "--explain", "--no-inject", "-o", capture]
    options += selecting("uprobe:valued:leaf", "usdt:valued:valued:job", "syscall:read")
    options += ["--value", "first=i32(arg0)", "--value", "name=str(arg1)", "--value", "result=ret"]
    options += ["--value", "read=str(arg1, ret)", "--value", "id=*arg2"]
    options += ["--where", "first < 5", "--where", "name != SET", "--where", "result >= 3"]
    command = [program, "functions", "syscalls"]
    in_this_process([*map(str, [*options, "--", *command])]).result()

    def values(value, **fields):
        return [event["attrs"]["values"][value] for event in events(capture, **fields)]

    assert values("result", name="leaf", phase="end") == [3, 9, 12]
    assert values("id", kind="usdt") == [100 + round for round in range(53) if round % 4 != 1]
    assert values("read", name="read", phase="end")[-2:] == ["message 51", "message 52"]
    footer = records(capture)[-1]
    assert "left out 50 spans of uprobe:valued:leaf" in warning(footer, "WHERE_FILTER")["message"]


def test_waits_for_the_gil(python_tour):
    recording, facts = python_tour, python_tour.report
    waits = recording.spans(kind="gil", tid=facts["waiter"])
    holders = [
        [wait["attrs"]["holder"] for wait in waits if wait["begin_ns"] <= moment <= wait["ts_ns"]]
        for moment in facts["moments"]
    ]
    assert holders == [[recording.header["pid"]]] * 7


def test_collections(python_tour):
    recording, facts = python_tour, python_tour.report
    found = [span["attrs"] for span in recording.spans(kind="gc") if span["ts_ns"] > facts["began"]]
    assert found == [
        {"generation": generation, "collected": collected}
        for generation, collected in enumerate(facts["collected"])
    ]


def test_requests(build, tmp_path):
    """Linux has no tracepoint for the arrivals on a Unix socket before 6.3."""
    capture = tmp_path / "capture.jsonl"
    options = ["measure", "--json", "-e", "net:request", "-o", capture]
    result = in_this_process([*map(str, [*options, "--", build("echoes.c")])]).result()
    assert counts(result) == {"request": (2 * 419, 0, 0), "overlapping requests": (2, 0, 0)}
    begins = [event["attrs"] for event in events(capture, kind="net", phase="begin")]
    unknown = {begin["peer"] for begin in begins if begin["waited_ns"] is None}
    assert unknown == (set() if has_tracepoint("sk_data_ready") else {None})


def test_the_verifier_takes_the_programs_for_http_requests():
    arrivals = Arrivals()
    arrivals.open()
    assert arrivals.ring_options()
    arrivals.close()


def test_the_verifier_takes_the_program_for_python_samples():
    """The constructor raises if the kernel refuses the program."""
    PythonSampling([], children=False).close()


def test_the_demo_finds_the_sleep():
    """This test comes after the others, as the demo's busy server would slow their imports."""
    result = in_this_process(["demo", "--json"]).result()
    assert by_name(result).keys() == {"request", "handle_request", "parse_request", "look_up"}
    assert not [notice for notice in result["warnings"] if "Linux" in notice["message"]]
    slowest = by_name(result)["handle_request"]["slowest"]
    assert all(
        sum(instance["breakdown_ns"].values()) == instance["latency_ns"] for instance in slowest
    )
    assert "clock_nanosleep" in str(by_name(result)["look_up"]["verdict"])


def test_doctor_agrees():
    assert [check for check in checks.checks(None) if check.status != "available"] == []
