"""Says which registers and stack slots hold a call's arguments at the function's entry."""

from dataclasses import dataclass, replace

from xprobe.target.binary.names import FunctionName
from xprobe.target.code.binary import Binary
from xprobe.target.values.recipe import Register, Word
from xprobe.target.values.words import loaded

# From Go 1.18 on, this bit is set in the flags of the section .go.buildinfo.
_GO_FLAGS_OFFSET, _GO_INLINE_STRINGS = 15, 2


@dataclass(frozen=True)
class Convention:
    """Describes where integers and pointers are passed."""

    registers: tuple[str, ...]
    stack_pointer: str
    # The first stack argument lies this many bytes above the stack pointer.
    stack_start: int

    def stack_address(self, offset: int) -> Word:
        """Returns the address that lies `offset` bytes into the stack arguments."""
        return Word(Register(self.stack_pointer), addend=self.stack_start + offset)

    def argument(self, number: int) -> Word:
        """Returns the word `argN`: a register, or past the registers a slot of the stack."""
        if number < len(self.registers):
            return Word(Register(self.registers[number]))
        return loaded(self.stack_address(8 * (number - len(self.registers))))


C_CONVENTIONS = {
    "x86_64": Convention(("rdi", "rsi", "rdx", "rcx", "r8", "r9"), "rsp", 8),
    "aarch64": Convention(tuple(f"x{number}" for number in range(8)), "sp", 0),
}
_GO_CONVENTIONS = {
    "x86_64": Convention(("rax", "rbx", "rcx", "rdi", "rsi", "r8", "r9", "r10", "r11"), "rsp", 8),
    "aarch64": Convention(tuple(f"x{number}" for number in range(16)), "sp", 8),
}


def convention_of(binary: Binary, name: FunctionName | None) -> Convention:
    """Returns the convention of a function. `name` is None if it has no symbol."""
    machine = binary.elf.machine
    # A Go function's name starts with its package. One without a dot is C code, linked in by cgo.
    if not binary.elf.is_go or (name and "." not in name.stem):
        return C_CONVENTIONS[machine]
    if (name and name.stem.endswith(".abi0")) or not _go_uses_registers(binary):
        return replace(_GO_CONVENTIONS[machine], registers=())
    return _GO_CONVENTIONS[machine]


def _go_uses_registers(binary: Binary) -> bool:
    """Says whether a Go program passes arguments in registers, as all do from Go 1.18 on."""
    info = binary.elf.section(".go.buildinfo")
    flags = binary.elf.read(info.offset + _GO_FLAGS_OFFSET, 1) if info else b""
    if flags and flags[0] & _GO_INLINE_STRINGS:
        return True
    # Only a program that uses registers marks the functions that still use the stack.
    return bool(binary.symbols.functions([b"runtime.", b".abi0"]))
