"""Selectors, as docs/selectors.md gives them."""

from xprobe.selectors.fields import quote
from xprobe.selectors.grammar import parse_selector
from xprobe.selectors.matching import (
    ANY,
    PYTHON_KINDS,
    Boundary,
    Pattern,
    Selector,
    without_operator_ids,
)
from xprobe.selectors.query import Query

__all__ = [
    "ANY",
    "PYTHON_KINDS",
    "Boundary",
    "Pattern",
    "Query",
    "Selector",
    "parse_selector",
    "quote",
    "without_operator_ids",
]
