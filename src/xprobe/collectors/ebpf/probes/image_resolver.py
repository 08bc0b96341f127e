"""Resolves `uprobe:` and `usdt:` selectors against a target's images, as those are loaded."""

import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress

from xprobe.collectors.bounded import Recent
from xprobe.collectors.ebpf.options import EbpfOptions
from xprobe.collectors.ebpf.probes.functions import function_points
from xprobe.collectors.ebpf.probes.points import ProbePoint
from xprobe.collectors.ebpf.probes.remapping import refuse_if_code_will_move
from xprobe.collectors.ebpf.probes.usdt import usdt_not_found, usdt_points
from xprobe.collectors.protocol import Request
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.selectors import Pattern, Selector
from xprobe.target.binary.file_names import names_of
from xprobe.target.code.binary import Binary
from xprobe.target.code.elsewhere import (
    Candidate,
    add_other_binaries,
    can_be_elsewhere,
    candidates_among,
    loaded_by,
    with_binary,
)
from xprobe.target.code.function_lookup import function_not_found
from xprobe.target.linux import MACHINE
from xprobe.target.process.image_lookup import (
    file_at,
    is_named,
    is_path,
    not_mapped,
    select_images,
    unloaded_image,
)
from xprobe.target.process.images import Image, mapped_images
from xprobe.target.process.process import Process
from xprobe.target.process.start_up import mentioned_images, mentioned_paths, start_up_images


def _binary_of(selector: Selector) -> Pattern:
    assert selector.binary
    return selector.binary


def _mentioned_file(process: Process, binary: Pattern) -> Image | None:
    """Returns the first file of that name among the paths that a command mentions."""
    for path in mentioned_paths(process, binary.text):
        file = file_at(process, path)
        if file and is_named(file, binary):
            return file
    return None


def _foreseen(process: Process) -> list[Image]:
    """Returns the files that a command which has not run yet is likely to map."""
    return start_up_images(process) + mentioned_images(process)


class ImageResolver:
    """Finds the points of each selector, and searches each file only once for it.

    An image is an executable file that a process has mapped, or is expected to map. Files are told
    apart by their identity, which is their device and inode.
    """

    def __init__(
        self, request: Request, selectors: Sequence[Selector], warnings: list[Notice]
    ) -> None:
        self._request = request
        self._selectors = selectors
        self._warnings = warnings
        # The files searched for each selector. Holding an image keeps its file open, so that its
        # inode is never reused for another file.
        self._searched: dict[Selector, dict[tuple[int, int], Image]] = {
            selector: {} for selector in selectors
        }
        # The images of the process that was searched last.
        self.mapped: list[Image] = []
        binaries = dict.fromkeys(map(_binary_of, selectors))
        # The binaries given by name or glob, not by path. A process may map a new match at any
        # time.
        self.named_binaries = [binary for binary in binaries if not is_path(binary)]
        # Those of `named_binaries` that may mean a file which no target had mapped at the start.
        self.unseen_binaries: list[Pattern] = []
        # The names of the files that were seen to be loaded without their probes.
        self.missed: set[str] = set()
        self._resolved: set[Selector] = set()
        self._failures: dict[Selector, XprobeError] = {}
        # The files that were probed in advance, and that no process has been seen to map.
        self._not_loaded: dict[tuple[int, int], Selector] = {}
        # The files that a launched command's processes have mapped, which may all have ended by
        # the time that an error is worded.
        self._paths_seen: Recent[str, None] = Recent()

    def first_points(self) -> list[ProbePoint]:
        """Returns the points that can be found before arming. Raises for a hopeless selector."""
        if not self._selectors:
            return []
        request = self._request
        points = self._search(request.process, strict=True)
        for process in request.processes[1:]:
            with suppress(XprobeError):  # The process has ended.
                points += self._search(process, strict=False)
        may_load_more = (
            self._request.launched or self._request.options.of(EbpfOptions).wait_for_binary
        )
        for selector in self._selectors:
            was_found = self._searched[selector] and not _binary_of(selector).is_glob
            if selector not in self._resolved and (was_found or not may_load_more):
                raise self._first_failure(selector)
        if request.launched and self.unresolved():
            self._paths_seen.update(dict.fromkeys(one.path for one in _foreseen(request.process)))
        unseen = list(filter(self._may_mean_unseen_file, self._selectors))
        self.unseen_binaries = list(map(_binary_of, unseen))
        if request.launched:
            points += self._foreseen_points(unseen)
        return points

    def new_points(self, process: Process) -> list[ProbePoint]:
        """Returns the points in those of the process's images that have not been searched yet."""
        return self._search(process, strict=False) if self._selectors else []

    def points_of_program(self, process: Process, path: str) -> list[ProbePoint]:
        """Returns the new points in the file that a process is about to exec."""
        if not (file := file_at(process, path)):
            return []
        named = [selector for selector in self._selectors if is_named(file, _binary_of(selector))]
        return self._points_beforehand(file, named)

    def searched(self) -> list[Image]:
        """Returns every image that has been searched, once for each selector."""
        return [image for images in self._searched.values() for image in images.values()]

    def unresolved(self) -> list[Selector]:
        return [selector for selector in self._selectors if selector not in self._resolved]

    def never_loaded(self, selector: Selector) -> bool:
        """Says whether the selector's file was probed in advance, and never seen to be mapped."""
        return selector in self._not_loaded.values()

    def failure(self, selector: Selector) -> XprobeError:
        """Returns the error that says why a selector has not resolved."""
        if selector in self._failures:
            return self._failures[selector]
        binaries = [Binary(image) for image in self._searched[selector].values()]
        missed = [
            name for name in self.missed if any(map(_binary_of(selector).matches, names_of(name)))
        ]
        if missed and not binaries:
            return XprobeError(
                Code.BINARY_NOT_MAPPED,
                f"{min(missed)} was loaded, but its process ended before xprobe could probe it.",
                ["Name the binary by its path, so that it is probed beforehand."],
            )
        request = self._request
        if binaries:
            not_found = usdt_not_found if selector.kind == "usdt" else function_not_found
            error = not_found(selector, binaries)
        else:
            has_waited = request.launched or request.options.of(EbpfOptions).wait_for_binary
            error = not_mapped(request.process, self.mapped, _binary_of(selector), has_waited)
        if can_be_elsewhere(selector):
            add_other_binaries(error, selector, self._candidates(), self._searched[selector])
        return error

    def _first_failure(self, selector: Selector) -> XprobeError:
        """Is like `failure`, for when a launched command has yet to load anything by itself."""
        error = self.failure(selector)
        if (
            self._request.launched
            and can_be_elsewhere(selector)
            and "found_in" not in error.details
        ):
            anywhere = shlex.quote(with_binary(selector, "*"))
            error.hints.append(f"For a library that the command loads later, use {anywhere}")
        return error

    def _candidates(self) -> Iterable[Candidate]:
        """Yields the files that the target has loaded, or that a launched command will load."""
        request = self._request
        yield from loaded_by(request.processes)
        if request.launched:
            with suppress(XprobeError):
                yield from candidates_among(_foreseen(request.process))
            myself = Process(os.getpid())
            yield from candidates_among([Image(myself, path, []) for path in self._paths_seen])

    def _may_mean_unseen_file(self, selector: Selector) -> bool:
        binary = _binary_of(selector)
        is_mapped = any(image.mappings for image in self._searched[selector].values())
        return not is_path(binary) and (binary.is_glob or not is_mapped)

    def _foreseen_points(self, selectors: list[Selector]) -> list[ProbePoint]:
        """Returns the points in the files that a launched command is likely to map."""
        process = self._request.process
        wanted: dict[tuple[int, int], tuple[Image, list[Selector]]] = {}
        at_start_up = start_up_images(process) if selectors else []
        for selector in selectors:
            binary = _binary_of(selector)
            files = [image for image in select_images(at_start_up, binary) if not image.mappings]
            may_guess = not files and not binary.is_glob and selector not in self._resolved
            if may_guess and (mentioned := _mentioned_file(process, binary)):
                files = [mentioned]
                self._not_loaded[mentioned.identity] = selector
            for file in files:
                wanted.setdefault(file.identity, (file, []))[1].append(selector)
        points = []
        for file, selecting in wanted.values():
            points += self._points_beforehand(file, selecting)
        return points

    def _points_beforehand(self, file: Image, selectors: list[Selector]) -> list[ProbePoint]:
        """Returns the new points in a file that is not mapped yet.

        The file may never be mapped, so whatever is wrong with it is ignored.
        """
        selectors = [
            candidate for candidate in selectors if file.identity not in self._searched[candidate]
        ]
        if not selectors or file.elf.machine != MACHINE:
            return []
        try:
            points = self._points_in(Binary(file), selectors)
        except XprobeError:
            return []
        for selector in selectors:
            self._searched[selector][file.identity] = file
        self._resolved.update(selector for point in points for selector in point.selectors)
        return points

    def _search(self, process: Process, strict: bool) -> list[ProbePoint]:
        """Returns the points in a process's new images. Errors are warnings unless `strict`."""
        if not (mapped := mapped_images(process)) and not strict:
            return []
        self.mapped = mapped
        if self._request.launched:
            self._paths_seen.update(dict.fromkeys(image.path for image in mapped))
        wanted: dict[tuple[int, int], tuple[Image, list[Selector]]] = {}
        for selector in self._selectors:
            images = select_images(self.mapped, _binary_of(selector))
            # Probes go on the file, so they can be in place before it is loaded.
            if strict and not images and (file := unloaded_image(process, _binary_of(selector))):
                images = [file]
                self._not_loaded[file.identity] = selector
            for image in images:
                if self._is_new(selector, image, strict):
                    wanted.setdefault(image.identity, (image, []))[1].append(selector)
        points = []
        for image, selectors in wanted.values():
            try:
                points += self._points_in(Binary(image), selectors)
            except XprobeError as error:
                self._note(error, selectors, strict)
        self._resolved.update(selector for point in points for selector in point.selectors)
        return points

    def _is_new(self, selector: Selector, image: Image, strict: bool) -> bool:
        """Marks an image as searched for a selector, and says whether it is new and usable."""
        try:
            is_new = image.identity not in self._searched[selector]
            if is_new and image.elf.machine != MACHINE:
                message = f"{image.label} is for {image.elf.machine}, and this host is {MACHINE}."
                raise XprobeError(Code.UNSUPPORTED_BINARY, message)
        except XprobeError as error:
            # A JIT's code cache is an executable file too, and `*` does not mean it.
            if not _binary_of(selector).is_glob:
                self._note(error, [selector], strict)
            elif error.code == Code.PERMISSION_DENIED:
                self._note(error, [selector], strict=False)
            return False
        if image.mappings:
            self._not_loaded.pop(image.identity, None)
        self._searched[selector].setdefault(image.identity, image)
        return is_new

    def _points_in(self, binary: Binary, selectors: list[Selector]) -> list[ProbePoint]:
        functions = [selector for selector in selectors if selector.kind == "function"]
        points = function_points(binary, functions, self._request, self._warnings)
        probes = [selector for selector in selectors if selector.kind == "usdt"]
        points += usdt_points(binary, probes, self._request.options)
        if points:
            refuse_if_code_will_move(binary, self._request)
        return points

    def _note(self, error: XprobeError, selectors: list[Selector], strict: bool) -> None:
        """Raises the error if `strict`, and otherwise keeps it as each selector's warning."""
        if strict or error.code == Code.TARGET_EXITED:
            raise error
        for selector in selectors:
            self._failures[selector] = error
            self._warnings.append(error_notice(error, selector.text))
