"""Counts the events that have no duration."""

from collections.abc import Mapping, Sequence
from typing import Any

from xprobe.analysis.groups import EventGroup, EventGroups
from xprobe.analysis.measure.results import InstantCount
from xprobe.analysis.narrowing import selector_of_row
from xprobe.analysis.profiles.hot_spots import sample_selector
from xprobe.analysis.relations import new_view, table_of_rows
from xprobe.analysis.values.rows import split_by_values
from xprobe.analysis.values.selection import ValueSelection
from xprobe.events import Notice


def count_instants(
    groups: EventGroups,
    rows: Sequence[Sequence[EventGroup]],
    selection: ValueSelection,
    warnings: list[Notice],
) -> list[InstantCount]:
    """Counts the instants in each row's groups, by value, and the commonest first.

    Samples have no values, and are neither filtered nor split.
    """
    plain = [row for row in rows if row[0].kind == "sample" or selection.is_idle]
    counts = [_count(row[0], sum(group.instants for group in row), {}) for row in plain]
    if len(plain) < len(rows):
        valued = [row for row in rows if row[0].kind != "sample"]
        counts += _count_by_value(groups, valued, selection, warnings)
    return sorted(counts, key=lambda row: (-row.count, row.kind, row.name, row.label))


def _count_by_value(
    groups: EventGroups,
    rows: Sequence[Sequence[EventGroup]],
    selection: ValueSelection,
    warnings: list[Notice],
) -> list[InstantCount]:
    database = groups.capture.database
    selected = selection.of_instants([group for row in rows for group in row])
    bases = table_of_rows(
        database,
        "bases",
        {"group_id": "INTEGER", "base": "INTEGER"},
        [(group.id, base) for base, row in enumerate(rows) for group in row],
    )
    instants = new_view(database, "instants", f"FROM {selected} JOIN {bases} USING (group_id)")
    if not selection.by_columns:
        totals = database.execute(f"SELECT base, count(*) FROM {instants} GROUP BY ALL")
        return [_count(rows[base][0], count, {}) for base, count in totals.fetchall()]
    split = split_by_values(database, instants, "base", selection.by_columns, weight="1")
    warnings += split.notices("instants")
    totals = database.execute(
        f"SELECT base, value_row, count(*) FROM {split.instances} GROUP BY ALL"
    )
    return [
        _count(rows[base][0], count, split.fields(value_row))
        for base, value_row, count in totals.fetchall()
    ]


def _count(group: EventGroup, count: int, fields: Mapping[str, Any]) -> InstantCount:
    if group.kind == "sample":
        selector = sample_selector(group.name)
    else:
        selector = selector_of_row(group.kind, group.row_name, group.name, is_instant=True)
    return InstantCount(
        kind=group.kind, name=group.row_name, count=count, selector=selector, **fields
    )
