"""Turns a condition of `--where` into SQL that agrees with `Condition.holds`.

`holds` itself tests each distinct value once. Only integers, of which every event may have its own,
are compared in SQL.
"""

from pydantic_core import to_json

from xprobe.analysis.relations import Relation, new_table
from xprobe.analysis.values.lookup import decode_value
from xprobe.capture.database import Database, fetch_batches
from xprobe.values import Condition

# Integers with up to this many digits fit a HUGEINT.
_MOST_DIGITS = 30


def passes(database: Database, rows: Relation, column: str, condition: Condition) -> str:
    """Returns SQL that says whether the value in a column of `rows` passes a condition."""
    text = f"coalesce({column}, 'null')"
    if not _compares_with_integer(condition):
        return f"{text} IN (FROM {_passing(database, f'SELECT {text} FROM {rows}', condition)})"
    is_integer = f"regexp_full_match({text}, '-?[0-9]{{1,{_MOST_DIGITS}}}')"
    others = _passing(database, f"SELECT {text} FROM {rows} WHERE NOT {is_integer}", condition)
    compared = f"try_cast({text} AS HUGEINT) {condition.operator} '{condition.literal}'::HUGEINT"
    return f"if({is_integer}, {compared}, {text} IN (FROM {others}))"


def _compares_with_integer(condition: Condition) -> bool:
    return type(condition.literal) is int and abs(condition.literal) < 10**_MOST_DIGITS


def _passing(database: Database, texts: str, condition: Condition) -> Relation:
    """Returns a table of those of a query's JSON texts whose values pass a condition."""
    table = new_table(database, "passing", "SELECT NULL::VARCHAR AS text WHERE false")
    for batch in fetch_batches(database, f"SELECT DISTINCT * FROM ({texts})"):
        passed = [text for (text,) in batch if condition.holds(decode_value(text))]
        database.execute(
            f"""INSERT INTO {table} SELECT unnest(from_json($1, '["VARCHAR"]'))""",
            [to_json(passed).decode()],
        )
    return table
