"""Converts ROCm's page faults and migrations, whose starts and ends are separate records."""

from collections.abc import Callable, Iterator
from typing import Any

from xprobe.events import Event, Loss, Model

_Json = dict[str, Any]

# These are in the order of their `operation` numbers, from 1.
_OPERATIONS = (
    "page_migrate_start",
    "page_migrate_end",
    "page_fault_start",
    "page_fault_end",
    "queue_eviction",
    "queue_restore",
    "unmap_from_gpu",
    "dropped_event",
)


def paging_records(
    records: list[_Json],
    default_pid: int,
    clock: str,
    device_of: Callable[[Any], int | None],
    span_ids: Iterator[int],
) -> Iterator[Model]:
    """Yields the events and losses that the paging records stand for.

    An end belongs to the latest start at its address, since an earlier start has lost its own end.
    """
    open_spans: dict[tuple[object, ...], int] = {}
    for record in sorted(records, key=lambda record: record["timestamp"]):
        operation, body = _operation(record)
        if operation == "dropped_event":
            yield Loss(
                collector="rocm", count=body["dropped_events_count"], ts_ns=record["timestamp"]
            )
            continue
        fields = {
            "ts_ns": record["timestamp"],
            "pid": record.get("pid", default_pid),
            "tid": 0,
            "clock": clock,
        }
        if operation.startswith("page_fault"):
            device, address = device_of(body.get("agent_id")), _number(body["address"])
            fields |= {"kind": "page_fault", "name": "GPU page fault", "device": device}
            attrs: _Json = {"address": address}
            key: tuple[object, ...] = (fields["pid"], device, address)
        elif operation.startswith("page_migrate"):
            origin, device = device_of(body.get("from_agent")), device_of(body.get("to_agent"))
            direction = f"{_side(origin)}to{_side(device)}"
            start, end = _number(body["start_addr"]), _number(body["end_addr"])
            fields |= {"kind": "page_migration", "name": f"Migration {direction}"}
            fields |= {"device": origin if device is None else device}
            attrs = {"direction": direction, "address": start, "bytes": end - start}
            attrs |= {key: body[key] for key in ("trigger", "error_code") if key in body}
            key = (fields["pid"], origin, device, start, end)
        else:
            device = device_of(body.get("agent_id"))
            yield Event(kind="mark", phase="instant", name=operation, device=device, **fields)
            continue
        if operation.endswith("start"):
            open_spans[key] = span_id = next(span_ids)
            yield Event(phase="begin", span_id=span_id, attrs=attrs, **fields)
        else:
            span_id = open_spans.pop(key) if key in open_spans else next(span_ids)
            yield Event(phase="end", span_id=span_id, attrs=attrs, **fields)


def is_loss(record: _Json) -> bool:
    """Says whether a record reports that others were dropped."""
    return _operation(record)[0] == "dropped_event"


def _operation(record: _Json) -> tuple[str, _Json]:
    """Returns the name of a record's operation, and its payload."""
    holder = record.get("args", record)
    present = [name for name in _OPERATIONS if name in holder]
    # The payload is a C union, which a serialiser may print under every one of its names.
    name = present[0] if len(present) == 1 else _OPERATIONS[record["operation"] - 1]
    return name, holder[name]


def _side(device: int | None) -> str:
    """Returns the letter for the host or a device, as in `HtoD`."""
    return "H" if device is None else "D"


def _number(value: int | str) -> int:
    return int(value, 0) if isinstance(value, str) else value
