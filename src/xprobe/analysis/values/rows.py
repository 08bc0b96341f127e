"""Gives each combination of the values of `--by` a row, up to the limit on rows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from xprobe.analysis.relations import Relation, new_table, new_view
from xprobe.analysis.values.lookup import decode_value
from xprobe.capture.database import Database, fetch_rows
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import listing
from xprobe.values.limits import MOST_GROUPS


@dataclass(frozen=True)
class ValueRows:
    """Holds instances that have been sorted into rows by their values."""

    # The instances, with the number of their row in `value_row`. That is NULL for the rest.
    instances: Relation
    values: dict[int, dict[str, Any]]
    # How many combinations got no row of their own.
    gathered: int

    def fields(self, value_row: int | None) -> dict[str, Any]:
        """Returns the fields by which a result shows what a row holds."""
        if value_row is None:
            return {"values": None, "rest": True}
        return {"values": self.values[value_row]}

    def notices(self, most_of: str) -> Iterator[Notice]:
        """Warns if there is a rest. `most_of` says what the rows that were kept have most of."""
        if self.gathered:
            names = list(next(iter(self.values.values())))
            message = (
                f"--by {listing(names)} would make {MOST_GROUPS + self.gathered:,} rows. The "
                f"{MOST_GROUPS:,} with the most {most_of} are kept, and the others are gathered "
                "as (the rest). Narrow them with --where, or split by a coarser value."
            )
            yield Notice(code=NoticeCode.TOO_MANY_GROUPS, message=message, names=names)


def split_by_values(
    database: Database, instances: Relation, key: str, columns: Mapping[str, str], weight: str
) -> ValueRows:
    """Splits the rows that the column `key` tells apart, and keeps those with the most `weight`.

    `columns` maps each value's name to its column. A value that is missing counts as null.
    """
    texts = {column: f"coalesce(own.{column}, 'null')" for column in columns.values()}
    totals = new_table(
        database,
        "value_totals",
        f"SELECT {key}, {', '.join(f'{text} AS {column}' for column, text in texts.items())}, "
        f"sum({weight}) AS weight FROM {instances} AS own GROUP BY ALL",
    )
    ((count,),) = database.execute(f"SELECT count(*) FROM {totals}").fetchall()
    largest = f"FROM {totals} ORDER BY weight DESC, {key}, {', '.join(texts)} LIMIT {MOST_GROUPS}"
    kept = new_table(
        database, "value_rows", f"SELECT row_number() OVER () AS value_row, * FROM ({largest})"
    )
    totals.release(database)
    is_same = "".join(f" AND kept.{column} = {text}" for column, text in texts.items())
    numbered = new_view(
        database,
        "by_value",
        f"SELECT own.*, value_row FROM {instances} AS own "
        f"LEFT JOIN {kept} AS kept ON kept.{key} = own.{key}{is_same}",
    )
    rows = fetch_rows(database, f"SELECT value_row, {', '.join(columns.values())} FROM {kept}")
    values = {
        number: dict(zip(columns, map(decode_value, row), strict=True)) for number, *row in rows
    }
    return ValueRows(numbered, values, count - len(values))
