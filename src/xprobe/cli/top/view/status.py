"""Words the lines above and below the tables."""

from rich.cells import cell_len
from rich.text import Text

from xprobe.cli.top.view.layout import without_middle
from xprobe.cli.top.view.session import Session
from xprobe.cli.top.view.state import State
from xprobe.cli.top.view.stretch import Stretch
from xprobe.cli.top.view.tables import format_seconds
from xprobe.errors import Code
from xprobe.notices import NoticeCode
from xprobe.render.terminal import plain
from xprobe.text import counted, listing, printable

# The figures mislead without these warnings, so the first that applies is always on the screen.
_ALERTS = (
    Code.AMBIGUOUS_PAIRING,
    NoticeCode.AGGREGATE_SATURATED,
    NoticeCode.REQUESTS_OVERLAP,
    NoticeCode.PROBE_COST,
    NoticeCode.INDIRECT_TAIL_CALL,
    NoticeCode.CHILDREN_NOT_FOLLOWED,
)
_STALE_S = 3
_ENDINGS = {"target_exit": "The process has exited.", "signal": "A signal has ended the recording."}
# A narrow terminal leaves out the last of these first.
_KEYS = {
    "spans": [("Tab", "table"), ("s", "sort"), ("/", "filter"), ("p", "pause"), ("w", "save")],
    "slow": [("Enter", "open"), ("Tab", "table"), ("s", "sort"), ("/", "filter"), ("p", "pause")],
    "hot": [("t", "time it"), ("Tab", "table"), ("s", "sort"), ("/", "filter"), ("p", "pause")],
    "workers": [("g", "group"), ("Tab", "table"), ("s", "sort"), ("/", "filter"), ("p", "pause")],
    "instance": [("Esc", "back"), ("↑↓", "scroll"), ("w", "save its capture")],
    "page": [("Esc", "back"), ("↑↓", "scroll")],
}
_MORE_KEYS = [("w", "save"), ("i", "interval"), ("g", "group"), ("!", "warnings")]


def title_line(session: Session, stretch: Stretch, is_paused: bool, width: int) -> Text:
    right = Text()
    if is_paused:
        right.append(" PAUSED ", "bold reverse yellow").append("  ")
    if session.ended:
        right.append(" ENDED ", "bold reverse red").append("  ")
    if stretch.may_lack_events:
        right.append(" DROPS ", "bold reverse red").append("  ")
    if warnings := session.warnings():
        right.append(f"{counted(len(warnings), 'warning')} (!)", "yellow").append("  ")
    if stretch.ticks:
        right.append(f"last {format_seconds(stretch.length_ns)}")
    pids = listing([str(process.pid) for process in session.job.processes], most=2)
    left = Text.assemble(plain(" xprobe top", "bold"), f"  pid {pids}  ")
    room = width - left.cell_len - right.cell_len - 3
    program = without_middle(printable(session.program[:1000]), room) if room > 3 else ""
    gap = " " * max(room - cell_len(program) + 2, 1)
    return Text.assemble(left, plain(program, "dim"), gap, right, no_wrap=True)


def alert_line(session: Session, stretch: Stretch) -> Text:
    """Returns what a reader of the figures must know, if there is anything."""
    if ended := session.ended:
        what = ended.failure.message if ended.failure else _ENDINGS.get(ended.reason, "")
        return plain(f"{what} These are the last figures. w saves a capture; q quits.", "bold")
    if changed := [*dict.fromkeys({*session.timed} ^ {*session.wanted})]:
        return plain(f"Changing the probes, for {listing(changed)}…", "bold")
    if (quiet_s := session.quiet_s()) > _STALE_S:
        return plain(f"These figures are {quiet_s:.0f} s old: the recorder is behind.", "bold red")
    if stretch.may_lack_events:
        text = "Events were dropped: rates are too low, and percentiles may be off. ! says more."
        return plain(text, "bold red")
    flaws = [flaw for tick in stretch.ticks[-1:] for flaw in tick.flaws]
    alerts = (flaw.message for code in _ALERTS for flaw in flaws if flaw.code == code)
    return plain(next(alerts, ""), "yellow")


def keys_line(state: State, width: int) -> Text:
    """Returns the keys that matter in the chosen table or the open page, and any filter."""
    place = "instance" if state.opened else "page" if state.page else state.chosen
    words = "" if state.page else state.cursor.filter
    if state.is_typing:
        typed = printable(words)[-max(width - 40, 10) :]
        hint = "  Enter keeps it, Esc clears it", "dim"
        return Text.assemble((" Filter: ", "bold"), typed, (" ", "reverse"), hint, no_wrap=True)
    line = Text(" ", no_wrap=True)
    if words:
        line.append(plain(f" filter: {without_middle(printable(words), 20)} ", "reverse yellow"))
        line.append("  ")
    keys = dict(_KEYS[place])
    if place not in ("instance", "page"):
        keys = {**({"Esc": "clear"} if words else {}), **keys, **dict(_MORE_KEYS)}
    last = Text.assemble(("?", "bold cyan"), " help  ", ("q", "bold cyan"), " quit")
    for key, job in keys.items():
        if line.cell_len + len(key) + len(job) + 3 + last.cell_len <= width:
            line.append(key, "bold cyan").append(f" {job}  ")
    return line + last
