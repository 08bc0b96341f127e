"""What a recording remembers of processes and threads, of which there may be no end."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeVar

from xprobe.events import Bucket, Notice, Summary

Key = TypeVar("Key")
Value = TypeVar("Value")

_MOST_WARNINGS_A_CODE = 16
_ADDED_UP = ("begun", "count", "too_short", "unmatched_end", "tail_calls", "total_ns")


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
    """For those that each process may give in its own words. It says when it leaves some out."""
    for notice in notices:
        is_full = sum(each.code == notice.code for each in kept) >= _MOST_WARNINGS_A_CODE
        if is_full and notice not in kept:
            message = f"More processes gave the warning {notice.code}, and are not listed."
            notice = Notice(code=notice.code, message=message)
        if notice not in kept:
            kept.append(notice)


def merge_summaries(summaries: Iterable[Summary]) -> list[Summary]:
    """One for each kind and name."""
    named: dict[tuple[str, str], list[Summary]] = {}
    for summary in summaries:
        named.setdefault((summary.kind, summary.name), []).append(summary)
    return [_merged(same) if same[1:] else same[0] for same in named.values()]


def _merged(same: list[Summary]) -> Summary:
    counts: dict[tuple[int, int], int] = {}
    for bucket in (bucket for each in same for bucket in each.histogram):
        bounds = bucket.from_ns, bucket.to_ns
        counts[bounds] = counts.get(bounds, 0) + bucket.count
    errors = [each.errors for each in same if each.errors is not None]
    costs = [each.probe_cost_ns for each in same if each.probe_cost_ns is not None]
    counted = [each for each in same if each.count]
    has_hits = all(each.probe_ns is not None for each in counted)
    return Summary(
        kind=same[0].kind,
        name=same[0].name,
        **{field: sum(getattr(each, field) for each in same) for field in _ADDED_UP},
        errors=sum(errors) if errors else None,
        min_ns=min((each.min_ns for each in same if each.count), default=0),
        max_ns=max(each.max_ns for each in same),
        histogram=[Bucket(from_ns=a, to_ns=b, count=n) for (a, b), n in sorted(counts.items())],
        probe_cost_ns=max(costs, default=None),
        probe_hits=sum(each.probe_hits or 0 for each in counted) if has_hits else None,
        probe_ns=sum(each.probe_ns or 0 for each in counted) if has_hits else None,
    )
