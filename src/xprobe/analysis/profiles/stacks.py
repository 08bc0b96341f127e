"""A capture's stacks, and the view `sampled` of the events that refer to them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xprobe.capture.database import create_table
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import Frame, StackRecord

statement = Statements(__file__)

UNKNOWN = "[unknown]"
# A frame's name, kind and file. The lines of one function count together.
Function = tuple[str, str | None, str | None]


class Stack(NamedTuple):
    frames: list[Frame]  # innermost first
    cut_off: bool
    has_gaps: bool

    @property
    def is_unknown(self) -> bool:
        """Whether the code that was running has no name."""
        return not self.frames or not self.frames[0].name or bool(self.frames[0].unnamed)


class Stacks:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        capture.database.execute(statement("sampled"))
        self._by_id = {(source, record.id): _stack(record) for source, record in self._records()}

    def get(self, source: int, stack_id: int | None) -> Stack:
        """One that is not in the capture has no frames."""
        return self._by_id.get((source, stack_id)) or Stack([], False, False)

    def frequencies_hz(self, sources: Iterable[int], sampler: str) -> set[int]:
        return {
            probe.frequency_hz
            for source in sources
            for probe in self._capture.sources[source].probes
            if (probe.kind, probe.name) == ("sample", sampler) and probe.frequency_hz
        }

    def create_id_table(self) -> None:
        """`stack_ids`, with a row for each record."""
        rows = [(source, record.id) for source, record in self._records()]
        columns = {"source": "INTEGER", "stack": "BIGINT"}
        create_table(self._capture.database, "stack_ids", columns, rows)

    def create_public_tables(self, are_wanted: bool) -> None:
        """`stacks` and `frames`, as docs/query.md describes them."""
        database, stacks = self._capture.database, self._by_id.items() if are_wanted else ()
        key = {"source": "INTEGER", "stack": "BIGINT"}
        create_table(
            database,
            "stacks",
            key | {"names": "VARCHAR[]", "cut_off": "BOOLEAN", "has_gaps": "BOOLEAN"},
            [
                (*ids, [name_of(frame) for frame in each.frames], each.cut_off, each.has_gaps)
                for ids, each in stacks
            ],
        )
        fields = {"name": "VARCHAR", "kind": "VARCHAR", "file": "VARCHAR", "lineno": "BIGINT"}
        create_table(
            database,
            "frames",
            key | {"depth": "INTEGER"} | fields | {"selector": "VARCHAR"},
            [
                (*ids, depth, name_of(frame), frame.kind, frame.file, frame.lineno, frame.selector)
                for ids, each in stacks
                for depth, frame in enumerate(each.frames)
            ],
        )

    def _records(self) -> Iterator[tuple[int, StackRecord]]:
        for index, source in enumerate(self._capture.sources):
            for record in source.others:
                if isinstance(record, StackRecord) and record.id is not None:
                    yield index, record


def name_of(frame: Frame) -> str:
    return frame.name or UNKNOWN


def function_of(frame: Frame) -> Function:
    return name_of(frame), frame.kind, frame.file


def _stack(record: StackRecord) -> Stack:
    frames = [Frame(name=each) if isinstance(each, str) else each for each in record.frames]
    return Stack(frames, bool(record.cut_off), bool(record.has_gaps))
