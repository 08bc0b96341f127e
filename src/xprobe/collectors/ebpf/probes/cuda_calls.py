"""CUDA calls by uprobes, for where CUPTI cannot be had."""

import os
import re
from dataclasses import replace

from xprobe.collectors.ebpf.probes.points import Point
from xprobe.selectors import ANY, Pattern, Selector

# Never a mangled name: the headers' templates call the real function, which would count twice. So
# would __cudaLaunchKernel, which jumps to cudaLaunchKernel.
_NAMES = {"runtime": re.compile(r"cuda[A-Z]\w*"), "driver": re.compile(r"cu[A-Z]\w*")}


def as_function(selector: Selector) -> Selector:
    """Any image may have the runtime linked in. Other kinds of selector are left as they are."""
    if selector.kind != "gpu_api":
        return selector
    name = Pattern("cu*") if selector.name == ANY else selector.name
    return replace(
        selector, kind="function", binary=ANY, name=name, variant=selector.variant or "api"
    )


def _api_of(symbol: str, path: str) -> str | None:
    api = "driver" if os.path.basename(path).startswith("libcuda.so") else "runtime"
    return api if _NAMES[api].fullmatch(symbol) else None


def is_meant(selector: Selector, symbol: str, path: str) -> bool:
    """Whether a function that matched by name is what the selector means."""
    if not selector.variant:
        return True
    api = _api_of(symbol, path)
    return bool(api) and selector.variant in ("api", api) and selector.matches_name(symbol)


def present_as_call(point: Point) -> None:
    if any(each.variant for each in point.selectors):
        point.probe.kind = "gpu_api"
        point.attrs = point.end_attrs = {"api": _api_of(point.probe.name, point.probe.binary or "")}
