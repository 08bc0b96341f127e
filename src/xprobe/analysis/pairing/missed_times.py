"""Keeps events out of pairs while the other end's collector had yet to record their process."""

from contextlib import suppress

from xprobe.capture.database import create_table
from xprobe.capture.store import Capture
from xprobe.errors import XprobeError
from xprobe.missed import OTHER_PROCESSES
from xprobe.selectors import parse_selector


def outside_missed_times(capture: Capture, events: str, kinds: set[str]) -> str:
    """Narrows the query `events` to the times at which their processes had probes of all `kinds`.

    A child has its uprobes at once, and may get the agent later. Its first starts would otherwise
    take the ends of later ones.
    """
    rows = [
        (index, each.pid, each.start_ns, each.end_ns)
        for index, source in enumerate(capture.sources)
        for each in source.missed
        if each.pid != OTHER_PROCESSES and kinds.intersection(map(_kind_of, each.selectors))
    ]
    if not rows:
        return events
    columns = {"source": "INTEGER", "pid": "BIGINT", "first_ns": "BIGINT", "last_ns": "BIGINT"}
    create_table(capture.database, "missed_times", columns, rows)
    return (
        f"SELECT * FROM ({events}) AS chosen ANTI JOIN missed_times AS missed "
        "ON chosen.source = missed.source AND chosen.pid = missed.pid "
        "AND chosen.ts_ns BETWEEN missed.first_ns AND missed.last_ns"
    )


def _kind_of(text: str) -> str | None:
    with suppress(XprobeError):
        return parse_selector(text).kind
    return None
