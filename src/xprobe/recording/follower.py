"""Tells collectors of new processes and new code, where it can before either has run."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.recording.family import Family, Member
from xprobe.recording.hold import Hold, Watch
from xprobe.recording.launch import Command
from xprobe.recording.plan import Plan
from xprobe.target.tracers import needs_ptrace
from xprobe.text import counted
from xprobe.units import format_duration

_SURVEY_S = 0.015
# A large family must not take the time that draining needs.
_SURVEY_PARTS = 20


class Follower:
    def __init__(self, family: Family, plan: Plan, command: Command | None) -> None:
        self._family, self._plan, self._command = family, plan, command
        self._hold = command.hold if command else None
        self._survey_at = 0.0
        self._is_to_suspend = False
        # Of a command itself, which does not count towards `--duration`.
        self.held_ns = 0
        self._held_in_spans_ns = self._children_held_ns = self._children_held = 0

    def prepare(self) -> None:
        """Before the header is written, since scripts go on from there."""
        if not self._command and self._plan.holds_children():
            self._hold = Hold([each for each in self._family.processes() if not needs_ptrace(each)])
            if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
                signal.signal(signal.SIGTSTP, self._ask_to_suspend)

    def start(self) -> None:
        if command := self._command:
            command.start(self._watch_for(self._family.members[command.process.pid]))

    def close(self) -> None:
        if self._hold and (not self._command or self._command.has_started):
            self._hold.end()
        if signal.getsignal(signal.SIGTSTP) == self._ask_to_suspend:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)

    def sleep(self, seconds: float) -> None:
        if self._hold:
            self._hold.wait(seconds)
        else:
            time.sleep(seconds)

    def check(self, spans_may_be_open: Callable[[], bool], is_last: bool) -> None:
        if self._is_to_suspend:
            self._is_to_suspend = False
            with self._unheld():
                signal.raise_signal(signal.SIGTSTP)
        if hold := self._hold:
            # Only those that wait now, or a stream of children would leave no time for draining.
            for _ in range(max(len(hold.waiting()), 1)):
                if pid := hold.take():
                    self._serve(hold, pid, spans_may_be_open)
        if is_last or time.monotonic() >= self._survey_at:
            began = time.thread_time()
            self._survey(is_last)
            cost_s = min(time.thread_time() - began, 0.0005 * len(self._family.members))
            self._survey_at = time.monotonic() + max(_SURVEY_S, _SURVEY_PARTS * cost_s)
        if not is_last:
            self._plan.catch_up(self._unheld)

    def warnings(self) -> list[Notice]:
        messages = {}
        if self._held_in_spans_ns:
            messages["COMMAND_HELD"] = (
                f"The command was held for {format_duration(self._held_in_spans_ns)} in all, to "
                "probe libraries as it loaded them. A latency that spans such a load includes "
                "that. A binary that is named by its path needs no hold."
            )
        if self._children_held:
            messages["CHILDREN_HELD"] = (
                f"New children were held {counted(self._children_held, 'time')}, for "
                f"{format_duration(self._children_held_ns)} in all, to be probed before they ran. "
                "A latency that spans a child's start includes that. --no-children avoids it."
            )
        if self._command and self._command.process.has_exited() and self._family.descendants():
            messages["CHILDREN_OUTLIVED"] = (
                "The recording ended with the command, while some of its descendants ran on. "
                "Have the command wait for them, or attach to them with --pid."
            )
        return [Notice(code=code, message=message) for code, message in messages.items()]

    def _ask_to_suspend(self, *_: object) -> None:
        """At Ctrl-Z. While its tracer is stopped, a process stops at its next signal or thread."""
        self._is_to_suspend = True

    def _serve(self, hold: Hold, pid: int, spans_may_be_open: Callable[[], bool]) -> None:
        began_ns, family = time.monotonic_ns() - hold.waited_ns(), self._family
        if member := family.members.get(pid):
            member.images.has_news(thorough=True)
            self._tell(member, held=True)
        elif process := family.add(pid):
            member = family.members[pid]
            self._plan.admit(process, held=True)
            self._children_held += 1
        is_command = self._command is not None and pid == self._command.process.pid
        in_spans = is_command and spans_may_be_open()
        hold.resume(self._watch_for(member) if member else Watch.NOTHING)
        held_ns = time.monotonic_ns() - began_ns
        self.held_ns += held_ns * is_command
        self._held_in_spans_ns += held_ns * in_spans
        self._children_held_ns += held_ns * (not is_command)

    def _watch_for(self, member: Member) -> Watch:
        if self._plan.holds_children() and not needs_ptrace(member.process):
            return Watch.CHILDREN
        return Watch.IMAGES if self._plan.awaits_images() else Watch.NOTHING

    def _survey(self, is_last: bool) -> None:
        family, hold = self._family, self._hold
        births = self._plan.births()
        for pid in [*births, *(each for each in family.strangers() if each not in births)]:
            if pid in family.members or (hold and hold.is_about_to_hold(pid)):
                continue
            if process := family.add(pid, births.get(pid)):
                self._plan.admit(process, held=False)
            elif pid in births:
                family.add_departed(pid, births[pid].parent)
                self._plan.release(pid)
        for pid, member in family.members.items():
            may_be_held = bool(hold and hold.watches(pid)) and self._plan.awaits_images()
            if member.images.has_news(thorough=is_last, may_be_held=may_be_held):
                self._tell(member, held=False)
        for pid in family.remove_ended():
            self._plan.release(pid)

    def _tell(self, member: Member, held: bool) -> None:
        self._family.describe(member.process.pid)
        try:
            self._plan.images_changed(member.process, held)
        except XprobeError as error:
            if error.code != Code.TARGET_EXITED and member.images.is_running():
                raise

    @contextmanager
    def _unheld(self) -> Iterator[None]:
        """For the injector, which needs ptrace itself, and for while xprobe is suspended."""
        if self._command or not self._hold:
            yield
            return
        self.close()
        try:
            yield
        finally:
            self.prepare()
