"""The target can write anything into its ring, at any time."""

import itertools

import pytest
from fuzz.forged_ring import Checker, ForgedRing, entry, text_item

from xprobe.agent import ring as ring_module
from xprobe.agent.event_templates import template_for
from xprobe.agent.layout import XP, xp

LONGEST = b"n" * XP.LONGEST_TEXT
MANY = 65_536


def test_a_name_that_changes_while_it_is_written_stays_one_valid_string(build):
    scribbler = build("../fuzz/scribble.c", "-shared", "-fPIC")
    with ForgedRing("nvtx:mark") as ring:
        name = ring.intern("aé€".encode() * 10_000)
        changes = dict(enumerate(b'"\n\xff' * 20_000, xp.ring.names.offset + name + 4))
        with ring.scribbled(scribbler, changes):
            ring.add_many([entry(XP.ENTRY_MARK, name=name)] * 237)
            assert len(ring.drain(Checker()).events) == 237


@pytest.mark.parametrize("kind", [XP.ENTRY_MARK, XP.ENTRY_END])
def test_a_target_that_never_stops_writing_does_not_keep_xprobe_from_stopping(kind):
    with ForgedRing("nvtx:range", chunks=2048) as ring:

        def is_busy():
            ring.next_chunk = 0
            ring.add_many([entry(kind)] * (MANY + 1237))
            return ring.stream.drain(Checker(), is_last=True)

        assert not all(is_busy() for _ in range(50))


def test_declarations_of_long_names_come_a_few_at_a_time():
    with ForgedRing("nvtx:range") as ring:
        ring.add_many([entry(XP.ENTRY_RESOURCE, name=ring.intern(LONGEST))] * 1237)
        ring.stream.drain(sink := Checker(), is_last=False)
        assert sum(sink.records) < 16 << 20
        assert len(ring.drain(sink).records) == 1237


def test_warnings_do_not_pile_up():
    with ForgedRing("nvtx:range") as ring:
        ring.add_many([entry(XP.ENTRY_PARTIAL_TABLE, id=slots) for slots in range(1237)])
        ring.drain(Checker())
        assert len(ring.stream.warnings) == 256


def test_ends_that_wait_for_a_start_have_a_limit():
    with ForgedRing("nvtx:range", chunks=8448) as ring:
        ring.add_many([entry(XP.ENTRY_END)] * (2**20 + 1237))
        assert ring.drain(Checker()).dropped == 1237
        assert ring.stream.totals()["ends_without_start"] == 2**20


def mix(value):
    """Computes `xp_mix` of hash.h."""
    product = value * 0x9E3779B97F4A7C15
    return (product ^ product >> 64) % 2**64


@pytest.mark.parametrize("pushes", [False, True])
def test_an_end_is_not_sought_among_all_the_open_ranges(pushes):
    rival = next(number for number in itertools.count(1) if mix(number) % 2**16 == 0)
    begins = [entry(XP.ENTRY_START)] * 3 * MANY
    end = entry(XP.ENTRY_END, id=rival)
    if pushes:
        begins = [entry(XP.ENTRY_PUSH, id=at << 32 | at) for at in range(3 * MANY)]
        end = entry(XP.ENTRY_POP, domain=rival)
    with ForgedRing("nvtx:mark", chunks=2048) as ring:
        ring.add_many(begins + [end] * 1237)
        assert ring.drain(Checker()).dropped == 1237


def test_any_nonzero_flag_means_that_a_gpu_time_is_aligned(monkeypatch):
    monkeypatch.setattr("xprobe.collectors.injected.stream.monotonic_offset_ns", lambda pid: 1000)
    with ForgedRing("cuda:kernel_start") as ring:
        details = xp.gpu(kind=XP.GPU_KERNEL, is_aligned=255)
        ring.add_chunk(entry(XP.ENTRY_GPU, b"k", details, ts_ns=2237))
        assert [event.ts_ns for event in ring.drain(Checker()).events] == [1237]


def test_a_forged_code_or_payload_type_makes_no_template_of_its_own(monkeypatch):
    keys = []
    monkeypatch.setattr(
        ring_module, "template_for", lambda *key: keys.append(key) or template_for(*key)
    )
    with ForgedRing("nvtx:mark", "cuda:page_fault") as ring:
        codes = range(100, 337)
        ring.add_many([entry(XP.ENTRY_MARK, details=xp.details(7, code)) for code in codes])
        faults = [xp.gpu(kind=XP.GPU_FAULT, code=code) for code in codes]
        ring.add_many([entry(XP.ENTRY_GPU, b"fault", details) for details in faults])
        assert (len(ring.drain(Checker()).events), len(keys)) == (3 * 237, 3)


def call_with(values):
    return entry(XP.ENTRY_CALL, b"m:f", values=values)


def list_item(items):
    return bytes([XP.ITEM_LIST, *items, XP.ITEM_END])


def test_the_values_that_make_the_most_json_still_fit():
    names = [f"v{index}" for index in range(XP.MOST_VALUES)]
    falses = XP.LONGEST_VALUE - 2
    item = list_item([XP.ITEM_FALSE] * falses)
    with ForgedRing("python:*:*", values=[f"{name}=x" for name in names]) as ring:
        ring.add_chunk(call_with(b"".join(bytes([index, 0]) + item for index in range(len(names)))))
        (event,) = ring.drain(Checker()).events
        assert event.attrs["values"] == {name: [False] * falses for name in names}


@pytest.mark.parametrize(
    "values",
    [
        bytes([1, 0, XP.ITEM_TRUE]),
        bytes([0, XP.WHYS, XP.ITEM_TRUE]),
        bytes([0, 0, XP.ITEM_TRUE] * 2),
        bytes([0, 0, XP.ITEM_END]),
        bytes([0, 0, XP.ITEM_SIGNED, 1]),
        bytes([0, 0, XP.ITEM_LIST]),
        bytes([0, 0, *[XP.ITEM_LIST] * 6, *[XP.ITEM_END] * 6]),
        bytes(2) + text_item(b"abc")[:-1],
        bytes(2) + text_item(b"a" * (XP.LONGEST_STRING + 1)),
        bytes(2) + list_item([XP.ITEM_NULL] * XP.LONGEST_VALUE),
    ],
    ids=len,
)
def test_values_that_make_no_sense_are_left_out_and_counted(values):
    with ForgedRing("python:*:*", values=["x=x"]) as ring:
        ring.add_chunk(call_with(values) + call_with(bytes([0, 0, XP.ITEM_TRUE])))
        found = [event.attrs for event in ring.drain(Checker()).events]
        assert [bool(attrs) for attrs in found] == [False, True]
        assert ring.stream.totals()["damaged"] == 1
