"""Adds events up, for `--aggregate`, `--interval` and `top`. See native/drain/instances."""

import ctypes
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from xprobe.collectors.batch import Batch
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.events import Bucket, Notice, PairCounts, Probe, SlowInstance, Summary
from xprobe.native import load_drain
from xprobe.notices import NoticeCode
from xprobe.recording.instances.bounds import Bounds, saturation
from xprobe.recording.instances.reading import XP, Reading, xp
from xprobe.recording.instances.roles import Label, Roles
from xprobe.recording.options import Options
from xprobe.selectors import Selector
from xprobe.text import shorten

_POINTER = ctypes.c_void_p
# Both callbacks take a text, its size, and a struct.
_CALLBACK = ctypes.CFUNCTYPE(None, _POINTER, ctypes.c_uint32, _POINTER)
_PLACE_FIELDS = {"device": XP.FIELD_DEVICE, "stream": XP.FIELD_STREAM}
_USUAL_BOUNDS = Bounds()
ALL_INTERVALS = 2**64 - 1


@cache
def _library() -> ctypes.CDLL:
    loaded, i64 = load_drain(), ctypes.c_int64
    loaded.xp_aggregator_create.argtypes = [_POINTER]
    loaded.xp_aggregator_create.restype = _POINTER
    loaded.xp_aggregator_destroy.argtypes = [_POINTER]
    loaded.xp_aggregator_progress.argtypes = [_POINTER, _POINTER]
    loaded.xp_aggregator_split.argtypes = [_POINTER, i64, ctypes.c_uint64]
    loaded.xp_aggregator_note_time.argtypes = [_POINTER, i64]
    for function, arguments in (
        (loaded.xp_aggregator_add, [_POINTER, _POINTER, ctypes.c_uint64]),
        (loaded.xp_aggregator_note_loss, [i64, i64]),
        (loaded.xp_aggregator_advance, [i64]),
        (loaded.xp_aggregator_end, []),
        (loaded.xp_aggregator_take, [ctypes.c_uint64, _CALLBACK, _POINTER]),
    ):
        function.argtypes, function.restype = [_POINTER, *arguments], ctypes.c_bool
    return loaded


@dataclass(frozen=True)
class Aggregates:
    """Holds what the aggregator has found. Several summaries may be of one group."""

    summaries: list[Summary]
    pair_counts: PairCounts
    warnings: list[Notice]
    # This counts the spans and the instants of each selector.
    instances: Counter[Selector]
    # These are the selectors with no instance, each with the kinds and names that it has had.
    silent: dict[Selector, list[tuple[str, str]]]


class Aggregator:
    """Takes the batches of every collector, and keeps only totals for each name and group."""

    def __init__(
        self,
        options: Options,
        probes: Callable[[], Sequence[Probe]],
        bounds: Bounds = _USUAL_BOUNDS,
    ) -> None:
        """Takes `probes`, which returns those that the recording has by then."""
        self._options, self._get_probes, self._bounds = options, probes, bounds
        self._reading = Reading(options.query)
        self._roles = Roles(options, self._reading, probes, bounds.groups)
        self._on_new_event = _CALLBACK(self._reading.guarded(self._fill_in_role))
        # These are the names of what a row's key has, in its order, after its label.
        by, fields = options.grouping.by, self._reading.fields
        self._by_values = sorted(options.grouping.by_values, key=fields.__getitem__)
        self._by_places = [name for name in _PLACE_FIELDS if name in by]
        self._by_threads = ["pid"] * ("pid" in by or "rank" in by) + ["tid"] * ("tid" in by)
        aggregation = xp.aggregation(
            reading=self._reading.native,
            grouping=self._grouping(),
            keying=self._keying(),
            most_open_span_bytes=bounds.open_span_bytes,
            on_new_event=ctypes.cast(self._on_new_event, _POINTER),
        )
        self._native = _library().xp_aggregator_create(ctypes.byref(aggregation))
        self._reading.check(bool(self._native))
        self._counts_so_far = xp.aggregate_counts()

    def split(self, origin_ns: int, interval_ns: int) -> None:
        """Gives each interval its own rows. Call it before any batch is added."""
        _library().xp_aggregator_split(self._native, origin_ns, interval_ns)

    def add(self, batch: Batch) -> None:
        _library().xp_aggregator_note_time(self._native, host_monotonic_ns())
        self._call(_library().xp_aggregator_add, batch.lines, batch.index, len(batch))

    def note_loss(self, first_ns: int, last_ns: int) -> None:
        """Notes that events between two times may have been lost, so that no pair spans that."""
        self._call(_library().xp_aggregator_note_loss, first_ns, last_ns)

    def advance(self, complete_ns: int) -> None:
        """Pairs the events up to a time, which must all have been added."""
        self._call(_library().xp_aggregator_advance, complete_ns)

    def progress(self) -> Any:
        """Returns the `struct xp_progress` towards `--samples` pairs."""
        progress = xp.progress()
        _library().xp_aggregator_progress(self._native, ctypes.byref(progress))
        return progress

    def finish(self, ranks: Mapping[int, int]) -> Aggregates:
        """Counts what is still open as unmatched, and returns the totals. `ranks` is by pid."""
        self.end()
        return self.take(ALL_INTERVALS, ranks)

    def end(self) -> None:
        """Pairs all that waits, and counts what is still open as unmatched."""
        self._call(_library().xp_aggregator_end)

    def take(self, until: int, ranks: Mapping[int, int]) -> Aggregates:
        """Returns the totals of the intervals before the one numbered `until`, and forgets them."""
        summaries: list[Summary] = []
        costs = {(probe.kind, probe.id): probe.probe_cost_ns for probe in self._get_probes()}
        sides = set(self._options.query.pair or ())
        of_pair = [label for label in self._roles.labels if label.selectors & sides]
        pair_cost_ns = _highest_cost(of_pair, costs)
        instances: Counter[Selector] = Counter()

        def take_row(key_address: int, key_size: int, row_address: int) -> None:
            is_pair, number, *key = json.loads(ctypes.string_at(key_address, key_size))
            row, label = xp.row.from_address(row_address), self._roles.labels[number]
            summary = self._summary(row, label, is_pair)
            summary.probe_cost_ns = pair_cost_ns if is_pair else _highest_cost([label], costs)
            self._put_in_group(summary, key, ranks)
            summaries.append(summary)
            if not is_pair:
                instances.update(dict.fromkeys(label.selectors, row.count + row.instants))

        counts, on_row = xp.aggregate_counts(), _CALLBACK(self._reading.guarded(take_row))
        self._call(_library().xp_aggregator_take, until, on_row, ctypes.byref(counts))
        self._subtract_earlier(counts)
        keys = counts.keys
        pair_counts = PairCounts(
            pairs=keys.pairs,
            ambiguous=keys.ambiguous,
            starts_without_key=keys.starts_without_key,
            ends_without_key=keys.ends_without_key,
            names=[(label.kind, label.name) for label in of_pair],
        )
        silent = self._silent(instances)
        warnings = [
            *self._where_warnings(counts.taken.failed_where, silent),
            *(
                Notice(code=NoticeCode.AGGREGATE_SATURATED, message=message)
                for message in saturation(self._options, self._bounds, counts, summaries)
            ),
        ]
        return Aggregates(summaries, pair_counts, warnings, instances, silent)

    def close(self) -> None:
        _library().xp_aggregator_destroy(self._native)

    def _call(self, function: Any, *arguments: Any) -> None:
        self._reading.check(function(self._native, *arguments))

    def _subtract_earlier(self, counts: Any) -> None:
        """Leaves in a `struct xp_aggregate_counts` only what is new since the last one."""
        earlier = self._counts_so_far
        self._counts_so_far = xp.aggregate_counts.from_buffer_copy(counts)
        counts.too_many_open_spans -= earlier.too_many_open_spans
        counts.hurried_spans -= earlier.hurried_spans
        for name, _ in xp.key_counts._fields_:
            setattr(counts.keys, name, getattr(counts.keys, name) - getattr(earlier.keys, name))

    def _fill_in_role(self, line_address: int, size: int, role_address: int) -> None:
        line = ctypes.string_at(line_address, size)
        self._roles.fill_in(line, xp.role.from_address(role_address))

    def _grouping(self) -> Any:
        grouping = self._options.grouping
        fields = [self._reading.fields[name] for name in self._by_values]
        fields += [_PLACE_FIELDS[name] for name in self._by_places]
        return xp.grouping(
            min_duration_ns=min(self._options.min_duration_ns or 0, 2**64 - 1),
            most_groups=self._bounds.groups,
            slowest=min(grouping.slowest, XP.MOST_SLOWEST),
            by_fields=sum(1 << field for field in fields),
            by_pid="pid" in self._by_threads,
            by_tid="tid" in self._by_threads,
            pairs_by_label="name" in grouping.by,
        )

    def _keying(self) -> Any:
        if not (key := self._options.query.key):
            return xp.keying()
        return xp.keying(
            most_waiting_bytes=self._bounds.waiting_bytes,
            most_open_bytes=self._bounds.open_key_bytes,
            wanted_pairs=self._options.samples or 0,
            start_field=self._reading.fields[key.start.name],
            end_field=self._reading.fields[key.end.name],
            across_processes=key.across_processes,
            same_thread=self._options.same_thread,
        )

    def _summary(self, row: Any, label: Label, is_pair: bool) -> Summary:
        """Returns the figures of a `struct xp_row`."""
        # The two sides of a pair may have the totals of different collectors.
        has_hits = row.count_with_hits == row.count and not is_pair
        name = label.name
        if not label.is_rest:
            # By now, the name may have turned out to be one of a series.
            name = self._options.grouping.row_name(label.kind, name)
        return Summary(
            kind=label.kind,
            name=name,
            is_pair=is_pair,
            rest=label.is_rest,
            begun=row.count + row.unmatched_starts,
            count=row.count,
            instants=row.instants,
            unmatched_end=row.unmatched_ends,
            ambiguous=row.ambiguous,
            tail_calls=row.tail_calls,
            errors=row.errors if label.kind == "syscall" and not is_pair else None,
            total_ns=(row.total_carries << 64) + row.total_ns,
            min_ns=row.min_ns if row.count else 0,
            max_ns=row.max_ns,
            histogram=Bucket.from_counts(row.buckets[:], XP.TOTAL_BUCKET_BITS),
            probe_hits=row.probe_hits if has_hits else None,
            probe_ns=row.probe_ns if has_hits else None,
            slowest=[self._slow_instance(slow) for slow in row.slowest[: row.slow_count]],
        )

    def _slow_instance(self, slow: Any) -> SlowInstance:
        name, *values = json.loads(ctypes.string_at(slow.text, slow.text_size))
        fields = self._reading.fields.items()
        return SlowInstance(
            pid=slow.pid,
            tid=slow.tid,
            start_ns=slow.start_ns,
            latency_ns=slow.latency_ns,
            name=name,
            values={name: values[field][0] for name, field in fields if values[field]},
        )

    def _put_in_group(self, summary: Summary, key: list[Any], ranks: Mapping[int, int]) -> None:
        """Gives a summary the keys and the values of `--by`, from the rest of its row's key."""
        grouping = self._options.grouping
        if not key:
            summary.rest |= bool(self._by_threads or self._by_values or self._by_places)
            return
        parts = iter(key)
        keys = {name: next(parts) for name in self._by_threads}
        values = {name: next(parts) for name in self._by_values}
        keys |= {name: next(parts) for name in self._by_places}
        if "rank" in grouping.by:
            keys["rank"] = ranks.get(keys["pid"])
        summary.keys = {name: keys[name] for name in grouping.by if name in keys}
        summary.values = {name: values[name] for name in grouping.by_values}

    def _silent(self, instances: Counter[Selector]) -> dict[Selector, list[tuple[str, str]]]:
        """Returns `Aggregates.silent`."""
        labels = self._roles.labels
        return {
            selector: [(label.kind, label.name) for label in labels if selector in label.selectors]
            for selector in self._options.query.spans
            if not instances[selector]
        }

    def _where_warnings(self, failed: int, silent: Iterable[Selector]) -> Iterator[Notice]:
        """Says what `--where` left out."""
        query = self._options.query
        if not query.where:
            return
        conditions = " and ".join(shorten(condition.text) for condition in query.where)
        message = f"Only instances with {conditions} count."
        if failed:
            message += f" At least {failed:,} did not pass."
        yield Notice(code=NoticeCode.WHERE_FILTER, message=message)
        for selector in silent:
            message = f"No instance of {selector.text} passes --where."
            yield Notice(code=NoticeCode.NO_EVENTS, message=message, selector=selector.text)


def _highest_cost(
    labels: Sequence[Label], costs: Mapping[tuple[str, int | None], int | None]
) -> int | None:
    """Returns the most that the probe of any of these labels adds to its own span."""
    found = (costs.get((label.kind, probe)) for label in labels for probe in label.probe_ids)
    return max((cost for cost in found if cost is not None), default=None)
