"""Implements `--match stack-nested`: on each thread, an end takes the latest open start."""

from xprobe.analysis.pairing.pairs import store_pairs
from xprobe.analysis.pairing.sides import Overlap, Paired, Sides
from xprobe.analysis.pairing.spans import last_in_first_out
from xprobe.capture.database import Statements

statement = Statements(__file__)


def pair_stack_nested(sides: Sides) -> Paired:
    query = last_in_first_out(sides.events, stack="host, opening, pid, tid")
    pairs = store_pairs(sides.database, query)
    return Paired(pairs, overlap=Overlap.of(sides.database, pairs))


def pair_if_threads_settle_it(sides: Sides) -> Paired | None:
    """Gives each end the start just before it on its thread. Returns None if that is in doubt.

    The pairing is beyond doubt if no two ends come in a row. The pairs are then those of
    `stack-nested`.
    """
    if not sides.end_threads.are_beside_starts:
        return None
    pairs = store_pairs(sides.database, statement("latest_start", events=sides.events))
    overlap = Overlap.of(sides.database, pairs)
    if overlap.pairs and not overlap.overlapping:
        return Paired(pairs, overlap=overlap)
    pairs.release(sides.database)
    return None
