"""The HTML report's conclusion, and all that its one selection drives."""

import shlex

import pytest
from pages import (
    CONTEXT,
    IN_BOTH_BROWSERS,
    MS,
    NAMES,
    asleep,
    calls,
    lanes,
    of_rank,
    table,
    with_a_lock,
)

from captures import HEADER, event, jsonl, span, whole
from support import xprobe

KERNEL = {"kind": "kernel", "tid": 0, "device": 0}
TEMPLATE = "void at::native::vectorized_elementwise_kernel<4, {}at::native::{}<float>>(int)"


def near(*numbers):
    return [pytest.approx(number, abs=0.1) for number in numbers]


def top_of(browser, selector):
    return browser.each(selector, "node.getBoundingClientRect().top")[0]


@IN_BOTH_BROWSERS
def test_the_page_opens_with_what_explain_prints(show, capture):
    capture.write_bytes(with_a_lock())
    browser = show(capture)
    assert browser.each("section", "node.id")[:2] == ["conclusion", "quality"]
    (verdict,) = browser.each("#conclusion h3")
    assert verdict.startswith("handle: 7 of 40 instances are slow")
    lost, causes = browser.each("#conclusion .lost"), browser.each("#conclusion .cause")
    assert lost == ["6 slow, 315 ms lost", "1 slow, 20.0 ms lost"]
    printed = " ".join(xprobe("explain", capture).stdout.split())
    assert verdict.replace("handle:", "Verdict:") in printed
    for line in zip(lost, causes, strict=True):
        assert ": ".join(line) in printed


@IN_BOTH_BROWSERS
def test_the_timeline_has_a_lane_for_each_thread_on_the_chain(show):
    browser = show(with_a_lock())
    share = 100 / 56
    assert lanes(browser) == {
        "main": [
            ["on_cpu", *near(0, share / 2)],
            ["lock", *near(share / 2, 55 * share)],
            ["on_cpu", *near(55.5 * share, share / 2)],
            ["span", 0, 100],
        ],
        "flusher3": [["sleep", *near(0, 55 * share)], ["on_cpu", *near(55 * share, share)]],
    }
    assert browser.each(".wake", "node.title") == ["flusher3 wakes main at 55.5 ms"]
    assert browser.each(".chain li > b") == ["main", "flusher3"]
    # Each instance names its own holder, whichever one its group names.
    browser.click(".choices button", "#2 · 55.0 ms")
    assert list(lanes(browser)) == ["main", "flusher2"]
    assert "flusher2" in browser.each("#timeline h3")[0]


@IN_BOTH_BROWSERS
def test_each_cause_leads_to_the_timeline_of_its_slowest(show, page):
    browser = show(with_a_lock())
    browser.click("#conclusion .link", "Timeline of the slowest: 21.0 ms at +2.900 s")
    assert 0 <= top_of(browser, "#timeline") < 60
    assert browser.each("#timeline h3")[0].startswith("#7 of handle: 21.0 ms, asleep")
    assert [part for part, *_ in lanes(browser)["main"]] == ["on_cpu", "sleep", "on_cpu", "span"]
    # The plot, the list and the timeline give it one number and one time.
    assert browser.each(".listed[aria-pressed=true] title") == ["#7: 21.0 ms at +2.900 s"]
    assert browser.each(".instance[aria-pressed=true] :is(.place, .at)") == ["#7", "+2.900 s"]
    assert "21.0 ms at +2.900 s" in browser.each(".slice title")
    fragment = browser.evaluate("location.hash")
    browser.evaluate("new Promise(done => { onpopstate = () => done(); history.back(); })")
    browser.settle()
    assert browser.evaluate("scrollY") == 0
    browser.open(page, fragment=fragment)
    assert browser.each("#timeline h3")[0].startswith("#7 of handle")
    browser.open(page, fragment="#row=9&instance=9")
    assert browser.each("#timeline h3")[0].startswith("#1 of handle")


def test_a_task_has_a_lane_beside_the_one_that_blocks_its_loop(show):
    def run(task, start, length, **attrs):
        attrs |= {"task": task, "label": f"job{task}"}
        return span(start, length, "python", kind="task", span_id=start, attrs=attrs)

    events = [*asleep(0, MS, "nanosleep"), *asleep(2000 * MS, MS, "nanosleep")]
    for number in range(1, 10):
        start, blocked = number * 100 * MS, 30 * MS if number == 9 else 0
        events += run(number, start - MS, 2 * MS) + asleep(start + MS, 8 * MS, "epoll_wait")
        events += run(77, start + 9 * MS, blocked) if blocked else []
        events += run(number, start + 9 * MS + blocked, 2 * MS, ready_ns=start + 9 * MS)
        events += span(start, 10 * MS + blocked, "handle", attrs={"async": True})
    browser = show(whole(events, selectors=["span:handle"], context=[*CONTEXT, "python:task"]))
    found = lanes(browser)
    assert list(found) == ["task 9", "task 77", "thread 1"]
    assert ["loop_blocked", *near(22.5, 75)] in found["task 9"]
    assert ["on_cpu", *near(22.5, 75)] in found["task 77"]


def test_time_without_context_is_never_drawn_as_work(show):
    events = [*calls([MS] * 8 + [30 * MS], start=100 * MS), *asleep(0, MS, "nanosleep")]
    events += asleep(905 * MS, 10 * MS, "nanosleep")
    loss = {"kind": "loss", "collector": "ebpf", "count": 3}
    browser = show(whole([*events, loss], selectors=["span:work"], context=CONTEXT))
    assert [part for part, *_ in lanes(browser)["thread 1"]] == [
        "unknown",
        "sleep",
        "unknown",
        "span",
    ]


def test_deep_spans_lose_their_wrappers_first(show):
    events = [
        e
        for depth in range(12)
        for e in span(depth, 10_000 - 2 * depth, f"wrap{depth}", span_id=depth)
    ]
    events += span(100, 3000, "inner", span_id=99)
    browser = show(whole(events))
    assert browser.each("#timeline .strip i") == ["wrap0", "wrap11", "inner"]


def gpu_steps():
    """Returns three steps, of 20, 20 and 50 ms. Each has long kernels, and 1,000 brief ones."""
    events = []
    for number, length in enumerate([20 * MS, 20 * MS, 50 * MS]):
        start = number * 100 * MS
        events += span(start, length, f"ProfilerStep#{number}")
        events += span(start, 10 * MS, TEMPLATE.format("", "MulFunctor"), stream=7, **KERNEL)
        events += span(start + 10 * MS, 5 * MS, "ncclDevKernel_AllReduce", stream=9, **KERNEL)
        brief = TEMPLATE.format("", "AddFunctor")
        events += calls([1000] * 1000, brief, start + 15 * MS, every=2000, stream=7, **KERNEL)
    return whole(events)


def test_steps_have_their_streams_and_top_kernels(show):
    browser = show(gpu_steps())
    assert browser.each("#conclusion h3")[0].startswith("ProfilerStep#*: bound by")
    found = lanes(browser)
    assert found["GPU 0 stream 9"] == [["communication", *near(20, 10)]]
    long, *brief = found["GPU 0 stream 7"]
    assert (long, len(brief)) == (["compute", *near(0, 20)], 20)
    assert browser.each(".who small")[1:] == ["pid 1, busy 22.0%", "pid 1, busy 10.0%"]
    assert [
        (row["name"], row["count"], row["share of all kernels"])
        for row in table(browser, ".kernels")
    ] == [
        ("vectorized_elementwise<MulFunctor>", "3", "62.5%"),
        ("ncclDevKernel_AllReduce", "3", "31.3%"),
        ("vectorized_elementwise<AddFunctor>", "3,000", "6.3%"),
    ]
    slowest = table(browser, "#steps .each")[0]
    assert (slowest["step"], slowest["at"]) == ("2", "+200.000 ms")
    assert slowest["on the GPU"] == "idle 34.0 ms, compute 11.0 ms, communication 5.00 ms"
    browser.click("#steps td button", "1")
    assert "step 1" in browser.each("#timeline .note")[0]


@IN_BOTH_BROWSERS
def test_one_selection_drives_the_page_and_keeps_the_readers_place(show):
    browser = show(gpu_steps())
    browser.click("#latencies th button", "count")
    order = browser.each(NAMES)
    kernel = ".kernels tbody tr:last-child button"
    browser.each(kernel, "node.scrollIntoView({block: 'center'})")
    before, page_top = top_of(browser, kernel), browser.evaluate("scrollY")
    browser.press_at(browser.each(kernel, "node.getBoundingClientRect().left")[0] + 5, before + 5)
    assert browser.evaluate("scrollY") != page_top
    assert top_of(browser, kernel) == pytest.approx(before, abs=2)
    name = "vectorized_elementwise<AddFunctor>"
    assert browser.each("td [aria-pressed=true]") == [name, name]
    assert browser.each("#selected h3") == [f"{name} kernel"]
    assert browser.each("#timeline h3")[0].startswith(f"#1 of {name}")
    assert browser.each(".navigation option:checked") == browser.each(".frames .selected") == [name]
    assert browser.each(NAMES) == order
    # The list at the top leaves the section in view where it is.
    browser.each("#steps", "node.scrollIntoView()")
    before = top_of(browser, "#steps")
    browser.enter(".navigation select", "0")
    assert browser.each("#selected h3") == ["ProfilerStep#* span"]
    assert top_of(browser, "#steps") == pytest.approx(before, abs=2)


def test_the_filter_takes_several_words(show):
    names = [
        f"{verb} {noun}"
        for verb in ("read", "write", "drop")
        for noun in ("User", "order", "item", "cart")
    ]
    browser = show(whole(e for at, name in enumerate(names) for e in span(at * MS, 100 - at, name)))
    for words, expected in {
        "user  READ": ["read User"],
        "span cart -drop": ["read cart", "write cart"],
        "read nothing": [],
        " ": names[:10],
    }.items():
        browser.enter("#latencies input", words)
        assert browser.each(NAMES) == expected


def test_long_names_differ_and_their_flags_give_their_rows(show, capture):
    kernels = [
        TEMPLATE.format("Padding, " * 90, functor) for functor in ("AddFunctor", "MulFunctor")
    ]
    spans = [f'{"x" * 700} it\'s "{word}" * {"y" * 700}' for word in ("left", "right")]
    events = [
        e
        for at, name in enumerate(kernels)
        for e in calls([MS] * (at + 1), name, stream=at, **KERNEL)
    ]
    events += [e for at, name in enumerate(spans) for e in calls([MS] * (at + 3), name, tid=at + 1)]
    capture.write_bytes(whole([*events, *calls([5], "bell\a", tid=9)]))
    browser = show(capture, width=400)
    *shown, unprintable = browser.each(NAMES)
    assert len(set(shown)) == 4
    assert not any(browser.each(f"{NAMES} button", "node.scrollWidth > node.clientWidth"))
    for short, name in zip(shown, [*kernels, *spans][::-1], strict=True):
        browser.click(f"{NAMES} button", short)
        flags = shlex.split(browser.each(".flags")[0])
        (row,) = xprobe("measure", "--json", capture, *flags).result()["measurements"]
        assert row["name"] == name
    browser.click(f"{NAMES} button", unprintable)
    assert browser.each(".flags") == []


@pytest.mark.parametrize(
    "flags",
    [
        ["-e", "span:put", "--value", "n=attrs.n", "--where", "n < 2", "--by", "n"],
        ["--from", "span:put", "--to", "span:run", "--key", "attrs.n"],
    ],
    ids=["values", "key"],
)
def test_a_rows_flags_repeat_the_question(browser, capture, page, flags):
    events = [e for n in range(3) for e in span(10 * n, 5, "put", attrs={"n": n})]
    events += [e for n in range(3) for e in span(900 - 100 * n, 5, "run", attrs={"n": n})]
    capture.write_bytes(whole(events))
    xprobe("export", "--json", capture, *flags, "--format", "html", "-o", page).result()
    browser.open(page)
    assert shlex.split(browser.each(".flags")[0]) == flags


def test_a_masked_name_has_no_selector(browser, capture, page):
    capture.write_bytes(whole(calls([MS], "GET https://me:swordfish@example.com/")))
    xprobe("export", "--json", capture, "--format", "html", "-o", page).result()
    browser.open(page)
    assert (browser.each(NAMES), browser.each(".flags")) == (
        ["GET https://me:***@example.com/"],
        [],
    )


def test_values_come_from_the_events_of_any_kind(show):
    events = []
    for number in range(100):
        path, length = ("/search", 40 * MS) if number % 25 == 7 else ("/item", MS)
        fields = {"kind": "vendor.request", "span_id": number}
        at_begin, at_end = {"path": path, "id": number}, {"status": 200}
        events += [
            event("begin", number * 100 * MS, **fields, attrs={"values": at_begin}),
            event("end", number * 100 * MS + length, **fields, attrs={"values": at_end}),
        ]
    browser = show(whole(events, selectors=["vendor.request:*"]))
    assert browser.each("#values h4") == ["path", "id", "status"]
    assert [[*row.values()] for row in table(browser, ".value:first-of-type")] == [
        ["/search", "4", "40.0 ms", "40.0 ms", "40.0 ms", "160 ms", "62.5%"],
        ["/item", "96", "1.00 ms", "1.00 ms", "1.00 ms", "96.0 ms", "37.5%"],
    ]
    assert "12 of 100 values" in browser.each(".value .note")[0]
    assert "path=/search" in browser.each("#timeline .values")[0]


def test_a_rare_stall_is_explained_beside_many_busier_rows(show, capture):
    events = [e for at in range(30) for e in calls([20 * MS + at] * 5, f"busy {at}", tid=at + 2)]
    events += calls([1000] * 50 + [9 * MS], "quick")
    capture.write_bytes(whole(events, selectors=["span:*"]))
    rows = xprobe("explain", "--json", capture).result()["measurements"]
    explained = {row["name"] for row in rows if "verdict" in row}
    assert explained == {"quick", *(f"busy {at}" for at in range(11, 30))}
    browser = show(capture)
    assert browser.each("#conclusion h3 button") == ["busy 29", "quick", "busy 28"]
    assert browser.each("#selected h3") == ["quick span"]


@pytest.mark.parametrize("is_one_host", [True, False])
def test_a_late_rank_is_drawn_only_if_it_shares_the_clock(show, is_one_host):
    files = []
    for rank in (0, 1):
        events = []
        for number in range(20):
            start, late = number * 100 * MS, 50 * MS if number % 4 == 3 else 0
            loading = MS + late * rank
            events += span(start, 3 * MS + late - rank, f"ProfilerStep#{number}", tid=rank + 1)
            events += span(start + 10, loading - 10, "load_batch", tid=rank + 1)
            events += span(
                start + loading, 2 * MS + late - loading, "gloo:all_reduce", tid=rank + 1
            )
        files.append(
            of_rank(rank, events, **({"host": "one", "boot_id": "one"} if is_one_host else {}))
        )
    browser = show(*files)
    assert browser.each("#conclusion .straggler")[0].startswith("Rank 1 is the straggler")
    assert table(browser, ".collectives")[0]["cost"] == "250 ms"
    assert "for rank 1" in browser.each("#timeline h3")[0]
    remark = "rank 1, pid 1" + ("" if is_one_host else "; on another clock, so not drawn")
    assert browser.each(".who small") == ["rank 0, pid 1", remark]
    assert bool(lanes(browser)["thread 2"]) == is_one_host


CANDIDATES = {
    "selectors": ["torch:step", "http:request", "net:request"],
    "context": CONTEXT,
    "finds_unit": True,
    "start_ns": 1,
}


def test_a_request_has_a_lane_for_its_time_in_the_queue(show, capture):
    events = [*asleep(MS, MS, "nanosleep"), *asleep(3000 * MS, MS, "nanosleep")]
    for number in range(1, 21):
        start, waited = number * 100 * MS, 30 * MS if number == 9 else 0
        fields = {"kind": "http", "span_id": number}
        attrs = {"waited_ns": waited, "async": True, "values": {"path": "/item"}}
        events += span(start, waited + 10 * MS, "request", **fields, attrs=attrs)
        events += asleep(start, waited, "nanosleep") if waited else []
    never = {"code": "PROBE_NEVER_FIRED", "message": "It never fired.", "selector": "net:request"}
    capture.write_bytes(whole(events, warnings=[never], **CANDIDATES))
    browser = show(capture)
    explained = xprobe("explain", "--json", capture).result()
    assert browser.each(".unit") == [explained["unit"]["text"]]
    assert browser.each(".warnings code") == [one["code"] for one in explained["warnings"]]
    assert browser.each("#conclusion small")[0].endswith("with path=/item")
    assert lanes(browser) == {
        "queue": [["queued", *near(0, 75)]],
        "thread 1": [["sleep", *near(0, 75)], ["on_cpu", *near(75, 25)]],
    }


def test_with_no_unit_of_work_the_conclusion_has_the_threads(show, capture):
    events = [e for at in range(10) for e in asleep((1 + 100 * at) * MS, 90 * MS, "nanosleep")]
    footer = {"kind": "footer", "end_ns": 1000 * MS}
    capture.write_bytes(jsonl(HEADER | CANDIDATES, *events, footer))
    browser = show(capture)
    (thread,) = xprobe("explain", "--json", capture).result()["thread_times"]
    assert browser.each("#conclusion h3") == ["thread 1 pid 1, tid 1"]
    assert browser.each("#conclusion .cause") == [part["text"] for part in thread["parts"]]
    assert browser.each("#conclusion .lost")[0] == "90.0%, 900 ms"
