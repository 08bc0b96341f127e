"""`--explain --min-duration`: context waits in memory, and is written only around slow spans.

Lines are picked out by regular expressions, so Python runs only for those near a slow span.
"""

import re
import time
from dataclasses import dataclass

from xprobe.collectors.bounded import Recent
from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.protocol import Sink
from xprobe.events import Event, Notice, StackRecord
from xprobe.recording.backlog import MOST_BYTES, Backlog, Block
from xprobe.recording.gate import Gate
from xprobe.recording.options import Options
from xprobe.selectors import Selector
from xprobe.text import counted

# How long the slowest collector takes to hand over what has happened.
_DELAY_NS = 400_000_000
# A collector that is behind for longer than this is dropping events, which says so.
_LONGEST_BACKLOG_NS = 10**10
_RELEASE_EVERY_S = 0.25
_CONTEXT_KINDS = rb"syscall|sched|gc|gil|sample"
_LINE = rb'\{"kind":"(%b)","phase":"(\w)\w+","ts_ns":(\d+),"pid":(\d+),"tid":(%b),"name":%b(.*)\n'
_STACK_ID = re.compile(rb'"stack":(\d+)')
_SPAN_ID = re.compile(rb'"span_id":(\d+)')


@dataclass(frozen=True)
class _Spike:
    tid: bytes
    start_ns: int
    end_ns: int


class Spikes:
    def __init__(self, options: Options) -> None:
        named = b"|".join(map(_start_of_line, options.query.selectors))
        # The lines that are not context: those of other kinds, and those that were named.
        self._named = re.compile(
            rb'^(?:%b|(?!\{"kind":"(?:%b)"))\{.*\n' % (named or rb"(?!)", _CONTEXT_KINDS),
            re.MULTILINE,
        )
        self._any_line = re.compile(_LINE % (rb'[^"]+', rb"\d+", b""))
        self._backlog = Backlog()
        self._cut_short = 0
        # An end may be dropped, or not selected.
        self._begins: Recent[tuple[bytes, ...], int] = Recent()
        self._waiting: list[_Spike] = []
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
            self._note(line)
        if lines:
            self._backlog.add(gate, lines, stack)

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
            self._write_around(due)

    def warnings(self) -> list[Notice]:
        message = (
            f"{counted(self._cut_short, 'slow span')} outlasted the {MOST_BYTES >> 20} MiB of "
            "context that wait in memory, so their first part wrongly shows as time on a CPU. "
            "Record without --min-duration."
        )
        return [Notice(code="CONTEXT_LOST", message=message)] * bool(self._cut_short)

    def _note(self, line: bytes) -> None:
        """Under a minimum duration, a span's ends come together."""
        found, span_id = self._any_line.match(line), _SPAN_ID.search(line)
        if found and span_id:
            kind, phase, ts_ns, pid, tid, _ = found.groups()
            if phase == b"b":
                self._begins[kind, pid, span_id[1]] = int(ts_ns)
            elif (start_ns := self._begins.pop((kind, pid, span_id[1]), None)) is not None:
                self._waiting.append(_Spike(tid, start_ns, int(ts_ns)))

    def _write_around(self, spikes: list[_Spike]) -> None:
        """What overlaps a spike on its own thread, and any thread's collections."""
        on_thread: dict[bytes, list[_Spike]] = {}
        for spike in spikes:
            on_thread.setdefault(spike.tid, []).append(spike)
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
                near = spikes if kind == b"gc" else on_thread[tid]
                if any(each.start_ns <= end_ns and start_ns <= each.end_ns for each in near):
                    _write(block, [begin, line] if begin else [line])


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

    def emit_lines(self, lines: bytes, events: int, samples: int, new_shape: bool) -> None:
        self._spikes.take(self, lines, samples)

    def emit(self, event: Event) -> None:
        if event.kind == "sample":
            self._spikes.take(self, event.line(), 0, self.unwritten_stack(event))
        else:
            self.sink.emit(event)


def _start_of_line(selector: Selector) -> bytes:
    """It matches nothing, if a line is the selector's."""
    wildcards = {"*": '[^"]*', "?": '[^"]'}
    glob = (selector.kind == "sample" and selector.variant) or selector.name.text
    name = "".join(wildcards.get(each) or re.escape(each) for each in glob)
    return rf'(?=\{{"kind":"{re.escape(selector.kind)}"[^\n]*?"name":"{name}")'.encode()
