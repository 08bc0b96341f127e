"""Parses `--value`, `--where` and `--key`. docs/values.md has the syntax."""

from xprobe.values.conditions import Condition, parse_condition
from xprobe.values.named import Value, parse_value

__all__ = ["Condition", "Value", "parse_condition", "parse_value"]
