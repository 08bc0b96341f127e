"""Defines what every command's JSON result has in common."""

from typing import Any

from xprobe.errors import XprobeError
from xprobe.events import SCHEMA_VERSION, Model
from xprobe.text import valid_throughout


class ErrorReport(Model):
    """Says why a command failed, and what to do about it."""

    code: str
    message: str
    hints: list[str]
    details: dict[str, Any]


class Result(Model):
    """Holds what a command prints under `--json`. A failure has `error`, and often nothing else."""

    schema_version: int = SCHEMA_VERSION
    ok: bool = True
    error: ErrorReport | None = None

    def fail(self, error: XprobeError) -> None:
        """Marks the result as a failure with that error."""
        fields = {key: valid_throughout(getattr(error, key)) for key in ErrorReport.model_fields}
        self.ok, self.error = False, ErrorReport(**fields)

    def document(self) -> str:
        """Returns the result as JSON.

        A field that was never set does not apply, and is left out. One set to None applies but is
        unknown, and is null.
        """
        self.model_fields_set.update(("schema_version", "ok"))
        return self.model_dump_json(exclude_unset=True, by_alias=True)
