"""Applies `--where` to the events that no collector has left out at the source."""

import ctypes
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from xprobe.collectors.batch import Batch
from xprobe.native import load_drain
from xprobe.recording.instances.reading import Reading, xp
from xprobe.recording.pipeline.filters import Filter
from xprobe.selectors import Query

# Past this, the spans that have been open the longest are judged by the one end that they have.
_MOST_OPEN_BYTES = 64 << 20


@cache
def _library() -> ctypes.CDLL:
    loaded, pointer, u64 = load_drain(), ctypes.c_void_p, ctypes.c_uint64
    loaded.xp_where_create.argtypes = [pointer, u64]
    loaded.xp_where_create.restype = pointer
    loaded.xp_where_destroy.argtypes = [pointer]
    loaded.xp_where_apply.argtypes = [pointer, pointer, pointer, u64, ctypes.c_bool, pointer]
    loaded.xp_where_apply.restype = ctypes.c_bool
    return loaded


class WhereFilter(Filter):
    """Drops both ends of each span that has a value which fails, and likewise each instant.

    A begin waits for its end if that may bring a value. What fails only for want of a value is
    kept, and does not count towards `--samples`. Context is never dropped.
    """

    def __init__(self, query: Query, most_open_bytes: int = _MOST_OPEN_BYTES) -> None:
        self._reading = Reading(query)
        reading = ctypes.byref(self._reading.native)
        self._native = _library().xp_where_create(reading, most_open_bytes)
        self._reading.check(bool(self._native))

    def apply(self, batch: Batch) -> Batch:
        return self._pass(batch, is_last=False)

    def release(self, drained_ns: int, is_last: bool) -> Iterator[Batch]:
        if is_last:
            yield self._pass(Batch(), is_last=True)

    def close(self) -> None:
        _library().xp_where_destroy(self._native)

    def _pass(self, batch: Batch, is_last: bool) -> Batch:
        passed = xp.passed()
        had_memory = _library().xp_where_apply(
            self._native, batch.lines, batch.index, len(batch), is_last, ctypes.byref(passed)
        )
        self._reading.check(had_memory)
        if not passed.index_size:
            return Batch(collector=batch.collector)
        lines = ctypes.string_at(passed.lines, passed.lines_size)
        return replace(batch, lines=lines, index=ctypes.string_at(passed.index, passed.index_size))
