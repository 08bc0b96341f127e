"""Defines what the search for probe sites needs to know about an instruction set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from xprobe.target.binary.frames import FrameRule

# This matches a number that int(…, 0) accepts, and that is no wider than a register.
NUMBER = r"-?(?:0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,19})"


class Flow(Enum):
    """Says where control goes after an instruction."""

    NEXT = auto()
    # A system call counts as a call too, because control may leave and not come back.
    CALL = auto()
    BRANCH = auto()
    JUMP = auto()
    INDIRECT_JUMP = auto()
    RETURN = auto()
    TRAP = auto()


class Instruction(NamedTuple):
    address: int
    size: int
    mnemonic: str
    operands: str
    flow: Flow
    target: int | None = None
    probeable: bool = True

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(frozen=True)
class Operand:
    """Describes the value `displacement + base + index * scale`, or the memory at that address.

    `base` and `index` are registers, given as word offsets in the kernel's struct pt_regs.
    """

    displacement: int = 0
    base: int | None = None
    index: int | None = None
    scale: int = 1
    is_memory: bool = False


class Assignment(NamedTuple):
    """Describes what an instruction writes to a place, which is a whole register or a stack slot.

    The value is `address`, or a copy of the only source, or is made from `number` and the
    sources. With none of these it is unknown.
    """

    place: str
    sources: tuple[str, ...] = ()
    is_copy: bool = False
    number: int | None = None
    address: int | None = None


class Architecture(Protocol):
    """Answers questions about the instructions of one instruction set."""

    # This is the frame rule at a function's first instruction, and so at any tail call.
    entry_rule: FrameRule
    ifunc_relocation: int
    argument_registers: tuple[str, ...]
    # A call leaves these registers as they were.
    saved_registers: tuple[str, ...]

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        """Yields instructions in order, up to the first that cannot be decoded."""

    def is_emulated(self, instruction: Instruction) -> bool:
        """Says whether a uprobe emulates the instruction, which saves a single-step trap."""

    def can_skip(self, skipped: Instruction, site: Instruction) -> bool:
        """Says whether an entry probe at `site`, after `skipped`, still sees exactly the calls."""

    def keeps_frame(self, instruction: Instruction) -> bool:
        """Says whether the instruction leaves the stack pointer and return address as they are."""

    def releases_frame(self, instruction: Instruction) -> bool:
        """Says whether the instruction frees stack space, as an epilogue does."""

    def is_switch(self, jump: Instruction, before: Sequence[Instruction]) -> bool:
        """Says whether an indirect jump clearly goes through a compiler's table of cases."""

    def jump_operand(self, jump: Instruction) -> Operand | None:
        """Returns where an indirect jump goes, or None if it always leaves the function."""

    def defeats_uretprobe(self, instruction: Instruction, rule: FrameRule | None) -> bool:
        """Says whether the instruction switches stacks or reads the return address.

        A uretprobe replaces that address, and expects the return on the same stack.
        """

    def can_fault(self, instruction: Instruction) -> bool:
        """Says whether bad data could make the instruction raise SIGSEGV, SIGBUS or SIGFPE."""

    def reads_go_stack_guard(self, instruction: Instruction) -> bool:
        """Says whether the instruction is Go's check that the goroutine has enough stack."""

    def addresses_taken(self, instructions: Sequence[Instruction]) -> Iterator[int]:
        """Yields the constant addresses that the instructions load into registers."""

    def assignments(self, instruction: Instruction) -> list[Assignment]:
        """Returns what the instruction writes, in enough detail to track a call's arguments."""

    def callee(self, instruction: Instruction) -> int | None:
        """Returns the address that a call or jump goes to, or that of the GOT slot it uses."""

    def possible_calls(self, callee: int, code: bytes, address: int) -> Iterator[int]:
        """Yields an address within each instruction that calls `callee`, without decoding any.

        `code` lies at `address`, and is at most 64 KiB long. Some results may be false matches.
        """

    def stub_at(self, slot: int, code: bytes, address: int) -> int | None:
        """Searches a piece of a PLT for the start of the stub that jumps through a GOT slot."""

    def register_word(self, register: str) -> int | None:
        """Returns the word of the kernel's struct pt_regs that holds a register."""

    def usdt_operand(self, text: str, locate: Callable[[str], int | None]) -> Operand | None:
        """Parses the operand of a USDT argument. Returns None if its value cannot be read.

        `locate` gives a symbol's distance from the probe.
        """
