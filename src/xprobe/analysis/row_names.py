"""Finds numbered names, such as `ProfilerStep#12`, and gives each series one row of a result."""

import re
from collections.abc import Mapping, Sequence

from xprobe.kinds import kind_named
from xprobe.selectors import Selector, without_operator_ids

# A kind, and a name.
Label = tuple[str, str]

_PROFILER_STEP = re.compile(r"ProfilerStep#\d+")
# This matches a word that programs count by, also as part of a longer name, and then its number.
_COUNTER = re.compile(
    r"((?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    r"(?i:step|iter|iteration|(?:mini|micro)?batch|epoch|frame|round|request)[ _#:=\[(-]{0,3})"
    r"(\d{1,19})(?!\d)"
)
_HASH_NUMBER = re.compile(r"(#)\d+$")
# Names that each run once form a series only if there are this many: `step_1` to `step_3` may be a
# script's stages.
_FEWEST_THAT_RUN_ONCE = 4
# This many names form a series even if each is repeated, as batches are in each epoch.
_FEWEST_THAT_REPEAT = 32
# While they come one by one, this many names form a series, however often each may yet run.
_FEWEST_BEYOND_DOUBT = 1024
_MOST_NAMES_REMEMBERED = 20_000


def row_names(runs: Mapping[Label, int], selectors: Sequence[Selector]) -> dict[Label, str]:
    """Maps each numbered name to the name of its row, in which `*` stands for a number.

    `runs` says how often each name ran in one process. A name that a selector picks out by its
    number keeps a row of its own.
    """
    # Only names that a program makes up as it runs are numbered. A function's name is fixed.
    made_up = {
        (kind, name): count
        for (kind, name), count in runs.items()
        if kind_named(kind).has_free_names
    }
    shared = _counters(made_up) | _numbered_by_pytorch(made_up)
    picked_out: set[Label] = set()
    taken_with_others: set[Label] = set()
    for selector in selectors:
        taken = [
            (kind, name)
            for kind, name in shared
            if kind == selector.kind and selector.matches_name(name)
        ]
        if len(taken) == 1 and not selector.matches_name(_renumbered(taken[0][1])):
            picked_out.update(taken)
        else:
            taken_with_others.update(taken)
    for label in picked_out - taken_with_others:
        del shared[label]
    return shared


class SeriesFinder:
    """Does what `row_names` does, for a recording that cannot keep all its names until the end.

    The names of a series share a row from when there are enough of them to tell.
    """

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._selectors = selectors
        # These are by the name that the row of each family would have.
        self._families: dict[Label, set[str]] = {}
        self._series: set[Label] = set()
        self._remembered = 0

    def row_name(self, kind: str, name: str) -> str:
        """Returns the name of a series that is known by now, or else the name itself."""
        if not kind_named(kind).has_free_names:
            return name
        shared = _numbered_by_pytorch({(kind, name): 1}).get((kind, name)) or _starred(name)
        is_open = shared != name and (kind, shared) not in self._series
        if is_open and self._remembered < _MOST_NAMES_REMEMBERED:
            self._add((kind, shared), name)
        return shared if (kind, shared) in self._series else name

    def _add(self, family: Label, name: str) -> None:
        names = self._families.setdefault(family, set())
        if name in names:
            return
        names.add(name)
        self._remembered += 1
        if runs := {_FEWEST_THAT_REPEAT: 2, _FEWEST_BEYOND_DOUBT: 1}.get(len(names)):
            labels = [(family[0], member) for member in names]
            if len(row_names(dict.fromkeys(labels, runs), self._selectors)) == len(labels):
                self._series.add(family)
                self._remembered -= len(self._families.pop(family))


def _starred(name: str) -> str:
    """Returns a name with `*` for each number that may be a counter's."""
    return name if "*" in name else _HASH_NUMBER.sub(r"\1*", _COUNTER.sub(r"\1*", name))


def _numbered_by_pytorch(runs: Mapping[Label, int]) -> dict[Label, str]:
    """Maps PyTorch's steps, and its operators with sequence numbers, to their rows."""
    shared = {}
    for kind, name in runs:
        operator = without_operator_ids(name)
        if _PROFILER_STEP.fullmatch(operator):
            shared[kind, name] = "ProfilerStep#*"
        elif operator != name:
            shared[kind, name] = operator
    return shared


def _counters(runs: Mapping[Label, int]) -> dict[Label, str]:
    """Maps names with a counter in them to their rows.

    Looking numbered is not enough. A `layer#3` that runs in every step keeps its own row.
    """
    families: dict[Label, list[str]] = {}
    for kind, name in runs:
        if (starred := _starred(name)) != name:
            families.setdefault((kind, starred), []).append(name)
    return {
        (kind, name): starred
        for (kind, starred), names in families.items()
        if _counts_something(names, max(runs[kind, member] for member in names))
        for name in names
    }


def _counts_something(names: list[str], most_runs: int) -> bool:
    """Says whether names that differ only in their numbers behave like a counter."""
    numbers = [int(number) for name in names for _, number in _COUNTER.findall(name)]
    # `batch_8`, `batch_16` and so on are sizes.
    if numbers and all(number.bit_count() == 1 for number in numbers):
        return False
    if most_runs > 1:
        return bool(numbers) and len(names) >= _FEWEST_THAT_REPEAT
    return len(names) >= _FEWEST_THAT_RUN_ONCE


def _renumbered(name: str) -> str:
    """Returns a name with other numbers in it, to test whether a selector depends on those."""
    return re.sub(r"\d+", lambda found: "101" if found[0].startswith("9") else "909", name)
