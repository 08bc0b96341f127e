"""Tests that `list` and `validate` show what a value can name."""

import os
import pty
import subprocess
import sys

import pytest
from dwarf.recipes import JOBS

from support import XPROBE, selecting, xprobe

PYTHON_PROGRAM = """
def serve(scope, /, send, *rest, timeout=3, **options):
    local = lambda: scope
print("ready", flush=True)
input()
"""


@pytest.fixture
def jobs(build, start):
    return start(build(*JOBS, "-g", "-O2", compiler="gcc"))


def listed(target, glob):
    return xprobe("list", "--json", "--pid", target.pid, glob).result()["selectors"]


def test_list_has_parameters_and_types(jobs):
    (submit,) = listed(jobs, "uprobe:jobs:submit")
    assert submit["parameters"] == [
        {"name": "job", "type": "struct job *"},
        {"name": "count", "type": "int"},
        {"name": "label", "type": "const char *"},
    ]
    assert submit["result"] == {"name": "ret", "type": "int"}
    (mixed,) = listed(jobs, "uprobe:jobs:mixed")
    assert "floating-point register" in mixed["parameters"][0]["unreadable"]
    (read,) = listed(jobs, "syscall:read")
    assert [each["name"] for each in read["parameters"]] == ["arg0", "arg1", "arg2"]


def test_only_a_terminal_gets_comments(jobs):
    words = ["list", "--pid", str(jobs.pid), "uprobe:jobs:submit"]
    assert xprobe(*words).stdout == "uprobe:jobs:submit\n"
    reader, terminal = pty.openpty()
    subprocess.run([XPROBE, *words], stdout=terminal, check=True)
    os.close(terminal)
    with open(reader, "rb", 0) as screen:
        assert screen.read(1000).decode().strip() == (
            "uprobe:jobs:submit\r\n  # (struct job *job, int count, const char *label) returns int"
        )


def test_a_long_list_describes_no_function(jobs):
    functions = listed(jobs, "uprobe:*:*")
    assert len(functions) > 1000
    assert not any("parameters" in function for function in functions)


@pytest.mark.privileged
def test_validate_has_fields_and_what_would_be_read(jobs):
    words = ["validate", "--pid", jobs.pid, "--value", "depth=queue->depth"]
    words += selecting("uprobe:jobs:submit", "uprobe:jobs:drain")
    submit, drain = xprobe(*words, "--json").result()["probes"]
    assert {"name": "tag", "type": "char[4]"} in submit["parameters"][0]["fields"]
    assert (submit.get("values"), drain["values"]) == (None, ["depth"])
    assert [each["name"] for each in drain["parameters"][0]["fields"]] == ["capacity", "depth"]
    text = xprobe(*words).stdout
    assert "  has: struct job *job, int count, const char *label, int ret\n" in text
    assert "    queue has: long int capacity, int depth\n" in text
    assert "  reads: depth\n" in text


def test_a_usdt_probe_has_its_arguments(build, start):
    probes = listed(start(build("usdt.c")), "usdt:usdt:*")
    types = {probe["name"]: [each.get("type") for each in probe["parameters"]] for probe in probes}
    assert types == {"begin": ["i32", "i16", "i32", "i64", "u8", "u64"], "end": []}


@pytest.mark.privileged
def test_a_python_function_has_its_names(start):
    target = start(sys.executable, "-c", PYTHON_PROGRAM)
    selector, names = "python:__main__:serve", ["scope", "send", "timeout", "rest", "options"]
    (probe,) = xprobe("validate", "--json", "--pid", target.pid, "-e", selector).result()["probes"]
    (function,) = listed(target, selector)
    assert function["parameters"] == probe["parameters"] == [{"name": name} for name in names]
