"""Parses one line of a capture with the pydantic models, and says what is wrong with a bad one."""

from contextlib import suppress

from pydantic import ValidationError
from pydantic_core import from_json

from xprobe.capture.database import REQUIRED_COLUMNS
from xprobe.errors import Code, XprobeError
from xprobe.events import RECORD_MODELS, SCHEMA_VERSION, Event, Model, first_fault
from xprobe.kinds import KINDS
from xprobe.text import printable, shorten

LONGEST_LINE = 16 << 20
# This is pydantic's own limit.
DEEPEST_NESTING = 200
_FORMATS = (
    "xprobe reads its own JSONL and Parquet, Chrome and PyTorch JSON, Nsight Systems SQLite, "
    "and rocprofiler-sdk JSON."
)


class BadLine(Exception):
    """Says why a line cannot be read. The caller, who knows where it is, calls `error`."""

    def __init__(self, reason: str, field: str | None = None) -> None:
        super().__init__(reason)
        self.field = field

    def error(self, label: str, number: int) -> XprobeError:
        hints = ["Fix that line, or add --skip-invalid to count such lines and go on."]
        if number == 1:
            hints.append(_FORMATS)
        return XprobeError(
            Code.INVALID_CAPTURE,
            f"{label}, line {number}: {self}.",
            hints,
            {"file": label, "line": number, "field": self.field},
        )


def too_long() -> BadLine:
    return BadLine(f"it is longer than the limit of {LONGEST_LINE >> 20} MiB")


def parse_record(line: bytes, label: str) -> Model | None:
    """Returns a line's record, or None if this release does not know its kind. Raises `BadLine`."""
    if len(line) > LONGEST_LINE:
        raise too_long()
    with suppress(ValidationError):  # Most lines are events, and this is twice as fast.
        return Event.model_validate_json(line)
    try:
        fields = from_json(line)
    except ValueError as error:
        if "recursion limit" in str(error):
            raise BadLine(f"it is nested deeper than the limit of {DEEPEST_NESTING}") from None
        raise BadLine(f"it is not JSON ({str(error).replace('line 1 ', '')})") from None
    if not isinstance(fields, dict):
        raise BadLine("it is not a JSON object")
    kind = fields.get("kind")
    if kind == "header":
        _require_known_version(fields.get("schema_version"), label)
    missing = sum(name not in fields for name in REQUIRED_COLUMNS)
    model: type[Model] = Event
    if isinstance(kind, str) and missing:
        if kind in RECORD_MODELS:
            model = RECORD_MODELS[kind]
        elif kind not in KINDS and "phase" not in fields and missing > 1:
            # It is too unlike an event to be a faulty one.
            return None
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        field, reason = first_fault(error)
        raise BadLine(f"the field {shorten(printable(field), 60)} {reason}", field) from None


def _require_known_version(version: object, label: str) -> None:
    if isinstance(version, int) and version > SCHEMA_VERSION:
        raise XprobeError(
            Code.INVALID_CAPTURE,
            f"{label} has schema_version {version}, and this xprobe reads up to {SCHEMA_VERSION}.",
            ["Read it with the release of xprobe that wrote it, or a later one."],
            {"file": label, "schema_version": version},
        )
