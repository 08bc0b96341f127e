"""Checks the rules of the source tree that import-linter cannot. scripts/lint runs it."""

import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MOST_MODULES = 20
_INCLUDE = re.compile(r'^\s*#\s*include "([^"]+)"', re.MULTILINE)
_INCLUDE_PATH = (ROOT / "native/cupti_agent", ROOT / "native/bpf")
_COLLECTOR_NAME = re.compile(r"\b(ebpf|bcc|cupti|py-?spy|perf|agent)\b", re.IGNORECASE)


def crowded_folders() -> Iterator[str]:
    """Finds folders with too many modules. A C file and its header are one module."""
    files = [*ROOT.glob("src/**/*.py"), *ROOT.glob("native/**/*.[ch]")]
    modules = {path.with_suffix("") for path in files if path.stem != "__init__"}
    for folder, count in Counter(module.parent for module in modules).items():
        if count > MOST_MODULES:
            yield f"{folder.relative_to(ROOT)} has {count} modules. Split it by subject."


def c_cycles() -> Iterator[str]:
    """Finds C modules that include each other's headers, directly or through others."""
    uses: dict[Path, set[Path]] = defaultdict(set)
    for path in ROOT.glob("native/**/*.[ch]"):
        module = path.with_suffix("")
        for name in _INCLUDE.findall(path.read_text()):
            candidates = (folder / name for folder in (path.parent, *_INCLUDE_PATH))
            header = next((each.resolve() for each in candidates if each.exists()), None)
            if header and header.with_suffix("") != module:
                uses[module].add(header.with_suffix(""))
    try:
        TopologicalSorter(uses).prepare()
    except CycleError as error:
        names = (str(module.relative_to(ROOT)) for module in reversed(error.args[1]))
        yield f"These C modules form a cycle: {' -> '.join(names)}."


def collectors_named_in_recording() -> Iterator[str]:
    """Finds lines of recording/ that name a collector, in code or in a comment."""
    for path in ROOT.glob("src/xprobe/recording/**/*.py"):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if found := _COLLECTOR_NAME.search(line):
                where = f"{path.relative_to(ROOT)}:{number}"
                yield f"{where} names {found[0]}. Ask through collectors/protocol.py instead."


if __name__ == "__main__":
    faults = [*crowded_folders(), *c_cycles(), *collectors_named_in_recording()]
    sys.exit("\n".join(faults) or None)
