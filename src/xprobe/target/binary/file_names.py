"""Lists the names by which the BINARY field of a selector can refer to a file."""

import os
import re


def names_of(path: str) -> set[str]:
    """Returns the ways to name a file: `libssl.so.3`, `libssl.so`, `libssl`, `ssl` or its path."""
    file_name = os.path.basename(path)
    names = {path, file_name}
    if library := re.fullmatch(r"(.+?)\.so((?:\.[0-9]+)*)", file_name):
        stem, versions = library[1], library[2].split(".")
        names |= {f"{stem}.so" + ".".join(versions[: n + 1]) for n in range(len(versions))}
        # A version or a hash in the stem may be left out, as in libc-2.31.so, libpython3.11.so,
        # libgomp-a34b3233.so and _ssl.cpython-311-….so.
        stems = {stem, stem.partition(".")[0], re.sub(r"(-[0-9a-f]{8}|-?[0-9][0-9.]*)$", "", stem)}
        names |= stems | {name.removeprefix("lib") for name in stems}
    elif versioned := re.fullmatch(r"(\D+)([0-9]+)\.[0-9]+", file_name):
        # python3.11 is also python and python3.
        names |= {versioned[1], versioned[1] + versioned[2]}
    return names


def is_library_name(name: str) -> bool:
    """Says whether the name alone shows that a library is meant, and not a program."""
    return bool(re.search(r"\.so\b", name)) or name.startswith("lib")
