"""A capture as things to draw: the views `timeline` and `launches` of sql/timeline.sql."""

from xprobe.analysis.measure.statistics import require_one_clock_a_sample
from xprobe.analysis.pairing.spans import pair_spans
from xprobe.analysis.shapes import Shapes
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import Notice
from xprobe.notices import NoticeCode

statement = Statements(__file__)

# As in sql/timeline.sql.
_PIDS_A_SOURCE = 10_000_000


def prepare_timeline(capture: Capture) -> list[Notice]:
    shapes = Shapes(capture).all
    warnings = pair_spans(capture.database, shapes, with_lines=True)
    hosts = capture.hosts
    if len({(hosts[shape.source], shape.clock) for shape in shapes}) > 1:
        require_one_clock_a_sample(capture.database, "true")
        message = (
            "The timeline holds several clocks or hosts. Compare durations across them, not times."
        )
        warnings.append(Notice(code=NoticeCode.SEVERAL_CLOCKS, message=message))
    capture.database.execute(statement("timeline"))
    return warnings


def process_names(capture: Capture) -> dict[int, str]:
    """By `track_pid`."""
    names = {}
    for index, source in enumerate(capture.sources):
        for pid, process in source.processes.items():
            command = process.command or f"pid {pid}"
            name = command if isinstance(command, str) else " ".join(command)
            rank = "" if process.rank is None else f"rank {process.rank}: "
            names[track_pid(index, pid)] = rank + name
    return names


def thread_names(capture: Capture) -> dict[tuple[int, int], str]:
    return {
        (track_pid(index, pid), tid): thread.name
        for index, source in enumerate(capture.sources)
        for (pid, tid), thread in source.threads.items()
        if pid is not None and tid is not None and thread.name
    }


def track_pid(source: int, pid: int) -> int:
    return pid + source * _PIDS_A_SOURCE
