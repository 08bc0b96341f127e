"""Finds a function's parameters and result in DWARF, and decides where each of them lies.

There are two witnesses. The calling convention is right for any function that the compiler has
left as it was declared, even without optimisation, where DWARF describes only the function's body.
For any other function, only what DWARF states for the entry counts.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile

from xprobe.target.binary.names import FunctionName
from xprobe.target.code.binary import Binary
from xprobe.target.dwarf.sections import NoDebugInfo
from xprobe.target.dwarf.types import Type
from xprobe.target.dwarf.units import Entry
from xprobe.target.values.conventions import convention_of
from xprobe.target.values.locations import NOT_AT_ENTRY, Locations
from xprobe.target.values.passing import parameter_places, result_place
from xprobe.target.values.places import (
    IN_VECTOR_REGISTER,
    OPTIMISED_OUT,
    Memory,
    Nowhere,
    Pieces,
    Place,
    in_word,
    read,
)
from xprobe.target.values.prologues import registers_read_first
from xprobe.target.values.recipe import Constant, Register, Returned, Word

MAY_BE_DROPPED = Nowhere(
    "may have been optimised out, as the compiler knows all calls of this function. If a caller "
    "uses it, a cast such as i32(ret) reads its register"
)

# These are values of DW_AT_language.
_C_FAMILY = {0x01, 0x02, 0x04, 0x0C, 0x19, 0x1A, 0x1D, 0x21, 0x2A, 0x2B, 0x2C, 0x3A, 0x3E}
_GO, _RUST, _ASSEMBLY = 0x16, 0x1C, 0x8001
_NORMAL_CONVENTION = 1
_SCALAR_KINDS = ("integer", "boolean", "real", "pointer", "reference")


@dataclass(frozen=True)
class Variable:
    """Describes a parameter at the function's entry, or its result at its return."""

    name: str | None
    type: Type
    place: Place


@dataclass(frozen=True)
class Signature:
    parameters: list[Variable]
    result: Variable


def is_clone(name: FunctionName | None) -> bool:
    """Says whether the compiler made this function from another, and may have changed its calls."""
    return name is not None and bool(re.search("isra|constprop|part|specialized", name.suffix))


def signature_at(binary: Binary, address: int, name: FunctionName | None) -> Signature:
    """Returns the signature of the function at an address. Call it inside `DebugInfo.reading`."""
    entry = binary.debug_info.function_at(address, name)
    if entry is None or not _has_types(entry):
        raise NoDebugInfo(
            f"The debug information of {binary.image.label} does not describe this function's "
            "parameters. Build its source with -g."
        )
    return _Function(binary, entry, address, name).signature()


def _has_types(function: Entry) -> bool:
    """Says whether a function's unit has types. Assembly lacks them, and so does -g1."""
    if function.unit.root.number("language") == _ASSEMBLY:
        return False
    units = {function.unit, function.holder_of("name").unit}
    return any("type" in each.names for unit in units for each in unit.abbreviations.values())


class _Function:
    def __init__(
        self, binary: Binary, entry: Entry, address: int, name: FunctionName | None
    ) -> None:
        self._binary, self._entry, self._address = binary, entry, address
        self._machine, self._name = binary.elf.machine, name
        self._types = binary.debug_info.types
        self._locations = Locations(entry, address, self._machine, convention_of(binary, name))
        self._language = entry.unit.root.number("language")
        self._producer = entry.unit.root.text("producer") or ""
        self._is_gcc = self._producer.startswith("GNU")
        self._go_results: list[Entry] = []
        self._parameters: list[Entry] = []
        for parameter in _parameters_of(entry):
            is_result = parameter.holder_of("variable_parameter").number("variable_parameter")
            is_go_result = is_result and self._language == _GO
            (self._go_results if is_go_result else self._parameters).append(parameter)
        convention = entry.holder_of("calling_convention").number("calling_convention")
        # Without a symbol, any further copy of an inline function could be a clone.
        is_copy = is_clone(name) or (name is None and "abstract_origin" in entry.attributes)
        self._is_reshaped = is_copy or convention not in (None, _NORMAL_CONVENTION)
        self._stated = list(map(self._locations.place_of, self._parameters))

    def signature(self) -> Signature:
        types = list(map(self._types.of, self._parameters))
        result = self._types.of(self._go_results[0] if self._go_results else self._entry)
        places = self._places(types, result)
        parameters = list(map(Variable, (each.name for each in self._parameters), types, places))
        return Signature(parameters, Variable("ret", result, self._result_place(result)))

    def _places(self, types: list[Type], result: Type) -> list[Place]:
        stated = self._trusted_statements()
        conventional = parameter_places(self._machine, types[: self._kept(types, result)], result)
        conventional = conventional[: self._before_any_omission(conventional)]
        if any(map(_disagree, stated, conventional)):
            # It has another convention, such as ms_abi. Of gcc's locations, only those in a list
            # are sure to hold at the entry.
            return [
                NOT_AT_ENTRY if self._is_gcc and entry.block("location") is not None else place
                for entry, place in zip(self._parameters, stated, strict=True)
            ]
        for at, place in enumerate(conventional):
            if not self._may_be_left_unset(at, types[at], place):
                stated[at] = place
        return stated

    def _trusted_statements(self) -> list[Place]:
        """Returns the places that DWARF states, but for those that the first line may have caused.

        After `a = b` or `a = 0`, a compiler may say that `a` starts out as that.
        """
        claims = Counter(self._stated)
        trusted = []
        for place in self._stated:
            is_doubtful = claims[place] > 1 and not isinstance(place, Nowhere)
            if _is_constant(place):
                is_doubtful = not self._is_reshaped
            trusted.append(NOT_AT_ENTRY if is_doubtful else place)
        return trusted

    def _kept(self, types: list[Type], result: Type) -> int:
        """Returns how many of the first parameters are sure to be passed as C would pass them."""
        if self._is_reshaped:
            return 0
        if self._language == _RUST:
            # Rust promises nothing, but passes plain numbers and pointers as C does.
            if self._is_optimised or not (result.kind == "void" or _is_small_scalar(result)):
                return 0
            return len(list(takewhile(_is_small_scalar, types)))
        return len(types) if self._language in _C_FAMILY and not self._may_be_changed else 0

    def _before_any_omission(self, conventional: list[Place]) -> int:
        """Returns how many of the first parameters surely follow none that DWARF leaves out.

        Without optimisation, clang leaves out an unused struct that is passed by its address.
        """
        if self._is_gcc or self._is_optimised:
            return len(conventional)
        spelled = self._name.parameter_count if self._name else None
        if spelled is not None:
            hidden = sum(
                "artificial" in each.holder_of("artificial").attributes for each in self._parameters
            )
            return len(conventional) if hidden + spelled == len(self._parameters) else hidden
        used = registers_read_first(self._binary.code, self._address)
        for at, place in enumerate(conventional):
            if place != self._stated[at] and not _registers_of(place) <= used:
                return at
        return len(conventional)

    def _may_be_left_unset(self, at: int, passed: Type, conventional: Place) -> bool:
        """Says whether a parameter may be unused, in which case LLVM's callers pass anything."""
        if self._is_gcc or not self._is_optimised:
            return False
        stated = self._stated[at]
        if stated == OPTIMISED_OUT:
            # The location of a struct often starts only where its fields have been taken apart.
            return passed.kind != "record" or "location" not in self._parameters[at].attributes
        return _disagree(stated, conventional)

    def _result_place(self, result: Type) -> Place:
        if result.kind == "void":
            return Nowhere("does not exist, as the function returns nothing")
        if self._is_reshaped or (not self._marks_changes and self._may_be_changed):
            return MAY_BE_DROPPED
        if self._language in _C_FAMILY:
            return result_place(self._machine, result)
        if result.kind == "real":
            return IN_VECTOR_REGISTER
        if _is_small_scalar(result):
            return in_word(Word(Returned()))
        return Nowhere("is not a plain number or a pointer, and so has no known place")

    @cached_property
    def _may_be_changed(self) -> bool:
        """Says whether LLVM may have dropped parameters, which it does without renaming."""
        if self._is_gcc or not self._is_optimised:
            return False
        is_external = self._entry.holder_of("external").number("external")
        if is_external and self._marks_changes:
            return False
        return not self._binary.symbols.is_global_function(self._address)

    @property
    def _marks_changes(self) -> bool:
        """Says whether DWARF tells of a changed signature. clang's does from version 15 on."""
        return not re.search(r"clang version (\d|1[0-4])\.", self._producer)

    @cached_property
    def _is_optimised(self) -> bool:
        """Says whether it shows signs of optimisation, without which all lies in its frame."""
        if self._entry.attributes.keys() & {"call_all_calls", "GNU_all_call_sites"}:
            return True
        return any(
            isinstance(place, Pieces)
            or (entry.block("location") is None and not isinstance(place, Memory))
            for entry, place in zip(self._parameters, self._stated, strict=True)
        )


def _parameters_of(function: Entry) -> list[Entry]:
    """Returns a function's parameters in their declared order, with any that a copy leaves out."""
    own = list(_listed_parameters(function))
    origin = function.reference("abstract_origin")
    if origin is None:
        return own
    copies = {}
    for parameter in own:
        if (original := parameter.reference("abstract_origin")) is None:
            return own
        copies[original.unit, original.offset] = parameter
    ordered = [
        copies.pop((original.unit, original.offset), original)
        for original in _parameters_of(origin)
        # One entry describes all variants of a constructor, which differ in hidden parameters.
        if (original.unit, original.offset) in copies or not _is_hidden(original)
    ]
    return own if copies else ordered


def _listed_parameters(parent: Entry) -> Iterator[Entry]:
    for child in parent.children():
        if child.tag == "formal_parameter":
            yield child
        elif child.tag == "GNU_formal_parameter_pack":
            yield from _listed_parameters(child)


def _is_hidden(parameter: Entry) -> bool:
    return parameter.name in ("__in_chrg", "__vtt_parm")


def _is_small_scalar(checked: Type) -> bool:
    return checked.kind in _SCALAR_KINDS and checked.size <= 8


def _is_constant(place: Place) -> bool:
    return isinstance(place, Pieces) and any(
        isinstance(piece.source, Word) and isinstance(piece.source.start, Constant)
        for piece in place.pieces
    )


def _registers_of(place: Place) -> set[str]:
    """Returns the argument registers that hold a parameter or its address."""
    words = [place.address] if isinstance(place, Memory) else []
    if isinstance(place, Pieces):
        words = [piece.source for piece in place.pieces if isinstance(piece.source, Word)]
    return {word.start.name for word in words if isinstance(word.start, Register)} - {"rsp", "sp"}


def _disagree(stated: Place, conventional: Place) -> bool:
    """Says whether DWARF puts some byte of a parameter elsewhere than the convention does."""
    # An empty struct takes no room, so any place is as good as another.
    if conventional == Pieces(()):
        return False
    if isinstance(stated, Memory):
        return stated != conventional
    offsets = [piece.offset for piece in stated.pieces] if isinstance(stated, Pieces) else [0]
    for offset in offsets:
        byte = read(stated, 8 * offset, 8)
        is_known = isinstance(byte, Word) or byte == IN_VECTOR_REGISTER
        if is_known and byte != read(conventional, 8 * offset, 8):
            return True
    return False
