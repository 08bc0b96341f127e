"""Checks that a warning which many processes or files give appears once, and names them."""

import io
import sys

import pytest
from rich.console import Console

from xprobe.collectors.bounded import add_warnings
from xprobe.common_notices import process_left_out_notice
from xprobe.events import Header, Notice
from xprobe.merged_notices import merge_own_notices
from xprobe.process_notices import MOST_PIDS, of_process, separated
from xprobe.render.status import RecordingStatus
from xprobe.text import number_ranges

from captures import span, whole
from support import records, warning, xprobe


def left_out(pid):
    why = f"Process {pid} runs no CPython. See `xprobe discover --pid {pid}`."
    return process_left_out_notice(pid, "python:gc", why)


def slowed(pid):
    return of_process(Notice(code="SLOWED", message="The hook slows it."), pid)


def messages(notices, processes):
    return [notice.message for notice in merge_own_notices(notices, processes)]


def folder_warnings(folder, warnings_of, has_ranks=True, cut=()):
    """Measures eight files, and returns the result's warnings."""
    for rank in range(8):
        process = {"kind": "process", "pid": 1} | ({"rank": rank} if has_ranks else {})
        warnings = [{"code": "OWN", "message": text} for text in warnings_of(rank)]
        data = whole([process, *span(0, 1000, "work")], capture_id=str(rank), warnings=warnings)
        (folder / f"{rank}.jsonl").write_bytes(data[:-5] if rank in cut else data)
    return xprobe("measure", "--json", folder, "-e", "span:work").result()["warnings"]


def test_numbers_are_listed_compactly():
    assert number_ranges([7, 0, 1, 2, 9, 10, 2]) == "0-2, 7, 9-10"
    assert number_ranges(range(0, 40, 2), most=2) == "0, 2 and 18 more"


def test_processes_are_named_once():
    (merged,) = merge_own_notices(map(left_out, range(100, 108)), {})
    assert merged.message == (
        "python:gc is not recorded in processes 100-107. Each of them runs no CPython. "
        "See `xprobe discover --pid 100`."
    )
    assert merged.pids == list(range(100, 108))
    assert messages([left_out(5)], {5: None, 6: None}) == [left_out(5).message]


def test_a_rank_is_named_only_for_its_own_process():
    processes = {1: None, 10: 0, 11: 1, 20: 0, 21: 1}
    for pids, who in [
        ([10, 11], "each of ranks 0-1"),
        ([11], "rank 1"),
        ([20, 21], "each of 2 processes of ranks 0-1"),
        ([21], "process 21 of rank 1"),
        ([1, 10], "each of rank 0 and process 1"),
    ]:
        assert messages(map(slowed, pids), processes) == [f"In {who}: The hook slows it."]
    assert messages([slowed(1)], {1: None}) == ["The hook slows it."]


def test_different_warnings_stay_apart():
    texts = ["Lost 3 names.", "Lost 4 names.", "Thread 5 is late.", "Thread 6 is late."]
    assert messages([Notice(code="OWN", message=text) for text in texts], {}) == texts
    traced = [process_left_out_notice(pid, "a", f"process {pid + 9} traces it") for pid in (1, 2)]
    assert len(messages(traced, {})) == 2


def test_a_recording_keeps_one_notice_and_its_capture_one_for_each_process():
    kept = []
    add_warnings(kept, map(left_out, range(100, 200)))
    assert len(kept) == 1
    assert list(separated(kept)) == [left_out(pid) for pid in range(100, 200)]
    add_warnings(kept, map(left_out, range(200, 2000)))
    assert (len(kept[0].pids), len(kept)) == (MOST_PIDS, 2)
    assert "not listed" in kept[1].message


def test_a_warning_is_shown_once_while_recording():
    console = Console(file=io.StringIO(), width=400)
    status = RecordingStatus(console, False, True, lambda: {10 + rank: rank for rank in range(8)})
    status.armed(Header(pid=1, warnings=[slowed(pid) for pid in range(10, 14)]))
    for pid in range(10, 18):
        status.warn(slowed(pid))
    status.finish()
    assert console.file.getvalue().splitlines()[1:] == [
        "warning: In each of ranks 0-3: The hook slows it.",
        "The warning SLOWED above also holds for ranks 4-7.",
    ]


@pytest.mark.parametrize(
    ("warnings_of", "expected"),
    [
        (lambda rank: ["It is slow."], "In each of ranks 0-7: It is slow."),
        (lambda rank: ["It is slow."] * (rank == 3), "In rank 3: It is slow."),
        (
            lambda rank: [f"Lost {rank + 1} name{'s' * bool(rank)}, for 5 ms."],
            "In each of ranks 0-7: Lost 1 to 8 names, for 5 ms.",
        ),
        (
            lambda rank: [f"It waited for {['900 µs', '1.50 ms'][rank % 2]}."] * (rank < 4),
            "In each of ranks 0-3: It waited for 900 µs to 1.50 ms.",
        ),
        (
            lambda rank: [f"It called Python {rank + 2} times. Use Python 3.12."],
            "In each of ranks 0-7: It called Python 2 to 9 times. Use Python 3.12.",
        ),
        (lambda rank: ["Process 1 has no agent."], "Each of ranks 0-7 has no agent."),
    ],
)
def test_a_folder_of_ranks(tmp_path, warnings_of, expected):
    (merged,) = folder_warnings(tmp_path, warnings_of)
    assert merged["message"] == expected
    assert merged["ranks"] == [rank for rank in range(8) if warnings_of(rank)]


def test_files_without_ranks(tmp_path):
    (merged,) = folder_warnings(tmp_path, lambda rank: ["It is slow."], has_ranks=False)
    assert merged["message"] == "In each of the 8 files: It is slow."
    assert len(merged["files"]) == 8


def test_files_that_are_cut_short(tmp_path):
    cut_short, _ = folder_warnings(tmp_path, lambda rank: [], cut=(2, 3, 4, 7))
    assert cut_short["message"].startswith("The file of each of ranks 2-4, 7 is cut short.")


@pytest.mark.privileged
def test_processes_that_are_left_out_of_a_recording(start, capture):
    python = start(sys.executable, "-c", "print('ready', flush=True); input()")
    shells = [start("sh", "-c", "echo ready; read line").pid for _ in range(20)]
    pids = [f"--pid={pid}" for pid in (python.pid, *shells)]
    words = "-e", "python:sample", "--duration=0.1", "-o", capture
    outcome = xprobe("trace", "--json", *pids, *words)
    merged = warning(outcome.result(), "PROCESS_LEFT_OUT")
    assert merged["pids"] == sorted(shells)
    assert outcome.stderr.count("is not recorded") == outcome.stdout.count("is not recorded") == 1
    assert merged["message"] in outcome.stderr
    kept = [one for record in records(capture) for one in record.get("warnings", ())]
    assert sum(one["code"] == "PROCESS_LEFT_OUT" for one in kept) == 20
