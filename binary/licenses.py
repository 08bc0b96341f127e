"""Prints the licence of each package that a bundled file comes from.

Usage: licenses.py SOURCES, where SOURCES lists the files. It fails if it cannot find a licence.
"""

import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable
from importlib.metadata import distributions
from pathlib import Path

_LICENSE = re.compile(r"licen[cs]e|copying|notice", re.IGNORECASE)
_COMMON = re.compile(r"/usr/share/common-licenses/[\w.-]*\w")
# The launcher has these linked in.
_STATIC = ("libc.a", "libzstd.a")

Licenses = dict[str, list[str]]


def _read(paths: Iterable[str | Path]) -> list[str]:
    return [Path(path).read_text(errors="replace") for path in paths if os.path.isfile(path)]


def of_wheels(files: set[str]) -> Licenses:
    """Returns the licences of the wheels that own any of `files`, and removes theirs from it."""
    found: Licenses = {}
    for wheel in distributions():
        paths = {file: os.path.realpath(str(file.locate())) for file in wheel.files or ()}
        own = files & {*paths.values()}
        if not own and wheel.name != "pyinstaller":
            continue
        files -= own
        texts = _read(
            path
            for file, path in paths.items()
            if _LICENSE.search(str(file)) and file.suffix not in (".py", ".pyc")
        )
        if not texts:
            # Some wheels have their licence only at the top of their source.
            tops = (text.partition("\n\n")[0] for text in _read(sorted(own)))
            texts = [top for top in tops if "Copyright" in top]
        found[f"{wheel.name} {wheel.version}"] = texts
    return found


def of_system(file: str) -> Licenses:
    """Returns the licence of the Debian or RPM package that owns a file."""
    if shutil.which("dpkg"):
        # With /usr merged, dpkg knows a file by either name.
        owner = _output("dpkg", "--search", file, file.removeprefix("/usr"))
        package = owner.partition(":")[0]
        version = _output("dpkg-query", "--show", "--showformat=${Version}", package or "?")
        return {f"{package or file} {version}": _read([f"/usr/share/doc/{package}/copyright"])}
    package = _output("rpm", "--query", "--file", file).strip()
    return {package: _read(_output("rpm", "-qL", package).splitlines())}


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def licenses_of(sources: list[str]) -> Licenses:
    compiler = os.environ.get("CC", "cc")
    static = [_output(compiler, f"-print-file-name={path}").strip() for path in _STATIC]
    files = {os.path.realpath(path) for path in [*sources, *static] if os.path.isfile(path)}
    found = of_wheels(files)
    library = os.path.realpath(sysconfig.get_path("stdlib"))
    found[f"CPython {platform.python_version()}"] = _read([f"{library}/LICENSE.txt"])
    for file in sorted(files):
        if not file.startswith(library) and "/libpython3" not in file:
            found |= of_system(file)
    common = {path for texts in found.values() for text in texts for path in _COMMON.findall(text)}
    return found | {path: texts for path in sorted(common) if (texts := _read([path]))}


if __name__ == "__main__":
    licenses = licenses_of(Path(sys.argv[1]).read_text().splitlines())
    if lacking := [name for name, texts in licenses.items() if not texts]:
        sys.exit(f"There is no licence file for {', '.join(lacking)}.")
    for name, texts in licenses.items():
        print(f"==== {name} ====\n", *texts, sep="\n")
