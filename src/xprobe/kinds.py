"""Lists the kinds of event, and what is true of each.

To add a kind, give it a row in `KINDS` and a selector in selectors/grammar.py. Code that needs to
know something about kinds asks this table, and keeps no list of its own.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

Origin = Literal["kernel", "interpreter", "runtime", "torch", "nvtx", "cuda", "sampler", "plug-in"]


@dataclass(frozen=True)
class Kind:
    """Describes the events that have one value in their field `kind`."""

    name: str
    # Its events usually come from here.
    origin: Origin
    # Its events are points in time, and never the ends of a span.
    is_instant: bool = False
    # Its spans are a thread's own code, from which GPU work could be launched.
    is_host_span: bool = False
    # Its spans can enclose other probed spans, whose probes then add to their latency.
    can_enclose: bool = False
    # Its spans say what a thread was waiting for, so `explain` gives them a part of their own.
    is_wait: bool = False
    # Its events happen on a GPU, and belong to no thread.
    is_on_device: bool = False
    # Its spans are launched by an API call, with which they share a correlation id.
    is_gpu_work: bool = False
    # The program chooses its names while it runs, so they may hold step numbers or ids.
    has_free_names: bool = False
    # Its spans begin as a request arrives, and say in `waited_ns` when the server took it up.
    is_request: bool = False
    # Its events have these values without any `--value`.
    values: tuple[str, ...] = ()
    # The facet is the one key of `attrs` that a selector can filter on.
    facet: str | None = None
    # Its collector reads `--value` expressions of this language. Any kind takes `attrs.NAME`.
    value_language: Literal["native", "python"] | None = None


KINDS = {
    kind.name: kind
    for kind in (
        Kind("function", "kernel", is_host_span=True, can_enclose=True, value_language="native"),
        Kind("usdt", "kernel", is_instant=True, value_language="native"),
        Kind("syscall", "kernel", is_host_span=True, is_wait=True, value_language="native"),
        Kind("tracepoint", "kernel", is_instant=True),
        Kind("sched", "kernel", is_wait=True),
        Kind("gil", "kernel", is_wait=True),
        Kind("net", "kernel", is_request=True),
        Kind("http", "interpreter", is_request=True, values=("method", "path", "status")),
        Kind("task", "runtime"),
        Kind("sample", "sampler", is_instant=True, facet="sampler"),
        Kind(
            "python",
            "interpreter",
            is_host_span=True,
            can_enclose=True,
            facet="main",
            value_language="python",
        ),
        Kind("gc", "interpreter", is_host_span=True, is_wait=True),
        Kind(
            "span",
            "interpreter",
            is_host_span=True,
            can_enclose=True,
            has_free_names=True,
            facet="torch",
        ),
        Kind("mark", "interpreter", is_instant=True, has_free_names=True),
        Kind(
            "torch",
            "torch",
            is_host_span=True,
            can_enclose=True,
            has_free_names=True,
            facet="torch",
        ),
        Kind(
            "nvtx", "nvtx", is_host_span=True, can_enclose=True, has_free_names=True, facet="domain"
        ),
        Kind("gpu_api", "cuda", can_enclose=True, facet="api"),
        Kind("gpu_sync", "cuda", is_wait=True),
        Kind("kernel", "cuda", is_on_device=True, is_gpu_work=True),
        Kind("memcpy", "cuda", is_on_device=True, is_gpu_work=True, facet="direction"),
        Kind("memset", "cuda", is_on_device=True, is_gpu_work=True),
        Kind("page_migration", "cuda", is_on_device=True, facet="direction"),
        Kind("page_fault", "cuda", is_on_device=True),
    )
}


def kind_named(name: str) -> Kind:
    """Returns a kind's row. A plug-in's kind, such as `vendor.name`, gets the defaults."""
    return KINDS.get(name) or Kind(name, "plug-in", is_host_span=True, has_free_names="." in name)


def kinds_where(test: Callable[[Kind], bool]) -> tuple[str, ...]:
    """Returns the names of the built-in kinds that pass a test."""
    return tuple(name for name, kind in KINDS.items() if test(kind))


def sql_list(names: Iterable[str]) -> str:
    """Formats the names of built-in kinds for `kind IN (…)`."""
    return ", ".join(f"'{KINDS[name].name}'" for name in names)


KERNEL_KINDS = kinds_where(lambda kind: kind.origin == "kernel")
PYTHON_KINDS = kinds_where(lambda kind: kind.origin == "interpreter")
CUDA_KINDS = kinds_where(lambda kind: kind.origin == "cuda")
DEVICE_KINDS = kinds_where(lambda kind: kind.is_on_device)
GPU_WORK_KINDS = kinds_where(lambda kind: kind.is_gpu_work)
REQUEST_KINDS = kinds_where(lambda kind: kind.is_request)
WAIT_KINDS = kinds_where(lambda kind: kind.is_wait)
FACETS = {name: kind.facet for name, kind in KINDS.items() if kind.facet}
# This names the spans of `net:request` that may each hold several requests, or parts of them.
OVERLAPPING_REQUESTS = "overlapping requests"
