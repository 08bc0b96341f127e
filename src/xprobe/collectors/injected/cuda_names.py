"""CUDA's names: as CUPTI gives them, and the catalogue of cupti-python, if that is installed."""

from collections.abc import Iterable, Iterator
from functools import cache

from xprobe.agent.layout import XP
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.binary.names import FunctionName, cuda_call_name
from xprobe.text import close_names, did_you_mean

# For each xp_gpu_kind, the kind of its events and the variant that selects it.
KINDS: dict[int, tuple[str, str | None]] = {
    XP.GPU_RUNTIME_API: ("gpu_api", "runtime"),
    XP.GPU_DRIVER_API: ("gpu_api", "driver"),
    XP.GPU_KERNEL: ("kernel", None),
    XP.GPU_MEMCPY: ("memcpy", None),
    XP.GPU_MEMSET: ("memset", None),
    XP.GPU_SYNC: ("gpu_sync", None),
    XP.GPU_MIGRATION: ("page_migration", None),
    XP.GPU_FAULT: ("page_fault", None),
    XP.GPU_CPU_FAULT: ("page_fault", None),
}


def event_name(kind: int, raw: str) -> str:
    if kind == XP.GPU_KERNEL:
        return FunctionName(raw, "").signature if raw.startswith("_Z") else raw
    name = cuda_call_name(raw)
    # What <<<>>> calls since CUDA 13.
    return name.removeprefix("__") if name.startswith("__cudaLaunchKernel") else name


@cache
def api_catalogue() -> dict[str, list[str]]:
    """Names by `runtime` and `driver`. Empty without the `cuda` extra."""
    try:
        from cupti import cupti
    except (ImportError, OSError):
        return {}
    ids = {"runtime": cupti.runtime_api_trace_cbid, "driver": cupti.driver_api_trace_cbid}
    return {
        variant: sorted(
            {
                event_name(XP.GPU_RUNTIME_API, each.name)
                for each in known
                if each.name.startswith("cu")
            }
        )
        for variant, known in ids.items()
    }


def unknown_apis(selectors: Iterable[Selector]) -> Iterator[Notice]:
    """Only a warning: the target's CUDA may be newer than the catalogue."""
    for selector in (
        each for each in selectors if each.kind == "gpu_api" and each.name.text != "*"
    ):
        names = [
            name
            for variant, known in api_catalogue().items()
            if selector.variant in (None, variant)
            for name in known
        ]
        if names and not any(map(selector.matches_name, names)):
            hints = did_you_mean(close_names(selector.name.text.strip("*"), names))
            message = " ".join([f"{selector.text} matches no known CUDA call.", *hints])
            yield Notice(code=NoticeCode.UNKNOWN_CUDA_API, message=message, selector=selector.text)
