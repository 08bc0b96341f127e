"""Turns a report into the JSON inside the page, cut to a size that can be shared."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from xprobe.analysis.critical_path.results import TotalPath
from xprobe.analysis.report.labels import LONGEST_FLAGS, short_names
from xprobe.analysis.report.results import Report
from xprobe.events import Model
from xprobe.text import printable, shorten
from xprobe.values.showing import show_values

_LONGEST_TEXT = 600
_MOST_FLAME_GRAPHS = 4
_MOST_PATH_ROWS = 10
# Every list has its own share of bytes, so that none crowds out another. These and the assets add
# up to less than 5 MB.
SHARES = {
    "recordings": 50_000,
    "warnings": 100_000,
    "rows": 800_000,
    "explained": 150_000,
    "threads": 40_000,
    "charts": 810_000,
    "instances": 500_000,
    "lanes": 800_000,
    "value_tables": 120_000,
    "steps": 200_000,
    "kernels": 30_000,
    "devices": 40_000,
    "path": 20_000,
    "collectives": 30_000,
    "by_rank": 300_000,
    "ranks": 20_000,
    "instants": 40_000,
    "flame_graphs": 700_000,
}
# These are pasted into a shell, so they are shown whole or not at all.
_COMMANDS = ("flags", "next_command")


def page_data(report: Report) -> str:
    result, gpu, path = report.result, report.result.gpu, report.result.critical_path
    lists: dict[str, Sequence[object]] = {
        "recordings": report.recordings,
        # A notice's other fields have no bound, and its message has the first few of each.
        "warnings": [{"code": one.code, "message": one.message} for one in result.warnings],
        "threads": [
            thread.model_dump(exclude_none=True, exclude={"parts": {"__all__": {"chain"}}})
            for thread in result.thread_times or ()
        ],
        "explained": report.explained,
        "charts": report.charts,
        "instances": report.instances,
        "lanes": report.lanes,
        "value_tables": report.value_tables,
        "steps": report.steps,
        "kernels": report.kernels,
        "devices": gpu.devices if gpu else [],
        "path": _path_rows(path) if path else [],
        "collectives": result.collectives or [],
        "by_rank": report.by_rank,
        "ranks": report.ranks,
        "instants": [instant for instant in result.instants if instant.kind != "sample"],
    }
    data: dict[str, object] = {name: _fitted(items, SHARES[name]) for name, items in lists.items()}
    rows = [
        row.model_dump(exclude_none=True, exclude={"slowest", "histogram", "selector"})
        | dict(label)
        for row, label in zip(result.measurements, report.labels, strict=False)
    ]
    data["rows"] = _fitted(rows, SHARES["rows"]) | {"count": len(result.measurements)}
    graphs = report.flame_graphs[:_MOST_FLAME_GRAPHS]
    data["flame_graphs"] = {
        "count": len(report.flame_graphs),
        "shown": [
            {
                "sampler": _plain(graph.sampler),
                "nodes": _fitted(graph.nodes, SHARES["flame_graphs"] // len(graphs)),
            }
            for graph in graphs
        ],
    }
    data |= _plain(
        {
            "version": version("xprobe"),
            "longest_text": _LONGEST_TEXT,
            "quality": result.capture,
            "launch_latency": gpu and gpu.launch_latency,
            "unit": result.unit and result.unit.text,
            "bottleneck": result.bottleneck,
            "step_count": len(result.steps or ()),
            "path_ns": path and {"length": path.length_ns, "inferred": path.inferred_ns},
            "straggler": report.straggler and report.straggler.model_copy(update={"chain": None}),
            "why_no_straggler": report.why_no_straggler,
            "why_unexplained": report.why_unexplained,
        }
    )
    return _script_json(data)


def _path_rows(path: TotalPath) -> list[dict[str, object]]:
    """Returns the largest shares of a critical path, if any has a name."""
    shares = [share for share in path.by_name if not share.rest][:_MOST_PATH_ROWS]
    kinds = {"compute": "kernel", "communication": "kernel", "unknown": "kernel"}
    labels = [(kinds.get(share.kind, "host"), share.name or "") for share in shares]
    short = short_names(labels)
    rows = [
        dict(share) | {"short_name": short[label]}
        for share, label in zip(shares, labels, strict=True)
    ]
    return rows if any(share.name for share in shares) else []


def _fitted(items: Sequence[object], room: int) -> dict[str, object]:
    """Returns the first items that fit in `room` bytes, and how many there are in all."""
    shown = []
    for item in map(_plain, items):
        room -= len(_script_json(item).encode()) + 1
        if room < 0:
            break
        shown.append(item)
    return {"count": len(items), "shown": shown}


def _plain(value: Any) -> Any:
    """Converts a value for JSON. Text gets a bounded length, and cannot reorder what is around
    it.
    """
    if isinstance(value, Model):
        value = value.model_dump(exclude_none=True)
    if isinstance(value, dict):
        return {key: _plain_field(key, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return shorten(printable(value), _LONGEST_TEXT) if isinstance(value, str) else value


def _plain_field(field: str, value: Any) -> Any:
    """Converts a field. Those become text that can have more digits than JavaScript's numbers."""
    if value and field in _COMMANDS:
        return printable(value) if len(value) <= LONGEST_FLAGS else None
    if field == "values":
        # The values share the room for one text, so that a long one hides no other.
        value = show_values(value, max(_LONGEST_TEXT // max(len(value), 1) - 20, 20))
    return _plain(str(value) if field == "start_ns" else value)


def _script_json(value: object) -> str:
    """Returns JSON without a `<`, so that nothing in it can end its script element."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")
