"""Folded stacks, as flamegraph.pl reads them: `outer;inner COUNT`."""

from collections import Counter
from collections.abc import Iterator

from xprobe.analysis.flames import Path, flames
from xprobe.capture.store import Capture
from xprobe.text import printable


def chunks(capture: Capture) -> Iterator[bytes]:
    found = flames(capture)
    # Two samplers saw the same time, so each gets a root of its own.
    has_several = len({each.sampler for each in found}) > 1
    weights: Counter[Path] = Counter()
    for flame in found:
        root: Path = ((f"{flame.sampler}:sample", None, None),) * has_several
        for path, weight in flame.paths:
            weights[root + path] += weight
    lines: Counter[str] = Counter()
    for path, weight in weights.items():
        lines[";".join(_label(name, kind) for name, kind, _ in path)] += weight
    return (f"{line} {weight}\n".encode() for line, weight in sorted(lines.items()))


def _label(name: str, kind: str | None) -> str:
    """The format has no way to escape its separator. `_[k]` is its mark for the kernel."""
    return printable(name).replace(";", r"\x3b") + "_[k]" * (kind == "kernel")
