"""Cython's profiled functions, which call the hooks with no frame of their own."""

import subprocess
import sys

import pytest

from support import TARGETS, by_name, counts, events, selecting, xprobe

CART = "shop.compiled_cart"
BUILD_SETTINGS = (
    "import sysconfig as s; print(s.get_path('include'), s.get_config_var('EXT_SUFFIX'))"
)


@pytest.fixture(scope="module")
def c_source(tmp_path_factory):
    """It is made from a path that has more in it than the module's name."""
    folder = tmp_path_factory.mktemp("cython")
    (package := folder / "src/shop").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "compiled_cart.pyx").write_text((TARGETS / "compiled_cart.pyx").read_text())
    command = [sys.executable, "-m", "cython", "src/shop/compiled_cart.pyx"]
    subprocess.run(command, cwd=folder, check=True)
    return package / "compiled_cart.c"


def test_cython_functions_and_their_callers(python, request, c_source, capture):
    include, suffix = subprocess.check_output([python, "-c", BUILD_SETTINGS], text=True).split()
    module = c_source.with_suffix(suffix)
    subprocess.run(["gcc", "-shared", "-fPIC", f"-I{include}", c_source, "-o", module], check=True)
    selectors = selecting("python:__main__:*", f"python:{CART}:*")
    selectors += ["--value", "result=ret", "--value", "depth=depth"]
    command = [python, TARGETS / "cython_user.py", c_source.parents[1]]
    result = xprobe("measure", "--json", "-o", capture, *selectors, "--", *command).result()

    minor = int(request.node.callspec.params["python"].split(".")[1])
    callers = ("plain", "raising", "callback", "interleaving", "throwing")
    expected = {f"__main__:{name}": 23 for name in callers} | {"__main__:<module>": 1}
    compiled = {"nap": 23, "descend": 4 * 23, "both_ways": 2 * 23, "calls_back": 23, "fail": 23}
    compiled |= (
        {"items": 2 * 23, "thrown_into": 23}
        if minor >= 13
        else {"items (each run)": 6 * 23, "thrown_into (each run)": 3 * 23}
    )
    if minor != 12:  # where Cython calls no hook
        expected |= {f"{CART}:{name}": count for name, count in compiled.items()}
    found = {name: each for name, each in counts(result).items() if "PyInit" not in name}
    assert found == {name: (count, 0, 0) for name, count in expected.items()}
    if minor != 12:
        assert by_name(result)[f"{CART}:nap"]["latency_ns"]["min"] >= 2_000_000
        values = [each["attrs"]["values"] for each in events(capture, name=f"{CART}:descend")]
        assert (values[0], values[-1]) == ({"depth": None}, {"result": None})
        assert any("Cython" in notice["message"] for notice in result["warnings"])
    if minor >= 13:
        first, second, *ends = [
            each["span_id"] for each in events(capture, name=f"{CART}:items")[:4]
        ]
        assert ends == [second, first]
