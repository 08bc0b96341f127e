"""How soon `top` shows figures, and what it costs, on a real terminal."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import HERE, PIPE, XPROBE, memory_mb, report, verdict

sys.path.append(str(HERE.parent / "tests/top"))
from watching import Terminal

RATE, SECONDS, STALL_EVERY_S = 10_000, 60, 3
FIGURES = r"^.handle +[\d,]+ "


@contextmanager
def watched(folder, *options):
    """Yields a terminal with `top` on a server that handles `RATE` requests a second, and that."""
    program = folder / "paced"
    if not program.exists():
        source = HERE.parent / "tests/targets/paced.c"
        subprocess.run(["cc", "-O2", "-pthread", source, "-o", program], check=True)
    with subprocess.Popen([program, str(RATE)], stdin=PIPE, stdout=PIPE, bufsize=0) as target:
        target.stdout.readline()
        command = XPROBE, "top", "--pid", target.pid, "-e", "uprobe:paced:handle", *options
        with Terminal(*command, size=(120, 40), env={"TMPDIR": str(folder)}) as terminal:
            yield terminal, target
            terminal.press("q")
            assert terminal.wait() == 0


def run_for(seconds, terminal, target, has_stalls):
    for _ in range(seconds // STALL_EVERY_S):
        if has_stalls:
            target.stdin.write(b"\n")
        until = time.monotonic() + STALL_EVERY_S
        terminal.until(lambda until=until: time.monotonic() > until)


def cpu_s(pid):
    """Returns a process's time on CPUs, with that of its threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)


def top_start(folder):
    """The time from when `top` has armed its probes until it shows a rate."""
    times = []
    for _ in range(5):
        with watched(folder) as (terminal, _):
            terminal.until(lambda terminal=terminal: b"Ctrl-C stops" in terminal.output)
            armed = time.monotonic()
            terminal.shows(FIGURES)
            times.append(time.monotonic() - armed)
    report("Median of 5", f"{statistics.median(times):.2f} s")
    report("The longest", f"{max(times):.2f} s", verdict(max(times), 2))


def top_cost(folder):
    """The share of a core that all of `top`'s processes take, at 10,000 spans a second."""
    cases = {
        "With --no-causes": (["--no-causes"], False),
        "With no planted stall": ([], False),
        f"With a stall to explain every {STALL_EVERY_S} s": ([], True),
    }
    for what, (options, has_stalls) in cases.items():
        with watched(folder, *options) as (terminal, target):
            terminal.shows(FIGURES)
            pids, began = terminal.pids(), time.monotonic()
            before = [*map(cpu_s, pids)]
            run_for(SECONDS, terminal, target, has_stalls)
            used = (cpu_s(pid) - earlier for pid, earlier in zip(pids, before, strict=True))
            view, recorder, explainer, *perf = (100 * s / (time.monotonic() - began) for s in used)
        total = view + recorder + explainer + sum(perf)
        parts = f"view {view:.1f}, recorder {recorder + sum(perf):.1f}, explain {explainer:.1f}"
        report(what, f"{total:.1f}%", f"{parts} {verdict(total, 10)}")


def scratch_mb(folder, pids):
    """Returns the size of the temporary files, including those that have no name."""
    size = 0
    for path in [
        *folder.glob("xprobe-*/**/*"),
        *(fd for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()),
    ]:
        with suppress(OSError):
            if (
                os.path.realpath(path).startswith(str(folder))
                and path.is_file()
                and path.resolve().name != "paced"
            ):
                size += path.stat().st_size
    return size / 2**20


def top_memory(folder):
    """The memory of all of `top`'s processes, in each of six minutes with a stall every 3 s."""
    minutes = []
    with watched(folder) as (terminal, target):
        terminal.shows(FIGURES)
        pids = terminal.pids()
        for minute in range(1, 7):
            looks = []
            for _ in range(5):
                run_for(12, terminal, target, has_stalls=True)
                looks.append([memory_mb(pid, "RssAnon") for pid in pids])
            each = [statistics.median(column) for column in zip(*looks, strict=True)]
            minutes.append(sum(each))
            note = "view {:.0f}, recorder {:.0f}, explain {:.0f}".format(*each)
            note += f"; temporary files {scratch_mb(folder, pids):.1f} MB"
            report(f"Minute {minute}", f"{sum(each):.0f} MB", note)
    ratio = minutes[-1] / minutes[1]
    report("The last minute, over the second", f"{ratio:.2f}×", verdict(ratio, 1.05))


BENCHMARKS = top_start, top_cost, top_memory
