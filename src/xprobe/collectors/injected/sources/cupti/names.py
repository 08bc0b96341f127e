"""Names CUDA's activities, and lists its API calls if cupti-python is installed."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from xprobe.agent.layout import XP
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.binary.names import FunctionName, cuda_call_name
from xprobe.text import close_names, did_you_mean


class Activity(NamedTuple):
    """Gives the kind of one sort of CUPTI record's events, and the variant that selects it."""

    kind: str
    variant: str | None = None

    def is_selected_by(self, selector: Selector) -> bool:
        return selector.kind == self.kind and selector.variant in (None, self.variant)


# The keys are the values of `xp_gpu_kind`.
ACTIVITIES: dict[int, Activity] = {
    XP.GPU_RUNTIME_API: Activity("gpu_api", "runtime"),
    XP.GPU_DRIVER_API: Activity("gpu_api", "driver"),
    XP.GPU_KERNEL: Activity("kernel"),
    XP.GPU_MEMCPY: Activity("memcpy"),
    XP.GPU_MEMSET: Activity("memset"),
    XP.GPU_SYNC: Activity("gpu_sync"),
    XP.GPU_MIGRATION: Activity("page_migration"),
    XP.GPU_FAULT: Activity("page_fault"),
    XP.GPU_CPU_FAULT: Activity("page_fault"),
}


def event_name(gpu_kind: int, raw: str) -> str:
    """Converts CUPTI's name for an activity into the one that the programmer knows."""
    if gpu_kind == XP.GPU_KERNEL:
        return FunctionName(raw, "").signature if raw.startswith("_Z") else raw
    name = cuda_call_name(raw)
    # From CUDA 13 on, <<<>>> calls __cudaLaunchKernel.
    return name.removeprefix("__") if name.startswith("__cudaLaunchKernel") else name


@cache
def api_catalogue() -> dict[str, list[str]]:
    """Returns the calls of the `runtime` and `driver` APIs, or nothing without the `cuda` extra."""
    try:
        from cupti import cupti
    except (ImportError, OSError):
        return {}
    apis = {"runtime": cupti.runtime_api_trace_cbid, "driver": cupti.driver_api_trace_cbid}
    catalogue = {}
    for variant, calls in apis.items():
        raw_names = [call.name for call in calls if call.name.startswith("cu")]
        catalogue[variant] = sorted({event_name(XP.GPU_RUNTIME_API, raw) for raw in raw_names})
    return catalogue


def unknown_apis(selectors: Iterable[Selector]) -> Iterator[Notice]:
    """Warns of selectors that match no known call. The target's CUDA may be newer, and have it."""
    for selector in selectors:
        if selector.kind != "gpu_api" or selector.name.text == "*":
            continue
        names = []
        for variant, known in api_catalogue().items():
            if selector.variant in (None, variant):
                names += known
        if names and not any(map(selector.matches_name, names)):
            hints = did_you_mean(close_names(selector.name.text.strip("*"), names))
            message = " ".join([f"{selector.text} matches no known CUDA call.", *hints])
            yield Notice(code=NoticeCode.UNKNOWN_CUDA_API, message=message, selector=selector.text)
