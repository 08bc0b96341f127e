"""`just soak`: records a busy family of processes for long, and looks for leaks and silent loss.

Three recordings follow one another on one target, targets/soak_app.py. Its CUDA is the stand-in of
tests/stand_in, so this says nothing of NVIDIA's own libraries.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, deque
from contextlib import suppress
from pathlib import Path
from statistics import median

import zstandard

from xprobe.target.linux import read_status

from stand_in import CUDA_13, HERE, StandIn
from support import TARGETS, XPROBE, Target, children_of, selecting, wait_until, xprobe

UPROBE = "uprobe:libsoak.so:soak_work"
COUNTABLE = [UPROBE, "syscall:getppid", "python:soak_app:step", "python:gc"]
COUNTABLE += ["nvtx:range", "cuda:kernel"]
UNCOUNTABLE = ["syscall:*", "sched:off_cpu", "sched:run_queue", "sched:page_fault", "python:gil"]
UNCOUNTABLE += ["cpu:sample", "python:sample", "python:soak_app:errand"]
# By collector, each kind and name that a worker counts, and under what.
LEDGER = {
    "ebpf": {("function", "soak_work"): "steps", ("syscall", "getppid"): "steps"},
    "agent": {
        ("python", "__main__:step"): "steps",
        ("nvtx", "step"): "steps",
        ("kernel", "soak_kernel"): "steps",
        ("gc", "gc"): "collections",
    },
}
SMALL_BUFFER = "--buffer-size=4MiB"
BURST = 40_000
# Enough short sleeps in each worker to fill the 64 MiB in which context waits.
DOZES = 60_000
# How much each may grow from the middle of a recording to its end.
SLACK = {"MiB": 4, "descriptors": 12, "threads": 4, "mappings": 24}
MOST_SPIKE_FILE_BYTES_AN_HOUR = 50e6


class Soak:
    def __init__(self, folder):
        self.folder, self.faults, self.tracer = folder, [], None
        python = subprocess.check_output([TARGETS.parents[1] / "scripts/python", "3.13"], text=True)
        # As on a host with a GPU, every process could load the driver.
        environment = os.environ | {"LD_LIBRARY_PATH": str(folder)}
        command = python.strip(), TARGETS / "soak_app.py", build_library(folder)
        self.target = Target(*command, env=environment)
        assert self.target.read() == "ready"
        self.workers = children_of(self.target.pid)
        self.family = [self.target.pid, *self.workers]

    def require(self, is_true, claim):
        print(f"  {'ok  ' if is_true else 'FAIL'} {claim}", flush=True)
        if not is_true:
            self.faults.append(claim)

    def send(self, *words):
        return {int(pid): Counter(own) for pid, own in json.loads(self.target.send(*words)).items()}

    def run(self, seconds):
        # Its threads' stacks and arenas stay mapped, so it makes them all before anything counts.
        self.send("work"), time.sleep(3), self.send("rest")
        untouched = self.holdings()
        self.everything(seconds)
        once = self.holdings()
        self.spikes(seconds / 3)
        self.countable()
        print("The target, at rest:")
        for pid in self.family:
            self.check_leftovers(pid, untouched[pid], once[pid], self.holdings()[pid])
        wrong = self.target.finish()
        self.require(wrong == 0, f"{wrong} of its results and its children's statuses were wrong")

    def everything(self, seconds):
        print(f"Every collector, with a stand-in for CUDA, for {seconds:.0f} s:")
        before = self.attach(SMALL_BUFFER, *selecting(*COUNTABLE, *UNCOUNTABLE))
        self.send("work")
        self.watch(seconds, overflows=3)
        found, footer = self.detach(before)
        silent = {"sample", "sched", "gil"} - {kind for _, kind, _ in found}
        samplers = {name for _, kind, name in found if kind == "sample"}
        self.require(not silent and len(samplers) == 2, "scheduling, the GIL and both samplers ran")
        # What eBPF drops here includes scheduling and other syscalls, which no target can count.
        self.balance(found, footer, exact={"agent"})

    def spikes(self, seconds):
        print(f"--explain --min-duration 20ms, for {seconds:.0f} s:")
        before = self.attach("-e", UPROBE, "--explain", "--min-duration=20ms")
        self.send("doze", DOZES), self.send("work")
        self.watch(seconds, overflows=0)
        found, _ = self.detach(before)
        spans = sum(n for (_, kind, _), n in found.items() if kind == "function") // 2
        an_hour = self.capture.stat().st_size * 3600 / seconds
        self.require(
            spans and an_hour < MOST_SPIKE_FILE_BYTES_AN_HOUR,
            f"{spans} slow spans were kept, in a file that grows {an_hour / 1e6:.1f} MB an hour",
        )

    def countable(self):
        print("Only what the workers can count, in bursts:")
        before = self.attach(SMALL_BUFFER, *selecting(*COUNTABLE))
        self.overflow(), self.send("burst", BURST), self.overflow()
        self.balance(*self.detach(before), exact={"agent", "ebpf"})

    def attach(self, *options):
        self.capture, log = self.folder / "capture.jsonl.zst", self.folder / "stderr"
        command = [XPROBE, "trace", f"--pid={self.target.pid}", "--children", "-o", self.capture]
        with log.open("wb") as stderr:
            self.tracer = subprocess.Popen([*command, *options], stderr=stderr)
        wait_until(lambda: b"Ctrl-C" in log.read_bytes() or self.tracer.poll() is not None)
        assert self.tracer.poll() is None, self.last_words()
        return self.send("rest")

    def last_words(self):
        log = (self.folder / "stderr").read_text()
        with suppress(OSError), zstandard.open(self.capture, "rt") as lines:
            log += "".join(deque(lines, 1))[:300]
        return log

    def overflow(self):
        self.tracer.send_signal(signal.SIGSTOP)
        self.target.process.stdin.write(b"burst %d\n" % BURST)
        self.target.process.stdin.flush()
        # Not until the answer: a worker that starts a thread waits for its tracer.
        time.sleep(2)
        self.tracer.send_signal(signal.SIGCONT)
        self.target.read()

    def watch(self, seconds, overflows):
        """The first half is for warming up."""
        began, cpu_s, readings = time.monotonic(), self.cpu_s(), []
        due = [seconds * (0.1 + 0.3 * number) for number in range(overflows)]
        while (elapsed_s := time.monotonic() - began) < seconds:
            assert self.tracer.poll() is None, self.last_words()
            if due and elapsed_s > due[0]:
                del due[0]
                self.overflow()
            readings.append((elapsed_s / seconds, self.read_sizes()))
            time.sleep(0.5)
        print(f"       the target used {(self.cpu_s() - cpu_s) / seconds:.2f} cores")
        for who in dict.fromkeys(who for _, sizes in readings for who in sizes):
            middle, end = (
                [
                    sizes[who]
                    for at, sizes in readings
                    if first <= at < first + 0.15 and who in sizes
                ]
                for first in (0.5, 0.85)
            )
            if not middle or not end:
                self.require(False, f"{who} ran throughout")
                continue
            pairs = {
                unit: [median(each[unit] for each in part) for part in (middle, end)]
                for unit in SLACK
            }
            self.require(
                all(last - first <= SLACK[unit] for unit, (first, last) in pairs.items()),
                f"{who} is flat: "
                + ", ".join(f"{a:.4g} → {b:.4g} {unit}" for unit, (a, b) in pairs.items()),
            )

    def read_sizes(self):
        named = {"xprobe": self.tracer.pid, "the workers' parent": self.target.pid}
        named |= {f"worker {at}": pid for at, pid in enumerate(self.workers, 1)}
        sizes = {who: size_of(pid) for who, pid in named.items()}
        for pid in children_of(self.tracer.pid):
            with suppress(OSError, KeyError):  # py-spy's runs are short
                name, size = Path(f"/proc/{pid}/comm").read_text().strip(), size_of(pid)
                if name in ("perf", "py-spy"):
                    sizes[name] = max(sizes.get(name, size), size, key=lambda each: each["MiB"])
        return sizes

    def cpu_s(self):
        stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2] for pid in self.family)
        return sum(sum(map(int, each.split()[11:15])) for each in stats) / os.sysconf("SC_CLK_TCK")

    def detach(self, before):
        """The number of events by pid, kind and name; and the footer."""
        self.counted = {pid: own - before[pid] for pid, own in self.send("rest").items()}
        self.tracer.send_signal(signal.SIGINT)
        status, found = self.tracer.wait(), Counter()
        with zstandard.open(self.capture, "rt") as lines:
            for record in map(json.loads, lines):
                if "phase" in record:
                    found[record["pid"], record["kind"], record["name"]] += 1
        made = sum(self.counted.values(), Counter())
        print(f"       {found.total():,} events; dropped: {record['dropped']}")
        print(f"       {made['threads']:,} threads and {made['children']:,} children came and went")
        print(f"       warnings: {dict(Counter(each['code'] for each in record['warnings']))}")
        faults = {each["code"] for each in xprobe("check", "--json", self.capture).json["faults"]}
        faults.discard("EVENTS_DROPPED")
        self.require(
            not status and not faults,
            f"xprobe's status is {status}, and beside drops `check` finds {faults or 'nothing'}",
        )
        return found, record

    def balance(self, found, footer, exact):
        for collector, names in LEDGER.items():
            entries = [(pid, *name, unit) for pid in self.workers for name, unit in names.items()]
            made = sum(2 * self.counted[pid][unit] for pid, _, _, unit in entries)
            kept = sum(found[entry[:3]] for entry in entries)
            dropped, sign = footer["dropped"][collector], "=" if collector in exact else "≤"
            self.require(
                kept < made <= kept + dropped and (sign == "≤" or made == kept + dropped),
                f"{collector}: {made:,} made {sign} {kept:,} kept + {dropped:,} dropped",
            )

    def holdings(self):
        return {pid: holdings_of(pid) for pid in self.family}

    def check_leftovers(self, pid, untouched, once, thrice):
        """The agent stays, with no thread or descriptor, and with the CUPTI that it loaded."""
        names = ("libxprobe_agent", "libcupti", "xprobe-lifeline", "[uprobes")
        gained = once - untouched
        strange = [each for each in gained if not any(name in each[1] for name in names)]
        extra = Counter(kind for kind, _ in gained.elements())
        self.require(
            not strange and thrice == once,
            f"process {pid} keeps only the agent: {dict(extra)}; "
            f"unexpected: {strange + list(thrice - once) + list(once - thrice) or 'nothing'}",
        )

    def close(self):
        for process in filter(None, (self.tracer, self.target.process)):
            process.kill()
            process.wait()


def build_library(folder):
    StandIn("13.0", folder).build()
    flags = ["-O2", "-std=gnu17", "-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{HERE}"]
    flags += [f"-isystem{CUDA_13}/include", f"-L{folder}", "-Wl,-rpath,$ORIGIN", "-l:libcuda.so.1"]
    library = folder / "libsoak.so"
    subprocess.run(["gcc", TARGETS / "soak_library.c", *flags, "-ldl", "-o", library], check=True)
    return library


def size_of(pid):
    """Its own memory: rings are shared and of a fixed size, and files can be paged out."""
    status = read_status(f"/proc/{pid}/status")
    return {
        "MiB": int(status["RssAnon"].split()[0]) / 1024,
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "threads": int(status["Threads"]),
        "mappings": Path(f"/proc/{pid}/maps").read_bytes().count(b"\n"),
    }


def holdings_of(pid):
    """Its descriptors, threads and tracer, and the mappings that have a name."""
    proc = Path(f"/proc/{pid}")
    held = [("descriptor", os.readlink(each)) for each in proc.glob("fd/*")]
    held += [("thread", each.read_text().strip()) for each in proc.glob("task/*/comm")]
    held += [("tracer", read_status(f"{proc}/status")["TracerPid"])]
    lines = (line.split(maxsplit=5) for line in (proc / "maps").read_text().splitlines())
    # Each recording's lifeline takes the place of the last, under a name of its own.
    names = {re.sub(r"(lifeline):.*", r"\1", each[5]) for each in lines if each[5:]}
    return Counter(held) + Counter(("mapping", name) for name in names)


def soak(seconds):
    with tempfile.TemporaryDirectory(prefix="xprobe-soak-") as folder:
        run = Soak(Path(folder))
        try:
            run.run(seconds)
        finally:
            run.close()
    print(f"{len(run.faults)} checks failed.")
    return run.faults


if __name__ == "__main__":
    sys.exit(bool(soak(float(sys.argv[1]) if sys.argv[1:] else 600)))
