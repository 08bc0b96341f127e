"""Tests importing ROCm's JSON, on made-up files, since the one real trace holds only kernels."""

import json

import pytest

from captures import faults, measure_bytes
from support import by_name, counts, warning

CPU, GPU = {"handle": 900}, {"handle": 901}
NAMES = [{"kind": "NONE", "operations": []}, {"kind": "HIP", "operations": ["hipLaunchKernel"]}]
SYMBOL = {"kernel_id": 8, "kernel_name": "_Z5scalePf.kd"}


def timed(start, end, id, **fields):
    ids = {
        "correlation_id": {"internal": id, "external": 0},
        "thread_id": 6,
        "kind": 1,
        "operation": 0,
    }
    return ids | {"start_timestamp": start, "end_timestamp": end} | fields


def dispatch(start, id, kernel_id=8, agent=GPU):
    info = {"kernel_id": kernel_id, "agent_id": agent, "queue_id": {"handle": 3}}
    return timed(start, start + 50, id, dispatch_info=info)


def tool(form, kernels=(), paging=(), retired=()):
    """Returns a file as rocprofv3 or the SDK's test tool would write it."""
    calls = [timed(110, 115, 1), timed(120, 125, 2), timed(130, 135, 4)]
    kernels = [dispatch(200, 1), *kernels]
    copies = [timed(300, 310, 2, operation=2, bytes=640, src_agent_id=CPU, dst_agent_id=GPU)]
    common = {
        "metadata": {"pid": 5, "init_time": 100, "fini_time": 9000},
        "agents": [{"id": CPU, "type": 1}, {"id": GPU, "type": 2}],
    }
    if form == "rocprofv3":
        buffers = {"hip_api": calls, "kernel_dispatch": kernels, "memory_copy": copies}
        body = {"strings": {"buffer_records": NAMES}, "kernel_symbols": [SYMBOL]}
        return json.dumps(
            {"rocprofiler-sdk-tool": [common | body | {"buffer_records": buffers}]}
        ).encode()
    buffers = {"names": NAMES, "hip_api_traces": calls, "kernel_dispatch": kernels}
    buffers |= {"memory_copies": copies, "page_migration": list(paging)}
    buffers["retired_correlation_ids"] = [
        {"internal_correlation_id": id, "timestamp": at} for id, at in retired
    ]
    symbols = [
        {"phase": 1, "payload": SYMBOL},
        {"phase": 2, "payload": SYMBOL | {"kernel_name": "x"}},
    ]
    body = {"callback_records": {"kernel_symbols": symbols}, "buffer_records": buffers}
    return json.dumps({"rocprofiler-sdk-json-tool": common | body}).encode()


@pytest.mark.parametrize("form", ["rocprofv3", "test tool"])
def test_both_forms(form):
    result = measure_bytes(tool(form))
    assert counts(result) == {
        "scale(float*)": (1, 0, 0),
        "hipLaunchKernel": (3, 0, 0),
        "Memcpy HtoD": (1, 0, 0),
    }
    assert result["gpu"]["launch_latency"]["latency_ns"]["total"] == 90
    assert [(row["device"], row["busy_ns"]) for row in result["gpu"]["devices"]] == [(0, 60)]
    assert result["gpu"]["copies"][0]["bytes"] == 640
    assert faults(tool(form)) == {}


def test_stream_0_is_a_stream():
    kernels = [dispatch(400, 4) | {"stream_id": {"handle": 0}}]
    result = measure_bytes(tool("rocprofv3", kernels), "cuda:kernel", by=("stream",))
    assert {row["stream"] for row in result["measurements"]} == {0, 3}


def paging(at, name, **body):
    return {"pid": 5, "timestamp": at, "operation": 0, name: body}


def test_faults_and_migrations_pair_into_spans():
    page, other = {"address": 4096, "agent_id": GPU}, {"address": 8192, "agent_id": GPU}
    region = {"start_addr": "0x1000", "end_addr": "0x3000", "from_agent": CPU, "to_agent": GPU}
    records = [
        paging(1030, "page_fault_end", **page),
        paging(400, "page_fault_start", **page),  # Its end was dropped.
        paging(1000, "page_fault_start", **page),
        paging(1005, "page_fault_end", **other),
        paging(1010, "page_migrate_start", **region),
        paging(1022, "page_migrate_end", error_code=0, **region),
        paging(0, "page_fault_start", **other),
        paging(1040, "queue_eviction", agent_id=GPU),
        paging(0, "dropped_event", dropped_events_count=2),
    ]
    result = measure_bytes(
        tool("test tool", paging=records), "gpu:page_fault", "gpu:page_migration"
    )
    assert counts(result) == {"GPU page fault": (1, 1, 1), "Migration HtoD": (1, 0, 0)}
    assert [row["latency_ns"]["total"] for row in by_name(result).values()] == [30, 12]
    assert result["capture"]["dropped"] == 2


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"kernels": [dispatch(400, 3)]}, "WORK_WITHOUT_API_CALL"),
        ({"kernels": [dispatch(400, 4, kernel_id=9)]}, "KERNEL_WITHOUT_SYMBOL"),
        ({"kernels": [dispatch(400, 4, agent={"handle": 902})]}, "UNKNOWN_DEVICE"),
        ({"kernels": [dispatch(8990, 4)]}, "OUTSIDE_RECORDING"),
        ({"retired": [(1, 260), (1, 270), (2, 320)]}, "BAD_RETIREMENT"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invariants(change, code):
    assert faults(tool("test tool", **change)) == {code: 1}


def test_what_is_left_out_is_named():
    document = json.loads(tool("rocprofv3"))
    buffers = document["rocprofiler-sdk-tool"][0]["buffer_records"]
    buffers |= {"rccl_api": [timed(1, 2, 9)], "scratch_memory": []}
    buffers["hip_api"].append(timed(0, 140, 7))
    result = measure_bytes(json.dumps(document).encode())
    assert counts(result)["hipLaunchKernel"] == (3, 0, 0)
    assert warning(result, "NOT_IMPORTED")["names"] == ["rccl_api"]
    warning(result, "ZERO_TIMESTAMPS")
