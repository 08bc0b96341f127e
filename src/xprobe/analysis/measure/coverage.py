"""`--coverage`: the selected functions that ran in none of the captures."""

from collections.abc import Iterator, Sequence

from xprobe.analysis.measure.results import Coverage, Function
from xprobe.analysis.narrowing import selector_for
from xprobe.analysis.shapes import Shape, selects_probe
from xprobe.capture.source import Source
from xprobe.errors import Code, XprobeError
from xprobe.events import CoverageRecord
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector

# A kind, a name, and whether it ran.
_Sighting = tuple[str, str, bool]


def coverage(
    sources: Sequence[Source], shapes: Sequence[Shape], selectors: Sequence[Selector]
) -> Coverage:
    fired = {(shape.kind, shape.name) for shape in shapes}
    ran: dict[tuple[str, str], bool] = {}
    for source in sources:
        for kind, name, has_run in (*_python(source, selectors), *_native(source, selectors)):
            ran[kind, name] = ran.get((kind, name)) or has_run or (kind, name) in fired
    if not ran:
        raise XprobeError(
            Code.NO_MATCHED_SAMPLES,
            "The capture does not say which such functions there were.",
            [
                "Record uprobe: or python: selectors with `xprobe trace`, and name the same ones "
                "here."
            ],
        )
    never_ran = [
        Function(kind=kind, name=name, selector=selector_for(kind, name))
        for (kind, name), has_run in sorted(ran.items())
        if not has_run
    ]
    return Coverage(selected=len(ran), ran=len(ran) - len(never_ran), never_ran=never_ran)


def _python(source: Source, selectors: Sequence[Selector]) -> Iterator[_Sighting]:
    own = [each for each in selectors if each.kind == "python"]
    for record in source.others:
        if isinstance(record, CoverageRecord):
            for names, has_run in ((record.selected, False), (record.ran, True)):
                yield from (
                    ("python", name, has_run)
                    for name in names
                    if not selectors
                    or any(each.matches_function(name, record.main) for each in own)
                )


def _native(source: Source, selectors: Sequence[Selector]) -> Iterator[_Sighting]:
    """Where events were left out, the kernel's counts still tell, by the footer's warnings."""
    header, footer = source.header, source.footer
    is_partial = footer and (source.dropped or (header and header.min_duration_ns))
    silences = (each for each in source.warnings if each.code == NoticeCode.PROBE_NEVER_FIRED)
    silent = {name for each in silences for name in each.names or ()}
    for probe in source.probes:
        is_chosen = not selectors or any(selects_probe(each, probe) for each in selectors)
        if probe.kind == "function" and is_chosen:
            yield probe.kind, probe.name, bool(is_partial) and probe.name not in silent
