"""Reads the units of one file's DWARF, and the entries in them."""

import bisect
from collections.abc import Callable, Iterator
from functools import cached_property

from xprobe.target.binary.elf import Elf
from xprobe.target.dwarf.abbreviations import Abbreviation, read_abbreviations
from xprobe.target.dwarf.forms import Cursor
from xprobe.target.dwarf.sections import DamagedDebugInfo, Sections
from xprobe.text import decode

RECORD_TAGS = ("structure_type", "class_type", "union_type")
_SCOPE_TAGS = {*RECORD_TAGS, "namespace", "subprogram", "lexical_block"}
# These are the kinds of unit that have more in their headers, as DWARF 5 numbers them.
_TYPE_UNIT, _SKELETON_UNIT = 2, 4


class DwarfFile:
    """Holds the DWARF of one ELF file.

    dwz moves what several files share to another, which `open_shared` returns.
    """

    def __init__(self, elf: Elf, open_shared: "Callable[[], DwarfFile | None]") -> None:
        self.sections = Sections(elf)
        self._open_shared = open_shared
        self.abbreviations: dict[int, dict[int, Abbreviation]] = {}

    @cached_property
    def shared(self) -> "DwarfFile | None":
        return self._open_shared()

    @cached_property
    def units(self) -> list["Unit"]:
        return self._units_in("info")

    @cached_property
    def type_units(self) -> dict[int, "Unit"]:
        """Returns the units that -fdebug-types-section makes, by their signatures."""
        units = self.units + self._units_in("types")
        return {unit.signature: unit for unit in units if unit.signature is not None}

    def unit_around(self, offset: int) -> "Unit":
        index = bisect.bisect_right(self.units, offset, key=lambda unit: unit.start) - 1
        if index < 0 or offset >= self.units[index].end:
            raise DamagedDebugInfo("a reference leads to no unit")
        return self.units[index]

    def _units_in(self, section: str) -> list["Unit"]:
        data, units, at = self.sections[section], [], 0
        while at < len(data):
            units.append(Unit(self, data, at, is_type_unit=section == "types"))
            at = units[-1].end
        return units


class Unit:
    """Stands for one unit. All offsets count from the start of its section."""

    def __init__(self, file: DwarfFile, data: bytes, start: int, is_type_unit: bool) -> None:
        self.file, self.data, self.start = file, data, start
        cursor = Cursor(data, start)
        self.end, self.offset_size = cursor.length()
        self.version = cursor.number(2)
        if not 2 <= self.version <= 5:
            raise DamagedDebugInfo(f"a unit has the unknown version {self.version}")
        kind = _TYPE_UNIT if is_type_unit else None
        if self.version == 5:
            kind, _address_size = cursor.take(2)
        self._abbreviations_at = cursor.number(self.offset_size)
        if self.version < 5:
            _address_size = cursor.number(1)
        self.signature: int | None = None
        if kind == _TYPE_UNIT:
            self.signature = cursor.number(8)
            self.type_offset = start + cursor.number(self.offset_size)
        elif kind == _SKELETON_UNIT:
            cursor.take(8)
        self._root_at = cursor.at

    @cached_property
    def abbreviations(self) -> dict[int, Abbreviation]:
        tables, at = self.file.abbreviations, self._abbreviations_at
        if at not in tables:
            tables[at] = read_abbreviations(self.file.sections["abbrev"], at, self.offset_size)
        return tables[at]

    @cached_property
    def root(self) -> "Entry":
        """Returns the unit's own entry, and reads no more abbreviations than that takes."""
        code = Cursor(self.data, self._root_at).leb128()
        table = self.file.abbreviations.get(self._abbreviations_at) or read_abbreviations(
            self.file.sections["abbrev"], self._abbreviations_at, self.offset_size, code
        )
        return Entry(self, self._root_at, table)

    def entry(self, offset: int) -> "Entry":
        if not self._root_at <= offset < self.end:
            raise DamagedDebugInfo("a reference leads out of its unit")
        return Entry(self, offset, self.abbreviations)

    def descendants(self, entry: "Entry") -> Iterator[tuple[int, int, Abbreviation]]:
        """Yields the offset, depth and abbreviation of all below an entry. A child's depth is 1."""
        # This loop may pass millions of entries, so it reads their one-byte codes by itself.
        data, table, cursor = self.data, self.abbreviations, Cursor(self.data)
        at, depth = entry.end, int(entry.abbreviation.has_children)
        while depth and at < self.end:
            offset, code = at, data[at]
            at += 1
            if not code:
                depth -= 1
                continue
            if code >= 0x80:
                cursor.at = offset
                code, at = cursor.leb128(), cursor.at
            abbreviation = table[code]
            yield offset, depth, abbreviation
            for before, form in abbreviation.steps:
                cursor.at = at + before
                cursor.value(form, self.offset_size)
                at = cursor.at
            at += abbreviation.tail
            depth += abbreviation.has_children

    @cached_property
    def scopes(self) -> dict[int, int | None]:
        """Maps the offset of each record, namespace, function and block to that of its parent."""
        scopes: dict[int, int | None] = {}
        # This has the depth and the offset of each scope that the walk may still be in.
        around: list[tuple[int, int]] = []
        for offset, depth, abbreviation in self.descendants(self.root):
            if abbreviation.tag in _SCOPE_TAGS:
                while around and around[-1][0] >= depth:
                    around.pop()
                scopes[offset] = around[-1][1] if around and around[-1][0] == depth - 1 else None
                around.append((depth, offset))
        return scopes

    def table_item(self, section: str, base: str, index: int, size: int) -> int:
        """Returns an item of one of the tables that DWARF 5 keeps for each unit."""
        start = self.root.number(base)
        if start is None:
            raise DamagedDebugInfo(f"a unit lacks its {base}")
        return Cursor(self.file.sections[section], start + index * size).number(size)

    def indexed_address(self, index: int) -> int:
        return self.table_item("addr", "addr_base", index, 8)


class Entry:
    """Holds one debugging information entry. A method gives None for an attribute that it lacks."""

    def __init__(self, unit: Unit, offset: int, table: dict[int, Abbreviation]) -> None:
        self.unit, self.offset = unit, offset
        cursor = Cursor(unit.data, offset)
        self.abbreviation = table[cursor.leb128()]
        self.tag = self.abbreviation.tag
        # This has the form of each attribute, and its value as it is stored.
        self.attributes: dict[str, tuple[str, int | bytes]] = {}
        for name, form, implicit in self.abbreviation.attributes:
            value = cursor.value(form, unit.offset_size) if implicit is None else implicit
            self.attributes[name] = form, value
        self.end = cursor.at

    def children(self) -> Iterator["Entry"]:
        below = self.unit.descendants(self)
        return (self.unit.entry(offset) for offset, depth, _ in below if depth == 1)

    def holder_of(self, name: str) -> "Entry":
        """Returns the entry that has an attribute: this one, or one that this one completes."""
        if name in self.attributes:
            return self
        origin = self.reference("abstract_origin") or self.reference("specification")
        return origin.holder_of(name) if origin else self

    @property
    def name(self) -> str | None:
        return self.holder_of("name").text("name")

    @property
    def scope_names(self) -> list[str]:
        """Returns the names of the namespaces and classes around a record, outermost first."""
        if declaration := self.reference("specification"):
            return declaration.scope_names
        if (offset := self.unit.scopes.get(self.offset)) is None:
            return []
        scope = self.unit.entry(offset)
        scope = scope.reference("signature") or scope
        return [*scope.scope_names, scope.name or ""]

    def number(self, name: str) -> int | None:
        _, value = self.attributes.get(name, ("", None))
        return value if isinstance(value, int) else None

    def block(self, name: str) -> bytes | None:
        _, value = self.attributes.get(name, ("", None))
        return value if isinstance(value, bytes) else None

    def address(self, name: str) -> int | None:
        number = self.number(name)
        if number is not None and self.attributes[name][0].startswith("addrx"):
            return self.unit.indexed_address(number)
        return number

    def text(self, name: str) -> str | None:
        if (inline := self.block(name)) is not None:
            return decode(inline)
        if (offset := self.string_offset(name)) is None:
            return None
        form = self.attributes[name][0]
        file = self._shared_file() if form in ("GNU_strp_alt", "strp_sup") else self.unit.file
        section = file.sections["line_str" if form == "line_strp" else "str"]
        return decode(Cursor(section, offset).string())

    def string_offset(self, name: str) -> int | None:
        """Returns where an attribute's text lies in its section of strings."""
        unit, number = self.unit, self.number(name)
        if number is not None and self.attributes[name][0].startswith("strx"):
            return unit.table_item("str_offsets", "str_offsets_base", number, unit.offset_size)
        return number

    def reference(self, name: str) -> "Entry | None":
        if (number := self.number(name)) is None:
            return None
        form, file = self.attributes[name][0], self.unit.file
        if form == "ref_sig8":
            unit = file.type_units[number]
            return unit.entry(unit.type_offset)
        if form in ("GNU_ref_alt", "ref_sup4", "ref_sup8"):
            return self._shared_file().unit_around(number).entry(number)
        if form == "ref_addr":
            return file.unit_around(number).entry(number)
        return self.unit.entry(self.unit.start + number)

    def _shared_file(self) -> DwarfFile:
        if self.unit.file.shared is None:
            raise DamagedDebugInfo("it refers to a supplementary file, and names none")
        return self.unit.file.shared
