"""What to say where order does not settle a pairing. A flag is proposed only if it can help."""

from xprobe.analysis.pairing.ordered_pairs import OrderedPairing, Overlap
from xprobe.analysis.pairing.policies import span_and_work
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode


def ambiguous_pairing(ordered: OrderedPairing, overlap: Overlap, same_thread: bool) -> XprobeError:
    """It tries other pairings, so `samples` is of no use afterwards."""
    start, end, threads = ordered.start, ordered.end, ordered.threads
    hints = []
    if _same_thread_can_help(ordered, same_thread) and ordered.pair("first-after", True).is_rare:
        hints.append("If each pair stays on one thread, add --same-thread: then few overlap.")
    if threads.are_beside_starts:
        hints.append("If they nest on a thread, as recursive calls do, add --match stack-nested.")
    if start.count > end.count + max(1, end.count // 10):
        hints.append(
            "If one end serves all the starts before it, as a flush does, add --match next."
        )
    hints.append(_queue_hint(ordered, same_thread))
    if span_and_work(start.selector, end.selector):
        hints.insert(
            0,
            "A span pairs exactly with the GPU work launched in it, but this capture lacks the "
            "span's ends or the calls that launched the work. Record it again with this --from "
            "and --to.",
        )
    elif not end.selector.is_gpu_work:
        hints.append(
            "Otherwise only an id can tell. With -e, time a span that covers both events: a "
            "function, or a range from nvtxRangeStart, which may end on another thread."
        )
    return XprobeError(
        Code.AMBIGUOUS_PAIRING,
        f"The capture does not settle which {end.selector.text} belongs to which "
        f"{start.selector.text}: they share no id, and taken in order, {overlap.overlapping:,} of "
        f"{overlap.pairs:,} pairs overlap the next start.",
        hints,
        {
            "from_events": start.count,
            "to_events": end.count,
            "pairs": overlap.pairs,
            "overlapping": overlap.overlapping,
        },
    )


def overlap_warning(ordered: OrderedPairing, overlap: Overlap, same_thread: bool) -> Notice:
    message = (
        f"{overlap.overlapping:,} of the pairs overlap the next start, so they may be paired "
        "wrongly: one missing end shifts all that follow."
    )
    if _same_thread_can_help(ordered, same_thread):
        message += " If each pair stays on one thread, add --same-thread."
    return Notice(code=NoticeCode.AMBIGUOUS_MATCHES, message=message)


def _queue_hint(ordered: OrderedPairing, same_thread: bool) -> str:
    """It says what in the capture speaks against first in, first out."""
    hint = (
        "If every start has an end, and they end in the order in which they start, add "
        f"--match {ordered.queue_policy}."
    )
    if (spare := ordered.start.count - ordered.end.count) > 1:
        hint += (
            f" There are {spare:,} more starts than ends: unless those are the last, they would "
            "shift all later pairs."
        )
    if (threads := ordered.threads.most_in_a_process) > 1 and not same_thread:
        hint += (
            f" The ends are on {threads:,} threads: if those overtake one another, the "
            "percentiles would be wrong."
        )
    return hint


def _same_thread_can_help(ordered: OrderedPairing, is_given: bool) -> bool:
    threads = ordered.threads
    return not is_given and threads.are_beside_starts and threads.most_in_a_process > 1
