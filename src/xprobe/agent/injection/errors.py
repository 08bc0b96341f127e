"""Defines the two ways in which injection fails: for good, or only at this attempt."""

from xprobe.errors import Code, XprobeError

LAUNCH_INSTEAD = "Let xprobe start the program instead: xprobe trace … -- COMMAND"


def injection_failed(pid: int, reason: str, *hints: str) -> XprobeError:
    """Returns the error that ends an injection. Without hints, it suggests launching instead."""
    message = f"Cannot load the agent into process {pid}: {reason}."
    return XprobeError(
        Code.INJECTION_FAILED, message, hints or [LAUNCH_INSTEAD], {"reason": reason}
    )


class NotAtSafePoint(Exception):
    """Says that a thread cannot be borrowed yet, so that the injector tries again.

    The text completes the sentence "they were …", which the user sees if no attempt succeeds.
    """
