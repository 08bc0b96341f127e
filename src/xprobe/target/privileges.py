"""Explains a permission failure, and suggests a command that grants what xprobe lacks."""

import os
import shutil
import sys
from collections.abc import Iterable

from xprobe.errors import Code, XprobeError
from xprobe.target.linux import Capability, has_capability


def permission_denied(what: str, needed: Iterable[Capability]) -> XprobeError:
    """Returns the error for an action that the kernel refused, naming any missing capabilities.

    `what` describes the action, and must fit after "To", as in "inspect process 12".
    """
    needed = list(needed)
    missing = [f"CAP_{capability.name}" for capability in needed if not has_capability(capability)]
    if not missing:
        return XprobeError(
            Code.PERMISSION_DENIED,
            f"The kernel refused to let xprobe {what}, though it holds the capabilities.",
            [
                "Capabilities inside a user namespace (a rootless container) do not count: "
                "run xprobe on the host.",
                "A seccomp profile, SELinux, AppArmor or kernel lockdown may forbid it: see "
                "`dmesg`, or start the container with --privileged.",
            ],
        )
    return XprobeError(
        Code.PERMISSION_DENIED,
        f"To {what}, xprobe needs {' and '.join(missing)}.",
        _remedies(needed),
        {"missing_capabilities": missing},
    )


def _remedies(needed: list[Capability]) -> list[str]:
    from xprobe.masking import suggested_command

    if os.geteuid() == 0:
        flags = " ".join(f"--cap-add {capability.name}" for capability in needed)
        return [f"This root lacks them. In a container, start it with: {flags}"]
    # sudo resets PATH, so the program is named in full.
    program = None if sys.argv[0].endswith(".py") else shutil.which(sys.argv[0])
    launcher = [os.path.abspath(program)] if program else [sys.executable, "-m", "xprobe"]
    command = suggested_command(launcher + sys.argv[1:])
    granted = set(needed) | {Capability.BPF, Capability.PERFMON}
    names = ",".join(f"+{capability.name.lower()}" for capability in sorted(granted))
    return [
        f"Run it as root: sudo {command}",
        f"Or keep your user: sudo setpriv --reuid {os.getuid()} --regid {os.getgid()} "
        f"--clear-groups --inh-caps {names} --ambient-caps {names} {command}",
    ]
