"""A trace from the installed torch.profiler. Run by `just test-pytorch`."""

from collections import Counter

import pytest

from support import measure

pytestmark = pytest.mark.pytorch


def test_call_counts_equal_key_averages(tmp_path):
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
    optimiser = torch.optim.Adam(model.parameters())
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as profile:
        for _ in range(37):
            with torch.profiler.record_function("step"):
                model(torch.randn(8, 32)).square().mean().backward()
                optimiser.step()
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    result = measure(tmp_path / "trace.json", "-e", "span:*")
    expected = {each.key: each.count for each in profile.key_averages() if each.key != "[memory]"}
    assert expected["step"] == 37
    measured = {each["name"]: each["count"] for each in result["measurements"]}
    # key_averages() leaves out a call that is the only child of one with the same name.
    kept = {each.time_range.start for each in profile.events()}
    origin_ns = profile.profiler.kineto_results.trace_start_ns()
    merged = Counter(
        each.name()
        for each in profile.profiler.kineto_results.events()
        if each.name() in expected and (each.start_ns() - origin_ns) / 1000 not in kept
    )
    assert len(merged) < len(expected) / 10
    assert measured == Counter(expected) + merged
