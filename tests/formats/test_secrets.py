"""Tests that no export or suggested command shows a secret. Every secret here is made up."""

import json
import sys
from importlib.util import find_spec

import duckdb
import pytest

from xprobe.target import privileges

from captures import HEADER, jsonl, measure_bytes, span
from support import counts, warning, xprobe

SECRET = "opensesame"
URL = f"https://me:{SECRET}@example.com/a"
COMMAND = ["train", "--max-tokens", "512", "--token", SECRET]
FORMATS = ["jsonl", "chrome", "perfetto", "parquet", "speedscope", "folded", "html"]


@pytest.fixture
def secretive(capture):
    """Writes a capture full of secrets. One call is slow, so `explain` suggests a command."""
    events = [
        event
        for at in range(30)
        for event in span(
            10**9 * (at + 1),
            10**8 if at == 7 else 10**6,
            f"GET {URL}",
            span_id=at,
            attrs={"password": SECRET, "rows": at},
        )
    ]
    notices = [{"code": "LEFT_OUT", "message": f"Could not reach {URL} in time."}]
    capture.write_bytes(
        jsonl(
            HEADER | {"command": COMMAND, "context": ["sched:run_queue"], "warnings": notices},
            {"kind": "process", "pid": 1, "command": " ".join(COMMAND)},
            {"kind": "thread", "pid": 1, "tid": 1, "name": f"pool {URL}"},
            *events,
            {"kind": "footer", "exit_status": 0, "warnings": notices},
        )
    )
    return capture


def exported(path, format, *options):
    """Exports a capture, and returns the command's result and all the text in the export."""
    out = path.with_name("out")
    result = xprobe("export", "--json", path, "--format", format, "-o", out, *options).result()
    if format == "parquet":
        queries = (f"FROM {reader}('{out}')" for reader in ("read_parquet", "parquet_kv_metadata"))
        return result, str([duckdb.connect().sql(query).fetchall() for query in queries])
    return result, out.read_bytes().decode(errors="replace")


@pytest.mark.parametrize("format", FORMATS)
def test_every_export_is_masked(secretive, format, lacking):
    if format == "perfetto" and not find_spec("perfetto"):
        lacking("needs the perfetto package")
    result, text = exported(secretive, format)
    assert SECRET not in text + json.dumps(result)
    assert "GET https://me:***@example.com/a" in text
    assert format in ("speedscope", "folded") or "--max-tokens 512" in text.replace('","', " ")
    warning(result, "SECRETS_MASKED")
    text = exported(secretive, format, "--keep-secrets")[1]
    assert SECRET in text
    assert "***" not in text


def test_a_masked_export_keeps_its_events_in_order(secretive):
    text = exported(secretive, "jsonl")[1]
    events = [record for record in map(json.loads, text.splitlines()) if "phase" in record]
    assert [event["attrs"] for event in events[::2]] == [
        {"password": "***", "rows": at} for at in range(30)
    ]
    assert [*counts(measure_bytes(text.encode())).values()] == [(30, 0, 0)]


def test_an_imported_trace_is_masked(capture):
    name = {"ph": "M", "name": "process_name", "args": {"name": " ".join(COMMAND)}}
    call = {"ph": "X", "name": "run", "ts": 1, "dur": 1, "args": {"argv": COMMAND}}
    capture.write_text(json.dumps([name, call]))
    text = exported(capture, "chrome")[1]
    assert SECRET not in text
    assert "train --max-tokens 512 --token ***" in text


def test_the_next_command_is_masked_and_says_so(secretive):
    (found,) = xprobe("explain", "--json", secretive, "-e", "span:*").result()["measurements"]
    command = found["verdict"]["next_command"]
    assert SECRET not in command
    assert "--max-tokens 512 --token '***'  # Secrets" in command


def test_the_remedy_for_a_lack_of_privilege_is_masked(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["xprobe", "trace", "--", *COMMAND])
    monkeypatch.setattr(privileges.os, "geteuid", lambda: 1000)
    monkeypatch.setattr(privileges, "has_capability", lambda capability: False)
    hints = privileges.permission_denied("trace", [privileges.Capability.BPF]).hints
    assert [SECRET in hint or "masked" not in hint for hint in hints] == [False, False]
