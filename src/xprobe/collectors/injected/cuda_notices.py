"""What a recording of CUDA may be missing, each with its remedy."""

from collections import Counter
from collections.abc import Iterator

from xprobe.agent.cupti import explain
from xprobe.agent.layout import XP
from xprobe.collectors.injected.notices import of_counts
from xprobe.errors import Code, CodeEnum, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode


def by_uprobes(why: XprobeError, is_late: bool) -> Notice:
    missed = " Calls until they were in place, and those of child processes, are missing." * is_late
    message = (
        f"{why.message} CUDA calls are timed by uprobes instead, and have no correlation "
        f"ids.{missed}"
    )
    return Notice(code=NoticeCode.CUDA_API_BY_UPROBES, message=message)


def awaiting_driver() -> Notice:
    message = (
        "A process had not loaded the CUDA driver when xprobe came. CUPTI starts a moment after it "
        "does, and misses what comes before."
    )
    return Notice(code=NoticeCode.CUDA_NOT_LOADED, message=message)


def lasting_cost() -> Notice:
    message = (
        "Once CUPTI has started in a process, CUDA calls stay slower until that process ends: "
        "by about a third for a program that is bound by its launches."
    )
    return Notice(code=NoticeCode.CUPTI_LASTING_COST, message=message)


def no_instants() -> Notice:
    message = "CPU page faults have no duration, so --aggregate leaves them out."
    return Notice(code=NoticeCode.LEFT_OUT, message=message)


def no_paging(result: int) -> XprobeError:
    message = f"CUPTI cannot record page faults and migrations here: {explain(result)}."
    return XprobeError(Code.CUPTI_NOT_AVAILABLE, message, ["Leave those selectors out."])


def from_totals(totals: Counter[str]) -> Iterator[Notice]:
    """`totals` adds up each process's `struct xp_cuda_status`, and what its stream counts."""
    texts: dict[tuple[str, CodeEnum, str], str] = {
        ("unmeasured", NoticeCode.ZERO_TIMESTAMPS, "CUDA record"): (
            "Left out {} with no true start or end: unfinished when recording ended, not timed "
            "by CUPTI, or across a step of the clock."
        ),
        ("begun_earlier", NoticeCode.CUDA_BEGUN_EARLIER, "CUDA record"): (
            "Left out {} begun before the recording."
        ),
        ("dropped_by_cupti", NoticeCode.CUPTI_DROPPED, "record"): (
            "CUPTI itself dropped {}, of kinds that it does not tell. Each counts as two dropped "
            "events."
        ),
        ("beyond_totals", NoticeCode.AGGREGATE_SATURATED, "span"): (
            "The agent's table of "
            + f"{XP.MOST_TOTALS:,}"
            + " names was full, and {} of other names went uncounted. Record without --aggregate."
        ),
        ("foreign_buffers", NoticeCode.CUPTI_SHARED, "buffer"): (
            "Another tool was using CUPTI without subscribing, and has lost {} and its callbacks "
            "to xprobe. Record without that tool."
        ),
        ("has_lost_buffers", NoticeCode.CUPTI_SHARED, "time"): (
            "CUPTI kept buffers at the end ({}), so events may be missing that nothing counted. "
            "That happens when another tool, such as torch.profiler, starts during a recording."
        ),
        ("was_displaced", NoticeCode.CUPTI_SHARED, "time"): (
            "Another tool, such as torch.profiler, started to use CUPTI ({}), and xprobe left it "
            "to that tool. CUDA events from just before then to the end are missing, and nothing "
            "counted them. Record without that tool."
        ),
        ("on_foreign_clock", NoticeCode.CUPTI_SHARED, "CUDA record"): (
            "Left out {} timed by a clock that another tool, such as torch.profiler, has given "
            "CUPTI. Record a process in which that tool has not run."
        ),
        ("unread_buffers", NoticeCode.CUPTI_DROPPED, "buffer"): (
            "The process ran out of memory, so {} of CUDA records could not be read. Nothing "
            "counted those records."
        ),
        ("graph_ids_left_out", NoticeCode.CUDA_GRAPH_IDS_MISSING, "CUDA record"): (
            "Left out the correlation ids of {} of graphs, whose work is therefore not tied to "
            "its launch or range. Before 13.1 Update 1, CUPTI can get those ids wrong in every "
            "recording of a process but the first. Restart the process, or give it a newer CUPTI."
        ),
        ("unflushed", NoticeCode.CUDA_NOT_FLUSHED, "time"): (
            "A process ended or stopped without the last flush ({}), as after a kill, an exec or "
            "_exit. Its last CUDA events are missing, and nothing counted them."
        ),
        ("unaligned", Code.CLOCK_ALIGNMENT_FAILED, "time"): (
            "The wall clock was stepped, or CUPTI's could not be read ({}). CUDA events from "
            "then on keep CUPTI's own times: their durations stand, but they cannot be paired "
            "with the host's. Record again."
        ),
    }
    return of_counts(totals, texts)
