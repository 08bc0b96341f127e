"""How many events a second xprobe's own aggregator takes, and what it keeps of them in memory."""

import json
import time

from harness import XPROBE, cpu_ns, memory_mb, report, tracing, workload

_CASES = {
    "spans, by thread": ["-e", "uprobe:aggregated:handle", "--by", "tid"],
    "spans, by a string, where an integer": [
        *("-e", "uprobe:aggregated:handle", "--value", "id=arg0", "--value", "route=str(arg1)"),
        *("--by", "route", "--where", "id >= 0"),
    ],
    "pairs by key": [
        *("--from", "uprobe:aggregated:submit", "--to", "uprobe:aggregated:handle:entry"),
        *("--key", "arg0"),
    ],
}
_CALLS = 3_000_000


def aggregate_rate(folder):
    """Events that `--aggregate` adds up for each second of xprobe's CPU time, flat out."""
    with workload(folder, "aggregated", "aggregated.c") as target:
        for case, flags in _CASES.items():
            command = [XPROBE, "measure", "--aggregate", "--json", "--pid", target.pid, *flags]
            with tracing(command, b"Ctrl-C stops") as tracer:
                before_ns = cpu_ns(tracer.pid)
                ns_per_call = target.ns_per_call("jobs", _CALLS)
                time.sleep(0.6)  # The last pairs wait this long for earlier events.
                spent_ns, peak_mb = cpu_ns(tracer.pid) - before_ns, memory_mb(tracer.pid, "VmHWM")
            result = json.loads(tracer.said[tracer.said.index("{") :])
            measured = sum(row["count"] for row in result["measurements"])
            dropped, rate = result["capture"]["dropped"], 2e3 * _CALLS / spent_ns
            assert dropped or measured == _CALLS
            report(
                f"{case}; {2e3 / ns_per_call:.1f} M a second came",
                f"{rate:.1f} M",
                f"(reach: 1.5; {'met' if rate >= 1.5 and not dropped else 'MISSED'}), "
                f"{dropped:,} dropped, {peak_mb:.0f} MB at most",
            )


BENCHMARKS = [aggregate_rate]
