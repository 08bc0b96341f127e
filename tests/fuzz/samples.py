"""Small, valid traces that have a little of everything."""

from captures import HEADER, event, mark, span

PROBE = {"kind": "function", "name": "parse", "id": 0, "selectors": ["uprobe:a:parse"]}
PROBE |= {"binary": "/a", "symbols": ["_Z5parsev"], "offset": 16, "probe_cost_ns": 3}
ON_GPU = {"tid": 0, "device": 0, "stream": 7}
CAPTURE = [
    HEADER
    | {"capture_id": "c", "host": "h", "boot_id": "b", "pid": 1, "start_ns": 1, "devices": [0]}
    | {"selectors": ["uprobe:a:parse", "cuda:kernel:name~s"], "context": ["sched:off_cpu"]}
    | {"windows": [{"start_ns": 1, "duration_ns": 900, "period_ns": 1000, "repeat": 2}]}
    | {"min_duration_ns": 1, "clock_pairs": [{"monotonic_ns": 1, "realtime_ns": 2}]}
    | {"probes": [PROBE, {"kind": "sample", "name": "cpu", "frequency_hz": 99}]},
    {"kind": "process", "pid": 1, "start_time": 5, "parent": 0, "command": ["a"], "rank": 0},
    {"kind": "process", "pid": 2, "rank": 1},
    {"kind": "thread", "pid": 1, "tid": 1, "name": "main"},
    {"kind": "stack", "id": 1, "frames": ["f", {"name": "g", "kind": "python", "lineno": 3}]},
    {"kind": "coverage", "selected": ["m:f", "m:g"], "ran": ["m:f"], "main": "m"},
    *span(10, 90, "parse", kind="function", span_id=1, probe=0),
    *span(12, 70, "parse", kind="function", span_id=1, probe=0, pid=2),
    *span(20, 60, "step", kind="nvtx", seq=1, attrs={"domain": "io"}),
    *span(21, 5, "m:f", kind="python", attrs={"async": True, "main": "m"}),
    *span(30, 5, "cudaLaunchKernel", kind="gpu_api", correlation_id=4, attrs={"api": "runtime"}),
    *span(40, 9, "scale", kind="kernel", correlation_id=4, attrs={"grid": [1, 1, 1]}, **ON_GPU),
    *span(60, 9, "Memcpy HtoD", kind="memcpy", attrs={"bytes": 64, "direction": "HtoD"}, **ON_GPU),
    *span(70, 3, "read", kind="syscall", attrs={"ret": -11}),
    event("instant", 50, "cpu", kind="sample", attrs={"stack": 1, "sampler": "cpu"}),
    mark("tick", 55, clock="other"),
    {"kind": "loss", "collector": "ebpf", "count": 3, "ts_ns": 80},
    {"kind": "footer", "events": 18, "dropped": {"ebpf": 3}, "end_ns": 200, "clock_error_ns": 1}
    | {"warnings": [{"code": "PROBE_NEVER_FIRED", "message": "m", "selector": "span:a"}]},
]


def _slice(ph, name, ts, **fields):
    return {"ph": ph, "name": name, "pid": 5, "tid": 6, "ts": ts} | fields


LAUNCHED = {"correlation": 4, "device": 0, "stream": 7, "bytes": 64}
KINETO = {
    "baseTimeNanoseconds": 1000,
    "distributedInfo": {"rank": 1},
    "traceEvents": [
        _slice("M", "process_name", 0, args={"name": "python"}),
        _slice("M", "thread_name", 0, args={"name": "main"}),
        _slice("X", "ProfilerStep#1", 1.5, dur=90.25, cat="user_annotation", tid="Spans"),
        _slice("X", "cudaLaunchKernel", 10, dur=2, cat="cuda_runtime", args={"correlation": 4}),
        _slice("X", "scale", 20, dur=5, cat="kernel", pid=0, tid="stream 7", args=LAUNCHED),
        _slice("X", "Memcpy HtoD", 30, dur=5, cat="gpu_memcpy", pid=0, args=dict(LAUNCHED)),
        _slice("B", "outer", 40),
        _slice("E", "outer", 50),
        _slice("b", "fetch", 41, id="0x1"),
        _slice("e", "fetch", 61, id="0x1"),
        _slice("i", "tick", 45),
        _slice("s", "flow", 10, id=4),
    ],
}
