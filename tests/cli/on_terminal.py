"""Runs xprobe on a terminal, and returns what it wrote and what a user would then see."""

import fcntl
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import suppress
from dataclasses import dataclass

import pyte

from support import XPROBE

ERASE = "\r\x1b[2K"


@dataclass
class Shown:
    status: int
    written: str
    columns: int

    @property
    def steps(self):
        """Returns each line of progress, in order."""
        return re.findall(re.escape(ERASE) + r"([^\r\n]+)\.\.\.(?=\r)", self.written)

    @property
    def lines(self):
        """Returns the lines that stay on the screen, as xprobe broke them."""
        lines = (line.rpartition(ERASE)[2] for line in self.written.split("\r\n"))
        return [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines]

    @property
    def screen(self):
        screen = pyte.Screen(self.columns, 200)
        pyte.Stream(screen).feed(self.written)
        return "\n".join(line.rstrip() for line in screen.display).strip()


def on_terminal(*words, columns=80, env=None):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, columns, 0, 0))
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"} | {
        "TERM": "xterm",
        **(env or {}),
    }
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    with subprocess.Popen([XPROBE, *map(str, words)], env=env, **streams) as process:
        os.close(terminal)
        written = b""
        # Reading fails once the terminal has no writer left.
        with suppress(OSError):
            while data := os.read(reader, 1 << 16):
                written += data
    os.close(reader)
    assert b"Traceback" not in written
    return Shown(process.returncode, written.decode(), columns)
