"""A resolved probe, with all that is needed to attach it and to print its events."""

from dataclasses import dataclass, field

from xprobe.collectors.ebpf.layout import XP
from xprobe.events import Probe
from xprobe.selectors import Selector
from xprobe.target.binary.elf import Elf
from xprobe.target.code.arch.base import Operand


@dataclass(frozen=True)
class Value:
    """A value in a record's payload, printed where it stands in an event's `attrs`."""

    offset: int
    size: int
    type: int = XP.HOLE_SIGNED
    null_if: int = 0


@dataclass(frozen=True)
class UprobeSite:
    offset: int
    flags: int = 0
    # Each operand with the number of bytes to read, if it is in memory.
    operands: tuple[tuple[Operand | None, int], ...] = ()
    # Relative to the site.
    within: tuple[range, ...] = ()
    semaphore_offset: int = 0
    # The key of a hit's cost in the calibration's results.
    cost_class: str = ""
    # The functions that share it, each with the flags that it has for that one.
    borrowers: "tuple[tuple[Point, int], ...]" = ()


@dataclass(eq=False)
class Point:
    probe: Probe
    selectors: list[Selector]
    slot: int = -1
    # The `attrs` of its begins or instants, and of its ends. They may hold `Value`s.
    attrs: dict[str, object] = field(default_factory=dict)
    end_attrs: dict[str, object] = field(default_factory=dict)
    # The names that it stands for. Of the points with one name, only one need ever fire.
    families: set[str] = field(default_factory=set)
    # Keys in the calibration's results: of its own span, and of the hits of one usual call.
    cost_class: str | None = None
    hit_classes: tuple[str, ...] = ()
    # Whether its events carry their thread's totals of hits.
    writes_hits: bool = False
    file: Elf | None = None
    sites: list[UprobeSite] = field(default_factory=list)
    tracepoint_id: int | None = None
    is_large_tracepoint: bool = False
    # A syscall whose descriptor is to be looked up.
    names_file: bool = False

    def __post_init__(self) -> None:
        self.families = self.families or {self.probe.name}
        self.probe.selectors = texts(self.selectors)

    @property
    def program_name(self) -> str:
        """The eBPF program that its uprobes run."""
        return "on_function" if self.probe.kind == "gpu_api" else f"on_{self.probe.kind}"

    @property
    def wants(self) -> int:
        return wants(self.selectors) | int(XP.WANT_FILE * self.names_file)


def texts(selectors: list[Selector]) -> list[str]:
    return list(dict.fromkeys(selector.text for selector in selectors))


def wants(selectors: list[Selector]) -> int:
    if selectors and all(selector.is_context for selector in selectors):
        return int(XP.WANT_CONTEXT)
    begin = any(selector.matches_phase("begin") for selector in selectors)
    end = any(selector.matches_phase("end") for selector in selectors)
    return int(begin * XP.WANT_BEGIN | end * XP.WANT_END)
