"""Turns the table `samples` into measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import duckdb

from xprobe.analysis.measure.results import QUANTILES, Instance, Key, Latency, Measurement
from xprobe.analysis.pairing.spans import create_nested
from xprobe.analysis.shapes import Shape
from xprobe.capture.database import Database, create_table, fetch_rows
from xprobe.capture.statements import Statements
from xprobe.errors import Code, XprobeError
from xprobe.events import Bucket

statement = Statements(__file__)

# A pair takes its name and place from its end, which for a launch is the kernel.
_KEYS: dict[Key, str] = {
    "name": "coalesce(finish.row_name, origin.row_name)",
    "pid": "samples.pid",
    "tid": "samples.tid",
    "rank": "ranks.rank",
    "device": "coalesce(finish.device, origin.device)",
    "stream": "coalesce(finish.stream, origin.stream)",
    "depth": "samples.depth",
    "range": "placed.range",
}
_IDENTITY = attrgetter("kind", *_KEYS)
_KEY_JOINS = """JOIN shapes AS origin ON origin.shape = grouped.shape
LEFT JOIN shapes AS finish ON finish.shape = end_shape
LEFT JOIN ranks ON ranks.source = origin.source AND ranks.pid = samples.pid"""
_RANGE_JOIN = """
LEFT JOIN (SELECT shape, pid, ts_ns, min(range) AS range FROM launched_in GROUP BY ALL) AS placed
    ON placed.shape = coalesce(end_shape, start_shape) AND placed.pid = samples.pid
    AND placed.ts_ns = coalesce(end_ns, start_ns)"""


@dataclass(frozen=True)
class Group:
    """The shapes that make one measurement, and those of its fields that are known already."""

    shapes: Sequence[Shape]
    fields: dict[str, Any]


def summarise(
    database: Database,
    groups: Sequence[Group],
    by: Sequence[Key],
    min_duration_ns: int | None,
    slowest: int,
) -> dict[int, Measurement]:
    """By their `number` in the table `figures`, which leads to their rows in `measured`."""
    _define_measured(database, groups, by, min_duration_ns)
    quantiles = ", ".join(f"0.{thousandths}" for thousandths in QUANTILES.values())
    try:
        database.execute(statement("statistics", quantiles=quantiles, slowest=max(slowest, 1)))
    except duckdb.OutOfRangeException:
        raise XprobeError(
            Code.INVALID_CAPTURE,
            "Two paired timestamps are more than 292 years apart.",
            ["Every ts_ns must be in nanoseconds, on one clock."],
        ) from None
    instances: dict[int, list[Instance]] = {}
    slowest_rows = fetch_rows(database, statement("slowest", slowest=slowest))
    for number, pid, tid, start_ns, latency_ns, numbered_name in slowest_rows:
        instance = Instance(pid=pid, tid=tid, start_ns=start_ns, latency_ns=latency_ns)
        if numbered_name:
            instance.name = numbered_name
        instances.setdefault(number, []).append(instance)
    measurements = {}
    for number, key, *figures in fetch_rows(database, "FROM figures"):
        fields = groups[key.pop("base")].fields | key if by else groups[key].fields
        measurements[number] = _measurement(fields, instances.get(number, []), *figures)
    if len(measurements) == 1:
        buckets = database.execute(statement("histogram")).fetchall()
        measurements[1].histogram = [
            Bucket(from_ns=start, to_ns=start + width, count=count)
            for start, width, count in buckets
        ]
    return measurements


def largest_first(measurements: Sequence[Measurement]) -> list[Measurement]:
    return sorted(measurements, key=lambda each: (-each.latency_ns.total, str(identity(each))))


def identity(measurement: Measurement) -> tuple[object, ...]:
    fields: tuple[object, ...] = _IDENTITY(measurement)
    return fields


def clocks_differ(first: str, second: str) -> XprobeError:
    return XprobeError(
        Code.CLOCK_ALIGNMENT_FAILED,
        f"These events are on the clocks {first!r} and {second!r}, which are not aligned.",
        ["Measure durations within one clock, with -e."],
        {"clocks": [first, second]},
    )


def require_one_clock_a_sample(database: Database, condition: str) -> None:
    several = "SELECT count(DISTINCT coalesce(clock, 'monotonic')) > 1 FROM shapes"
    if database.execute(several).fetchall()[0][0] and (
        clocks := database.execute(statement("mixed_clocks", condition=condition)).fetchone()
    ):
        raise clocks_differ(*clocks)


def _define_measured(
    database: Database, groups: Sequence[Group], by: Sequence[Key], min_duration_ns: int | None
) -> None:
    rows = {(shape.id, index) for index, group in enumerate(groups) for shape in group.shapes}
    create_table(
        database, "grouping_of_shapes", {"shape": "INTEGER", "base": "INTEGER"}, sorted(rows)
    )
    require_one_clock_a_sample(database, "start_shape IN (SELECT shape FROM grouping_of_shapes)")
    if "depth" in by:
        create_nested(database)
    keys = "".join(f", {key} := {_KEYS[key]}" for key in by)
    database.execute(
        statement(
            "measured",
            key=f"struct_pack(base{keys})" if by else "base",
            samples="nested" if "depth" in by else "samples",
            joins=_KEY_JOINS * bool(by) + _RANGE_JOIN * ("range" in by),
            min_duration_ns=min_duration_ns or "NULL",
        )
    )


def _measurement(fields: dict[str, Any], slowest: list[Instance], *figures: Any) -> Measurement:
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
