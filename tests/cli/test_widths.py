"""Checks that every command fits 80 columns, and that fitting cuts nothing that must be whole."""

import io
import os
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from on_terminal import on_terminal
from rich.cells import cell_len
from rich.console import Console

from xprobe.cli.app import app
from xprobe.render.terminal import print_table
from xprobe.render.wrapping import wrapped

from captures import span, whole
from support import slow, xprobe

H200 = Path(__file__).parents[1] / "cuda/h200"
TRACES = Path(__file__).parents[3] / "shared/captures"
LONG = (
    "shop::Orders<std::basic_string<char, std::char_traits<char>, std::allocator<char>>, {}>::add"
)
COMMANDS = [
    "measure {h200}/pytorch.jsonl.zst",
    "measure {h200}/pytorch.jsonl.zst -e cuda:kernel --by range,stream",
    "measure {h200}/ranges.jsonl.zst --tree",
    "explain {h200}/pytorch.jsonl.zst",
    "diff {h200}/pytorch.jsonl.zst {h200}/graph.jsonl.zst",
    "check {h200}/late_attach_twice.jsonl.zst",
    "query {h200}/pytorch.jsonl.zst --sql 'select * from spans limit 2'",
    "query {h200}/pytorch.jsonl.zst --sql 'select name, count(*) from spans group by 1'",
    "measure long.jsonl",
    "measure long.jsonl -e span:* --by pid,tid --fail-if max>1us",
    "explain long.jsonl -e span:*",
    "diff long.jsonl long.jsonl",
    "measure long.jsonl -e span:absent",
    "measure long.jsonl -e cuda:nonsense",
    "measure --help",
    *map(
        slow,
        [
            "measure {traces}/kineto/h100_2025_bert.json.gz",
            "measure {traces}/kineto/h100_2025_bert.json.gz -e cuda:kernel --by op,module,step",
            "measure {traces}/kineto/vllm_decode_graph.json.gz",
            "measure {traces}/kineto/ranks --by rank",
            "explain {traces}/kineto/ranks",
            "explain {traces}/kineto/a100_2023_alexnet.json.gz -e cuda:kernel",
            "diff {traces}/kineto/ranks {traces}/kineto/ranks/rank-1.json.gz --by op",
            "measure {traces}/nsys/h100_2gpu_2026.2.sqlite",
            "explain {traces}/nsys/h100_2gpu_2026.2.sqlite",
            "measure {traces}/rocm/rpd_matmul.rpd",
            "measure {traces}/chrome/viztracer_multithread.json --tree",
        ],
    ),
]


def assert_fits(lines):
    """Checks that any line over 80 columns is only a command, a selector, a path or one cell."""
    for line in lines:
        if cell_len(line) > 80:
            rest = re.sub(r"^\s*(next: |selector: |hint: )?", "", line)
            is_command = rest.lstrip("`").startswith("xprobe ")
            is_cell = rest.startswith(("void ", "{"))
            assert is_command or is_cell or len(shlex.split(rest)) == 1, line


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path, records = tmp_path_factory.mktemp("widths"), []
    for index in range(60):
        name, ids = LONG.format(index % 3), {"pid": 4_000_000, "tid": 4_000_001 + index % 2}
        records += span(10**15 + index * 10**9, 10**8 if index == 7 else 10**6, name, **ids)
    (path / "long.jsonl").write_bytes(whole(records))
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_on_files_fits(command, folder, monkeypatch, lacking):
    if "{traces}" in command and not TRACES.is_dir():
        lacking("the public traces")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COLUMNS", "80")
    outcome = xprobe(*shlex.split(command.format(h200=H200, traces=TRACES)))
    lines = (outcome.stdout + outcome.stderr).splitlines()
    assert len(lines) > 1
    assert_fits(lines)


@pytest.mark.parametrize(
    "command",
    [
        "discover --pid PID",
        "dump --pid PID",
        "list --pid PID syscall:*",
        "validate --pid PID -e uprobe:libc:*printf",
        *map(slow, ["doctor --pid PID", "--help"]),
        *(slow(f"{one.name or one.callback.__name__} --help") for one in app.registered_commands),
    ],
)
def test_a_command_on_a_terminal_fits(command):
    shown = on_terminal(*command.replace("PID", str(os.getpid())).split())
    assert shown.status == 0
    assert_fits(shown.lines)


@pytest.mark.parametrize(
    "kept",
    [
        "`xprobe list --pid PID GLOB`",
        "xprobe measure 'my file. Old.jsonl' --match POLICY",
        "'uprobe:shop:symbol=add(int, char const*)'",
        "uprobe:shop:symbol=(anonymous namespace)::add(void (*)(int), int) const",
        'span:"load a batch"',
        "-e cuda:kernel",
        "12.3 ms",
        "ranks 0-7",
    ],
)
def test_what_is_for_pasting_is_never_broken(kept):
    text = f"The process's answer is in {kept}. Then it goes on, and it's done."
    for width in range(20, len(text)):
        lines = wrapped(text, width, hanging=2)
        assert " ".join(line.strip() for line in lines) == text
        assert any(kept in line for line in lines)
        assert all(len(line) <= width or kept in line for line in lines)


names = st.lists(st.text("ab_表", min_size=1, max_size=120), min_size=3, max_size=3, unique=True)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(40, 119), st.integers(1, 14), names, st.integers(1, 70))
def test_a_table_keeps_every_figure_and_selector(width, figures, names, selector_length):
    rows = [
        [name, f"span:{row}" + "x" * selector_length]
        + [f"{1000 * (row + 1) + column}.5 ms" for column in range(figures)]
        for row, name in enumerate(names)
    ]
    console = Console(file=io.StringIO(), width=width)
    print_table(console, ["name", "selector", *["mean time"] * figures], rows, (0, 1))
    text = console.file.getvalue()
    assert all(cell in text for row in rows for cell in row[1:])
    assert all(cell_len(line) <= width or " " not in line for line in text.splitlines())


def test_each_part_of_a_wide_table_says_which_row_is_which():
    console = Console(file=io.StringIO(), width=40)
    print_table(console, ["name", "rank", *"abcdef"], [["load", "7", *["12.3 ms"] * 6]])
    parts = console.file.getvalue().split("\n\n")
    assert [part.splitlines()[-1].split()[:2] for part in parts] == [["load", "7"]] * 2


def test_long_names_stay_distinct(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    rows = xprobe("measure", folder / "long.jsonl", "-e", "span:*").stdout.splitlines()[2:5]
    assert len({re.split(r"\s{2,}", row)[0] for row in rows}) == 3
    assert all(re.search(r"\s20\s", row) for row in rows)
