"""Says whether a recording has all of its GPU work. Where it lacks some, idle time is false."""

from collections.abc import Sequence

from xprobe.analysis.gpu.launches import launched_work
from xprobe.analysis.groups import EventGroup, EventGroups, recorded_selector
from xprobe.analysis.pairing.spans import SpanPairer
from xprobe.analysis.quality import once_for_all
from xprobe.capture.database import Statements
from xprobe.capture.source import Source
from xprobe.events import SAMPLERS, Header, Notice
from xprobe.kinds import GPU_WORK_KINDS
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector

statement = Statements(__file__)

_NOT_RECORDED = "no kernel was recorded"


class Completeness:
    """Holds, for each source that may lack kernels, the reason why."""

    def __init__(self, groups: EventGroups) -> None:
        self._sources = groups.capture.sources
        own: list[list[EventGroup]] = [[] for _ in self._sources]
        for group in groups.all:
            own[group.source].append(group)
        self._with_work = {group.source for group in groups.all if group.kind in GPU_WORK_KINDS}
        self._reasons = list(map(_why_incomplete, self._sources, own))

    def is_whole(self, source: int) -> bool:
        return self._reasons[source] is None

    def notices(self) -> list[Notice]:
        """Warns of each source that lacks GPU work, unless nothing suggests that it had any."""
        notices: list[list[Notice]] = [[] for _ in self._sources]
        for index, (source, reason) in enumerate(zip(self._sources, self._reasons, strict=True)):
            if index not in self._with_work:
                has_gpu = source.header and source.header.has_gpu
                if not has_gpu or _takes_all(source, "kernel"):
                    continue
                message = (
                    f"{source.label} has no kernels, so what a GPU did during its steps is not "
                    "known. To record them, give --inject with --explain, or else add -e "
                    "cuda:kernel -e cuda:memcpy."
                )
            elif reason:
                message = (
                    f"{source.label} lacks some GPU work, because {reason}. Its devices look more "
                    "idle than they were, so xprobe does not say what bounds them."
                )
            elif _selectors(source, "kernel") and not _takes_all(source, "memcpy"):
                message = (
                    f"{source.label} lacks copies, so their time counts as idle. "
                    "Record with -e cuda:memcpy too."
                )
            else:
                continue
            notices[index].append(Notice(code=NoticeCode.GPU_WORK_MISSING, message=message))
        return once_for_all(self._sources, notices)


def empty_graph_launches(pairer: SpanPairer) -> tuple[int, int]:
    """Counts the launches of graphs that have no recorded work, and all of them.

    Some releases of CUPTI, and some of its modes, do not report the kernels inside a graph.
    """
    if not any("GraphLaunch" in group.name for group in pairer.groups.all):
        return 0, 0
    query = statement("empty_graphs", work=launched_work(pairer))
    ((launches, empty),) = pairer.groups.capture.database.execute(query).fetchall()
    return empty, launches


def _why_incomplete(source: Source, groups: Sequence[EventGroup]) -> str | None:
    header = source.header or Header()
    if not any(group.kind in GPU_WORK_KINDS for group in groups):
        return _NOT_RECORDED if _may_have_used_gpu(source, groups) else None
    has_kernels = any(group.kind == "kernel" for group in groups)
    if header.selectors and not has_kernels and not _takes_all(source, "kernel"):
        return _NOT_RECORDED
    if _selectors(source, "kernel") and not _takes_all(source, "kernel"):
        return "its selectors take only some kernels"
    if header.min_duration_ns and not header.pair:
        return "it was recorded with --min-duration"
    if source.is_filtered_by_value:
        return "it was recorded with --where"
    # Another profiler's file need not be in the order of time.
    if header.imported_from and source.is_cut_short:
        return "it is cut short"
    if _lost_gpu_events(source):
        return "events were lost"
    if any(_names_kernels(missed.selectors) for missed in source.all_missed):
        return "a process ran unrecorded for a time"
    if any(notice.code == NoticeCode.UNKNOWN_OWNER for notice in source.warnings):
        return "it does not say which process launched what"
    return None


def _may_have_used_gpu(source: Source, groups: Sequence[EventGroup]) -> bool:
    """Says whether a source that has no GPU work may have missed some, as it does all of ROCm's."""
    header = source.header or Header()
    if any(group.kind == "gpu_api" and "Launch" in group.name for group in groups):
        return True
    if header.has_gpu is not None:
        return header.has_gpu
    return bool(header.selectors) and not _takes_all(source, "kernel")


def _selectors(source: Source, kind: str) -> list[Selector]:
    """Lists the selectors of one kind that a source was recorded with."""
    header = source.header or Header()
    failed = {notice.selector for notice in source.warnings if notice.code == NoticeCode.LEFT_OUT}
    texts = {*header.selectors, *(header.context or ())} - failed
    return [one for one in map(recorded_selector, texts) if one and one.kind == kind]


def _takes_all(source: Source, kind: str) -> bool:
    return any(not one.has_filters for one in _selectors(source, kind))


def _lost_gpu_events(source: Source) -> bool:
    """Says whether a source lost events other than samples and those of eBPF."""
    collectors = {loss.collector for loss in source.losses if loss.count}
    if source.footer:
        collectors |= {name for name, count in source.footer.dropped.items() if count}
    by_cupti = any(notice.code == NoticeCode.CUPTI_DROPPED for notice in source.warnings)
    return by_cupti or bool(collectors - {"ebpf", *SAMPLERS})


def _names_kernels(selectors: Sequence[str]) -> bool:
    """Says whether the selectors that a process ran without take kernels. None stands for all."""
    parsed = map(recorded_selector, selectors)
    return not selectors or any(one and one.kind == "kernel" for one in parsed)
