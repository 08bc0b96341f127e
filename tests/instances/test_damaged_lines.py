"""Lines hold text from the target, so the native code that reads them runs under the sanitizers."""

import subprocess
from pathlib import Path

import pytest

from support import FIXED_LAYOUT, sanitizer_flags, slow

NATIVE = Path(__file__).parents[2] / "native"


@pytest.mark.parametrize("seeds", [20, slow(400)])
def test_no_line_causes_a_bad_access_or_a_leak(build, seeds):
    sources = [*sorted(NATIVE.glob("drain/instances/*.c")), NATIVE / "drain/json.c"]
    flags = ["-O0", "-D_GNU_SOURCE", f"-I{NATIVE}/drain", f"-I{NATIVE}/cupti_agent"]
    program = build(
        "../instances/damaged_lines.c", *sources, *flags, *sanitizer_flags("address,undefined")
    )
    done = subprocess.run([*FIXED_LAYOUT, program, str(seeds)], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert int(done.stdout) > 20 * seeds, "the lines are too damaged to reach the rows"
