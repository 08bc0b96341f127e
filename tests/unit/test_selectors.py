"""Tests parsing, quoting and matching selectors."""

import fnmatch
import re
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from xprobe import regexes
from xprobe.errors import XprobeError
from xprobe.selectors import Pattern, Query, Selector, parse_selector, quote


def literal(text):
    return Pattern(text, literal=True)


def function(name, **parts):
    name = Pattern(name) if isinstance(name, str) else name
    return {"kind": "function", "binary": Pattern("a"), "name": name} | parts


SIGNATURE = "ns::f(int, char const*)"
GRAMMAR = {
    "uprobe:a:f": function("f"),
    "uprobe:a:f:entry": function("f", boundary="begin"),
    "uprobe:a:f:return": function("f", boundary="end"),
    "uprobe:a:f:exit": function("f", boundary="end"),
    "uprobe:a:exit": function("exit"),
    "uprobe:a:ns::entry": function("ns::entry"),
    "uprobe:a:at::_ops::mm::call:return": function("at::_ops::mm::call", boundary="end"),
    'uprobe:a:"operator*":entry': function(literal("operator*"), boundary="begin"),
    'uprobe:a:"f:entry"': function(literal("f:entry")),
    'uprobe:"/x:y/*":f': function("f", binary=literal("/x:y/*")),
    f"uprobe:a:symbol={SIGNATURE}:return": function(
        literal(SIGNATURE), signature=SIGNATURE, boundary="end"
    ),
    "uprobe:a:+0x1F:entry": function("+0x1F", offset=31, boundary="begin"),
    "usdt:a:p:n": {
        "kind": "usdt",
        "binary": Pattern("a"),
        "scope": Pattern("p"),
        "name": Pattern("n"),
    },
    "syscall:exit": {"kind": "syscall", "name": Pattern("exit")},
    "syscall:exit:entry": {"kind": "syscall", "name": Pattern("exit"), "boundary": "begin"},
    "tracepoint:sched:*": {"kind": "tracepoint", "scope": Pattern("sched")},
    "sched:off_cpu": {"kind": "sched", "name": Pattern("off_cpu")},
    "cpu:sample": {"kind": "sample", "variant": "cpu"},
    "python:sample": {"kind": "sample", "variant": "python"},
    "python:gc": {"kind": "gc"},
    "python:gc_end": {"kind": "gc", "boundary": "end"},
    "python:gil": {"kind": "gil"},
    "python:gc:collect": {"kind": "python", "scope": Pattern("gc"), "name": Pattern("collect")},
    "python:a.b:C.f:return": {
        "kind": "python",
        "scope": Pattern("a.b"),
        "name": Pattern("C.f"),
        "boundary": "end",
    },
    "nvtx:range:domain=io": {"kind": "nvtx", "variant": "range", "domain": Pattern("io")},
    'nvtx:mark:domain="a:b"': {"kind": "nvtx", "variant": "mark", "domain": literal("a:b")},
    "cuda:nvtx_range_start": {"kind": "nvtx", "variant": "range", "boundary": "begin"},
    "cuda:api:*:entry": {"kind": "gpu_api", "boundary": "begin"},
    "gpu:driver_api:cu*:exit:device=1": {
        "kind": "gpu_api",
        "variant": "driver",
        "name": Pattern("cu*"),
        "boundary": "end",
        "device": 1,
    },
    "cuda:memcpy_end:kind=HtoD:stream=7": {
        "kind": "memcpy",
        "boundary": "end",
        "direction": "HtoD",
        "stream": 7,
    },
    'cuda:kernel:device=0:name~(?:a|"):device=1': {
        "kind": "kernel",
        "device": 0,
        "name_regex": re.compile('(?:a|"):device=1'),
    },
    "cuda:page_fault_start": {"kind": "page_fault", "boundary": "begin"},
    "span:step:1:exit": {"kind": "span", "name": Pattern("step:1"), "boundary": "end"},
    "span:aten::mm": {"kind": "span", "name": Pattern("aten::mm")},
    "mark:entry": {"kind": "mark", "name": Pattern("entry")},
    "acme.db:query:entry": {"kind": "acme.db", "name": Pattern("query"), "boundary": "begin"},
}


@pytest.mark.parametrize("text", GRAMMAR)
def test_grammar(text):
    assert parse_selector(text) == Selector(text, **GRAMMAR[text])


MALFORMED = [
    "uprobe",
    "uprobe:a",
    "uprobe:a:",
    "uprobe:a:+12",
    "uprobe:a:symbol=",
    'uprobe:a:"f',
    "usdt:a:p",
    "usdt:a:p:n:entry",
    "syscall:",
    "tracepoint:sched",
    "sched:on_cpu",
    "cpu:sample:x",
    "python:app",
    "nvtx:ranges",
    "cuda:api",
    "cuda:kernel:device=x",
    "cuda:kernel:name~(",
    "cuda:kernel:name~(?a)(?u)",
    "cuda:kernel:stream=1:stream=2",
    "cuda:kernel:flash",
    "acme:x",
    ":",
]


@pytest.mark.parametrize("text", ["", *MALFORMED])
def test_malformed(text):
    with pytest.raises(XprobeError) as raised:
        parse_selector(text)
    assert (raised.value.code, raised.value.exit_status) == ("INVALID_EVENT_SELECTOR", 2)


@pytest.mark.filterwarnings("error")
def test_a_regex_brings_no_warning_from_python():
    assert parse_selector("nvtx:mark:name~[[~~]").matches_name("[")


def test_a_misspelt_kind_gets_a_suggestion():
    with pytest.raises(XprobeError) as raised:
        parse_selector("uprboe:libc:malloc")
    assert raised.value.hints[0] == "Did you mean uprobe?"


def test_from_is_a_start_and_to_is_an_end_unless_they_say():
    assert [s.boundary for s in Query.between("span:a", "span:b").pair] == ["begin", "end"]
    assert [s.boundary for s in Query.between("span:a:exit", "mark:b").pair] == ["end", None]


PIECES = st.lists(st.sampled_from([*':"\\*?+ a\n', "::", "entry", "symbol=", "name~", "device="]))


@given(st.sampled_from(["uprobe:", "cuda:kernel:", "nvtx:range:", "python:", ""]), PIECES)
def test_any_text_parses_or_is_refused_clearly(head, pieces):
    try:
        assert parse_selector(head + "".join(pieces)).kind
    except XprobeError as error:
        assert error.hints  # noqa: PT017


@given(PIECES.map("".join))
def test_a_quoted_name_means_itself(name):
    selector = parse_selector(f"uprobe:{quote(name)}:{quote(name)}")
    assert (selector.binary.text, selector.name.text) == (name, name)
    assert not selector.name.is_glob
    assert selector.boundary is selector.signature is selector.offset is None


@given(st.text("ab*?.", max_size=7), st.text("ab.\n", max_size=7))
def test_globs_agree_with_fnmatch(glob, name):
    assert Pattern(glob).matches(name) == fnmatch.fnmatchcase(name, glob)


def test_brackets_are_not_globs():
    assert Pattern("operator[]*").matches("operator[]")
    assert not Pattern("[ab]*").matches("a")


def test_a_search_that_would_take_years_is_given_up(monkeypatch):
    monkeypatch.setattr(regexes, "_MOST_CPU_S", 0.05)
    selector = parse_selector(r"cuda:kernel:name~(\w+)*!")
    with pytest.raises(XprobeError, match="given up"):
        selector.matches_name("k" * 80)
    assert selector.matches_name("k!")
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)
    assert signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL
