"""Records a live target and analyses the capture, for `measure`, `explain` and `demo`."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress

from xprobe import quick_exit
from xprobe.analysis.measure.aggregates import measure_summaries, under_row_names
from xprobe.analysis.measure.measure import measure
from xprobe.analysis.measure.question import Question
from xprobe.analysis.measure.results import MeasureResult
from xprobe.capture.source import Source
from xprobe.capture.store import Capture
from xprobe.capture.writing.claims import claim_unused
from xprobe.capture.writing.outputs import SCRATCH_LABEL, scratch_file
from xprobe.capture.writing.writer import CaptureWriter
from xprobe.cli.live_target import LiveTarget
from xprobe.collectors.bounded import merge_summaries
from xprobe.errors import Code, XprobeError
from xprobe.text import valid_unicode


def measure_live(
    live: LiveTarget,
    question: Question,
    file: str | None,
    analyse: Callable[[Capture, Question], MeasureResult] = measure,
) -> MeasureResult:
    """Records to `file`, or to a nameless temporary one, and analyses that capture."""
    with ExitStack() as stack:
        if file:
            recording, path = live.record_to(file)
        else:
            scratch = stack.enter_context(scratch_file())
            path = f"/proc/self/fd/{scratch}"
            recording = live.record(lambda: CaptureWriter(os.dup(scratch), SCRATCH_LABEL))
        try:
            if live.options.aggregate:
                source = Source("the recording", recording.header, recording.footer)
                summaries = under_row_names(recording.summaries, question.query.selectors)
                return measure_summaries(merge_summaries(summaries), source)
            with live.output.read([path], None) as capture:
                result = analyse(capture, question)
            if live.output.as_json:
                result.warnings += live.file_warnings
            return result
        except XprobeError as error:
            # With other results, a selector that never resolved is among their warnings.
            if recording.failure and error.code == Code.NO_MATCHED_SAMPLES:
                raise recording.failure from None
            if error.code == Code.AMBIGUOUS_PAIRING:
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
