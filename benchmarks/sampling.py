"""What the samplers cost a target, and how far off the times of Python samples are."""

import json
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from itertools import pairwise
from statistics import median

from harness import HERE, PIPE, XPROBE, cpu_ns, report, tracing, verdict, xprobe

ROUNDS, SECONDS = 11, 2.0


@contextmanager
def python():
    command = [sys.executable, HERE / "sampled_work.py"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as target:
        run(target, "even", 0.2)
        yield target


def run(target, function, seconds):
    print(function, seconds, file=target.stdin, flush=True)
    return [float(each) for each in target.stdout.readline().split()]


def bare_perf(pid, folder):
    options = ["-N", "--no-bpf-event", "-D", 1, "-F", 99, "-g", "-e", "cpu-clock"]
    return tracing(["perf", "record", *options, "-o", folder / "data", "-p", pid], b"enabled")


def bare_py_spy(pid, folder):
    options = ["--nonblocking", "-r", 99, "-f", "raw", "-o", folder / "raw", "-p", pid]
    return tracing([XPROBE.with_name("py-spy"), "record", *options], b"Sampling process")


def sampling_slowdown(folder):
    """CPU-bound Python at 99 Hz, against bare perf and py-spy. Medians of interleaved rounds."""
    capture = folder / "capture.jsonl"
    with python() as target:
        samplers = {
            "nothing": nullcontext,
            "perf": lambda: bare_perf(target.pid, folder),
            "cpu:sample": lambda: xprobe(target.pid, "cpu:sample", capture),
            "py-spy": lambda: bare_py_spy(target.pid, folder),
            "python:sample": lambda: xprobe(target.pid, "python:sample", capture),
        }
        rates = {name: [] for name in samplers}
        busy = {name: [] for name in samplers}
        for _ in range(ROUNDS):
            for name, sampler in samplers.items():
                with sampler() as tracer:
                    before = tracer and cpu_ns(tracer.pid)
                    rates[name].append(run(target, "even", SECONDS)[0])
                    busy[name].append(tracer and (cpu_ns(tracer.pid) - before) / 1e9 / SECONDS)

    def slowdown(name, against):
        return median(base / own for base, own in zip(rates[against], rates[name], strict=True))

    for own, bare in (("cpu:sample", "perf"), ("python:sample", "py-spy")):
        report(f"bare {bare}, against nothing", f"{slowdown(bare, 'nothing'):.3f}x")
        report(f"{own}, against nothing", f"{slowdown(own, 'nothing'):.3f}x")
        ratio = slowdown(own, bare)
        report(f"{own}, against bare {bare}", f"{ratio:.3f}x", verdict(ratio, 1.05))
        report(f"{own}, xprobe's own share of a core", f"{median(busy[own]):.1%}")


def sample_times(folder):
    """How far python:sample puts a busy thread's changes of function from when they happened."""
    capture = folder / "capture.jsonl"
    with python() as target, xprobe(target.pid, "python:sample", capture):
        changes = [run(target, name, 0.31)[1] for name in ("even", "odd") * 20]
    records = [json.loads(line) for line in capture.read_bytes().splitlines()]
    stacks = {each["id"]: each["frames"] for each in records if each["kind"] == "stack"}
    samples = [each for each in records if each["kind"] == "sample"]
    seen = sorted(
        (each["ts_ns"], frame["name"])
        for each in samples
        for frame in stacks[each["attrs"]["stack"]]
        if frame["name"] in ("even", "odd")
    )
    placed = [(one[0] + other[0]) / 2 for one, other in pairwise(seen) if one[1] != other[1]]
    errors = [min(abs(each - change) for each in placed) / 1e6 for change in changes[1:]]
    report("error, median and largest", f"{median(errors):.0f}, {max(errors):.0f} ms")
    bounds = [each["attrs"]["ts_error_ns"] / 1e6 for each in samples]
    report("stated bound, median and largest", f"{median(bounds):.0f}, {max(bounds):.0f} ms")


BENCHMARKS = [sampling_slowdown, sample_times]
