"""Exports Chrome's trace JSON, with arrows for launches and wake-ups, and a slice for each pair."""

from collections.abc import Iterator

from pydantic_core import to_json

from xprobe.analysis.measure.question import Question
from xprobe.analysis.relations import table_of_rows
from xprobe.analysis.timeline import make_timeline, process_names, thread_names
from xprobe.capture.database import Statements, fetch_batches
from xprobe.capture.embedded import embed
from xprobe.capture.store import Capture
from xprobe.render.exports import EVERYTHING

statement = Statements(__file__)


def chunks(capture: Capture, question: Question = EVERYTHING) -> Iterator[bytes]:
    timeline = make_timeline(capture, question)
    capture.warnings += timeline.warnings
    yield b'{"displayTimeUnit":"ns","xprobe":%s,"traceEvents":[' % embed(capture)
    names = [("process_name", pid, 0, name) for pid, name in process_names(capture).items()]
    threads = [(*ids, name) for ids, name in thread_names(capture).items()]
    names += [("thread_name", *thread) for thread in threads]
    columns = {"track_pid": "BIGINT", "tid": "BIGINT", "thread_name": "VARCHAR"}
    named = table_of_rows(capture.database, "thread_names", columns, threads)
    separator = b"\n"
    for what, pid, tid, name in names:
        yield separator + to_json(
            {"ph": "M", "name": what, "pid": pid, "tid": tid, "args": {"name": name}}
        )
        separator = b",\n"
    query = statement("chrome", timeline=timeline.items, launches=timeline.launches, names=named)
    query += f"UNION ALL ({statement('chrome_wakeups', wakeups=timeline.wakeups)})"
    if timeline.pairs:
        query += f"UNION ALL ({statement('chrome_pairs', pairs=timeline.pairs)})"
    for rows in fetch_batches(capture.database, query):
        yield separator + ",\n".join([line for (line,) in rows]).encode()
        separator = b",\n"
    yield b"\n]}\n"
