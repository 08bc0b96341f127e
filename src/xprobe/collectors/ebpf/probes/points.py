"""Defines the probe point: what a selector resolves to in the eBPF collector."""

import ctypes
from dataclasses import dataclass, field
from typing import Any, Self

from xprobe.collectors.bpf.layout import XP, xp
from xprobe.collectors.ebpf.values.steps import Reading
from xprobe.events import Probe
from xprobe.selectors import Selector
from xprobe.target.binary.elf import Elf
from xprobe.target.code.arch.base import Operand
from xprobe.values import Value


@dataclass(frozen=True)
class PayloadField:
    """Locates a field in a record's payload. The drain prints it in its place in `attrs`."""

    offset: int
    size: int
    type: int = XP.HOLE_SIGNED
    # The field is printed as null if the record's `unreadable` has any of these bits.
    null_if: int = 0

    @classmethod
    def of(cls, member: Any, hole_type: int, null_if: int = 0) -> Self:
        """Returns the field for a member of a record that starts with a `struct xp_record`."""
        return cls(member.offset - ctypes.sizeof(xp.record), member.size, hole_type, null_if)


@dataclass(frozen=True)
class UprobeSite:
    """Describes one probed instruction, by its file offset and its XP_SITE_* flags."""

    offset: int
    flags: int = 0
    # What to read at each hit: each operand, with its size in bytes if it is in memory.
    operands: tuple[tuple[Operand | None, int], ...] = ()
    # For an indirect jump, the code that is still the same function, relative to the site.
    within: tuple[range, ...] = ()
    semaphore_offset: int = 0
    # The key of a hit's cost in the calibration's results.
    cost_class: str = ""
    # The other functions that use this site, each with the site's flags for that function.
    borrowers: "tuple[tuple[ProbePoint, int], ...]" = ()


@dataclass(eq=False)
class ProbePoint:
    """Holds one probe, with all that is needed to attach it and to print its events."""

    # What the capture's header says about it.
    probe: Probe
    selectors: list[Selector]
    # Its index in the eBPF maps, or -1 until `Resolution` gives it one.
    slot: int = -1
    # The `attrs` of its begins or instants, and of its ends. They may hold `PayloadField`s.
    attrs: dict[str, object] = field(default_factory=dict)
    end_attrs: dict[str, object] = field(default_factory=dict)
    # Its names, without the suffix of a compiler's copy. A name has fired if any of its points has.
    base_names: set[str] = field(default_factory=set)
    # Keys in the calibration's results: for its own span, and for the hits of a usual call.
    cost_class: str | None = None
    hit_classes: tuple[str, ...] = ()
    # Whether its events carry their thread's totals of hits.
    writes_hits: bool = False
    file: Elf | None = None
    sites: list[UprobeSite] = field(default_factory=list)
    tracepoint_id: int | None = None
    is_large_tracepoint: bool = False
    # Whether it is a syscall whose descriptor is looked up, to name the file or peer.
    names_file: bool = False
    # How its values are read, if it has any, and why it lacks others that its selectors ask for.
    reading: Reading | None = None
    refusals: dict[Value, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.base_names = self.base_names or {self.probe.name}
        self.probe.selectors = selector_texts(self.selectors)

    @property
    def program_name(self) -> str:
        """Returns the name of the eBPF program that its uprobes run."""
        return "on_function" if self.probe.kind == "gpu_api" else f"on_{self.probe.kind}"

    @property
    def has_conditions(self) -> bool:
        """Says whether the kernel leaves out those of its events that fail `--where`."""
        return self.reading is not None and self.reading.has_conditions

    @property
    def wants(self) -> int:
        """Returns the XP_WANT_* flags that say which of its records the kernel writes."""
        flags = wants(self.selectors)
        if self.names_file:
            flags |= XP.WANT_FILE
        return flags


def selector_texts(selectors: list[Selector]) -> list[str]:
    """Returns the text of each selector, without repeats."""
    return list(dict.fromkeys(selector.text for selector in selectors))


def wants(selectors: list[Selector]) -> int:
    """Returns the XP_WANT_* flags for the records that any of these selectors needs."""
    if selectors and all(selector.is_context for selector in selectors):
        return int(XP.WANT_CONTEXT)
    flags = 0
    if any(selector.matches_phase("begin") for selector in selectors):
        flags |= XP.WANT_BEGIN
    if any(selector.matches_phase("end") for selector in selectors):
        flags |= XP.WANT_END
    return flags
