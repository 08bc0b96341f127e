"""Words the values of `--by` as text that follows the name of a span, as in `run (cmd=GET)`."""

from collections.abc import Sequence

from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.values.joining import instants_with_values, spans_with_values
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.capture.database import text_literal
from xprobe.values.limits import CUT

_LONGEST_VALUE = 100


class Labels:
    """Gives `sql` for the label of a row that has `columns`. With none of the values, it is ''."""

    def __init__(self, lookup: ValueLookup, names: Sequence[str]) -> None:
        self.columns = {f"label_{at}": lookup.find(name) for at, name in enumerate(names)}
        parts = [
            f"{text_literal(value.name + '=')} || {_shown(column)}"
            for column, value in self.columns.items()
        ]
        listed = f"nullif(concat_ws(', ', {', '.join(parts)}), '')"
        self.sql = f"coalesce(' (' || {listed} || ')', '')" if parts else "''"

    def of_events(self, pairer: SpanPairer) -> str:
        """Returns a query for the `line` and `label` of events. Both ends of a span have one."""
        if not self.columns:
            return "SELECT NULL::BIGINT AS line, '' AS label WHERE false"
        groups = pairer.groups
        spans = spans_with_values(groups, pairer.pair_all()[0], self.columns)
        instants = instants_with_values(groups, groups.all, self.columns)
        return (
            f"SELECT unnest([start_line, end_line]) AS line, {self.sql} AS label FROM ({spans}) "
            f"UNION ALL SELECT line, {self.sql} FROM ({instants})"
        )


def _shown(column: str) -> str:
    """Returns SQL for a value as people read it: a string without its quotes, and cut if long."""
    text = f"if(starts_with({column}, '\"'), {column}::JSON ->> '$', {column})"
    return (
        f"if(length({text}) > {_LONGEST_VALUE}, left({text}, {_LONGEST_VALUE}) || '{CUT}', {text})"
    )
