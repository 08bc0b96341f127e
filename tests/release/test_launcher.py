"""The front of the single-file xprobe and its installer, with a stand-in for the bundle."""

import hashlib
import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from xprobe.native import native_path

import glibc_floor
import pack
from support import PIPE, TARGETS

INSTALL = Path(__file__).parents[2] / "scripts/install"
PROGRAM = '#!/bin/sh\necho "$0"; cat "${0%/*}/deep/er/data"; echo "$@"; exit 7\n'
# Each of the usual places is then unusable: read-only, or noexec.
HOSTILE = """
mount -t tmpfs -o ro none "$HOME"
cp "$0" /dev/shm/xprobe-to-test
for each in /tmp /var/tmp; do mount -t tmpfs -o noexec none $each; done
"""


def packed(folder):
    (folder / "bundle/deep/er").mkdir(parents=True, exist_ok=True)
    (folder / "bundle/deep/er/data").write_text("whole\n")
    (folder / "bundle/large").write_bytes(bytes(5 << 20))
    (folder / "bundle/xprobe").write_text(PROGRAM)
    (folder / "bundle/xprobe").chmod(0o755)
    pack.pack(folder / "bundle", file := folder / "xprobe")
    (folder / "xprobe.sha256").write_text(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  x\n")
    return file


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    return packed(tmp_path_factory.mktemp("launcher"))


def run(*command, **variables):
    environment = {"PATH": os.defpath} | {name: str(each) for name, each in variables.items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def ran_from(done):
    program, data, _ = done.stdout.splitlines()
    assert (done.returncode, data) == (7, "whole"), done.stderr
    return Path(program).parent


def test_it_unpacks_once_into_a_private_folder(launcher, tmp_path):
    first = run(launcher, "a b", HOME=tmp_path)
    folder = ran_from(first)
    assert (folder.parent, first.stdout[-4:]) == (tmp_path / ".cache/xprobe", "a b\n")
    assert folder.parent.stat().st_mode & 0o777 == 0o700
    written_ns = (folder / "large").stat().st_mtime_ns
    assert ran_from(run(launcher, HOME=tmp_path)) == folder
    assert (folder / "large").stat().st_mtime_ns == written_ns


def test_many_first_runs_at_once(launcher, tmp_path):
    environment = {"XPROBE_CACHE_DIR": tmp_path / "new/cache", "PATH": os.defpath}
    runs = [subprocess.Popen([launcher], env=environment, stdout=PIPE) for _ in range(24)]
    assert len({each.communicate()[0] for each in runs}) == 1
    assert {each.returncode for each in runs} == {7}
    assert len(os.listdir(tmp_path / "new/cache")) == 1


def test_it_mends_a_cache_that_was_partly_cleaned(launcher, tmp_path):
    folder = ran_from(run(launcher, HOME=tmp_path))
    shutil.rmtree(folder / "deep")
    (folder.parent / f"draft-{os.uname().nodename}-0/left").mkdir(parents=True)
    assert ran_from(run(launcher, HOME=tmp_path)) == folder
    assert [*folder.parent.iterdir()] == [folder]


def test_a_damaged_copy_runs_nothing(launcher, tmp_path):
    data = bytearray(launcher.read_bytes())
    data[data.index(b"whole\n")] ^= 1
    (copy := Path(shutil.copy(launcher, tmp_path))).write_bytes(data)
    done = run(copy, "--json", XPROBE_CACHE_DIR=tmp_path / "cache")
    assert (done.returncode, json.loads(done.stdout)["error"]["code"]) == (1, "LAUNCH_FAILED")
    assert ("damaged" in done.stderr, os.listdir(tmp_path / "cache")) == (True, [])


@pytest.mark.privileged
def test_root_keeps_out_of_a_home_that_is_not_its_own(launcher, tmp_path):
    (home := tmp_path / "home").mkdir()
    os.chown(home, 65534, 65534)
    assert ran_from(run(launcher, HOME=home, TMPDIR=tmp_path)).parent == tmp_path / "xprobe-0"
    assert os.listdir(home) == []
    assert "another user" in run(launcher, XPROBE_CACHE_DIR=home).stderr


@pytest.mark.privileged
def test_a_read_only_home_and_a_noexec_tmp_have_a_way_out(launcher, tmp_path):
    def inside(more):
        program = f"set -e; mount -t tmpfs none /dev/shm; {HOSTILE}{more}; /dev/shm/xprobe-to-test"
        return run("unshare", "--mount", "sh", "-c", program, launcher, HOME=tmp_path)

    assert ran_from(inside(":")).parent == Path("/dev/shm/xprobe-0")
    refused = inside("mkdir -m 777 /dev/shm/xprobe-0")
    assert refused.returncode == 1
    assert "/var/tmp/xprobe-0: it is mounted noexec" in refused.stderr
    assert "XPROBE_CACHE_DIR" in refused.stderr


def test_install_and_uninstall(launcher, tmp_path):
    prefix = tmp_path / "a prefix"
    assert "to PATH" in run(INSTALL, "--prefix", prefix, launcher).stdout
    assert run(INSTALL, f"--prefix={prefix}", launcher).returncode == 0
    assert ran_from(run(prefix / "bin/xprobe", HOME=tmp_path))
    assert run(INSTALL, "--prefix", prefix, "--uninstall").returncode == 0
    assert os.listdir(prefix / "bin") == []
    (prefix / "bin/xprobe").write_text("another program")
    assert "left alone" in run(INSTALL, "--prefix", prefix, "--uninstall").stderr


def test_the_installer_refuses_a_wrong_checksum_and_an_old_glibc(tmp_path, monkeypatch):
    monkeypatch.setattr(pack, "floor_of", lambda files: "2.100")
    file, prefix = packed(tmp_path), tmp_path / "prefix"
    assert "needs glibc 2.100" in run(INSTALL, "--prefix", prefix, file).stderr
    file.write_bytes(file.read_bytes() + b"!")
    done = run(INSTALL, "--prefix", prefix, file)
    assert (done.returncode, "does not match" in done.stderr) == (1, True)
    assert os.listdir(prefix / "bin") == []


def wheel_of(folder, files):
    with zipfile.ZipFile(folder / "some.whl", "w") as wheel:
        for file in filter(Path.is_file, files):
            wheel.write(file, file.name)
    return str(folder / "some.whl")


def test_our_native_parts_run_on_glibc_2_34(tmp_path):
    assert not glibc_floor.main(wheel_of(tmp_path, native_path("xprobe-demo").parent.iterdir()))


def test_a_run_path_and_a_newer_glibc_are_faults(build, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(glibc_floor, "OLDEST_SUPPORTED", (2, 1))
    assert glibc_floor.main(wheel_of(tmp_path, [build("simple.c", f"-Wl,-rpath,{TARGETS}")]))
    said = capsys.readouterr().err
    assert ("has a run path" in said, "above 2.1" in said) == (True, True)
