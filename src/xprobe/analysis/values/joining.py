"""Puts values beside the events, spans or pairs that they belong to.

A value is tied to its event by `line`, which is unique. The values of a span are those of its begin
and its end together, and those of a pair are those of both sides' spans. The earlier one wins.
"""

from collections.abc import Mapping, Sequence

from xprobe.analysis.groups import EventGroup, EventGroups, id_list
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.relations import Relation
from xprobe.analysis.values.lookup import StoredValue
from xprobe.kinds import kind_named
from xprobe.selectors import Selector

# The values to add, by the name of the column for each.
Columns = Mapping[str, StoredValue]

_PHASES = ("begin", "end", "instant")
_OTHER_END = {"begin": "end", "end": "begin"}


def events_with_values(pairer: SpanPairer, selector: Selector, columns: Columns) -> str:
    """Returns a query for the events of a selector, with the values of their whole spans.

    It has the columns of `EventGroups.events` too.
    """
    events = _selected_events(pairer.groups, selector)
    if not _is_on_other_end(pairer.groups, selector, columns):
        return f"SELECT *, {_reading(columns)} FROM ({events})"
    if joined := _joined_by_span_id(pairer.groups, selector, events, columns, are_few=False):
        return joined
    values = _values_of_side(pairer, selector, columns, lines=None)
    return f"SELECT * FROM ({events}) LEFT JOIN ({values}) USING (line)"


def spans_with_values(
    groups: EventGroups, spans: Relation | str, columns: Columns, are_few: bool = False
) -> str:
    """Returns a query for some spans, with their values.

    If they `are_few`, no values are read from the other events of their kinds.
    """
    scopes = (
        f"SELECT id_scope FROM {groups.table} "
        f"WHERE group_id IN (SELECT coalesce(start_group, end_group) FROM {spans})"
    )
    ends = []
    for phase, line in (("begin", "start_line"), ("end", "end_line")):
        if are_few:
            events = f"SELECT * FROM event_rows WHERE line IN (SELECT {line} FROM {spans})"
        else:
            events = (
                f"SELECT * FROM {groups.events} WHERE phase = '{phase}' AND id_scope IN ({scopes})"
            )
        ends.append(_values_by_line(events, columns))
    return _joined(spans, ends[0], ends[1], columns)


def pairs_with_values(
    pairer: SpanPairer,
    pairs: Relation | str,
    selectors: tuple[Selector, Selector],
    columns: Columns,
    are_few: bool = False,
) -> str:
    """Returns a query for the pairs of `--from` and `--to`, with their values."""
    start, end = (
        _values_of_side(
            pairer, selector, columns, f"SELECT {line} FROM {pairs}" if are_few else None
        )
        for selector, line in zip(selectors, ("start_line", "end_line"), strict=True)
    )
    return _joined(pairs, start, end, columns)


def instants_with_values(
    groups: EventGroups, chosen: Sequence[EventGroup], columns: Columns
) -> str:
    """Returns a query for the `group_id`, `line` and values of the instants in some groups."""
    return (
        f"SELECT group_id, line, {_reading(columns)} FROM {groups.events} "
        f"WHERE phase = 'instant' AND group_id IN ({id_list(chosen)})"
    )


def _values_of_side(
    pairer: SpanPairer, selector: Selector, columns: Columns, lines: str | None
) -> str:
    """Returns a query for the `line` of each event of a selector, and the values of its span.

    `lines` is a query that names the only events that matter, if they are few.
    """
    groups = pairer.groups
    events = _selected_events(groups, selector)
    if lines:
        events += f" AND line IN ({lines})"
    if not _is_on_other_end(groups, selector, columns):
        return _values_by_line(events, columns)
    if joined := _joined_by_span_id(groups, selector, events, columns, are_few=bool(lines)):
        return f"SELECT line, {', '.join(columns)} FROM ({joined})"
    chosen = groups.selected_by(selector)
    spans, _ = pairer.pair(chosen)
    selects = [_values_by_line(f"{events} AND phase = 'instant'", columns)]
    for phase, side in (("begin", "start"), ("end", "end")):
        if selector.matches_phase(phase):
            own = f"SELECT * FROM {spans} WHERE {side}_group IN ({id_list(chosen)})"
            if lines:
                own += f" AND {side}_line IN ({lines})"
            valued = spans_with_values(groups, f"({own})", columns, are_few=bool(lines))
            selects.append(f"SELECT {side}_line, {', '.join(columns)} FROM ({valued})")
    return " UNION ALL ".join(f"({select})" for select in selects)


def _joined_by_span_id(
    groups: EventGroups, selector: Selector, events: str, columns: Columns, are_few: bool
) -> str | None:
    """Returns a query for one end of some spans, with the values of both, if ids alone find those.

    That takes far less time than pairing the spans. It holds for the kinds whose collectors read
    values, as they write both ends of a span in one group, unless an id is missing or repeated.
    """
    chosen = groups.selected_by(selector)
    if not (selector.boundary and kind_named(selector.kind).value_language):
        return None
    if any(group.without_span_id or not group.begins or not group.ends for group in chosen):
        return None
    both = f"SELECT * FROM {groups.events} WHERE group_id IN ({id_list(chosen)})"
    if are_few:
        both += f" AND span_id IN (SELECT span_id FROM ({events}))"
    repeats = f"SELECT count(*) - count(DISTINCT hash(id_scope, pid, span_id, phase)) FROM ({both})"
    if groups.capture.database.execute(repeats).fetchall()[0][0]:
        return None
    others = f"{both} AND phase = '{_OTHER_END[selector.boundary]}'"
    begins, ends = ("own", "other") if selector.boundary == "begin" else ("other", "own")
    values = ", ".join(
        f"{value.either(f'{begins}.{column}', f'{ends}.{column}')} AS {column}"
        for column, value in columns.items()
    )
    return (
        f"SELECT own.* REPLACE ({values}) "
        f"FROM (SELECT *, {_reading(columns)} FROM ({events})) AS own "
        f"LEFT JOIN (SELECT *, {_reading(columns)} FROM ({others})) AS other "
        f"ON own.id_scope = other.id_scope AND own.pid = other.pid AND own.span_id = other.span_id "
        f"AND {begins}.ts_ns <= {ends}.ts_ns"
    )


def _selected_events(groups: EventGroups, selector: Selector) -> str:
    phases = ", ".join(repr(phase) for phase in _PHASES if selector.matches_phase(phase))
    return (
        f"SELECT * FROM {groups.events} "
        f"WHERE group_id IN ({id_list(groups.selected_by(selector))}) AND phase IN ({phases})"
    )


def _is_on_other_end(groups: EventGroups, selector: Selector, columns: Columns) -> bool:
    """Says whether the other end of any span of a selector may have one of the values.

    Only then must spans be paired. An end need not repeat the name of its begin, so this looks at
    the whole id scope.
    """
    chosen = groups.selected_by(selector)
    has_any = " OR ".join(f"({value.sql}) IS NOT NULL" for value in columns.values())
    for phase, other_phase in _OTHER_END.items():
        scopes = {group.id_scope for group in chosen if _count(group, phase)}
        others = [
            group for group in groups.all if group.id_scope in scopes and _count(group, other_phase)
        ]
        if others and selector.matches_phase(phase):
            query = (
                f"SELECT 1 FROM {groups.events} WHERE phase = '{other_phase}' "
                f"AND group_id IN ({id_list(others)}) AND attrs IS NOT NULL AND ({has_any}) LIMIT 1"
            )
            if groups.capture.database.execute(query).fetchone():
                return True
    return False


def _count(group: EventGroup, phase: str) -> int:
    return group.begins if phase == "begin" else group.ends


def _reading(columns: Columns) -> str:
    return ", ".join(f"{value.sql} AS {column}" for column, value in columns.items())


def _values_by_line(events: str, columns: Columns) -> str:
    return f"SELECT line, {_reading(columns)} FROM ({events}) WHERE attrs IS NOT NULL"


def _joined(pairs: Relation | str, at_start: str, at_end: str, columns: Columns) -> str:
    """Returns a query for pairs with their values, given a query for the values of each end."""
    values = ", ".join(
        f"{value.either(f'at_start.{column}', f'at_end.{column}')} AS {column}"
        for column, value in columns.items()
    )
    return (
        f"SELECT pairs.*, {values} FROM {pairs} AS pairs "
        f"LEFT JOIN ({at_start}) AS at_start ON at_start.line = pairs.start_line "
        f"LEFT JOIN ({at_end}) AS at_end ON at_end.line = pairs.end_line"
    )
