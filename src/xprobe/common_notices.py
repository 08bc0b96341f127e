"""Words the warnings that several layers give.

They are not in notices.py, which the command line loads at start-up, before it needs pydantic.
"""

from collections import Counter
from collections.abc import Iterable

from pydantic import Field

from xprobe.errors import XprobeError
from xprobe.events import Header, Notice, Probe
from xprobe.notices import NoticeCode
from xprobe.text import counted, valid_unicode
from xprobe.values import Value

# This stands for the path of a recording that `--aggregate` has kept in no file.
AGGREGATED = "the recording"


class Headline(Notice):
    """Marks a warning that is printed before the figures, since they would mislead without it."""


def error_notice(error: XprobeError, selector: str | None = None) -> Notice:
    """Turns an error that xprobe can go on from into a warning, with its first hint."""
    message = " ".join([error.message, *error.hints[:1]])
    return Notice(code=str(error.code), message=valid_unicode(message), selector=selector)


def left_out_notice(error: XprobeError, is_overview: bool, selector: str | None = None) -> Notice:
    """Warns that something which xprobe chose to record by itself could not be recorded."""
    whole = "the overview" if is_overview else "what explain needs"
    message = f"Left out of {whole}: {error_notice(error).message}"
    return Notice(code=NoticeCode.LEFT_OUT, message=message, selector=selector)


def process_left_out_notice(pid: int, what: str, why: str) -> Notice:
    """Warns that `what` is not recorded in one of the processes."""
    message = f"{what} is not recorded in process {pid}. {why}"
    return Notice(code=NoticeCode.PROCESS_LEFT_OUT, message=message)


def events_lost_notice(count: int, samples: int, header: Header | None, path: str) -> Notice:
    """Warns of dropped events, of which some are samples, with the remedies that could help."""
    if samples == count and header and header.context:
        message = (
            f"Dropped {counted(count, 'sample')}, so some work on a CPU may lack its stack. "
            "Lower --frequency, or raise --buffer-size."
        )
        return Notice(code=NoticeCode.EVENTS_DROPPED, message=message)
    message = f"Dropped {counted(count, 'event')}, so counts are too low."
    if header and header.selectors and not header.imported_from:
        is_sampled = [text.endswith(":sample") for text in header.selectors]
        remedies = ["Record fewer probes"]
        if not (header.pair or header.min_duration_ns or all(is_sampled)):
            remedies.append("keep only slow spans with --min-duration")
        if any(is_sampled):
            remedies.append("lower --frequency")
        if path != AGGREGATED and not path.endswith((".zst", ".gz")):
            remedies.append("write less with -o FILE.zst")
        message += f" {', '.join(remedies)}, or raise --buffer-size."
    return Notice(code=NoticeCode.EVENTS_DROPPED, message=message)


class Tally(Notice):
    """Reports a count. Those of several processes are added up, if they say the same otherwise."""

    # `{}` in the text stands for the count and its noun.
    text: str = Field(exclude=True)
    noun: str = Field(exclude=True)
    count: int = Field(exclude=True)

    @classmethod
    def of(cls, code: str, text: str, noun: str, count: int) -> "Tally":
        message = text.replace("{}", counted(count, noun), 1)
        return cls(code=code, message=message, text=text, noun=noun, count=count)


def added_up(notices: Iterable[Notice]) -> list[Notice]:
    """Returns notices with one `Tally`, at the end, for all that differ only in their counts."""
    others: list[Notice] = []
    counts: Counter[tuple[str, str, str]] = Counter()
    for notice in notices:
        if isinstance(notice, Tally):
            counts[notice.code, notice.text, notice.noun] += notice.count
        else:
            others.append(notice)
    return others + [Tally.of(*key, count) for key, count in counts.items()]


class ValueMissing(Notice):
    """Says that a value has no meaning for any event of a selector. `names` has its name."""

    @classmethod
    def of(cls, selector: str, value: Value, reason: str) -> "ValueMissing":
        """Makes the notice. `reason` is whole sentences, with close names or what would work."""
        return cls(
            code=NoticeCode.VALUE_MISSING,
            message=f"{value.text} cannot be read from {selector}. {reason}",
            selector=selector,
            names=[value.name],
        )

    def is_belied_by(self, probes: Iterable[Probe]) -> bool:
        """Says whether the value is read from some code that the selector has resolved to."""
        return any(
            self.selector in probe.selectors
            and set(self.names or ()) & set(probe.values or ())
            and (probe.symbols or probe.id is not None)
            for probe in probes
        )
