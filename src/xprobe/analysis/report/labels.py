"""Gives each row a short name that tells it from the others, and the flags that select it."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.narrowing import short_selector
from xprobe.analysis.report.results import RowLabel
from xprobe.analysis.short_names import NAME_WIDTH, abbreviate, short_kernel_names
from xprobe.masking import MASK
from xprobe.text import printable

# Longer flags are not shown at all, as they would not work once cut.
LONGEST_FLAGS = 2000
_LONG_SELECTOR = 100
# To shorten a selector, its name is compared with every other. This bounds the comparisons.
_MOST_COMPARISONS = 500_000


def short_names(labels: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Maps each kind and name to a short name, which no other name of that kind has."""
    of_kind: dict[str, list[str]] = defaultdict(list)
    for kind, name in dict.fromkeys(labels):
        of_kind[kind].append(name)
    return {
        (kind, name): short
        for kind, names in of_kind.items()
        for name, short in (short_kernel_names if kind == "kernel" else abbreviate)(
            names, NAME_WIDTH
        ).items()
    }


def row_labels(
    groups: EventGroups, question: Question, rows: Sequence[Measurement]
) -> list[RowLabel]:
    short = short_names((row.kind, row.name) for row in rows)
    names: dict[str, set[str]] = defaultdict(set)
    for group in groups.all:
        names[group.kind] |= {group.name, group.row_name}
    is_masked = not all(source.keeps_secrets for source in groups.capture.sources)
    comparisons_left = _MOST_COMPARISONS
    labels = []
    for row in rows:
        selector = row.selector
        if selector and len(selector) > _LONG_SELECTOR and comparisons_left > 0:
            comparisons_left -= len(names[row.kind])
            selector = short_selector(selector, row.kind, row.name, names[row.kind])
        words = list(_selecting(row, selector, question))
        flags = shlex.join([*words, *_splitting(question)])
        # Whatever was masked or has to be escaped is spelled otherwise in the capture.
        is_altered = printable(flags) != flags or (is_masked and _has_mask(row, question))
        works = words and len(flags) <= LONGEST_FLAGS and not is_altered
        labels.append(
            RowLabel(short_name=short[row.kind, row.name], flags=flags if works else None)
        )
    return labels


def _selecting(row: Measurement, selector: str | None, question: Question) -> Iterator[str]:
    """Yields the flags that choose a row's events, and pair them."""
    if row.from_selector and row.to_selector:
        yield from ("--from", row.from_selector, "--to", row.to_selector)
        if key := question.query.key:
            yield from ("--key", key.start.text)
            if key.end != key.start:
                yield from ("--to-key", key.end.text)
            if key.across_processes:
                yield "--across-processes"
        elif question.policy:
            yield from ("--match", question.policy)
        if question.same_thread:
            yield "--same-thread"
    elif selector:
        yield from ("-e", selector)


def _splitting(question: Question) -> Iterator[str]:
    """Yields the flags that filter and split all the rows of a question."""
    for value in question.query.values:
        yield from ("--value", f"{value.name}={value.text}")
    for condition in question.query.where:
        yield from ("--where", condition.text)
    for name in (*question.by, *question.by_values):
        yield from ("--by", name)


def _has_mask(row: Measurement, question: Question) -> bool:
    conditions = (condition.text for condition in question.query.where)
    return MASK in row.name or any(
        MASK in text or text.startswith("masked condition ") for text in conditions
    )
