"""Defines what the agent's events look like, as templates for the line writer.

To add a source, or a value to a source's events:

1. Give it a record, or a field in one, in native/drain/agent_records.h. An optional field also
   needs an `xp_part`.
2. Fill the record and its key in native/drain/take_SOURCE.c, and call `write_event`. A new source's
   entry types go into `take` in agent_drain.c.
3. Describe the event here, and give a new source's entry types a row in `_SOURCES`.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xprobe.agent.layout import XP, xp
from xprobe.line_writer import Hole, Template, event_head, hole_for

_Fields = dict[str, object]

_PHASES = {XP.PHASE_BEGIN: "begin", XP.PHASE_END: "end", XP.PHASE_INSTANT: "instant"}
# These give the hole type and the size of each `xp_payload_type`.
_PAYLOADS = {
    XP.PAYLOAD_UINT64: (XP.HOLE_UNSIGNED, 8),
    XP.PAYLOAD_INT64: (XP.HOLE_SIGNED, 8),
    XP.PAYLOAD_DOUBLE: (XP.HOLE_REAL, 8),
    XP.PAYLOAD_UINT32: (XP.HOLE_UNSIGNED, 8),
    XP.PAYLOAD_INT32: (XP.HOLE_SIGNED, 4),
    XP.PAYLOAD_FLOAT: (XP.HOLE_REAL, 4),
}
_GPU_KINDS = {
    XP.GPU_RUNTIME_API: "gpu_api",
    XP.GPU_DRIVER_API: "gpu_api",
    XP.GPU_KERNEL: "kernel",
    XP.GPU_MEMCPY: "memcpy",
    XP.GPU_MEMSET: "memset",
    XP.GPU_SYNC: "gpu_sync",
    XP.GPU_MIGRATION: "page_migration",
    XP.GPU_FAULT: "page_fault",
    XP.GPU_CPU_FAULT: "page_fault",
}
_APIS = {XP.GPU_RUNTIME_API: "runtime", XP.GPU_DRIVER_API: "driver"}
_CAUSES = {1: "user", 2: "coherence", 3: "prefetch", 4: "eviction", 5: "access_counters"}
_ACCESSES = {1: "read", 2: "write", 3: "atomic", 4: "prefetch"}
# These are the roles in `attrs.torch`, by the type of entry.
TORCH_ROLES = {
    XP.ENTRY_TORCH_OP: "op",
    XP.ENTRY_TORCH_RANGE: "range",
    XP.ENTRY_TORCH_STEP: "step",
    XP.ENTRY_TORCH_PHASE: "phase",
    XP.ENTRY_TORCH_COMPILE: "compile",
    XP.ENTRY_TORCH_MODULE: "module",
}

_nvtx = partial(hole_for, xp.nvtx_record)
_python = partial(hole_for, xp.python_record)
_task = partial(hole_for, xp.task_record)
_http = partial(hole_for, xp.http_record)
_torch = partial(hole_for, xp.torch_record)
_gpu = partial(hole_for, xp.gpu_record)

# These give the name and the array of each `xp_torch_attribute`. torch.profiler has the same names.
_TORCH_ATTRIBUTES = {
    XP.ATTRIBUTE_REASON: ("reason", "texts"),
    XP.ATTRIBUTE_COLLECTIVE: ("Collective name", "texts"),
    XP.ATTRIBUTE_GROUP_NAME: ("Process Group Name", "texts"),
    XP.ATTRIBUTE_GROUP_RANKS: ("Process Group Ranks", "texts"),
    XP.ATTRIBUTE_GROUP_SIZE: ("Group size", "numbers"),
    XP.ATTRIBUTE_ELEMENTS: ("In msg nelems", "numbers"),
    XP.ATTRIBUTE_COLLECTIVE_NUMBER: ("Seq", "numbers"),
}

_READY: _Fields = {"ready_ns": _task("ready_ns")}
_BY_THREAD = _READY | {"woken_by": "thread", "waker": _task("waker")}
# These are the attributes of a run for each `xp_waker`.
_WAKES: dict[int, _Fields] = {
    XP.WOKEN_BY_UNKNOWN: {},
    XP.WOKEN_BY_TIMER: _READY | {"woken_by": "timer"},
    XP.WOKEN_BY_TASK: _BY_THREAD | {"woken_by": "task", "waker_task": _task("waker_task")},
    XP.WOKEN_BY_THREAD: _BY_THREAD,
    XP.WOKEN_BY_ITSELF: _READY | {"reason": "yield"},
    XP.WOKEN_BY_LOOP: {"queued_ns": _task("ready_ns")},
}


def template_for(value_names: Sequence[str], packed_key: int) -> Template:
    """Returns the template for the bytes of a `struct xp_template_key`."""
    key_bytes = packed_key.to_bytes(ctypes.sizeof(xp.template_key), "little")
    key = xp.template_key.from_buffer_copy(key_bytes)
    event, attrs = _SOURCES[key.entry_type](key)
    if key.entry_type == XP.ENTRY_CALL and key.subtype:
        attrs["values"] = {
            name: replace(hole_for(xp.call_record, f"values.{index}"), type=XP.HOLE_ESCAPED_TEXT)
            for index, name in enumerate(value_names)
            if key.subtype >> index & 1
        }
    if attrs:
        event["attrs"] = attrs
    return Template(event)


def _hits(field: Callable[[str], Hole]) -> _Fields:
    return {"probe_hits": field("hits.count"), "probe_ns": field("hits.cost_ns")}


def _nvtx_event(key: Any) -> tuple[_Fields, _Fields]:
    event = event_head("nvtx", _PHASES[key.phase], _nvtx("name"))
    if key.parts & XP.WITH_HITS:
        event |= _hits(_nvtx)
    attrs: _Fields = {}
    if key.parts & XP.WITH_DOMAIN:
        attrs["domain"] = _nvtx("domain")
    if key.entry_type == XP.ENTRY_START:
        attrs["async"] = True
    if key.parts & XP.WITH_CUT_NAME:
        attrs["name_truncated"] = True
    if key.parts & XP.WITH_CATEGORY:
        attrs["category"] = _nvtx("details.category")
    if key.parts & XP.WITH_CATEGORY_NAME:
        attrs["category_name"] = _nvtx("category_name")
    if key.parts & XP.WITH_COLOR:
        attrs["color"] = _nvtx("details.color")
    if key.subtype:
        hole_type, size = _PAYLOADS[key.subtype]
        attrs["payload"] = replace(_nvtx("details.payload"), type=hole_type, size=size)
    return event, attrs


def _python_event(kind: str, key: Any) -> tuple[_Fields, _Fields]:
    event = event_head(kind, _PHASES[key.phase], _python("name"))
    if key.parts & XP.WITH_HITS:
        event |= _hits(_python)
    attrs: _Fields = {}
    if key.parts & XP.WITH_DOMAIN:
        attrs["main"] = _python("main")
    if key.parts & XP.WITH_ASYNC:
        attrs["async"] = True
    if kind == "gc":
        attrs["generation"] = _python("generation")
        if key.phase == XP.PHASE_END:
            attrs["collected"] = _python("collected")
    return event, attrs


def _run_event(key: Any) -> tuple[_Fields, _Fields]:
    event = event_head("task", _PHASES[key.phase], "python")
    if key.phase == XP.PHASE_END:
        return event, {}
    attrs: _Fields = {"task": _task("task")}
    if key.parts & XP.WITH_LABEL:
        attrs["label"] = _task("label")
    if key.parts & XP.WITH_WAITING:
        attrs["waiting_ns"] = _task("waiting_ns")
    return event, attrs | _WAKES[key.code]


def _await_event(key: Any) -> tuple[_Fields, _Fields]:
    attrs: _Fields = {"sampler": "await", "stack": _task("stack"), "task": _task("task")}
    return event_head("sample", "instant", "await"), attrs


def _http_event(key: Any) -> tuple[_Fields, _Fields]:
    parts = {"method": XP.WITH_METHOD, "path": XP.WITH_PATH, "status": XP.WITH_STATUS}
    is_begin = key.phase == XP.PHASE_BEGIN
    names = ("method", "path") if is_begin else ("status",)
    # A request may wait on a thread that is still busy with another, so they do not nest.
    attrs: _Fields = {"async": True}
    if is_begin:
        attrs["waited_ns"] = _http("waited_ns")
    attrs["values"] = {name: _http(name) if key.parts & parts[name] else None for name in names}
    return event_head("http", _PHASES[key.phase], "request"), attrs


def _torch_event(key: Any) -> tuple[_Fields, _Fields]:
    event = event_head("torch", _PHASES[key.phase], _torch("name"))
    if key.parts & XP.WITH_HITS:
        event |= _hits(_torch)
    attrs: _Fields = {"torch": TORCH_ROLES[key.entry_type]}
    if key.parts & XP.WITH_ASYNC:
        attrs["async"] = True
    # These have the names that torch.profiler gives them.
    if key.parts & XP.WITH_SEQUENCE:
        attrs["Sequence number"] = _torch("details.sequence")
        attrs["Fwd thread id"] = _torch("details.forward_thread")
    for index, (name, array) in _TORCH_ATTRIBUTES.items():
        if key.subtype >> index & 1:
            attrs[name] = _torch(f"{array}.{index}")
    return event, attrs


def _gpu_event(key: Any) -> tuple[_Fields, _Fields]:
    name = replace(_gpu("escaped_name"), type=XP.HOLE_ESCAPED_TEXT)
    event = event_head(_GPU_KINDS[key.subtype], _PHASES[key.phase], name)
    if key.parts & XP.WITH_OWN_CLOCK:
        # There are two names, since a step of the clock may have set these times apart.
        event["clock"] = "cupti-host" if key.subtype in _APIS else "cupti-gpu"
    if key.parts & XP.WITH_CORRELATION_ID:
        event["correlation_id"] = _gpu("correlation_id")
    if key.parts & XP.WITH_DEVICE:
        event["device"] = _gpu("gpu.device")
    if key.parts & XP.WITH_STREAM:
        event["stream"] = _gpu("gpu.stream")
    # Selectors filter on these attributes, so both ends have them.
    attrs: _Fields = {}
    if key.subtype in _APIS:
        attrs["api"] = _APIS[key.subtype]
    if key.subtype == XP.GPU_SYNC:
        attrs["async"] = True
    if key.parts & XP.WITH_DIRECTION:
        attrs["direction"] = _gpu("direction")
    if key.parts & XP.WITH_CUT_NAME:
        attrs["name_truncated"] = True
    if key.phase != XP.PHASE_END:
        attrs |= _gpu_details(key)
    return event, attrs


def _gpu_details(key: Any) -> _Fields:
    """Returns the attributes that only the begin of a GPU activity, or an instant, has."""
    amount, address = _gpu("gpu.amount"), _gpu("gpu.address")
    sizes = [_gpu(f"gpu.sizes.{position}") for position in range(6)]
    if key.subtype in _APIS:
        return {"result": _gpu("gpu.code")}
    if key.subtype == XP.GPU_FAULT:
        access = _ACCESSES.get(key.code, "unknown")
        return {"fault_groups": amount, "address": address, "access": access}
    if key.subtype == XP.GPU_CPU_FAULT:
        return {"pc": amount, "address": address}
    details: _Fields = {}
    if key.subtype == XP.GPU_KERNEL:
        details = {"grid": sizes[:3], "block": sizes[3:]}
    elif key.subtype in (XP.GPU_MEMCPY, XP.GPU_MEMSET):
        details = {"bytes": amount}
    elif key.subtype == XP.GPU_MIGRATION:
        details = {"bytes": amount, "address": address, "cause": _CAUSES.get(key.code, "unknown")}
    if key.parts & XP.WITH_COPIES:
        details["copies"] = _gpu("gpu.code")
    if key.parts & XP.WITH_PEERS:
        details |= {"from_device": sizes[0], "to_device": sizes[1]}
    if key.parts & XP.WITH_GRAPH:
        details |= {"graph": _gpu("gpu.graph"), "graph_node": _gpu("gpu.node")}
    return details


# For each entry type, a function that takes a key and returns the event and its attributes.
_SOURCES: dict[int, Callable[[Any], tuple[_Fields, _Fields]]] = {
    XP.ENTRY_PUSH: _nvtx_event,
    XP.ENTRY_START: _nvtx_event,
    XP.ENTRY_MARK: _nvtx_event,
    XP.ENTRY_GPU: _gpu_event,
    XP.ENTRY_CALL: partial(_python_event, "python"),
    XP.ENTRY_GC: partial(_python_event, "gc"),
    XP.ENTRY_SPAN: partial(_python_event, "span"),
    XP.ENTRY_PYTHON_MARK: partial(_python_event, "mark"),
    XP.ENTRY_REQUEST: _http_event,
    XP.ENTRY_RUN: _run_event,
    XP.ENTRY_AWAIT: _await_event,
    **dict.fromkeys(TORCH_ROLES, _torch_event),
}
