"""Implements `check`, which says whether every line is valid and the capture makes sense."""

from collections.abc import Iterator

from xprobe.analysis.groups import EventGroups
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.profiles.stacks import Stacks
from xprobe.analysis.quality import read_quality
from xprobe.analysis.relations import Relation, table_of_rows
from xprobe.analysis.results import CaptureQuality
from xprobe.capture.database import Statements
from xprobe.capture.store import Capture
from xprobe.errors import CheckFailed, Code, XprobeError
from xprobe.events import Model, Notice
from xprobe.notices import NoticeCode
from xprobe.results import Result
from xprobe.text import listing, shorten

statement = Statements(__file__)

_EXAMPLES = 10
# Each invariant has a file in sql/invariants, which selects the source, name, pid and time of every
# event that breaks it.
_INVARIANTS = {
    "END_BEFORE_BEGIN": "Spans end before they begin.",
    "DUPLICATE_SPAN_ID": "A span_id is on more than one span of its process and kind.",
    "OUTSIDE_RECORDING": "Events lie before the recording started, or after it finished.",
    "WORK_WITHOUT_API_CALL": "GPU work inside the capture has the id of no recorded API call.",
    "REPEATED_CORRELATION_ID": "API calls that are not nested share a correlation id.",
    "KERNEL_WITHOUT_SYMBOL": "Kernels have no name.",
    "BAD_RETIREMENT": "A correlation id is retired twice, or before its work has ended.",
    "BAD_ADDRESS_RANGE": "The address range of a migration does not ascend.",
    "UNKNOWN_DEVICE": "Events are on a device that the capture does not list.",
    "UNKNOWN_STACK": "Samples name a stack that their capture does not hold.",
    "DUPLICATE_STACK_ID": "Samples name an id that several stacks of their capture have.",
}


class Fault(Model):
    """Describes one way in which a capture is wrong, with how often and a few examples."""

    code: str
    message: str
    count: int
    examples: list[str]


class CheckResult(Result):
    faults: list[Fault]
    capture: CaptureQuality
    warnings: list[Notice]


class BadLines:
    """Keeps the first few errors of a read that goes on past them."""

    def __init__(self) -> None:
        self.examples: list[str] = []

    def __call__(self, error: XprobeError) -> None:
        if len(self.examples) < _EXAMPLES:
            self.examples.append(error.message)


def check(capture: Capture, bad_lines: BadLines) -> tuple[CheckResult, CheckFailed | None]:
    """Returns the result of `check`, and the error to exit with if there are faults."""
    groups = EventGroups(capture)
    quality, warnings = read_quality(capture, groups.event_count)
    faults = [*_bookkeeping(capture, groups, bad_lines), *_broken_invariants(groups)]
    reported_as_faults = (NoticeCode.EVENTS_DROPPED, NoticeCode.INVALID_LINES_SKIPPED)
    warnings = [notice for notice in warnings if notice.code not in reported_as_faults]
    result = CheckResult(faults=faults, capture=quality, warnings=warnings)
    if not faults:
        return result, None
    counts = [f"{fault.code} ({fault.count:,})" for fault in faults]
    message = f"Found faults: {listing(counts, len(counts))}."
    return result, CheckFailed(Code.INVALID_CAPTURE, message, faults[0].examples[:1])


def _bookkeeping(capture: Capture, groups: EventGroups, bad_lines: BadLines) -> Iterator[Fault]:
    """Yields faults for invalid lines, dropped events, and footers that miscount the events."""
    if capture.skipped_lines:
        message = "Lines are not valid records."
        yield Fault(
            code="INVALID_LINE",
            message=message,
            count=capture.skipped_lines,
            examples=bad_lines.examples,
        )
    if lossy := [source for source in capture.sources if source.dropped]:
        yield Fault(
            code=NoticeCode.EVENTS_DROPPED,
            message="Events were dropped while recording.",
            count=sum(source.dropped for source in lossy),
            examples=[f"{source.label}: {source.dropped:,}" for source in lossy[:_EXAMPLES]],
        )
    found = [0] * len(capture.sources)
    for group in groups.all:
        found[group.source] += group.events
    miscounted = [
        f"{source.label}: the footer says {source.footer.events:,}, and there are {events:,}"
        for source, events in zip(capture.sources, found, strict=True)
        if source.footer and source.footer.events not in (None, events)
    ]
    if miscounted and not capture.skipped_lines:
        message = "Events were added or removed after the footer was written."
        yield Fault(
            code="EVENT_COUNT_MISMATCH",
            message=message,
            count=len(miscounted),
            examples=miscounted[:_EXAMPLES],
        )


def _broken_invariants(groups: EventGroups) -> Iterator[Fault]:
    """Runs the query of each invariant, and yields a fault for each one that finds rows."""
    capture = groups.capture
    spans, _ = SpanPairer(groups).pair_all()
    stacks = Stacks(capture)
    relations = {
        "pairs": spans,
        "groups": groups.table,
        "declared": _declared(capture),
        "samples": stacks.samples,
        "stack_ids": stacks.ids(),
    }
    for code, message in _INVARIANTS.items():
        broken = statement(f"invariants/{code}", **relations)
        query = f"SELECT count(*) OVER (), * FROM ({broken}) ORDER BY ALL LIMIT {_EXAMPLES}"
        if rows := capture.database.execute(query).fetchall():
            examples = [
                f"{capture.sources[source].label}: {shorten(name, 80)}, pid {pid}, at {ts_ns} ns"
                for _, source, name, pid, ts_ns in rows
            ]
            yield Fault(code=code, message=message, count=rows[0][0], examples=examples)


def _declared(capture: Capture) -> Relation:
    """Returns what each source's header and footer say of its times and devices."""
    columns = {
        "source": "INTEGER",
        "first_ns": "BIGINT",
        "last_ns": "BIGINT",
        "devices": "BIGINT[]",
        "is_imported": "BOOLEAN",
    }
    rows = []
    for index, source in enumerate(capture.sources):
        if header := source.header:
            end_ns = source.footer.end_ns if source.footer else None
            rows.append(
                (index, header.start_ns, end_ns, header.devices, bool(header.imported_from))
            )
    return table_of_rows(capture.database, "declared", columns, rows)
