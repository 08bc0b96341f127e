"""What `just gpu-check` recorded on an H200 with CUDA 13.0. Only the command's folder is cut."""

from pathlib import Path

import pytest

from support import counts, measure, selecting, xprobe

FOLDER = Path(__file__).with_name("h200")
TICK = "check::tick(long, char*)"


def recorded(name):
    return FOLDER / f"{name}.jsonl.zst"


@pytest.mark.parametrize("name", ["late_attach_twice", "graph", "ranges", "pytorch"])
def test_they_have_no_faults(name):
    assert xprobe("check", "--json", recorded(name)).result()["capture"]["complete"]


def test_work_after_a_late_attach():
    work = selecting("cuda:kernel", "cuda:memcpy", "cuda:memset")
    found = {
        name: each[0]
        for name, each in counts(measure(recorded("late_attach_twice"), *work)).items()
    }
    assert found == {TICK: 139, "Memcpy HtoD": 11, "Memcpy DtoH": 11, "Memset": 1}


@pytest.mark.parametrize(
    ("name", "kernels"), [("late_attach_twice", 139), ("graph", 111), ("pytorch", 167)]
)
def test_every_kernel_starts_after_its_launch(name, kernels):
    launch = measure(recorded(name))["gpu"]["launch_latency"]
    assert (launch["count"], launch["unmatched_end"], launch["negative"]) == (kernels, 0, 0)


@pytest.mark.parametrize(
    ("name", "selector", "expected"),
    [
        ("ranges", "cuda:kernel", {"inner": 74, "outer": 37}),
        ("pytorch", "cuda:kernel:name~triton", {"mixed": 37, None: 3}),
    ],
)
def test_kernels_by_range(name, selector, expected):
    rows = measure(recorded(name), "-e", selector, "--by", "range")["measurements"]
    assert {each["range"]: each["count"] for each in rows} == expected
