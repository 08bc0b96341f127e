"""The names by which BINARY may call a file."""

import os
import re


def names_of(path: str) -> set[str]:
    """The ways to name a file: `libssl.so.3`, `libssl.so`, `libssl` and `ssl`, or its path."""
    file_name = os.path.basename(path)
    names = {path, file_name}
    if library := re.fullmatch(r"(.+?)\.so((?:\.[0-9]+)*)", file_name):
        stem, versions = library[1], library[2].split(".")
        names |= {f"{stem}.so" + ".".join(versions[: n + 1]) for n in range(len(versions))}
        # libc-2.31.so, libpython3.11.so, libgomp-a34b3233.so and _ssl.cpython-311-….so
        stems = {stem, stem.partition(".")[0], re.sub(r"(-[0-9a-f]{8}|-?[0-9][0-9.]*)$", "", stem)}
        names |= stems | {each.removeprefix("lib") for each in stems}
    elif versioned := re.fullmatch(r"(\D+)([0-9]+)\.[0-9]+", file_name):
        names |= {versioned[1], versioned[1] + versioned[2]}
    return names


def is_library_name(name: str) -> bool:
    """Whether it is clear from the name alone that no program is meant."""
    return bool(re.search(r"\.so\b", name)) or name.startswith("lib")
