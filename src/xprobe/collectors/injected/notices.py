"""What a recording through the agent may be missing, each with its remedy."""

from collections import Counter
from collections.abc import Iterator, Mapping

from xprobe.agent.files import library_path
from xprobe.agent.layout import XP
from xprobe.errors import CodeEnum, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.text import counted, valid_unicode


def _from_the_start() -> str:
    return (
        "To miss nothing, start the program with `xprobe trace -- COMMAND`, or with "
        f"{XP.NVTX_VARIABLE}={valid_unicode(str(library_path()))} for attaching later."
    )


def not_loaded() -> Notice:
    message = (
        "The process has no NVTX yet. It is recorded as soon as a library with NVTX is loaded."
    )
    return Notice(code=NoticeCode.NVTX_NOT_LOADED, message=message)


def other_tool(what: str) -> Notice:
    message = (
        f"{valid_unicode(what)} belongs to another tool, and was left alone: those events are not "
        f"recorded. Run the program without that tool, and with {XP.NVTX_VARIABLE} unset."
    )
    return Notice(code=NoticeCode.NVTX_OTHER_TOOL, message=message)


def not_adopted(image: str, why: XprobeError) -> Notice:
    message = f"NVTX in {image} started without finding the agent, and is missing. {why.message}"
    return Notice(code=NoticeCode.AGENT_NOT_ARMED, message=message)


def legacy_library(path: str) -> Notice:
    message = f"Calls through {path} are not seen once it has started. {_from_the_start()}"
    return Notice(code=NoticeCode.NVTX_LEGACY_LIBRARY, message=message)


def python_package(is_refreshed: bool) -> Notice:
    lost = (
        "functions that it decorated, and domains and annotations that it made, before now"
        if is_refreshed
        else "domains that it used before now, as xprobe could not get the GIL in time,"
    )
    message = (
        f"Python's nvtx package was already in use: {lost} may stay silent. {_from_the_start()}"
    )
    return Notice(code=NoticeCode.NVTX_PYTHON_LATE, message=message)


def partial_table(image: str, missing: int) -> Notice:
    message = (
        f"The NVTX table of {image or 'the program'} lacks {counted(missing, 'function')}, so its "
        "events may be incomplete. Build it with current NVTX headers."
    )
    return Notice(code=NoticeCode.NVTX_PARTIAL_TABLE, message=message)


def out_of_reach(reason: str) -> Notice:
    message = f"A process of the command {reason}, and has no agent. Attach to it with --pid."
    return Notice(code=NoticeCode.AGENT_NOT_ARMED, message=message)


def late_attach() -> Notice:
    message = (
        "NVTX was in use before the agent came. Any domain that was created by then now appears as "
        "the default one, and earlier names of strings, categories and threads are lost. "
        f"{_from_the_start()}"
    )
    return Notice(code=NoticeCode.NVTX_LATE_ATTACH, message=message)


def from_totals(totals: Counter[str]) -> Iterator[Notice]:
    """`totals` adds up each process's `struct xp_agent_batch`, and what the sessions count."""
    texts: dict[tuple[str, CodeEnum, str], str] = {
        ("ends_without_start", NoticeCode.NVTX_OPEN_RANGES, "range"): (
            "{} ended with no start in the recording: open when it began, or popped without a "
            "push. They have no name or latency. For long ranges, record for longer, or from the "
            "start."
        ),
        ("names_lost", NoticeCode.NVTX_NAMES_LOST, "event"): (
            "The name of {} was registered before the agent came, or after its 64 MiB were full, "
            "and shows as (name lost). " + _from_the_start().replace("{", "{{").replace("}", "}}")
        ),
        (
            "names_cut",
            NoticeCode.NVTX_NAMES_TRUNCATED,
            "name",
        ): "{} went past 64 KiB, and were cut there.",
        ("damaged", NoticeCode.AGENT_RING_DAMAGED, "place"): (
            "The target wrote over the agent's ring in {}, so events are missing that nothing "
            "counted."
        ),
        ("unarmed", NoticeCode.AGENT_NOT_ARMED, "time"): (
            "A process that loaded the agent could not be armed ({}), and is missing: xprobe did "
            "not answer it in time, or one of the two was out of memory or descriptors."
        ),
        ("unknown_threads", NoticeCode.THREAD_IDS_UNTRANSLATED, "thread"): (
            "{} ended before xprobe could look it up, and has the tid of its own PID namespace."
        ),
    }
    return of_counts(totals, texts)


def of_counts(
    totals: Counter[str], texts: Mapping[tuple[str, CodeEnum, str], str]
) -> Iterator[Notice]:
    """Each text is by its key in `totals`, its code, and the noun that is counted."""
    for (key, code, noun), text in texts.items():
        if totals[key]:
            yield Notice(code=code, message=text.format(counted(totals[key], noun)))
