"""Words one warning for all the processes, ranks or files that gave it.

It goes by the messages, so it needs nothing of the collector or the release that gave them.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from xprobe.events import Notice
from xprobe.process_notices import message_for, named_pid, pids_of
from xprobe.text import listing, number_ranges

# The number after one of these words is a name, and no amount.
_NUMBERED = "process|pid|thread|tid|rank|device|GPU|stream|line|signal|step|version|CUDA"
_FIGURE = re.compile(
    rf"(?:\b(?i:{_NUMBERED}) \d\S*|\bPython 3\.\d+)"
    r"|(?<![^\s(])(?P<number>\d+(?:,\d{3})*(?:\.\d+)?)(?P<unit>%| [nµm]?s)?(?=[.,;:)]?(?:\s|$))"
)
_SCALES = {" µs": 1e3, " ms": 1e6, " s": 1e9}
# A count of one changes the words around it.
_PLURALS = re.compile(r"\b(?:is|are|was|were|has|have)\b|e?s\b|e\b")
_MOST_FILES_NAMED = 3


@dataclass(frozen=True, eq=False)
class Origin:
    """Describes a file or a recording that gives notices."""

    label: str
    # This has each of its processes, parents first, with its rank if it has one.
    processes: Mapping[int, int | None]

    @cached_property
    def leaders(self) -> dict[int, int]:
        """Maps each rank to its first process. The workers of that inherit its rank."""
        ranked = ((rank, pid) for pid, rank in self.processes.items() if rank is not None)
        return dict(reversed(list(ranked)))

    @cached_property
    def label_pattern(self) -> re.Pattern[str]:
        return re.compile(
            rf"(?<!\S){re.escape(self.label)}(?=[.,:]?(?:\s|$))" if self.label else "(?!)"
        )


_Given = tuple[Origin, Notice]


def merge_notices(given: Iterable[_Given], origins: Sequence[Origin]) -> list[Notice]:
    """Returns one notice for those that differ only in who gave them, and in their figures.

    `origins` are all that there are, even those that gave no notice.
    """
    groups: dict[Hashable, list[_Given]] = {}
    # Two warnings of one process that differ in a figure are about different things.
    seen: dict[Hashable, dict[str, int]] = {}
    for origin, notice in given:
        key = likeness(notice, origin)
        own = seen.setdefault((key, origin, tuple(pids_of(notice))), {})
        groups.setdefault((key, own.setdefault(notice.message, len(own))), []).append(
            (origin, notice)
        )
    return [_merged(group, origins) for group in groups.values()]


def merge_own_notices(
    notices: Iterable[Notice], processes: Mapping[int, int | None]
) -> list[Notice]:
    """Is like `merge_notices`, for the processes of one recording or dump."""
    origin = Origin("", processes)
    return merge_notices(((origin, notice) for notice in notices), [origin])


def likeness(notice: Notice, origin: Origin | None = None) -> Hashable:
    """Returns what is equal for notices that would be merged."""
    message = message_for(notice, 0)
    if origin:
        message = origin.label_pattern.sub("\0", message)
    masked = _FIGURE.sub(lambda found: "\0" if found["number"] else found[0], message)
    if masked != message:
        masked = _PLURALS.sub("", masked)
    return notice.code, notice.selector, tuple(notice.names or ()), masked


def name_processes(pids: Iterable[int], processes: Mapping[int, int | None]) -> str:
    """Names some of a recording's processes, by their ranks if they have any."""
    origin = Origin("", processes)
    return _processes([(origin, pid) for pid in pids], [origin])[0]


def _merged(group: Sequence[_Given], origins: Sequence[Origin]) -> Notice:
    origin, notice = max(group, key=lambda one: [size for size, _ in _figures(one[1].message)])
    givers = list(dict.fromkeys(giver for giver, _ in group))
    processes = list(dict.fromkeys((giver, pid) for giver, one in group for pid in pids_of(one)))
    message, pid = (
        _with_ranges(notice.message, [one.message for _, one in group]),
        named_pid(notice),
    )
    if pid is not None and len(processes) == 1:
        return notice
    are_processes_known = {giver for giver, _ in processes} == set(givers)
    if are_processes_known and (processes[1:] or any(len(one.processes) > 1 for one in givers)):
        (who, fields), is_plural = _processes(processes, origins), len(processes) > 1
    elif any(other.label != origin.label for other in origins):
        (who, fields), is_plural = _files(givers, origins), len(givers) > 1
    else:
        return notice.model_copy(update={"message": message})
    each = f"each of {who}" if is_plural else who
    if pid is not None:
        message = _naming_processes(message, pid, who)
    elif not origin.label_pattern.search(message):
        message = f"In {each}: {message}"
    if is_plural and len(givers) > 1:
        files = f"the file of {each}" if "ranks" in fields else each
        message = origin.label_pattern.sub(lambda found: _in_place_of(found, files), message)
    return notice.model_copy(update={"message": message, **fields})


def _processes(
    processes: Sequence[tuple[Origin, int]], origins: Sequence[Origin]
) -> tuple[str, dict[str, Any]]:
    """Returns the words for some processes, and the fields of a notice that list them."""
    fields: dict[str, Any] = {"pids": sorted({pid for _, pid in processes})}
    givers = list(dict.fromkeys(origin for origin, _ in processes))
    if len(origins) > 1:
        fields["files"] = list(dict.fromkeys(origin.label for origin in givers))
    ranked = {
        (origin, pid): rank
        for origin, pid in ([] if _share_ranks(origins) else processes)
        if (rank := origin.processes.get(pid)) is not None
    }
    names = []
    if ranked:
        fields["ranks"] = sorted(set(ranked.values()))
        names.append(_ranks(fields["ranks"]))
        if any(origin.leaders[rank] != pid for (origin, pid), rank in ranked.items()):
            pids = [pid for _, pid in ranked]
            names[0] = f"{f'{len(pids):,} processes' if pids[1:] else _pids(pids)} of {names[0]}"
    if others := [process for process in processes if process not in ranked]:
        names.append(_pids([pid for _, pid in others]))
        if len(origins) > 1:
            files = list(dict.fromkeys(origin for origin, _ in others))
            names[-1] += f" of {_labels(files, origins)}"
    return " and ".join(names), fields


def _files(givers: Sequence[Origin], origins: Sequence[Origin]) -> tuple[str, dict[str, Any]]:
    """Returns the words for some files, and the fields of a notice that list them."""
    labels = list(dict.fromkeys(origin.label for origin in givers))
    if all(len(origin.leaders) == 1 for origin in givers) and not _share_ranks(origins):
        ranks = sorted(rank for origin in givers for rank in origin.leaders)
        return _ranks(ranks), {"files": labels, "ranks": ranks}
    return _labels(givers, origins), {"files": labels}


def _labels(givers: Sequence[Origin], origins: Sequence[Origin]) -> str:
    labels = list(dict.fromkeys(origin.label for origin in givers))
    if len(givers) == len(origins) and len(labels) > 1:
        return f"the {len(labels):,} files"
    return listing(labels, _MOST_FILES_NAMED)


def _pids(pids: Sequence[int]) -> str:
    return f"process{'es' if len(set(pids)) > 1 else ''} {number_ranges(pids)}"


def _share_ranks(origins: Sequence[Origin]) -> bool:
    """Says whether some rank is in two files, as of two runs. Then it would name neither."""
    ranks = [rank for origin in origins for rank in origin.leaders]
    return len(set(ranks)) < len(ranks)


def _ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(set(ranks)) > 1 else ''} {number_ranges(ranks)}"


def _naming_processes(message: str, pid: int, who: str) -> str:
    """Puts several processes in the place of one. "Each of" keeps a verb in the singular right."""
    names = iter([who])

    def replacement(found: re.Match[str]) -> str:
        name = next(names, "them")
        return f"{found[1]}{name}" if found[1] else _in_place_of(found, f"each of {name}")

    return re.sub(rf"\b((?:in|into|of|from) )?[Pp]rocess {pid}\b", replacement, message)


def _in_place_of(found: re.Match[str], text: str) -> str:
    starts_sentence = not found.start() or found.string[: found.start()].endswith(". ")
    return text[0].upper() + text[1:] if starts_sentence else text


def _figures(message: str) -> list[tuple[float, str]]:
    """Returns each amount in a message, as a number and as it is written."""
    return [
        (float(found["number"].replace(",", "")) * _SCALES.get(found["unit"], 1), found[0])
        for found in _FIGURE.finditer(message)
        if found["number"]
    ]


def _with_ranges(message: str, alike: Sequence[str]) -> str:
    """Writes each amount that differs among some messages as "3 to 12"."""
    columns = zip(*map(_figures, alike), strict=False)

    def replacement(found: re.Match[str]) -> str:
        if not found["number"] or not (column := next(columns, None)):
            return found[0]
        (_, least), (_, most) = min(column), max(column)
        return least if least == most else f"{least} to {most}"

    return _FIGURE.sub(replacement, message)
