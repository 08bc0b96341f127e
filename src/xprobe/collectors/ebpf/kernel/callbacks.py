"""Links a compiled program with the functions that it asks the kernel to call back.

bcc compiles each function by itself, and knows nothing of callbacks. So `callback` in hold.c leaves
a placeholder constant where a function's address belongs, and this module replaces it.
"""

import struct
from collections.abc import Callable
from typing import NamedTuple

_INSTRUCTION = struct.Struct("<BBhi")
# bcc lets a function have only one parameter, so each gets a prologue that makes that its `data`.
# bpf_loop passes (turn, data), so: r1 = r2.
_FOR_LOOP = _INSTRUCTION.pack(0xBF, 0x21, 0, 0)
# bpf_find_vma passes (task, mapping, data), so: *(u64 *)r3 = r2; r1 = r3.
_FOR_FIND_VMA = _INSTRUCTION.pack(0x7B, 0x23, 0, 0) + _INSTRUCTION.pack(0xBF, 0x31, 0, 0)
# The prologue of each callback, in the order of `enum callback` in hold.c.
PROLOGUES = {
    "call_wait_turn": _FOR_LOOP,
    "call_check_library": _FOR_LOOP,
    "call_note_file": _FOR_FIND_VMA,
    "call_scan_path": _FOR_LOOP,
}
# The upper half of a placeholder. The lower half is the callback's number.
_PLACEHOLDER = 0x78706362
# An instruction that loads 64 bits takes two slots, each of which has half of the constant.
_WIDE_LOAD = struct.Struct("<BBhi4xI")
_WIDE_LOAD_OPCODE, _SLOT_BYTES = 0x18, 8
_SOURCE_IS_FUNCTION = 4 << 4


class Linked(NamedTuple):
    """Holds a program's instructions, with those of its callbacks appended."""

    instructions: bytes
    # The index of each callback's first instruction.
    callback_starts: list[int]


def link(name: str, compiled: Callable[[str], bytes]) -> Linked:
    """Appends the callbacks that a program uses, and points its placeholders at them.

    `compiled` returns the instructions of the function that it is given the name of.
    """
    code = bytearray(compiled(name))
    starts: dict[int, int] = {}
    slot = 0
    while slot * _SLOT_BYTES + _WIDE_LOAD.size <= len(code):
        opcode, registers, _, number, mark = _WIDE_LOAD.unpack_from(code, slot * _SLOT_BYTES)
        if opcode == _WIDE_LOAD_OPCODE and mark == _PLACEHOLDER:
            if number not in starts:
                starts[number] = len(code) // _SLOT_BYTES
                callback, prologue = list(PROLOGUES.items())[number]
                code += prologue + compiled(callback)
            fields = opcode, registers | _SOURCE_IS_FUNCTION, 0, starts[number] - slot - 1, 0
            _WIDE_LOAD.pack_into(code, slot * _SLOT_BYTES, *fields)
        slot += 1
    return Linked(bytes(code), list(starts.values()))


# The verifier takes callbacks only with BTF that calls each a static function. This has three
# types: int, a prototype `int (void)`, and a static function `f` that stands for all of them.
_TEXTS = b"\0int\0f\0"
_TYPES = struct.pack("10I", 1, 1 << 24, 4, 32, 0, 13 << 24, 1, 5, 12 << 24, 2)
_HEADER = struct.pack("HBB5I", 0xEB9F, 1, 0, 24, 0, len(_TYPES), len(_TYPES), len(_TEXTS))
BTF, FUNCTION_TYPE = _HEADER + _TYPES + _TEXTS, 3
