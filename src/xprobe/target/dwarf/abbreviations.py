"""Reads abbreviations, which give the tag and the attributes of each sort of entry in a unit."""

import re
from functools import cached_property, lru_cache
from typing import NamedTuple

from xprobe.target.dwarf.forms import ATTRIBUTES, FORMS, TAGS, Cursor, fixed_size

_LEB128 = rb"[\x80-\xff]{0,18}[\x00-\x7f]"
# This matches a code, and then a tag, a flag and pairs of a name and a form. The form 0x21,
# implicit_const, is followed by its value.
_ABBREVIATION = re.compile(
    rb"((?!\x00)%b)(%b[\x00\x01](?:(?!\x00)%b(?:\x21%b|(?!\x21)%b))*)\x00\x00" % ((_LEB128,) * 5)
)


class Attribute(NamedTuple):
    name: str
    form: str
    # The abbreviation itself holds the value of a form that takes no bytes.
    implicit: int | None


class Abbreviation:
    def __init__(self, body: bytes, offset_size: int) -> None:
        self._offset_size = offset_size
        cursor = Cursor(body)
        self.tag = TAGS.get(cursor.leb128(), "")
        self.has_children = bool(cursor.number(1))
        self.attributes: list[Attribute] = []
        while cursor.at < len(body):
            name, number = ATTRIBUTES.get(cursor.leb128(), ""), cursor.leb128()
            form = FORMS.get(number, hex(number))
            implicit = 1 if form == "flag_present" else None
            if form == "implicit_const":
                implicit = cursor.leb128(is_signed=True)
            self.attributes.append(Attribute(name, form, implicit))
        self.names = {attribute.name for attribute in self.attributes}
        # To step over an entry, pass the bytes and then the form of each step, and then the tail.
        self.steps: list[tuple[int, str]] = []
        self.tail = 0
        for attribute in self.attributes:
            size = fixed_size(attribute.form, offset_size)
            if size is None:
                self.steps.append((self.tail, attribute.form))
            self.tail = 0 if size is None else self.tail + size

    @cached_property
    def name_position(self) -> tuple[int, str] | None:
        """Returns how many bytes come before an entry's name, and the name's form, if it can."""
        before = 0
        for name, form, _ in self.attributes:
            if name == "name":
                return before, form
            if (size := fixed_size(form, self._offset_size)) is None:
                break
            before += size
        return None


# The units of a program mostly repeat the same abbreviations, under different codes.
_shared_abbreviation = lru_cache(maxsize=8192)(Abbreviation)


def read_abbreviations(
    section: bytes, at: int, offset_size: int, last_code: int | None = None
) -> dict[int, Abbreviation]:
    """Returns the table that starts at `at`, by code. It stops early after `last_code`."""
    table = {}
    while last_code not in table and (found := _ABBREVIATION.match(section, at)):
        code, body = found.groups()
        number = code[0] if len(code) == 1 else Cursor(code).leb128()
        table[number] = _shared_abbreviation(body, offset_size)
        at = found.end()
    return table
