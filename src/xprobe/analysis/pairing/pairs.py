"""Defines `Pairs`, the relation that every way of pairing returns."""

from dataclasses import dataclass

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.relations import Relation, new_view, unique_name
from xprobe.capture.database import Database, Statements

statement = Statements(__file__)


@dataclass(frozen=True)
class Pairs(Relation):
    """Names a relation with a row for each pair, and for each event that found no partner.

    It has the columns of sql/pairs.sql. It also has `pid` and `tid`, under which results show the
    row: usually those of its start, or of its end if it has no start.
    """

    @classmethod
    def view(cls, database: Database, query: str) -> "Pairs":
        """Names a query over other pairs. The query must keep all their columns."""
        return cls(new_view(database, "pairs", query).name)


class PairTable:
    """Collects rows while a pairing is under way. `finish` returns them as `Pairs`."""

    def __init__(self, database: Database, extra_columns: str = "") -> None:
        self._database = database
        self.name = unique_name("pair_rows")
        database.execute(statement("pairs", table=self.name, extra_columns=extra_columns))

    def insert(self, query: str) -> None:
        """Adds rows by the names of their columns. A column that is left out gets its default."""
        self._database.execute(f"INSERT INTO {self.name} BY NAME {query}")

    def finish(self, tid: str = "coalesce(start_tid, end_tid)") -> Pairs:
        """Returns the rows. `tid` is SQL for the thread under which results show a row."""
        query = f"SELECT *, coalesce(start_pid, end_pid) AS pid, {tid} AS tid FROM {self.name}"
        return Pairs(new_view(self._database, "pairs", query).name, table=self.name)


def store_pairs(database: Database, query: str) -> Pairs:
    """Runs a query that selects columns of sql/pairs.sql, and returns its rows as `Pairs`."""
    table = PairTable(database)
    table.insert(query)
    return table.finish()


def with_depth(groups: EventGroups, spans: Pairs) -> Pairs:
    """Returns spans with one more column, `depth`: how many others enclose each on its thread."""
    query = statement("with_depth", pairs=spans, groups=groups.table)
    return Pairs.view(groups.capture.database, query)
