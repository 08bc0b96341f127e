"""Looks up the functions and variables of a binary by name or by address."""

from xprobe.selectors import Selector
from xprobe.target.binary.elf import Elf
from xprobe.target.binary.go_header import find_go_header
from xprobe.target.binary.go_table import GoTable
from xprobe.target.binary.mini_debug_info import mini_debug_info
from xprobe.target.binary.names import spelled_words
from xprobe.target.binary.tables import ElfTable, Symbol
from xprobe.text import close_names

__all__ = ["Symbol", "Symbols"]

_MOST_COMPARED_NAMES = 20_000


class Symbols:
    """Searches a binary's exported symbols, and the best table that there is of its others.

    That is the table of its debug file, or its own, or its MiniDebugInfo's, or else Go's.
    """

    def __init__(self, elf: Elf, debug: Elf | None = None, exported_only: bool = False) -> None:
        self._elf = elf
        exported = elf.section(".dynsym")
        self._elf_tables = [ElfTable(elf, exported)] if exported else []
        self._go_table: GoTable | None = None
        # A stripped binary's functions are named only if they are exported, or written in Go.
        self.is_stripped = True
        if not exported_only:
            self._add_private_table(debug or elf)
        self._tables: list[ElfTable | GoTable] = [*self._elf_tables]
        if self._go_table:
            self._tables.append(self._go_table)

    def _add_private_table(self, file: Elf) -> None:
        if not file.section(".symtab"):
            file = mini_debug_info(self._elf) or file
        if section := file.section(".symtab"):
            self._elf_tables.append(ElfTable(file, section))
            self.is_stripped = False
        elif header := find_go_header(self._elf):
            self._go_table = GoTable(self._elf, header)

    @property
    def uses_go_table(self) -> bool:
        """Says whether the names come from Go's own table, which has no variable and no C code."""
        return self._go_table is not None

    def functions(self, words: list[bytes]) -> list[Symbol]:
        """Returns the functions whose ELF names contain all the words."""
        unique: dict[tuple[str, int], Symbol] = {}
        for table in self._tables:
            for symbol in table.functions(words):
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

    def has(self, selector: Selector) -> bool:
        """Says whether the selector names any function. It stops at the first."""
        words = spelled_words(selector.name.text)
        return any(
            self._elf.is_code(symbol.address) and symbol.name.is_selected_by(selector)
            for table in self._tables
            for symbol in table.functions(words)
        )

    def data(self, name: str) -> Symbol | None:
        """Returns the symbol of the variable that has exactly this name."""
        for table in self._elf_tables:
            for symbol in table.variables(name.encode()):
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
        for table in self._elf_tables:
            for symbol in table.variables(prefix.encode()):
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
        if not any(table.may_have(address) for table in self._elf_tables):
            return list(self._go_table.functions_at(address)) if self._go_table else []
        return [symbol for symbol in self.functions([]) if symbol.address == address]

    def bounds_around(self, address: int) -> range | None:
        """Returns the addresses of the function that holds `address`, going by symbol sizes."""
        found = filter(None, (table.bounds_before(address) for table in self._tables))
        nearest = max(found, key=lambda bounds: (bounds.start, bounds.stop), default=None)
        return nearest if nearest and address in nearest else None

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
        if sum(table.count for table in self._tables) < _MOST_COMPARED_NAMES:
            return [[]]
        words = spelled_words(wanted)
        if len(words) > 1:
            return [words, *(words[:index] + words[index + 1 :] for index in range(len(words)))]
        word = words[0] if words else b""
        middle = len(word) // 2
        return [words, [word[:middle]], [word[middle:]]]
