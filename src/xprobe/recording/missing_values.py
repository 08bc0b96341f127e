"""Refuses a recording in which a value could be read from no event, before anything is armed."""

from collections.abc import Sequence

from xprobe.common_notices import ValueMissing
from xprobe.errors import usage_error
from xprobe.events import Notice, Probe
from xprobe.selectors import Query


def require_values(query: Query, warnings: Sequence[Notice], probes: Sequence[Probe]) -> None:
    """Raises if every selector lacks some value, or if either side of a pair lacks its key.

    One value may suit the selectors of several collectors, or be in only some processes, so no
    session can decide this alone.
    """
    missing = {
        (notice.selector, name): notice
        for notice in warnings
        if isinstance(notice, ValueMissing) and not notice.is_belied_by(probes)
        for name in notice.names or ()
    }
    for value, selectors in query.values_with_selectors():
        wanted = [(one.text, value.name) for one in selectors if value.suits(one.kind)]
        if wanted and all(place in missing for place in wanted):
            first, *others = (missing[place] for place in wanted)
            raise usage_error(first.message, *(other.message for other in others))
