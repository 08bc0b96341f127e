"""Tests that the codes agree with the manual, and that selectors treat all kinds alike."""

import re

import pytest

from xprobe.errors import Code
from xprobe.events import Event
from xprobe.notices import NoticeCode
from xprobe.selectors import EventKey, parse_selector


def test_the_manual_lists_exactly_the_codes_that_exist(request):
    page = (request.config.rootpath / "docs/results.md").read_text()
    warnings, errors = page.partition("\n## Warnings")[2].split("\n## Errors")
    first_cells = [line.split("|")[1] for line in warnings.splitlines() if line.startswith("|")]
    assert set(re.findall(r"`([A-Z_]+)`", " ".join(first_cells))) == set(NoticeCode)
    assert set(re.findall(r"`([A-Z_]+)`", errors)) == set(Code)


@pytest.mark.parametrize(
    ("text", "key", "expected"),
    [
        ("nvtx:range:device=0", EventKey("nvtx", "step"), False),
        ("nvtx:range:device=0", EventKey("nvtx", "step", device=0), True),
        ("nvtx:range:domain=default", EventKey("nvtx", "step"), True),
        ("nvtx:range:domain=NCCL", EventKey("nvtx", "step", facet="other"), False),
        ("nvtx:range:direction=HtoD", EventKey("nvtx", "step", facet="HtoD"), False),
        ("cuda:kernel:domain=default", EventKey("kernel", "gemm"), False),
        ("cuda:kernel:stream=7", EventKey("kernel", "gemm", 0, 7), True),
        ("cuda:memcpy:direction=htod", EventKey("memcpy", "copy", facet="HtoD"), True),
        ("cuda:memcpy:direction=DtoH", EventKey("memcpy", "copy", facet="HtoD"), False),
        ("cuda:driver_api:*", EventKey("gpu_api", "cuLaunchKernel"), True),
        ("cuda:driver_api:*", EventKey("gpu_api", "cudaLaunchKernel"), False),
        ("cuda:runtime_api:*", EventKey("gpu_api", "cuInit", facet="runtime"), True),
        ("python:train:step", EventKey("python", "__main__:step", facet="train"), True),
        ("python:train:step", EventKey("python", "__main__:step"), False),
        ("cpu:sample", EventKey("sample", "python", facet="python"), False),
    ],
)
def test_every_filter_applies_to_every_kind(text, key, expected):
    assert parse_selector(text).matches(key) is expected


def test_an_event_is_matched_by_its_phase_and_its_attributes():
    fields = {"kind": "nvtx", "ts_ns": 1, "pid": 1, "tid": 1, "name": "step"}
    end = Event(**fields, phase="end", attrs={"domain": "NCCL"})
    assert parse_selector("nvtx:range_end:domain=NCCL").matches_event(end)
    assert not parse_selector("nvtx:range_start:domain=NCCL").matches_event(end)
    assert not parse_selector("nvtx:range:domain=default").matches_event(end)
