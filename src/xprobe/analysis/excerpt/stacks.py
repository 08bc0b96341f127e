"""Makes the flame graphs of `export` from the part of a capture that a question selects."""

from xprobe.analysis.excerpt.excerpt import Excerpt
from xprobe.analysis.excerpt.labels import Labels
from xprobe.analysis.measure.question import Question
from xprobe.analysis.profiles.flames import Flame, Paths, flames
from xprobe.analysis.values.lookup import ValueLookup
from xprobe.capture.store import Capture
from xprobe.errors import Code, XprobeError, usage_error


def selected_flames(capture: Capture, question: Question) -> tuple[Paths, list[Flame]]:
    """Returns the flames of what passes. The values of `--by` go into the names of spans."""
    excerpt = Excerpt(capture, question)
    labels = Labels(ValueLookup(capture, question.query.values), question.by_values)
    excerpt.narrow_for_stacks()
    if labels.columns:
        if capture.database.execute("FROM event_rows WHERE kind = 'sample' LIMIT 1").fetchone():
            raise usage_error(
                "This flame graph is of samples, which have no values for --by to split them by.",
                "For the samples inside the spans that have one value, use --where 'NAME == X'.",
            )
        capture.replace_events(
            "SELECT event_rows.* REPLACE (concat(name, label) AS name) FROM event_rows "
            f"LEFT JOIN ({labels.of_events(excerpt.current_pairer())}) USING (line)"
        )
    try:
        return flames(capture)
    except XprobeError as error:
        if error.code == Code.NO_MATCHED_SAMPLES:
            # The notices say what was left out, which may be everything.
            error.hints[:0] = [notice.message for notice in capture.warnings]
        raise
