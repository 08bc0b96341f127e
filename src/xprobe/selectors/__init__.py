"""Parses selectors, and matches events against them. docs/selectors.md has the syntax."""

from xprobe.selectors.fields import quote
from xprobe.selectors.grammar import parse_selector
from xprobe.selectors.matching import (
    ANY,
    Boundary,
    EventKey,
    Pattern,
    Selector,
    without_operator_ids,
)
from xprobe.selectors.query import PairKey, Query

__all__ = [
    "ANY",
    "Boundary",
    "EventKey",
    "PairKey",
    "Pattern",
    "Query",
    "Selector",
    "parse_selector",
    "quote",
    "without_operator_ids",
]
