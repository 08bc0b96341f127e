"""Makes report.png: the conclusion and the timeline of a report on docs/portal.py.

It records that server, so it needs root. It drives Chromium as the tests do.
"""

import socket
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path[:0] = [str(ROOT / "tests"), str(ROOT / "tests/formats")]

from browser import Chromium  # noqa: E402

WIDTH = 900
MOST_BYTES = 80_000
# The picture has two sections of the page, without their small print. On a busy host there are
# further small causes, which it leaves out too.
HIDDEN = (
    "section:not(#conclusion, #timeline), footer, .navigation, .note, .status, h4, .chain, "
    ".causes li:nth-child(n + 3), .choices button:nth-child(n + 7)"
)


def xprobe(*arguments):
    subprocess.run([sys.executable, "-m", "xprobe", *map(str, arguments)], check=True)


def record(capture):
    command = [sys.executable, HERE.parent / "portal.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            target = ["--pid", server.pid, "--duration", "6s"]
            xprobe("trace", "--explain", "-e", "python:__main__:handle", *target, "-o", capture)
        finally:
            server.kill()


def photograph(page, profile):
    browser = Chromium(profile)
    try:
        browser.open(page, WIDTH)
        causes = browser.each("#conclusion .cause")
        flusher = next(index for index, cause in enumerate(causes) if "flusher" in cause)
        browser.click("#conclusion small .link", browser.each("#conclusion small .link")[flusher])
        browser.each(HIDDEN, "node.remove()")
        browser.each("body", "node.style.minHeight = 0")
        text = browser.each("body", "node.innerText")[0]
        if "/" in text.replace("I/O", "") or socket.gethostname() in text.split():
            sys.exit(f"The picture would show a path or the host's name:\n{text}")
        browser.settle()
        return browser.screenshot(browser.each("body", "node.offsetHeight")[0])
    finally:
        browser.close()


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record(folder / "portal.jsonl")
        xprobe("export", folder / "portal.jsonl", "--format", "html", "-o", folder / "report.html")
        picture = photograph(folder / "report.html", folder / "profile")
    if len(picture) > MOST_BYTES:
        sys.exit(f"The picture has {len(picture):,} bytes, and may have {MOST_BYTES:,}.")
    (HERE / "report.png").write_bytes(picture)


if __name__ == "__main__":
    main()
