"""Finds the binaries that have a function or USDT probe which the selected binary lacks."""

import os
import shlex
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from xprobe import progress
from xprobe.errors import XprobeError
from xprobe.selectors import Selector, quote
from xprobe.selectors.fields import SEPARATOR
from xprobe.target.binary.symbols import Symbols
from xprobe.target.binary.usdt import usdt_sites
from xprobe.target.code.binary import Binary
from xprobe.target.process.image_lookup import is_named
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process

_MOST_NAMED = 3
_MOST_CHILDREN = 256
# An error must not keep the user waiting, so no further file is opened after this long.
_LONGEST_SEARCH_S = 3.0


@dataclass(frozen=True)
class Candidate:
    """Holds a file to search, with the BINARY field that names it and no other."""

    image: Image
    field: str
    # This is the process that has loaded it, if that is a child which is not being recorded.
    child: int | None = None


def candidates_among(images: Sequence[Image], child: int | None = None) -> list[Candidate]:
    paths = {image.label for image in images}
    uses = Counter(map(os.path.basename, paths))
    names = {path: name if uses[name := os.path.basename(path)] == 1 else path for path in paths}
    return [Candidate(image, quote(names[image.label]), child) for image in images]


def loaded_by(processes: Sequence[Process]) -> Iterator[Candidate]:
    """Yields the files that some processes have loaded, and then those of their descendants."""
    own = {process.pid for process in processes}
    children: dict[int, None] = {}
    for process in processes:
        with suppress(XprobeError):
            yield from candidates_among(mapped_images(process))
            if process.parent() not in own:
                children |= dict.fromkeys(process.descendants())
    others = (pid for pid in children if pid not in own and pid != os.getpid())
    for pid in islice(others, _MOST_CHILDREN):
        with suppress(XprobeError):
            yield from candidates_among(mapped_images(Process(pid)), child=pid)


def can_be_elsewhere(selector: Selector) -> bool:
    """Says whether a selector could be given another BINARY. An offset is of one file alone."""
    return selector.offset is None and selector.text.startswith(("uprobe:", "usdt:", "func:"))


def add_other_binaries(
    error: XprobeError,
    selector: Selector,
    candidates: Iterable[Candidate],
    searched: Collection[tuple[int, int]],
) -> None:
    """Has an error name the candidates that have what a selector names, if any has.

    `searched` are the identities of the files that BINARY names. With none, it is not loaded.
    """
    assert selector.binary
    deadline = time.monotonic() + _LONGEST_SEARCH_S
    files = _distinct(candidates, searched, deadline)
    # A child may run the very binary that was meant.
    found = _having(
        [one for one in files if is_named(one.image, selector.binary)], selector, deadline
    )
    # A glob that is meant for a library which has yet to load would match in many others.
    if not found and (searched or not selector.name.is_glob):
        found = _having(files, selector, deadline)
    if found:
        hints = [_hint(selector, one) for one in found]
        # Close names and reasons for a missing symbol would now mislead. But a binary that is not
        # loaded may still be the right one, so what is said of that stays first.
        may_load = not searched and not is_named(found[0].image, selector.binary)
        error.hints = [*error.hints, *hints] if may_load else hints
        error.details["found_in"] = [
            {"binary": one.image.label, "selector": with_binary(selector, one.field)}
            | ({"pid": one.child} if one.child else {})
            for one in found
        ]
    elif time.monotonic() > deadline:
        anywhere = shlex.quote(with_binary(selector, "*"))
        error.hints.append(f"Not every other binary was searched. To search all, use {anywhere}")


def _having(files: Sequence[Candidate], selector: Selector, deadline: float) -> list[Candidate]:
    """Returns the first few files that have what a selector names, a child's only if need be."""
    # A library that exports a function is the one that others call, and is quick to search.
    tests = [_has_usdt_probe] if selector.kind == "usdt" else [_exports, _has_function]
    for group in ([one for one in files if not one.child], [one for one in files if one.child]):
        for test in tests:
            if found := list(islice(_passing(group, test, selector, deadline), _MOST_NAMED)):
                return found
    return []


def with_binary(selector: Selector, field: str) -> str:
    """Returns a selector's text with another BINARY field."""
    assert selector.binary
    head, _, rest = selector.text.partition(":")
    # A quoted field may hold separators of its own.
    fields = SEPARATOR.split(rest)[len(SEPARATOR.split(selector.binary.text)) :]
    return ":".join([head, field, *fields])


def _hint(selector: Selector, candidate: Candidate) -> str:
    text = shlex.quote(with_binary(selector, candidate.field))
    what = "that probe" if selector.kind == "usdt" else "that function"
    has = f"{candidate.field} has {'a match' if selector.name.is_glob else what}"
    if candidate.child:
        return (
            f"{has}, in the child process {candidate.child}. Add --children, or give "
            f"--pid {candidate.child}, and use {text}"
        )
    return f"{has}. Use {text}"


def _distinct(
    candidates: Iterable[Candidate], searched: Collection[tuple[int, int]], deadline: float
) -> list[Candidate]:
    """Returns the first candidate for each file that can be read and has not been searched."""
    by_identity: dict[tuple[int, int], Candidate] = {}
    for candidate in candidates:
        if time.monotonic() > deadline:
            break
        with suppress(OSError, XprobeError):
            by_identity.setdefault(candidate.image.identity, candidate)
    return [one for identity, one in by_identity.items() if identity not in searched]


def _passing(
    files: Iterable[Candidate],
    test: Callable[[Binary, Selector], bool],
    selector: Selector,
    deadline: float,
) -> Iterator[Candidate]:
    for candidate in files:
        if time.monotonic() > deadline:
            return
        has_it = False
        with suppress(OSError, XprobeError):
            # A new image is closed after the test, and hundreds of files may be searched.
            image = candidate.image
            binary = Binary(Image(image.process, image.path, image.mappings))
            with progress.step(f"looking in {binary.file_name}"):
                has_it = test(binary, selector)
        if has_it:
            yield candidate


def _exports(binary: Binary, selector: Selector) -> bool:
    return Symbols(binary.elf, exported_only=True).has(selector)


def _has_function(binary: Binary, selector: Selector) -> bool:
    return binary.symbols.has(selector)


def _has_usdt_probe(binary: Binary, selector: Selector) -> bool:
    assert selector.scope
    return any(
        selector.scope.matches(site.provider) and selector.name.matches(site.name)
        for site in usdt_sites(binary.elf)
    )
