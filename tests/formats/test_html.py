"""The HTML report, as a reader's browser shows it."""

import json
from pathlib import Path

import pytest
from pages import (
    IN_BOTH_BROWSERS,
    MS,
    NAMES,
    calls,
    of_rank,
    samples,
    table,
    with_a_collection,
    with_a_lock,
)

from xprobe.render.exports import html
from xprobe.text import printable

from captures import HEADER, event, jsonl, mark, opened, span, whole
from support import xprobe

HOSTILE = [
    "</script><script>window.ran = 1</script>",
    "<!--<script>",
    '"><img src=x onerror="window.ran = 1">',
    "'; DROP TABLE figures; -- {slices} $data ${script}",
    "&lt;b&gt; \\u003c \u2028 \u202eright to left \x00 名前",
    "__proto__",
]


def test_the_command_writes_a_report(browser, capture, page):
    capture.write_bytes(whole(calls([7, 9])))
    result = xprobe("export", "--json", capture, "--format", "html", "-o", page).result()
    assert (result["format"], result["capture"]["events"]) == ("html", 4)
    browser.open(page)
    assert browser.each("h1") == [capture.name]
    assert browser.each("nav a", "document.querySelector(node.hash).id") == [
        *("conclusion", "quality", "latencies", "selected", "timeline", "flames", "captures")
    ]
    assert browser.each("#conclusion h3") == [
        "work has the largest total: 16 ns in 2 instances, "
        "with a median of 7 ns and a maximum of 9 ns."
    ]


def test_quality_shows_what_is_wrong(show):
    loss = {"kind": "loss", "collector": "ebpf", "count": 1237}
    browser = show(jsonl(HEADER | {"min_duration_ns": 5000}, loss, *calls([MS]), event("begin", 0)))
    assert browser.each(".fact.bad b") == ["1,237", "not complete", "5.00 µs"]
    assert browser.each(".warnings code") == [
        *("EVENTS_DROPPED", "CAPTURE_INCOMPLETE", "MIN_DURATION_FILTER", "UNMATCHED_EVENTS")
    ]
    assert browser.each("#conclusion .caveat") == [
        "1,237 events were dropped. The capture is not complete. "
        "Only instances of 5.00 µs or more were kept."
    ]


@pytest.mark.parametrize("events", [[], [mark("tick", 1)], [event("begin", 1)]], ids=str)
def test_a_capture_with_no_latency_says_so(show, events):
    browser = show(whole(events))
    assert browser.each(".fact b")[0] == str(len(events))
    assert browser.each(".plot, #flames, #ranks, #gpu") == []
    assert browser.each("#conclusion h3")[0].startswith("Nothing was timed")
    said = browser.each("main")[0]
    assert "holds no spans" in said or "there is no latency" in said


def test_the_table_sorts_by_value_and_filters(show):
    events = [*calls([900] * 1237, "many"), *calls([2 * MS], "long"), *calls([30_000] * 2, "few")]
    events += [event("begin", 0, "open"), *(e for n in range(20) for e in calls([1], f"tiny{n}"))]
    browser = show(whole(events))
    assert browser.each(NAMES)[:3] == ["long", "many", "few"]
    many = table(browser, "#latencies")[1]
    assert (many["count"], many["p99"], many["total"]) == ("1,237", "900 ns", "1.11 ms")
    browser.click("#latencies th button", "p50")
    assert browser.each(NAMES)[:3] == ["long", "few", "many"]
    browser.click("#latencies th button", "p50")
    browser.click("#latencies .more", "Show more (10 of 24 shown)")
    assert browser.each(NAMES)[-4:] == ["many", "few", "long", "open"]
    browser.enter("#latencies input", "FEW")
    assert browser.each(NAMES) == ["few"]
    browser.click(f"{NAMES} button", "few")
    assert browser.each("#selected h3") == ["few span"]
    assert browser.each("#selected .bar") == ["30.0 µs to 30.0 µs: 2"]


def test_thinning_keeps_every_spike(show):
    lengths = [1000 + at % 7 for at in range(10_000)]
    lengths[1237], lengths[8000] = 77 * MS, 5 * MS
    browser = show(whole(calls(lengths, start=2**60 + 1)))
    slices = browser.each(".slice title")
    assert len(slices) <= 240
    spikes = [each.partition(",")[0] for each in slices if " ms at" in each]
    assert spikes == ["77.0 ms at +123.700 s", "5.00 ms at +800.000 s"]
    assert "Thinned" in browser.each(".timelines")[0]
    bars = browser.each(".bar", "[node.textContent, node.getBoundingClientRect().height]")
    assert [text.rpartition(" ")[2] for text, _ in bars] == ["9,998", "1", "1"]
    assert min(height for _, height in bars) >= 3
    assert browser.each(".instance .at")[:2] == ["+123.700 s", "+800.000 s"]
    assert browser.each("#timeline .note")[0].endswith(f"start_ns {2**60 + 1 + 123_700 * MS}")


def test_zero_and_negative_latencies_are_drawn(show):
    ends = [each for at, n in enumerate([-500, 0, 900]) for each in span(1000 * at, n, span_id=at)]
    browser = show(whole(ends))
    heights = browser.each(".spike", "node.cy.baseVal.value")
    assert heights[0] > heights[1] > heights[2] > 0
    assert len(browser.each(".bar")) == 3


def test_ranks_compare_durations_and_never_timestamps(show):
    boots = [0, 10**15, -(2**62)]
    lengths = [[10 * MS] * 3, [10 * MS] * 3, [25 * MS, 25 * MS, 90 * MS]]
    browser = show(*(of_rank(at, calls(lengths[at], start=boots[at])) for at in range(3)))
    (row,) = table(browser, "#ranks")
    assert [*row.values()][2:] == ["4.67×", "30.0 ms", "30.0 ms", "140 ms"]
    assert browser.each("#ranks .high") == ["140 ms"]
    assert browser.each("#conclusion .straggler")[0].startswith(
        "Rank 2 is the straggler: the others lose 110"
    )
    browser.enter("#ranks select", "max")
    assert browser.each("#ranks .high") == ["90.0 ms"]
    assert browser.each(".timelines h5") == ["node0", "node1", "node2"]
    times = [each.partition(" at ")[2] for each in browser.each(".slice title")]
    assert times == ["+0.000 ms", "+100.000 ms", "+200.000 ms"] * 3


def test_one_host_has_one_timeline_for_each_clock(show):
    host = {"host": "node", "boot_id": "boot"}
    browser = show(
        of_rank(0, calls([MS]), **host),
        of_rank(1, [*calls([MS], start=7 * MS), *calls([MS], start=10**15, clock="gpu")], **host),
    )
    assert browser.each(".timelines h5") == ["node, clock gpu", "node"]
    assert browser.each(".slice title") == [f"1.00 ms at +{at}.000 ms" for at in (0, 0, 7)]


def test_explain_sets_the_slowest_beside_the_typical(show):
    events, header = with_a_collection("work")
    browser = show(whole(events, **header))
    assert browser.each(NAMES) == ["work"]
    assert browser.each(".instance .place")[:2] == ["typical", "#1"]
    assert browser.each(".instance > b")[:2] == ["2.00 ms", "42.0 ms"]
    share = "node.offsetWidth / node.parentNode.offsetWidth"
    assert browser.each(".instance [data-part=gc]", share) == [pytest.approx(40 / 42, abs=0.01)]
    assert browser.each(".findings li")[0].startswith("100% of the time above the median is")
    assert "(40.0 ms)" in browser.each(".findings li")[0]
    assert browser.each("#conclusion h3")[0].startswith(
        "work: 1 of 9 instances is slow, by 40.0 ms"
    )
    assert "CONTEXT_MISSING" in browser.each(".warnings code")


def test_explain_shows_no_slow_instance_of_a_steady_run(show):
    header = {"selectors": ["span:*"], "context": ["sched:off_cpu"]}
    browser = show(whole(calls([100 * MS] * 8 + [101 * MS]), **header))
    assert browser.each("#conclusion h3")[0].startswith("work: steady, working on a CPU.")
    assert all("no slower than usual" in each for each in browser.each("button.instance"))
    assert browser.each(".causes") == []


def test_explain_with_only_slow_spans_has_no_typical(show):
    events, header = with_a_collection("work")
    browser = show(whole(events, min_duration_ns=10 * MS, **header))
    assert browser.each(".instance .place") == ["#1"]
    assert "no typical one" in browser.each("#selected")[0]


def test_pytorch_steps_are_one_row_and_are_explained(show):
    steps = [span(100 * MS * at, n * MS, f"ProfilerStep#{at}") for at, n in enumerate([9, 9, 30])]
    browser = show(whole(each for step in steps for each in step))
    (row,) = table(browser, "#latencies")
    assert (row["name"], row["count"]) == ("ProfilerStep#*", "3")
    assert browser.each(".instance > b")[:2] == ["9.00 ms", "30.0 ms"]
    assert "step 2" in browser.each("button.instance")[0]


def test_the_flame_graph_zooms_and_searches(show):
    stacks = (60, ["main", "parse", "parse"]), (15, ["main", "parse"]), (25, ["main", "send"])
    browser = show(whole(samples(*stacks)))

    def widths():
        return browser.each(".frames button", "`${node.textContent} ${node.style.width}`")

    assert widths() == ["all 100%", "main 100%", "parse 75%", "send 25%", "parse 60%"]
    browser.enter("#flames input", "pars")
    assert "75.0% matches" in browser.each("#flames")[0]
    browser.click(".frames button", "parse")
    assert widths() == ["all 100%", "main 100%", "parse 100%", "parse 80%"]


@IN_BOTH_BROWSERS
def test_the_flame_graph_has_a_way_back(show):
    browser = show(whole(samples((60, ["main", "parse", "lex"]), (40, ["main", "send"]))))

    def state():
        return browser.each(".zoomed")[0], browser.each("#flames .tools button", "node.disabled")

    height = browser.each(".frames", "node.offsetHeight")
    assert state() == ("all", [True, True])
    browser.click(".frames button", "send")
    assert browser.each(".frames", "node.offsetHeight") == height
    browser.click(".reset")
    browser.click(".frames button", "parse")
    browser.click(".frames button", "lex")
    assert browser.each(".where") == ["Zoomed to 60.0% of all."]
    browser.click(".back")
    assert state() == ("parse", [False, False])
    escape = "new KeyboardEvent('keydown', {key: 'Escape', bubbles: true})"
    browser.evaluate(f"document.activeElement.dispatchEvent({escape})")
    assert state() == ("all", [False, True])
    browser.click(".back")
    assert state()[0] == "send"


def test_samples_recorded_to_explain_bring_their_warnings(show):
    stack, *taken = samples((3, ["leaf"]))
    events = [*calls([MS]), stack | {"cut_off": True}, *taken]
    browser = show(whole(events, selectors=["span:work"], context=["cpu:sample"]))
    assert browser.each(".frames button") == ["all", "[cut off]", "leaf"]
    assert "STACKS_INCOMPLETE" in browser.each(".warnings code")


def test_waits_have_a_flame_graph_of_their_own_in_time(show):
    stack = {"kind": "stack", "id": 0, "frames": ["read"]}
    wait = event("instant", 5, "wait", kind="sample", attrs={"stack": 0, "weight_ns": 3 * MS})
    browser = show(whole([stack, wait], selectors=["wait:sample"]))
    assert browser.each("#flames h3") == ["Time off the CPU: wait:sample"]
    assert browser.each("#flames .status") == ["3.00 ms (100.0%), self 0 ns: all"]


def test_gpu_work_shows_how_busy_the_device_was(show):
    kernel = {"kind": "kernel", "tid": 0, "device": 0, "stream": 7}
    browser = show(whole([*span(0, MS, **kernel), *span(3 * MS, MS, **kernel)]))
    (row,) = table(browser, ".devices")
    assert (row["device"], row["idle"], row["busy share"]) == ("0", "2.00 ms", "50.0%")


@IN_BOTH_BROWSERS
def test_names_stay_text(show):
    files = []
    for rank, name in enumerate(HOSTILE):
        events, header = with_a_collection(name)
        events += [mark(name, 0), *samples((1, [name]))]
        events[0] |= {"attrs": {"values": {name: name}}}
        notices = [{"code": name, "message": name}]
        files.append(of_rank(rank, events, host=name, command=name, warnings=notices, **header))
    browser = show(*files)
    expected = set(map(printable, HOSTILE))
    for place in (NAMES, "#ranks td.name", "#instants td.name", ".navigation option"):
        assert set(browser.each(place)) == expected
    for place in (".frames button", ".warnings code", "#captures td"):
        assert set(browser.each(place)) >= expected
    for name in expected:
        browser.click(f"{NAMES} button", name)
        assert browser.each("#values h4") == [name]
        assert name in browser.each("#timeline .strip i")
    assert browser.evaluate("[window.ran, document.scripts.length, document.images.length]") == [
        *(None, 2, 0)
    ]


def test_a_threads_name_stays_text(show):
    browser = show(with_a_lock(holder=HOSTILE[2]))
    assert browser.each(".who b") == ["main", f"{HOSTILE[2]}3"]
    assert browser.evaluate("[window.ran, document.images.length]") == [None, 0]


@IN_BOTH_BROWSERS
def test_the_policy_refuses_any_fetch(browser, page):
    with opened(whole([])) as capture:
        page.write_bytes(b"".join(html.chunks(capture)))
    browser.open(page)
    assert browser.evaluate("fetch('data:,x').then(() => 'fetched', () => 'refused')") == "refused"


def test_a_large_capture_stays_small_and_says_what_was_cut(show, page):
    # Each `<` takes six bytes in the page.
    names = [f"{at} {'<' * 700}" for at in range(1500)]
    events = [e for at, name in enumerate(names) for e in span(at * MS, 1 + at, name)]
    events += [mark(name, 0) for name in names] + samples(*((1, [name]) for name in names))
    events += [e for at in range(200) for e in calls([MS + at] * 100, f"busy {at}", tid=2 + at)]
    notices = [{"code": "NOTICE", "message": name} for name in names]
    browser = show(of_rank(0, events, warnings=notices), of_rank(1, events))
    assert page.stat().st_size < 5_000_000
    cuts = " ".join(browser.each(".cut"))
    for what in ("1,700 rows.", "1,500 rows.", "1,501 frames", "1,500 warnings", "1,700 rows by"):
        assert f" of {what}" in cuts
    assert browser.each(NAMES)[0] == "busy 199"
    assert browser.each(".frames i", "node.title") == ["Callees too small to show"]
    data = json.loads(browser.each("#data")[0])
    assert data["rows"]["shown"][-1]["name"].endswith("<…")


def test_the_shares_leave_room_for_the_page():
    assets = Path(html.__file__).with_name("assets").iterdir()
    assert sum(html.data.SHARES.values()) + sum(each.stat().st_size for each in assets) < 4_900_000


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_a_narrow_window_does_not_scroll_sideways(show, scheme, is_dark):
    events, header = with_a_collection("long_name_" * 40)
    browser = show(
        *(of_rank(at, events, **header) for at in range(4)), with_a_lock(), width=360, scheme=scheme
    )
    root = "document.documentElement"
    assert browser.evaluate(f"{root}.scrollWidth - {root}.clientWidth") == 0
    red = r"getComputedStyle(node).backgroundColor.match(/\d+/)[0] < 128"
    assert browser.each("body", red) == [is_dark]
