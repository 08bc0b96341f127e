"""Defines the command `xprobe query`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from xprobe.cli import flags
from xprobe.cli.flag_groups import with_flag_groups
from xprobe.cli.output import Output
from xprobe.cli.value_flags import ValueFlags
from xprobe.text import valid_unicode

if TYPE_CHECKING:
    from rich.console import Console

    from xprobe.analysis.query import QueryResult

_MOST_ROWS = 1000
_LEAST_TEXT_WIDTH = 10


@with_flag_groups
def query(
    context: typer.Context,
    files: flags.Files,
    sql: Annotated[str, typer.Option("--sql", metavar="SQL", help="In DuckDB's dialect.")],
    events: flags.Events = None,
    start: flags.From = None,
    end: flags.To = None,
    match: flags.Match = None,
    same_thread: flags.SameThread = False,
    skip_invalid: flags.SkipInvalid = False,
    *,
    values: ValueFlags,
    as_json: flags.Json = False,
    no_color: flags.NoColor = False,
    non_interactive: flags.NonInteractive = False,
) -> int:
    """Run SQL over the views events, spans, pairs, stacks and frames."""
    from xprobe.analysis.query import query as run_query
    from xprobe.cli.questions import parse_question, skipping

    flags.refuse_command(context)
    selected = values.added_to(flags.parse_query(events, start, end, match))
    question = parse_question(selected, match, same_thread, None, None)
    output = Output(as_json, no_color, non_interactive)
    with output.read(files, skipping(skip_invalid)) as capture:
        result = run_query(capture, valid_unicode(sql), question)
    return output.result(result, lambda console: _print(console, result), result.warnings)


def _print(console: "Console", result: "QueryResult") -> None:
    from xprobe.render.terminal import print_records, print_rest, print_table

    rows = result.rows[:_MOST_ROWS]
    text_columns = set()
    cells = []
    for row in rows:
        for column, value in enumerate(row):
            if not isinstance(value, int | float | None):
                text_columns.add(column)
        cells.append([value if isinstance(value, str) else json.dumps(value) for value in row])
    widths = [max(map(len, column)) + 2 for column in zip(result.columns, *cells, strict=True)]
    # A table can put one long text on a line of its own. With more, its rows would be lost.
    longest = max((widths[column] for column in text_columns), default=0)
    if cells and sum(widths) - max(longest - _LEAST_TEXT_WIDTH, 0) - 2 > console.width:
        print_records(console, result.columns, cells)
    else:
        print_table(console, result.columns, cells, text_columns, whole_columns=text_columns)
    print_rest(console, len(result.rows) - _MOST_ROWS)
