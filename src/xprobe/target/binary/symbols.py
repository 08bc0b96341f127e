"""Function symbols. Tables are searched as bytes: parsing half a million entries takes seconds."""

import bisect
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from xprobe.selectors import Selector
from xprobe.target.binary.elf import Elf, Section
from xprobe.target.binary.names import FunctionName, spelled_words
from xprobe.text import close_names, decode

_ENTRY = struct.Struct("<IBBHQQ")
_OBJECT, _FUNCTION, _IFUNC = 1, 2, 10
_WEAK = 2
_HIDDEN_VERSION = 0x8000
_VERSION_BYTES = 20
# Names may share their bytes, but no linker's are this many times the size of their tables.
_MOST_SHARING = 32
# Past this many candidate name offsets, reading every name is the faster way.
_MOST_CANDIDATES = 500_000


@dataclass(frozen=True)
class Symbol:
    name: FunctionName
    address: int
    size: int
    is_ifunc: bool = False
    is_weak: bool = False


class _Table:
    def __init__(self, elf: Elf, section: Section) -> None:
        self._elf = elf
        with elf.parsing():
            self.names = elf.contents(elf.sections[section.link]) + b"\0"
            entries = elf.contents(section)
            self.entries = entries[: len(entries) - len(entries) % _ENTRY.size]
            self.versions = _versions(elf) if section.type == "SHT_DYNSYM" else {}

    def containing(self, words: list[bytes], types: tuple[int, ...]) -> Iterator[Symbol]:
        starts = self._name_starts(words)
        offsets = memoryview(self.entries).cast("I")[:: _ENTRY.size // 4]
        indexes: Iterable[int] = range(len(offsets))
        if starts is not None:
            indexes = [index for index, at in enumerate(offsets) if at in starts] if starts else []
        room = _MOST_SHARING * (len(self.names) + len(self.entries))
        for index in indexes:
            at, info, _, section, address, size = _ENTRY.unpack_from(self.entries, index * 24)
            if section and info & 15 in types:
                name = self.names[at : self.names.find(b"\0", at)]
                if (room := room - len(name)) < 0:
                    raise self._elf.unreadable("its symbols' names overlap")
                if name and all(word in name for word in words):
                    stem, mark, version = decode(name).partition("@")
                    named = FunctionName(stem, self.versions.get(index, mark + version))
                    yield Symbol(named, address, size, info & 15 == _IFUNC, info >> 4 == _WEAK)

    @cached_property
    def _sample(self) -> bytes:
        """A 64th of the names, in which to see which word is rarest."""
        return b"".join(self.names[at : at + 1024] for at in range(0, len(self.names), 65536))

    def _name_starts(self, words: list[bytes]) -> set[int] | None:
        """Where a name that holds all the words could start, or None for anywhere."""
        needles = [word for word in words if len(word) > 1]
        if not needles:
            return None
        needle = min(needles, key=self._sample.count)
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
    """`@V` or `@@V` by index in .dynsym."""
    definitions = elf.parser.get_section_by_name(".gnu.version_d")
    if definitions is None:
        return {}
    # pyelftools would repeat the last one for as long as the header says.
    most = min(definitions["sh_size"] // _VERSION_BYTES, _HIDDEN_VERSION)
    names = {
        version["vd_ndx"]: next(auxiliaries).name
        for version, auxiliaries in islice(definitions.iter_versions(), most)
        if version["vd_ndx"] > 1
    }
    codes = memoryview(elf.contents(elf.section(".gnu.version"))).cast("H")
    return {
        index: ("@" if code & _HIDDEN_VERSION else "@@") + names[code & ~_HIDDEN_VERSION]
        for index, code in enumerate(codes)
        if code & ~_HIDDEN_VERSION in names
    }


class Symbols:
    """The symbols of a binary, with those of its debug file."""

    def __init__(self, elf: Elf, debug: Elf | None = None, exported_only: bool = False) -> None:
        self._elf = elf
        self.is_stripped = debug is None and elf.section(".symtab") is None
        wanted = [(elf, ".dynsym")] + [(debug or elf, ".symtab")] * (not exported_only)
        self._tables = [
            _Table(file, section) for file, name in wanted if (section := file.section(name))
        ]

    def functions(self, words: list[bytes]) -> list[Symbol]:
        """Those whose ELF name contains all the words."""
        unique: dict[tuple[str, int], Symbol] = {}
        for table in self._tables:
            for symbol in table.containing(words, (_FUNCTION, _IFUNC)):
                unique.setdefault((symbol.name.symbol, symbol.address), symbol)
        return [symbol for symbol in unique.values() if self._elf.is_code(symbol.address)]

    def select(self, selector: Selector) -> list[tuple[Symbol, list[Symbol]]]:
        """Each function that the selector names, with its cold parts."""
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
        for table in self._tables:
            for symbol in table.containing([name.encode()], (_OBJECT,)):
                if symbol.name.symbol == name:
                    return symbol
        return None

    def variable(self, name: str) -> int | None:
        symbol = self.data(name)
        return symbol.address if symbol else None

    def variables(self, prefix: str) -> list[int]:
        found = (
            each
            for table in self._tables
            for each in table.containing([prefix.encode()], (_OBJECT,))
        )
        return sorted({each.address for each in found if each.name.symbol.startswith(prefix)})

    def starting_at(self, address: int) -> list[Symbol]:
        if not any(struct.pack("<Q", address) in table.entries for table in self._tables):
            return []
        return [symbol for symbol in self.functions([]) if symbol.address == address]

    def bounds_around(self, address: int) -> range | None:
        index = bisect.bisect_right(self._bounds, address, key=lambda bounds: bounds.start) - 1
        return self._bounds[index] if index >= 0 and address in self._bounds[index] else None

    def suggestions(self, wanted: str) -> list[str]:
        """Names that share a word, or half of one, with `wanted`, and are close to it."""
        words = spelled_words(wanted)
        word = words[-1] if words else b""
        halves = [word[: len(word) // 2], word[len(word) // 2 :]]
        searches = [[*words[:index], *words[index + 1 :]] for index in range(len(words))]
        searches = [words, *searches] if len(words) > 1 else [words, *([half] for half in halves)]
        if sum(len(table.entries) for table in self._tables) < 20_000 * _ENTRY.size:
            searches = [[]]
        names: set[str] = set()
        for search in searches:
            shortest = sorted(self.functions(search), key=lambda symbol: len(symbol.name.symbol))
            named = (symbol.name for symbol in shortest[: 20_000 // len(searches)])
            names.update(name.name for name in named if not name.is_cold_part)
        return close_names(wanted.partition("(")[0].strip("*") or wanted, names)

    @cached_property
    def _bounds(self) -> list[range]:
        spans = {
            (address, address + size)
            for table in self._tables
            for _, info, _, section, address, size in _ENTRY.iter_unpack(table.entries)
            if section and size and info & 15 in (_FUNCTION, _IFUNC)
        }
        return [range(*span) for span in sorted(spans)]
