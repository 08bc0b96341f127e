"""Bounds the memory of a recording, which may see any number of processes and threads."""

import json
from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

from xprobe.events import Bucket, Notice, Summary
from xprobe.process_notices import joined, pids_of, wording

Key = TypeVar("Key")
Value = TypeVar("Value")

_MOST_WARNINGS_PER_CODE = 16
_IDENTITY = ("kind", "name", "is_pair", "keys", "values", "rest")
_ADDED_UP = (
    *("begun", "count", "instants", "too_short", "unmatched_end"),
    *("ambiguous", "tail_calls", "total_ns"),
)


class Recent(OrderedDict[Key, Value]):
    """Keeps the `most` entries that were set last."""

    def __init__(self, most: int = 4096) -> None:
        super().__init__()
        self._most = most

    def __setitem__(self, key: Key, value: Value) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self._most:
            self.popitem(last=False)


def add_warnings(kept: list[Notice], notices: Iterable[Notice]) -> None:
    """Adds warnings to `kept`, which has one for all the processes that give the same one.

    There is a limit to the wordings of a code, and to the processes of a wording. Past either, one
    more warning says that some are not listed.
    """
    for notice in notices:
        places = {wording(one): at for at, one in enumerate(kept) if one.code == notice.code}
        if (at := places.get(wording(notice))) is not None:
            kept[at] = joined(kept[at], notice)
            if set(pids_of(kept[at])).issuperset(pids_of(notice)):
                continue
        elif len(places) < _MOST_WARNINGS_PER_CODE:
            kept.append(notice)
            continue
        message = f"More processes gave the warning {notice.code}, and are not listed."
        if (more := Notice(code=notice.code, message=message)) not in kept:
            kept.append(more)


def merge_summaries(summaries: Iterable[Summary]) -> list[Summary]:
    """Adds up the summaries that have the same kind, name and group."""
    named: dict[str, list[Summary]] = {}
    for summary in summaries:
        # JSON keeps 1 and true apart, and can spell a list.
        identity = json.dumps([getattr(summary, field) for field in _IDENTITY])
        named.setdefault(identity, []).append(summary)
    return [_merged(same) if len(same) > 1 else same[0] for same in named.values()]


def _merged(same: list[Summary]) -> Summary:
    counts: dict[tuple[int, int], int] = {}
    for part in same:
        for bucket in part.histogram:
            bounds = bucket.from_ns, bucket.to_ns
            counts[bounds] = counts.get(bounds, 0) + bucket.count
    errors = [part.errors for part in same if part.errors is not None]
    costs = [part.probe_cost_ns for part in same if part.probe_cost_ns is not None]
    counted = [part for part in same if part.count]
    has_hits = all(part.probe_ns is not None for part in counted)
    fields = {field: getattr(same[0], field) for field in _IDENTITY}
    fields.update((field, sum(getattr(part, field) for part in same)) for field in _ADDED_UP)
    return Summary(
        **fields,
        errors=sum(errors) if errors else None,
        min_ns=min((part.min_ns for part in counted), default=0),
        max_ns=max(part.max_ns for part in same),
        histogram=[
            Bucket(from_ns=from_ns, to_ns=to_ns, count=count)
            for (from_ns, to_ns), count in sorted(counts.items())
        ],
        probe_cost_ns=max(costs, default=None),
        probe_hits=sum(part.probe_hits or 0 for part in counted) if has_hits else None,
        probe_ns=sum(part.probe_ns or 0 for part in counted) if has_hits else None,
        slowest=sorted(
            (slow for part in same for slow in part.slowest),
            key=lambda slow: (-slow.latency_ns, slow.start_ns, slow.pid, slow.tid),
        ),
    )
