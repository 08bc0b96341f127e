"""`--match nearest`. Each choice depends on those before it, which SQL cannot express."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from xprobe.capture.database import Database, fetch_rows
from xprobe.capture.writing.outputs import SCRATCH_LABEL, writing

# A lane, a number in it, and a time.
_Row = tuple[int, int, int]


def write_nearest(database: Database, path: Path) -> None:
    """Writes, as CSV, the number of the end that each start of the table `ranked` takes."""
    starts = "SELECT lane, starts_so_far, ts_ns FROM ranked WHERE is_start ORDER BY ALL"
    ends = "SELECT lane, ends_so_far, ts_ns FROM ranked WHERE NOT is_start ORDER BY ALL"
    end_lanes = groupby(fetch_rows(database, ends), itemgetter(0))
    end_lane, lane_ends = next(end_lanes, (None, iter(())))
    with writing(SCRATCH_LABEL), path.open("w") as file:
        file.write("lane,start,end\n")
        for lane, lane_starts in groupby(fetch_rows(database, starts), itemgetter(0)):
            while end_lane is not None and end_lane < lane:
                end_lane, lane_ends = next(end_lanes, (None, iter(())))
            if end_lane == lane:
                file.writelines(f"{lane},{a},{b}\n" for a, b in _choose(lane_starts, lane_ends))


def _choose(starts: Iterable[_Row], ends: Iterator[_Row]) -> Iterator[tuple[int, int]]:
    """Starts come in time order, so the nearest unused end is the last passed or the next ahead."""
    passed: list[_Row] = []
    ahead = next(ends, None)
    for _, start, start_ns in starts:
        while ahead and ahead[2] < start_ns:
            passed.append(ahead)
            ahead = next(ends, None)
        if ahead and (not passed or ahead[2] - start_ns <= start_ns - passed[-1][2]):
            yield start, ahead[1]
            ahead = next(ends, None)
        elif passed:
            yield start, passed.pop()[1]
