"""Reads a running CPython's objects from outside, without stopping it.

The objects may change meanwhile, so every read is bounded, and one that makes no sense gives an
empty result.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

from xprobe.target.runtimes.python import Interpreter

_PAGE = 4096
_MOST_PAGES = 16384
_MOST_ITEMS = 1 << 20
_LONGEST_TEXT = 1024
_TYPES = "Code Function Dict Module Tuple Cell StaticMethod ClassMethod Property Unicode"
# These are the offsets of ob_type, ob_size, tp_basicsize, tp_flags and ma_keys.
_TYPE, _SIZE, _BASIC_SIZE, _TYPE_FLAGS, _DICT_KEYS = 8, 16, 32, 168, 32
_IS_METATYPE = 1 << 31


def _index_bytes(slots: int) -> int:
    """Returns the size of one index in a dict's hash table, before Python 3.11."""
    if slots <= 0xFF:
        return 1
    return 2 if slots <= 0xFFFF else 4


class Objects:
    """Reads Python objects by their addresses in the process, through a cache of pages."""

    def __init__(self, memory: BinaryIO, interpreter: Interpreter) -> None:
        self._memory = memory
        self.minor = interpreter.minor
        self._pages: dict[int, bytes] = {}
        self._kinds = {
            interpreter.variable(f"Py{name}_Type").start: name for name in _TYPES.split()
        }
        self._first_item = self.word(interpreter.variable("PyTuple_Type").start + _BASIC_SIZE)

    def read(self, address: int, size: int) -> bytes:
        """Returns the bytes at `address`, with zeros where nothing is mapped."""
        first, start = divmod(address, _PAGE)
        if start + size <= _PAGE:
            return self._page(first)[start : start + size]
        pages = range(first, (address + size - 1) // _PAGE + 1)
        return b"".join(map(self._page, pages))[start : start + size]

    def word(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(address, 8 * count))

    def type_of(self, address: int) -> int:
        return self.word(address + _TYPE)

    def kind_of(self, address: int) -> str:
        """Returns the object's exact type if that is in `_TYPES`, and else "Class" or "Other"."""
        kind = self.type_of(address)
        if kind and kind not in self._kinds:
            self._kinds[kind] = "Class" if self.word(kind + _TYPE_FLAGS) & _IS_METATYPE else "Other"
        return self._kinds.get(kind, "Other")

    def text(self, address: int) -> str:
        """Returns the value of a str, or "" for any other object."""
        compact, is_ascii = 0x20, 0x40
        if self.kind_of(address) != "Unicode":
            return ""
        length, state = min(self.word(address + _SIZE), _LONGEST_TEXT), self.word(address + 32, 1)
        width = state >> 2 & 7
        codec = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}.get(width)
        if not state & compact or not codec:
            return ""
        ascii_head, other_head = (48, 72) if self.minor < 12 else (40, 56)
        start = address + (ascii_head if state & is_ascii else other_head)
        return self.read(start, length * width).decode(codec, "replace")

    def items(self, address: int) -> tuple[int, ...]:
        """Returns the items of a tuple, or none for any other object."""
        size = self.word(address + _SIZE) if self.kind_of(address) == "Tuple" else 0
        return self.words(address + self._first_item, size if size <= _MOST_ITEMS else 0)

    def entries(self, address: int) -> Iterator[tuple[int, int]]:
        """Yields the keys and values of a dict, or none for any other object."""
        if self.kind_of(address) != "Dict":
            return
        keys, shared_values = self.words(address + _DICT_KEYS, 2)
        if self.minor < 11:
            slots, count, width = self.word(keys + 8), self.word(keys + 32), 3
            first = keys + 40 + slots * _index_bytes(slots)
        else:
            index_bits, has_text_keys = self.read(keys + 9, 2)
            count, width = self.word(keys + 24), 2 if has_text_keys else 3
            first = keys + 32 + (1 << min(index_bits, 32))
        words = self.words(first, count * width if count <= _MOST_ITEMS else 0)
        pairs = list(zip(words[width - 2 :: width], words[width - 1 :: width], strict=True))
        # An instance's dict may share its keys with others, and then has its values apart.
        if shared_values:
            header_bytes = 8 if self.minor >= 13 else 0
            values = self.words(shared_values + header_bytes, len(pairs))
            pairs = [(key, value) for (key, _), value in zip(pairs, values, strict=True)]
        yield from ((key, value) for key, value in pairs if key and value)

    def lookup(self, address: int, name: str) -> int:
        """Returns the value of a key in a dict, or 0 if it is not there."""
        found = (
            value
            for key, value in self.entries(address)
            if self.word(key + _SIZE) == len(name) and self.text(key) == name
        )
        return next(found, 0)

    def _page(self, number: int) -> bytes:
        if (page := self._pages.get(number)) is None:
            if len(self._pages) > _MOST_PAGES:
                self._pages.clear()
            try:
                self._memory.seek(number * _PAGE)
                page = self._memory.read(_PAGE).ljust(_PAGE, b"\0")
            except (OSError, OverflowError, ValueError):
                page = bytes(_PAGE)
            self._pages[number] = page
        return page
