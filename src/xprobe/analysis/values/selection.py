"""Applies `--where` to spans, pairs and instants, and adds the values that `--by` splits by."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xprobe.analysis.groups import EventGroup, id_list
from xprobe.analysis.pairing.pairs import Pairs
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.relations import Relation, new_table, new_view
from xprobe.analysis.values.conditions import passes
from xprobe.analysis.values.joining import (
    instants_with_values,
    pairs_with_values,
    spans_with_values,
)
from xprobe.analysis.values.lookup import StoredValue, ValueLookup, decode_value
from xprobe.capture.database import fetch_rows
from xprobe.capture.source import Source
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Query, Selector
from xprobe.text import counted, listing, shorten
from xprobe.values import Condition, parse_condition
from xprobe.values.showing import show_value

_OWN_GROUP = "coalesce(start_group, end_group)"
_IS_WHOLE = "start_ns IS NOT NULL AND end_ns IS NOT NULL"
_EXAMPLES = 5


@dataclass(frozen=True)
class _Test:
    """Holds a condition, and the column that it tests."""

    condition: Condition
    column: str
    # A condition from a header applies to what those sources recorded. None stands for everything.
    sources: frozenset[int] | None


class ValueSelection:
    """Keeps what passes the conditions of a query and those of the capture's headers.

    Each relation that it returns has a column for each value of `by`, which `by_columns` names.
    `other_names` are the words that `--by` takes apart from values.
    """

    def __init__(
        self,
        pairer: SpanPairer,
        query: Query,
        by: Sequence[str] = (),
        other_names: Sequence[str] = (),
    ) -> None:
        self._pairer, self._groups = pairer, pairer.groups
        capture = pairer.groups.capture
        self._database, self._sources = capture.database, capture.sources
        self.lookup = ValueLookup(capture, query.values)
        for value in query.values:
            self.lookup.find(value)
        self._columns: dict[str, StoredValue] = {}
        self.by_columns = {name: self._column(self.lookup.find(name, other_names)) for name in by}
        self._tests = [
            _Test(condition, self._column(self.lookup.find(condition.name)), None)
            for condition in query.where
        ]
        self._tests += self._recorded_tests()
        # These count whole spans, whole pairs and instants.
        self.kept = self.left_out = 0
        # The groups that have been seen to have the value in each column.
        self._having: dict[str, set[int]] = {column: set() for column in self._columns}
        self._examples: dict[str, list[str]] = {}
        self._notices: list[Notice] = []
        self._tables: list[Relation] = []
        # The groups of spans or instants that had instances, and those of which any passed.
        self._tested_groups: set[int] = set()
        self._passed_groups: set[int] = set()

    @property
    def is_idle(self) -> bool:
        """Says whether there is nothing to test and no value to add."""
        return not self._columns

    @property
    def conditions(self) -> list[str]:
        """Lists the texts of all the conditions that apply."""
        return list(dict.fromkeys(test.condition.text for test in self._tests))

    def of_spans(self, spans: Pairs, chosen: Sequence[EventGroup]) -> Pairs:
        """Returns the spans that pass, of those in the `chosen` groups; or if idle, all of them."""
        if self.is_idle:
            return spans
        own = f"(SELECT * FROM {spans} WHERE {_OWN_GROUP} IN ({id_list(chosen)}))"
        query = spans_with_values(self._groups, own, self._columns)
        selected = self._select(query, _OWN_GROUP, _IS_WHOLE, self._having)
        return Pairs(selected.name, selected.table)

    def of_pairs(self, pairs: Pairs, selectors: tuple[Selector, Selector]) -> Pairs:
        """Does what `of_spans` does, for the pairs of `--from` and `--to`."""
        if self.is_idle:
            return pairs
        query = pairs_with_values(self._pairer, pairs, selectors, self._columns)
        having: dict[str, set[int]] = {column: set() for column in self._columns}
        selected = self._select(query, _OWN_GROUP, _IS_WHOLE, having)
        groups = [group for selector in selectors for group in self._groups.selected_by(selector)]
        self._notices += self._missing(" or ".join(one.text for one in selectors), groups, having)
        return Pairs(selected.name, selected.table)

    def of_instants(self, chosen: Sequence[EventGroup]) -> Relation | None:
        """Returns the `group_id` and `line` of the instants that pass, of those in some groups.

        If idle, it returns None.
        """
        if self.is_idle:
            return None
        query = instants_with_values(self._groups, chosen, self._columns)
        return self._select(query, "group_id", "true", self._having)

    def all_values(
        self, few: Relation, pair: tuple[Selector, Selector] | None = None
    ) -> dict[tuple[int, int], dict[str, Any]]:
        """Returns all the values of a few spans, or of a few pairs, by the lines of their ends."""
        if not self._all_values:
            return {}
        columns = {"all_values": self._all_values}
        if pair:
            query = pairs_with_values(self._pairer, few, pair, columns, are_few=True)
        else:
            query = spans_with_values(self._groups, few, columns, are_few=True)
        # Values come in the order in which they were named, whichever end has them.
        names = [*self.by_columns, *self.lookup.recorded_names]
        found = {}
        for start_line, end_line, text in fetch_rows(
            self._database, f"SELECT start_line, end_line, all_values FROM ({query})"
        ):
            if isinstance(values := decode_value(text), dict):
                found[start_line, end_line] = {
                    name: values[name] for name in (*names, *values) if name in values
                }
        return found

    def release(self) -> None:
        """Frees the rows of all the relations that it has returned."""
        while self._tables:
            self._tables.pop().release(self._database)

    def notices(self, selected: Sequence[tuple[str, Sequence[EventGroup]]] = ()) -> list[Notice]:
        """Says what was left out so far, and which selectors lack a value.

        `selected` has the text and the groups of each selector of spans or instants.
        """
        notices = list(self._notices)
        for text, groups in selected:
            notices += self._missing(text, groups, self._having)
            ids = {group.id for group in groups}
            if ids & self._tested_groups and not ids & self._passed_groups:
                message = f"No instance of {text} passes --where."
                notices.append(Notice(code=NoticeCode.NO_EVENTS, message=message, selector=text))
        if self._tests:
            notices.append(self._filter_notice())
        return notices

    @cached_property
    def _all_values(self) -> StoredValue | None:
        return self.lookup.all_values()

    def _column(self, value: StoredValue) -> str:
        """Returns the name of the column for a value."""
        for column, known in self._columns.items():
            if known == value:
                return column
        column = f"value_{len(self._columns)}"
        self._columns[column] = value
        return column

    def _recorded_tests(self) -> list[_Test]:
        """Returns the conditions of the headers, less those that the query repeats."""
        given = {(test.condition, test.column) for test in self._tests}
        sources: dict[tuple[Condition, str], set[int]] = {}
        for index, source in enumerate(self._sources):
            for condition in recorded_conditions(source):
                column = self._column(self.lookup.as_recorded(index, condition.name))
                if (condition, column) not in given:
                    sources.setdefault((condition, column), set()).add(index)
        return [_Test(*tested, frozenset(indexes)) for tested, indexes in sources.items()]

    def _select(
        self, query: str, group_id: str, is_whole: str, having: dict[str, set[int]]
    ) -> Relation:
        """Stores the rows of a query, and returns those that pass.

        `group_id` and `is_whole` are SQL for a row's group, and for whether it counts as an
        instance. The groups that have each value are added to `having`.
        """
        rows = new_table(self._database, "valued", query)
        self._tables.append(rows)
        verdict = (
            " AND ".join(self._verdict(rows, group_id, test) for test in self._tests) or "true"
        )
        counts = self._database.execute(
            f"SELECT {group_id}, count(*) FILTER ({is_whole}), "
            f"count(*) FILTER ({is_whole} AND {verdict}), "
            f"{', '.join(f'count({column})' for column in self._columns)} FROM {rows} GROUP BY 1"
        )
        for group, instances, kept, *present in counts.fetchall():
            self.kept += kept
            self.left_out += instances - kept
            if having is self._having and instances:
                self._tested_groups.add(group)
                if kept:
                    self._passed_groups.add(group)
            for column, count in zip(self._columns, present, strict=True):
                if count:
                    having[column].add(group)
        if not self.kept:
            self._note_examples(rows)
        return new_view(self._database, "selected", f"SELECT * FROM {rows} WHERE {verdict}")

    def _verdict(self, rows: Relation, group_id: str, test: _Test) -> str:
        """Returns SQL that says whether a row passes a test, or is exempt from it."""
        verdict = passes(self._database, rows, test.column, test.condition)
        if test.sources is None:
            return verdict
        # The context of `--explain` is recorded whatever the conditions say.
        exempt = [
            group
            for group in self._groups.all
            if group.source not in test.sources or self._groups.is_context(group)
        ]
        return f"({group_id} IN ({id_list(exempt)}) OR {verdict})" if exempt else verdict

    def _note_examples(self, rows: Relation) -> None:
        """Keeps the commonest values that were tested, to show if nothing passes."""
        for column in {test.column for test in self._tests}:
            commonest = self._database.execute(
                f"SELECT {column} FROM {rows} WHERE {column} IS NOT NULL "
                f"GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT {_EXAMPLES}"
            )
            if shown := [show_value(decode_value(text), 40) for (text,) in commonest.fetchall()]:
                self._examples[self._columns[column].name] = shown

    def _missing(
        self, selector: str, groups: Sequence[EventGroup], having: dict[str, set[int]]
    ) -> Iterator[Notice]:
        """Yields a notice for each value that none of a selector's events has."""
        for column, value in self._columns.items():
            if not groups or any(group.id in having[column] for group in groups):
                continue
            is_dropped = any(
                test.column == column
                and not test.condition.holds(None)
                and self._binds(test, groups)
                for test in self._tests
            )
            is_split = column in self.by_columns.values()
            if not is_dropped and (not is_split or self._was_told(selector, value.name)):
                continue
            outcome = "all are left out" if is_dropped else "it is shown as null"
            message = f"No event of {selector} has {shorten(value.name)}, so {outcome}."
            condition = f"group_id IN ({id_list(groups)})"
            if attrs := self.lookup.attrs_names(condition, self._groups.events.name):
                message += f" They have {listing(attrs)}."
            yield Notice(
                code=NoticeCode.VALUE_MISSING,
                message=message,
                selector=selector,
                names=[value.name],
            )

    def _binds(self, test: _Test, groups: Sequence[EventGroup]) -> bool:
        """Says whether a test applies to all of some groups."""
        return test.sources is None or all(
            group.source in test.sources and not self._groups.is_context(group) for group in groups
        )

    def _was_told(self, selector: str, name: str) -> bool:
        """Says whether the recording itself gave the reason why a selector lacks a value."""
        return any(
            (notice.code, notice.selector, notice.names)
            == (NoticeCode.VALUE_MISSING, selector, [name])
            for source in self._sources
            for notice in source.warnings
        )

    def _filter_notice(self) -> Notice:
        conditions = " and ".join(shorten(text) for text in self.conditions)
        message = f"Only instances with {conditions} count."
        filtered = [source.label for source in self._sources if recorded_conditions(source)]
        if self.left_out or not filtered:
            message += (
                f" Of {counted(self.kept + self.left_out, 'instance')} in the capture, "
                f"{self.kept:,} passed and {self.left_out:,} did not."
            )
        if len(filtered) == len(self._sources):
            message += " It was recorded with --where, so others may never have been written."
        elif filtered:
            message += f" Only {listing(filtered)} was recorded with --where, and may lack others."
        if not self.kept:
            for name, shown in self._examples.items():
                message += f" The commonest values of {shorten(name)} are {', '.join(shown)}."
        return Notice(code=NoticeCode.WHERE_FILTER, message=message)


def recorded_conditions(source: Source) -> list[Condition]:
    """Returns the conditions that a source was recorded with."""
    try:
        return [parse_condition(text) for text in (source.header and source.header.where) or ()]
    except XprobeError as error:
        raise XprobeError(
            Code.INVALID_CAPTURE,
            f"{source.label} has a condition in its header that cannot be read: {error.message}",
            ["Read it with the release of xprobe that wrote it, or a later one."],
        ) from None
