"""Describes the types of a program, reading each part of one only when it is asked for."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from xprobe.target.dwarf.definitions import definitions_of
from xprobe.target.dwarf.forms import Cursor
from xprobe.target.dwarf.sections import NoDebugInfo
from xprobe.target.dwarf.units import RECORD_TAGS, DwarfFile, Entry

Kind = Literal[
    "void",
    "integer",
    "boolean",
    "real",
    "complex",
    "pointer",
    "reference",
    "array",
    "record",
    "other",
]

_QUALIFIERS = {"const_type": "const", "volatile_type": "volatile", "atomic_type": "_Atomic"}
_ALIAS_TAGS = {*_QUALIFIERS, "restrict_type", "typedef"}
_POINTER_SIGNS = {"pointer_type": "*", "reference_type": "&", "rvalue_reference_type": "&&"}
_KEYWORDS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}
_KINDS_BY_TAG: dict[str, Kind] = {
    **dict.fromkeys(RECORD_TAGS, "record"),
    "enumeration_type": "integer",
    "pointer_type": "pointer",
    "reference_type": "reference",
    "rvalue_reference_type": "reference",
    "array_type": "array",
}
# These are keyed by DW_ATE_*: boolean, complex, float, signed, signed char, unsigned, unsigned char
# and UTF.
_KINDS_BY_ENCODING: dict[int | None, Kind] = {2: "boolean", 3: "complex", 4: "real"}
_KINDS_BY_ENCODING |= dict.fromkeys([5, 6, 7, 8, 16], "integer")
_SIGNED_ENCODINGS = (5, 6)
_STD_STRING = "basic_string<char, std::char_traits<char>, std::allocator<char> >"
_OP_PLUS_UCONST = b"\x23"
_PASS_BY_REFERENCE = 4
_DEFAULTED_IN_CLASS = 1


@dataclass(frozen=True)
class Field:
    """Describes a member or a base class. `bit_offset` is None for a virtual base."""

    name: str | None
    type: "Type"
    bit_offset: int | None
    # Only a bit field has this.
    bits: int | None = None
    is_base: bool = False


class Types:
    """Makes one `Type` for each entry of a program."""

    def __init__(self, file: DwarfFile) -> None:
        self._file = file
        self._made: dict[object, Type] = {}
        self._definitions: dict[tuple[str | None, ...], list[Type]] = {}

    def of(self, entry: Entry) -> "Type":
        """Returns the type of a parameter or a member, or the one that another type is built on."""
        return self.at(entry.holder_of("type").reference("type"))

    def at(self, entry: Entry | None) -> "Type":
        key = entry and (entry.unit, entry.offset)
        if key not in self._made:
            self._made[key] = Type(self, entry and (entry.reference("signature") or entry))
        return self._made[key]

    def definitions(self, declaration: Entry) -> "list[Type]":
        """Returns the types that define a declared record. It searches once for each name."""
        key = (*declaration.scope_names, declaration.name)
        if key not in self._definitions:
            self._definitions[key] = list(map(self.at, definitions_of(declaration, self._file)))
        return self._definitions[key]


class Type:
    """Describes a type. Only `spelling` tells a typedef from the type that it stands for.

    With `indexed`, it is what is left of an array after that many indexes.
    """

    def __init__(self, types: Types, entry: Entry | None, indexed: int = 0) -> None:
        self._types, self._entry, self._indexed = types, entry, indexed

    @cached_property
    def spelling(self) -> str:
        entry = self._entry
        if entry is None:
            return "void"
        if entry.tag in _KEYWORDS:
            return f"{_KEYWORDS[entry.tag]} {entry.name or '{…}'}"
        if entry.name and not self._indexed:
            return entry.name
        if entry.tag == "subroutine_type":
            return "function"
        inner = self._types.of(entry).spelling
        if entry.tag in _POINTER_SIGNS:
            return inner + ("" if inner.endswith("*") else " ") + _POINTER_SIGNS[entry.tag]
        if entry.tag == "array_type":
            return inner + "".join(f"[{count or ''}]" for count in self._counts)
        word = _QUALIFIERS.get(entry.tag)
        if word is None or inner.startswith(f"{word} "):
            return inner if entry.tag in _ALIAS_TAGS else entry.tag.removesuffix("_type")
        return f"{inner}{word}" if inner.endswith("*") else f"{word} {inner}"

    @cached_property
    def kind(self) -> Kind:
        entry = self._bare._entry
        if entry is None:
            return "void"
        if entry.tag == "base_type":
            return _KINDS_BY_ENCODING.get(entry.number("encoding"), "other")
        return _KINDS_BY_TAG.get(entry.tag, "other")

    @property
    def name(self) -> str | None:
        """Returns the name that is left without typedefs and qualifiers."""
        entry = self._bare._entry
        return entry.name if entry else None

    @cached_property
    def size(self) -> int:
        """Returns the size in bytes, which is 0 if the type has none."""
        if self.kind in ("pointer", "reference"):
            return 8
        if self.kind == "array":
            return (self.count or 0) * self.target.size
        entry = self._definition
        if entry and entry.tag == "enumeration_type" and "byte_size" not in entry.attributes:
            return self._types.of(entry).size
        return (entry.number("byte_size") or 0) if entry else 0

    @cached_property
    def is_signed(self) -> bool:
        entry = self._bare._entry
        if entry is None or self.kind != "integer":
            return False
        if "encoding" in entry.attributes:
            return entry.number("encoding") in _SIGNED_ENCODINGS
        if "type" in entry.attributes:
            return self._types.of(entry).is_signed
        return any((child.number("const_value") or 0) < 0 for child in entry.children())

    @property
    def is_character(self) -> bool:
        """Says whether it is C's plain `char`. An `unsigned char` is more often a byte of data."""
        return self.kind == "integer" and self.name == "char" and self.size == 1

    @property
    def is_std_string(self) -> bool:
        """Says whether it is libstdc++'s `std::string`, which clang declares and never defines."""
        entry = self._bare._entry
        return (
            entry is not None
            and entry.name == _STD_STRING
            and entry.scope_names == ["std", "__cxx11"]
        )

    @property
    def is_union(self) -> bool:
        entry = self._bare._entry
        return entry is not None and entry.tag == "union_type"

    @property
    def is_vector(self) -> bool:
        entry = self._bare._entry
        return entry is not None and "GNU_vector" in entry.attributes

    @cached_property
    def target(self) -> "Type":
        """Returns what a pointer points to, or what an array holds."""
        bare = self._bare
        if self.kind == "array" and len(bare._counts) > 1:
            return Type(self._types, bare._entry, bare._indexed + 1)
        return self._types.of(bare._entry) if bare._entry else self

    @property
    def count(self) -> int | None:
        """Returns an array's length, or None if it is flexible."""
        return next(iter(self._bare._counts), None)

    @cached_property
    def alignment(self) -> int:
        entry = self._definition
        if entry and (stated := entry.number("alignment")):
            return stated
        if self.kind == "record":
            return max((field.type.alignment for field in self.own_fields), default=1)
        if self.kind == "array" and not self.is_vector:
            return self.target.alignment
        return max(self.size // 2 if self.kind == "complex" else self.size, 1)

    @cached_property
    def own_fields(self) -> list[Field]:
        """Returns a record's members and base classes, as it declares them."""
        return [
            self._field(child)
            for child in self._children
            # Before DWARF 5, a static member is a member that is only declared.
            if child.tag in ("member", "inheritance") and "declaration" not in child.attributes
        ]

    @cached_property
    def fields(self) -> dict[str, Field | None]:
        """Returns all that can follow a dot, with the members of base classes and unnamed members.

        A name that two base classes have gives None. A base class itself goes by its own name.
        """
        inherited: dict[str, Field | None] = {}
        own: dict[str, Field | None] = {}
        for field in self.own_fields:
            if field.name:
                own[field.name] = field
            elif field.type.kind == "record":
                found = inherited if field.is_base else own
                if field.is_base and (base_name := field.type.name or "").isidentifier():
                    own[base_name] = field
                for name, inner in field.type.fields.items():
                    found[name] = None if name in found else _within(field, inner)
        return inherited | own

    @cached_property
    def is_passed_by_reference(self) -> bool:
        """Says whether C++ passes the address of a copy, as it must for a non-trivial class."""
        if self.kind == "array":
            return self.target.is_passed_by_reference
        if self.is_std_string:
            return True
        entry = self._definition
        if entry is None or self.kind != "record":
            return False
        # clang states the answer, and gcc leaves it to be worked out.
        if stated := entry.number("calling_convention"):
            return stated == _PASS_BY_REFERENCE
        if any(child.number("virtuality") for child in self._children):
            return True
        methods = [child for child in self._children if child.tag == "subprogram"]
        copiers = list(filter(self._copies_or_moves, methods))
        destructors = [method for method in methods if (method.name or "").startswith("~")]
        return (
            any(map(_is_user_provided, copiers + destructors))
            or (bool(copiers) and all("deleted" in copier.attributes for copier in copiers))
            or any(field.type.is_passed_by_reference for field in self.own_fields)
        )

    @cached_property
    def _bare(self) -> "Type":
        entry = self._entry
        return self._types.of(entry)._bare if entry and entry.tag in _ALIAS_TAGS else self

    @cached_property
    def _definition(self) -> Entry | None:
        """Returns the entry that describes the type in full, which may be in another unit."""
        if self._bare is not self:
            return self._bare._definition
        entry = self._entry
        if entry is None or self.kind != "record" or "declaration" not in entry.attributes:
            return entry
        found = self._types.definitions(entry)
        layouts = {
            (each.size, *((field.name, field.bit_offset) for field in each.own_fields))
            for each in found
        }
        if len(layouts) == 1:
            return found[0]._entry
        if layouts:
            problem = f"the program has {len(layouts)} different definitions of that name"
        else:
            problem = "the debug information of its binary defines it nowhere"
        raise NoDebugInfo(f"{self.spelling} is only declared here, and {problem}.")

    @cached_property
    def _children(self) -> list[Entry]:
        return list(self._definition.children()) if self._definition else []

    @cached_property
    def _counts(self) -> list[int | None]:
        """Returns the length of each of an array's dimensions."""
        ranges = [child for child in self._children if child.tag == "subrange_type"]
        return list(map(_count, ranges[self._indexed :]))

    def _field(self, member: Entry) -> Field:
        member_type, bits = self._types.of(member), member.number("bit_size")
        offset: int | None = member.number("data_member_location") or 0
        if expression := member.block("data_member_location"):
            is_constant = expression.startswith(_OP_PLUS_UCONST)
            offset = Cursor(expression, 1).leb128() if is_constant else None
        if offset is not None:
            offset = 8 * offset + (member.number("data_bit_offset") or 0)
            # The older attribute counts from the most significant bit, and may be negative.
            if bits and (from_top := member.number("bit_offset")) is not None:
                from_top -= 2**64 if from_top >= 2**63 else 0
                offset += 8 * (member.number("byte_size") or member_type.size) - from_top - bits
        return Field(member.name, member_type, offset, bits, is_base=member.tag == "inheritance")

    def _copies_or_moves(self, method: Entry) -> bool:
        """Says whether a method is a copy constructor or a move constructor of this class."""
        if method.name != (self.name or "").partition("<")[0]:
            return False
        parameters = [
            self._types.of(child)
            for child in method.children()
            if child.tag == "formal_parameter" and "artificial" not in child.attributes
        ]
        if len(parameters) != 1 or parameters[0].kind != "reference":
            return False
        return parameters[0].target.name == self.name


def _within(outer: Field, inner: Field | None) -> Field | None:
    """Returns a field of a field, with its offset from the start of the outermost record."""
    if inner is None or inner.bit_offset is None:
        return inner
    offset = None if outer.bit_offset is None else outer.bit_offset + inner.bit_offset
    return replace(inner, bit_offset=offset)


def _is_user_provided(method: Entry) -> bool:
    is_implicit = "artificial" in method.attributes or "deleted" in method.attributes
    return not is_implicit and method.number("defaulted") != _DEFAULTED_IN_CLASS


def _count(subrange: Entry) -> int | None:
    """Returns the length of one dimension, or None if it is flexible or known only at run time."""
    for name, extra in ("count", 0), ("upper_bound", 1):
        form, number = subrange.attributes.get(name, ("", None))
        if isinstance(number, int) and not form.startswith("ref"):
            return (number + extra) % 2**64 or None
    return None
