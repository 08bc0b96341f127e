"""Holds the options of a recording that collectors read."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from xprobe.selectors import Query, Selector

_Own = TypeVar("_Own")


@dataclass(frozen=True, kw_only=True)
class CollectionOptions:
    """Holds what the user asked for, as far as it concerns any collector.

    An option that only one collector understands is a field of a class in that collector's
    package. The command line puts an instance in `own`, and the collector gets it with `of`.
    """

    query: Query
    min_duration_ns: int | None = None
    # Collectors keep totals, and write no events.
    aggregate: bool = False
    # `--aggregate` asks for more than that can give. Collectors write events, and xprobe adds up.
    aggregate_events: bool = False
    samples: int | None = None
    buffer_bytes: int | None = None
    # True for --inject, False for --no-inject, and None for neither.
    inject: bool | None = None
    # With `--by range`, GPU work needs the NVTX ranges around it.
    by_range: bool = False
    # With `--by rank`, PyTorch's collectives show which rank the others wait for.
    by_rank: bool = False
    # `--by op`, `module` and `step` need these selectors, which are recorded as context.
    needed_for_keys: tuple[str, ...] = ()
    # The user named no selector. The query has xprobe's own candidates for the unit of work.
    finds_unit: bool = False
    own: tuple[object, ...] = ()

    def of(self, options_class: type[_Own]) -> _Own:
        """Returns a collector's own options, or their defaults if none were given."""
        for options in self.own:
            if isinstance(options, options_class):
                return options
        return options_class()

    @property
    def is_overview(self) -> bool:
        """Says whether the user named no selector, so that each collector records its overview."""
        return not self.query.selectors

    def are_optional(self, selectors: Iterable[Selector]) -> bool:
        """Says whether the user named none of the selectors, so that they may be left out."""
        return self.is_overview or self.finds_unit or all(one.is_context for one in selectors)

    @property
    def may_load_code(self) -> bool:
        return self.inject is not False

    @property
    def may_discard_events(self) -> bool:
        """Says whether xprobe may keep no trace of events that a collector has written."""
        return self.aggregate_events or bool(self.query.where_at_source)

    @property
    def recorded_min_duration_ns(self) -> int | None:
        """Returns the minimum duration that may be applied while recording.

        A pair's length is known only in analysis, and `--by range` or `op` needs even the short
        launches.
        """
        needs_all = self.query.pair or self.by_range or self.needed_for_keys
        return None if needs_all else self.min_duration_ns

    @property
    def counted(self) -> Selector | None:
        """Returns the selector whose events `--samples` counts. With None, it counts spans."""
        return self.query.pair[1] if self.query.pair else None

    @property
    def span_limit(self) -> int | None:
        """Returns `--samples` where the collector must count spans itself, as it writes none."""
        return self.samples if self.aggregate else None

    @property
    def has_host_spans(self) -> bool:
        """Says whether any collector records host spans, which GPU work may be paired with."""
        is_named = any(selector.is_host_span for selector in self.query.selectors)
        return is_named or bool(self.needed_for_keys)
