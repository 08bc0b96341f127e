"""dist/xprobe, in a root file system that has glibc and nothing else."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PIPE, TARGETS, Outcome, by_name, counts

pytestmark = [pytest.mark.release, pytest.mark.privileged, pytest.mark.timeout(300)]

BINARY = Path(__file__).parents[2] / "dist/xprobe"
VERSION_1 = Path(__file__).parents[1] / "compatibility/version-1.jsonl.gz"
GLIBC = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
ENTER = """
set -e
mount --bind "$0" "$0"
for each in proc sys dev; do mount --rbind /$each "$0/$each"; done
cd "$0"; pivot_root . old; exec "$@"
"""


def glibc_2_34(lacking):
    """AlmaLinux 9's, as conda-forge packs it. Returns its folder."""
    prefix = Path(sys.prefix, "glibc-2.34")
    if not prefix.exists():
        if not shutil.which("micromamba"):
            lacking("needs micromamba, to fetch glibc 2.34")
        package = f"sysroot_linux-{platform.machine().replace('x86_', '')}=2.34"
        options = "--quiet", "--yes", "--no-deps", "--channel=conda-forge", f"--prefix={prefix}"
        subprocess.run(["micromamba", "create", *options, package], check=True)
    return next(prefix.glob("*/sysroot/lib64"))


@pytest.fixture(scope="module", params=["this glibc", "glibc 2.34"])
def root(request, tmp_path_factory, build, lacking):
    root = tmp_path_factory.mktemp("root")
    root.chmod(0o755)
    for name in ("proc", "sys", "dev", "tmp", "old"):
        (root / name).mkdir()
    (root / "tmp").chmod(0o1777)
    programs = [build("simple.c"), build("nvtx_commands.c"), BINARY]
    said = subprocess.check_output(["ldd", programs[0]], text=True)
    libc, loader = (Path(re.search(rf"/\S*/{each}\S+", said)[0]) for each in ("libc", "ld-linux"))
    places = {file: file for file in (loader, *map(libc.with_name, GLIBC))}
    if request.param == "glibc 2.34":
        if (floor := run(BINARY, "--glibc-floor").stdout.strip()) > "2.36":
            lacking(f"this host's libraries need glibc {floor}, which is beyond the backports")
        old = glibc_2_34(lacking)
        places = {loader: old / loader.name} | {Path("/lib64", each): old / each for each in GLIBC}
    for place, file in places.items():
        (root / place.parent.relative_to("/")).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / place.relative_to("/"))
    for file in (*programs, VERSION_1):
        shutil.copy(file, root)
    return root


def entering(root, *command):
    return ["/usr/bin/unshare", "--mount", "/bin/sh", "-c", ENTER, root, *map(str, command)]


def run(*command, env=None, **options):
    options |= {"env": env or {"PATH": "/usr/sbin:/usr/bin"}, "capture_output": True, "text": True}
    done = subprocess.run(command, **options)
    return Outcome(done.returncode, done.stdout, done.stderr)


def inside(root, command, *arguments, **options):
    return run(*entering(root, "/xprobe", command, "--json", *arguments), **options).result()


def test_doctor_finds_what_is_bundled(root):
    checks = {each["name"]: each["status"] for each in inside(root, "doctor")["checks"]}
    assert [checks[each] for each in ("ebpf.bcc", "py-spy", "perf")] == [
        *["available"] * 2,
        "unavailable",
    ]


def test_demo(root):
    request = by_name(inside(root, "demo"))["handle_request"]
    assert request["kind"] == "function"
    assert "sleep" in {each["part"] for each in request["verdict"]["findings"]}


def test_an_ebpf_trace(root):
    chosen = "-e", "uprobe:simple:outer", "-e", "syscall:write", "-o", "/tmp/capture.jsonl.zst"
    inside(root, "trace", *chosen, "--", "/simple", input="\n")
    found = counts(inside(root, "measure", "/tmp/capture.jsonl.zst"))
    assert found == {"outer": (1237, 0, 0), "write": (2, 0, 0)}


def test_cxx_exceptions_are_caught(root):
    command = entering(root, "/xprobe", "query", "--json", "--sql=SELECT absent", VERSION_1.name)
    assert "absent" in run(*command).error("INVALID_QUERY", 2)["message"]


def test_an_nvtx_injection(root, start, reaped):
    target = start(*entering(root, "/nvtx_commands"))
    arguments = "measure", "--json", "--pid", target.pid, "-e", "nvtx:range"
    tracer = subprocess.Popen(entering(root, "/xprobe", *arguments), stdout=PIPE, stderr=PIPE)
    reaped.append(tracer)
    assert any(b"Ctrl-C stops" in line for line in tracer.stderr)
    target.send("push 0 late"), target.send("pop"), target.finish()
    assert counts(json.load(tracer.stdout)) == {"late": (1, 0, 0)}


@pytest.mark.parametrize(
    "name", ["jsonl", "chrome", "perfetto", "parquet", "speedscope", "folded", "html"]
)
def test_each_export(root, name):
    assert inside(root, "export", VERSION_1.name, "--format", name, "-o", f"/tmp/{name}")
    assert (root / "tmp" / name).stat().st_size


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return {"PATH": os.defpath, "XPROBE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}


@pytest.mark.parametrize("own", [{}, {"LD_LIBRARY_PATH": "/mine", "_PYI_OWN": "é"}])
def test_a_command_inherits_nothing_of_the_bundle(environment, own):
    def seen_by(*command):
        trace = BINARY, "trace", "-o", "/dev/null", "-e", "syscall:read", "--"
        return [run(*each, *command, env=environment | own).stdout for each in (trace, ())]

    for command in (["env"], ["ls", "/proc/self/fd"], ["grep", "Sig[IB]", "/proc/self/status"]):
        traced, plain = seen_by(*command)
        assert traced == plain != ""


def test_another_pythons_functions_and_samples(environment):
    chosen = "-e", "python:python_app:fib", "-e", "python:sample", "--builtins"
    command = BINARY, "measure", "--json", *chosen, "--", sys.executable, TARGETS / "python_app.py"
    result = run(*command, env=environment, input="fib(10)\nsum(range(10**8))\n").result()
    assert (counts(result), len(result["profiles"])) == ({"__main__:fib": (177, 0, 0)}, 1)


def test_cupti_is_tried_in_another_process(environment, tmp_path):
    (library := tmp_path / "libcupti.so.13").write_bytes(b"not a library")
    outcome = run(BINARY, "doctor", env=environment | {"XPROBE_CUPTI_PATH": str(library)})
    assert "does not load" in outcome.stdout


def test_intricate_names_are_demangled_in_another_process(environment, tmp_path):
    symbol = "_Z1fIJiiiEEvDpT_DpT_DpT_DpT_DpT_"
    source = f'void f(void) __asm__("{symbol}"); void f(void) {{}} int main(void) {{ f(); }}'
    subprocess.run(["gcc", "-xc", "-", "-o", tmp_path / "named"], input=source.encode(), check=True)
    command = BINARY, "measure", "--json", "-e", f"uprobe:named:{symbol}", "--", tmp_path / "named"
    assert [*counts(run(*command, env=environment).result())] == ["f<int, int, int>"]


def test_it_carries_its_licences(environment):
    text = run(BINARY, "--licenses", env=environment).stdout
    named = " ".join(re.findall(r"^==== (.*) ====$", text, re.MULTILINE)).lower()
    wanted = "xprobe", "cpython", "py-spy", "duckdb", "llvm", "zstd", "pyinstaller"
    assert [each for each in wanted if each not in named] == []
    assert re.search("bpfcc|bcc", named)
