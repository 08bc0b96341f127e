"""Boots Debian's kernels in QEMU, one after another, and runs tests in each.

The guest sees the host's files read-only, has empty /tmp, /var/tmp and /run, and has no network.
Arguments that are not listed here go to pytest. With none, tests/kernels/guest_tests.py runs.
"""

import argparse
import compileall
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import debian

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HOST = platform.machine()


class Machine(NamedTuple):
    """Holds Debian's name for an architecture, and QEMU's settings for it."""

    architecture: str
    board: str
    cpu: str
    console: str


# The processors lack what QEMU is slow at: five-level page tables and pointer authentication.
MACHINES = {
    "x86_64": Machine("amd64", "q35", "max,la57=off", "ttyS0"),
    "aarch64": Machine("arm64", "virt,gic-version=max", "cortex-a72", "ttyAMA0"),
}

# With addresses that repeat, QEMU need not translate a program anew each time that it starts.
FOR_SPEED = "norandmaps mitigations=off init_on_alloc=0 tsc=reliable cryptomgr.notests"


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "--kernel", action="append", choices=debian.KERNEL_SUITES, help="default: 6.1 and 6.12"
    )
    parser.add_argument("--old-bcc", action="store_true", help="use Debian 11's bcc 0.18")
    parser.add_argument("--shell", metavar="COMMAND", help="run this in place of pytest")
    parser.add_argument("--cache", type=Path, default=Path(sys.prefix, "kernels"))
    parser.add_argument("--cpus", type=int, default=2)
    parser.add_argument("--minutes", type=float, default=30, help="the limit for each guest")
    return parser.parse_known_args()


def modules_in_order(folder, names):
    """Lists each module after those that it needs. One that is built in has no file."""
    ordered = []
    for module in filter(Path.exists, (folder / f"{name}.ko" for name in names)):
        needed = re.search(rb"\0depends=([^\0]*)", module.read_bytes())[1].decode().split(",")
        ordered += [*modules_in_order(folder, needed), module]
    return list(dict.fromkeys(ordered))


def write_initrd(kernel, path):
    """Writes an initrd with `init`, busybox, and the modules that mount the host's files."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for program in (HERE / "init", kernel / "busybox"):
            shutil.copyfile(program, root / program.name).chmod(0o755)
        (root / "modules").mkdir()
        modules = modules_in_order(kernel, ["virtio_pci", "9pnet_virtio", "9p"])
        for index, module in enumerate(modules):
            shutil.copyfile(module, root / f"modules/{index:02}-{module.name}")
        names = "\n".join(sorted(str(file.relative_to(root)) for file in root.rglob("*")))
        command = ["cpio", "--create", "--format=newc", "--quiet"]
        path.write_bytes(subprocess.check_output(command, input=names.encode(), cwd=root))


def guest_environment(bcc):
    """Returns the guest's environment. `bcc` is the folder of another bcc to use, if any."""
    environment = {name: value for name, value in os.environ.items() if name.startswith("XPROBE_")}
    environment |= {
        "PATH": f"{sys.prefix}/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "HOME": "/tmp",
        "LANG": "C.UTF-8",
        "TERM": "dumb",
        "XPROBE_REQUIRE_PRIVILEGED": "1",
        # Importing the other plug-ins takes long under emulation.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    if bcc:
        environment["XPROBE_BCC_PATH"] = f"{bcc}/usr/lib/python3/dist-packages"
        environment["LD_LIBRARY_PATH"] = f"{bcc}/usr/lib/{HOST}-linux-gnu"
    return environment


def write_job(job, command, environment, cache):
    """Writes the files from which `init` learns what to run, and which folders it needs."""
    lines = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    lines += [f"cd {shlex.quote(str(ROOT))}", 'echo "kernels: Linux $(uname -rm) is up"', command]
    (job / "command").write_text("\n".join(lines) + "\n")
    folders = sorted({str(ROOT), sys.prefix, sys.base_prefix, str(cache)})
    (job / "folders").write_text("\n".join(folders) + "\n")


def qemu_command(kernel, job, options):
    machine = MACHINES[HOST]
    settings = {
        "-machine": machine.board,
        # Inside a virtual machine, /dev/kvm can exist and yet hang every guest.
        "-accel": "tcg",
        "-cpu": machine.cpu,
        "-smp": str(options.cpus),
        "-m": "3G",
        "-display": "none",
        "-serial": "stdio",
        "-kernel": kernel / "vmlinuz",
        "-initrd": job / "initrd",
        "-append": f"console={machine.console} quiet panic=-1 {FOR_SPEED}",
    }
    command = [f"qemu-system-{HOST}", "-nodefaults", "-no-reboot"]
    command += [word for setting in settings.items() for word in setting]
    for share in ("mount_tag=host,path=/,readonly=on,multidevs=remap", f"mount_tag=job,path={job}"):
        command += ["-virtfs", f"local,security_model=none,{share}"]
    return command


def run_in_guest(kernel, command, environment, options):
    """Boots a kernel, runs `command` in it, and returns whether that succeeded."""
    with tempfile.TemporaryDirectory(prefix="xprobe-guest-") as scratch:
        job = Path(scratch)
        write_initrd(kernel, job / "initrd")
        write_job(job, command, environment, kernel.parent)
        qemu = qemu_command(kernel, job, options)
        try:
            subprocess.run(qemu, stdin=subprocess.DEVNULL, timeout=options.minutes * 60, check=True)
        except subprocess.TimeoutExpired:
            print(f"kernels: the guest was stopped after {options.minutes:g} minutes")
        return (job / "status").exists() and (job / "status").read_text().strip() == "0"


def main():
    options, pytest_arguments = parse_arguments()
    cache = options.cache.resolve()
    for tool in (f"qemu-system-{HOST}", "cpio", "apt-get", "dpkg-deb"):
        if not shutil.which(tool):
            sys.exit(f"kernels: {tool} is missing. On Debian or Ubuntu: sudo scripts/setup kernels")
    architecture = MACHINES[HOST].architecture
    pytest = ["pytest", "-v", "-p", "no:cacheprovider", "-p", "pytest_timeout", "--timeout=900"]
    pytest += ["-o", f"testpaths={HERE.relative_to(ROOT)}/guest_tests.py", *pytest_arguments]
    environment = guest_environment(options.old_bcc and debian.old_bcc(cache, architecture))
    # The guest cannot write bytecode, and would compile xprobe anew at each start.
    compileall.compile_dir(ROOT / "src", quiet=1)
    failed = []
    for version in options.kernel or ["6.1", "6.12"]:
        kernel, began = debian.kernel(cache, version, architecture), time.monotonic()
        command = options.shell or shlex.join(pytest)
        if not run_in_guest(kernel, command, environment, options):
            failed.append(version)
        outcome = "FAILED" if version in failed else "passed"
        print(f"kernels: {version} {outcome} in {time.monotonic() - began:.0f} s", flush=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
