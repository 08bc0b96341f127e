"""`--key` times the jobs of a real thread pool as the pool itself does."""

import math

import pytest

from support import events, xprobe

pytestmark = pytest.mark.privileged


def test_jobs_keyed_by_a_reused_pointer(build, start, background, capture):
    target = start(build("job_pool.c"))
    pair = ["--from", "uprobe:job_pool:enqueue", "--to", "uprobe:job_pool:complete"]
    options = ["--json", "--strict", "--pid", target.pid, "-o", capture]
    tracer = background("measure", *options, *pair, "--key", "arg0")
    own = sorted(map(int, target.step().split()))
    (found,) = tracer.wait().result()["measurements"]

    assert (found["match"], found["confidence"]) == ("key", "exact")
    counts = [found[name] for name in ("count", "unmatched_start", "unmatched_end", "ambiguous")]
    assert counts == [323, 8, 0, 0]
    for name, share in {"p50": 0.5, "p99": 0.99}.items():
        expected = own[math.ceil(share * len(own)) - 1]
        assert found["latency_ns"][name] == pytest.approx(expected, rel=0.02)
    starts = events(capture, name="enqueue", phase="begin")
    assert len({each["attrs"]["values"]["arg0"] for each in starts}) <= 7

    (again,) = xprobe("measure", "--json", capture).result()["measurements"]
    assert again["latency_ns"] == found["latency_ns"]
