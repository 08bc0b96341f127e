"""Groups the selectors that one command was given."""

from dataclasses import dataclass

from xprobe.selectors.grammar import parse_selector
from xprobe.selectors.matching import Selector


@dataclass(frozen=True)
class Query:
    """Holds what a command is to measure: any number of `-e`, or a `--from` and a `--to`."""

    spans: tuple[Selector, ...] = ()
    pair: tuple[Selector, Selector] | None = None

    @classmethod
    def between(cls, start: str, end: str) -> "Query":
        """Parses `--from` and `--to`. Unless they say otherwise, they mean a begin and an end."""
        return cls(pair=(parse_selector(start).at("begin"), parse_selector(end).at("end")))

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return self.pair or self.spans
