"""licenses.py SOURCES: prints the licence of each package that a file in that list is from.

It fails on a file whose licence it cannot find.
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
    return [Path(each).read_text(errors="replace") for each in paths if os.path.isfile(each)]


def of_wheels(files: set[str]) -> Licenses:
    """Takes the files that it accounts for out of the set."""
    found: Licenses = {}
    for each in distributions():
        paths = {file: os.path.realpath(str(file.locate())) for file in each.files or ()}
        if not (own := files & {*paths.values()}) and each.name != "pyinstaller":
            continue
        files -= own
        texts = _read(
            path
            for file, path in paths.items()
            if _LICENSE.search(str(file)) and file.suffix not in (".py", ".pyc")
        )
        # Some have theirs only at the top of their source.
        tops = (text.partition("\n\n")[0] for text in _read(sorted(own) * (not texts)))
        found[f"{each.name} {each.version}"] = texts or [top for top in tops if "Copyright" in top]
    return found


def of_system(file: str) -> Licenses:
    if shutil.which("dpkg"):
        # With /usr merged, dpkg knows a file by either name.
        said = _output("dpkg", "--search", file, file.removeprefix("/usr"))
        package = said.partition(":")[0]
        version = _output("dpkg-query", "--show", "--showformat=${Version}", package or "?")
        return {f"{package or file} {version}": _read([f"/usr/share/doc/{package}/copyright"])}
    package = _output("rpm", "--query", "--file", file).strip()
    return {package: _read(_output("rpm", "-qL", package).splitlines())}


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True).stdout


def licenses_of(sources: list[str]) -> Licenses:
    compiler = os.environ.get("CC", "cc")
    static = [_output(compiler, f"-print-file-name={each}").strip() for each in _STATIC]
    files = {os.path.realpath(each) for each in [*sources, *static] if os.path.isfile(each)}
    found = of_wheels(files)
    library = os.path.realpath(sysconfig.get_path("stdlib"))
    found[f"CPython {platform.python_version()}"] = _read([f"{library}/LICENSE.txt"])
    for file in sorted(files):
        if not file.startswith(library) and "/libpython3" not in file:
            found |= of_system(file)
    common = {each for texts in found.values() for text in texts for each in _COMMON.findall(text)}
    return found | {each: texts for each in sorted(common) if (texts := _read([each]))}


if __name__ == "__main__":
    licenses = licenses_of(Path(sys.argv[1]).read_text().splitlines())
    if lacking := [name for name, texts in licenses.items() if not texts]:
        sys.exit(f"There is no licence file for {', '.join(lacking)}.")
    for name, texts in licenses.items():
        print(f"==== {name} ====\n", *texts, sep="\n")
