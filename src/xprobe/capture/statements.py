"""Loads SQL that is kept in files."""

from pathlib import Path


class Statements:
    """Loads statements by name from the folder `sql` beside a module.

    Only xprobe's own fragments of SQL may be formatted into a statement. Values must be bound.
    """

    def __init__(self, module_file: str) -> None:
        self._folder = Path(module_file).with_name("sql")

    def __call__(self, name: str, /, **fragments: object) -> str:
        return (self._folder / f"{name}.sql").read_text().format(**fragments)
