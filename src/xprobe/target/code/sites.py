"""Finds the instructions where a function is entered and left. docs/probes.md gives reasons."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

from xprobe.target.binary.elf import Elf
from xprobe.target.code.arch import architecture
from xprobe.target.code.arch.base import Flow, Instruction, Operand
from xprobe.target.code.disassembly import Disassembly, Part

_MOST_PARTS = 64
_LONGEST_PROLOGUE = 8


@dataclass(frozen=True)
class Exit:
    """Describes an instruction by which a call of the function can end."""

    address: int
    # The exit is in a function that this one tail-calls, so other callers pass here too.
    borrowed: bool = False
    # The exit is a jump to somewhere unknown, so the work goes on after the span ends.
    is_tail_call: bool = False
    # An indirect jump may be a switch. The probe then computes `destination`, and ignores the jump
    # if that is `within` the function's own code.
    destination: Operand | None = None
    within: tuple[range, ...] = ()


@dataclass
class FunctionSites:
    """Lists where to probe one function, and what limits those probes."""

    entry: int
    entry_is_emulated: bool
    exits: list[Exit] = field(default_factory=list)
    # These are the start addresses of the functions that this one tail-calls.
    tail_callees: set[int] = field(default_factory=set)
    # If an exception could leave the function, its tail calls are probed at both ends: `handovers`
    # are the jumps, and `arrivals` are the starts of the callees.
    handovers: set[int] = field(default_factory=set)
    arrivals: set[int] = field(default_factory=set)
    # The function goes through a pointer or divides, so a signal handler could run within it.
    can_fault: bool = False
    # The function makes no calls and jumps back to its entry site, which so fires repeatedly.
    loops: bool = False
    # This says why a uretprobe could crash the target or give wrong spans, if it could.
    uretprobe_hazard: str | None = None
    # Some code could not be followed, so some calls may have no end.
    incomplete: bool = False


def find_sites(
    code: Disassembly,
    body: Part,
    start: int,
    cold: Sequence[Part] = (),
    reads_arguments: bool = False,
) -> FunctionSites | None:
    """Returns a function's sites, or None if no instruction near `start` can take a probe.

    With `reads_arguments`, the entry site comes before any argument's register is overwritten.
    """
    walk = _Walk(code, body, start, cold)
    entry = _entry_site(code, body, start, walk.jump_targets, reads_arguments)
    if entry is None:
        return None
    hazard = walk.hazard
    returns_to_entry = any(start <= target <= entry.address for target in walk.jump_targets)
    if code.elf.is_go:
        hazard = "it is in a Go program, whose stacks move"
    elif returns_to_entry:
        hazard = hazard or "it jumps back to its own start"
    guarded = walk.guarded_callees() if walk.makes_calls else {}
    return FunctionSites(
        entry.address,
        code.arch.is_emulated(entry),
        sorted(walk.exits.values(), key=lambda exit: exit.address),
        walk.tail_callees,
        handovers={jump for jumps in guarded.values() for jump in jumps},
        arrivals=set(guarded),
        can_fault=walk.can_fault,
        loops=returns_to_entry and not walk.makes_calls,
        uretprobe_hazard=hazard,
        incomplete=walk.incomplete,
    )


def is_emulated_at(elf: Elf, address: int) -> bool:
    """Says whether the kernel emulates the instruction there, which makes a probe on it cheap."""
    arch = architecture(elf.machine)
    instruction = next(arch.decode(elf.bytes_at(address, 16), address), None)
    return instruction is not None and arch.is_emulated(instruction)


def _entry_site(
    code: Disassembly, body: Part, start: int, jump_targets: Collection[int], reads_arguments: bool
) -> Instruction | None:
    """Chooses the instruction for the entry probe.

    It prefers one that the kernel emulates, as long as that runs exactly once for each call.
    """
    arch = code.arch
    prologue = list(islice(body.straight_from(start), _LONGEST_PROLOGUE))
    if code.elf.is_go and start in jump_targets:
        # Go starts over after growing the stack, so only what follows the check runs once a call.
        guarded = False
        for instruction, following in pairwise(prologue):
            guarded |= arch.reads_go_stack_guard(instruction)
            if guarded and instruction.flow is Flow.BRANCH:
                return following if following.probeable else None
    candidates: list[Instruction] = []
    for instruction in prologue:
        if candidates and instruction.address in jump_targets:
            break
        candidates.append(instruction)
        if instruction.flow is not Flow.NEXT or not arch.keeps_frame(instruction):
            break
        # Go passes arguments in more registers than C does.
        if reads_arguments and any(
            code.elf.is_go or written.place in arch.argument_registers
            for written in arch.assignments(instruction)
        ):
            break
    for index, site in enumerate(candidates):
        equivalent = all(arch.can_skip(skipped, site) for skipped in candidates[:index])
        if equivalent and site.probeable and arch.is_emulated(site):
            return site
    return next((site for site in candidates if site.probeable), None)


class _Pending(NamedTuple):
    """Names code that the walk has yet to follow."""

    part: Part
    entry: int
    # The part belongs to a function that is tail-called.
    borrowed: bool = False
    # The part is cold, so it may be entered anywhere.
    everything: bool = False


class _Walk:
    """Follows a function through its cold parts and direct tail calls, and collects its exits."""

    def __init__(self, code: Disassembly, body: Part, start: int, cold: Sequence[Part]) -> None:
        self._code = code
        self._own = [body, *cold]
        self._parts = list(self._own)
        self._seen: set[int] = set()
        self.exits: dict[int, Exit] = {}
        self.jump_targets: dict[int, list[Instruction]] = {}
        self._fallen_into: set[int] = set()
        self.can_fault = False
        self.tail_callees: set[int] = set()
        self.hazard: str | None = None
        self.makes_calls = False
        self.incomplete = False
        self._waiting = [_Pending(part, part.bounds.start, everything=True) for part in cold]
        self._waiting.append(_Pending(body, start))
        while self._waiting:
            self._scan(*self._waiting.pop())
        if self.makes_calls:
            self.hazard = "it makes calls, so an exception could unwind through it"
        elif self.incomplete or not self.exits:
            self.hazard = self.hazard or "its code could not be followed to every return"

    def guarded_callees(self) -> dict[int, list[int]]:
        """Returns the jumps to each tail callee that is reached only by jumps to its start.

        A callee is left out unless its start and all those jumps can be probed.
        """
        guarded = {}
        for part in self._parts:
            start = part.bounds.start
            jumps = self.jump_targets.get(start, [])
            if start in self.tail_callees - self._fallen_into and jumps:
                first = next(part.straight_from(start), None)
                if first and all(site.probeable for site in (first, *jumps)):
                    guarded[start] = [jump.address for jump in jumps]
        return guarded

    def _scan(self, part: Part, entry: int, borrowed: bool, everything: bool) -> None:
        """Notes the exits, jumps and hazards of the instructions that `entry` leads to."""
        if entry in self._seen:
            return
        instructions = part.from_entry(entry, everything)
        self.incomplete |= not instructions
        present = {instruction.address for instruction in instructions}
        fresh = present - self._seen
        self._seen |= present
        for index, instruction in enumerate(instructions):
            if instruction.address not in fresh:
                continue
            if instruction.flow is Flow.CALL:
                self.makes_calls = True
            elif instruction.flow is Flow.RETURN:
                self._add_exit(instruction, Exit(instruction.address, borrowed))
            elif instruction.flow is Flow.INDIRECT_JUMP:
                self._indirect_jump(
                    part, instruction, instructions[max(index - 5, 0) : index], borrowed
                )
            elif instruction.target is not None:
                self._jump(part, instruction, instruction.target, borrowed)
            if instruction.flow in (Flow.NEXT, Flow.BRANCH) and instruction.end not in present:
                self._fall_through(part, instruction, borrowed)
            self.can_fault = self.can_fault or self._code.arch.can_fault(instruction)
            if not self.makes_calls and self._code.arch.defeats_uretprobe(
                instruction, part.rule_at(instruction.address)
            ):
                self.hazard = "it reads its return address or switches stacks"

    def _add_exit(self, instruction: Instruction, exit: Exit) -> None:
        if exit.is_tail_call:
            self.hazard = self.hazard or "it may end in an indirect tail call"
        if instruction.probeable:
            self.exits[exit.address] = exit
        else:
            self.incomplete = True

    def _indirect_jump(
        self, part: Part, jump: Instruction, before: Sequence[Instruction], borrowed: bool
    ) -> None:
        """Adds an indirect jump as an exit, unless it clearly stays inside the function."""
        arch = self._code.arch
        # A probe on an interpreter's dispatch would slow it a thousandfold, so rule out all we can.
        has_frame = self._has_frame(part, jump)
        if arch.is_switch(jump, before) or (
            has_frame and not any(map(arch.releases_frame, before[-2:]))
        ):
            return
        within = (
            [part] if borrowed else [part, *(other for other in self._own if other is not part)]
        )
        bounds = tuple(other.bounds for other in within[:2])
        self._add_exit(jump, Exit(jump.address, borrowed, True, arch.jump_operand(jump), bounds))

    def _jump(self, part: Part, jump: Instruction, target: int, borrowed: bool) -> None:
        """Follows a direct jump out of its part, or makes it an exit if it cannot be followed."""
        self.jump_targets.setdefault(target, []).append(jump)
        if target in part.bounds:
            return
        # Every caller of an imported function shares its PLT stub, so the jump itself is probed.
        leaves_image = self._code.elf.is_plt(target) and jump.flow is Flow.JUMP
        if leaves_image or not self._follow(target, borrowed or not self._has_frame(part, jump)):
            if jump.flow is Flow.JUMP:
                self._add_exit(jump, Exit(jump.address, borrowed, is_tail_call=True))
            else:
                self.incomplete = True

    def _fall_through(self, part: Part, last: Instruction, borrowed: bool) -> None:
        """Follows code that runs off the end of its part, as assembly may into the next function.

        The padding after a call that throws is not followed.
        """
        if last.end in part.bounds:
            self.incomplete = True
        elif not self._has_frame(part, last) and not (self.makes_calls and last.mnemonic == "nop"):
            following = self._code.after_padding(last.end)
            self._fallen_into.add(following)
            self.incomplete |= not self._follow(following, borrowed=True)

    def _has_frame(self, part: Part, instruction: Instruction) -> bool:
        """Says whether the function's stack frame is set up there, which rules out a tail call."""
        return part.rule_at(instruction.address) not in (None, self._code.arch.entry_rule)

    def _follow(self, target: int, borrowed: bool) -> bool:
        """Queues the code at `target`, and says whether a part that holds it was found."""
        part = next((known for known in self._parts if target in known.bounds), None)
        if part is None:
            if self._code.elf.is_plt(target):
                part = self._code.part_at(target, 16)
            elif len(self._parts) < _MOST_PARTS:
                part = self._code.part_at(target)
            if part is None:
                return False
            self._parts.append(part)
            if borrowed:
                self.tail_callees.add(part.bounds.start)
            else:
                self._own.append(part)
        is_own = any(part is own for own in self._own)
        self._waiting.append(_Pending(part, target, borrowed=not is_own))
        return True
