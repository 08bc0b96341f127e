"""Records CUDA API calls with uprobes, for when CUPTI is not available."""

import os
import re
from dataclasses import replace

from xprobe.collectors.ebpf.probes.points import ProbePoint
from xprobe.selectors import ANY, Pattern, Selector

# These match no mangled name: the templates in CUDA's headers call the real function, so each call
# would count twice. So would __cudaLaunchKernel, which jumps to cudaLaunchKernel.
_NAMES = {"runtime": re.compile(r"cuda[A-Z]\w*"), "driver": re.compile(r"cu[A-Z]\w*")}


def as_function(selector: Selector) -> Selector:
    """Rewrites a selector of CUDA calls as one of functions, and returns any other unchanged.

    It searches every binary, since any may have the CUDA runtime linked in. Its `variant` is always
    set, which is how the functions below recognise it.
    """
    if selector.kind != "gpu_api":
        return selector
    name = Pattern("cu*") if selector.name == ANY else selector.name
    return replace(
        selector, kind="function", binary=ANY, name=name, variant=selector.variant or "api"
    )


def _api_of(symbol: str, path: str) -> str | None:
    """Returns "runtime" or "driver" for a function of CUDA's API, and otherwise None."""
    api = "driver" if os.path.basename(path).startswith("libcuda.so") else "runtime"
    return api if _NAMES[api].fullmatch(symbol) else None


def matches_cuda_api(selector: Selector, symbol: str, path: str) -> bool:
    """Says whether a symbol is in the API that a CUDA selector asks for. Others accept any."""
    if not selector.variant:
        return True
    api = _api_of(symbol, path)
    return bool(api) and selector.variant in ("api", api) and selector.matches_name(symbol)


def label_cuda_call(point: ProbePoint) -> None:
    """Makes a point's events `gpu_api` ones, if a CUDA selector resolved to it."""
    if any(selector.variant for selector in point.selectors):
        point.probe.kind = "gpu_api"
        point.attrs = point.end_attrs = {"api": _api_of(point.probe.name, point.probe.binary or "")}
