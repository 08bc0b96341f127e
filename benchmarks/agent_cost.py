"""What the agent costs a target: each NVTX range, a sustained rate, and injection."""

import time
from statistics import median

import harness
from harness import report, verdict, workload, xprobe


def ranges(folder):
    return workload(folder, "ranges", "ranges.c")


def nvtx_cost(folder):
    """Cost of an NVTX push and pop with a 16-byte name: recorded, disarmed, and with no tool."""
    capture, bursts, calls = folder / "capture.jsonl", 101, 20_000

    def burst(mode):
        time.sleep(0.03)  # so that the ring is drained
        return target.ns_per_call(mode, calls)

    with ranges(folder) as target:
        untouched = median(target.ns_per_call("range", 10**6) for _ in range(21))
        with xprobe(target.pid, "nvtx:range", capture):
            turns = [(burst("range"), burst("clocks")) for _ in range(bursts)]
        disarmed = median(target.ns_per_call("range", 10**6) for _ in range(21))
    assert harness.footer_of(capture)["events"] == 2 * bursts * calls
    recorded, clocks = map(median, zip(*turns, strict=True))
    figures = f"recorded: {recorded:.0f} ns against {clocks:.0f} ns for two clock_gettime"
    report(figures, f"{recorded / clocks:.2f}×", verdict(recorded / clocks, 2.5))
    report(
        f"disarmed; with no tool it is {untouched:.1f} ns",
        f"{disarmed:.1f} ns",
        verdict(disarmed, 10),
    )


def nvtx_loss(folder):
    """Events lost of a million ranges a second, from two threads for 10 s."""
    capture, count = folder / "capture.jsonl", 10**7
    with ranges(folder) as target, xprobe(target.pid, "nvtx:range", capture) as tracer:
        cpu_ns = harness.cpu_ns(tracer.pid)
        seconds = target.ns_per_call("paced", count) * count / 1e9
        cpu_ns = harness.cpu_ns(tracer.pid) - cpu_ns
        memory = harness.memory_mb(target.pid, "RssShmem")
    footer = harness.footer_of(capture)
    lost = footer["dropped"]["agent"]
    assert footer["events"] + lost == 2 * count
    report(f"lost of {2 * count:,} events in {seconds:.1f} s", f"{lost:,}", verdict(lost, 0))
    report("xprobe's CPU time for each event", f"{cpu_ns / 2 / count:.0f} ns")
    report("memory of the ring in use", f"{memory:.0f} MB")


def injection_pause(folder):
    """The longest that a spinning thread is kept from running while xprobe starts and injects."""
    pauses = []
    for _ in range(21):
        with ranges(folder) as target:
            print("gap 0", file=target.process.stdin, flush=True)
            with xprobe(target.pid, "nvtx:range", folder / "capture.jsonl"):
                pauses.append(target.ns_per_call("nothing", 1) / 1e6)
                target.process.stdout.readline()
    report(
        f"median of 21; the longest was {max(pauses):.1f} ms",
        f"{median(pauses):.1f} ms",
        verdict(median(pauses), 20),
    )


BENCHMARKS = [nvtx_cost, nvtx_loss, injection_pause]
