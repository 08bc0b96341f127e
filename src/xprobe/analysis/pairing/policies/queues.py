"""Implements `--match first-after`, `stream-order` and `next`, which take ends in their order.

Events pair only within a lane: a process, or one of its threads or streams. The starts and the ends
of each lane are numbered in time order, and a policy says which end number each start takes.
"""

from collections.abc import Callable
from dataclasses import replace

from xprobe.analysis.pairing.pairs import Pairs, store_pairs
from xprobe.analysis.pairing.policies import are_opposite_ends, no_streams
from xprobe.analysis.pairing.sides import Overlap, Paired, Sides
from xprobe.analysis.relations import Relation, new_table
from xprobe.capture.database import Statements

statement = Statements(__file__)


def pair_first_after(sides: Sides) -> Paired:
    """Gives each start the first end after it that no earlier start has taken."""
    return pair_in_lanes(sides, _first_free_end)


def pair_stream_order(sides: Sides) -> Paired:
    """Pairs as `first-after` does, within each GPU stream."""
    for side in (sides.start, sides.end):
        if all(stream is None for _, stream in side.streams):
            raise no_streams(sides.start.selector, sides.end.selector)
    paired = pair_in_lanes(sides, _first_free_end, by_stream=True)
    # A stream runs its work in order, so overlap alone makes no pair doubtful.
    certain = Pairs.view(
        sides.database, f"SELECT * REPLACE (false AS ambiguous) FROM {paired.pairs}"
    )
    return replace(paired, pairs=replace(certain, table=paired.pairs.table))


def pair_next(sides: Sides) -> Paired:
    """Gives each start the next end, which several starts may share."""
    return pair_in_lanes(sides, lambda ranked: statement("next_end", ranked=ranked))


def pair_in_lanes(
    sides: Sides, choose_ends: Callable[[Relation], str], by_stream: bool = False
) -> Paired:
    """Pairs each start with the end of its lane that `choose_ends` picks.

    `choose_ends` is given the rows of sql/ranked.sql. It returns a query for the starts among them,
    with two more columns: `taken`, the number of the end, and `next_start_ns`, after which an end
    counts as overlapping.
    """
    database = sides.database
    ranked = _rank(sides, by_stream)
    pairs = store_pairs(
        database, statement("join_taken", ranked=ranked, starts=choose_ends(ranked))
    )
    ranked.release(database)
    return Paired(pairs, overlap=Overlap.of(database, pairs))


def _first_free_end(ranked: Relation) -> str:
    return statement("first_after", ranked=ranked)


def _rank(sides: Sides, by_stream: bool) -> Relation:
    """Numbers the starts and the ends of each lane."""
    columns = ["host", "opening", "pid"]
    if sides.same_thread:
        columns += ["tid"]
    if by_stream:
        columns += ["device", "stream"]
    # At one time a start goes before an end, unless one event is both, or both are of one
    # span that has no length: the gap after that span must not end at its own beginning.
    if sides.share_groups and are_opposite_ends(sides.end.selector, sides.start.selector):
        ties = "span_id, is_start AND span_id IS NOT NULL, seq, line"
    else:
        ties = "NOT (is_start OR is_both), seq, line"
    query = statement(
        "ranked",
        events=sides.events,
        lane=", ".join(f"{column} AS {column}_" for column in columns),
        same_lane=" AND ".join(
            f"events.{column} IS NOT DISTINCT FROM lanes.{column}_" for column in columns
        ),
        ties=ties,
    )
    return new_table(sides.database, "ranked", query)
