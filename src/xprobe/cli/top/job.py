"""Holds what the flags of `top` ask for, and makes the options of its recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xprobe.analysis.measure.question import Question
from xprobe.analysis.row_names import SeriesFinder
from xprobe.capture.writing.outputs import is_stream
from xprobe.cli.intervals import why_not_live
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.recording_options import recording_options
from xprobe.errors import usage_error
from xprobe.recording.following import Following
from xprobe.recording.options import Grouping, Options
from xprobe.selectors import Query, Selector, parse_selector
from xprobe.target.process.process import Process
from xprobe.values import Value

_SAMPLES = "cpu:sample"
# So many of a row's slowest instances in each second are looked at.
_SLOWEST = 3


@dataclass(frozen=True)
class _QueryWithTimed(Query):
    """Reads no value from a function that a key has added. Its `arg0` would be something else."""

    timed: tuple[str, ...] = ()

    def values_for(self, selector: Selector) -> tuple[Value, ...]:
        # Without its values, no instance could pass a condition.
        is_plain = selector.text in self.timed and not self.where
        return () if is_plain else super().values_for(selector)


@dataclass(frozen=True, kw_only=True)
class Job:
    """Holds what the user has asked for. `timed` is always the selectors that keys have added."""

    question: Question
    processes: list[Process]
    recording: RecordingFlags
    # The user has named no selector, so any that cannot be recorded is left out.
    finds_unit: bool
    has_causes: bool
    slow_ns: int | None
    duration_ns: int | None
    save_as: str

    def check(self) -> None:
        """Raises a usage error for flags that cannot work."""
        if reason := why_not_live(self.question):
            raise usage_error(
                f"`xprobe top` cannot show that as it happens: {reason}.",
                "`xprobe measure --interval 1s` gives it once the recording has ended.",
            )
        for selector in self.question.query.spans:
            if selector.kind == "sample" and selector.text != _SAMPLES:
                raise usage_error(
                    f"The hot functions of `xprobe top` are from {_SAMPLES}, not {selector.text}.",
                    f"Leave it out, or use: xprobe measure -e {selector.text}",
                )
        if is_stream(self.save_as):
            raise usage_error("`xprobe top` saves to new files, so -o must name a regular file.")
        if self.duration_ns == 0:
            raise usage_error("--duration must be more than 0.", "Leave it out for no such bound.")
        self.options((), None)

    def question_with(self, timed: Sequence[str]) -> Question:
        """Returns the question about spans alone, which may have no selector."""
        query = self.question.query
        spans = [one for one in (*query.spans, *map(parse_selector, timed)) if one.kind != "sample"]
        return replace(self.question, query=replace(query, spans=tuple(dict.fromkeys(spans))))

    def options(self, timed: Sequence[str], following: Following | None) -> Options:
        question = self.question_with(timed)
        query, has_spans = question.query, bool(question.query.selectors)
        if not has_spans:
            query = replace(query, spans=(parse_selector(_SAMPLES),))
        query = _QueryWithTimed(**vars(query), timed=tuple(timed))
        given = replace(self.recording, explain=self.has_causes and has_spans)
        options = recording_options(
            query, None, None, given, same_thread=question.same_thread, by_values=question.by_values
        )
        grouping = Grouping(
            # Each process has figures of its own, which the view adds up.
            by=tuple(dict.fromkeys((*question.by, "pid"))),
            by_values=question.by_values,
            slowest=_SLOWEST,
            row_name=SeriesFinder(query.selectors).row_name,
        )
        # As context, the samples are left out with a warning where they cannot be taken.
        context = (_SAMPLES,) if has_spans and not options.explain else ()
        options = replace(options, finds_unit=self.finds_unit)
        return replace(options, grouping=grouping, needed_for_keys=context, following=following)
