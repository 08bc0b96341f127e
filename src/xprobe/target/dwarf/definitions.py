"""Finds where a struct or a class is defined, when the unit that uses it only declares it.

Walking every unit would take minutes. So each is searched for the bytes with which such a
definition starts, and only a unit that has them is walked.
"""

from collections.abc import Iterator
from contextlib import suppress

from xprobe.target.binary.elf import DAMAGE_ERRORS
from xprobe.target.byte_search import find_all
from xprobe.target.dwarf.forms import Cursor, fixed_size
from xprobe.target.dwarf.sections import DamagedDebugInfo
from xprobe.target.dwarf.units import RECORD_TAGS, DwarfFile, Entry, Unit

_MOST_STRING_OFFSETS = 8
_CHILD_TAGS = {
    *RECORD_TAGS,
    *("member", "inheritance", "subprogram", "variable", "typedef", "enumeration_type"),
    *("template_type_param", "template_value_param", "GNU_template_parameter_pack"),
    *("imported_declaration", "friend", "const_type"),
}


def definitions_of(declaration: Entry, file: DwarfFile) -> Iterator[Entry]:
    """Yields the definitions that have a declaration's full name, leaving out plain copies."""
    if not declaration.name:
        return
    name, scope_names = _Name(declaration), declaration.scope_names
    around = declaration.unit.scopes.get(declaration.offset)
    scope = None if around is None else _Name(declaration.unit.entry(around))
    seen = set()
    for unit in _all_units(file):
        if not name.may_be_in(unit) or (scope and not scope.may_be_in(unit)):
            continue
        for offset in _possible_definitions(unit, name):
            likeness = _likeness(unit, offset)
            if likeness is None or likeness in seen:
                continue
            seen.add(likeness)
            entry = unit.entry(offset)
            is_named = entry.name == declaration.name
            if is_named and offset in unit.scopes and entry.scope_names == scope_names:
                yield entry


def _all_units(file: DwarfFile) -> list[Unit]:
    units = [*file.units, *file.type_units.values(), *(file.shared.units if file.shared else ())]
    return list(dict.fromkeys(units))


class _Name:
    """Knows the bytes by which each unit would refer to an entry's name."""

    def __init__(self, entry: Entry) -> None:
        self._inline = (entry.name or "").encode() + b"\0"
        self._known_offset = entry.string_offset("name")
        self._offsets: dict[DwarfFile, list[int]] = {}

    def may_be_in(self, unit: Unit) -> bool:
        if self._inline == b"\0" or self._indexes(unit):
            return True
        forms = ("strp", "GNU_strp_alt", "string")
        spellings = (each for form in forms for each in self.spellings(unit, form))
        return any(unit.data.find(spelling, unit.start, unit.end) >= 0 for spelling in spellings)

    def spellings(self, unit: Unit, form: str) -> list[bytes]:
        if form == "string":
            return [self._inline]
        if form.startswith("strx"):
            numbers = self._indexes(unit)
        else:
            numbers = self._offsets_in(unit.file if form == "strp" else unit.file.shared)
        size = fixed_size(form, unit.offset_size) or 0
        return [number.to_bytes(size, "little") for number in numbers if number < 256**size]

    def _offsets_in(self, file: DwarfFile | None) -> list[int]:
        """Returns where the name lies among a file's strings."""
        if file is None:
            return []
        if file not in self._offsets:
            strings = file.sections["str"]
            offsets = list(find_all(strings, self._inline))
            # A name may be the tail of many longer ones, of which the linker has chosen one.
            if len(offsets) > _MOST_STRING_OFFSETS:
                offsets = [at for at in offsets if at == self._known_offset or not strings[at - 1]]
            self._offsets[file] = offsets
        return self._offsets[file]

    def _indexes(self, unit: Unit) -> list[int]:
        """Returns where the name lies in the unit's own table of strings, which clang writes."""
        section, size = unit.file.sections["str_offsets"], unit.offset_size
        if not section or not (base := unit.root.number("str_offsets_base")):
            return []
        # The table's header is its length and then four more bytes.
        end, _ = Cursor(section, base - 2 * size).length()
        table = section[base:end]
        offsets = (offset.to_bytes(size, "little") for offset in self._offsets_in(unit.file))
        return [at // size for offset in offsets for at in find_all(table, offset) if not at % size]


def _possible_definitions(unit: Unit, name: _Name) -> Iterator[int]:
    """Yields each offset at which the unit's bytes look like the start of the name's definition."""
    # For each form of the name, this has the codes that can start a definition, by their distance.
    starts: dict[str, dict[int, tuple[bytes, ...]]] = {}
    for code, abbreviation in unit.abbreviations.items():
        is_definition = abbreviation.tag in RECORD_TAGS and "byte_size" in abbreviation.names
        if is_definition and abbreviation.name_position:
            before, form = abbreviation.name_position
            codes, distance = starts.setdefault(form, {}), before + len(_leb128(code))
            codes[distance] = (*codes.get(distance, ()), _leb128(code))
    for form, codes in starts.items():
        for spelling in name.spellings(unit, form):
            for at in find_all(unit.data, spelling, unit.start, unit.end):
                for distance, possible in codes.items():
                    if unit.data.startswith(possible, at - distance):
                        yield at - distance


def _likeness(unit: Unit, offset: int) -> tuple[object, ...] | None:
    """Returns what the copies of a definition share, or None if the bytes there are none."""
    with suppress(DamagedDebugInfo, *DAMAGE_ERRORS):
        entry = unit.entry(offset)
        first = next(entry.children(), entry)
        if first.tag in _CHILD_TAGS:
            # Following the references makes chance bytes fail.
            first_type = first.reference("type")
            line, size = entry.number("decl_line"), entry.number("byte_size")
            return entry.name, line, size, first.name, first_type and first_type.tag
    return None


def _leb128(number: int) -> bytes:
    return (
        bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _leb128(number >> 7)
    )
