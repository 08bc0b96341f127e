"""How long xprobe takes to start."""

import subprocess
import sys
import time
from statistics import median

from harness import HERE, XPROBE, report, verdict

BINARY = HERE.parent / "dist/xprobe"
# Where `just binary` has installed the wheel.
FROM_WHEEL = HERE.parent / "build/binary/venv/bin/xprobe"


def seconds(*command):
    began = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - began


def compare(what, ours, theirs, most):
    turns = [(seconds(*ours), seconds(*theirs)) for _ in range(16)][1:]
    ours_s, theirs_s = map(median, zip(*turns, strict=True))
    figures = f"{what}: {ours_s * 1000:.0f} ms against {theirs_s * 1000:.0f} ms"
    report(figures, f"{ours_s / theirs_s:.2f}x", verdict(ours_s / theirs_s, most))


def version_start(folder):
    """--version, against importing typer."""
    compare("--version", [XPROBE, "--version"], [sys.executable, "-c", "import typer"], 2)


def binary_start(folder):
    """The one file's warm start, against the wheel's. It needs `just binary`."""
    if not (BINARY.exists() and FROM_WHEEL.exists()):
        report("Not measured", "", "(run `just binary` first)")
        return
    binary = "env", f"XPROBE_CACHE_DIR={folder}", BINARY
    report("The first run, which unpacks", f"{seconds(*binary, '--version'):.1f} s")
    capture = HERE.parent / "tests/compatibility/version-1.jsonl.gz"
    trace = "trace", "-e", "syscall:read", "-o", "/dev/null", "--", "true"
    for words in (["--version"], ["measure", capture], trace):
        compare(words[0], [*binary, *words], ["env", FROM_WHEEL, *words], 1.5)


BENCHMARKS = version_start, binary_start
