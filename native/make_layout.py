"""Writes the ctypes of C headers as Python source. CMake runs this; xprobe.native loads the result.

It takes every enumerator and string macro named XP_*, and every struct named xp_*. They are read
from what the compiler makes of the headers, and the compiler then checks each value, size and
offset of the result. A struct that ctypes would not lay out in the same way fails the build.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elftools.dwarf.die import DIE
from elftools.dwarf.enums import ENUM_DW_ATE
from elftools.elf.elffile import ELFFile

ALIASES = {"DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_atomic_type"}
PREAMBLE = """\
# Made by make_layout.py from C headers.
import ctypes

constants, structs = {}, {}


def struct(name, fields):
    structs[name] = type(name, (ctypes.Structure,), {"_fields_": fields})

"""


class LayoutError(Exception):
    """Says that the headers hold something that Python would get wrong."""


class Headers:
    """Compiles C source that comes after the headers."""

    def __init__(self, compiler: list[str], paths: list[Path]) -> None:
        self._compiler = compiler
        self._includes = "".join(f'#include "{path.resolve()}"\n' for path in paths)

    def compile(self, source: str, *options: str) -> str:
        command = [*self._compiler, *options, "-x", "c", "-"]
        done = subprocess.run(
            command, input=self._includes + source, capture_output=True, text=True
        )
        if done.returncode != 0:
            raise LayoutError(done.stderr)
        return done.stdout


def string_macros(headers: Headers) -> list[str]:
    """Returns the names, without XP_, of the macros that expand to strings."""
    names = re.findall(r"^#define XP_(\w+) ", headers.compile("", "-E", "-dM"), re.MULTILINE)
    expanded = headers.compile("".join(f'"{name}" = XP_{name};\n' for name in names), "-E", "-P")
    return sorted(re.findall(r'^"(\w+)" =\s*"', expanded, re.MULTILINE))


def read_string(elf: ELFFile, symbol_name: str) -> str:
    """Returns the value of a string constant in a compiled library."""
    [symbol] = elf.get_section_by_name(".symtab").get_symbol_by_name(symbol_name)
    section = elf.get_section(symbol["st_shndx"])
    start = symbol["st_value"] - section["sh_addr"]
    return str(section.data()[start : start + symbol["st_size"] - 1], "utf-8")


def attribute(die: DIE, name: str, default: Any = None) -> Any:
    found = die.attributes.get(f"DW_AT_{name}")
    return default if found is None else found.value


def name_of(die: DIE) -> str:
    return str(attribute(die, "name", b""), "utf-8")


def type_of(die: DIE) -> DIE:
    return die.get_DIE_from_attribute("DW_AT_type")


def is_our_struct(die: DIE) -> bool:
    is_defined = die.tag == "DW_TAG_structure_type" and not attribute(die, "declaration")
    return is_defined and name_of(die).startswith("xp_")


def scalar_ctype(die: DIE) -> str:
    """Returns the Python source of the ctypes type for a C base type."""
    encoding, bits = attribute(die, "encoding"), 8 * attribute(die, "byte_size")
    if name_of(die) in ("char", "float", "double"):
        return f"ctypes.c_{name_of(die)}"
    if encoding == ENUM_DW_ATE["DW_ATE_boolean"]:
        return "ctypes.c_bool"
    for prefix, sign in (("int", "signed"), ("uint", "unsigned")):
        encodings = ENUM_DW_ATE[f"DW_ATE_{sign}"], ENUM_DW_ATE[f"DW_ATE_{sign}_char"]
        if encoding in encodings and bits <= 64:
            return f"ctypes.c_{prefix}{bits}"
    raise LayoutError(f"the type {name_of(die)} is not supported")


def array_length(dimension: DIE) -> int:
    """Returns the number of elements, which is 0 for a flexible array."""
    return int(attribute(dimension, "count", attribute(dimension, "upper_bound", -1) + 1))


class Structs:
    """Collects the Python source of structs, each after those that it contains."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}

    def add(self, die: DIE) -> str:
        """Adds a struct, and returns its name in Python."""
        name = name_of(die).removeprefix("xp_")
        if name not in self.sources:
            members = [child for child in die.iter_children() if child.tag == "DW_TAG_member"]
            fields = "".join(f"    {self._field(die, member)},\n" for member in members)
            self.sources[name] = f"struct({name!r}, [\n{fields}])\n"
        return name

    def _field(self, owner: DIE, member: DIE) -> str:
        try:
            if not name_of(member):
                raise LayoutError("a member needs a name")
            if attribute(member, "bit_size"):
                raise LayoutError("bit fields are not supported")
            return f"({name_of(member)!r}, {self._ctype(type_of(member))})"
        except LayoutError as error:
            raise LayoutError(f"{name_of(owner)}.{name_of(member)}: {error}") from None

    def _ctype(self, die: DIE) -> str:
        if die.tag in ALIASES or die.tag == "DW_TAG_enumeration_type":
            return self._ctype(type_of(die))
        if die.tag == "DW_TAG_base_type":
            return scalar_ctype(die)
        if die.tag == "DW_TAG_pointer_type":
            return "ctypes.c_void_p"
        if die.tag == "DW_TAG_array_type":
            lengths = [array_length(dimension) for dimension in die.iter_children()]
            return " * ".join([self._ctype(type_of(die)), *map(str, reversed(lengths))])
        if is_our_struct(die):
            return f"structs[{self.add(die)!r}]"
        raise LayoutError("a member may be a scalar, a pointer, an array or a struct named xp_*")


def translate(headers: Headers) -> str:
    """Returns Python source that fills the dicts `constants` and `structs`."""
    strings = string_macros(headers)
    source = "".join(f"const char string_{name}[] = XP_{name};\n" for name in strings)
    structs = Structs()
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "types.so")
        options = "-g", "-fno-eliminate-unused-debug-types", "-shared", "-fPIC", "-nostdlib"
        headers.compile(source, *options, "-o", str(library))
        with library.open("rb") as file:
            elf = ELFFile(file)
            constants = {name: read_string(elf, f"string_{name}") for name in strings}
            for unit in elf.get_dwarf_info().iter_CUs():
                for die in list(unit.iter_DIEs()):
                    if die.tag == "DW_TAG_enumerator" and name_of(die).startswith("XP_"):
                        constants[name_of(die).removeprefix("XP_")] = attribute(die, "const_value")
                    elif is_our_struct(die):
                        structs.add(die)
    lines = [f"constants[{name!r}] = {value!r}\n" for name, value in constants.items()]
    return "".join([PREAMBLE, *lines, *structs.sources.values()])


def claims(python_source: str) -> Iterator[str]:
    """Yields, as C conditions, all that Python will believe about the headers."""
    layout: dict[str, Any] = {}
    exec(python_source, layout)
    for name, value in layout["constants"].items():
        if isinstance(value, int):
            yield f"(__int128)XP_{name} == {'-' if value < 0 else ''}(__int128){abs(value)}u"
    for name, struct in layout["structs"].items():
        yield f"sizeof(struct xp_{name}) == {ctypes.sizeof(struct)}"
        for member, _ in struct._fields_:
            field = getattr(struct, member)
            yield f"__builtin_offsetof(struct xp_{name}, {member}) == {field.offset}"
            if field.size:
                yield f"sizeof(((struct xp_{name} *)0)->{member}) == {field.size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("headers", type=Path, nargs="+")
    parser.add_argument("--compiler", nargs=argparse.REMAINDER, default=["cc"])
    arguments = parser.parse_args()
    headers = Headers(arguments.compiler, arguments.headers)
    try:
        source = translate(headers)
        checks = [f'_Static_assert({claim}, "ctypes has {claim}");\n' for claim in claims(source)]
        headers.compile("".join(checks), "-fsyntax-only")
    except LayoutError as error:
        sys.exit(f"Cannot make {arguments.output.name}: {error}")
    arguments.output.write_text(source)


if __name__ == "__main__":
    main()
