"""Injection's one error."""

from xprobe.errors import Code, XprobeError

LAUNCH_INSTEAD = "Let xprobe start the program instead: xprobe trace … -- COMMAND"


def failed(pid: int, reason: str, *hints: str) -> XprobeError:
    message = f"Cannot load the agent into process {pid}: {reason}."
    return XprobeError(
        Code.INJECTION_FAILED, message, hints or [LAUNCH_INSTEAD], {"reason": reason}
    )


class NotNow(Exception):
    """This thread cannot be borrowed at this moment. The text says what it was doing."""
