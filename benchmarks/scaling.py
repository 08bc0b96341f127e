"""How the time of every pairing policy and command grows, from 200,000 events to 2 million."""

import json
import random

from harness import XPROBE, report, verdict
from reading import run

SIZES = 200_000, 2_000_000
MOST_GROWTH = 12
MOST_MB_FOR_NAMES = 600
FORMATS = "chrome", "folded", "html", "jsonl", "parquet", "perfetto", "speedscope"
CONTEXT = ["sched:off_cpu", "sched:run_queue", "syscall:*"]


def event(kind, phase, ts_ns, name, tid=1, **fields):
    return {
        "kind": kind,
        "phase": phase,
        "ts_ns": ts_ns,
        "pid": 1,
        "tid": tid,
        "name": name,
    } | fields


def span(kind, name, start_ns, end_ns, **fields):
    return event(kind, "begin", start_ns, name, **fields), event(
        kind, "end", end_ns, name, **fields
    )


def requests(events, has_own_names=False, seed=0):
    """On eight threads, each request parses, launches a kernel, and sleeps."""
    generator = random.Random(seed)
    for id in range(1, events // 10 + 1):
        at, tid, own = id * 100_000, 1 + id % 8, f"_{id}" if has_own_names else ""
        parsed = at + generator.randrange(200, 900)
        woken = parsed + generator.randrange(2000, 9000) + (50_000 if id % 500 == 0 else 0)
        on_gpu = {"tid": 0, "device": 0, "stream": 7, "correlation_id": id, "span_id": id}
        call = {"tid": tid, "correlation_id": id}
        yield from span("span", f"serve{own}", at, woken + 100, tid=tid)
        yield from span("span", f"parse{own}", at + 100, parsed, tid=tid)
        yield from span("gpu_api", "cudaLaunchKernel", parsed, parsed + 50, **call)
        yield from span("kernel", f"gemm{own}", parsed + 20, parsed + 90, **on_gpu)
        yield from span("sched", "off_cpu", parsed + 100, woken, tid=tid, attrs={"state": "S"})


def backlog(events):
    """Every start comes before every end."""
    for at in range(events):
        name, job = "sent" if at < events // 2 else "done", at % (events // 2)
        yield event("mark", "instant", at, name, attrs={"job": f"job {job}", "queue": 1})


def recursion(events):
    """Each span is inside the one before."""
    for at in range(events):
        yield event("span", "begin" if at < events // 2 else "end", 1000 * at, "descend")


def write_capture(path, events):
    selectors = ["span:*", "mark:*", "cuda:api:*", "cuda:kernel"]
    header = {"kind": "header", "selectors": selectors, "context": CONTEXT, "start_ns": 0}
    process = {"kind": "process", "pid": 1, "rank": 0}
    with open(path, "w") as file:
        for records in ([header, process], events, [{"kind": "footer"}]):
            file.writelines(json.dumps(each) + "\n" for each in records)
    return path


def report_growth(folder, shape, commands):
    """In each command, FILE stands for the capture."""
    files = [write_capture(folder / f"{size}.jsonl", shape(size)) for size in SIZES]
    for name, command in commands.items():
        (small, _, _), (large, megabytes, _) = (
            run(XPROBE, *(file if word == "FILE" else word for word in command)) for file in files
        )
        figures = f"{name}: {small:.1f} s, then {large:.1f} s and {megabytes:.0f} MiB"
        report(figures, f"{large / small:.1f}×", verdict(large / small, MOST_GROWTH))


def pair(start, end, policy=None):
    return [
        "measure",
        "FILE",
        "--from",
        start,
        "--to",
        end,
        *(["--match", policy] if policy else []),
    ]


def export(folder, name):
    return ["export", "FILE", "--format", name, "-o", folder / "exported"]


def policy_scaling(folder):
    """Every `--match`, on requests and then on a backlog."""
    by_order = "stack-nested", "first-after", "nearest", "next"
    host = "span:serve:entry", "span:parse:exit"
    report_growth(
        folder,
        requests,
        {
            "exact, of one span": pair("span:serve", "span:serve"),
            "exact, of a call": pair("cuda:api:*", "cuda:kernel_start"),
            "exact, of a span's work": pair("span:serve", "cuda:kernel_start"),
            "stream-order": pair("cuda:kernel_end", "cuda:kernel_start", "stream-order"),
            "no --match": pair(*host),
            **{policy: pair(*host, policy) for policy in by_order},
        },
    )
    marks = {f"backlog, {policy}": pair("mark:sent", "mark:done", policy) for policy in by_order}
    by_key = [*pair("mark:sent", "mark:done", "key"), "--key"]
    marks["backlog, key"] = [*by_key, "attrs.job"]
    marks["backlog, one key for all"] = [*by_key, "attrs.queue"]
    report_growth(folder, backlog, marks)


def command_scaling(folder):
    """Every command that reads a capture, on requests and then on one deep recursion."""
    report_growth(
        folder,
        requests,
        {
            "measure": ["measure", "FILE"],
            "measure --tree": ["measure", "FILE", "--tree"],
            "measure --by rank": ["measure", "FILE", "--by", "rank"],
            "explain": ["explain", "FILE", "-e", "span:serve"],
            "diff": ["diff", "FILE", "FILE", "--fail-if", "p99>+10%"],
            "check": ["check", "FILE"],
            "query": ["query", "FILE", "--sql", "SELECT name, max(depth) FROM spans GROUP BY name"],
            **{name: export(folder, name) for name in FORMATS},
        },
    )
    report_growth(
        folder,
        recursion,
        {
            "deep, measure --tree": ["measure", "FILE", "--tree"],
            "deep, explain": ["explain", "FILE", "-e", "span:descend"],
            **{f"deep, {name}": export(folder, name) for name in ("folded", "speedscope", "html")},
        },
    )


def many_names(folder):
    """`diff` on 75,000 names."""
    files = [
        write_capture(folder / f"{seed}.jsonl", requests(250_000, has_own_names=True, seed=seed))
        for seed in (0, 1)
    ]
    seconds, megabytes, output = run(XPROBE, "diff", "--json", *files)
    assert len(json.loads(output)["changes"]) > 75_000
    report(f"{seconds:.1f} s; peak MiB", f"{megabytes:.0f}", verdict(megabytes, MOST_MB_FOR_NAMES))


BENCHMARKS = [policy_scaling, command_scaling, many_names]
