"""Groups the selectors that one command was given, with the values to read from their events."""

from dataclasses import dataclass

from xprobe.selectors.grammar import parse_selector
from xprobe.selectors.matching import Selector
from xprobe.values import Condition, Value

# With no selector, `explain` takes the first of these that has instances.
UNITS_OF_WORK = ("torch:step", "http:request", "net:request")


@dataclass(frozen=True)
class PairKey:
    """Holds what `--key` and `--to-key` read from the two ends of a pair."""

    start: Value
    end: Value
    across_processes: bool = False


@dataclass(frozen=True)
class Query:
    """Holds what a command is to measure: any number of `-e`, and a `--from` with a `--to`."""

    spans: tuple[Selector, ...] = ()
    pair: tuple[Selector, Selector] | None = None
    values: tuple[Value, ...] = ()
    where: tuple[Condition, ...] = ()
    key: PairKey | None = None

    @classmethod
    def between(cls, start: str, end: str) -> "Query":
        """Parses `--from` and `--to`. Unless they say otherwise, they mean a begin and an end."""
        return cls(pair=(parse_selector(start).at("begin"), parse_selector(end).at("end")))

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return (*(self.pair or ()), *self.spans)

    @property
    def values_and_keys(self) -> tuple[Value, ...]:
        keys = (self.key.start, self.key.end) if self.key else ()
        return tuple(dict.fromkeys((*self.values, *keys)))

    def values_with_selectors(self) -> list[tuple[Value, tuple[Selector, ...]]]:
        """Returns each value and key, with the selectors of which at least one must have it."""
        needs = [(value, self.selectors) for value in self.values]
        if self.pair and self.key:
            needs += [(self.key.start, self.pair[:1]), (self.key.end, self.pair[1:])]
        return needs

    def values_for(self, selector: Selector) -> tuple[Value, ...]:
        """Returns the values that a collector should try to read from a selector's events.

        They include the key, if the selector is `--from` or `--to`, or that span's other end.
        """
        if selector.is_context:
            return ()
        values = list(self.values)
        if self.pair and self.key:
            for side, key in zip(self.pair, (self.key.start, self.key.end), strict=True):
                if side.text == selector.text and key not in values:
                    values.append(key)
        return tuple(value for value in values if value.suits(selector.kind))

    @property
    def where_at_source(self) -> tuple[Condition, ...]:
        """Returns the conditions by which a collector may leave out a whole span or an instant.

        A collector applies one only to events for which it reads that value. It need not apply any,
        because the analysis applies them all again. Leaving out one end of a pair would change what
        the other is paired with, so a query with a pair has none.
        """
        return () if self.pair else self.where
