"""The NVTX range in which each piece of GPU work was launched, as the table `launched_in`."""

from collections.abc import Sequence

from xprobe.analysis.shapes import Shape, id_list
from xprobe.analysis.spans import pair_spans
from xprobe.analysis.statements import statement
from xprobe.analysis.statistics import clocks_differ
from xprobe.capture.store import Capture
from xprobe.events import Notice
from xprobe.selectors import Boundary
from xprobe.text import counted


def can_place_work(shapes: Sequence[Shape]) -> bool:
    has_calls = any(each.kind == "gpu_api" and each.correlated for each in shapes)
    return has_calls and any(each.kind == "nvtx" and each.begins for each in shapes)


def place_work(
    capture: Capture, shapes: Sequence[Shape], ranges: Sequence[Shape], phase: Boundary
) -> list[Notice]:
    """In the innermost of `ranges` that was open on the calling thread. It uses `samples`."""
    for call in (each for each in shapes if each.kind == "gpu_api"):
        for other in (
            each for each in ranges if each.source == call.source and each.clock != call.clock
        ):
            raise clocks_differ(other.clock, call.clock)
    database = capture.database
    warnings = pair_spans(database, ranges, with_lines=True)
    open_until = "NULL" if any(each.dropped for each in capture.sources) else 2**63 - 1
    database.execute(
        statement("launched_in", ranges=id_list(ranges), phase=phase, open_until=open_until)
    )
    ((lacking,),) = database.execute(statement("work_without_call", phase=phase)).fetchall()
    if not can_place_work(shapes):
        message = (
            "To place GPU work in ranges, a capture needs NVTX ranges and the calls that "
            "launched it. Record -e nvtx:range beside the work, with no --min-duration."
        )
        warnings.append(Notice(code="NO_RANGES", message=message))
    elif lacking:
        message = (
            f"The launching call of {counted(lacking, 'GPU operation')} is missing, and so the "
            "range is unknown."
        )
        warnings.append(Notice(code="NO_RANGES", message=message))
    return warnings
