"""Implements `--match nearest`: each start takes the nearest unused end, before or after it.

Each choice depends on those before it, which SQL cannot express. So Python chooses, and hands its
choices back to DuckDB in a CSV file.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter

from xprobe.analysis.pairing.policies.queues import pair_in_lanes
from xprobe.analysis.pairing.sides import Paired, Sides
from xprobe.analysis.relations import Relation
from xprobe.capture.database import Statements, fetch_rows
from xprobe.capture.store import Capture
from xprobe.capture.writing.outputs import SCRATCH_LABEL, writing
from xprobe.errors import Code, XprobeError

statement = Statements(__file__)

# An event's lane, its number among the starts or the ends of that lane, and its time.
_Row = tuple[int, int, int]
_NUMBER, _TIME = 1, 2


def pair_nearest(sides: Sides) -> Paired:
    if sides.share_groups and sides.start.selector.boundary == sides.end.selector.boundary:
        raise XprobeError(
            Code.INVALID_CORRELATION_POLICY,
            "--from and --to select the same events, and the nearest to each is itself.",
            ["Use --match first-after, for the time from each to the next."],
        )
    return pair_in_lanes(sides, partial(_choose_ends, sides.groups.capture))


def _choose_ends(capture: Capture, ranked: Relation) -> str:
    """Writes the number of the end that each start takes, and returns a query that reads them."""
    database, path = capture.database, capture.folder / f"{ranked}.csv"
    starts = f"SELECT lane, starts_so_far, ts_ns FROM {ranked} WHERE is_start ORDER BY ALL"
    ends = f"SELECT lane, ends_so_far, ts_ns FROM {ranked} WHERE NOT is_start ORDER BY ALL"
    end_lanes = groupby(fetch_rows(database, ends), itemgetter(0))
    end_lane, lane_ends = next(end_lanes, (None, iter(())))
    with writing(SCRATCH_LABEL), path.open("w") as file:
        file.write("lane,start,end\n")
        for lane, lane_starts in groupby(fetch_rows(database, starts), itemgetter(0)):
            while end_lane is not None and end_lane < lane:
                end_lane, lane_ends = next(end_lanes, (None, iter(())))
            if end_lane == lane:
                chosen = _nearest_in_lane(lane_starts, lane_ends)
                file.writelines(f"{lane},{start},{end}\n" for start, end in chosen)
    return statement("nearest", ranked=ranked, path=path)


def _nearest_in_lane(starts: Iterable[_Row], ends: Iterator[_Row]) -> Iterator[tuple[int, int]]:
    """Yields the number of each start that finds an end, with the number of that end.

    Starts come in time order, so the nearest unused end is the last one passed or the next ahead.
    """
    passed: list[_Row] = []
    ahead = next(ends, None)
    for _, start, start_ns in starts:
        while ahead and ahead[_TIME] < start_ns:
            passed.append(ahead)
            ahead = next(ends, None)
        if ahead and (not passed or ahead[_TIME] - start_ns <= start_ns - passed[-1][_TIME]):
            yield start, ahead[_NUMBER]
            ahead = next(ends, None)
        elif passed:
            yield start, passed.pop()[_NUMBER]
