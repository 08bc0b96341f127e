"""Keeps one notice for all the processes that give the same warning, while xprobe records.

A notice is about the first process that its message names, as "process 123", or else about those
in its `pids`. A combined notice has the message of its first process, and the `pids` of them all.
merged_notices.py words such notices for people.
"""

import re
from collections.abc import Hashable, Iterable, Iterator

from xprobe.events import Notice

# A combined notice has at most this many pids.
MOST_PIDS = 512
_NAMED = re.compile(r"(?<!\S)[Pp]rocess (\d{1,10})\b(?!, \d)")
# A pid is also in the commands and paths that a message suggests.
_BEFORE_PID = r"([Pp]rocess |--pid |-CONT |/proc/|/perf-)"


def named_pid(notice: Notice) -> int | None:
    """Returns the process that a notice's message is about, if it names one."""
    found = _NAMED.search(notice.message.replace(notice.selector or "\0", ""))
    return int(found[1]) if found else None


def pids_of(notice: Notice) -> list[int]:
    if notice.pids:
        return notice.pids
    return [] if (pid := named_pid(notice)) is None else [pid]


def of_process(notice: Notice, pid: int | None) -> Notice:
    """Marks a notice as one process's, unless it already says whose it is."""
    return notice if pid is None or pids_of(notice) else notice.model_copy(update={"pids": [pid]})


def message_for(notice: Notice, pid: int) -> str:
    """Returns the message that another process would have given."""
    if (own := named_pid(notice)) is None:
        return notice.message
    return re.sub(rf"{_BEFORE_PID}{own}\b", rf"\g<1>{pid}", notice.message)


def wording(notice: Notice) -> Hashable:
    """Returns what is equal for notices that differ only in their processes."""
    return notice.code, notice.selector, tuple(notice.names or ()), message_for(notice, 0)


def joined(first: Notice, other: Notice) -> Notice:
    """Returns a notice that also stands for the processes of another with its wording."""
    own = pids_of(first)
    pids = list(dict.fromkeys([*own, *pids_of(other)]))[:MOST_PIDS]
    return first if pids == own else first.model_copy(update={"pids": pids})


def combined(notices: Iterable[Notice]) -> list[Notice]:
    """Returns one notice for each wording, in order."""
    kept: dict[Hashable, Notice] = {}
    for notice in notices:
        key = wording(notice)
        kept[key] = joined(kept[key], notice) if key in kept else notice
    return list(kept.values())


def separated(notices: Iterable[Notice]) -> Iterator[Notice]:
    """Yields notices as a capture holds them: one that names a process stands for no other."""
    for notice in combined(notices):
        if not notice.pids or named_pid(notice) is None:
            yield notice
            continue
        for pid in notice.pids:
            yield notice.model_copy(update={"message": message_for(notice, pid), "pids": None})
