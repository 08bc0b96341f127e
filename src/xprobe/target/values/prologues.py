"""Finds the argument registers that a function uses as it starts.

Without optimisation, a function first saves each parameter. So a register that it does not read
holds none of the parameters that its DWARF lists.
"""

import re
from itertools import islice

from xprobe.target.code.arch.base import Flow
from xprobe.target.code.disassembly import Disassembly

_LONGEST_PROLOGUE = 200


def registers_read_first(code: Disassembly, address: int) -> set[str]:
    """Returns the argument registers that are read before any call, jump or write to them."""
    arch, part = code.arch, code.part_at(address)
    untouched = {arch.register_word(name): name for name in arch.argument_registers}
    read = set()
    for instruction in islice(part.straight_from(address), _LONGEST_PROLOGUE) if part else ():
        if instruction.flow is not Flow.NEXT:
            break
        assignments = arch.assignments(instruction)
        only_written = {each.place for each in assignments if each.place not in each.sources}
        for operand in re.findall(r"\w+", instruction.operands):
            name = untouched.pop(arch.register_word(operand), None)
            if name and name not in only_written:
                read.add(name)
    return read
