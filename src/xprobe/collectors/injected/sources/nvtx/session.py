"""Connects NVTX to the agent for one recording, and reports what came of that."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from functools import cache
from typing import ClassVar, NamedTuple

from xprobe.agent.connection import AgentConnection
from xprobe.agent.layout import XP
from xprobe.agent.ring import clock_cost_ns
from xprobe.agent.server import other_tool
from xprobe.collectors.bounded import add_warnings
from xprobe.collectors.injected.sources.base import (
    RECONNECT_S,
    CountNotice,
    EventEntry,
    Source,
    SourceSession,
    is_pointing_at_agent,
)
from xprobe.collectors.injected.sources.nvtx.images import (
    NvtxImages,
    OverviewAdvice,
    advice_to_start_early,
    other_tool_notice,
)
from xprobe.collectors.injected.state import SessionState
from xprobe.collectors.injected.stream import Metadata, Stream
from xprobe.errors import XprobeError
from xprobe.events import Notice, Probe, ResourceRecord
from xprobe.notices import NoticeCode
from xprobe.selectors import Selector
from xprobe.target.process.process import Process
from xprobe.text import counted

# A push and its pop take about as long as four readings of the clock (`just benchmark nvtx_cost`).
_READINGS_A_RANGE = 4


class _Cost(NamedTuple):
    """Holds what the agent adds to a range. Only the begin's cost lies inside the range itself."""

    begin_ns: int
    end_ns: int


@cache
def _cost() -> _Cost:
    reading_ns = clock_cost_ns()
    return _Cost(reading_ns, reading_ns * (_READINGS_A_RANGE - 1))


class NvtxSession(SourceSession):
    """Has the agent adopt a running process's NVTX tables. A launched command needs no help."""

    event_entries: ClassVar[Mapping[int, EventEntry]] = {
        XP.ENTRY_PUSH: EventEntry("nvtx"),
        XP.ENTRY_POP: EventEntry("nvtx"),
        XP.ENTRY_START: EventEntry("nvtx"),
        XP.ENTRY_END: EventEntry("nvtx"),
        XP.ENTRY_MARK: EventEntry("nvtx", is_instant=True),
    }
    other_entries = (XP.ENTRY_THREAD_NAME, XP.ENTRY_RESOURCE, XP.ENTRY_PARTIAL_TABLE)

    def __init__(self, source: Source, state: SessionState) -> None:
        super().__init__(source, state)
        # These are the attached process's images, and those of its forks by pid.
        self._images = NvtxImages(self._request.process)
        self._fork_images: dict[int, NvtxImages] = {}
        self._advice = OverviewAdvice()
        self._depends_on_names = any(selector.has_filters for selector in self.selectors)

    def wanted_bits(self) -> int:
        bits = 0
        for selector in self.source.select(self._filter.with_companions):
            bits |= XP.WANT_MARKS if selector.is_instant else XP.WANT_RANGES
        return bits

    def ring_options(self) -> Mapping[str, int]:
        # The reader adds up the cost of the calls whose events it does not write.
        cost = _cost() if self._leaves_out_calls() else _Cost(0, 0)
        return {
            "matches_names": self._depends_on_names,
            "begin_cost_ns": cost.begin_ns,
            "end_cost_ns": cost.end_ns,
        }

    def plan_attach(self, process: Process, has_agent: bool) -> None:
        self._images.scan()

    def on_connected(self, connection: AgentConnection) -> None:
        self._images.scan()

    def on_armed(self, connection: AgentConnection, stream: Stream) -> None:
        reply = connection.channel.ask(XP.REQUEST_OFFER_NVTX)
        if reply and reply.detail == XP.OFFER_FOREIGN:
            self._state.add_notice(other_tool_notice(f"The process's {XP.NVTX_VARIABLE}"))
        self._images.adopt(connection.channel, connection.code_address)

    def on_fork(self, stream: Stream) -> None:
        self._fork_images.pop(stream.pid, None)
        if stream.process:
            self._fork_images[stream.pid] = self._images.copy_for(stream.process)

    def on_fork_ended(self, pid: int) -> None:
        if images := self._fork_images.pop(pid, None):
            add_warnings(self._state.notices, images.warnings)

    def on_code_loaded(self, stream: Stream) -> None:
        if images := self._images_of(stream):
            images.scan()

    def poll(self, stream: Stream) -> None:
        """Adopts the tables of new images that did not find the agent by themselves.

        That happens only if the program has reset its environment.
        """
        images, process = self._images_of(stream), stream.process
        if not images or not process:
            return
        with suppress(XprobeError):  # The process has ended.
            if not images.needs_adoption() or not stream.is_armed():
                return
            try:
                with closing(AgentConnection(process, RECONNECT_S)) as connection:
                    images.adopt(connection.channel, connection.code_address)
            except XprobeError as error:
                if not error.is_target_gone:
                    images.give_up(error)

    def plan_launch(self, process: Process) -> None:
        if tool := other_tool(self._request.environment, XP.NVTX_VARIABLE):
            self._state.add_notice(other_tool_notice(f"{XP.NVTX_VARIABLE}, set to {tool},"))

    def is_in_environment(self) -> bool:
        return is_pointing_at_agent(XP.NVTX_VARIABLE, self._request.environment)

    def on_launched_code(self, process: Process) -> None:
        if self._request.options.is_overview and not self.is_wanted:
            self._advice.look_at(process)

    def on_metadata(self, stream: Stream, metadata: Metadata) -> None:
        if metadata.entry_type == XP.ENTRY_THREAD_NAME:
            stream.name_thread(metadata.identifier, metadata.name)
        elif metadata.entry_type == XP.ENTRY_RESOURCE:
            stream.records.append(
                ResourceRecord(
                    pid=stream.pid,
                    name=metadata.name,
                    domain=metadata.domain or None,
                    identifier=metadata.identifier,
                    identifier_type=metadata.identifier_type,
                )
            )
        else:
            message = (
                f"The NVTX table of {metadata.name or 'the program'} lacks "
                f"{counted(metadata.identifier, 'function')}, so its events may be incomplete. "
                "Build it with current NVTX headers."
            )
            stream.warnings.append(Notice(code=NoticeCode.NVTX_PARTIAL_TABLE, message=message))

    def after_read(self, stream: Stream) -> None:
        """Warns, once for each process, if NVTX was in use before the agent came."""
        if not stream.ring.totals.was_late or not self.is_wanted:
            return
        if not any(notice.code == NoticeCode.NVTX_LATE_ATTACH for notice in stream.warnings):
            message = (
                "NVTX was in use before the agent came. Any domain that was created by then now "
                "appears as the default one, and earlier names of strings, categories and threads "
                f"are lost. {advice_to_start_early()}"
            )
            stream.warnings.append(Notice(code=NoticeCode.NVTX_LATE_ATTACH, message=message))

    def probes(self) -> Iterable[Probe]:
        """Returns a probe for each image that is known to have NVTX, or else one for them all."""
        if not self.selectors:
            return []
        cost = _cost()
        probe = Probe(
            kind="nvtx",
            name="*",
            selectors=[selector.text for selector in self.selectors],
            probe_cost_ns=cost.begin_ns,
            hit_cost_ns=(cost.begin_ns + cost.end_ns) // 2,
            has_unseen_hits=self._leaves_out_calls() or None,
        )
        by_image = [probe.model_copy(update={"binary": label}) for label in self._images.labels]
        return by_image or [probe]

    def warnings(self) -> Iterator[Notice]:
        if self._request.launched:
            yield from self._advice.notices
            return
        all_images = [self._images, *self._fork_images.values()]
        for images in all_images:
            yield from images.warnings
        has_fired = any(selector not in self._filter.unmatched for selector in self.selectors)
        if self.is_wanted and not has_fired and not any(images.labels for images in all_images):
            message = (
                "The process has no NVTX yet. It is recorded as soon as a library with NVTX is "
                "loaded."
            )
            yield Notice(code=NoticeCode.NVTX_NOT_LOADED, message=message)

    def counts(self, stream: Stream) -> Mapping[str, int]:
        totals = stream.ring.totals
        return {"ends_without_start": totals.ends_without_start, "names_lost": totals.names_lost}

    def count_notices(self) -> Mapping[str, CountNotice]:
        return {
            "ends_without_start": CountNotice(
                NoticeCode.NVTX_OPEN_RANGES,
                "range",
                "{} ended with no start in the recording: open when it began, or popped without a "
                "push. They have no name or latency. For long ranges, record for longer, or from "
                "the start.",
            ),
            "names_lost": CountNotice(
                NoticeCode.NVTX_NAMES_LOST,
                "event",
                "The name of {} was registered before the agent came, or after its 64 MiB were "
                "full, and shows as (name lost). " + advice_to_start_early(),
            ),
        }

    def why_never_reached(self) -> str | None:
        if not self._request.launched or self._state.has_had_caller:
            return None
        return (
            "no process loaded the agent. The command used no NVTX, or else it cleared its "
            "environment, changed its network namespace, added a seccomp filter, or could not "
            "read xprobe's files"
        )

    def why_never_fired(self, selector: Selector) -> str:
        return (
            "the process made no such NVTX call while it was recorded, "
            "outside code that torch.compile has compiled"
        )

    def _images_of(self, stream: Stream) -> NvtxImages | None:
        return self._fork_images.get(stream.pid) if stream.is_fork else self._images

    def _leaves_out_calls(self) -> bool:
        """Says whether some NVTX calls cost time but have no event in the capture."""
        return self._state.leaves_out_events or self._depends_on_names
