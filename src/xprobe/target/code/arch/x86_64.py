"""Decodes x86-64 instructions, in capstone's Intel syntax, and USDT operands, in AT&T's."""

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

_PT_REGS = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs flags rsp"
_WORDS = {name: word for word, name in enumerate(_PT_REGS.split())}
_DWARF_NAMES = {6: "rbp", 7: "rsp"}
_FLOWS = {
    **dict.fromkeys(("call", "lcall", "syscall", "sysenter", "int"), Flow.CALL),
    **dict.fromkeys(("hlt", "ud0", "ud1", "ud2", "int3", "ljmp", "retf", "iretq"), Flow.TRAP),
    "ret": Flow.RETURN,
}
_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3")
# The kernel refuses lock and most segment prefixes.
_REFUSED_PREFIXES = frozenset(b"\x26\x2e\x36\x3e\xf0")
# These are the lengths of the VEX and EVEX prefixes. Such an instruction is never probed: some
# kernels take its opcode for a jump or a nop, and so never execute it.
_VECTOR_LENGTHS = {0xC5: 2, 0xC4: 3, 0x62: 4}
_UNPROBEABLE = {"int", "int1", "in", "out", "hlt", "int3", "ud0", "ud1", "ud2", "cli", "sti"}
_REGISTER_MOVES = {"mov", "movabs", "movzx", "movsx", "movsxd", "xor", "lea"}
_COPIES = {"mov", "movabs", "movsxd"}
_WRITES_NO_OPERAND = {"cmp", "test", "push", "nop", "bt"}


def _word(register: str) -> int | None:
    """Returns the word of struct pt_regs that holds a register, or whose low part it is."""
    if numbered := re.fullmatch(r"(r[0-9]+)[dwb]?", register):
        return _WORDS.get(numbered[1])
    if lettered := re.fullmatch(r"[re]?([a-d])[xl]|[re]?(si|di|bp|sp|ip)l?", register):
        return _WORDS[f"r{lettered[1]}x" if lettered[1] else f"r{lettered[2]}"]
    return None


def _place(operand: str) -> str | None:
    """Returns the whole register, or the stack slot, that an operand names."""
    if slot := re.search(rf"\[r[bs]p( [+-] {NUMBER})?\]", operand):
        return slot[0]
    word = _word(operand)
    return None if word is None else _PT_REGS.split()[word]


def _relative_address(instruction: Instruction) -> int | None:
    """Returns the address that a `[rip + N]` operand refers to."""
    relative = re.search(rf"\[rip ([+-]) ({NUMBER})\]", instruction.operands)
    return instruction.end + int(relative[1] + relative[2], 0) if relative else None


def _memory_operand(register: str, distance: int) -> str:
    """Spells `[register + distance]` as capstone does."""
    if distance > 9:
        return f"[{register} + {distance:#x}]"
    return f"[{register} + {distance}]" if distance else f"[{register}]"


def _vector_length(code: bytes) -> int | None:
    """Returns the length of the VEX or EVEX instruction that `code` starts with, if it does.

    Capstone does not know them all. None of them branches, so the length is all that matters.
    """
    if code[0] not in _VECTOR_LENGTHS:
        return None
    prefix_length = _VECTOR_LENGTHS[code[0]]
    padded = code.ljust(8, b"\0")
    opcode, modrm, sib = padded[prefix_length : prefix_length + 3]
    length = prefix_length + 2
    mode, base = modrm >> 6, modrm & 7
    if mode != 3 and base == 4:  # A SIB byte follows.
        base = sib & 7
        length += 1
    if mode == 2 or (mode == 0 and base == 5):  # The displacement has 32 bits.
        length += 4
    elif mode == 1:
        length += 1
    opcode_map = 1 if code[0] == 0xC5 else padded[1] & 7
    if opcode_map == 3 or (opcode_map == 1 and opcode in b"\x70\x71\x72\x73\xc2\xc4\xc5\xc6"):
        length += 1  # An immediate byte follows.
    return length if length <= len(code) else None


class X86_64(Architecture):
    entry_rule: FrameRule = (7, 8)
    ifunc_relocation = 37
    argument_registers: tuple[str, ...] = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
    saved_registers: tuple[str, ...] = ("rbx", "rbp", "r12", "r13", "r14", "r15")

    def __init__(self) -> None:
        self._capstone = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)

    def decode(self, code: bytes, address: int) -> Iterator[Instruction]:
        at = 0
        while at < len(code):
            for _, size, mnemonic, operands in self._capstone.disasm_lite(code[at:], address + at):
                yield self._instruction(address + at, code[at : at + size], mnemonic, operands)
                at += size
            length = _vector_length(code[at : at + 15]) if at < len(code) else None
            if length is None:
                return
            yield Instruction(address + at, length, "vector", "[]", Flow.NEXT, probeable=False)
            at += length

    @staticmethod
    def _instruction(address: int, raw: bytes, mnemonic: str, operands: str) -> Instruction:
        word = mnemonic.rpartition(" ")[2]
        flow, target = _FLOWS.get(word, Flow.NEXT), None
        if word.startswith(("j", "loop", "xbegin")):
            if re.fullmatch(NUMBER, operands):
                flow = Flow.JUMP if word == "jmp" else Flow.BRANCH
                target = int(operands, 0)
            else:
                flow = Flow.INDIRECT_JUMP
        prefixes = 0
        while prefixes < len(raw) - 1 and raw[prefixes] in _PREFIXES:
            prefixes += 1
        probeable = (
            _REFUSED_PREFIXES.isdisjoint(raw[:prefixes])
            and raw[prefixes] not in _VECTOR_LENGTHS
            and word not in _UNPROBEABLE
        )
        return Instruction(address, len(raw), word, operands, flow, target, probeable)

    def is_emulated(self, instruction: Instruction) -> bool:
        # The kernel emulates `call` too, but omits its push to a shadow stack, so it is not listed.
        if instruction.mnemonic == "push":
            return instruction.operands in _WORDS
        if instruction.mnemonic == "nop":
            return instruction.size == 1
        return instruction.flow in (Flow.JUMP, Flow.BRANCH) and instruction.mnemonic != "jrcxz"

    def can_skip(self, skipped: Instruction, site: Instruction) -> bool:
        if skipped.mnemonic in ("endbr64", "nop"):
            return True
        if ("[" in skipped.operands and skipped.mnemonic != "lea") or not self.keeps_frame(skipped):
            return False
        # Hand-written functions share bodies: mempcpy jumps to just after memmove's first `mov`.
        moves_to_prologue = skipped.mnemonic in _REGISTER_MOVES and site.mnemonic == "push"
        return moves_to_prologue or skipped.mnemonic in ("test", "cmp")

    def keeps_frame(self, instruction: Instruction) -> bool:
        moves = instruction.mnemonic.startswith(("push", "pop", "leave", "enter"))
        return not moves and not instruction.operands.startswith(("rsp", "esp"))

    def releases_frame(self, instruction: Instruction) -> bool:
        adds = instruction.mnemonic == "add" and instruction.operands.startswith("rsp")
        return adds or instruction.mnemonic in ("pop", "leave")

    def is_switch(self, jump: Instruction, before: Sequence[Instruction]) -> bool:
        if not jump.probeable:  # It has `notrack`, which compilers put only on table jumps.
            return True
        adds = any(
            earlier.mnemonic == "add" and earlier.operands.startswith(f"{jump.operands}, r")
            for earlier in before
        )
        return adds and any(earlier.mnemonic in ("movsxd", "cdqe") for earlier in before)

    def jump_operand(self, jump: Instruction) -> Operand | None:
        if jump.operands in _WORDS:
            return Operand(base=_WORDS[jump.operands])
        memory = re.fullmatch(r"qword ptr \[(.*)\]", jump.operands)
        if not memory or "rip" in memory[1]:
            return None
        has_base = False
        displacement, base, index, scale = 0, None, None, 1
        for term in memory[1].replace("- ", "+ -").split(" + "):
            name, _, factor = term.partition("*")
            if re.fullmatch(NUMBER, term):
                displacement = int(term, 0)
            elif factor or has_base:
                index, scale = _word(name), int(factor or 1)
            else:
                base, has_base = _word(name), True
        return Operand(displacement, base, index, scale, is_memory=True)

    def defeats_uretprobe(self, instruction: Instruction, rule: FrameRule | None) -> bool:
        mnemonic, operands = instruction.mnemonic, instruction.operands
        if operands.startswith("rsp, ") or (mnemonic in ("xchg", "pop") and "rsp" in operands):
            adjusts = mnemonic in ("add", "sub", "and", "cmp", "test")
            return not adjusts and not re.fullmatch(r"rsp, (rbp|\[r[bs]p[^\]]*\])", operands)
        register, offset = rule or self.entry_rule
        if mnemonic == "pop":
            return rule == self.entry_rule
        if register not in _DWARF_NAMES or offset is None:
            return True
        # The return address lies just below the canonical frame address.
        if _memory_operand(_DWARF_NAMES[register], offset - 8) in operands:
            return True
        return rule is None and "[rbp + 8]" in operands

    def can_fault(self, instruction: Instruction) -> bool:
        through_pointer = re.search(r"\[(?!r[si]p)", instruction.operands)
        accesses = bool(through_pointer) and instruction.mnemonic not in ("lea", "nop")
        return accesses or instruction.mnemonic in ("div", "idiv")

    def reads_go_stack_guard(self, instruction: Instruction) -> bool:
        return instruction.mnemonic == "cmp" and instruction.operands.endswith(" + 0x10]")

    def addresses_taken(self, instructions: Sequence[Instruction]) -> Iterator[int]:
        for instruction in instructions:
            if (
                instruction.mnemonic == "lea"
                and (address := _relative_address(instruction)) is not None
            ):
                yield address
            elif instruction.mnemonic == "mov" and (
                found := re.search(", (0x[4-9a-f]\\w{5,})$", instruction.operands)
            ):
                yield int(found[1], 0)

    def assignments(self, instruction: Instruction) -> list[Assignment]:
        mnemonic = instruction.mnemonic
        first, _, second = instruction.operands.partition(", ")
        place = _place(first)
        if place is None or mnemonic in _WRITES_NO_OPERAND:
            return []
        if mnemonic in _COPIES and re.fullmatch(NUMBER, second):
            return [Assignment(place, number=int(second, 0))]
        if mnemonic in _COPIES and (source := _place(second)):
            return [Assignment(place, (source,), is_copy=True)]
        if mnemonic == "xor" and first == second:
            return [Assignment(place, number=0)]
        if mnemonic == "lea":
            terms = filter(None, map(_place, re.findall(r"\w+", second)))
            return [Assignment(place, tuple(terms), address=_relative_address(instruction))]
        if mnemonic.startswith(("and", "add", "sub", "or", "sh", "sar", "cmov")):
            number = int(second, 0) if re.fullmatch(NUMBER, second) else None
            return [Assignment(place, tuple(filter(None, (place, _place(second)))), number=number)]
        return [Assignment(place)]

    def callee(self, instruction: Instruction) -> int | None:
        if instruction.mnemonic not in ("call", "jmp"):
            return None
        if re.fullmatch(NUMBER, instruction.operands):
            return int(instruction.operands, 0)
        return _relative_address(instruction)

    def possible_calls(self, callee: int, code: bytes, address: int) -> Iterator[int]:
        # A call ends with its distance to the callee. The upper half of that changes once in
        # 64 KiB, so two bytes can be searched for before that place, and two others after it.
        distance_at_start = callee - address - 4
        change = (distance_at_start & 0xFFFF) + 1
        for start, stop in ((0, change), (change, len(code))):
            upper_half = ((distance_at_start - start) >> 16 & 0xFFFF).to_bytes(2, "little")
            for found in find_all(code[start + 2 : stop + 3], upper_half):
                at = start + found
                distance = (distance_at_start - at) & 0xFFFFFFFF
                if code[at : at + 4] == distance.to_bytes(4, "little"):
                    yield address + at

    def stub_at(self, slot: int, code: bytes, address: int) -> int | None:
        for found in self.possible_calls(slot, code, address):
            # The jump may have a bnd prefix, and follow an endbr64.
            before = code[: found - address]
            if start := re.search(rb"(\xf3\x0f\x1e\xfa)?\xf2?\xff\x25\Z", before[-7:]):
                return address + len(before) - len(start[0])
        return None

    def register_word(self, register: str) -> int | None:
        return _word(register)

    def usdt_operand(self, text: str, locate: Callable[[str], int | None]) -> Operand | None:
        if re.fullmatch(rf"\${NUMBER}", text):
            return Operand(int(text[1:], 0))
        if text.startswith("%"):
            word = _word(text[1:])
            return None if word is None else Operand(base=word)
        memory = re.fullmatch(r"([^(%]*)(?:\((?:%(\w+))?(?:,%(\w+)(?:,([1248]))?)?\))?", text)
        if not memory:
            return None
        base, index = (_word(name) if name else None for name in memory.group(2, 3))
        if (memory[2] and base is None) or (memory[3] and index is None):
            return None
        displacement = 0
        for term in re.findall(r"-?[^+-]+", memory[1]):
            if re.fullmatch(NUMBER, term):
                displacement += int(term, 0)
            elif memory[2] in (None, "rip") and (distance := locate(term)) is not None:
                displacement, base = displacement + distance, _WORDS["rip"]
            else:
                return None
        return Operand(displacement, base, index, int(memory[4] or 1), is_memory=True)
