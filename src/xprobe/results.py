"""What every command's JSON has in common."""

from typing import Any

from xprobe.errors import XprobeError
from xprobe.events import SCHEMA_VERSION, Model
from xprobe.text import valid_throughout


class ErrorReport(Model):
    code: str
    message: str
    hints: list[str]
    details: dict[str, Any]


class Result(Model):
    """What a command prints under `--json`. A failure has `error`, and often nothing else."""

    schema_version: int = SCHEMA_VERSION
    ok: bool = True
    error: ErrorReport | None = None

    def fail(self, error: XprobeError) -> None:
        fields = {key: valid_throughout(getattr(error, key)) for key in ErrorReport.model_fields}
        self.ok, self.error = False, ErrorReport(**fields)

    def document(self) -> str:
        """A field that does not apply is left out; one that applies and is unknown is null."""
        self.model_fields_set.update(("schema_version", "ok"))
        return self.model_dump_json(exclude_unset=True, by_alias=True)
