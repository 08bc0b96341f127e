"""Finds importers, built in or not, through the entry-point group `xprobe.importers`."""

from importlib.metadata import entry_points

import duckdb
from pydantic import ValidationError

from xprobe.capture.database import first_line
from xprobe.capture.reading.jsonl import OnBadLine
from xprobe.capture.reading.plain_text import PlainFile
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice, first_fault
from xprobe.exhaustion import as_exhaustion, require_free_descriptors
from xprobe.notices import NoticeCode

_NSYS_REPORT = b"NVIDIA Tegra Profiler Report"
# These errors are already worded, or are no fault of the file's.
_PASSED_ON = (XprobeError, RuntimeError, duckdb.OutOfMemoryException, duckdb.InterruptException)


def import_file(capture: Capture, file: PlainFile, on_bad_line: OnBadLine | None) -> bool:
    """Adds a file to `capture` with the first importer that recognises it. False means none did."""
    # With no free descriptor, Python finds no importers, and reports no error.
    require_free_descriptors(1)
    for entry in sorted(entry_points(group="xprobe.importers"), key=lambda entry: entry.name):
        try:
            importer = entry.load()()
            if not importer.recognises(file.path):
                continue
        except Exception as error:
            if as_exhaustion(error):
                raise
            message = f"The {entry.name} importer does not work: {first_line(error)}"
            capture.warnings.append(Notice(code=NoticeCode.IMPORTER_FAILED, message=message))
            continue
        try:
            importer.load(capture, file, on_bad_line)
        except Exception as error:
            if isinstance(error, _PASSED_ON) and not isinstance(error, RecursionError):
                raise
            if as_exhaustion(error):
                raise
            raise _unreadable(file, entry.name, error) from error
        return True
    has_report_magic = file.read(0, len(_NSYS_REPORT)) == _NSYS_REPORT
    if has_report_magic or file.label.endswith((".nsys-rep", ".qdrep")):
        raise XprobeError(
            Code.INVALID_CAPTURE,
            f"{file.label} is an Nsight Systems report, whose format is not public.",
            ["Export it, and give xprobe the result: nsys export --type sqlite REPORT.nsys-rep"],
        )
    return False


def _unreadable(file: PlainFile, importer: str, error: Exception) -> XprobeError:
    """Turns whatever an importer raised into an error that names the file and the cause."""
    reason = first_line(error).replace(file.path, file.label).rstrip(".")
    if isinstance(error, KeyError):
        reason = f"the field {error} is missing"
    elif isinstance(error, ValidationError):
        reason = "a record's {} {}".format(*first_fault(error))
    return XprobeError(
        Code.INVALID_CAPTURE,
        f"{file.label} is taken for a {importer} file, and cannot be read as one: {reason}.",
        ["Check that the file is whole, or export it again from the tool that made it."],
        {"file": file.label, "importer": importer},
    )
