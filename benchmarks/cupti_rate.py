"""How fast the agent converts CUPTI's records. It uses the tests' stand-in, and no GPU."""

import sys

import harness
from harness import HERE, report, xprobe

sys.path.append(str(HERE.parent / "tests"))


def cupti_rate(folder):
    """Activity records converted a second by the agent, from the stand-in CUPTI."""
    from stand_in import StandIn
    from support import Target

    target, capture = Target(StandIn("13.0", folder).build().feed), folder / "capture.jsonl"
    bursts, records = 10, 500_000
    with target.process:
        target.read()
        target.send("init")
        with xprobe(target.pid, "cuda:kernel", capture, "-e", "cuda:api:*"):
            for burst in range(bursts):
                target.send("flood", records // 2, 2, 1 + burst * records)
                target.send("sleep 1000")
        rate = bursts * records / int(target.send("ask |stand_in_callback_ns")) * 1e3
    footer = harness.footer_of(capture)
    lost = footer["dropped"]["agent"]
    assert footer["events"] + lost == 2 * bursts * records
    report(
        f"in bursts of {records:,}; {lost:,} events lost",
        f"{rate:.1f} M",
        f"(reach: 2; {'met' if rate >= 2 and not lost else 'MISSED'})",
    )


BENCHMARKS = [cupti_rate]
