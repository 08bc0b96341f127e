"""Gets the processes of a recording ready: running ones by their pids, or a new command."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from xprobe.errors import usage_error
from xprobe.recording.options import Options
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family
from xprobe.recording.processes.launch import Command, original_environment
from xprobe.target.process.process import Process


@dataclass(frozen=True)
class Target:
    """Holds the processes to record, and the plan that was made for them."""

    plan: Plan
    family: Family
    command: Command | None = None


def attach_to(processes: Sequence[Process], options: Options) -> Target:
    """Plans a recording of running processes, and does not touch them."""
    if any(process.pid == os.getpid() for process in processes):
        raise usage_error("xprobe cannot record itself.", "Give the pid of another process.")
    family = Family(processes, follows_children=options.children is True)
    return Target(Plan(options, family.processes()), family)


def launch(argv: Sequence[str], options: Options, stdout_to_stderr: bool) -> Target:
    """Plans a recording of a command, and starts the command held before its first instruction."""
    plan = Plan(options, running=[])
    command = Command(argv, plan.launch_environment(original_environment()), stdout_to_stderr)
    family = Family([command.process], follows_children=options.children is not False)
    return Target(plan, family, command)
