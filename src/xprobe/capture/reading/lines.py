"""Reads the lines of a file with their numbers: all of them, or a few out of millions."""

from collections.abc import Iterator, Sequence

from xprobe.capture.reading.plain_text import CHUNK, PlainFile
from xprobe.capture.reading.records import LONGEST_LINE


def numbered_lines(file: PlainFile) -> Iterator[tuple[int, bytes]]:
    """Yields each line that is not blank. A line over the length limit is cut just past it."""
    with open(file.path, "rb", CHUNK) as stream:
        number = 0
        while line := stream.readline(LONGEST_LINE + 1):
            number += 1
            if not line.isspace():
                yield number, line
            while line and not line.endswith(b"\n"):
                line = stream.readline(CHUNK)


class LineIndex:
    """Finds lines by their number, from a count of the newlines in each block of a file.

    Counting newlines a block at a time is some ten times faster than splitting at them.
    """

    _BLOCK = 1 << 16

    def __init__(self, file: PlainFile) -> None:
        self._file = file
        blocks = (file.read(at, self._BLOCK) for at in range(0, file.size, self._BLOCK))
        # `replace` finds them with memchr, and so is twice as fast as `count`.
        self._newlines = [len(block) - len(block.replace(b"\n", b"")) for block in blocks]
        self._line_count = sum(self._newlines)
        if file.has_open_line:
            self._line_count += 1

    def overlong_line(self) -> int | None:
        """Returns the number of the first line whose whole blocks alone are over the limit."""
        lines_before = unbroken_bytes = 0
        for newlines in self._newlines:
            lines_before += newlines
            unbroken_bytes = 0 if newlines else unbroken_bytes + self._BLOCK
            if unbroken_bytes > LONGEST_LINE:
                return lines_before + 1
        return None

    def rows(self, wanted: Sequence[int], row_count: int) -> Iterator[tuple[int, bytes]]:
        """Yields the line number and text of each `wanted` row, which must be in order.

        Rows count from 0, and leave out blank lines. If DuckDB's `row_count` shows that there are
        any, the whole file has to be read.
        """
        if row_count != self._line_count:
            rows = set(wanted)
            yield from (line for row, line in enumerate(numbered_lines(self._file)) if row in rows)
            return
        with open(self._file.path, "rb") as stream:
            # `before_block` counts the newlines before `block`, and `position` those read so far.
            block = before_block = position = 0
            for row in wanted:
                while before_block + self._newlines[block] < row:
                    before_block += self._newlines[block]
                    block += 1
                if position <= before_block:
                    stream.seek(block * self._BLOCK)
                    position = before_block
                for _ in range(row - position):
                    stream.readline()
                position = row + 1
                yield row + 1, stream.readline()
