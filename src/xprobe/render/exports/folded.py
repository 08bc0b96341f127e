"""Folded stacks, as flamegraph.pl reads them: `outer;inner COUNT`."""

from collections import Counter
from collections.abc import Iterator

from xprobe.analysis.profiles.flames import Paths, flames
from xprobe.capture.store import Capture
from xprobe.text import printable


def chunks(capture: Capture) -> Iterator[bytes]:
    paths, found = flames(capture)
    weights: dict[str | None, Counter[int]] = {}
    for flame in found:
        own = weights.setdefault(flame.sampler, Counter())
        for path, weight in flame.weights:
            own[path] += weight
    # Two samplers saw the same time, so each gets a root of its own.
    return (
        line
        for sampler, own in weights.items()
        for line in _lines(paths, own, [_label(f"{sampler}:sample")] if len(weights) > 1 else [])
    )


def _lines(paths: Paths, weights: Counter[int], root: list[bytes]) -> Iterator[bytes]:
    """Yields them depth first. Functions that differ only in their file share a line."""
    callees, labels = paths.callees(), [*root]
    waiting: list[tuple[int, bytes, list[int]]] = []

    def visit_later(callers: list[int]) -> None:
        by_label: dict[bytes, list[int]] = {}
        for callee in (each for caller in callers for each in callees[caller]):
            by_label.setdefault(_label(*paths.functions[callee][:2]), []).append(callee)
        waiting.extend((len(labels), *each) for each in sorted(by_label.items(), reverse=True))

    visit_later([Paths.EMPTY])
    while waiting:
        depth, label, same = waiting.pop()
        labels[depth:] = [label]
        if weight := sum(weights[path] for path in same):
            yield b"%b %d\n" % (b";".join(labels), weight)
        visit_later(same)


def _label(name: str, kind: str | None = None) -> bytes:
    """The format has no way to escape its separator. `_[k]` is its mark for the kernel."""
    return (printable(name).replace(";", r"\x3b") + "_[k]" * (kind == "kernel")).encode()
