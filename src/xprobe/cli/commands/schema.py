"""Defines the command `xprobe schema`."""

import json
import sys
from typing import Annotated, Any

import typer

from xprobe.cli import flags
from xprobe.errors import usage_error


def schemas() -> dict[str, dict[str, Any]]:
    """Returns every JSON Schema by its name. The files in schemas/ are copies of these."""
    from pydantic import TypeAdapter

    from xprobe import events
    from xprobe.analysis.check import CheckResult
    from xprobe.analysis.diff.results import DiffResult
    from xprobe.analysis.measure.intervals.results import IntervalResult, WholeResult
    from xprobe.analysis.measure.results import MeasureResult
    from xprobe.analysis.query import QueryResult
    from xprobe.cli import results
    from xprobe.dump.results import DumpResult
    from xprobe.results import Result

    line: Any = events.Event
    for model in events.RECORD_MODELS.values():
        line |= model
    models = {
        "capture": line,
        "event": events.Event,
        "measure": WholeResult,
        "interval": IntervalResult,
        "explain": MeasureResult,
        "dump": DumpResult,
        "diff": DiffResult,
        "check": CheckResult,
        "query": QueryResult,
        "export": results.ExportResult,
        "trace": results.TraceResult,
        "doctor": results.DoctorResult,
        "discover": results.DiscoverResult,
        "list": results.ListResult,
        "validate": results.ValidateResult,
        "error": Result,
    }
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    found: dict[str, Any] = {
        name: dialect | TypeAdapter(model).json_schema(mode="serialization")
        for name, model in models.items()
    }
    # A model fills these in for Python's convenience; a document must have them.
    for model in events.RECORD_MODELS.values():
        found["capture"]["$defs"][model.__name__].setdefault("required", []).insert(0, "kind")
    found["error"]["required"] = ["error"]
    for name in set(found) - {"capture", "event"}:
        found[name]["required"] = ["schema_version", "ok", *found[name]["required"]]
    return found


def schema(
    context: typer.Context,
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="capture, event, interval, error, or a command."),
    ] = None,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> None:
    """Print the JSON Schema of a capture's lines or of a result; with no NAME, all of them."""
    from xprobe.capture.writing.outputs import writing
    from xprobe.events import SCHEMA_VERSION

    flags.refuse_command(context)
    known = schemas()
    if name == "demo":
        name = "explain"
    if name is not None and name not in known:
        raise usage_error(f"There is no schema {name!r}.", f"Use one of {', '.join(known)}.")
    everything = {"schema_version": SCHEMA_VERSION, "ok": True, "schemas": known}
    with writing("to standard output"):
        print(json.dumps(known[name] if name else everything, indent=None if as_json else 2))
        sys.stdout.flush()
