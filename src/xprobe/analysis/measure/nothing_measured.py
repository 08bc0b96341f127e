"""The error for a question that has no latency to answer it, with every reason that is known."""

from collections import Counter

from xprobe.analysis.pairing.policies import span_and_work
from xprobe.analysis.shapes import Shapes
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.selectors import Query
from xprobe.text import counted, listing


def nothing_matched(
    shapes: Shapes, query: Query, same_thread: bool, warnings: list[Notice]
) -> XprobeError:
    hints = []
    held: Counter[str] = Counter()
    for shape in shapes.all:
        held[f"{shape.kind} {shape.row_name}"] += shape.events
    counts = [sum(shape.count(s) for shape in shapes.selected_by(s)) for s in query.selectors]
    matched = [
        f"{selector.text} matched {counted(count, 'event')}"
        for selector, count in zip(query.selectors, counts, strict=True)
    ]
    details: dict[str, object] = {"holds": dict(held.most_common(1000))}
    if query.pair:
        details |= {"from_events": counts[0], "to_events": counts[1]}
        if all(counts) and same_thread:
            hints.append("With --same-thread, events pair only within one thread.")
        if all(counts) and span_and_work(*query.pair):
            hints.append(
                "Work pairs with a span only if the span's own thread launched it meanwhile. "
                "PyTorch launches the backward pass from another thread. A coroutine's span, or "
                "a range from nvtxRangeStart, has no thread of its own."
            )
        elif all(counts):
            hints.append(
                "Events pair only within one process. By id, they pair only within one "
                "capture; by time, also across captures that share a host and a boot."
            )
    holds = listing([f"{name} ({count:,})" for name, count in held.most_common()], 8)
    hints.append(f"The capture holds {holds or 'no events'}.")
    return nothing_measured("; ".join(matched), hints, warnings, details)


def nothing_measured(
    matched: str, hints: list[str], warnings: list[Notice], details: dict[str, object]
) -> XprobeError:
    return XprobeError(
        Code.NO_MATCHED_SAMPLES,
        f"There is no latency to measure{': ' if matched else ''}{matched}.",
        [each.message for each in warnings if each.code != NoticeCode.NO_EVENTS] + hints,
        details | {"warnings": [each.model_dump(exclude_none=True) for each in warnings]},
    )
