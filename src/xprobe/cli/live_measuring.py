"""Records a live target and analyses the capture, for `measure`, `explain` and `demo`."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress

from xprobe import quick_exit
from xprobe.analysis.measure.aggregates import measure_summaries, under_row_names
from xprobe.analysis.measure.keys import TORCH_KEYS
from xprobe.analysis.measure.measure import measure
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import MeasureResult
from xprobe.analysis.row_names import SeriesFinder
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.capture.writing.claims import claim_unused
from xprobe.capture.writing.outputs import SCRATCH_LABEL, scratch_file
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.cli import stuck
from xprobe.cli.live_target import LiveTarget
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.collectors.bounded import merge_summaries
from xprobe.common_notices import AGGREGATED
from xprobe.errors import Code, XprobeError, usage_error
from xprobe.recording.options import Grouping
from xprobe.text import valid_unicode


def grouping_for(question: Question, given: RecordingFlags, file: str | None) -> Grouping:
    """Returns what `--aggregate` must keep apart, or raises if the flags call for events."""
    flags = {
        **{f"--by {key}": key in question.by for key in ("depth", "range", *TORCH_KEYS)},
        "--tree": question.tree,
        "--coverage": question.coverage,
        "--explain": given.explain,
        "--window": given.window,
        "--max-events": given.max_events,
        "-o": file,
    }
    if refused := [flag for flag, is_given in flags.items() if is_given]:
        raise usage_error(
            f"--aggregate keeps no events, and so it takes no {' or '.join(refused)}.",
            "Leave one of them out.",
        )
    if question.query.pair and not question.query.key:
        raise usage_error(
            "--aggregate keeps no events, and so it pairs --from with --to only by a key.",
            "Add --key with a value that both have, as in --key arg0, or leave --aggregate out.",
        )
    return Grouping(
        by=question.by,
        by_values=question.by_values,
        slowest=question.slowest,
        row_name=SeriesFinder(question.query.selectors).row_name,
    )


def measure_live(
    live: LiveTarget,
    question: Question,
    file: str | None,
    analyse: Callable[[Capture, Question], MeasureResult] = measure,
) -> MeasureResult:
    """Records to `file`, or to a nameless temporary one, and analyses that capture."""
    with ExitStack() as stack:
        if live.options.aggregate:
            path = os.devnull
            recording = live.record(lambda: CaptureWriter.to_stream(os.devnull))
        elif file:
            recording, path = live.record_to(file)
        else:
            scratch = stack.enter_context(scratch_file())
            path = f"/proc/self/fd/{scratch}"
            recording = live.record(lambda: CaptureWriter(os.dup(scratch), SCRATCH_LABEL))
        is_overview = analyse is measure and not question.query.selectors
        try:
            if live.options.aggregate:
                source = Source(AGGREGATED, recording.header, recording.footer)
                summaries = under_row_names(recording.summaries, question.query.selectors)
                merged = merge_summaries(summaries)
                return measure_summaries(merged, recording.pair_counts, source, question)
            with live.output.read([path], None) as capture:
                result = analyse(capture, question)
            if is_overview:
                stuck.add_deadlocks(result, live.processes())
            if result.thread_times is not None:
                stuck.add_sleepers(result, live.processes())
            if live.output.as_json:
                result.warnings += live.file_warnings
            return result
        except XprobeError as error:
            # With other results, a selector that never resolved is among their warnings.
            if recording.failure and error.code == Code.NO_MATCHED_SAMPLES:
                raise recording.failure from None
            is_filtered = bool(question.min_duration_ns or question.query.where)
            if error.code == Code.NO_MATCHED_SAMPLES:
                if is_overview and not is_filtered and not live.options.aggregate:
                    with live.output.read([path], None) as capture:
                        return stuck.overview_of_stuck(capture, live.processes(), error)
                stuck.show_if_stuck(live.output, live.processes(), error, is_filtered)
            if error.code == Code.AMBIGUOUS_PAIRING and not live.options.aggregate:
                _say_where_kept(error, path if file else _keep(path))
            raise


def _keep(scratch: str) -> str | None:
    """Copies a nameless recording to a new file, in this folder or else in the temporary one."""
    for folder in ("", tempfile.gettempdir()):
        with suppress(XprobeError):
            kept = claim_unused(os.path.join(folder, "capture.jsonl"))
            try:
                with (
                    quick_exit.removing(kept.path),
                    open(kept.fd, "wb") as copy,
                    open(scratch, "rb") as original,
                ):
                    shutil.copyfileobj(original, copy)
            except OSError:
                os.unlink(kept.path)
            else:
                return kept.path
    return None


def _say_where_kept(error: XprobeError, path: str | None) -> None:
    if path is None:
        error.hints.append("There was no room to keep the recording. Name a file for it with -o.")
        return
    error.details["path"] = valid_unicode(path)
    error.hints.append(
        f"The recording is kept. To pair it another way: xprobe measure {shlex.quote(path)} "
        "--match POLICY"
    )
