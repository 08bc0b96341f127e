"""What the Python hooks cost, and how true their latencies are."""

import json
import math
import operator
import os
import subprocess
import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from statistics import median

from harness import HERE, PIPE, XPROBE, footer_of, report, verdict, xprobe

FIB_CALLS = 92_735
ROUNDS = 5
VALUE_ROUNDS = 40


def find_python(version):
    script = HERE.parent / "scripts/python"
    return subprocess.check_output([script, "--install", version], text=True).strip()


@contextmanager
def running(python, program, *arguments, **options):
    command = [python, HERE / program, *arguments]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True, **options) as process:
        yield process


def least_ns(process, name, tool="none", repeats=9, pause_s=0.0):
    times = []
    for _ in range(repeats):
        print(name, tool, file=process.stdin, flush=True)
        times.append(int(process.stdout.readline()))
        time.sleep(pause_s)
    return min(times)


def python_calls(folder):
    """CPU time added to each call of a recursive fib, against viztracer."""
    for version, most in (("3.13", 0.8), ("3.11", 1.1)):
        python, packages = find_python(version), folder / version
        install = [python, "-m", "pip", "install", "--quiet", "--target", packages, "viztracer"]
        subprocess.run(install, check=True, capture_output=True)
        environment, ours, theirs = os.environ | {"PYTHONPATH": str(packages)}, [], []
        with running(python, "python_workload.py", env=environment) as process:
            for _ in range(ROUNDS):
                plain = least_ns(process, "fib")
                with xprobe(process.pid, "python:*:*", folder / "capture.jsonl"):
                    ours.append((least_ns(process, "fib", pause_s=0.1) - plain) / FIB_CALLS)
                assert not any(footer_of(folder / "capture.jsonl")["dropped"].values())
                theirs.append(
                    (least_ns(process, "fib", "viztracer", pause_s=0.1) - plain) / FIB_CALLS
                )
        ratio = median(ours) / median(theirs)
        figures = f"{median(ours):.0f} ns against {median(theirs):.0f} ns"
        report(f"Python {version}: {figures}", f"{ratio:.2f}x", verdict(ratio, most))


def python_value_cost(folder):
    """CPU time that one value adds to a recorded call."""
    for python in dict.fromkeys([find_python("3.13"), sys.executable]):
        with ExitStack() as stack:
            version, rows = _time_values(stack, python, folder)
        for capture in folder.glob("values-*.jsonl"):
            footer = footer_of(capture)
            assert not any(footer["dropped"].values())
            assert "VALUE_" not in json.dumps(footer["warnings"])
        for what, (plain, valued) in rows.items():
            # The host's speed drifts, so only neighbouring times are compared.
            added = median(map(operator.sub, valued, plain))
            label = f"Python {version}, {what}, on top of {median(plain):.0f} ns"
            report(label, f"{added:.0f} ns", verdict(added, 100))


def _time_values(stack, python, folder):
    """Returns the version, and the times of a call without and with each value.

    Three processes are recorded at once and take turns: one with no value, one in which each
    function has one, and one with the result.
    """
    programs = [stack.enter_context(running(python, "python_arguments.py")) for _ in range(3)]
    (version, has_torch), *_ = [json.loads(each.stdout.readline()) for each in programs]
    plain, at_start, at_return = programs
    # Two CPUs of one host can differ by more than a value costs.
    for program in programs:
        os.sched_setaffinity(program.pid, [max(os.sched_getaffinity(0))])
    cases = {
        "an int": (at_start, "with_number", "number"),
        "a string": (at_start, "with_text", "text"),
        "an attribute": (at_start, "with_attribute", "owner.user"),
        "a key of an attribute": (at_start, "with_key", 'request.scope["path"]'),
        "a result": (at_return, "with_number", "ret"),
    }
    if has_torch:
        cases["a tensor's shape"] = at_start, "with_tensor", "tensor.shape"
    for number, program in enumerate(programs):
        own = [expression for owner, _, expression in cases.values() if owner is program]
        options = [f"--value=v{index}={expression}" for index, expression in enumerate(own)]
        capture = folder / f"values-{number}.jsonl"
        stack.enter_context(xprobe(program.pid, "python:__main__:with_*", capture, *options))
    times = {what: ([], []) for what in cases}
    for _ in range(VALUE_ROUNDS):
        for what, (owner, function, _) in cases.items():
            for program, kept in zip((plain, owner), times[what], strict=True):
                kept.append(least_ns(program, function, repeats=1, pause_s=0.005))
    return version, times


def python_unselected(folder):
    """Slowdown of other code while one function is traced, and after detach."""
    for version in ("3.13", "3.11"):
        rows = []
        for _ in range(ROUNDS):
            with running(find_python(version), "python_workload.py") as process:
                never, again = (least_ns(process, "mixed", repeats=100) for _ in range(2))
                with xprobe(process.pid, "python:__main__:selected", folder / "capture.jsonl"):
                    during = least_ns(process, "mixed", repeats=100)
                after = least_ns(process, "mixed", repeats=100)
                profiled = least_ns(process, "mixed", "cprofile", repeats=30)
                rows.append([each / never for each in (again, during, after, profiled)])
        again, during, after, profiled = map(median, zip(*rows, strict=True))
        most = 1.02 if version == "3.13" else round(profiled, 2)
        report(f"Python {version}, while tracing", f"{during:.3f}x", verdict(during, most))
        report(
            f"Python {version}, after detach", f"{after:.3f}x", f"(untraced twice: {again:.3f}x)"
        )
        report(f"Python {version}, under cProfile", f"{profiled:.3f}x")


def python_annotations(folder):
    """What each costs when nothing is recording."""
    for statement in (
        "with xprobe.noprofile: pass",
        "with xprobe.span('a'): pass",
        "xprobe.mark('a')",
    ):
        least_s = min(timeit.repeat(statement, "import xprobe", number=100_000))
        report(statement, f"{least_s * 1e4:.0f} ns")


def fetch(port):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", "/")
    connection.getresponse().read()
    connection.close()


def python_servers(folder):
    """A handler's latency, against the server's own timing of the same 2,000 requests."""
    capture = folder / "capture.jsonl"
    for version in ("3.13", "3.11"):
        for style in ("threaded", "asyncio"):
            with running(find_python(version), "python_server.py", style) as server:
                port = int(server.stdout.readline())
                with (
                    xprobe(server.pid, "python:python_server:handle_request*", capture),
                    ThreadPoolExecutor(4) as pool,
                ):
                    list(pool.map(fetch, [port] * 2000))
                own = sorted(json.loads(server.communicate()[0]))
            (ours,) = json.loads(subprocess.check_output([XPROBE, "measure", "--json", capture]))[
                "measurements"
            ]
            assert ours["count"] == len(own)
            for key, share in (("p50", 0.5), ("p99", 0.99)):
                off = abs(ours["latency_ns"][key] / own[math.ceil(share * len(own)) - 1] - 1) * 100
                report(
                    f"Python {version}, {style}: {key} differs by", f"{off:.2f}%", verdict(off, 5)
                )


BENCHMARKS = python_calls, python_value_cost, python_unselected, python_annotations, python_servers
