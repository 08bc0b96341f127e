"""Tells collectors of new processes and new code."""

import select
import time

from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.notices import NoticeCode
from xprobe.recording.plan import Plan
from xprobe.recording.processes.family import Family, Member
from xprobe.recording.processes.launch import Command

_SURVEY_S = 0.015
# A large family must not take the time that draining needs.
_SURVEY_PARTS = 20


class Follower:
    def __init__(self, family: Family, plan: Plan, command: Command | None) -> None:
        self._family, self._plan, self._command = family, plan, command
        self._survey_at = 0.0

    def sleep(self, seconds: float) -> None:
        """Returns early if a collector has something urgent to do."""
        poller = select.poll()
        for fd in self._plan.wakeup_fds():
            poller.register(fd, select.POLLIN)
        poller.poll(max(seconds, 0) * 1000)

    def arm_latecomers(self) -> None:
        """Arms the children that have come while the rest were armed, before anything counts."""
        if self._family.follows and not self._command and self._plan.has_many():
            self._survey(is_last=False)
            self._plan.catch_up(waits=True)

    def check(self, is_last: bool) -> None:
        if is_last or time.monotonic() >= self._survey_at:
            began = time.thread_time()
            self._survey(is_last)
            cost_s = min(time.thread_time() - began, 0.0005 * len(self._family.members))
            self._survey_at = time.monotonic() + max(_SURVEY_S, _SURVEY_PARTS * cost_s)
        if not is_last:
            self._plan.catch_up()

    def warnings(self) -> list[Notice]:
        if self._command and self._command.process.has_exited() and self._family.descendants():
            message = (
                "The recording ended with the command, while some of its descendants ran on. "
                "Have the command wait for them, or attach to them with --pid."
            )
            return [Notice(code=NoticeCode.CHILDREN_OUTLIVED, message=message)]
        return []

    def _survey(self, is_last: bool) -> None:
        family = self._family
        births = self._plan.births()
        for pid in [*births, *(each for each in family.strangers() if each not in births)]:
            if pid not in family.members:
                if process := family.add(pid, births.get(pid)):
                    self._plan.admit(process)
                elif pid in births:
                    self._plan.release(pid)
            if pid in births:
                family.note_descent(pid, births[pid].parent)
        for member in family.members.values():
            if member.images.has_news(thorough=is_last):
                self._tell(member)
        for pid in family.remove_ended():
            self._plan.release(pid)

    def _tell(self, member: Member) -> None:
        self._family.describe(member.process.pid)
        try:
            self._plan.images_changed(member.process)
        except XprobeError as error:
            if error.code != Code.TARGET_EXITED and member.images.is_running():
                raise
