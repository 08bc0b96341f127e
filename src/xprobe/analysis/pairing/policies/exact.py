"""Implements `--match exact`, which pairs by a span id or by a correlation id."""

from xprobe.analysis.groups import id_list
from xprobe.analysis.pairing.pairs import Pairs, PairTable
from xprobe.analysis.pairing.policies import are_span_and_work, not_exact
from xprobe.analysis.pairing.ranges import can_place_work, place_work
from xprobe.analysis.pairing.sides import Paired, Side, Sides
from xprobe.capture.database import Statements

statement = Statements(__file__)


def pair_exactly(sides: Sides) -> Paired:
    """Pairs the two ends of a span, a span with its GPU work, or events that share an id."""
    if sides.are_one_span:
        return _pair_own_ends(sides)
    if _can_pair_span_with_work(sides):
        return _pair_span_with_work(sides)
    if not _have_correlation_ids(sides):
        raise not_exact(sides.start.selector, sides.end.selector)
    return _pair_by_correlation(sides)


def can_pair_exactly(sides: Sides) -> bool:
    """Says whether ids settle the pairing, so that this policy applies without being named."""
    return sides.are_one_span or _can_pair_span_with_work(sides) or _share_correlation_ids(sides)


def _pair_own_ends(sides: Sides) -> Paired:
    spans, notices = sides.pairer.pair(sides.start.groups + sides.end.groups)
    query = statement(
        "own_ends", pairs=spans, starts=id_list(sides.start.groups), ends=id_list(sides.end.groups)
    )
    return Paired(Pairs.view(sides.database, query), notices)


def _can_pair_span_with_work(sides: Sides) -> bool:
    if not are_span_and_work(sides.start.selector, sides.end.selector):
        return False
    spans = sides.end if sides.start.selector.is_gpu_work else sides.start
    return can_place_work(sides.groups, spans.groups)


def _pair_span_with_work(sides: Sides) -> Paired:
    """Pairs each host span with all the GPU work that was launched in it."""
    if sides.start.selector.is_gpu_work:
        work, work_role, spans, span_role = sides.start, "start", sides.end, "end"
    else:
        spans, span_role, work, work_role = sides.start, "start", sides.end, "end"
    placed, notices = place_work(sides.pairer, spans.groups, work.selector.boundary or "end")
    table = PairTable(sides.database, extra_columns=", host_tid BIGINT")
    table.insert(
        statement(
            "span_with_work",
            launched_in=placed,
            span=span_role,
            work=work_role,
            span_events=spans.events,
            work_events=work.events,
            boundary="end" if spans.selector.boundary == "end" else "start",
        )
    )
    placed.release(sides.database)
    # GPU work is on no thread, so a pair is shown under the thread that launched it.
    return Paired(table.finish(tid="host_tid"), notices)


def _pair_by_correlation(sides: Sides) -> Paired:
    """Pairs events that have the same correlation id."""
    # Many events may belong to one API call, whichever side the call is on.
    if _is_api_call(sides.end) and not _is_api_call(sides.start):
        many, many_role, single, single_role = sides.start, "start", sides.end, "end"
    else:
        single, single_role, many, many_role = sides.start, "start", sides.end, "end"
    table = PairTable(sides.database)
    table.insert(
        statement(
            "correlated",
            single=f"{single_role}s",
            many=f"{many_role}s",
            single_events=_outermost_events(sides, single),
            many_events=_outermost_events(sides, many),
        )
    )
    if _is_api_call(single) and not _is_api_call(many) and many.selector.is_gpu:
        sides.database.execute(
            statement(
                "calls_without_work",
                table=table.name,
                groups=sides.groups.table,
                call=single_role,
                work=many_role,
                is_narrowed=many.selector.has_filters,
            )
        )
    return Paired(table.finish())


def _outermost_events(sides: Sides, side: Side) -> str:
    """Returns a query for a side's events, less the API calls inside another with the same id."""
    if not _is_api_call(side):
        return side.events
    return statement(
        "outermost",
        grouped_events=sides.groups.events,
        events=side.events,
        group_ids=id_list(side.groups),
        condition=side.condition,
    )


def _is_api_call(side: Side) -> bool:
    return side.selector.kind == "gpu_api"


def _have_correlation_ids(sides: Sides) -> bool:
    return all(any(group.correlated for group in side.groups) for side in (sides.start, sides.end))


def _share_correlation_ids(sides: Sides) -> bool:
    # From the end of a kernel to the start of one, the user means the next kernel, not the same.
    if sides.share_groups or not _have_correlation_ids(sides):
        return False
    # A call and GPU work are linked by id or not at all: order would invent their pairs.
    if _is_api_call(sides.start) != _is_api_call(sides.end):
        return True
    query = statement("shared_correlation", starts=sides.start.events, ends=sides.end.events)
    return bool(sides.database.execute(query).fetchone())
