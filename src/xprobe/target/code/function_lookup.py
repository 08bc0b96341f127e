"""Finds the functions that selectors name in one binary, whatever is to probe them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from xprobe import progress
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.binary.symbols import Symbol
from xprobe.target.code.binary import Binary
from xprobe.target.code.ifunc import implementations
from xprobe.text import did_you_mean, listing

MOST_FUNCTIONS = 10_000

# Given a selector, a symbol that it matches and the binary's path, says whether to keep the match.
SymbolFilter = Callable[[Selector, str, str], bool]


@dataclass
class Function:
    """Describes one selected function, with all the symbols and selectors that name it."""

    address: int
    name: str
    # Its names, without the suffix of a compiler's copy or of an old version.
    base_names: set[str]
    size: int = 0
    # The parts that the compiler has moved out of line.
    cold: list[Symbol] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    selectors: list[Selector] = field(default_factory=list)
    is_behind_ifunc: bool = False
    # Whether this is an instruction inside a function, given by offset. That has no span.
    is_interior: bool = False


def find_functions(
    binary: Binary,
    selectors: Sequence[Selector],
    warnings: list[Notice],
    accepts: SymbolFilter | None = None,
) -> list[Function]:
    """Returns the selected functions, one for each address, and adds to `warnings`.

    `accepts` can narrow the matches by name, before they count towards the limit.
    """
    found: dict[int, Function] = {}
    for selector in selectors:
        for function in _selected(binary, selector, warnings, accepts):
            first = found.setdefault(function.address, function)
            first.symbols = list(dict.fromkeys(first.symbols + function.symbols))
            first.cold = first.cold or function.cold
            if selector not in first.selectors:
                first.selectors.append(selector)
            # Under a glob, plain aliases such as __libc_malloc get no warning.
            is_public_ifunc = function.is_behind_ifunc and not function.name.startswith("_")
            is_alias = not function.base_names <= first.base_names
            if is_alias and (is_public_ifunc or not selector.name.is_glob):
                message = f"{function.name} is the same code as {first.name}, and is counted so."
                warnings.append(
                    Notice(code=NoticeCode.SHARED_CODE, message=message, selector=selector.text)
                )
            first.base_names |= function.base_names
    return list(found.values())


def _selected(
    binary: Binary, selector: Selector, warnings: list[Notice], accepts: SymbolFilter | None
) -> Iterator[Function]:
    """Yields one selector's functions. An address comes once for each of its names."""
    if selector.offset is not None:
        yield from _at_offset(binary, selector, selector.offset)
        return
    matches = [
        (symbol, cold)
        for symbol, cold in binary.symbols.select(selector)
        if not accepts or accepts(selector, symbol.name.symbol, binary.image.path)
    ]
    if len(matches) > MOST_FUNCTIONS:
        raise XprobeError(
            Code.LIMIT_EXCEEDED,
            f"{selector.text} matches {len(matches):,} functions; the limit is {MOST_FUNCTIONS:,}.",
            ["Narrow the glob. `xprobe list --pid PID GLOB` shows what it matches."],
        )
    matches.sort(key=lambda match: _alias_order(match[0]))
    for symbol, cold in matches:
        name = selector.signature or symbol.name.name
        base_name, symbols = symbol.name.qualified, [symbol.name.symbol + symbol.name.version]
        if symbol.is_ifunc:
            addresses = _behind_ifunc(binary, selector, symbol, warnings)
            yield from (
                Function(address, name, {base_name}, symbols=symbols, is_behind_ifunc=True)
                for address in addresses
            )
        else:
            yield Function(symbol.address, name, {base_name}, symbol.size, cold, symbols)
    whole = {symbol.address: symbol.name for symbol, _ in matches if not symbol.name.is_variant}
    if not selector.name.is_glob and len(whole) > len({full.name for full in whole.values()}):
        warnings.append(_overloaded(selector, sorted(full.signature for full in whole.values())))


def _alias_order(symbol: Symbol) -> tuple[bool, int, bool, str]:
    """Returns a sort key that puts a function's best-known alias first, to give it its name."""
    name = symbol.name
    return name.is_variant, name.symbol.count("_"), symbol.is_weak, name.symbol


def _overloaded(selector: Selector, signatures: list[str]) -> Notice:
    """Returns the warning for a name that several overloads share."""
    return Notice(
        code=NoticeCode.SEVERAL_FUNCTIONS,
        message=f"{selector.text} names {len(signatures)} functions, which are measured together: "
        f"{listing(signatures, 3)}. Choose one with symbol=SIGNATURE or +0xOFFSET.",
        selector=selector.text,
        names=signatures,
    )


def _behind_ifunc(
    binary: Binary, selector: Selector, symbol: Symbol, warnings: list[Notice]
) -> list[int]:
    """Returns the addresses of an IFUNC's implementations. Its own symbol is only a resolver."""
    addresses = implementations(binary.image, binary.code, symbol)
    name = symbol.name.name
    if not addresses:
        error = XprobeError(
            Code.UNSUPPORTED_PROBE_SITE,
            f"{name} is an IFUNC whose code is not in {binary.image.label}, or cannot be found "
            "there. Code in the vDSO takes no probes.",
            ["Probe a function that calls it."],
        )
        if not selector.name.is_glob:
            raise error
        warnings.append(error_notice(error, selector.text))
    elif not selector.name.is_glob:
        probed = "its implementation in use is" if len(addresses) == 1 else "all its variants are"
        message = (
            f"{name} is an IFUNC: {probed} probed. Calls by any other name that reach the same "
            "code count too, as memmove's do for memcpy."
        )
        warnings.append(Notice(code=NoticeCode.IFUNC, message=message, selector=selector.text))
    return addresses


def _at_offset(binary: Binary, selector: Selector, offset: int) -> Iterator[Function]:
    """Yields the function or instruction at a file offset. Raises if a probe there is unsafe."""
    address = binary.elf.address_at(offset)
    part = None if address is None else binary.code.part_at(address)
    if address is None or part is None:
        return
    named = binary.symbols.starting_at(address)
    starts_named_function = any(not symbol.name.is_cold_part for symbol in named)
    # Unwind information shows whether code with no symbol starts with the stack as a call left it.
    starts_unnamed_function = (
        address == part.bounds.start
        and not named
        and part.rule_at(address) in (None, binary.code.arch.entry_rule)
    )
    if starts_named_function or starts_unnamed_function:
        name = named[0].name.name if named else f"+{offset:#x}"
        yield Function(address, name, {name}, symbols=[symbol.name.symbol for symbol in named])
        return
    start = f"+{binary.offset(part.bounds.start):#x}"
    instructions = part.from_entry(part.bounds.start)
    if not any(
        instruction.address == address and instruction.probeable for instruction in instructions
    ):
        raise XprobeError(
            Code.UNSUPPORTED_PROBE_SITE,
            f"+{offset:#x} is not the start of an instruction that can take a probe. A breakpoint "
            "there would corrupt the target.",
            [f"The code around it starts at {start}; `objdump -dF` prints file offsets."],
        )
    if selector.boundary != "begin":
        raise XprobeError(
            Code.UNSUPPORTED_PROBE_SITE,
            f"+{offset:#x} is inside a function, so it has no return of its own.",
            [f"Add :entry to record that instruction, or give the function's start, {start}."],
        )
    yield Function(address, f"+{offset:#x}", {f"+{offset:#x}"}, is_interior=True)


def function_not_found(selector: Selector, binaries: Sequence[Binary]) -> XprobeError:
    """Returns the error for a selector that matches nothing in `binaries`, with suggestions."""
    where = listing([binary.image.label for binary in binaries], 3)
    if selector.offset is not None:
        return XprobeError(
            Code.SYMBOL_NOT_FOUND,
            f"File offset {selector.offset:#x} is in no known function of {where}.",
            ["Give a file offset, not an address: `objdump -dF` prints them."],
            {"selector": selector.text},
        )
    wanted = selector.name.text
    with progress.step("looking for similar names"):
        close = [name for binary in binaries[:8] for name in binary.symbols.suggestions(wanted)]
    hints = did_you_mean(list(dict.fromkeys(close)))
    if selector.signature and wanted.partition("(")[0] in close:
        hints = ["That name exists with other arguments: `xprobe list` prints its signatures."]
    if len(binaries) == 1 and binaries[0].symbols.is_stripped:
        hints.append(_stripped_hint(binaries[0]))
    hints.append("An inlined function has no symbol. `xprobe list --pid PID GLOB` shows the rest.")
    return XprobeError(
        Code.SYMBOL_NOT_FOUND,
        f"There is no function {wanted!r} in {where}.",
        hints,
        {"selector": selector.text, "suggestions": close},
    )


def _stripped_hint(binary: Binary) -> str:
    """Says which names a stripped binary lacks, and how to get them."""
    if binary.symbols.uses_go_table:
        return (
            "The binary is stripped. Its Go functions keep their names, but its C functions have "
            "none, and before Go 1.21 a generic function is called NAME[...]."
        )
    if binary.elf.is_go:
        return (
            "The binary is stripped, and xprobe reads Go's own table of names only from Go 1.18 "
            "on, if it is intact. Build it without -ldflags=-s."
        )
    if build_id := binary.elf.build_id:
        return (
            "The binary is stripped, and no debug file was found for it. Install its debug "
            f"symbols, fetch them with `debuginfod-find debuginfo {build_id}`, or use "
            "+0xFILE_OFFSET."
        )
    return (
        "The binary is stripped, and no debug file was found for it. Install its debug symbols, "
        "or use +0xFILE_OFFSET."
    )
