"""The SQL in sql/. Only xprobe's own fragments are formatted into it; values are bound."""

from functools import cache
from pathlib import Path


@cache
def _text(name: str) -> str:
    return Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text()


def statement(name: str, /, **fragments: str) -> str:
    return _text(name).format(**fragments)
