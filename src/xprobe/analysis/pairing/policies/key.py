"""Implements `--match key`: an end takes the latest start that has an equal value of `--key`.

Keys pair only within a lane, which is usually a process. A key may be used again once its instance
is over, as a freed pointer is. So a start that another of its key follows never got its end,
unless the end is a batch that lists the key once for each of them.
"""

from dataclasses import dataclass

from xprobe.analysis.pairing.gaps import gaps_in_recording
from xprobe.analysis.pairing.pairs import PairTable
from xprobe.analysis.pairing.policies.key_notices import cut_by_gaps, keys_missing, keys_reused
from xprobe.analysis.pairing.sides import Overlap, Paired, Sides
from xprobe.analysis.relations import table_of_rows
from xprobe.analysis.values.joining import events_with_values
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.capture.database import Statements
from xprobe.values.limits import CUT

statement = Statements(__file__)

# This is SQL for the JSON of the key of a row that this policy made.
KEY_JSON = "coalesce(key_text, if(key_is_negative, key - (1::HUGEINT << 64), key)::VARCHAR)::JSON"


@dataclass(frozen=True)
class _Counts:
    pairs: int
    starts_without_key: int
    ends_without_key: int
    # Some key is on more than one start, or on more than one end.
    has_reused_keys: bool
    # Some end follows another end of its key.
    has_ends_in_a_row: bool


def pair_by_key(sides: Sides) -> Paired:
    """Pairs by key. Its `overlap` counts the pairs whose key another instance had at the time."""
    assert sides.key
    database = sides.database
    lane_sql = _lane(sides)
    items, lane = _items(sides, lane_sql), list(lane_sql)
    table, counts = _pair_items(sides, items, lane)
    notices = keys_missing(
        sides.key, counts.starts_without_key, counts.ends_without_key, has_pairs=counts.pairs > 0
    )
    # A gap may hide one instance's end and the next one's start. With keys that are used only once,
    # that cannot make a false pair.
    if counts.has_reused_keys and (gaps := gaps_in_recording(sides)):
        table.finish().release(database)
        columns = dict.fromkeys(("number", "host", "pid", "first_ns", "last_ns"), "BIGINT")
        rows = [(number, *gap) for number, gap in enumerate(gaps, 1)]
        items = statement(
            "between_gaps", items=items, gaps=table_of_rows(database, "gaps", columns, rows)
        )
        lane.append("lane_stretch")
        uncut = counts.pairs
        table, counts = _pair_items(sides, items, lane)
        notices += cut_by_gaps(sides.key, uncut - counts.pairs)
    ambiguous = 0
    if counts.has_ends_in_a_row:
        marking = statement("shared_keys", table=table.name, lane=", ".join(lane))
        ((ambiguous,),) = database.execute(marking).fetchall()
    notices += keys_reused(sides.key, ambiguous, counts.pairs)
    return Paired(table.finish(), notices, Overlap(counts.pairs, ambiguous))


def _lane(sides: Sides) -> dict[str, str]:
    """Returns SQL for each column, by name, in which a start and its end must agree."""
    assert sides.key
    lane = {"lane_host": "host", "lane_pid": "0" if sides.key.across_processes else "pid"}
    if sides.same_thread:
        lane["lane_tid"] = "tid"
    if any(source.windows for source in sides.groups.capture.sources):
        lane["lane_window"] = "window_of(source, ts_ns)"
    return lane


def _items(sides: Sides, lane: dict[str, str]) -> str:
    """Returns a query for the rows of sql/key_items.sql on both sides, each with its lane."""
    assert sides.key
    lookup = ValueLookup(sides.groups.capture)
    selects = []
    for side, key in ((sides.start, sides.key.start), (sides.end, sides.key.end)):
        events = events_with_values(sides.pairer, side.selector, {"key_json": lookup.find(key)})
        selects.append(statement("key_items", events=events, is_start=side is sides.start, cut=CUT))
    columns = ", ".join(f"{sql} AS {name}" for name, sql in lane.items())
    both = " UNION ALL ".join(f"({select})" for select in selects)
    return f"SELECT items.*, {columns} FROM ({both}) AS items JOIN sources USING (source)"


def _pair_items(sides: Sides, items: str, lane: list[str]) -> tuple[PairTable, _Counts]:
    table, counts = _pair_in_order(sides, items, lane, "ts_ns, seq, line, is_start")
    # Batches that repeat a key are rare, and cost more sorting. So only they pay for it.
    if counts.has_ends_in_a_row and _has_repeats(sides, table):
        table.finish().release(sides.database)
        placed = statement("batches_in_turn", items=items, lane=", ".join(lane))
        return _pair_in_order(sides, placed, lane, "place")
    return table, counts


def _has_repeats(sides: Sides, table: PairTable) -> bool:
    """Says whether some end lists one key more than once."""
    query = (
        f"SELECT 1 FROM {table.name} WHERE end_line IS NOT NULL "
        "GROUP BY end_line, key, key_text HAVING count(*) > 1 LIMIT 1"
    )
    return bool(sides.database.execute(query).fetchall())


def _pair_in_order(
    sides: Sides, items: str, lane: list[str], order: str
) -> tuple[PairTable, _Counts]:
    columns = ", key_text VARCHAR, key_is_negative BOOLEAN, key_turn BIGINT"
    table = PairTable(sides.database, columns + "".join(f", {name} BIGINT" for name in lane))
    table.insert(statement("latest_of_key", items=items, lane=", ".join(lane), order=order))
    (counts,) = sides.database.execute(statement("key_counts", table=table.name)).fetchall()
    return table, _Counts(*counts)
