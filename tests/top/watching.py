"""Runs a command on a pseudo-terminal, and shows what a user would see. Benchmarks use it too."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress
from pathlib import Path

import pyte

KEYS = {
    "Tab": "\t",
    "Shift-Tab": "\x1b[Z",
    "Enter": "\r",
    "Esc": "\x1b",
    "Backspace": "\x7f",
    "Up": "\x1b[A",
    "Down": "\x1b[B",
    "PgUp": "\x1b[5~",
    "PgDn": "\x1b[6~",
    "Home": "\x1b[H",
    "End": "\x1b[F",
    "Ctrl-C": "\x03",
    "Ctrl-Z": "\x1a",
}
CURSOR = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
# These are a shell's modes: wrapping and the cursor on; focus, the other screen and pasting off.
_USUAL_MODES = {b"7": b"h", b"25": b"h", b"1004": b"l", b"1049": b"l", b"2004": b"l"}
_MODE = re.compile(rb"\x1b\[\?(\d+)([hl])")
# pyte has one screen, and would print parts of these queries and of the keyboard's protocol.
_OTHER_SCREEN = re.compile(rb"\x1b\[\?1049[hl]")
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[(\?\d+\$p|[<>]\d*u)")
_UNFINISHED = re.compile(rb"\x1b(\[[\d?<>$;]*)?\Z")


class Terminal:
    """Holds a terminal with one command, which leads its session as a login shell does."""

    def __init__(self, *command, size=(80, 24), env=None, cwd=None):
        self._master, self._slave = os.openpty()
        self.screen = pyte.Screen(*size)
        self._stream = pyte.ByteStream(self.screen)
        self.output = bytearray()
        self._unfinished = b""
        self.resize(*size)
        self._settings = termios.tcgetattr(self._slave)
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("COLUMNS", "LINES", "NO_COLOR")
        }
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            stdin=self._slave,
            stdout=self._slave,
            stderr=self._slave,
            env=inherited | {"TERM": "xterm-256color", "LANG": "C.UTF-8"} | (env or {}),
            cwd=cwd,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()
        self.hang_up()
        os.close(self._slave)

    def pids(self):
        """Returns the command's pid and its descendants', parents first."""
        pids = [self.process.pid] if self.process.poll() is None else []
        for pid in pids:
            with suppress(OSError):
                for task in Path(f"/proc/{pid}/task").iterdir():
                    pids += map(int, (task / "children").read_text().split())
        return pids

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def hang_up(self):
        if self._master is not None:
            os.close(self._master)
            self._master = None

    def press(self, *keys):
        """Presses keys by their names, and types any other text."""
        os.write(self._master, "".join(KEYS.get(key, key) for key in keys).encode())

    def read(self, seconds=0.05):
        """Waits a little for output, and takes all that has come."""
        while self._master is not None and select.select([self._master], [], [], seconds)[0]:
            data = os.read(self._master, 1 << 16)
            self.output += data
            data = self._unfinished + data
            cut = found.start() if (found := _UNFINISHED.search(data)) else len(data)
            data, self._unfinished = _UNKNOWN_TO_PYTE.sub(b"", data[:cut]), data[cut:]
            self._stream.feed(_OTHER_SCREEN.sub(b"\x1b[2J\x1b[H", data))
            seconds = 0.02

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display)

    def until(self, condition, seconds=60):
        """Reads until a function returns a true value, and returns that."""
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, f"the condition never held:\n{self.text}"
            self.read()
        return value

    def shows(self, pattern):
        """Waits until the screen matches a regular expression, and returns the match."""
        return self.until(lambda: re.search(pattern, self.text, re.MULTILINE))

    def stops_showing(self, pattern):
        self.until(lambda: not re.search(pattern, self.text, re.MULTILINE))

    def wait(self):
        """Waits for the command to end, and returns its exit status."""
        self.until(lambda: self.process.poll() is not None)
        self.read(0)
        return self.process.returncode

    def is_restored(self):
        """Says whether the terminal's modes and settings are what they were at first."""
        modes = _USUAL_MODES | dict(_MODE.findall(self.output))
        is_usual = all(value == _USUAL_MODES.get(mode, b"l") for mode, value in modes.items())
        return is_usual and termios.tcgetattr(self._slave) == self._settings
