"""Chooses the unit of work: the first of a capture's candidates that has instances."""

from xprobe.analysis.explain.lookups import Lookups
from xprobe.analysis.unit.results import Unit
from xprobe.capture.store import Capture
from xprobe.selectors import Selector, parse_selector
from xprobe.selectors.query import UNITS_OF_WORK
from xprobe.text import counted
from xprobe.units import format_duration

_WHAT = {
    "torch:step": "PyTorch's steps",
    "http:request": "HTTP requests, from their arrival",
    "net:request": "requests, from their arrival to the last write of their reply",
}
# A batch job may answer a health check, and a DataLoader passes descriptors over Unix sockets. Such
# requests are a sideline if the job uses this share of a CPU, and they take less than this of that.
_BUSY_SHARE, _SIDELINE_SHARE = 0.1, 0.1
_MOST_CHECKS_A_SECOND = 2
_FEW = 100


def finds_unit(capture: Capture) -> bool:
    """Says whether a capture's selectors are candidates for its unit of work."""
    return any(source.header and source.header.finds_unit for source in capture.sources)


def length_ns(capture: Capture) -> int:
    """Returns how long the longest of a capture's recordings took, or 0 if none says."""
    ends = ((source.header, source.footer) for source in capture.sources)
    return max(
        (
            footer.end_ns - header.start_ns
            for header, footer in ends
            if header and header.start_ns and footer and footer.end_ns
        ),
        default=0,
    )


def choose_unit(lookups: Lookups) -> Unit:
    recorded_ns = length_ns(lookups.capture)
    recorded = f" in {format_duration(recorded_ns)}" if recorded_ns else ""
    remarks = []
    for text in UNITS_OF_WORK:
        selector = parse_selector(text)
        begun, ended, total_ns, processes = _count(lookups, selector)
        if selector.kind == "torch" and begun and not ended:
            remarks.append(f"A step began, but none ended: try -e {text} with a longer --duration.")
            break
        if ended and _are_sideline(lookups, selector, ended, total_ns):
            remarks.append(
                f"It answered {counted(ended, 'request')} beside its main work: -e {text} "
                "explains those."
            )
            break
        if ended:
            where = f" in {processes:,} processes" if processes > 1 else ""
            found = f"Chose {_WHAT[text]}: {ended:,}{where}{recorded}. Name them with -e {text}"
            found += ", and split them with --by path." if selector.kind == "http" else "."
            if ended < _FEW and _stopped_by_itself(lookups.capture):
                found += " These are few, so a rare stall may be missed: --duration 2m sees more."
            return Unit(selector=text, text=found)
    none = f"Found no unit of work{recorded}, so this shows where each thread's time goes."
    return Unit(selector=None, text=" ".join([none, *remarks]))


def _stopped_by_itself(capture: Capture) -> bool:
    return any(one.footer and one.footer.stop_reason == "enough" for one in capture.sources)


def _count(lookups: Lookups, selector: Selector) -> tuple[int, int, int, int]:
    """Counts a selector's spans and its whole ones, and gives the time and processes of those."""
    pairer = lookups.pairer
    if not (groups := pairer.groups.selected_by(selector)):
        return 0, 0, 0, 0
    pairs, _ = pairer.pair(groups)
    ids = ", ".join(str(group.id) for group in groups)
    (row,) = lookups.capture.database.execute(
        "SELECT count(*), count(ns), coalesce(sum(ns), 0), count(DISTINCT end_pid) "
        f"FROM (SELECT end_pid, end_ns - start_ns AS ns FROM {pairs} WHERE start_group IN ({ids}))"
    ).fetchall()
    return row


def _are_sideline(lookups: Lookups, selector: Selector, count: int, total_ns: int) -> bool:
    """Says whether some requests are too slight to be the work that keeps their process busy."""
    recorded_ns = length_ns(lookups.capture)
    cpu_ns = sum(
        group.instants * (lookups.sample_period_ns(group.source) or 0)
        for group in lookups.groups
        if group.sampler == "cpu"
    )
    is_busy = cpu_ns > _BUSY_SHARE * recorded_ns
    if selector.kind == "torch" or not is_busy or total_ns > _SIDELINE_SHARE * cpu_ns:
        return False
    if count < _MOST_CHECKS_A_SECOND * recorded_ns / 1e9:
        return True
    over_tcp = "SELECT 1 FROM event_rows WHERE kind = 'net' AND (attrs ->> 'peer') NOTNULL LIMIT 1"
    return selector.kind == "net" and not lookups.capture.database.execute(over_tcp).fetchone()
