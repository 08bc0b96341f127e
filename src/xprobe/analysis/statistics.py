"""Turns the table `samples` into measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import duckdb

from xprobe.analysis.results import QUANTILES, Instance, Latency, Measurement
from xprobe.analysis.shapes import Shape
from xprobe.analysis.statements import statement
from xprobe.capture.database import Database, create_table
from xprobe.errors import Code, XprobeError
from xprobe.events import Bucket


@dataclass(frozen=True)
class Group:
    """The shapes that make one measurement, and those of its fields that are known already."""

    shapes: Sequence[Shape]
    fields: dict[str, Any]


def summarise(
    database: Database, groups: Sequence[Group], min_duration_ns: int | None, slowest: int
) -> list[Measurement]:
    rows = {(shape.id, index) for index, group in enumerate(groups) for shape in group.shapes}
    columns = {"shape": "INTEGER", "measurement": "INTEGER"}
    create_table(database, "grouping_of_shapes", columns, sorted(rows))
    has_clocks = database.execute("SELECT count(DISTINCT clock) > 1 FROM shapes").fetchall()[0][0]
    if has_clocks and (clocks := database.execute(statement("mixed_clocks")).fetchone()):
        raise clocks_differ(*clocks)
    database.execute(statement("measured", min_duration_ns=str(min_duration_ns or "NULL")))
    quantiles = ", ".join(f"0.{thousandths}" for thousandths in QUANTILES.values())
    try:
        query = statement("statistics", quantiles=quantiles, slowest=str(max(slowest, 1)))
        figures = database.execute(query).fetchall()
    except duckdb.OutOfRangeException:
        raise XprobeError(
            Code.INVALID_CAPTURE,
            "Two paired timestamps are more than 292 years apart.",
            ["Every ts_ns must be in nanoseconds, on one clock."],
        ) from None
    instances = _slowest(database, {row[0]: row[-1][-1] for row in figures if row[1]}, slowest)
    measurements = [
        _measurement(groups[index], instances.get(index, []), *rest) for index, *rest in figures
    ]
    if len(measurements) == 1:
        buckets = database.execute(statement("histogram")).fetchall()
        measurements[0].histogram = [
            Bucket(from_ns=start, to_ns=start + width, count=count)
            for start, width, count in buckets
        ]
    return largest_first(measurements)


def largest_first(measurements: list[Measurement]) -> list[Measurement]:
    return sorted(measurements, key=lambda each: (-each.latency_ns.total, each.kind, each.name))


def clocks_differ(first: str, second: str) -> XprobeError:
    return XprobeError(
        Code.CLOCK_ALIGNMENT_FAILED,
        f"These events are on the clocks {first!r} and {second!r}, which are not aligned.",
        ["Measure durations within one clock, with -e."],
        {"clocks": [first, second]},
    )


def _slowest(
    database: Database, thresholds: dict[int, int], most: int
) -> dict[int, list[Instance]]:
    columns = {"measurement": "INTEGER", "threshold_ns": "BIGINT"}
    create_table(database, "thresholds", columns, list(thresholds.items()))
    found: dict[int, list[Instance]] = {}
    rows = database.execute(statement("slowest", slowest=str(most))).fetchall()
    for index, pid, tid, start_ns, latency_ns in rows:
        instance = Instance(pid=pid, tid=tid, start_ns=start_ns, latency_ns=latency_ns)
        found.setdefault(index, []).append(instance)
    return found


def _measurement(group: Group, slowest: list[Instance], *figures: Any) -> Measurement:
    count, no_end, no_start, ambiguous, negative, errors, tail_calls = figures[:7]
    total, least, quantiles, largest = figures[7:]
    measurement = Measurement(
        **group.fields,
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
