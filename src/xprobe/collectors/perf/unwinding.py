"""From a sample's addresses to its user frames, and to how far those can be trusted."""

import struct
from collections.abc import Sequence

from xprobe.collectors.perf.address_space import AddressSpace
from xprobe.collectors.perf.call_frames import X86_BP, X86_SP, Step
from xprobe.collectors.perf.native_names import Place
from xprobe.collectors.perf.records import StackCopy
from xprobe.collectors.sampling.samples import Stack
from xprobe.events import Frame

_BY_FRAME_POINTER = Step(X86_BP, 16, saved_at=-16)
# CPython's trampoline pushes one word. From 3.14 on, that is a frame pointer.
_OUT_OF_TRAMPOLINE = Step(X86_SP, 16)


def follow_chain(space: AddressSpace, addresses: Sequence[int]) -> Stack:
    """The kernel followed frame pointers, whether or not the code keeps any.

    Code that keeps none either leaves the register alone, which skips its caller, or uses it for
    data, which leads to addresses that hold no code.
    """
    places: list[Place] = []
    for address in addresses:
        # A return address may already lie in the next function.
        if (place := space.place(address - bool(places))) is None:
            break
        places.append(place)
        if place.is_root:
            break
    has_gaps = any(each.step and not each.step.keeps_frame_pointer for each in places[:-1])
    return _stack(places)._replace(has_gaps=has_gaps)


def unwind_copy(space: AddressSpace, copy: StackCopy) -> Stack:
    """Needs no frame pointers."""

    def word(address: int) -> int:
        at = address - copy.sp
        return struct.unpack_from("Q", copy.memory, at)[0] if 0 <= at <= len(copy.memory) - 8 else 0

    places: list[Place] = []
    bp, sp, ip = copy.bp, copy.sp, copy.ip
    while ip and (place := space.place(ip - bool(places))):
        places.append(place)
        is_bare_trampoline = place.frame.kind == "python" and bp != sp
        step = place.step or (_OUT_OF_TRAMPOLINE if is_bare_trampoline else _BY_FRAME_POINTER)
        if place.is_root or step.register not in (X86_BP, X86_SP) or step.offset is None:
            break
        callers_sp = (bp if step.register == X86_BP else sp) + step.offset
        if callers_sp <= sp:
            break
        # In an epilogue the rule outlasts the pop, and points below what was copied.
        if step.saved_at is not None and callers_sp + step.saved_at >= sp:
            bp = word(callers_sp + step.saved_at)
        sp, ip = callers_sp, word(callers_sp - 8)
    return _stack(places)


def _stack(places: list[Place]) -> Stack:
    frames = tuple(each.frame for each in places) or (Frame(),)
    return Stack(frames, cut_off=not (places and places[-1].is_root))
