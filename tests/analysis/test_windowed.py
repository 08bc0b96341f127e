"""Nothing is measured across the time between two windows."""

import pytest

from captures import faults, mark, measure_bytes, span, whole

# Open from 100 to 200 and from 300 to 400, then from 1000 to 1100.
WINDOWS = [
    {"start_ns": 100, "duration_ns": 100, "period_ns": 200, "repeat": 2},
    {"start_ns": 1000, "duration_ns": 100, "period_ns": 700, "repeat": 1},
]


@pytest.mark.parametrize("policy", ["first-after", "nearest", "stack-nested", "exact"])
def test_a_pair_stays_in_its_window(policy):
    times = [(110, 115), (199, 300), (320, 325), (399, 1000), (1050, 1055)]
    marks = [
        mark(name, ns, correlation_id=at + 1)
        for at, pair in enumerate(times)
        for name, ns in zip("ab", pair, strict=True)
    ]
    result = measure_bytes(
        whole(marks, windows=WINDOWS), between=("mark:a", "mark:b"), policy=policy
    )
    (pair,) = result["measurements"]
    # The nearest end to 399 is the one at 300.
    expected = (4, 1, 1) if policy == "nearest" else (3, 2, 2)
    assert (pair["count"], pair["unmatched_start"], pair["unmatched_end"]) == expected
    assert pair["latency_ns"]["max"] == 5


def test_a_gpu_is_not_idle_for_having_been_unwatched():
    def launch(number, called_ns, start_ns):
        call = span(called_ns, 1, "cudaLaunchKernel", kind="gpu_api", correlation_id=number)
        work = span(start_ns, 10, kind="kernel", device=0, tid=0, correlation_id=number)
        return [*call * (called_ns > 0), *work]

    events = [*launch(1, 101, 110), *launch(2, 120, 127), *launch(8, 0, 305), *launch(9, 310, 318)]
    capture = whole(events, windows=WINDOWS)
    gpu = measure_bytes(capture)["gpu"]
    assert [(each["busy_ns"], each["idle_ns"]) for each in gpu["devices"]] == [(40, 10)]
    assert [each["idle_ns"] for each in gpu["gaps"]] == [7, 3]
    assert faults(capture) == {}
