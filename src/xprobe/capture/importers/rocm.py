"""Imports rocprofiler-sdk's JSON, as rocprofv3 or the SDK's own test tool writes it."""

import re
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from xprobe.capture.importers.protocol import Importer, not_imported, span_events, zero_timestamps
from xprobe.capture.importers.rocm_paging import is_loss, paging_records
from xprobe.events import Event, Footer, Header, Model, ProcessRecord
from xprobe.target.binary.names import FunctionName

CLOCK = "boottime"
RETIRED_KIND = "rocm.retired"
_FORMS = ("rocprofiler-sdk-tool", "rocprofiler-sdk-json-tool")
_GPU_AGENT = 2
_SYMBOL_LOADED = 1
_DIRECTIONS = {1: "HtoH", 2: "HtoD", 3: "DtoH", 4: "DtoD"}

_Json = dict[str, Any]


class RocmImporter(Importer):
    """Reads HIP and HSA calls, markers, GPU work and paging, for each process in a file."""

    def recognises(self, path: str) -> bool:
        with open(path, "rb") as file:
            return bool(re.search(rb'"rocprofiler-sdk-(json-)?tool"\s*:', file.read(4096)))

    def records(self, path: str) -> Iterator[Model]:
        document = msgspec.json.decode(Path(path).read_text("utf-8", "replace"))
        processes = next(document[form] for form in _FORMS if form in document)
        if not isinstance(processes, list):
            processes = [processes]
        for process in processes:
            yield from _Process(process).records()


def _handle(value: Any) -> Any:
    """Returns an id, which the SDK writes either bare or as `{"handle": id}`."""
    return value.get("handle") if isinstance(value, dict) else value


def _correlation_id(record: _Json) -> int | None:
    value = record.get("correlation_id")
    return (value.get("internal") if isinstance(value, dict) else value) or None


class _Process:
    """Converts the records of one process, and keeps track of what it leaves out."""

    def __init__(self, tool: _Json) -> None:
        self._tool = tool
        self._metadata: _Json = tool.get("metadata", {})
        self._pid: int = self._metadata.get("pid", 0)
        self._buffers: _Json = tool["buffer_records"]
        strings = tool.get("strings", {})
        self._names = strings.get("buffer_records") or self._buffers.get("names") or []
        self._messages = {entry["key"]: entry["value"] for entry in strings.get("marker_api", [])}
        agents = tool.get("agents", [])
        gpus = [
            _handle(agent["id"]) for agent in agents if agent.get("type", _GPU_AGENT) == _GPU_AGENT
        ]
        # To ROCm, an agent is a CPU or a GPU. Only a GPU has a device number.
        self._devices: dict[Any, int | None] = {_handle(agent["id"]): None for agent in agents}
        self._devices.update({handle: index for index, handle in enumerate(gpus)})
        self._gpu_count = len(gpus) if agents else None
        self._span_ids = count(1)
        self._unmeasured = 0
        self._buffers_read = {"names"}

    def records(self) -> Iterator[Model]:
        metadata = self._metadata
        yield Header(
            imported_from="rocm",
            pid=self._pid,
            start_ns=metadata.get("init_time") or None,
            devices=None if self._gpu_count is None else list(range(self._gpu_count)),
        )
        yield ProcessRecord(pid=self._pid, command=metadata.get("command"))
        for api, key in (("runtime", "hip_api"), ("driver", "hsa_api")):
            for record in self._buffer(key, f"{key}_traces"):
                yield from self._span(record, {"api": api}, {}, "gpu_api", self._operation(record))
        for record in self._buffer("marker_api", "marker_api_traces"):
            yield from self._marker(record)
        yield from self._kernels()
        for record in self._buffer("memory_copy", "memory_copies"):
            yield from self._copy(record)
        yield from self._retirements()
        paging = self._buffer("page_migration")
        measured = [record for record in paging if record["timestamp"] or is_loss(record)]
        self._unmeasured += len(paging) - len(measured)
        yield from paging_records(measured, self._pid, CLOCK, self._device, self._span_ids)
        unread = [
            key
            for key, records in self._buffers.items()
            if records and key not in self._buffers_read
        ]
        yield Footer(
            end_ns=metadata.get("fini_time") or None,
            warnings=zero_timestamps(self._unmeasured) + not_imported(unread),
        )

    def _retirements(self) -> Iterator[Event]:
        """Yields an instant for each correlation id that the SDK says will not be used again."""
        for record in self._buffer("retired_correlation_ids"):
            if not record["timestamp"]:
                self._unmeasured += 1
                continue
            yield Event(
                kind=RETIRED_KIND,
                phase="instant",
                ts_ns=record["timestamp"],
                pid=self._pid,
                tid=0,
                name="retired",
                clock=CLOCK,
                correlation_id=record["internal_correlation_id"],
            )

    def _buffer(self, *keys: str) -> list[_Json]:
        """Returns the records of one buffer, for which the two forms may have different keys."""
        self._buffers_read.update(keys)
        return [record for key in keys for record in self._buffers.get(key, [])]

    def _device(self, agent: Any) -> int | None:
        """Returns an agent's device. An unlisted agent keeps its handle, for `check` to report."""
        handle = _handle(agent)
        return self._devices.get(handle, handle) if handle is not None else None

    def _operation(self, record: _Json) -> str:
        kind, operation = record["kind"], record["operation"]
        try:
            return str(self._names[kind]["operations"][operation])
        except (LookupError, TypeError):
            return f"operation {operation} of kind {kind}"

    def _span(
        self, record: _Json, shared: _Json, details: _Json, kind: str, name: str, **place: Any
    ) -> Iterator[Event]:
        """Returns a record's ends. GPU work has a `place`, which is its device and its stream."""
        start, end = record["start_timestamp"], record["end_timestamp"]
        if not start or (not end and kind != "nvtx"):
            self._unmeasured += 1
            return iter(())
        ids = {"span_id": next(self._span_ids), "correlation_id": _correlation_id(record)}
        ids |= {"pid": self._pid, "tid": 0 if place else record.get("thread_id", 0)}
        return span_events(
            start, end or None, shared, details, kind=kind, name=name, clock=CLOCK, **ids, **place
        )

    def _marker(self, record: _Json) -> Iterator[Event]:
        operation = self._operation(record)
        name = self._messages.get(_correlation_id(record), operation)
        ends = self._span(record, {}, {"operation": operation}, "nvtx", name)
        if operation != "roctxMarkA":
            return ends
        instant = {"phase": "instant", "span_id": None}
        return (event.model_copy(update=instant) for event in ends if event.phase == "begin")

    def _kernel_names(self) -> dict[int, str]:
        """Returns kernel names by id, from rocprofv3's list or the test tool's log of loads."""
        callbacks = self._tool.get("callback_records", {}).get("kernel_symbols", [])
        loaded = [call["payload"] for call in callbacks if call.get("phase") == _SYMBOL_LOADED]
        names = {}
        for symbol in self._tool.get("kernel_symbols", []) + loaded:
            if mangled := symbol.get("kernel_name"):
                names[symbol["kernel_id"]] = (
                    symbol.get("formatted_kernel_name")
                    or FunctionName(mangled.removesuffix(".kd")).signature
                )
        return names

    def _kernels(self) -> Iterator[Event]:
        names = self._kernel_names()
        for record in self._buffer("kernel_dispatch"):
            info = record["dispatch_info"]
            name = names.get(info["kernel_id"])
            details: _Json = {
                key: [info[key][axis] for axis in "xyz"]
                for key in ("grid_size", "workgroup_size")
                if key in info
            }
            if not name:
                name = f"kernel {info['kernel_id']}"
                details["no_symbol"] = True
            # Stream 0 is HIP's default stream. Older files give only the hardware queue.
            stream = _handle(record.get("stream_id"))
            if stream is None:
                stream = _handle(info.get("queue_id"))
            place = {"device": self._device(info.get("agent_id")), "stream": stream}
            yield from self._span(record, {}, details, "kernel", name, **place)

    def _copy(self, record: _Json) -> Iterator[Event]:
        direction = _DIRECTIONS.get(record.get("operation", 0))
        device = self._device(record.get("dst_agent_id"))
        if device is None:
            device = self._device(record.get("src_agent_id"))
        name = f"Memcpy {direction}" if direction else "Memcpy"
        size = {"bytes": record.get("bytes")}
        place = {"device": device, "stream": _handle(record.get("stream_id"))}
        return self._span(record, {"direction": direction}, size, "memcpy", name, **place)
