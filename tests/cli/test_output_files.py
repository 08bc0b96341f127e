"""No capture is lost to another xprobe, and whatever is moved or replaced is named."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from xprobe.capture.writing.claims import claim, claim_unused

from captures import spans, whole
from support import PIPE, Tracer, records, warning, xprobe

MARKING = [sys.executable, "-c", "import sys, xprobe; sys.stdin.read(); xprobe.mark(sys.argv[1])"]


def test_recorders_on_one_name_all_keep_their_captures(reaped, tmp_path, capture):
    capture.write_text("newer")
    Path(f"{capture}.old").write_text("older")
    commands = {"a": ["trace"], "b": ["trace"], "c": ["measure", "-o", capture.name]}
    tracers = {
        name: Tracer(
            *words, "--json", "-e", "mark:*", "--", *MARKING, name, stdin=PIPE, cwd=tmp_path
        )
        for name, words in commands.items()
    }
    reaped += [each.process for each in tracers.values()]
    for tracer in tracers.values():
        tracer.await_stderr(b"Ctrl-C stops")
    (tmp_path / "input").write_bytes(whole(spans(5)))
    export = xprobe("export", "--json", tmp_path / "input", "--format", "jsonl", "-o", capture)
    assert "recording to it" in export.error("WRITE_FAILED", 1)["message"]

    codes = []
    for name, tracer in tracers.items():
        outcome = tracer.wait()
        notices = {each["code"]: each for each in outcome.result()["warnings"] if "names" in each}
        assert all(each["message"] in outcome.stderr for each in notices.values())
        path = notices["OUTPUT_IN_USE"]["names"][-1] if "OUTPUT_IN_USE" in notices else capture.name
        assert outcome.json["capture"].get("path", path) == path
        assert [each["name"] for each in records(tmp_path / path) if "phase" in each] == [name]
        codes += notices
    assert sorted(codes) == ["FILE_MOVED", "FILE_REPLACED", "OUTPUT_IN_USE", "OUTPUT_IN_USE"]
    assert Path(f"{capture}.old").read_text() == "newer"


def test_racing_claims_get_a_file_each(tmp_path):
    for attempt in range(20):
        path = tmp_path / f"{attempt}.jsonl.gz"
        path.write_text("before")
        os.utime(path, (0, 0))
        with ThreadPoolExecutor(8) as pool:
            claims = list(pool.map(claim, [str(path)] * 8, [10**9] * 8))
        for each in claims:
            assert os.path.samestat(os.fstat(each.fd), os.stat(each.path))
            assert each.path.endswith(".jsonl.gz")
            os.close(each.fd)
        assert len({each.path for each in claims}) == 8
        (before,) = (each for each in tmp_path.glob(f"{attempt}.*") if each.stat().st_size)
        assert before.read_text() == "before"


def test_a_capture_stays_while_locked_and_if_it_is_newer_than_the_command(capture):
    def taken(started_ns):
        os.close((claimed := claim(str(capture), started_ns)).fd)
        return os.path.basename(claimed.path)

    first = claim(str(capture), 0)
    assert taken(time.time_ns()) == "capture-2.jsonl"
    os.close(first.fd)
    assert taken(0) == "capture-3.jsonl"
    assert taken(time.time_ns()) == "capture.jsonl"


@pytest.mark.parametrize(
    ("name", "second"),
    [("a", "a-2"), (".a", ".a-2"), ("v1.2.jsonl.zst", "v1.2-2.jsonl.zst"), ("a.gz", "a-2.gz")],
)
def test_a_number_goes_before_the_extension(tmp_path, name, second):
    (tmp_path / name).touch()
    os.close((claimed := claim_unused(str(tmp_path / name))).fd)
    assert claimed.path == str(tmp_path / second)


def test_export_says_what_it_replaces_and_spares_its_input(capture, tmp_path):
    capture.write_bytes(data := whole(spans(5)))
    words = ["export", capture, "--format", "jsonl", "-o", out := tmp_path / "out"]
    assert xprobe(*words, "--json").result()["warnings"] == []
    assert warning(xprobe(*words, "--json").result(), "FILE_REPLACED")["names"] == [str(out)]
    assert f"Replaced the existing {out}" in xprobe(*words).stderr
    with capture.open() as file:
        outcome = xprobe("export", "--json", "-", "--format", "html", "-o", capture, stdin=file)
    outcome.error("INVALID_USAGE", 2)
    assert capture.read_bytes() == data
