"""A trace from the installed torch.profiler. Run by `just test-pytorch`."""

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
    assert {each["name"]: each["count"] for each in result["measurements"]} == expected
