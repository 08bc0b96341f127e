"""Decides which loads of code are held, and keeps track of those that ran before their probes."""

import os
from collections.abc import Iterable
from typing import Any

from xprobe.collectors.clock import host_monotonic_ns
from xprobe.collectors.ebpf.kernel.program import Program
from xprobe.collectors.ebpf.layout import XP
from xprobe.collectors.ebpf.probes.image_resolver import ImageResolver
from xprobe.collectors.ebpf.probes.points import Point
from xprobe.collectors.ebpf.processes.gaps import Gaps
from xprobe.collectors.ebpf.processes.holds import Holds, file_key
from xprobe.collectors.ebpf.processes.hooks import Hooks
from xprobe.collectors.protocol import Request
from xprobe.errors import XprobeError
from xprobe.target.binary.file_names import is_library_name, names_of
from xprobe.target.process.images import Image
from xprobe.target.process.start_up import shell_images, start_up_images
from xprobe.text import decode


def _name_of(image: Image) -> str:
    return os.path.basename(image.label)


class Hold:
    """One thread that waits for xprobe, or did so until its patience ran out."""

    def __init__(self, holds: Holds, item: Any) -> None:
        self._holds, self.item = holds, item
        self.was_in_time: bool | None = None
        self.duration_ns = 0

    def release(self) -> None:
        if self.was_in_time is None:
            self.was_in_time = self._holds.release(self.item.ticket)
            self.duration_ns = host_monotonic_ns() - self.item.ts_ns


class Loads:
    def __init__(
        self, program: Program, images: ImageResolver, request: Request, gaps: Gaps
    ) -> None:
        self._program, self._images, self._request, self._gaps = program, images, request, gaps
        self._holds: Holds | None = None
        self._hooks: Hooks | None = None
        # The names of files that are mapped in a process which should yet be held for them.
        self._awaiting_hold: set[str] = set()
        self._judged: set[int] = set()
        # By an image's identity.
        self._file_keys: dict[tuple[int, int], int] = {}

    def arm(self) -> list[Point]:
        """Starts to watch for files that selectors name. Returns the hooks that this needs."""
        images, process = self._images, self._request.process
        if not self._program.watches_loads:
            return []
        self._holds = Holds(self._program, images.named_binaries)
        self._program.watch_programs()
        if not images.unseen_binaries:
            return []
        try:
            self._program.load("on_loader")
        except XprobeError:  # as before Linux 6.0, where what was not foreseen is probed late
            return []
        self._holds.allow()
        self._hooks = Hooks(not all(is_library_name(e.text) for e in images.unseen_binaries))
        return self._hooks.new_points([*start_up_images(process), *shell_images(process)])

    def new_hooks(self) -> list[Point]:
        """Hooks for the process that was last searched, whose loader may be another."""
        return self._hooks.new_points(self._images.mapped) if self._hooks else []

    def will_be_held(self) -> bool:
        """Whether the loader of the process that was last searched tells of what it maps."""
        return bool(self._hooks and self._hooks.covers(self._images.mapped))

    def await_hold(self, points: Iterable[Point]) -> None:
        """The files of these points are late, unless a hold shows that they had yet to run."""
        self._awaiting_hold |= {os.path.basename(each.probe.binary or "") for each in points}

    def hold(self, item: Any) -> Hold:
        assert self._holds
        return Hold(self._holds, item)

    def note_probed(self, hold: Hold | None = None) -> None:
        """Notes that every file searched so far is probed, and then ends the hold, if any."""
        if not self._holds:
            return
        was_loading = hold and hold.item.kind == XP.NEWS_HELD_AT_LOAD
        loaded = {_name_of(each) for each in self._images.mapped} if was_loading else set()
        awaiting = self._awaiting_hold - loaded
        searched = (each for each in self._images.searched() if _name_of(each) not in awaiting)
        keys = {self._key_of(each) for each in searched}
        keys |= {hold.item.file} if hold else set()
        self._holds.judge(keys - self._judged)
        self._judged |= keys
        if hold:
            # The kernel's map forgets the oldest of many files.
            self._holds.judge([hold.item.file])
            hold.release()
            if hold.was_in_time:
                self._awaiting_hold = awaiting

    def is_judged(self, file: int) -> bool:
        return file in self._judged

    def note_unheld(self, item: Any) -> None:
        """A process has gone on with a file that xprobe had not seen."""
        assert self._holds
        name, binaries = decode(item.name), self._images.named_binaries
        if not any(each.matches(text) for each in binaries for text in names_of(name)):
            self._holds.judge([item.file])
        elif item.kind == XP.NEWS_HELD_AT_LOAD:
            self._gaps.add_late_file(name, item.pid, item.ts_ns)
        elif item.kind == XP.NEWS_PROGRAM:
            self._note_program(item, name)

    def stop(self, last_news: Iterable[Any]) -> None:
        if not self._holds:
            return
        for item in last_news:
            is_hold = item.kind == XP.NEWS_HELD_AT_LOAD
            if item.kind == XP.NEWS_PROGRAM or (is_hold and not self._holds.release(item.ticket)):
                self.note_unheld(item)
        self._holds.end()
        self._gaps.late_files |= self._awaiting_hold
        self._images.missed = self._gaps.late_files

    def _key_of(self, image: Image) -> int:
        if image.identity not in self._file_keys:
            self._file_keys[image.identity] = file_key(image.elf.fd)
        return self._file_keys[image.identity]

    def _note_program(self, item: Any, name: str) -> None:
        """A program began before it was probed, though it may have been probed since."""
        known = (each for each in self._images.searched() if self._key_of(each) == item.file)
        if not (image := next(known, None)):
            self._awaiting_hold.add(name)
        # Otherwise its loader held it, or was not yet done with it when it was probed.
        elif not (self._hooks and image.elf.interpreter):
            self._gaps.add_late_file(name, item.pid, item.ts_ns)
