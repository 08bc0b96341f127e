"""Reads the lists that DWARF keys by address: the ranges of code, and a variable's locations."""

from collections.abc import Iterator

from xprobe.target.dwarf.forms import Cursor
from xprobe.target.dwarf.units import Entry

# These are the kinds of item in a list of DWARF 5, in the order of their numbers.
_INDEXED = ("end_of_list", "base_addressx", "startx_endx", "startx_length", "offset_pair")
_DIRECT = ("base_address", "start_end", "start_length")
_KINDS = {
    "rnglists": (*_INDEXED, *_DIRECT),
    "loclists": (*_INDEXED, "default_location", *_DIRECT),
}
# Before DWARF 5, an item that starts with this sets the base address.
_NEW_BASE = 2**64 - 1


def code_ranges(entry: Entry) -> list[range]:
    """Returns the addresses of the code of a unit or a function."""
    if "ranges" in entry.attributes:
        return [addresses for addresses, _ in _items(entry, "ranges")]
    low, high = entry.address("low_pc"), entry.address("high_pc")
    if low is None or high is None:
        return []
    is_length = not entry.attributes["high_pc"][0].startswith("addr")
    return [range(low, low + high if is_length else high)]


def location_at_entry(variable: Entry, address: int) -> bytes | None:
    """Returns the expression that a variable's location list has for a function's first address.

    If the source changes a parameter before any instruction runs, gcc gives the original an empty
    range at that address, ahead of the others.
    """
    for addresses, expression in _items(variable, "location"):
        if address in addresses or addresses.start == address:
            return expression
    return None


def _items(entry: Entry, attribute: str) -> Iterator[tuple[range, bytes]]:
    """Yields the addresses of each item of a list, with its expression if it is a location."""
    unit, offset = entry.unit, entry.number(attribute)
    if offset is None:
        return iter(())
    if unit.version < 5:
        return _old_items(entry, "ranges" if attribute == "ranges" else "loc", offset)
    section = "rnglists" if attribute == "ranges" else "loclists"
    if entry.attributes[attribute][0] in ("rnglistx", "loclistx"):
        base = f"{section}_base"
        offset = unit.table_item(section, base, offset, unit.offset_size)
        offset += unit.root.number(base) or 0
    return _new_items(entry, section, offset)


def _old_items(entry: Entry, section: str, offset: int) -> Iterator[tuple[range, bytes]]:
    cursor = Cursor(entry.unit.file.sections[section], offset)
    base = entry.unit.root.address("low_pc") or 0
    while True:
        start, end = cursor.number(8), cursor.number(8)
        if start == _NEW_BASE:
            base = end
        elif start or end:
            expression = cursor.take(cursor.number(2)) if section == "loc" else b""
            yield range(base + start, base + end), expression
        else:
            return


def _new_items(entry: Entry, section: str, offset: int) -> Iterator[tuple[range, bytes]]:
    unit = entry.unit
    cursor = Cursor(unit.file.sections[section], offset)
    base = unit.root.address("low_pc") or 0

    def address(is_indexed: bool) -> int:
        return unit.indexed_address(cursor.leb128()) if is_indexed else cursor.number(8)

    while (kind := _KINDS[section][cursor.number(1)]) != "end_of_list":
        if kind in ("base_address", "base_addressx"):
            base = address(kind == "base_addressx")
            continue
        if kind == "offset_pair":
            start, end = base + cursor.leb128(), base + cursor.leb128()
        elif kind in ("start_end", "startx_endx"):
            start, end = address(kind == "startx_endx"), address(kind == "startx_endx")
        elif kind in ("start_length", "startx_length"):
            start = address(kind == "startx_length")
            end = start + cursor.leb128()
        else:
            # A default location says nothing of the function's entry in particular.
            start = end = 0
        yield range(start, end), cursor.take(cursor.leb128()) if section == "loclists" else b""
