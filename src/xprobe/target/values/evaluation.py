"""Follows an expression from its names to a recipe, with the types that debug information gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from xprobe.target.dwarf.types import Type
from xprobe.target.values import words
from xprobe.target.values.places import Memory, Nowhere, Place, address_of, read
from xprobe.target.values.recipe import Constant, Recipe, Word
from xprobe.target.values.refusal import ValueRefused
from xprobe.text import close_names, did_you_mean, listing
from xprobe.values.expressions import (
    Cast,
    Dereference,
    Expression,
    Item,
    Member,
    Name,
    Number,
    Offset,
    String,
)

# These are the strings that know their length: a type's name up to any comma, and the fields of its
# pointer and its length. They are those of libstdc++, libc++, Go and Rust.
_COUNTED_STRINGS = (
    ("basic_string_view<char", "_M_str", "_M_len"),
    ("basic_string_view<char", "__data_", "__size_"),
    ("string", "str", "len"),
    ("&str", "data_ptr", "length"),
)


@dataclass(frozen=True)
class Typed:
    """Stands for something of a known type, which starts `bit_offset` bits into a place."""

    # Messages call it this.
    text: str
    type: Type
    place: Place
    bit_offset: int = 0
    # Only a bit field has this.
    bits: int | None = None

    def refusal(self, problem: str, *hints: str) -> ValueRefused:
        return ValueRefused(f"{self.text} has the type {self.type.spelling}, {problem}.", *hints)


# A bare word has no type but its width and its sign.
Term = Word | Typed


class Evaluator:
    """Compiles the expressions of one probe.

    `named` gives the meaning of a name. `untyped_hint` says what to write instead of a field or an
    index of a bare word.
    """

    def __init__(self, named: Callable[[str], Term], untyped_hint: Callable[[], str]) -> None:
        self._named, self._untyped_hint = named, untyped_hint

    def recipe(self, expression: Expression) -> Recipe:
        if not isinstance(expression, String):
            return recipe_of(self._term(expression))
        text = _string(self._term(expression.base))
        if expression.length is None:
            return text
        length = self._term(expression.length)
        if isinstance(length, Typed) and length.type.kind != "integer":
            raise length.refusal("which is no length")
        return Recipe("string", text.word, _integer(length))

    def _term(self, expression: Expression) -> Term:
        match expression:
            case Name(name):
                term = self._named(name)
                return term if isinstance(term, Word) else past_reference(term)
            case Number(number):
                return Word(Constant(number), is_signed=number < 2**63)
            case Offset(base, offset):
                return words.plus(_integer(self._term(base)), offset)
            case Cast(base, size, is_signed):
                return words.cast(_integer(self._term(base)), size, is_signed)
            case Dereference(base):
                return _dereferenced(self._term(base))
            case Member(base, name):
                return member_of(self._typed(base), name)
            case Item(base, int(index)):
                return _item(self._typed(base), index)
            case String():
                raise ValueRefused("str() must be the outermost part of an expression.")
        raise ValueRefused("len() and quoted keys are for Python's values only.")

    def _typed(self, expression: Expression) -> Typed:
        term = self._term(expression)
        if isinstance(term, Word):
            raise ValueRefused("A bare number has no fields and no items.", self._untyped_hint())
        return term


def recipe_of(term: Term) -> Recipe:
    """Returns the recipe that shows a term as what it is. A `char *` is a string."""
    if isinstance(term, Word):
        return Recipe("integer", term)
    kind = term.type.kind
    if kind in ("pointer", "array") and term.type.target.is_character:
        return _string(term)
    if kind == "real":
        if term.type.size not in (4, 8):
            raise term.refusal("and only a float or a double can be read")
        return Recipe("real", _bits(term))
    if kind == "array":
        raise term.refusal("which is an array", f"Read an item, as in {term.text}[0].")
    return _counted_string(term) or Recipe(
        "boolean" if kind == "boolean" else "integer", _integer(term)
    )


def member_of(base: Typed, name: str) -> Typed:
    """Returns a field of a record, or of the one that a pointer leads to, after `.` or `->`."""
    text = f"{base.text}{'->' if base.type.kind == 'pointer' else '.'}{name}"
    record = _pointee(base) if base.type.kind == "pointer" else base
    if record.type.kind != "record":
        raise base.refusal("which has no fields", "Read by an offset, as in *(E + 8).")
    fields = record.type.fields
    if name not in fields:
        known = [f"It has {listing(list(fields), 20)}."] if fields else []
        raise ValueRefused(
            f"{record.type.spelling} has no field {name}.",
            *(did_you_mean(close_names(name, fields)) or known),
        )
    field = fields[name]
    if field is None:
        raise ValueRefused(
            f"Several base classes of {record.type.spelling} have a field {name}.",
            f"Put the class before it, as in {text.removesuffix(name)}Base.{name}.",
        )
    if field.bit_offset is None:
        raise ValueRefused(f"{text} is in a virtual base class, whose offset varies at run time.")
    offset = record.bit_offset + field.bit_offset
    return past_reference(Typed(text, field.type, record.place, offset, field.bits))


def _item(base: Typed, index: int) -> Typed:
    if base.type.kind not in ("pointer", "array"):
        raise base.refusal("which is neither a pointer nor an array")
    target, count = base.type.target, base.type.count if base.type.kind == "array" else None
    # An array of one item is the older way to write a flexible one.
    if count and count > 1 and not 0 <= index < count:
        raise base.refusal(f"which has no item {index}")
    if not target.size and (index or target.kind != "array"):
        raise base.refusal("whose items have no size", "Read by an offset, as in *(E + 8).")
    text, offset = f"{base.text}[{index}]", 8 * index * target.size
    if base.type.kind == "array":
        return Typed(text, target, base.place, base.bit_offset + offset)
    return Typed(text, target, Memory(_bits(base)), offset)


def _dereferenced(base: Term) -> Term:
    if (
        isinstance(base, Word)
        or base.type.kind == "integer"
        or (base.type.kind == "pointer" and base.type.target.kind == "void")
    ):
        return words.loaded(_integer(base))
    return replace(_item(base, 0), text=f"(*{base.text})")


def past_reference(term: Typed) -> Typed:
    """Returns what a C++ reference refers to, and anything else as it is."""
    return _pointee(term) if term.type.kind == "reference" else term


def _pointee(pointer: Typed) -> Typed:
    return Typed(pointer.text, pointer.type.target, Memory(_bits(pointer)))


def _string(term: Term) -> Recipe:
    if isinstance(term, Word):
        return Recipe("string", words.as_address(term))
    if counted := _counted_string(_pointee(term) if term.type.kind == "pointer" else term):
        return counted
    size = term.type.size if term.type.kind == "array" else 0
    return Recipe("string", words.as_address(_integer(term)), most_bytes=size if size > 1 else None)


def _counted_string(term: Typed) -> Recipe | None:
    """Returns the recipe of a string that knows its length, or None for any other type."""
    if term.type.kind != "record":
        return None
    if term.type.is_std_string:
        # Its ABI puts the pointer first, and the length second.
        address = address_of(term.place, term.bit_offset, term.text)
        pointer, length = words.loaded(address), words.loaded(words.plus(address, 8))
        return Recipe("string", words.as_address(pointer), replace(length, is_signed=False))
    for name, *fields in _COUNTED_STRINGS:
        if name == (term.type.name or "").partition(",")[0] and fields[0] in term.type.fields:
            pointer, length = (_integer(member_of(term, field)) for field in fields)
            return Recipe("string", words.as_address(pointer), length)
    return None


def _integer(term: Term) -> Word:
    """Returns a term as a whole number. An array stands for its address, as it does in C."""
    if isinstance(term, Word):
        return term
    kind = term.type.kind
    if kind == "array":
        return address_of(term.place, term.bit_offset, term.text)
    if kind == "record":
        names = list(term.type.fields)
        hints = [f"Name one of its fields: {listing(names, 20)}."] if names else []
        raise term.refusal("which is not a single value", *hints)
    if kind not in ("integer", "boolean", "pointer", "void"):
        raise term.refusal("which is not a whole number")
    return _bits(term)


def _bits(term: Typed) -> Word:
    bits = term.bits or 8 * term.type.size
    if not isinstance(term.place, Nowhere) and not 0 < bits <= 64:
        raise term.refusal("which does not fit in 64 bits")
    word = read(term.place, term.bit_offset, bits)
    if isinstance(word, Nowhere):
        raise ValueRefused(f"{term.text} {word.reason}.")
    return replace(word, is_signed=term.type.is_signed)
