"""Creates the tables and views that the steps of an analysis hand to one another.

Each gets a name of its own and never changes once it is returned, so no step can spoil the input of
another. An SQL file has a placeholder, such as `{pairs}`, for each relation that it reads. Only
what `Capture` creates, such as `event_rows`, is read by a fixed name.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xprobe.capture.database import Database, create_table

_numbers = itertools.count()


@dataclass(frozen=True)
class Relation:
    """Names a table or view. Formatted into SQL, it gives that name."""

    name: str
    # The table that was made to hold its rows. A view of another relation's rows has none.
    table: str | None = None

    def __str__(self) -> str:
        return self.name

    def release(self, database: Database) -> None:
        """Frees the memory of its own rows. Nothing may read the relation afterwards."""
        if self.table:
            database.execute(f"DROP TABLE {self.table}")


def unique_name(stem: str) -> str:
    return f"{stem}_{next(_numbers)}"


def new_view(database: Database, stem: str, query: str) -> Relation:
    """Names a query, which runs again each time that it is read."""
    name = unique_name(stem)
    database.execute(f"CREATE VIEW {name} AS {query}")
    return Relation(name)


def new_table(database: Database, stem: str, query: str) -> Relation:
    """Runs a query, and stores its rows."""
    name = unique_name(stem)
    database.execute(f"CREATE TABLE {name} AS {query}")
    return Relation(name, table=name)


def table_of_rows(
    database: Database, stem: str, columns: Mapping[str, str], rows: Sequence[Sequence[object]]
) -> Relation:
    """Stores rows from Python. `columns` maps each column's name to its SQL type."""
    name = unique_name(stem)
    create_table(database, name, columns, rows)
    return Relation(name, table=name)
