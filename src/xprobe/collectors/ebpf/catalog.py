"""Lists the selectors that `xprobe list` prints for this collector."""

import os
from collections import Counter
from collections.abc import Iterator

from xprobe.collectors.ebpf.parameters import (
    MOST_DESCRIBED,
    Description,
    FunctionDescriber,
    syscall_description,
    usdt_parameters,
)
from xprobe.collectors.ebpf.probes.tracepoints import tracefs_events, tracepoint_names
from xprobe.collectors.protocol import Listing
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.selectors import Pattern, quote
from xprobe.selectors.fields import SEPARATOR
from xprobe.target.binary.file_names import names_of
from xprobe.target.binary.names import spelled_words
from xprobe.target.binary.symbols import Symbol
from xprobe.target.binary.usdt import UsdtSite, usdt_sites
from xprobe.target.code.binary import Binary
from xprobe.target.linux import syscall_numbers
from xprobe.target.process.images import mapped_images
from xprobe.target.process.process import Process

_HEADS: tuple[str, ...] = ("uprobe", "usdt", "syscall", "tracepoint")


def catalog(process: Process, pattern: Pattern) -> Iterator[Listing | Notice]:
    """Yields the selectors that match, and a notice for each thing that cannot be read.

    A pattern that starts as a selector does is matched field by field. Any other is matched against
    names alone.
    """
    head, _, rest = pattern.text.partition(":")
    heads, binary = _HEADS, Pattern("*")
    if head in _HEADS and not rest.startswith(":"):
        heads, pattern = (head,), Pattern(rest or "*")
        if head in ("uprobe", "usdt"):
            first, *last = SEPARATOR.split(pattern.text, maxsplit=1)
            binary, pattern = Pattern(first), Pattern(last[0] if last else "*")
    if "uprobe" in heads or "usdt" in heads:
        yield from _in_images(process, heads, binary, pattern)
    if "syscall" in heads:
        names = filter(pattern.matches, sorted(syscall_numbers()))
        for name in names:
            fields = syscall_description(name).fields
            yield Listing(selector=f"syscall:{name}", kind="syscall", name=name, **fields)
    if "tracepoint" in heads:
        try:
            with tracefs_events() as events:
                yield from _scoped("tracepoint", "tracepoint", tracepoint_names(events), pattern)
        except XprobeError as error:
            yield error_notice(error)


def _in_images(
    process: Process, heads: tuple[str, ...], wanted: Pattern, pattern: Pattern
) -> list[Listing | Notice]:
    """Returns the matching functions and USDT probes of the mapped files that `wanted` names."""
    images = mapped_images(process)
    file_names = Counter(os.path.basename(image.label) for image in images)
    entries: list[Listing | Notice] = []
    # This has the first functions with their positions in `entries`, and one more if there is one.
    first_functions: list[tuple[int, Binary, list[Symbol]]] = []
    for image in images:
        if not any(map(wanted.matches, names_of(image.label))):
            continue
        file_name = os.path.basename(image.label)
        field = quote(file_name if file_names[file_name] == 1 else image.label)
        try:
            binary = Binary(image)
            for listing, symbols in _functions(binary, field, pattern) if "uprobe" in heads else ():
                if len(first_functions) <= MOST_DESCRIBED:
                    first_functions.append((len(entries), binary, symbols))
                entries.append(listing)
            if "usdt" in heads:
                entries += _usdt_probes(binary, field, pattern)
        except XprobeError as error:
            if error.code != Code.UNSUPPORTED_BINARY:
                entries.append(error_notice(error))
    if len(first_functions) <= MOST_DESCRIBED:
        describer = FunctionDescriber(with_fields=False)
        for at, binary, symbols in first_functions:
            if description := _shared_description(describer, binary, symbols):
                entries[at] = entries[at].model_copy(update=description.fields)
    return entries


def _functions(
    binary: Binary, field: str, pattern: Pattern
) -> Iterator[tuple[Listing, list[Symbol]]]:
    """Yields a selector for each matching function and each of its overloads, with its symbols."""
    named: dict[str, list[Symbol]] = {}
    for symbol in binary.symbols.functions(spelled_words(pattern.text)):
        name = symbol.name
        if name.is_whole and (pattern.matches(name.qualified) or name.symbol == pattern.text):
            named.setdefault(name.qualified, []).append(symbol)
    for qualified, symbols in sorted(named.items()):
        overloads: dict[str, list[Symbol]] = {}
        for symbol in symbols:
            overloads.setdefault(f"symbol={symbol.name.signature}", []).append(symbol)
        choices = [(quote(qualified), symbols)]
        if len(overloads) > 1:
            choices += sorted(overloads.items())
        for choice, chosen in choices:
            selector = f"uprobe:{field}:{choice}"
            yield Listing(selector=selector, kind="function", name=qualified), chosen


def _shared_description(
    describer: FunctionDescriber, binary: Binary, symbols: list[Symbol]
) -> Description | None:
    """Describes the functions of one selector, if all are alike but for the compiler's copies."""
    originals = [symbol for symbol in symbols if not symbol.name.is_variant] or symbols[:1]
    # The symbol of an IFUNC is that of its resolver.
    if any(symbol.is_ifunc for symbol in originals):
        return None
    found = (describer.describe(binary, symbol.address, symbol.name) for symbol in originals)
    first = next(found)
    return first if first and all(other == first for other in found) else None


def _usdt_probes(binary: Binary, field: str, pattern: Pattern) -> Iterator[Listing]:
    probes: dict[tuple[str, str], list[UsdtSite]] = {}
    for site in usdt_sites(binary.elf):
        probes.setdefault((site.provider, site.name), []).append(site)
    for probe, sites in sorted(probes.items()):
        for listing in _scoped(f"usdt:{field}", "usdt", [probe], pattern):
            listing.parameters = usdt_parameters(binary, sites)
            yield listing


def _scoped(
    prefix: str, kind: str, names: list[tuple[str, str]], pattern: Pattern
) -> Iterator[Listing]:
    """Yields a selector for each matching (scope, name): a USDT probe or a tracepoint."""
    for scope, name in names:
        if pattern.matches(name) or pattern.matches(f"{scope}:{name}"):
            yield Listing(selector=f"{prefix}:{quote(scope)}:{quote(name)}", kind=kind, name=name)
