"""Makes the report's flame graphs: each sampler's stacks, merged over threads and processes."""

from collections.abc import Sequence
from heapq import heappop, heappush

from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.flames import Paths, flames
from xprobe.analysis.report.results import FlameGraph, FlameNode, RowLabel
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError


def flame_graphs(capture: Capture, pairer: SpanPairer | None = None) -> list[FlameGraph]:
    try:
        paths, found = flames(capture, pairer, with_waits=True)
    except XprobeError as error:
        if error.code != Code.NO_MATCHED_SAMPLES:
            raise
        return []
    own_weights: dict[str | None, dict[int, int]] = {}
    for flame in found:
        own = own_weights.setdefault(flame.sampler, {})
        for path, weight in flame.weights:
            own[path] = own.get(path, 0) + weight
    return [
        FlameGraph(sampler, _heaviest_first(paths, own)) for sampler, own in own_weights.items()
    ]


def with_short_kernel_names(
    graphs: list[FlameGraph], rows: Sequence[Measurement], labels: Sequence[RowLabel]
) -> list[FlameGraph]:
    """Names the GPU kernels among spans as their rows do. Their own names mostly start alike."""
    short = {
        row.name: label.short_name
        for row, label in zip(rows, labels, strict=False)
        if row.kind == "kernel"
    }
    for graph in graphs:
        if short and graph.sampler is None:
            graph.nodes[:] = [
                (node[0], short.get(node[1], node[1]), *node[2:]) for node in graph.nodes
            ]
    return graphs


def _heaviest_first(paths: Paths, own: dict[int, int]) -> list[FlameNode]:
    """Lists the nodes of a graph by falling total weight, given each path's own weight."""
    totals = [own.get(path, 0) for path in range(len(paths.callers))]
    for path in reversed(range(1, len(totals))):
        totals[paths.callers[path]] += totals[path]
    callees = paths.callees()
    nodes: list[FlameNode] = []
    waiting: list[tuple[int, int, int | None]] = [(-totals[Paths.EMPTY], Paths.EMPTY, None)]
    while waiting:
        _, path, parent = heappop(waiting)
        for callee in callees[path]:
            if totals[callee]:
                heappush(waiting, (-totals[callee], callee, len(nodes)))
        name, kind, _ = paths.functions[path]
        nodes.append((parent, name, kind, totals[path], own.get(path, 0)))
    return nodes
