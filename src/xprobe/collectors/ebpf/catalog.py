"""Lists the selectors that `xprobe list` prints for this collector."""

import os
from collections import Counter
from collections.abc import Iterator

from xprobe.collectors.ebpf.probes.tracepoints import tracefs_events, tracepoint_names
from xprobe.collectors.protocol import Listing
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.selectors import Pattern, quote
from xprobe.selectors.fields import SEPARATOR
from xprobe.target.binary.file_names import names_of
from xprobe.target.binary.names import spelled_words
from xprobe.target.binary.usdt import usdt_sites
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
            first, *name = SEPARATOR.split(pattern.text, maxsplit=1)
            binary, pattern = Pattern(first), Pattern(name[0] if name else "*")
    if "uprobe" in heads or "usdt" in heads:
        yield from _in_images(process, heads, binary, pattern)
    if "syscall" in heads:
        names = filter(pattern.matches, sorted(syscall_numbers()))
        yield from (Listing(selector=f"syscall:{n}", kind="syscall", name=n) for n in names)
    if "tracepoint" in heads:
        try:
            with tracefs_events() as events:
                yield from _scoped("tracepoint", "tracepoint", tracepoint_names(events), pattern)
        except XprobeError as error:
            yield error_notice(error)


def _in_images(
    process: Process, heads: tuple[str, ...], wanted: Pattern, pattern: Pattern
) -> Iterator[Listing | Notice]:
    """Yields the matching functions and USDT probes of the mapped files that `wanted` names."""
    images = mapped_images(process)
    file_names = Counter(os.path.basename(image.label) for image in images)
    for image in images:
        if not any(map(wanted.matches, names_of(image.label))):
            continue
        file_name = os.path.basename(image.label)
        field = quote(file_name if file_names[file_name] == 1 else image.label)
        try:
            binary = Binary(image)
            if "uprobe" in heads:
                yield from _functions(binary, field, pattern)
            if "usdt" in heads:
                probes = sorted({(site.provider, site.name) for site in usdt_sites(binary.elf)})
                yield from _scoped(f"usdt:{field}", "usdt", probes, pattern)
        except XprobeError as error:
            if error.code != Code.UNSUPPORTED_BINARY:
                yield error_notice(error)


def _functions(binary: Binary, field: str, pattern: Pattern) -> Iterator[Listing]:
    """Yields a selector for each matching function, and one for each of its overloads."""
    signatures: dict[str, set[str]] = {}
    for symbol in binary.symbols.functions(spelled_words(pattern.text)):
        name = symbol.name
        if name.is_whole and (pattern.matches(name.qualified) or name.symbol == pattern.text):
            signatures.setdefault(name.qualified, set()).add(name.signature)
    for qualified, overloads in sorted(signatures.items()):
        choices = [quote(qualified)]
        if len(overloads) > 1:
            choices += [f"symbol={signature}" for signature in sorted(overloads)]
        for choice in choices:
            yield Listing(selector=f"uprobe:{field}:{choice}", kind="function", name=qualified)


def _scoped(
    prefix: str, kind: str, names: list[tuple[str, str]], pattern: Pattern
) -> Iterator[Listing]:
    """Yields a selector for each matching (scope, name): a USDT probe or a tracepoint."""
    for scope, name in names:
        if pattern.matches(name) or pattern.matches(f"{scope}:{name}"):
            yield Listing(selector=f"{prefix}:{quote(scope)}:{quote(name)}", kind=kind, name=name)
