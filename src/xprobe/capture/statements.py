"""SQL kept in files. Only xprobe's own fragments are formatted into it; values are bound."""

from pathlib import Path


class Statements:
    """The files of the folder `sql` beside a module."""

    def __init__(self, module_file: str) -> None:
        self._folder = Path(module_file).with_name("sql")

    def __call__(self, name: str, /, **fragments: object) -> str:
        return (self._folder / f"{name}.sql").read_text().format(**fragments)
