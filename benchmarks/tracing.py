"""What eBPF tracing costs the target, other processes, and xprobe itself."""

import importlib.util
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import harness
from harness import HERE, PIPE, bpftrace, report, verdict, workload, xprobe

ROUNDS = 5


def alternate(measure, *tracers):
    """The median of `measure(tracer)` for each tracer, taken in turns so that drift is shared."""
    results = [[] for _ in tracers]
    for _ in range(ROUNDS):
        for start, found in zip(tracers, results, strict=True):
            with start() as tracer:
                found.append(measure(tracer))
    return [[median(column) for column in zip(*found, strict=True)] for found in results]


def per_call(target, mode, calls):
    return median(target.ns_per_call(mode, calls) for _ in range(5))


def function_cost(folder):
    """Cost to the target of each call, with every event written, against a bpftrace histogram."""
    cases = [
        ("leaf_push", [], 1.05),
        ("leaf_endbr64", [], 0.5),
        ("caller_push", ["--uretprobe"], 1.05),
        ("caller_endbr64", ["--uretprobe"], 0.5),
        ("caller_push", [], None),
        ("caller_endbr64", [], None),
    ]
    capture, bursts, calls = folder / "capture.jsonl", 101, 5000
    for mode, options, reach in cases:
        site = f"{folder / 'twin'}:{mode}"
        # Both tracers stay attached, each to its own copy, so that short bursts can take turns.
        with (
            workload(folder) as target,
            workload(folder, "twin") as twin,
            xprobe(target.pid, f"uprobe:calls:{mode}", capture, *options),
            bpftrace(twin.pid, f"uprobe:{site}", f"uretprobe:{site}"),
        ):
            turns = [
                [each.ns_per_call(mode, calls) for each in (target, twin)] for _ in range(bursts)
            ]
        assert harness.footer_of(capture)["events"] == 2 * bursts * calls
        ours, theirs = map(median, zip(*turns, strict=True))
        how = " ".join(options) or ("(uretprobe)" if reach else "(exit sites)")
        figures = f"{mode} {how}: {ours:.0f} ns against {theirs:.0f} ns"
        report(figures, f"{ours / theirs:.2f}×", verdict(ours / theirs, reach) if reach else "")


def value_cost(folder):
    """What an integer and a string add to each call, and the sum against a keyed histogram."""
    # bpftrace always uses a uretprobe, so the sites are alike unless xprobe probes the exits.
    cases = [("leaf_push", [], True), ("caller_push", ["--uretprobe"], True)]
    cases += [("caller_push", [], False), ("leaf_push", ["--min-duration", "1s"], False)]
    values = ["--value", "number=arg0", "--value", "path=str(arg1)"]
    capture, bursts, calls = folder / "capture.jsonl", 201, 1000
    for mode, options, are_sites_alike in cases:
        site = f"{folder / 'twin'}:{mode}"
        with (
            workload(folder) as target,
            workload(folder, "plain") as plain,
            workload(folder, "twin") as twin,
            xprobe(target.pid, f"uprobe:calls:{mode}", capture, *options, *values),
            xprobe(plain.pid, f"uprobe:plain:{mode}", folder / "plain.jsonl", *options),
            bpftrace(twin.pid, f"uprobe:{site}", f"uretprobe:{site}", ["arg0", "str(arg1)"]),
        ):
            turns = [
                [each.ns_per_call(mode, calls) for each in (target, plain, twin)]
                for _ in range(bursts)
            ]
        written = capture.read_bytes().count(b'"values":{"number":5,"path":"/api/orders"}')
        assert written == (0 if "--min-duration" in options else bursts * calls // 8)
        ours, without, theirs = map(median, zip(*turns, strict=True))
        how = " ".join(options) or ("(uretprobe)" if are_sites_alike else "(exit sites)")
        figures = f"{mode} {how}: {ours:.0f} ns against {without:.0f} ns"
        report(figures, f"{ours / without:.2f}×", verdict(ours / without, 1.15))
        if are_sites_alike:
            figures = f"  against bpftrace's {theirs:.0f} ns"
            report(figures, f"{ours / theirs:.2f}×", verdict(ours / theirs, 1))


def syscall_cost(folder):
    """Cost of each getpid, to the target and to another process, against a bpftrace histogram."""
    capture, name = folder / "capture.jsonl", "tracepoint:syscalls:sys_{}_getpid"
    with workload(folder) as target, workload(folder) as other:
        untraced = per_call(other, "getpid", 100_000)
        (ours, our_other), (theirs, their_other) = alternate(
            lambda _: [per_call(each, "getpid", 100_000) for each in (other, target)][::-1],
            lambda: xprobe(target.pid, "syscall:getpid", capture),
            lambda: bpftrace(target.pid, name.format("enter"), name.format("exit")),
        )
    assert harness.footer_of(capture)["events"] == 2 * 5 * 100_000
    ratio = ours / theirs
    report(f"target: {ours:.0f} ns against {theirs:.0f} ns", f"{ratio:.2f}×", verdict(ratio, 1))
    added = f"+{our_other - untraced:.0f} ns"
    report(
        f"another process, {untraced:.0f} ns untraced",
        added,
        f"(bpftrace +{their_other - untraced:.0f} ns)",
    )


def loss(folder):
    """Events lost from one thread that calls flat out for 10 s, and xprobe's memory meanwhile."""
    capture = folder / "capture.jsonl"
    for mode, selector in (("leaf_push", "uprobe:calls:leaf_push"), ("getpid", "syscall:getpid")):
        with workload(folder) as target, xprobe(target.pid, selector, capture) as tracer:
            calls, memory, started = 0, [], time.monotonic()
            while time.monotonic() - started < 10:
                target.ns_per_call(mode, 100_000)
                calls += 100_000
                memory.append(harness.memory_mb(tracer.pid))
        footer = harness.footer_of(capture)
        lost = footer["dropped"]["ebpf"]
        assert footer["events"] + lost == 2 * calls
        report(f"{mode}: lost of {2 * calls:,} events", f"{lost:,}", verdict(lost, 0))
        report(
            f"{mode}: resident MB after 1 s, and after 10 s",
            f"{memory[len(memory) // 10]:.0f}, {memory[-1]:.0f}",
        )


def drain_cpu(folder):
    """xprobe's CPU time for each event, against a Python callback that writes the same line."""
    capture, selector, calls = folder / "capture.jsonl", "uprobe:calls:leaf_push", 300_000

    def cpu_per_event(tracer):
        before = harness.cpu_ns(tracer.pid)
        target.ns_per_call("leaf_push", calls)
        size = -1
        while size != (size := capture.stat().st_size):
            time.sleep(0.3)
        return [(harness.cpu_ns(tracer.pid) - before) / (2 * calls)]

    with workload(folder) as target:
        callback = [
            sys.executable,
            harness.HERE / "python_callback.py",
            target.pid,
            selector,
            capture,
        ]
        (ours,), (theirs,) = alternate(
            cpu_per_event,
            lambda: xprobe(target.pid, selector, capture),
            lambda: harness.tracing(callback, b"armed"),
        )
    assert len(capture.read_bytes().splitlines()) == 2 * calls
    met = "met" if theirs / ours >= 15 else "MISSED"
    report(
        f"{ours:.0f} ns against {theirs:.0f} ns", f"1/{theirs / ours:.0f}", f"(reach: 1/15; {met})"
    )


def startup(folder):
    """Start to armed for a C++ function in libtorch_cpu.so, against bpftrace."""
    library = Path(importlib.util.find_spec("torch").origin).with_name("lib") / "libtorch_cpu.so"
    site = f"{library}:_ZN2at4_ops2mm4callERKNS_6TensorES4_"
    selector = "uprobe:libtorch_cpu.so:at::_ops::mm::call"
    idle = [sys.executable, "-W", "ignore", "-c", "import torch; print(flush=True); input()"]
    with subprocess.Popen(idle, stdin=harness.PIPE, stdout=harness.PIPE) as target:
        target.stdout.readline()
        (ours, our_mb), (theirs, their_mb) = alternate(
            lambda tracer: [tracer.seconds_to_arm, harness.memory_mb(tracer.pid, "VmHWM")],
            lambda: xprobe(target.pid, selector, folder / "capture.jsonl"),
            lambda: bpftrace(target.pid, f"uprobe:{site}", f"uretprobe:{site}"),
        )
        target.communicate(b"\n")
    ratio, memory = ours / theirs, our_mb / their_mb
    report(f"time: {ours:.2f} s against {theirs:.2f} s", f"{ratio:.2f}×", verdict(ratio, 0.6))
    report(
        f"peak memory: {our_mb:.0f} MB against {their_mb:.0f} MB",
        f"{memory:.2f}×",
        verdict(memory, 1),
    )


def children_cost(folder):
    """A fork and the wait for its end, with the parent's children followed."""
    source = HERE.parent / "tests/targets/family.c"
    subprocess.run(["cc", "-O2", "-pthread", source, "-o", folder / "family"], check=True)
    capture, forks = folder / "capture.jsonl", 201

    def fork_ms(parent):
        began = time.monotonic_ns()
        print("fork 1", file=parent.stdin, flush=True)
        parent.stdout.readline()
        return (time.monotonic_ns() - began) / 1e6

    for selector, reach_ms in (("syscall:getppid", None), ("uprobe:family:work", 2)):
        with (
            started(folder / "family") as parent,
            started(folder / "family") as twin,
            xprobe(parent.pid, selector, capture, "--children"),
        ):
            turns = [[fork_ms(each) for each in (parent, twin)] for _ in range(forks)]
        assert harness.footer_of(capture)["events"] == 2 * forks
        traced, untraced = map(median, zip(*turns, strict=True))
        added = traced - untraced
        figures = f"{selector}: {traced:.2f} ms against {untraced:.2f} ms"
        goal = (
            f"(reach: +{reach_ms} ms; {'met' if added <= reach_ms else 'MISSED'})"
            if reach_ms
            else ""
        )
        report(figures, f"{added:+.2f} ms", goal)


def shell_loop_cost(folder):
    """A shell loop of 200 short programs that do not map the probed binary, against untraced."""
    source = HERE.parent / "tests/targets/family.c"
    subprocess.run(["cc", "-O2", "-pthread", source, "-o", folder / "family"], check=True)
    loop = "i=0; while [ $i -lt 200 ]; do /bin/true; i=$((i + 1)); done"
    script = f"echo ready; while read -r line; do {loop}; echo done; done"

    def loop_ms(shell):
        began = time.monotonic_ns()
        print(file=shell.stdin, flush=True)
        shell.stdout.readline()
        return (time.monotonic_ns() - began) / 1e6

    for how, binary in (("by its path", folder / "family"), ("by its name", "family")):
        options = "--children", "--wait-for-binary"
        with (
            started("sh", "-c", script) as shell,
            started("sh", "-c", script) as twin,
            xprobe(shell.pid, f"uprobe:{binary}:work", folder / "capture.jsonl", *options),
        ):
            turns = [[loop_ms(each) for each in (shell, twin)] for _ in range(11)]
        traced, untraced = map(median, zip(*turns, strict=True))
        figures = f"A binary named {how}: {traced:.0f} ms against {untraced:.0f} ms"
        report(figures, f"{traced / untraced:.2f}×", verdict(traced / untraced, 3))


@contextmanager
def started(*command):
    """A program that says when it is ready, and ends with its input."""
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:
        process.stdout.readline()
        yield process


BENCHMARKS = [
    function_cost,
    value_cost,
    syscall_cost,
    loss,
    drain_cpu,
    startup,
    children_cost,
    shell_loop_cost,
]
