"""`top` shows a real program's figures and causes on a real terminal, and obeys each key."""

import re

import pytest
from watching import CURSOR, Terminal

from support import XPROBE, Target, is_patched, records, xprobe

pytestmark = pytest.mark.privileged

HOSTILE = "\x1b]0;x\x07[red]y"
SHOWN = r"\\x1b\]0;x\\x07\[red\]y"
CAUSE = "asleep in reload_config"


@pytest.fixture(scope="module")
def world(build, tmp_path_factory):
    """Yields a terminal in which `top` watches a paced server, that server, and top's folder."""
    folder, program = tmp_path_factory.mktemp("top"), build("paced.c")
    target = Target(program, 900, HOSTILE)
    assert target.read() == "ready"
    what = "-e", "uprobe:paced:handle", "--value", "kind=arg0", "--by", "kind", "--slow", "50ms"
    command = XPROBE, "top", "--pid", target.pid, *what
    with target.process, Terminal(*command, size=(130, 40), cwd=folder) as terminal:
        terminal.shows(r"handle 0 +\d")
        yield terminal, target, folder
        terminal.press("q")
        assert terminal.wait() == 0
        assert terminal.is_restored()
        assert not is_patched(target, program)
        assert target.finish() > 0


@pytest.fixture
def terminal(world):
    return world[0]


def choose(terminal, table):
    """Goes to a table, which is known by the first of the keys that the last line lists."""
    first_keys = {"spans": "Tab", "slow": "Enter", "hot": "t", "workers": "g"}
    while (key := terminal.shows(r"^ (\w+) .* q quit$")[1]) != first_keys[table]:
        terminal.press("Tab")
        terminal.stops_showing(rf"^ {key} .* q quit$")


def spans(terminal):
    return re.findall(r"^.handle (\d) +[\d,.]+ +[\d,]+ +[~-]", terminal.text, re.MULTILINE)


def test_each_value_has_its_rate_percentiles_and_trend(terminal):
    for kind in "012":
        terminal.shows(rf"handle {kind} +[\d,.]+ +[\d,]+ +~\S+ .s +~\S+ .s .*[▁-█]$")
    terminal.shows(r"^.tidy_up +\d")


def test_a_hostile_name_stays_text(terminal):
    terminal.shows(rf"^.{SHOWN} +\d+")
    assert b"\x1b]0;x" not in terminal.output
    assert terminal.screen.title != "x"


def test_sorting_and_moving(terminal):
    choose(terminal, "spans")
    for title in ("probe↓", "Spans↑"):
        terminal.press("s")
        terminal.shows(title)
    assert spans(terminal) == ["0", "1", "2"]
    terminal.press("r")
    terminal.shows("Spans↓")
    assert spans(terminal) == ["2", "1", "0"]
    moves = {"Down": 1, "j": 0, "Up": 1, "k": 2, "End": 0, "PgUp": 2, "PgDn": 0, "Home": 2}
    for key, kind in moves.items():
        terminal.press(key)
        terminal.shows(f"^{CURSOR}handle {kind}")
    terminal.press("s")
    terminal.shows("rate/s↓.* rate trend")
    terminal.press("Shift-Tab")
    terminal.shows(f"^{CURSOR}paced")


def test_a_filter_takes_every_letter_however_fast_it_is_typed(terminal):
    choose(terminal, "spans")
    terminal.press("/", "HANDLE 1q", "Backspace", "Enter")
    terminal.shows("filter: HANDLE 1 ")
    assert spans(terminal) == ["1"]
    terminal.press("/", "[/red]", "Enter")
    terminal.shows(r"(?s)None passes the filter.*1\[/red\]")
    terminal.press("Esc")
    terminal.until(lambda: len(spans(terminal)) == 3)


def test_a_slow_instance_has_the_cause_that_explain_gives_for_its_saved_capture(world):
    terminal, target, folder = world
    (folder / "capture.jsonl").write_text("precious")
    assert target.step() == "reloaded"
    choose(terminal, "slow")
    terminal.press("/", "reload_config", "Enter")
    terminal.shows(rf"^{CURSOR}handle \d .* ms .*{CAUSE}")
    terminal.press("Enter")
    cause = " ".join(terminal.shows(r"(?s)Cause: (.*?)\n\n")[1].split())
    terminal.shows(rf'2\. thread \d+ "{SHOWN}": \S+ ms of sleep')
    terminal.press("w")
    terminal.shows("Saved its .* xprobe explain capture-2.jsonl")
    terminal.press("Esc")
    terminal.shows("filter: reload_config")
    terminal.press("Esc")
    terminal.stops_showing("filter:")
    assert (folder / "capture.jsonl").read_text() == "precious"
    assert xprobe("check", folder / "capture-2.jsonl").status == 0
    explained = xprobe("explain", folder / "capture-2.jsonl", "--by", "kind").stdout
    assert f"lost: {cause}" in explained
    assert re.match(rf'waiting in handle.* for thread "{SHOWN}", {CAUSE}', cause)


def test_the_last_minute_is_saved_as_a_valid_capture(world):
    terminal, _, folder = world
    terminal.press("w")
    path = folder / terminal.shows(r"Saved the last .* xprobe explain (\S+)")[1]
    assert xprobe("check", "--json", path).result()["capture"]["complete"]
    (row,) = xprobe("explain", "--json", path).result()["measurements"]
    assert row["verdict"]
    # The target numbers its requests 0, 1, 2, 0, and so on. None may be missing.
    begins = (
        one for one in records(path) if (one.get("name"), one.get("phase")) == ("handle", "begin")
    )
    kinds = [one["attrs"]["values"]["kind"] for one in begins]
    assert len(kinds) > 100
    assert kinds == [(kinds[0] + place) % 3 for place in range(len(kinds))]


def test_pausing_keeps_the_figures_while_the_recording_goes_on(world):
    terminal, target, _ = world
    choose(terminal, "spans")
    terminal.press("p")
    terminal.shows("PAUSED")
    before = re.findall(r"^.handle \d +[\d,.]+ +[\d,]+ .*", terminal.text, re.M)
    newest = re.findall(r"\d\d:\d\d:\d\d", terminal.text)[:1]
    for _ in range(25):
        assert target.step() == "reloaded"
    terminal.read()
    assert before == re.findall(r"^.handle \d +[\d,.]+ +[\d,]+ .*", terminal.text, re.M)
    terminal.press(" ")
    terminal.stops_showing("PAUSED")
    terminal.until(lambda: re.findall(r"\d\d:\d\d:\d\d", terminal.text)[:1] != newest)


def test_the_other_keys(terminal):
    choose(terminal, "spans")
    for key, shown in [
        ("g", r"Processes, for handle \d"),
        ("g", "Threads"),
        ("i", "of the last 60 s"),
        ("i", r"last 1 s$"),
        ("i", "of the last 10 s"),
        ("t", "Choose a hot function first"),
        ("Enter", "Choose a slow instance first"),
        ("?", "Time the chosen hot function"),
        ("!", "^ Warnings"),
        ("Enter", "Hot functions"),
    ]:
        terminal.press(key)
        terminal.shows(shown)


def test_it_fits_each_size(terminal):
    for size in [(80, 24), (200, 50), (20, 5), (80, 24)]:
        terminal.resize(*size)
        terminal.until(lambda size=size: "help" in terminal.screen.display[size[1] - 1])
    terminal.shows(r"(?s)Spans.*p50 +p99.*trend.*Slow instances.*cause.*Hot functions.*Threads")
    terminal.shows(r"handle 0 +[\d,.]+ +~\S+ .s +~\S+ .s .*[▁-█]$")
    terminal.resize(200, 50)
    terminal.shows("Hot functions.*Threads")
    terminal.resize(130, 40)
    terminal.stops_showing("Hot functions.*Threads")


def test_a_hot_function_is_timed(terminal):
    choose(terminal, "hot")
    terminal.press("/", "tidy_up", "Enter", "t")
    terminal.shows(r"tidy_up \(timed\)")
    terminal.shows(r"^.tidy_up null +[\d.]+ +[\d,]+ +~\S+ .s")
    terminal.shows(r"handle 0 +\d")


def test_with_only_a_pid_it_shows_a_servers_requests(redis):
    with Terminal(XPROBE, "top", "--pid", redis.pid, size=(130, 40)) as terminal:
        terminal.shows("Spans")
        with redis.connect() as client:

            def has_named_the_cause():
                for request in (*[b"PING\r\n"] * 30, b"DEBUG SLEEP 0.2\r\n"):
                    client.sendall(request)
                    assert client.recv(100).startswith(b"+")
                return "asleep in debugCommand" in terminal.text

            terminal.until(has_named_the_cause)
        terminal.shows(r"request +\d")
        terminal.press("q")
        assert terminal.wait() == 0
