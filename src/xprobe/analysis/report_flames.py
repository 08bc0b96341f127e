"""The report's flame graphs: each sampler's stacks, merged over threads and processes."""

from collections import Counter
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count

from xprobe.analysis.flames import Path, flames
from xprobe.analysis.report_results import FlameGraph, FlameNode
from xprobe.analysis.stacks import Function
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError


@dataclass(slots=True)
class _Node:
    total: int = 0
    own: int = 0
    children: dict[Function, "_Node"] = field(default_factory=dict)


def flame_graphs(capture: Capture) -> list[FlameGraph]:
    try:
        found = flames(capture)
    except XprobeError as error:
        if error.code != Code.NO_MATCHED_SAMPLES:
            raise
        return []
    weights: dict[str | None, Counter[Path]] = {}
    for flame in found:
        of_sampler = weights.setdefault(flame.sampler, Counter())
        for path, weight in flame.paths:
            of_sampler[path] += weight
    return [FlameGraph(sampler, _heaviest_first(_tree(each))) for sampler, each in weights.items()]


def _tree(weights: Counter[Path]) -> _Node:
    root = _Node(total=weights.total())
    for path, weight in weights.items():
        node = root
        for function in path:
            node = node.children.get(function) or node.children.setdefault(function, _Node())
            node.total += weight
        node.own += weight
    return root


def _heaviest_first(root: _Node) -> list[FlameNode]:
    nodes: list[FlameNode] = []
    tie_breaker = count()
    waiting: list[tuple[int, int, int | None, Function, _Node]] = [
        (-root.total, next(tie_breaker), None, ("all", None, None), root)
    ]
    while waiting:
        _, _, parent, (name, kind, _), node = heappop(waiting)
        for function, child in node.children.items():
            heappush(waiting, (-child.total, next(tie_breaker), len(nodes), function, child))
        nodes.append((parent, name, kind, node.total, node.own))
    return nodes
