"""Finds collectors, built in or not, through the entry-point group `xprobe.collectors`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import entry_points

from xprobe import progress
from xprobe.collectors.protocol import Check, Collector, Listing
from xprobe.common_notices import error_notice
from xprobe.errors import Code, XprobeError
from xprobe.events import Notice
from xprobe.exhaustion import as_exhaustion
from xprobe.selectors import Pattern, Selector
from xprobe.target.process.process import Process
from xprobe.text import listing


@contextmanager
def blamed_on(collector: str) -> Iterator[None]:
    """Turns a collector's crash into an error that names it."""
    try:
        yield
    except XprobeError:
        raise
    except Exception as error:
        raise as_exhaustion(error) or XprobeError(
            Code.COLLECTOR_FAILED,
            f"The {collector} collector failed: {type(error).__name__}: {error}",
            ["Run again with XPROBE_DEBUG=1 for a traceback to report."],
            {"collector": collector},
        ) from error


class Registry:
    """Loads every installed collector. One that fails to load is reported, and the rest work."""

    def __init__(self) -> None:
        self.collectors: dict[str, Collector] = {}
        self._broken: list[XprobeError] = []
        for entry in sorted(entry_points(group="xprobe.collectors"), key=lambda entry: entry.name):
            try:
                with blamed_on(entry.name):
                    self.collectors[entry.name] = entry.load()()
            except XprobeError as error:
                error.details["collector"] = entry.name
                self._broken.append(error)

    def no_collector_for(self, selector: Selector) -> XprobeError:
        """Returns the error for a selector that none of the collectors will record."""
        return XprobeError(
            Code.COLLECTOR_UNAVAILABLE,
            f"No installed collector records {selector.text}.",
            [
                f"Installed: {listing(list(self.collectors)) or 'none'}. "
                "`xprobe list --pid PID` prints what they can record.",
                *(error.message for error in self._broken),
            ],
            {"selector": selector.text},
        )

    @progress.step("checking")
    def checks(self, process: Process | None) -> list[Check]:
        checks: list[Check] = []
        errors = list(self._broken)
        for name, collector in self.collectors.items():
            try:
                with blamed_on(name):
                    checks += collector.checks(process)
            except XprobeError as error:
                error.details["collector"] = name
                errors.append(error)
        return checks + [failed_check(error.details["collector"], error) for error in errors]

    @progress.step("listing selectors")
    def catalog(self, process: Process, pattern: Pattern) -> list[Listing | Notice]:
        entries: list[Listing | Notice] = [error_notice(error) for error in self._broken]
        for name, collector in self.collectors.items():
            with blamed_on(name):
                entries += collector.catalog(process, pattern)
        return entries


def attempted_check(name: str, trial: Callable[[], str]) -> Check:
    """Runs `trial`, which returns a detail or raises, and turns the outcome into a check."""
    try:
        return Check(name=name, status="available", detail=trial())
    except XprobeError as error:
        return failed_check(name, error)


def failed_check(name: str, error: XprobeError) -> Check:
    """Turns an error into a line of `xprobe doctor`."""
    return Check(
        name=name,
        status="restricted" if error.code == Code.PERMISSION_DENIED else "unavailable",
        detail=error.message,
        hint=error.hints[0] if error.hints else "",
    )
