"""Computes measurements from pairs: counts, percentiles, the slowest instances and a histogram."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import duckdb

from xprobe.analysis.groups import EventGroup, EventGroups
from xprobe.analysis.measure.keys import TORCH_KEYS, Key
from xprobe.analysis.measure.results import QUANTILES, Instance, Latency, Measurement
from xprobe.analysis.pairing.clocks import require_one_clock_per_pair
from xprobe.analysis.pairing.pairs import Pairs
from xprobe.analysis.relations import Relation, new_table, new_view, table_of_rows
from xprobe.analysis.values.rows import split_by_values
from xprobe.capture.database import Database, Statements, fetch_rows
from xprobe.errors import Code, XprobeError
from xprobe.events import Bucket, Notice

statement = Statements(__file__)

# SQL for each key of `--by`. A pair takes its name and place from its end, which for a launch is
# the kernel.
_KEYS: dict[Key, str] = {
    "name": "coalesce(finish.row_name, origin.row_name)",
    "pid": "pairs.pid",
    "tid": "pairs.tid",
    "rank": "ranks.rank",
    "device": "coalesce(finish.device, origin.device)",
    "stream": "coalesce(finish.stream, origin.stream)",
    "depth": "pairs.depth",
    "range": "placed.range",
    **{key: f"pairs.{key}" for key in TORCH_KEYS},
}
_IDENTITY = attrgetter("kind", *_KEYS)
# These fields of a `Measurement` are computed from its instances.
_FIGURES = {
    *("count", "unmatched_start", "unmatched_end", "ambiguous", "negative", "errors"),
    *("tail_calls", "latency_ns", "approximate", "slowest", "histogram"),
}
_KEY_JOINS = """JOIN {groups} AS origin ON origin.group_id = bases.group_id
LEFT JOIN {groups} AS finish ON finish.group_id = end_group
LEFT JOIN ranks ON ranks.source = origin.source AND ranks.pid = pairs.pid"""
_RANGE_JOIN = """
LEFT JOIN (
    SELECT group_id, pid, ts_ns, min(range) AS range FROM {launched_in} GROUP BY ALL
) AS placed
    ON placed.group_id = coalesce(end_group, start_group) AND placed.pid = pairs.pid
    AND placed.ts_ns = coalesce(end_ns, start_ns)"""


# Given a relation of instances, it returns all their values, by `start_line` and `end_line`.
ValuesOf = Callable[[Relation], Mapping[tuple[int, int], dict[str, Any]]]


@dataclass(frozen=True)
class BaseRow:
    """Describes one row of a result before `--by` splits it."""

    groups: Sequence[EventGroup]
    # The fields of its `Measurement` that are known before anything is computed.
    fields: dict[str, Any]


@dataclass(frozen=True)
class Measured:
    """Holds measurements, and the relations behind them."""

    by_number: dict[int, Measurement]
    # All the pairs that were given, measured or not.
    pairs: Pairs
    # The pairs that were measured, with their `latency_ns` and the `number` of their measurement.
    # An unmatched event is among them, with no latency.
    instances: Relation
    notices: list[Notice] = field(default_factory=list)

    def beside(self, database: Database, other: "Measured") -> "Measured":
        """Returns these measurements together with others, which have other numbers."""
        pairs = new_view(
            database, "pairs", f"FROM {self.pairs} UNION ALL BY NAME FROM {other.pairs}"
        )
        instances = f"FROM {self.instances} UNION ALL BY NAME FROM {other.instances}"
        return Measured(
            self.by_number | other.by_number,
            Pairs(pairs.name, self.pairs.table),
            new_view(database, "instances", instances),
            self.notices + other.notices,
        )


def summarise(
    groups: EventGroups,
    pairs: Pairs,
    rows: Sequence[BaseRow],
    *,
    by: Sequence[Key] = (),
    by_values: Mapping[str, str] | None = None,
    launched_in: Relation | None = None,
    min_duration_ns: int | None = None,
    slowest: int,
    values_of: ValuesOf | None = None,
    numbers_taken: int = 0,
) -> Measured:
    """Makes a measurement for each row, and for each value of the keys `by` and of `by_values`.

    The key `range` needs `launched_in`, from `place_work`, and `depth` and PyTorch's keys need
    pairs with those columns. `by_values` maps the name of a value to its column. The measurements
    are numbered from after `numbers_taken`.
    """
    database = groups.capture.database
    keyed = _keyed_pairs(groups, pairs, rows, by, launched_in, min_duration_ns)
    split = None
    if by_values:
        split = split_by_values(database, keyed, "measurement", by_values, weight="latency_ns")
        keyed = new_view(
            database,
            "keyed",
            "SELECT * REPLACE (struct_pack(measurement, value_row) AS measurement) "
            f"FROM {split.instances}",
        )
    figures = _figures(database, keyed, slowest, numbers_taken)
    instances = new_view(
        database,
        "instances",
        f"SELECT * EXCLUDE (measurement) FROM {keyed} "
        f"JOIN (SELECT number, measurement FROM {figures}) USING (measurement)",
    )
    slowest_of = _slowest(groups, keyed, figures, slowest, values_of)
    measurements = {}
    for number, key, *columns in fetch_rows(database, f"FROM {figures}"):
        of_values = split.fields(key["value_row"]) if split else {}
        keys = key["measurement"] if split else key
        fields = rows[keys.pop("base")].fields | keys if by else rows[keys].fields
        measurements[number] = _measurement(
            fields | of_values, slowest_of.get(number, []), *columns
        )
    if len(measurements) == 1:
        buckets = database.execute(statement("histogram", keyed=keyed)).fetchall()
        measurements[numbers_taken + 1].histogram = [
            Bucket(from_ns=start, to_ns=start + width, count=count)
            for start, width, count in buckets
        ]
    return Measured(measurements, pairs, instances, list(split.notices("time")) if split else [])


def split_further(
    groups: EventGroups,
    measured: Measured,
    key: str,
    slowest: int,
    values_of: ValuesOf | None,
    most_rows: int,
) -> list[tuple[int, Measurement]] | None:
    """Splits each measurement by `key`, which is SQL for an integer, and returns keys with rows.

    Returns None if that would make more than `most_rows` rows.
    """
    database = groups.capture.database
    keyed = new_view(
        database,
        "keyed",
        f"SELECT * EXCLUDE (number), struct_pack(whole := number, part := {key}) AS measurement "
        f"FROM {measured.instances}",
    )
    figures = _figures(database, keyed, slowest, numbers_taken=0)
    if database.execute(f"FROM {figures} OFFSET {most_rows}").fetchone():
        return None
    slowest_of = _slowest(groups, keyed, figures, slowest, values_of)
    rows = []
    for number, parts, *columns in fetch_rows(database, f"FROM {figures}"):
        whole = measured.by_number[parts["whole"]]
        fields = {name: getattr(whole, name) for name in whole.model_fields_set - _FIGURES}
        rows.append((parts["part"], _measurement(fields, slowest_of.get(number, []), *columns)))
    return rows


def largest_first(measurements: Iterable[Measurement]) -> list[Measurement]:
    return sorted(measurements, key=lambda row: (-row.latency_ns.total, str(identity(row))))


def identity(measurement: Measurement) -> tuple[object, ...]:
    """Returns a measurement's kind and keys, which find the same row in another capture."""
    fields: tuple[object, ...] = _IDENTITY(measurement)
    if "values" not in measurement.model_fields_set:
        return fields
    # As text, a list can be a key, and 1 is not the same as true.
    return *fields, json.dumps(measurement.values, sort_keys=True)


def _keyed_pairs(
    groups: EventGroups,
    pairs: Pairs,
    rows: Sequence[BaseRow],
    by: Sequence[Key],
    launched_in: Relation | None,
    min_duration_ns: int | None,
) -> Relation:
    """Returns the pairs to measure, each with its latency and the key of its measurement."""
    database = groups.capture.database
    base_of_group = {(group.id, base) for base, row in enumerate(rows) for group in row.groups}
    columns = {"group_id": "INTEGER", "base": "INTEGER"}
    bases = table_of_rows(database, "bases", columns, sorted(base_of_group))
    require_one_clock_per_pair(groups, pairs, f"start_group IN (SELECT group_id FROM {bases})")
    key, joins = "base", ""
    if by:
        key = "struct_pack(base{})".format("".join(f", {name} := {_KEYS[name]}" for name in by))
        joins = _KEY_JOINS.format(groups=groups.table)
    if "range" in by:
        joins += _RANGE_JOIN.format(launched_in=launched_in)
    query = statement(
        "keyed",
        pairs=pairs,
        bases=bases,
        key=key,
        joins=joins,
        min_duration_ns=min_duration_ns or "NULL",
    )
    return new_view(database, "keyed", query)


def _figures(database: Database, keyed: Relation, slowest: int, numbers_taken: int) -> Relation:
    quantiles = ", ".join(f"0.{thousandths}" for thousandths in QUANTILES.values())
    query = statement(
        "figures",
        keyed=keyed,
        quantiles=quantiles,
        slowest=max(slowest, 1),
        numbers_taken=numbers_taken,
    )
    try:
        return new_table(database, "figures", query)
    except duckdb.OutOfRangeException:
        raise XprobeError(
            Code.INVALID_CAPTURE,
            "Two paired timestamps are more than 292 years apart.",
            ["Every ts_ns must be in nanoseconds, on one clock."],
        ) from None


def _slowest(
    groups: EventGroups,
    keyed: Relation,
    figures: Relation,
    slowest: int,
    values_of: ValuesOf | None,
) -> dict[int, list[Instance]]:
    """Returns the slowest instances, by the number of their measurement."""
    if not slowest:
        return {}
    database = groups.capture.database
    query = statement("slowest", keyed=keyed, figures=figures, groups=groups.table, slowest=slowest)
    table = new_table(database, "slowest", query)
    values = values_of(table) if values_of else {}
    instances: dict[int, list[Instance]] = {}
    for row in fetch_rows(database, f"FROM {table}"):
        number, pid, tid, start_ns, latency_ns, numbered_name, start_line, end_line = row
        instance = Instance(pid=pid, tid=tid, start_ns=start_ns, latency_ns=latency_ns)
        if numbered_name:
            instance.name = numbered_name
        if own := values.get((start_line, end_line)):
            instance.values = own
        instances.setdefault(number, []).append(instance)
    table.release(database)
    return instances


def _measurement(fields: dict[str, Any], slowest: list[Instance], *figures: Any) -> Measurement:
    """Builds a measurement from the columns of sql/figures.sql."""
    count, no_end, no_start, ambiguous, negative, errors, tail_calls = figures[:7]
    total, least, quantiles, largest = figures[7:]
    measurement = Measurement(
        **fields,
        count=count,
        unmatched_start=no_end,
        unmatched_end=no_start,
        ambiguous=ambiguous,
        negative=negative,
        latency_ns=Latency.of(count, total, least, largest[0] if count else 0, quantiles),
        approximate=False,
        slowest=slowest,
    )
    if measurement.kind == "syscall" and measurement.match == "exact":
        measurement.errors = errors
    if tail_calls:
        measurement.tail_calls = tail_calls
    return measurement
