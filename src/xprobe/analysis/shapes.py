"""Which events a selector means.

Globs, regular expressions and C++ names are matched here, once for each distinct shape of event.
SQL then sees only shape numbers.
"""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from xprobe.analysis.row_names import row_names
from xprobe.capture.database import create_table, fetch_rows
from xprobe.capture.statements import Statements
from xprobe.capture.store import Capture
from xprobe.errors import XprobeError
from xprobe.events import HOST_CLOCK, Probe
from xprobe.selectors import EventKey, Selector, parse_selector
from xprobe.target.binary.file_names import names_of
from xprobe.target.binary.names import FunctionName

statement = Statements(__file__)


@dataclass(frozen=True, slots=True)
class Shape:
    """Events that no selector can tell apart, but by phase."""

    id: int
    source: int
    kind: str
    name: str
    probe: Probe | None
    clock: str
    device: int | None
    stream: int | None
    # Its API, NVTX domain, direction or sampler; or the other name of `__main__`.
    facet: str | None
    begins: int
    ends: int
    instants: int
    correlated: int
    without_span_id: int
    # The name that results show, which names that number themselves share.
    row_name: str

    @property
    def key(self) -> EventKey:
        return EventKey(self.kind, self.name, self.device, self.stream, self.facet)

    @property
    def events(self) -> int:
        return self.begins + self.ends + self.instants

    def count(self, selector: Selector) -> int:
        phases = {"begin": self.begins, "end": self.ends, "instant": self.instants}
        return sum(count for phase, count in phases.items() if selector.matches_phase(phase))


class Shapes:
    """Creates the table `shapes`, and the view `shaped`: events with a shape number."""

    def __init__(self, capture: Capture, selectors: Sequence[Selector] = ()) -> None:
        self._capture = capture
        database = capture.database
        database.execute(statement("shapes"))
        probes = {
            (index, probe.kind, probe.id): probe
            for index, source in enumerate(capture.sources)
            for probe in source.probes
            if probe.id is not None
        }
        self._name_rows(selectors)
        rows = fetch_rows(database, "SELECT * EXCLUDE (label, id_scope) FROM shapes ORDER BY shape")
        self.all = [
            Shape(
                shape,
                source,
                sys.intern(kind),
                sys.intern(name),
                probes.get((source, kind, probe)),
                clock or HOST_CLOCK,
                *rest,
            )
            for shape, source, kind, name, probe, clock, *rest in rows
        ]

    def _name_rows(self, selectors: Sequence[Selector]) -> None:
        """Fills in the column `row_name`, where it is not the name."""
        database = self._capture.database
        rows = database.execute(statement("runs_of_names")).fetchall()
        shared = row_names({(kind, name): runs for kind, name, runs in rows}, selectors)
        if shared:
            columns = dict.fromkeys(("kind", "name", "row_name"), "VARCHAR")
            create_table(database, "renamed", columns, [(*key, to) for key, to in shared.items()])
            database.execute(
                "UPDATE shapes SET row_name = renamed.row_name FROM renamed "
                "WHERE shapes.kind = renamed.kind AND shapes.name = renamed.name"
            )

    def selected_by(self, selector: Selector) -> list[Shape]:
        return [shape for shape in self.all if _selects(selector, shape)]

    def probe_cost_ns(self, shapes: Iterable[Shape]) -> int | None:
        costs = [
            shape.probe.probe_cost_ns
            if shape.probe
            else self._kind_costs.get((shape.source, shape.kind))
            for shape in shapes
        ]
        return max((cost for cost in costs if cost is not None), default=None)

    @cached_property
    def _kind_costs(self) -> dict[tuple[int, str], int | None]:
        return {
            (index, probe.kind): probe.probe_cost_ns
            for index, source in enumerate(self._capture.sources)
            for probe in source.probes
            if probe.id is None
        }


def id_list(shapes: Iterable[Shape]) -> str:
    """For `shape IN (…)`."""
    return ", ".join(str(shape.id) for shape in shapes) or "NULL"


def selects_any(texts: Iterable[str], shape: Shape) -> bool:
    """Of a header's selectors, which a later release may have written."""
    return any(each and _selects(each, shape) for each in map(_parsed, texts))


@cache
def _parsed(text: str) -> Selector | None:
    with suppress(XprobeError):
        return parse_selector(text)
    return None


def selects_probe(selector: Selector, probe: Probe) -> bool:
    """Whether it would select that probe's events."""
    kind, name = probe.kind, probe.name
    shape = Shape(0, 0, kind, name, probe, HOST_CLOCK, None, None, None, 0, 0, 0, 0, 0, name)
    return _selects(selector, shape)


def _selects(selector: Selector, shape: Shape) -> bool:
    key, probe = shape.key, shape.probe
    if not selector.matches_filters(key):
        return False
    if probe is None:
        return selector.matches(key) or _is_function_named(selector, [shape.name])
    if selector.text in probe.selectors:
        return True
    if selector.scope and probe.scope and not selector.scope.matches(probe.scope):
        return False
    if selector.binary and probe.binary and not _is_binary_named(selector, probe.binary):
        return False
    if selector.offset is not None:
        return selector.offset == probe.offset
    by_name = selector.signature is None and selector.matches_name(shape.name)
    return by_name or _is_function_named(selector, probe.symbols or [])


def _is_binary_named(selector: Selector, path: str) -> bool:
    """The files are not at hand, so a relative path is taken by its last part."""
    assert selector.binary
    relative = "/" in selector.binary.text and not selector.binary.text.startswith("/")
    if relative and path.endswith("/" + selector.binary.text.rpartition("/")[2]):
        return True
    return any(map(selector.binary.matches, names_of(path)))


def _is_function_named(selector: Selector, symbols: list[str]) -> bool:
    return selector.kind == "function" and any(
        FunctionName(stem, mark + version).is_selected_by(selector)
        for stem, mark, version in (symbol.partition("@") for symbol in symbols)
    )
