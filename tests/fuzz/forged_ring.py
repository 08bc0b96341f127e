"""Plays the agent: writes whatever a test chooses into a real stream's ring."""

import ctypes
import mmap
import os
import threading
from contextlib import contextmanager
from dataclasses import replace

from fuzz.mutations import require_json

from xprobe.agent.layout import XP, xp
from xprobe.agent.lifeline import Lifeline
from xprobe.collectors.batch import kind_number
from xprobe.collectors.injected.sources import SOURCES
from xprobe.collectors.injected.state import SessionState
from xprobe.collectors.injected.stream import Stream
from xprobe.collectors.protocol import Request
from xprobe.collectors.sink import Sink
from xprobe.events import Event, Loss
from xprobe.selectors import parse_selector
from xprobe.target.process.process import Process
from xprobe.values import parse_value

CHUNKS_AT = ctypes.sizeof(xp.ring)
CHUNK_HEAD = ctypes.sizeof(xp.chunk)
LONGEST_RUN = 32


def _require_agreement(event, line, indexed):
    assert (indexed.ts_ns, indexed.pid, indexed.tid) == (event.ts_ns, event.pid, event.tid)
    assert (indexed.size, indexed.kind) == (len(line) + 1, kind_number(event.kind))
    assert indexed.phase == getattr(XP, f"PHASE_{event.phase.upper()}")
    assert bool(indexed.flags & XP.EVENT_HAS_OWN_CLOCK) == (event.clock is not None)
    if event.span_id is not None:
        assert indexed.span_id == event.span_id
        assert line[: indexed.span_id_at].endswith(b',"span_id":')


class Checker(Sink):
    """Takes only valid lines that agree with their index, and no more than it has room for."""

    def __init__(self, most=2**62):
        self.most, self.events, self.records, self.dropped = most, [], [], 0

    def room(self):
        return self.most - len(self.events), 2**62

    def emit_batch(self, batch):
        *lines, rest = batch.lines.split(b"\n")
        assert (len(lines), rest) == (len(batch), b"")
        for line, (_, indexed) in zip(lines, batch.entries(), strict=True):
            event = Event.model_validate(require_json(line.decode()))
            _require_agreement(event, line, indexed)
            self.events.append(event)
        assert len(self.events) <= self.most

    def describe(self, record):
        self.records.append(len(record.line()))

    def lost(self, count):
        self.dropped += Loss(count=count).count


class ForgedRing:
    """Writes into a stream's ring. It gets the ring as an agent does, by being the channel."""

    def __init__(self, *selectors, chunks=128, values=(), **options):
        selectors = [*map(parse_selector, selectors)]
        size = chunks * XP.CHUNK_BYTES
        request = Request.of(Process(os.getpid()), selectors, buffer_bytes=size, **options)
        query = replace(request.options.query, values=tuple(map(parse_value, values)))
        request = replace(request, options=replace(request.options, query=query))
        self._lifeline = Lifeline()
        state = SessionState(request)
        self.sources = [source.open_session(state) for source in SOURCES]
        self.stream = Stream(os.getpid(), request, self.sources, self._lifeline, b"")
        self.stream.arm(self)
        self._bytes_at = ((CHUNKS_AT + chunks * CHUNK_HEAD) // XP.CHUNK_BYTES + 1) * XP.CHUNK_BYTES
        self.totals_at = self._bytes_at + size
        totals_bytes = XP.MOST_TOTALS * ctypes.sizeof(xp.total) if request.options.aggregate else 0
        assert len(self.memory) == self.totals_at + totals_bytes
        self._next_name, self._tickets, self.next_chunk = 4, 0, 0
        self.written = []

    def send(self, request, fds, path, **fields):
        self.memory = mmap.mmap(fds[XP.RING_FD], 0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stream.close()
        self._lifeline.cut()
        self.memory.close()

    def write(self, at, data):
        data = bytes(data)
        self.memory[at : at + len(data)] = data
        self.written.append(range(at, at + len(data)))

    def intern(self, name):
        identifier, self._next_name = self._next_name, self._next_name + 4 + (len(name) + 3 & ~3)
        self.write(xp.ring.names.offset + identifier, len(name).to_bytes(4, "little") + name)
        return identifier

    def add_chunk(self, entries, is_closed=True, thread=0):
        length = -(-len(entries) // XP.CHUNK_BYTES)
        index = self.next_chunk
        index += -index % 64 if index % 64 + length > 64 else 0
        self.next_chunk, self._tickets = index + length, self._tickets + 1
        self.write(self._bytes_at + index * XP.CHUNK_BYTES, entries)
        head = xp.chunk(self._tickets, len(entries), is_closed, length, thread, 100 + thread)
        self.write(CHUNKS_AT + index * CHUNK_HEAD, bytes(head)[:28])
        word = xp.ring.taken.offset + index // 64 * 8
        taken = int.from_bytes(self.memory[word : word + 8], "little")
        self.write(word, (taken | (2**length - 1) << index % 64).to_bytes(8, "little"))
        self.write(0, self._tickets.to_bytes(8, "little"))

    def add_many(self, entries):
        """Adds entries, all of one size, in as many chunks as they need."""
        step = LONGEST_RUN * XP.CHUNK_BYTES // len(entries[0])
        for at in range(0, len(entries), step):
            self.add_chunk(b"".join(entries[at : at + step]))

    def drain(self, sink, is_last=True):
        while self.stream.drain(sink, is_last):
            pass
        return sink

    @contextmanager
    def scribbled(self, library, changes):
        """Keeps switching the byte at each offset in `changes` to and from its value there."""
        stop, start = ctypes.c_int(), ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        places = (ctypes.c_size_t * len(changes))(*changes)
        others = ctypes.create_string_buffer(bytes(changes.values()))
        count = ctypes.c_size_t(len(changes))
        arguments = ctypes.c_void_p(start), places, others, count, ctypes.byref(stop)
        thread = threading.Thread(target=ctypes.CDLL(library).scribble, args=arguments)
        thread.start()
        try:
            yield
        finally:
            stop.value = 1
            thread.join()


def entry(kind, text=b"", details=b"", flags=0, values=b"", **fields):
    """Returns the bytes of one entry of the ring."""
    if kind == XP.ENTRY_GPU:
        flags |= XP.HAS_GPU
    elif details:
        flags |= XP.HAS_DETAILS
    if values:
        flags |= XP.HAS_VALUES
        values = len(values).to_bytes(4, "little") + values + bytes(-(len(values) + 4) % 8)
    head = xp.entry(type=kind, flags=flags, text_bytes=len(text), **fields)
    return bytes(head) + bytes(details) + text + bytes(-len(text) % 8) + values


def text_item(text, tag=XP.ITEM_TEXT):
    """Returns the bytes of an item of a value that is a text."""
    return bytes([tag]) + len(text).to_bytes(2, "little") + text
