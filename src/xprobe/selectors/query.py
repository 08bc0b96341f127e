"""What a command is asked about."""

from dataclasses import dataclass

from xprobe.selectors.grammar import parse_selector
from xprobe.selectors.matching import Selector


@dataclass(frozen=True)
class Query:
    """The `<what>` of a command: any number of `-e`, or a `--from` and a `--to`."""

    spans: tuple[Selector, ...] = ()
    pair: tuple[Selector, Selector] | None = None

    @classmethod
    def between(cls, start: str, end: str) -> "Query":
        return cls(pair=(parse_selector(start).at("begin"), parse_selector(end).at("end")))

    @property
    def selectors(self) -> tuple[Selector, ...]:
        return self.pair or self.spans
