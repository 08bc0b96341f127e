"""Downloads Debian's packages and unpacks them into a cache. Nothing is installed on the host."""

import lzma
import os
import re
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# The release of Debian that ships each kernel. 5.10 is below xprobe's floor, to see it say so.
KERNEL_SUITES = {"5.10": "bullseye", "6.1": "bookworm", "6.12": "trixie"}
# Debian 11's bcc 0.18, with those of its libraries that a newer host may lack.
OLD_BCC = ["python3-bpfcc", "libbpfcc", "libbpf0", "libclang-cpp11", "libllvm11"]
OLD_BCC += ["libffi7", "libz3-4", "libedit2", "libbsd0"]
# The modules that may be needed to mount the host's files.
_MODULE = re.compile(r".*/kernel/.*/(?P<name>virtio[\w-]*|9p\w*|netfs|fscache)\.ko(?P<xz>\.xz)?")


def mirror():
    """Returns the mirror of Debian that the user has named, or else the one that the host uses."""
    if named := os.environ.get("XPROBE_DEBIAN_MIRROR"):
        return named
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"]
    for address, suite in map(str.split, subprocess.check_output(command, text=True).splitlines()):
        if address.endswith("/debian/") and not suite.endswith("-security"):
            return address
    raise SystemExit("kernels: apt has no mirror of Debian. Set XPROBE_DEBIAN_MIRROR to one.")


class Archive:
    """Downloads from one release of Debian, with an apt that keeps its state in `folder`."""

    def __init__(self, folder, suite, architecture):
        self._folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n")
        settings = {
            "Dir::Etc::sourcelist": folder / "sources.list",
            "Dir::Etc::sourceparts": "-",
            "Dir::State::lists": folder / "lists",
            "Dir::State::status": "/dev/null",
            "Dir::Cache": folder,
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "APT::Sandbox::User": "root",
            "Acquire::Retries": 3,
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        self._run("apt-get", "update", "-qq", "--error-on=any")

    def dependencies(self, package):
        return re.findall(r"Depends: (\S+)", self._run("apt-cache", "depends", package))

    def download(self, package):
        self._run("apt-get", "download", "-qq", package)
        return next(self._folder.glob(f"{package}_*.deb"))

    def _run(self, program, *arguments):
        command = [program, *self._options, *arguments]
        return subprocess.check_output(command, cwd=self._folder, text=True)


def kernel(cache, version, architecture):
    """Returns a folder with `vmlinuz`, a static `busybox`, and the modules that 9p needs."""
    folder = cache / f"linux-{version}-{architecture}"
    if not folder.exists():
        with _filling(folder, KERNEL_SUITES[version], architecture) as (archive, new):
            (package,) = archive.dependencies(f"linux-image-{architecture}")
            for name in (package, "busybox-static"):
                _extract_boot_files(archive.download(name), new)
    return folder


def old_bcc(cache, architecture):
    """Returns a folder that holds Debian 11's bcc as a root file system would."""
    folder = cache / f"bcc-0.18-{architecture}"
    if not folder.exists():
        with _filling(folder, "bullseye", architecture) as (archive, new):
            for package in OLD_BCC:
                subprocess.run(["dpkg-deb", "-x", archive.download(package), new], check=True)
    return folder


@contextmanager
def _filling(folder, suite, architecture):
    """Yields an archive and an empty folder, which becomes `folder` only once it is whole."""
    print(f"kernels: downloading {folder.name} from Debian {suite}", flush=True)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        new = Path(scratch, "new")
        new.mkdir()
        yield Archive(Path(scratch), suite, architecture), new
        new.rename(folder)


def _extract_boot_files(package, folder):
    """Copies the kernel, busybox and the modules for 9p out of a package."""
    command = ["dpkg-deb", "--fsys-tarfile", package]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE) as unpacker,
        tarfile.open(fileobj=unpacker.stdout, mode="r|") as files,
    ):
        for file in filter(tarfile.TarInfo.isfile, files):
            if file.name.startswith("./boot/vmlinuz-"):
                (folder / "vmlinuz").write_bytes(files.extractfile(file).read())
            elif file.name.endswith("/bin/busybox"):
                (folder / "busybox").write_bytes(files.extractfile(file).read())
            elif module := _MODULE.fullmatch(file.name):
                data = files.extractfile(file).read()
                (folder / f"{module['name']}.ko").write_bytes(
                    lzma.decompress(data) if module["xz"] else data
                )
