"""Decodes arm64 instructions and USDT operands."""

import re
from collections.abc import Callable, Iterator, Sequence

import capstone

from xprobe.target.binary.frames import FrameRule
from xprobe.target.byte_search import find_all
from xprobe.target.code.arch.base import (
    NUMBER,
    Architecture,
    Assignment,
    Flow,
    Instruction,
    Operand,
)

_SP = 31
_FLOWS = {
    **dict.fromkeys(("bl", "blr", "blraa", "blraaz", "blrab", "blrabz", "svc"), Flow.CALL),
    **dict.fromkeys(("br", "braa", "braaz", "brab", "brabz"), Flow.INDIRECT_JUMP),
    **dict.fromkeys(("ret", "retaa", "retab"), Flow.RETURN),
    **dict.fromkeys(("cbz", "cbnz", "tbz", "tbnz"), Flow.BRANCH),
    **dict.fromkeys(("brk", "hlt", "udf"), Flow.TRAP),
    "b": Flow.JUMP,
}
# The kernel will not step exceptions, exclusive accesses, barriers or authenticating branches.
_UNPROBEABLE = re.compile(
    r"svc|brk|hlt|udf|msr|wf[ei]|sevl?|yield|ld[a]?x.*|st[l]?x.*|(br|blr|ret)a[ab]z?|cpy.*|set[gpme].*"
)
_ARITHMETIC = {"and", "add", "sub", "orr", "bic", "lsl", "lsr", "asr", "csel"}
_WRITES_NO_OPERAND = {"cmp", "cmn", "tst", "ccmp"}
_BTI_C = bytes.fromhex("5f2403d5")


def _word(register: str) -> int | None:
    """Returns the word of struct pt_regs that holds a register."""
    if register == "sp":
        return _SP
    numbered = re.fullmatch(r"[xw]([0-9]|[12][0-9]|30)", register)
    return int(numbered[1]) if numbered else None


def _place(register: str) -> str | None:
    word = _word(register)
    return None if word is None else f"x{word}"


def _stack_slot(operands: str, skipped: int) -> str | None:
    """Returns the stack slot that a load or store names, or the one `skipped` bytes after it."""
    slot = re.search(rf"\[(sp|x29)(?:, #({NUMBER}))?\]$", operands)
    return f"[{slot[1]} + {int(slot[2] or '0', 0) + skipped}]" if slot else None


def _last_number(operands: str) -> int:
    return int(operands.rpartition("#")[2], 0)


class Arm64(Architecture):
    entry_rule: FrameRule = (_SP, 0)
    ifunc_relocation = 1032
    argument_registers = tuple(f"x{number}" for number in range(8))
    saved_registers = tuple(f"x{number}" for number in range(19, 30))

    def __init__(self) -> None:
        self._capstone = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
        # Every instruction is four bytes, so one that capstone does not know can be stepped over.
        self._capstone.skipdata = True

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        for at, size, mnemonic, operands in self._capstone.disasm_lite(code, address):
            conditional = mnemonic.startswith(("b.", "bc."))
            flow = Flow.BRANCH if conditional else _FLOWS.get(mnemonic, Flow.NEXT)
            target = _last_number(operands) if flow in (Flow.BRANCH, Flow.JUMP) else None
            # Linux emulated loads of literals wrongly, and now refuses them.
            is_literal = mnemonic in ("ldr", "ldrsw", "prfm") and "[" not in operands
            probeable = not (mnemonic == ".byte" or is_literal or _UNPROBEABLE.fullmatch(mnemonic))
            yield Instruction(at, size, mnemonic, operands, flow, target, probeable)

    def is_emulated(self, instruction: Instruction) -> bool:
        branches = instruction.flow in (Flow.BRANCH, Flow.JUMP, Flow.RETURN, Flow.INDIRECT_JUMP)
        return instruction.probeable and (branches or instruction.mnemonic in ("adr", "adrp"))

    def can_skip(self, skipped: Instruction, site: Instruction) -> bool:
        return skipped.mnemonic in ("bti", "nop", "cmp", "cmn", "tst")

    def keeps_frame(self, instruction: Instruction) -> bool:
        return not re.search(r"\b(sp|x30)\b", instruction.operands)

    def releases_frame(self, instruction: Instruction) -> bool:
        adds = instruction.mnemonic == "add" and instruction.operands.startswith("sp,")
        return adds or "[sp], " in instruction.operands

    def is_switch(self, jump: Instruction, before: Sequence[Instruction]) -> bool:
        return any(earlier.mnemonic == "adr" for earlier in before) and any(
            earlier.mnemonic == "add" and earlier.operands.startswith(f"{jump.operands},")
            for earlier in before
        )

    def jump_operand(self, jump: Instruction) -> Operand | None:
        word = _word(jump.operands)
        return None if word is None else Operand(base=word)

    def defeats_uretprobe(self, instruction: Instruction, rule: FrameRule | None) -> bool:
        mnemonic, operands = instruction.mnemonic, instruction.operands
        if operands.startswith("sp,"):
            return not re.match(r"sp, (sp|x29)\b", operands)
        if instruction.flow is Flow.RETURN:
            return operands not in ("", "x30")
        return mnemonic == "xpaclri" or ("x30" in operands and "[sp" not in operands)

    def can_fault(self, instruction: Instruction) -> bool:
        return "[x" in instruction.operands

    def reads_go_stack_guard(self, instruction: Instruction) -> bool:
        return instruction.mnemonic == "ldr" and instruction.operands.endswith("[x28, #0x10]")

    def addresses_taken(self, instructions: Sequence[Instruction]) -> Iterator[int]:
        pages: dict[str, int] = {}
        for instruction in instructions:
            registers = instruction.operands.split(", ")
            if instruction.mnemonic == "adr":
                yield _last_number(instruction.operands)
            elif instruction.mnemonic == "adrp":
                pages[registers[0]] = _last_number(instruction.operands)
            elif (
                instruction.mnemonic == "add" and registers[1] in pages and registers[-1][0] == "#"
            ):
                yield pages[registers[1]] + _last_number(instruction.operands)

    def assignments(self, instruction: Instruction) -> list[Assignment]:
        mnemonic, operands = instruction.mnemonic, instruction.operands
        places = [_place(operand) for operand in operands.partition(", [")[0].split(", ")]
        if mnemonic.startswith(("ld", "st")):
            return self._transfers(mnemonic.startswith("ld"), places, operands)
        place, sources = places[0], tuple(filter(None, places[1:]))
        if place is None or mnemonic in _WRITES_NO_OPERAND:
            return []
        if mnemonic in ("adr", "adrp"):
            return [Assignment(place, address=_last_number(operands))]
        if mnemonic == "mov" and sources:
            return [Assignment(place, sources, is_copy=True)]
        if mnemonic in ("mov", "movz") and re.fullmatch(rf"\w+, #{NUMBER}", operands):
            return [Assignment(place, number=_last_number(operands))]
        if mnemonic == "movk" and "lsl" in operands:
            return []  # The low bits, which hold the flags that matter, stay as they were.
        return [Assignment(place, sources if mnemonic in _ARITHMETIC else ())]

    @staticmethod
    def _transfers(is_load: bool, registers: list[str | None], operands: str) -> list[Assignment]:
        """Returns the copies that a load or a store of one or two registers makes."""
        assignments = []
        for index, register in enumerate(registers):
            slot = _stack_slot(operands, index * (4 if operands.startswith("w") else 8))
            place, source = (register, slot) if is_load else (slot, register)
            if place and source:
                assignments.append(Assignment(place, (source,), is_copy=True))
            elif place:
                assignments.append(Assignment(place))
        return assignments

    def callee(self, instruction: Instruction) -> int | None:
        return _last_number(instruction.operands) if instruction.mnemonic in ("bl", "b") else None

    def possible_calls(self, callee: int, code: bytes, address: int) -> Iterator[int]:
        def encoded(opcode: int, at: int) -> bytes:
            return (opcode << 26 | (callee - address - at) >> 2 & 0x3FFFFFF).to_bytes(4, "little")

        # The upper half of a `b` or `bl` to one callee hardly changes in 64 KiB.
        for opcode in (0b000101, 0b100101):
            for upper_half in {encoded(opcode, at)[2:] for at in (0, len(code))}:
                for at in find_all(code, upper_half):
                    if code[at - 2 : at + 2] == encoded(opcode, at - 2):
                        yield address + at

    def stub_at(self, slot: int, code: bytes, address: int) -> int | None:
        # A stub begins `adrp x16, PAGE; ldr x17, [x16, #REST]`, perhaps after a `bti c`.
        load = 0xF9400211 | (slot & 0xFFF) >> 3 << 10
        for at in find_all(code, load.to_bytes(4, "little")):
            start = address + at - 4
            if any(
                previous.mnemonic == "adrp" and _last_number(previous.operands) == slot & ~0xFFF
                for previous in self.decode(code[at - 4 : at], start)
            ):
                return start - 4 if code[at - 8 : at - 4] == _BTI_C else start
        return None

    def register_word(self, register: str) -> int | None:
        return _word(register)

    def usdt_operand(self, text: str, locate: Callable[[str], int | None]) -> Operand | None:
        if re.fullmatch(rf"#?{NUMBER}", text):
            return Operand(int(text.lstrip("#"), 0))
        if text in ("xzr", "wzr"):
            return Operand()
        if (word := _word(text)) is not None:
            return Operand(base=word)
        memory = re.fullmatch(
            rf"\[(\w+)(?:, *(?:#?({NUMBER})|(x\d+)(?:, *lsl *#?([0-3]))?))?\]", text
        )
        if not memory or (base := _word(memory[1])) is None:
            return None
        index = _word(memory[3]) if memory[3] else None
        scale = 1 << int(memory[4] or 0)
        return Operand(int(memory[2] or "0", 0), base, index, scale, is_memory=True)
