"""Loads the agent into a running process. docs/agent.md gives the method and its risks.

xprobe *borrows* a thread: it stops the thread with ptrace at a safe point, and sends it to a small
piece of code, the *stub*. The stub starts a new thread that loads the agent, and then returns the
borrowed thread to where it was. injector.py runs these steps.
"""

from xprobe.agent.injection.injector import inject, require_ptrace
from xprobe.agent.injection.runtime import require_glibc
from xprobe.agent.injection.seccomp import require_readable_filters

__all__ = ["inject", "require_glibc", "require_ptrace", "require_readable_filters"]
