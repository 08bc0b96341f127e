"""`--explain --min-duration`: context waits in memory, and is written only around slow spans.

Lines are picked out by regular expressions, so Python runs only for those near a slow span.
"""

import re
import time
from dataclasses import dataclass

from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.sink import Sink
from xprobe.events import HOST_CLOCK, ContextRecord, Event, Notice, StackRecord
from xprobe.notices import NoticeCode
from xprobe.recording.options import Options
from xprobe.recording.pipeline.backlog import MOST_BYTES, Backlog, Block
from xprobe.recording.pipeline.gate import Gate
from xprobe.selectors import Selector
from xprobe.text import counted

# How long the slowest collector takes to hand over what has happened.
_DELAY_NS = 400_000_000
# A collector that is behind for longer than this is dropping events, which says so.
_LONGEST_BACKLOG_NS = 10**10
_RELEASE_EVERY_S = 0.25
# Begins that never end must not fill the memory.
_DEEPEST_NESTING = 256
_CONTEXT_KINDS = rb"syscall|sched|gc|gil|sample"
_LINE = rb'\{"kind":"(%b)","phase":"(\w)\w+","ts_ns":(\d+),"pid":(\d+),"tid":(%b),"name":%b(.*)\n'
_STACK_ID = re.compile(rb'"stack":(\d+)')
_SPAN_ID = re.compile(rb'"span_id":(\d+)')


@dataclass(frozen=True)
class _Spike:
    pid: int
    tid: int
    start_ns: int
    end_ns: int
    # A plug-in's span may end while its thread sleeps on, and that sleep has no span as yet.
    may_end_asleep: bool = False


class Spikes:
    def __init__(self, options: Options) -> None:
        named = b"|".join(map(_start_of_line, options.query.selectors))
        # The lines that are not context: those of other kinds, and those that were named.
        self._named = re.compile(
            rb'^(?:%b|(?!\{"kind":"(?:%b)"))\{.*\n' % (named or rb"(?!)", _CONTEXT_KINDS),
            re.MULTILINE,
        )
        self._any_line = re.compile(_LINE % (rb'[^"]+', rb"\d+", b""))
        self._least_ns = options.min_duration_ns or 0
        self._backlog = Backlog()
        self._cut_short = 0
        # An end may be dropped, or not selected.
        self._begins: Recent[tuple[bytes, ...], int] = Recent()
        self._open_events: Recent[tuple[object, ...], list[Event]] = Recent()
        self._waiting: list[_Spike] = []
        self._records: list[ContextRecord] = []
        self._release_at = 0.0

    def before(self, sink: Sink) -> Sink:
        return _SpikeGate(self, sink)

    def take(
        self, gate: Gate, lines: bytes, samples: int, stack: StackRecord | None = None
    ) -> None:
        named = self._named.findall(lines)
        if named:
            gate.write_stack(stack)
            gate.sink.emit_lines(b"".join(named), len(named), samples, new_shape=False)
            lines = self._named.sub(b"", lines)
        for line in named:
            self._note_line(line)
        if lines:
            self._backlog.add(gate, lines, stack)

    def note_event(self, event: Event) -> None:
        """Pairs the ends that were made in Python, by their id or else last in, first out."""
        if event.phase == "instant" or event.clock not in (None, HOST_CLOCK):
            return
        has_id = event.span_id is not None
        key = event.kind, event.pid, event.span_id if has_id else (event.tid, event.name)
        waiting = self._open_events.pop(key, [])
        if waiting and (has_id or event.phase == "end"):
            begin, end = sorted((waiting.pop(), event), key=lambda each: each.phase)
            self._note(_Spike(end.pid, end.tid, begin.ts_ns, end.ts_ns, may_end_asleep=True))
        elif has_id or event.phase == "begin":
            waiting.append(event)
        if waiting:
            self._open_events[key] = waiting[-_DEEPEST_NESTING:]

    def release(self, drained_ns: int, is_last: bool = False) -> None:
        """`drained_ns` is a time since which every collector has been without a backlog once."""
        if not self._waiting or (time.monotonic() < self._release_at and not is_last):
            return
        self._release_at = time.monotonic() + _RELEASE_EVERY_S
        due_ns = max(drained_ns, host_monotonic_ns() - _LONGEST_BACKLOG_NS) - _DELAY_NS
        due = [each for each in self._waiting if each.end_ns <= due_ns or is_last]
        self._waiting = [each for each in self._waiting if each.end_ns > due_ns and not is_last]
        self._cut_short += sum(each.start_ns < self._backlog.forgotten_until_ns for each in due)
        if due:
            last_seen_ns = self._write_around(due)
            for spike in due:
                self._add_record(spike, last_seen_ns.get(spike.tid, spike.start_ns))

    def take_records(self) -> list[ContextRecord]:
        """Returns those for the spikes that were released since the last call."""
        records, self._records = self._records, []
        return records

    def warnings(self) -> list[Notice]:
        message = (
            f"{counted(self._cut_short, 'slow span')} outlasted the {MOST_BYTES >> 20} MiB of "
            "context that wait in memory, so their first part is unknown. "
            "Record without --min-duration."
        )
        return [Notice(code=NoticeCode.CONTEXT_LOST, message=message)] * bool(self._cut_short)

    def _note_line(self, line: bytes) -> None:
        """Under a minimum duration, a span's ends come together."""
        found, span_id = self._any_line.match(line), _SPAN_ID.search(line)
        if found and span_id:
            kind, phase, ts_ns, pid, tid, _ = found.groups()
            if phase == b"b":
                self._begins[kind, pid, span_id[1]] = int(ts_ns)
            elif (start_ns := self._begins.pop((kind, pid, span_id[1]), None)) is not None:
                self._note(_Spike(int(pid), int(tid), start_ns, int(ts_ns)))

    def _note(self, spike: _Spike) -> None:
        """Not every collector leaves out its short spans. GPU work has no thread."""
        if spike.tid and spike.end_ns - spike.start_ns >= self._least_ns:
            self._waiting.append(spike)

    def _add_record(self, spike: _Spike, last_seen_ns: int) -> None:
        """Says for what time the context is whole. `explain` believes in none without this."""
        start_ns = max(spike.start_ns, self._backlog.forgotten_until_ns)
        end_ns = min(spike.end_ns, last_seen_ns) if spike.may_end_asleep else spike.end_ns
        if start_ns < end_ns:
            self._records.append(
                ContextRecord(pid=spike.pid, tid=spike.tid, start_ns=start_ns, end_ns=end_ns)
            )

    def _write_around(self, spikes: list[_Spike]) -> dict[int, int]:
        """Writes what overlaps a spike on its own thread, and any thread's collections.

        Returns the time of each of those threads' latest context, whether that was written or not.
        """
        last_seen_ns: dict[bytes, int] = {}
        on_thread: dict[bytes, list[_Spike]] = {}
        for spike in spikes:
            on_thread.setdefault(b"%d" % spike.tid, []).append(spike)
        nearby = re.compile(
            _LINE % (_CONTEXT_KINDS, b"|".join(on_thread) + rb'|\d+(?=,"name":"gc")', b"")
        )
        begins: dict[tuple[bytes, ...], re.Match[bytes]] = {}
        for block in self._backlog.since(min(each.start_ns for each in spikes)):
            for line in nearby.finditer(block.lines, 0, block.lines.tell()):
                kind, phase, ts_ns, pid, tid, rest = line.groups()
                key = kind, pid, *_SPAN_ID.findall(rest)
                if phase == b"b":
                    begins[key] = line
                    continue
                if not (begin := begins.pop(key, None)) and phase == b"e":
                    continue
                start_ns, end_ns = int((begin or line)[3]), int(ts_ns)
                last_seen_ns[tid] = max(end_ns, last_seen_ns.get(tid, end_ns))
                near = spikes if kind == b"gc" else on_thread[tid]
                if any(each.start_ns <= end_ns and start_ns <= each.end_ns for each in near):
                    _write(block, [begin, line] if begin else [line])
        return {int(tid): ns for tid, ns in last_seen_ns.items()}


def _write(block: Block, ends: list[re.Match[bytes]]) -> None:
    """`block` has the last of them."""
    sink, lines = block.gate.sink, b"".join(each[0] for each in ends)
    if sink.room()[0] < len(ends):
        return
    for stack_id in _STACK_ID.findall(lines):
        block.gate.write_stack(block.stacks.get(int(stack_id)))
    sink.emit_lines(lines, len(ends), 0, new_shape=False)
    # It no longer looks like an event, so a second spike nearby does not write it again.
    block.lines[ends[-1].start()] = 0


class _SpikeGate(Gate):
    def __init__(self, spikes: Spikes, sink: Sink) -> None:
        super().__init__(sink)
        self._spikes = spikes

    def write_stack(self, stack: StackRecord | None) -> None:
        """A later gate would wait for the sample as an `Event`, and it gets only its line."""
        super().write_stack(stack)
        if isinstance(self.sink, Gate):
            self.sink.write_stack(stack)

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        self._spikes.take(self, lines, samples)

    def emit(self, event: Event) -> None:
        if event.kind == "sample":
            self._spikes.take(self, event.line(), 0, self.unwritten_stack(event))
        else:
            self.sink.emit(event)
            self._spikes.note_event(event)


def _start_of_line(selector: Selector) -> bytes:
    """It matches nothing, if a line is the selector's."""
    wildcards = {"*": '[^"]*', "?": '[^"]'}
    glob = (selector.kind == "sample" and selector.variant) or selector.name.text
    name = "".join(wildcards.get(each) or re.escape(each) for each in glob)
    return rf'(?=\{{"kind":"{re.escape(selector.kind)}"[^\n]*?"name":"{name}")'.encode()
