"""The questions that finding probe sites asks of an instruction set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from xprobe.target.binary.frames import FrameRule

# One that int(…, 0) takes, and no wider than a register.
NUMBER = r"-?(?:0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,19})"


class Flow(Enum):
    NEXT = auto()
    CALL = auto()  # or a syscall: control may leave and not come back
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
    """displacement + base + index * scale, or the memory there. Registers are pt_regs words."""

    displacement: int = 0
    base: int | None = None
    index: int | None = None
    scale: int = 1
    is_memory: bool = False


class Assignment(NamedTuple):
    """What an instruction puts in a place: a register by its full name, or a slot of the stack.

    The value is `address`, or a copy of the only source, or is made from `number` and the
    sources. With none of these it is unknown.
    """

    place: str
    sources: tuple[str, ...] = ()
    is_copy: bool = False
    number: int | None = None
    address: int | None = None


class Architecture(Protocol):
    # The frame rule at a function's first instruction, and so at any tail call.
    entry_rule: FrameRule
    ifunc_relocation: int
    argument_registers: tuple[str, ...]
    # Those that a call leaves as they were.
    saved_registers: tuple[str, ...]

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        """Instructions in order, up to the first that cannot be decoded."""

    def is_emulated(self, instruction: Instruction) -> bool:
        """Whether the kernel emulates it. The rest are single-stepped, at a second trap."""

    def can_skip(self, skipped: Instruction, site: Instruction) -> bool:
        """Whether an entry probe at `site` still sees exactly the calls of the function."""

    def keeps_frame(self, instruction: Instruction) -> bool:
        """Whether the stack pointer and return address are the same after it."""

    def releases_frame(self, instruction: Instruction) -> bool: ...

    def is_switch(self, jump: Instruction, before: Sequence[Instruction]) -> bool:
        """Whether an indirect jump is plainly through a compiler's table of cases."""

    def jump_operand(self, jump: Instruction) -> Operand | None:
        """Where an indirect jump goes; None if it always leaves the function."""

    def defeats_uretprobe(self, instruction: Instruction, rule: FrameRule | None) -> bool:
        """Whether it reads the return address, which a uretprobe replaces, or switches stacks."""

    def can_fault(self, instruction: Instruction) -> bool:
        """Whether bad data could make it raise SIGSEGV, SIGBUS or SIGFPE."""

    def reads_go_stack_guard(self, instruction: Instruction) -> bool: ...

    def addresses_taken(self, instructions: Sequence[Instruction]) -> Iterator[int]: ...

    def assignments(self, instruction: Instruction) -> list[Assignment]:
        """What it writes, as far as is needed to follow constants and addresses to a call."""

    def callee(self, instruction: Instruction) -> int | None:
        """The address that it calls or jumps to, or that of the GOT slot through which it does."""

    def possible_calls(self, callee: int, code: bytes, address: int) -> Iterator[int]:
        """Addresses within the instructions that call `callee`, found without decoding any.

        `code` lies at `address`, and is at most 64 KiB long. Some finds may be other bytes.
        """

    def stub_at(self, slot: int, code: bytes, address: int) -> int | None:
        """The start of the stub that jumps through the GOT's `slot`, in a piece of a PLT."""

    def usdt_operand(self, text: str, locate: Callable[[str], int | None]) -> Operand | None:
        """`locate` gives a symbol's distance from the probe. None if there is no value to read."""
