"""A ring that the target has written over, before and while the sanitized drain reads it."""

import ctypes
from contextlib import nullcontext
from pathlib import Path

from fuzz.forged_ring import Checker, ForgedRing, entry, text_item
from fuzz.mutations import EDGES, damaged_in_place, few, refusable, require_json, spliced
from fuzz.sanitized import build_drain
from fuzz.texts import SYMBOL_PIECES, SYMBOLS

from xprobe import native
from xprobe.agent.layout import XP, xp
from xprobe.analysis.measure.aggregates import measure_summaries
from xprobe.analysis.measure.question import Question
from xprobe.capture.source import Source
from xprobe.collectors.injected import stream
from xprobe.collectors.injected.sources.cpython.refusals import refusal_in
from xprobe.collectors.injected.stream import count_notices
from xprobe.events import PairCounts
from xprobe.selectors import Query

SELECTORS = [
    *("nvtx:range", "nvtx:mark", "nvtx:range:name~a", "nvtx:range_end:domain=a", "cuda:api:*"),
    *("cuda:kernel", "cuda:memcpy", "cuda:memset_end", "cuda:sync", "cuda:page_migration"),
    *("cuda:page_fault", "python:*:*", "python:gc", "python:task", "span:*", "mark:*"),
    *("torch:op", "torch:step", "torch:module"),
]
NAMES = [b"a", b"m:f", b"Memcpy HtoD", "é€😀".encode() * 9, b'"\\\n\0', b"\xed\xa0\x80\xf0\x9f"]
VALUES = ["a=x", "b=ret.name", 'c=len(x["k"][0])', *(f"v{number}=y" for number in range(5))]
NAMES += [b"m:f\nx\n\x1b", b"T\n.a\n!b\n?c\n[k\n\n"]
LONGEST = b"\x01" * XP.LONGEST_TEXT


def ring(folder):
    """Returns a function that forges one random ring and reads it."""
    library, installed_path = build_drain(folder), native.native_path
    native.native_path = lambda name: library if name == library.name else installed_path(name)
    with ForgedRing("nvtx:mark"):
        assert str(library.resolve()) in Path("/proc/self/maps").read_text()

    def attempt(random):
        offset_ns = random.choice((0, 0, 10**9, 2**62 - 1, -(10**9)))
        stream.monotonic_offset_ns = lambda pid: offset_ns
        selectors = random.sample(SELECTORS, random.choice((3, len(SELECTORS))))
        chunks, least_ns = random.choice((100, 128)), random.choice((None, None, 5))
        options = {"min_duration_ns": least_ns, "aggregate": random.random() < 0.5}
        options["values"] = VALUES[: random.choice((0, 3, XP.MOST_VALUES))]
        with ForgedRing(*selectors, chunks=chunks, **options) as forged:
            sink = Checker(random.choice((1, 7, 2**62, 2**62)))
            names = [0, *(forged.intern(_name(random)) for _ in range(5))]
            for is_last in (False, True):
                _fill(random, forged, names)
                for span in (random.choice(forged.written) for _ in few(random)):
                    old = forged.memory[span.start : span.stop]
                    forged.write(span.start, damaged_in_place(random, old))
                places = [random.choice(random.choice(forged.written)) for _ in range(20)]
                changes = {at: random.choice(b'\0\n"\\\x80\xff\x01') for at in places}
                with forged.scribbled(library, changes) if random.random() < 0.2 else nullcontext():
                    forged.drain(sink, is_last)
                    _conclude(forged.stream, forged.sources)

    return attempt


def _name(random):
    if random.random() < 0.2:
        return spliced(random, random.choice(SYMBOLS), SYMBOL_PIECES).encode()[:500]
    return LONGEST if random.random() < 0.01 else random.choice(NAMES)


def _filled(random, structure, **fields):
    """Returns a struct in which each number is small, or at an edge of its range."""
    for name, kind in structure._fields_:
        if not issubclass(kind, ctypes.Array | ctypes.Structure):
            is_odd = random.random() < 0.1
            fields.setdefault(name, random.choice(EDGES) if is_odd else random.randrange(8))
    return structure(**fields)


def _fill(random, forged, names):
    forged.next_chunk = random.choice((0, 0, 40, 62))
    for _ in range(3):
        entries = b"".join(_entry(random, names) for _ in range(random.randint(1, 20)))
        if forged.next_chunk < 68:
            forged.add_chunk(entries[: 65536 + 4096], random.random() < 0.7, random.randrange(2))
    forged.write(8, bytes(random.choice((0, 0, 0, 1, 255)) for _ in range(32)))
    forged.write(xp.ring.total_count.offset, random.randrange(3).to_bytes(8, "little"))
    forged.write(xp.ring.cuda.offset, _filled(random, xp.cuda_status))
    forged.write(xp.ring.python.offset, _filled(random, xp.python_status))
    for index in range(2 if forged.totals_at < len(forged.memory) else 0):
        key = xp.gpu_key(random.randrange(XP.ENTRY_TYPES), *random.choices(names, k=3))
        total = _filled(random, xp.total, key=key)
        total.buckets[random.randrange(XP.TOTAL_BUCKETS)] = total.count
        forged.write(forged.totals_at + index * ctypes.sizeof(total), total)


def _entry(random, names):
    kind = random.choice(
        [*range(XP.ENTRY_TYPES), *range(XP.ENTRY_MARK), *[XP.ENTRY_GPU, XP.ENTRY_CALL] * 3]
    )
    details = b""
    if kind == XP.ENTRY_GPU:
        details = _filled(random, xp.gpu, kind=random.randrange(XP.GPU_KINDS))
    elif random.random() < 0.5:
        payload, name = random.choice([*EDGES, random.getrandbits(64)]), random.choice(names)
        details = _filled(random, xp.details, payload=payload, category_name=name)
    values = _values(random) if kind == XP.ENTRY_CALL or random.random() < 0.1 else b""
    if kind == XP.ENTRY_RUN and random.random() < 0.9:
        values = bytes(_filled(random, xp.run_start, wake=_filled(random, xp.wake)))
    if kind >= XP.ENTRY_TORCH_OP and random.random() < 0.9:
        texts = random.choices([b"", b"12", b"9" * 30, *NAMES], k=random.randrange(9))
        values = bytes(_filled(random, xp.torch_details)) + b"\0".join(texts)
    if kind == XP.ENTRY_REQUEST and random.random() < 0.9:
        values = _request(random)
    return entry(
        kind,
        _name(random) if random.random() < 0.3 else b"",
        details,
        flags=random.getrandbits(7) & ~(XP.HAS_GPU | XP.HAS_DETAILS),
        values=values,
        name=random.choice(names),
        domain=random.choice([0, 0, 0, *names[:3]]),
        ts_ns=random.choice((random.randrange(20), 2**62 - 1)),
        id=_outline_id(random)
        if kind == XP.ENTRY_OUTLINE
        else random.randrange(2) | random.randrange(3) << 32,
    )


def _request(random):
    method, path = random.choice([b"", b"GET", b"\xff"]), _name(random)[: XP.LONGEST_STRING + 1]
    sizes = {"method_bytes": len(method), "path_bytes": len(path) + random.choice((0, 0, 0, 9))}
    times = {"handled_ns": random.randrange(20), "least_wait_ns": random.choice((0, 5, 2**52))}
    head = _filled(random, xp.http_request, **sizes, **(times if random.random() < 0.8 else {}))
    return bytes(head) + method + path


def _outline_id(random):
    return random.randrange(4) | random.randrange(XP.WHYS + 1) << 8 | random.randrange(5) << 16


def _values(random):
    indexes = sorted(random.sample(range(XP.MOST_VALUES + 1), random.choice((0, 1, 1, 2, 8))))
    heads = [bytes([index, random.randrange(XP.WHYS + 1)]) for index in indexes]
    return b"".join(head + _item(random, 0) for head in heads)


def _item(random, depth):
    tag = random.randrange(XP.ITEM_END)
    word = (random.choice([*EDGES, random.getrandbits(64)]) % 2**64).to_bytes(8, "little")
    if tag in (XP.ITEM_SIGNED, XP.ITEM_UNSIGNED, XP.ITEM_REAL):
        return bytes([tag]) + word
    if tag in (XP.ITEM_TEXT, XP.ITEM_CUT_TEXT):
        return text_item(_name(random)[: XP.LONGEST_STRING + random.randrange(2)], tag)
    if tag == XP.ITEM_HASHED_TEXT:
        return text_item(random.choice(NAMES), tag) + word
    if tag == XP.ITEM_OBJECT:
        return bytes([tag]) + word + text_item(random.choice(NAMES))
    if tag == XP.ITEM_LIST:
        items = (_item(random, depth + 1) for _ in range(random.randrange(8 - depth)))
        return bytes([tag, *b"".join(items), XP.ITEM_END])
    return bytes([tag])


def _conclude(stream, sources):
    """Does with a stream what a session does at its end."""
    own = [notice for source in sources for notice in source.warnings()]
    for notice in [*count_notices(stream.totals(), sources), *stream.warnings, *own]:
        notice.line()
    with refusable():
        if failure := refusal_in(stream.ring.python_status()):
            raise failure
    with refusable():
        summaries, question = [*stream.summaries()], Question(query=Query())
        result = measure_summaries(summaries, PairCounts(), Source("the ring"), question)
        require_json(result.document())
