"""Words the warnings that concern a recording as a whole, and no one collector."""

from collections.abc import Sequence

from xprobe.collectors.session import NeverReached
from xprobe.events import Missed, Notice
from xprobe.missed import total_ns
from xprobe.notices import NoticeCode
from xprobe.recording.options import Options
from xprobe.recording.processes.family import Family
from xprobe.text import listing
from xprobe.units import format_duration


def allowing_for_missed(notice: Notice, missed: Sequence[Missed]) -> Notice:
    """Softens "never fired" where the selector may have fired in a process that was missed."""
    if notice.code != NoticeCode.PROBE_NEVER_FIRED or isinstance(notice, NeverReached):
        return notice
    missed_ns = total_ns(time for time in missed if notice.selector in time.selectors)
    if not missed_ns:
        return notice
    what = listing(notice.names) if notice.names else notice.selector
    message = (
        f"{what} gave no event, but may have run in processes that went unrecorded, for "
        f"{format_duration(missed_ns)} in all."
    )
    return notice.model_copy(update={"message": message})


def children_not_followed(family: Family) -> list[Notice]:
    """Proposes --children if a target has had children, which may be where the events are."""
    pids = [str(target.pid) for target in family.targets if target.has_had_children()]
    if not pids:
        return []
    message = (
        f"The children of process {listing(pids)} were not recorded. If they do the work, "
        "add --children."
    )
    return [Notice(code=NoticeCode.CHILDREN_NOT_FOLLOWED, message=message)]


def samples_ignore_where(options: Options) -> list[Notice]:
    """Warns where `--samples` cannot count only what passes `--where`."""
    query = options.query
    if not (options.samples and query.where and query.pair and not query.key):
        return []
    message = (
        f"--samples counts every {query.pair[1].text}, so fewer pairs may pass --where. Only with "
        "--key are pairs known while recording."
    )
    return [Notice(code=NoticeCode.WHERE_FILTER, message=message)]


def children_outlived() -> Notice:
    message = (
        "The recording ended with the command, while some of its descendants ran on. "
        "Have the command wait for them, or attach to them with --pid."
    )
    return Notice(code=NoticeCode.CHILDREN_OUTLIVED, message=message)


def main_thread_exited(pid: int) -> Notice:
    message = (
        f"The main thread of process {pid} has exited, while others run on. The kernel "
        "scopes function and USDT probes by that thread, so their events may be missing "
        "from then on."
    )
    return Notice(code=NoticeCode.MAIN_THREAD_EXITED, message=message)
