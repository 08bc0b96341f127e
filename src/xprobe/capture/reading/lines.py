"""The lines of a file: all of them, or a few out of millions."""

from collections.abc import Iterator, Sequence

from xprobe.capture.reading.plain_text import CHUNK, PlainFile
from xprobe.capture.reading.records import LONGEST_LINE


def numbered_lines(file: PlainFile) -> Iterator[tuple[int, bytes]]:
    """Lines that are not blank. One over the length limit is cut just past it."""
    with open(file.path, "rb", CHUNK) as stream:
        number = 0
        while line := stream.readline(LONGEST_LINE + 1):
            number += 1
            if not line.isspace():
                yield number, line
            while line and not line.endswith(b"\n"):
                line = stream.readline(CHUNK)


class LineIndex:
    """Counting newlines a block at a time is some ten times faster than splitting at them."""

    _BLOCK = 1 << 16

    def __init__(self, file: PlainFile) -> None:
        self._file = file
        blocks = (file.read(at, self._BLOCK) for at in range(0, file.size, self._BLOCK))
        # `replace` finds them with memchr, and so is twice as fast as `count`.
        self._newlines = [len(block) - len(block.replace(b"\n", b"")) for block in blocks]
        self._count = sum(self._newlines) + file.has_open_line

    def overlong_line(self) -> int | None:
        """The number of the first line that is plainly over the limit."""
        before = run = 0
        for newlines in self._newlines:
            before, run = before + newlines, 0 if newlines else run + self._BLOCK
            if run > LONGEST_LINE:
                return before + 1
        return None

    def rows(self, wanted: Sequence[int], row_count: int) -> Iterator[tuple[int, bytes]]:
        """Line numbers and text of the `wanted` rows, in order. Blank lines are not rows."""
        if row_count != self._count:
            rows = set(wanted)
            yield from (each for row, each in enumerate(numbered_lines(self._file)) if row in rows)
            return
        with open(self._file.path, "rb") as stream:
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
