"""Makes one executable that unpacks FOLDER once, and runs the `xprobe` in it.

Usage: pack.py FOLDER OUTPUT
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import zstandard

from glibc_floor import floor_of

_LAUNCHER = Path(__file__).parents[1] / "native/launcher"
_LEVEL = 15


def pack(folder: Path, output: Path) -> None:
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    compressor = zstandard.ZstdCompressor(_LEVEL, write_checksum=True, threads=-1)
    digest, rows = hashlib.sha256(), []
    with tempfile.TemporaryDirectory() as work:
        with Path(work, "frames").open("wb") as frames:
            for file in files:
                data, name = file.read_bytes(), json.dumps(str(file.relative_to(folder)))
                frame = compressor.compress(data)
                mode = "0755" if os.access(file, os.X_OK) else "0644"
                rows.append(f"{{{name}, {frames.tell()}, {len(frame)}, {len(data)}, {mode}}},")
                frames.write(frame)
                digest.update(rows[-1].encode() + frame)
        Path(work, "files.inc").write_text("\n".join(rows))
        texts = {"RELEASE": digest.hexdigest()[:20], "GLIBC_FLOOR": floor_of(files)}
        command = [os.environ.get("CC", "cc"), "-static", "-s", "-O2", "-Wall", "-Wextra"]
        command += ["-D_GNU_SOURCE", "-I.", *(f'-D{name}="{text}"' for name, text in texts.items())]
        command += [*map(str, sorted(_LAUNCHER.resolve().glob("*.c"))), "-lzstd"]
        subprocess.run([*command, "-o", output.resolve()], cwd=work, check=True)


if __name__ == "__main__":
    pack(*map(Path, sys.argv[1:]))
