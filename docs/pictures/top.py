"""Makes top.svg from a real run of `xprobe top` on shop_server.py. Run it as root."""

import subprocess
import sys
import time
from html import escape
from itertools import groupby
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parents[1] / "tests/top"))
from watching import Terminal  # noqa: E402

COLUMNS, LINES, SECONDS = 110, 23, 25
CELL_WIDTH, LINE_HEIGHT, MARGIN = 8, 18, 10
BACKGROUND, FOREGROUND = "#14181f", "#d8dee9"
# pyte calls yellow brown.
COLOURS = {"cyan": "#56b6c2", "brown": "#e5c07b", "red": "#e06c75"}


def drawn(cells, x, y):
    """Returns the SVG of some cells in a row that look alike."""
    first, text, width = cells[0], "".join(cell.data for cell in cells), len(cells) * CELL_WIDTH
    colour, shapes = COLOURS.get(first.fg, FOREGROUND), ""
    if first.reverse:
        shapes = f'<rect x="{x}" y="{y}" width="{width}" height="{LINE_HEIGHT}" fill="{colour}"/>'
        colour = BACKGROUND
    if first.underscore:
        shapes += f'<path d="M{x} {y + LINE_HEIGHT - 1}h{width}" stroke="#4b5363"/>'
    if not text.strip():
        return shapes
    # SVG would run ordinary spaces together.
    unbroken = text.replace(" ", "\N{NO-BREAK SPACE}")
    weight = ' font-weight="bold"' if first.bold else ""
    place = f'x="{x}" y="{y + 13}" textLength="{width}" lengthAdjust="spacingAndGlyphs"'
    return f'{shapes}<text {place} fill="{colour}"{weight}>{escape(unbroken)}</text>'


def picture(screen):
    width, height = COLUMNS * CELL_WIDTH + 2 * MARGIN, LINES * LINE_HEIGHT + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-size="13.3" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace">',
        f'<rect width="{width}" height="{height}" rx="6" fill="{BACKGROUND}"/>',
    ]
    for line in range(LINES):
        x, cells = MARGIN, (screen.buffer[line][column] for column in range(COLUMNS))
        # A font may lack a sign, so each run of them gets a width of its own.
        for _, run in groupby(cells, lambda cell: (cell[1:], cell.data.isascii())):
            alike = list(run)
            parts.append(drawn(alike, x, MARGIN + line * LINE_HEIGHT))
            x += len(alike) * CELL_WIDTH
    return "\n".join([*filter(None, parts), "</svg>\n"])


def main():
    xprobe = Path(sys.executable).with_name("xprobe")
    what = "-e", "python:shop_server:handle", "--value", "path=path", "--by", "path"
    command = [sys.executable, "shop_server.py"]
    with subprocess.Popen(command, cwd=HERE, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            top = xprobe, "top", "--pid", server.pid, *what, "--slow", "50ms"
            with Terminal(*top, size=(COLUMNS, LINES)) as terminal:
                terminal.shows("/item")
                terminal.press("Tab", "i")
                until = time.monotonic() + SECONDS
                terminal.until(lambda: time.monotonic() > until)
                terminal.stops_showing("explaining|its turn")
                (HERE / "top.svg").write_text(picture(terminal.screen))
                terminal.press("q")
                terminal.wait()
        finally:
            server.terminate()


main()
