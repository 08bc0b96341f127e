"""The sentence that names the straggler."""

from rich.console import Console

from xprobe.analysis.results import Straggler
from xprobe.render.terminal import plain, print_line
from xprobe.text import shorten
from xprobe.units import format_duration


def print_straggler(console: Console, straggler: Straggler) -> None:
    own, others = format_duration(straggler.p50_ns), format_duration(straggler.others_p50_ns)
    name = shorten(straggler.name, 100)
    why = f"its median in {name} is {own}, and the others' {others}"
    if straggler.evidence == "waits_least":
        why = f"it is the last to reach {name}, where its median is {own} and the others' {others}"
    console.print()
    print_line(console, plain(f"Rank {straggler.rank} is the straggler: ", "bold"), f"{why}.")
