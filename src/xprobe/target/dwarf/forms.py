"""Decodes the numbers and the attribute forms of DWARF, for 64-bit little-endian targets.

Forms, tags and attributes go by the standard's names, without a prefix such as `DW_FORM_`.
"""

from elftools.dwarf import enums

from xprobe.target.dwarf.sections import DamagedDebugInfo

_LONGEST_LEB128 = 19
_SIZES = {
    **dict.fromkeys(["flag_present", "implicit_const"], 0),
    **dict.fromkeys(["data1", "ref1", "flag", "strx1", "addrx1"], 1),
    **dict.fromkeys(["data2", "ref2", "strx2", "addrx2"], 2),
    **dict.fromkeys(["strx3", "addrx3"], 3),
    **dict.fromkeys(["data4", "ref4", "strx4", "addrx4", "ref_sup4"], 4),
    **dict.fromkeys(["data8", "ref8", "addr", "ref_sig8", "ref_sup8"], 8),
    "data16": 16,
}
_OFFSETS = {
    *("strp", "line_strp", "strp_sup", "GNU_strp_alt"),
    *("sec_offset", "ref_addr", "GNU_ref_alt"),
}
_UNSIGNED = {"udata", "ref_udata", "strx", "addrx", "loclistx", "rnglistx"}
_UNSIGNED |= {"GNU_addr_index", "GNU_str_index"}
_BLOCK_LENGTH_SIZES = {"block1": 1, "block2": 2, "block4": 4}


def _names(numbers: dict[str, int], prefix: str) -> dict[int, str]:
    return {
        number: name.removeprefix(prefix)
        for name, number in numbers.items()
        if name.startswith(prefix)
    }


TAGS = _names(enums.ENUM_DW_TAG, "DW_TAG_")
ATTRIBUTES = _names(enums.ENUM_DW_AT, "DW_AT_")
FORMS = _names(enums.ENUM_DW_FORM, "DW_FORM_")


def fixed_size(form: str, offset_size: int) -> int | None:
    """Returns how many bytes a form takes, or None if that depends on its value."""
    return offset_size if form in _OFFSETS else _SIZES.get(form)


class Cursor:
    """Reads one thing after another from a section."""

    def __init__(self, data: bytes, at: int = 0) -> None:
        self.data = data
        self.at = at

    def take(self, size: int) -> bytes:
        taken = self.data[self.at : self.at + size]
        if len(taken) != size:
            raise DamagedDebugInfo("a record runs past the end of its section")
        self.at += size
        return taken

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def leb128(self, is_signed: bool = False) -> int:
        number = 0
        for shift in range(0, 7 * _LONGEST_LEB128, 7):
            byte = self.data[self.at]
            self.at += 1
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number - (0x80 << shift) if is_signed and byte & 0x40 else number
        raise DamagedDebugInfo("a number has no end")

    def string(self) -> bytes:
        start, self.at = self.at, self.data.index(b"\0", self.at) + 1
        return self.data[start : self.at - 1]

    def length(self) -> tuple[int, int]:
        """Reads the length that starts a unit. Returns the unit's end, and its size of offsets."""
        length, offset_size = self.number(4), 4
        if length == 0xFFFFFFFF:
            length, offset_size = self.number(8), 8
        if self.at + length > len(self.data):
            raise DamagedDebugInfo("a unit runs past the end of its section")
        return self.at + length, offset_size

    def value(self, form: str, offset_size: int) -> int | bytes:
        """Reads an attribute as it is stored, without following an index or an offset."""
        if form == "exprloc" or form == "block":
            return self.take(self.leb128())
        if form == "string":
            return self.string()
        if (size := fixed_size(form, offset_size)) is not None:
            return self.number(size)
        if form in _UNSIGNED or form == "sdata":
            return self.leb128(is_signed=form == "sdata")
        if form in _BLOCK_LENGTH_SIZES:
            return self.take(self.number(_BLOCK_LENGTH_SIZES[form]))
        raise DamagedDebugInfo(f"an attribute has the unknown form {form}")
