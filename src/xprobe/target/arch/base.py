"""The questions that finding probe sites asks of an instruction set."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

from xprobe.target.frames import FrameRule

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


class Architecture(Protocol):
    # The frame rule at a function's first instruction, and so at any tail call.
    entry_rule: FrameRule
    ifunc_relocation: int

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

    def usdt_operand(self, text: str, locate: Callable[[str], int | None]) -> Operand | None:
        """`locate` gives a symbol's distance from the probe. None if there is no value to read."""
