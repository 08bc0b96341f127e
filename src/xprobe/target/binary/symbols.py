"""Looks up the functions and variables of a binary by name or by address.

The tables are searched as bytes, because parsing half a million entries takes seconds.
"""

import bisect
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from xprobe.selectors import Selector
from xprobe.target.binary.elf import Elf, Section
from xprobe.target.binary.names import FunctionName, spelled_words
from xprobe.target.byte_search import find_all
from xprobe.text import close_names, decode

_ENTRY = struct.Struct("<IBBHQQ")
_ADDRESS_FIELD = 8
# An entry's `info` has the symbol's type in its low four bits, and its binding in the rest.
_OBJECT, _FUNCTION, _IFUNC = 1, 2, 10
_LOCAL, _WEAK = 0, 2
_HIDDEN_VERSION = 0x8000
_VERSION_BYTES = 20
# Names may share their bytes, but no linker's are this many times the size of their tables.
_MOST_SHARING = 32
# Past this many candidate name offsets, reading every name is the faster way.
_MOST_CANDIDATES = 500_000
_MOST_COMPARED_NAMES = 20_000


@dataclass(frozen=True)
class Symbol:
    name: FunctionName
    address: int
    size: int
    is_ifunc: bool = False
    is_weak: bool = False
    is_local: bool = False


def _symbol(name: FunctionName, address: int, size: int, info: int) -> Symbol:
    binding = info >> 4
    return Symbol(name, address, size, info & 15 == _IFUNC, binding == _WEAK, binding == _LOCAL)


class _Table:
    """Holds the bytes of one symbol table and of its string table."""

    def __init__(self, elf: Elf, section: Section) -> None:
        self._elf = elf
        with elf.parsing():
            self.names = elf.contents(elf.sections[section.link]) + b"\0"
            entries = elf.contents(section)
            self.entries = entries[: len(entries) - len(entries) % _ENTRY.size]
            self.versions = _versions(elf) if section.type == "SHT_DYNSYM" else {}

    def containing(self, words: list[bytes], types: tuple[int, ...]) -> Iterator[Symbol]:
        """Yields the defined symbols of these types whose names contain all the words."""
        name_bytes_left = _MOST_SHARING * (len(self.names) + len(self.entries))
        for index in self._candidate_indexes(words):
            entry = _ENTRY.unpack_from(self.entries, index * _ENTRY.size)
            name_offset, info, _, section, address, size = entry
            if section and info & 15 in types:
                name = self.names[name_offset : self.names.find(b"\0", name_offset)]
                name_bytes_left -= len(name)
                if name_bytes_left < 0:
                    raise self._elf.unreadable("its symbols' names overlap")
                if name and all(word in name for word in words):
                    stem, mark, version = decode(name).partition("@")
                    named = FunctionName(stem, self.versions.get(index, mark + version))
                    yield _symbol(named, address, size, info)

    def functions_at(self, address: int) -> Iterator[Symbol]:
        """Yields the plain functions that start at `address`, without their versions."""
        for hit in find_all(self.entries, struct.pack("<Q", address)):
            if hit % _ENTRY.size != _ADDRESS_FIELD:
                continue
            name_offset, info, _, _, _, size = _ENTRY.unpack_from(
                self.entries, hit - _ADDRESS_FIELD
            )
            name = decode(self.names[name_offset : self.names.find(b"\0", name_offset)])
            if (stem := name.partition("@")[0]) and info & 15 == _FUNCTION:
                yield _symbol(FunctionName(stem), address, size, info)

    def _candidate_indexes(self, words: list[bytes]) -> Iterable[int]:
        """Returns the indexes of the entries whose names may contain all the words."""
        name_offsets = memoryview(self.entries).cast("I")[:: _ENTRY.size // 4]
        starts = self._name_starts(words)
        if starts is None:
            return range(len(name_offsets))
        if not starts:
            return []
        return [index for index, offset in enumerate(name_offsets) if offset in starts]

    @cached_property
    def _excerpt(self) -> bytes:
        """Returns a 64th of the string table, which is enough to see which word is rarest."""
        return b"".join(self.names[at : at + 1024] for at in range(0, len(self.names), 65536))

    def _name_starts(self, words: list[bytes]) -> set[int] | None:
        """Returns the offsets at which a name with all the words could start, or None for any."""
        needles = [word for word in words if len(word) > 1]
        if not needles:
            return None
        needle = min(needles, key=self._excerpt.count)
        starts: set[int] = set()
        hit = self.names.find(needle)
        while hit >= 0:
            start, end = self.names.rfind(b"\0", 0, hit) + 1, self.names.find(b"\0", hit)
            # Linkers let a name be the tail of a longer one.
            last = min(self.names.rfind(word, start, end) for word in words)
            if len(starts) + last - start > _MOST_CANDIDATES:
                return None
            starts.update(range(start, last + 1))
            hit = self.names.find(needle, end)
        return starts


def _versions(elf: Elf) -> dict[int, str]:
    """Maps a symbol's index in .dynsym to `@@V` for its default version, or `@V` for an old one."""
    definitions = elf.parser.get_section_by_name(".gnu.version_d")
    if definitions is None:
        return {}
    # pyelftools would repeat the last definition as often as a damaged header says.
    most = min(definitions["sh_size"] // _VERSION_BYTES, _HIDDEN_VERSION)
    names = {}
    for version, auxiliaries in islice(definitions.iter_versions(), most):
        # Indexes 0 and 1 stand for local and unversioned symbols.
        if version["vd_ndx"] > 1:
            if (first := next(auxiliaries, None)) is None:
                raise elf.unreadable("a symbol version has no name")
            names[version["vd_ndx"]] = first.name
    versions = {}
    for index, code in enumerate(memoryview(elf.contents(elf.section(".gnu.version"))).cast("H")):
        if (name := names.get(code & ~_HIDDEN_VERSION)) is not None:
            versions[index] = f"@{name}" if code & _HIDDEN_VERSION else f"@@{name}"
    return versions


class Symbols:
    """Searches the symbol tables of a binary, and that of its debug file."""

    def __init__(self, elf: Elf, debug: Elf | None = None, exported_only: bool = False) -> None:
        self._elf = elf
        self.is_stripped = debug is None and elf.section(".symtab") is None
        wanted = [(elf, ".dynsym")]
        if not exported_only:
            wanted.append((debug or elf, ".symtab"))
        self._tables = [
            _Table(file, section) for file, name in wanted if (section := file.section(name))
        ]

    def functions(self, words: list[bytes]) -> list[Symbol]:
        """Returns the functions whose ELF names contain all the words."""
        unique: dict[tuple[str, int], Symbol] = {}
        for table in self._tables:
            for symbol in table.containing(words, (_FUNCTION, _IFUNC)):
                unique.setdefault((symbol.name.symbol, symbol.address), symbol)
        return [symbol for symbol in unique.values() if self._elf.is_code(symbol.address)]

    def select(self, selector: Selector) -> list[tuple[Symbol, list[Symbol]]]:
        """Returns each function that the selector names, together with its cold parts."""
        candidates = self.functions(spelled_words(selector.name.text))
        cold: dict[str, list[Symbol]] = {}
        for symbol in candidates:
            if symbol.name.is_cold_part:
                cold.setdefault(symbol.name.symbol.rpartition(".cold")[0], []).append(symbol)
        return [
            (symbol, cold.get(symbol.name.symbol, []))
            for symbol in candidates
            if symbol.name.is_selected_by(selector)
        ]

    def data(self, name: str) -> Symbol | None:
        """Returns the symbol of the variable that has exactly this name."""
        for table in self._tables:
            for symbol in table.containing([name.encode()], (_OBJECT,)):
                if symbol.name.symbol == name:
                    return symbol
        return None

    def variable(self, name: str) -> int | None:
        """Returns the address in the file of the variable that has exactly this name."""
        symbol = self.data(name)
        return symbol.address if symbol else None

    def variables(self, prefix: str) -> list[int]:
        """Returns the sorted addresses of the variables whose names start with `prefix`."""
        addresses = set()
        for table in self._tables:
            for symbol in table.containing([prefix.encode()], (_OBJECT,)):
                if symbol.name.symbol.startswith(prefix):
                    addresses.add(symbol.address)
        return sorted(addresses)

    def aliases_at(self, address: int) -> list[Symbol]:
        """Returns the names of the function at `address`, in milliseconds even for a huge table.

        Unlike `starting_at`, it leaves out IFUNCs and versions, and may repeat a name.
        """
        return [symbol for table in self._tables for symbol in table.functions_at(address)]

    def is_global_function(self, address: int) -> bool:
        """Says whether code that the compiler never saw could call the function at `address`."""
        return any(not symbol.is_local for symbol in self.aliases_at(address))

    def starting_at(self, address: int) -> list[Symbol]:
        """Returns the functions that start at `address`. It reads every name if there is one."""
        if not any(struct.pack("<Q", address) in table.entries for table in self._tables):
            return []
        return [symbol for symbol in self.functions([]) if symbol.address == address]

    def bounds_around(self, address: int) -> range | None:
        """Returns the addresses of the function that holds `address`, going by symbol sizes."""
        index = bisect.bisect_right(self._bounds, address, key=lambda bounds: bounds.start) - 1
        return self._bounds[index] if index >= 0 and address in self._bounds[index] else None

    def suggestions(self, wanted: str) -> list[str]:
        """Returns the names of functions that are close to `wanted`, for a "Did you mean" hint."""
        searches = self._searches_near(wanted)
        names: set[str] = set()
        for words in searches:
            shortest = sorted(self.functions(words), key=lambda symbol: len(symbol.name.symbol))
            for symbol in shortest[: _MOST_COMPARED_NAMES // len(searches)]:
                if not symbol.name.is_cold_part:
                    names.add(symbol.name.name)
        return close_names(wanted.partition("(")[0].strip("*") or wanted, names)

    def _searches_near(self, wanted: str) -> list[list[bytes]]:
        """Returns lists of words to search for, of which one should avoid the typo in `wanted`.

        Small tables are read whole. Otherwise each word is left out in turn, or each half of the
        only word.
        """
        if sum(len(table.entries) for table in self._tables) < _MOST_COMPARED_NAMES * _ENTRY.size:
            return [[]]
        words = spelled_words(wanted)
        if len(words) > 1:
            return [words, *(words[:index] + words[index + 1 :] for index in range(len(words)))]
        word = words[0] if words else b""
        middle = len(word) // 2
        return [words, [word[:middle]], [word[middle:]]]

    @cached_property
    def _bounds(self) -> list[range]:
        spans = {
            (address, address + size)
            for table in self._tables
            for _, info, _, section, address, size in _ENTRY.iter_unpack(table.entries)
            if section and size and info & 15 in (_FUNCTION, _IFUNC)
        }
        return [range(*span) for span in sorted(spans)]
