"""The host span, such as an NVTX range, in which each piece of GPU work was launched."""

from collections.abc import Sequence

from xprobe.analysis.measure.statistics import clocks_differ
from xprobe.analysis.pairing.spans import pair_spans
from xprobe.analysis.shapes import Shape, id_list
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Boundary
from xprobe.text import counted

statement = Statements(__file__)


def can_place_work(shapes: Sequence[Shape], spans: Sequence[Shape]) -> bool:
    """That takes the launching calls, and spans whose ends were recorded too."""
    has_calls = any(each.kind == "gpu_api" and each.correlated for each in shapes)
    has_ends = any(each.ends or each.kind == "nvtx" for each in spans)
    return has_calls and has_ends and any(each.begins for each in spans)


def place_work(
    capture: Capture, shapes: Sequence[Shape], spans: Sequence[Shape], phase: Boundary, table: str
) -> list[Notice]:
    """Creates `table`: work, with the innermost of `spans` that was open on the calling thread.

    It uses `samples`.
    """
    clocks = {(each.source, each.clock) for each in spans}
    for source, clock in {(each.source, each.clock) for each in shapes if each.kind == "gpu_api"}:
        for span_source, span_clock in clocks:
            if span_source == source and span_clock != clock:
                raise clocks_differ(span_clock, clock)
    database = capture.database
    warnings = pair_spans(database, spans, with_lines=True)
    open_until = "NULL" if any(each.dropped for each in capture.sources) else 2**63 - 1
    database.execute(
        statement(
            "launched_in", table=table, ranges=id_list(spans), phase=phase, open_until=open_until
        )
    )
    ((lacking,),) = database.execute(statement("work_without_call", phase=phase)).fetchall()
    if not can_place_work(shapes, spans):
        message = "To place GPU work in ranges, a capture needs those and the launching calls."
        if spans:
            message += " It lacks the calls: record both with no --min-duration."
        elif any(each.kind == "gpu_api" for each in shapes):
            message += " It has no ranges: the program made none, or they were not selected."
        else:
            message += " Record -e nvtx:range beside the work."
        warnings.append(Notice(code=NoticeCode.NO_RANGES, message=message))
    elif lacking:
        message = (
            f"The launching call of {counted(lacking, 'GPU operation')} is missing, and so is "
            "the range or span that it was launched in."
        )
        warnings.append(Notice(code=NoticeCode.NO_RANGES, message=message))
    return warnings
