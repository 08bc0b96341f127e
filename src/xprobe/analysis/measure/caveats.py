"""Says what could make measurements mislead, and why a question has no measurement at all."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.measure.results import Measurement
from xprobe.analysis.pairing.policies import are_span_and_work
from xprobe.common_notices import Headline
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.kinds import OVERLAPPING_REQUESTS, REQUEST_KINDS
from xprobe.notices import NoticeCode
from xprobe.selectors import Query, Selector, parse_selector
from xprobe.text import counted, listing


def _warn_about(
    measurements: Sequence[Measurement], code: str, amount: Callable[[Measurement], int], text: str
) -> Iterator[Notice]:
    """Yields one warning for all the measurements whose `amount` is not 0, if there are any."""
    if names := list(dict.fromkeys(row.name for row in measurements if amount(row))):
        total = sum(map(amount, measurements))
        message = text.format(names=listing(names), events=counted(total, "event"), total=total)
        yield Notice(code=code, message=message, names=names)


def measurement_warnings(measurements: Sequence[Measurement]) -> Iterator[Notice]:
    """Yields a notice for each flaw that any of the measurements has, such as unmatched events."""
    about = partial(_warn_about, measurements)
    ended = {row.name for row in measurements if row.kind == "function" and row.count}
    yield from _overlapping([row for row in measurements if row.kind == "net"])
    yield from _unmatched_of_pair([row for row in measurements if row.kind == "pair"])
    yield from about(
        NoticeCode.UNMATCHED_EVENTS,
        _unmatched_spans,
        "{events} of {names} had no partner, and so no latency: under way at an edge of the "
        "recording, left by an exception or longjmp, never returning, or lost.",
    )
    for kind in sorted(REQUEST_KINDS):
        yield from _warn_about(
            [row for row in measurements if row.kind == kind],
            NoticeCode.UNMATCHED_EVENTS,
            lambda row: row.unmatched_start + row.unmatched_end,
            f"{kind}:request leaves out the requests that it did not see whole: {{total:,}}. Those "
            "were under way at an edge of the recording, or were never answered.",
        )
    yield from about(
        NoticeCode.NO_EXIT_MATCHED,
        lambda row: row.kind == "function" and row.name not in ended and row.unmatched_start > 1,
        "No call of {names} was seen to end. If it does return, it leaves by a way that xprobe "
        "cannot match to its entry, as code does that pops its own arguments.",
    )
    yield from about(
        NoticeCode.AMBIGUOUS_MATCHES,
        lambda row: row.ambiguous if row.match == "exact" else 0,
        "{total:,} of the pairs have a correlation id that several starts or calls share, so they "
        "were paired by time, and perhaps wrongly. `xprobe check` shows repeated ids.",
    )
    yield from about(
        NoticeCode.NEGATIVE_LATENCIES,
        lambda row: row.negative,
        "{total:,} of the latencies of {names} are negative: the end came first.",
    )
    yield from about(
        NoticeCode.INDIRECT_TAIL_CALL,
        lambda row: row.tail_calls or 0,
        "{total:,} of the spans of {names} end at an indirect tail call, and leave out the time "
        "spent in the function that it went to.",
    )
    yield from about(
        NoticeCode.APPROXIMATE_PERCENTILES,
        lambda row: row.approximate,
        "Percentiles come from a histogram and are within 6.25%. The other figures are exact.",
    )


def _overlapping(rows: Sequence[Measurement]) -> Iterator[Notice]:
    """Warns of requests that overlapped on one connection, before the figures unless few did."""
    name = OVERLAPPING_REQUESTS
    if count := sum(row.count for row in rows if row.name == name):
        message = (
            "Requests overlapped on one connection, as with pipelining or HTTP/2, and net:request "
            f'cannot tell them apart. They make {counted(count, "span")} of "{name}", whose count '
            "and latency are not those of single requests. To time those, select the server's own "
            "handler."
        )
        are_few = 100 * count < sum(row.count for row in rows)
        notice = Notice if are_few else Headline
        yield notice(code=NoticeCode.REQUESTS_OVERLAP, message=message, names=[name])


def _unmatched_spans(row: Measurement) -> int:
    # Steps follow one another without a gap, so each edge of a recording cuts one.
    if row.kind in ("pair", *REQUEST_KINDS) or (row.kind, row.name) == ("torch", "step"):
        return 0
    return row.unmatched_start + row.unmatched_end


def _unmatched_of_pair(rows: Sequence[Measurement]) -> Iterator[Notice]:
    """Warns of the unmatched events in the rows of one `--from` and `--to`."""
    starts = sum(row.unmatched_start for row in rows)
    ends = sum(row.unmatched_end for row in rows)
    if not starts and not ends:
        return
    first = rows[0]
    start, end = parse_selector(first.from_selector or ""), parse_selector(first.to_selector or "")
    if first.match == "exact" and are_span_and_work(start, end):
        spans, work = (ends, starts) if start.is_gpu_work else (starts, ends)
        message = (
            f"Left out {counted(work, 'GPU operation')} launched outside the selected spans, and "
            f"{counted(spans, 'span')} in which none of the selected work was launched."
        )
    else:
        message = (
            f"{counted(starts, 'event')} of {start.text} and {ends:,} of {end.text} had no "
            "partner, and so no latency."
        )
        if (
            first.match not in ("exact", "next", "key")
            and starts >= sum(row.count for row in rows) > 0
        ):
            message += " If one end serves all the starts before it, use --match next."
    yield Notice(code=NoticeCode.UNMATCHED_EVENTS, message=message, names=[first.name])


def pair_name(pair: tuple[Selector, Selector]) -> str:
    return f"{pair[0].text} -> {pair[1].text}"


def pair_without_latency(groups: EventGroups, pair: tuple[Selector, Selector]) -> Notice:
    """Returns the notice that a pair gave no latency. It has the pair's name, and no selector."""
    matched = " and ".join(_matched(selector, _count(groups, selector)) for selector in pair)
    message = f"There is no latency from --from to --to: {matched}."
    return Notice(code=NoticeCode.NO_EVENTS, message=message, names=[pair_name(pair)])


def pairs_without_latency(warnings: Sequence[Notice]) -> list[str]:
    """Returns the name of the pair, if `pair_without_latency` is among some notices."""
    of_pair = (notice for notice in warnings if notice.code == NoticeCode.NO_EVENTS)
    return [name for notice in of_pair for name in notice.names or ()]


def _count(groups: EventGroups, selector: Selector) -> int:
    return sum(group.count(selector) for group in groups.selected_by(selector))


def _matched(selector: Selector, count: int) -> str:
    return f"{selector.text} matched {counted(count, 'event')}"


def nothing_matched(
    groups: EventGroups,
    query: Query,
    same_thread: bool,
    warnings: list[Notice],
    is_filtered_out: bool,
) -> XprobeError:
    """Returns the error for a query that gave no latency, with what the capture holds instead."""
    hints = []
    held: Counter[str] = Counter()
    for group in groups.all:
        held[f"{group.kind} {group.row_name}"] += group.events
    counts = [_count(groups, selector) for selector in query.selectors]
    matched = map(_matched, query.selectors, counts)
    details: dict[str, object] = {"holds": dict(held.most_common(1000))}
    if query.pair:
        details |= {"from_events": counts[0], "to_events": counts[1]}
    # If `--where` left out all the pairs, then the pairing is not at fault.
    if query.pair and all(counts[:2]) and not is_filtered_out:
        if same_thread:
            hints.append("With --same-thread, events pair only within one thread.")
        if are_span_and_work(*query.pair):
            hints.append(
                "Work pairs with a span only if the span's own thread launched it meanwhile. "
                "PyTorch launches the backward pass from another thread. A coroutine's span, or "
                "a range from nvtxRangeStart, has no thread of its own."
            )
        elif query.key and not query.key.across_processes:
            hints.append(
                "No start is followed by an end with an equal key in its process. For keys that "
                "pass between processes, add --across-processes."
            )
        elif not query.key:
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
    """Returns the error for a result with no latency. Its notices become hints, as they may say
    why.
    """
    return XprobeError(
        Code.NO_MATCHED_SAMPLES,
        f"There is no latency to measure{': ' if matched else ''}{matched}.",
        [notice.message for notice in warnings if notice.code != NoticeCode.NO_EVENTS] + hints,
        details | {"warnings": [notice.model_dump(exclude_none=True) for notice in warnings]},
    )
