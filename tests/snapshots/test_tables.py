"""Compares the terminal's tables, at 80 and 120 columns, with the text files in expected/.

After a change to the output that you mean, rewrite those files and read their diff:

    XPROBE_UPDATE_SNAPSHOTS=1 pytest tests/snapshots
"""

import os
from pathlib import Path

import pytest

from captures import mark, span, whole
from support import xprobe

EXPECTED = Path(__file__).with_name("expected")
US, MS = 10**3, 10**6
CONTEXT = ["syscall:*", "sched:off_cpu", "sched:run_queue", "python:gil", "python:gc"]


def jitter(index, most):
    """Returns a number below `most` that looks random, and is the same on every Python."""
    return index * 2_654_435_761 % 2**32 * most // 2**32


def requests(parse_ns=200 * US, helper="render"):
    """Returns a capture of 60 requests, of which three wait for a disk and two collect garbage."""
    records = []
    for index in range(60):
        start = index * 100 * MS
        parsed = start + 10 * US + parse_ns + jitter(index, 40 * US)
        end = parsed + 600 * US
        records += span(start + 10 * US, parsed - start - 10 * US, "parse_the_body_of_a_request")
        records += span(parsed, 500 * US, helper)
        if index % 20 == 7:
            journal = {"args": [3], "file": "/var/lib/shop/journal"}
            records += span(end, 9 * MS + index * US, "fsync", kind="syscall", attrs=journal)
            end += 10 * MS
        if index % 30 == 11:
            records += span(end, 4 * MS, "gc", kind="gc", attrs={"generation": 2})
            end += 4 * MS
        records += span(start, end - start, "serve")
        records += [mark("received", start), mark("answered", end)]
    return whole(records, selectors=["span:*", "mark:*"], context=CONTEXT)


def training_rank(rank):
    """Returns the capture of one rank. Rank 2 loads slowly, and the others wait for it."""
    records = [{"kind": "process", "pid": 1, "rank": rank}]
    for step in range(9):
        start = step * 100 * MS
        load_ns = (40 * MS if rank == 2 else 10 * MS) + jitter(10 * step + rank, MS)
        records += span(start, load_ns, "load_batch")
        records += span(start + load_ns, 42 * MS + rank * US - load_ns, "all_reduce")
    return whole(records, host=f"node{rank}", boot_id=str(rank))


def stack_samples():
    def frame(name):
        return {"name": name, "kind": "native", "selector": f"uprobe:shop:{name}"}

    main, serve = frame("main"), frame("serve")
    write = {"name": "vfs_write", "kind": "kernel", "selector": "syscall:write"}
    stacks = [
        (61, [frame("parse_the_body_of_a_request_and_check_its_fields"), serve, main]),
        (23, [write, frame("log"), serve, main]),
        (11, [serve, main]),
        (5, [{}, main]),
    ]
    records = []
    for number, (count, frames) in enumerate(stacks):
        records.append({"kind": "stack", "id": number, "frames": frames})
        sample = {"kind": "sample", "attrs": {"stack": number}}
        records += [mark("cpu", 100 * index + number) | sample for index in range(count)]
    return whole(records)


def gpu_work():
    gemm = "void cutlass::Kernel<cutlass_80_tensorop_s1688gemm_128x128_32x3_nn_align4>(Params)"
    work = [
        ("memcpy", "memcpy HtoD", 80 * US, {"direction": "HtoD", "bytes": 1 << 20}),
        ("kernel", gemm, 300 * US, {}),
        ("kernel", "relu", 20 * US, {}),
    ]
    records = []
    for index in range(1, 31):
        kind, name, length, attrs = work[index % 3]
        call = "cudaMemcpyAsync" if kind == "memcpy" else "cudaLaunchKernel"
        start = index * MS + jitter(index, 200 * US)
        ids = {"correlation_id": index, "span_id": index}
        on_device = {"kind": kind, "tid": 0, "device": 0, "stream": 7, "attrs": attrs}
        records += span(start, 5 * US + index, call, kind="gpu_api", **ids)
        records += span(start + 8 * US + 100 * index, length + index, name, **on_device, **ids)
    return whole(records)


def queries(scan_ns=4 * MS):
    """Returns a capture of queries whose texts are long, hostile, or look like something else."""
    scan = (
        "SELECT orders.id, sum(lines.price)\nFROM orders JOIN lines ON lines.order_id = orders.id "
    )
    scan += "WHERE " + " OR ".join(f"lines.product = {1000 + n}" for n in range(30))
    texts = [
        scan,
        "\x1b[2J[red]COMMIT\u202e",
        "表の検索" * 12,
        "null",
        None,
        "12",
        12,
        "",
        "(the rest)",
    ]
    records = []
    for index in range(90):
        text = texts[index % 9]
        length = (scan_ns if text == scan else 100 * US) + jitter(index, 40 * US)
        values = {"query": text, "user": f"customer_{index % 2}", "shape": [8, 128], "id": index}
        begin, end = span(index * 100 * MS, length, "exec_simple_query")
        records += [begin | {"attrs": {"values": values}}, end]
        records.append(mark("received", begin["ts_ns"], attrs={"values": values}))
    return whole(records, selectors=["span:*", "mark:*"], context=CONTEXT)


COMMANDS = {
    "first-look": "measure requests.jsonl",
    "spans": "measure requests.jsonl -e span:*",
    "pair": "measure requests.jsonl --from mark:received --to mark:answered",
    "ranks": "measure rank0.jsonl rank1.jsonl rank2.jsonl -e span:* --by rank",
    "tree": "measure requests.jsonl --tree",
    "explain": "explain requests.jsonl -e span:serve",
    "hot-spots": "measure samples.jsonl",
    "gpu": "measure gpu.jsonl",
    "diff": "diff requests.jsonl slower.jsonl",
    "pair-and-spans": "measure requests.jsonl --from mark:received --to mark:answered -e span:*",
    "values": "measure queries.jsonl -e span:* --where id>=9",
    "by-value": "measure queries.jsonl -e span:* -e mark:* --by query",
    "by-many-values": "measure queries.jsonl -e span:* --by query,user,shape,id --where id<3",
    "explain-values": "explain queries.jsonl -e span:* --by user --slowest 2",
    "diff-values": "diff queries.jsonl scans.jsonl -e span:* --by query --where query~^[Sn]",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    captures = {
        "requests": requests(),
        "slower": requests(parse_ns=350 * US, helper="render_template"),
        "samples": stack_samples(),
        "gpu": gpu_work(),
        "queries": queries(),
        "scans": queries(scan_ns=6 * MS),
    }
    captures |= {f"rank{rank}": training_rank(rank) for rank in range(3)}
    path = tmp_path_factory.mktemp("snapshots")
    for name, data in captures.items():
        (path / f"{name}.jsonl").write_bytes(data)
    return path


@pytest.mark.parametrize("columns", [80, 120])
@pytest.mark.parametrize("name", COMMANDS)
def test_output_matches_its_snapshot(name, columns, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("COLUMNS", str(columns))
    outcome = xprobe(*COMMANDS[name].split(), "--no-color")
    assert outcome.status == 0, outcome.stderr
    lines = [f"$ xprobe {COMMANDS[name]}", *(outcome.stdout + outcome.stderr).splitlines()]
    # Editors strip the spaces that pad a table's last column.
    text = "".join(line.rstrip() + "\n" for line in lines)
    path = EXPECTED / f"{name}.{columns}.txt"
    if os.environ.get("XPROBE_UPDATE_SNAPSHOTS") == "1":
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8"), "XPROBE_UPDATE_SNAPSHOTS=1 rewrites the file"
