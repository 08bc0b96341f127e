"""A running PyTorch loop, some of whose calls throw. Run by `just test-pytorch`."""

import json
import sys

import pytest

from support import TARGETS, by_name, counts, measure

pytestmark = [pytest.mark.privileged, pytest.mark.pytorch]


def test_mm_is_counted_exactly_and_the_loop_is_unharmed(start, background, capture):
    loop = start(sys.executable, TARGETS / "torch_loop.py")
    selector = "uprobe:libtorch_cpu.so:at::_ops::mm::call"
    tracer = background("trace", "--pid", loop.pid, "-e", selector, "-o", capture)
    own = json.loads(loop.step())
    assert tracer.stop().status == 0
    assert loop.finish() == 384

    result = measure(capture)
    assert (own["calls"], own["errors"]) == (1113, 124)
    assert counts(result) == {"at::_ops::mm::call": (1113, 124, 0)}
    # Each span lies inside the interval that the loop timed, which adds only Python's call.
    median = by_name(result)["at::_ops::mm::call"]["latency_ns"]["p50"]
    print(f"median: xprobe {median} ns, the loop's own {own['median_ns']} ns")
    assert 0.95 * own["median_ns"] <= median <= own["median_ns"]
