"""Turns a report into the JSON inside the page, cut to a size that can be shared."""

import json
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from xprobe.analysis.explain.results import PARTS
from xprobe.analysis.report.results import Report
from xprobe.events import Model
from xprobe.text import printable, shorten
from xprobe.values.showing import show_values

_LONGEST_TEXT = 600
_MOST_FLAME_GRAPHS = 4
# Every list has its own share of bytes, so that none crowds out another. These and the assets add
# up to less than 5 MB.
SHARES = {
    "recordings": 100_000,
    "warnings": 150_000,
    "measurements": 1_200_000,
    "charts": 1_400_000,
    "by_rank": 500_000,
    "ranks": 50_000,
    "explained": 300_000,
    "instants": 50_000,
    "devices": 50_000,
    "flame_graphs": 900_000,
}


def page_data(report: Report) -> str:
    result, gpu = report.result, report.result.gpu
    lists: dict[str, Sequence[object]] = {
        "recordings": report.recordings,
        # A notice's `names` have no bound, and its message has the first few.
        "warnings": [notice.model_copy(update={"names": None}) for notice in result.warnings],
        "measurements": result.measurements,
        "charts": report.charts,
        "by_rank": report.by_rank,
        "ranks": report.ranks,
        "explained": report.explained,
        "instants": [instant for instant in result.instants if instant.kind != "sample"],
        "devices": gpu.devices if gpu else [],
    }
    data: dict[str, object] = {name: _fitted(items, SHARES[name]) for name, items in lists.items()}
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
            "parts": PARTS,
            "quality": result.capture,
            "launch_latency": gpu and gpu.launch_latency,
            "straggler": report.straggler,
            "why_no_straggler": report.why_no_straggler,
            "why_unexplained": report.why_unexplained,
        }
    )
    return _script_json(data)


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
        return {key: _plain(_shown(key, item)) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return shorten(printable(value), _LONGEST_TEXT) if isinstance(value, str) else value


def _shown(field: str, value: Any) -> Any:
    """Turns the fields into text that can have more digits than a JavaScript number holds."""
    if field == "values":
        # The values share the room for one text, so that a long one hides no other.
        return show_values(value, max(_LONGEST_TEXT // max(len(value), 1) - 20, 20))
    return str(value) if field == "start_ns" else value


def _script_json(value: object) -> str:
    """Returns JSON without a `<`, so that nothing in it can end its script element."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", r"\u003c")
