"""Finds the pages of the manual, and the xprobe commands that they show."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
SKILL = ROOT / "skills/xprobe/SKILL.md"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "CHANGELOG.md", SKILL]
# A command goes on past the end of its line inside double quotes, or after a backslash.
_COMMAND = r'((?:"[^"]*"|\\\n|[^\n])+)'


def runnable_commands(page):
    """Yields the arguments of each xprobe command in a page's `sh` blocks."""
    return _commands(page, "sh", _COMMAND)


def shown_commands(page):
    """Yields the arguments of each xprobe command that a `console` block shows with its output."""
    return _commands(page, "console", r"^\$ " + _COMMAND)


def _commands(page, language, pattern):
    for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL):
        for command in re.findall(pattern, block, re.MULTILINE):
            words = shlex.split(command.replace("\\\n", ""), comments=True)
            # The arguments start after the word `xprobe`, which may follow a launcher or sudo.
            programs = [Path(word).name for word in words[:-1]]
            if "xprobe" in programs and "micromamba" not in programs:
                arguments = words[programs.index("xprobe") + 1 :]
                yield tuple(word for word in arguments if word != "--json")


def split_at_launched_command(arguments):
    """Returns xprobe's own arguments, and the rest from `--` on."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return arguments[:end], arguments[end:]
