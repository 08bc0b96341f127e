"""NVTX from a running CUDA build of PyTorch. Run by `just test-cuda-pytorch`."""

import os

import pytest

from support import TARGETS, counts, events

pytestmark = [pytest.mark.cuda_pytorch, pytest.mark.privileged]


def test_ranges_of_a_running_loop(start, recording, capture):
    target = start(os.environ["XPROBE_CUDA_PYTHON"], TARGETS / "torch_nvtx.py")
    tracer = recording(target, "-e", "nvtx:range", "-e", "nvtx:mark")
    target.finish()
    assert counts(tracer.wait().result()) == dict.fromkeys(
        ["step", "forward", "backward"], (1237, 0, 0)
    )
    assert len(events(capture, name="stepped")) == 1237
