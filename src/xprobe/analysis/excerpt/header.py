"""Makes a capture's headers describe an excerpt, so that it reads back as what was asked for."""

from collections.abc import Collection, Sequence

from xprobe.analysis.groups import EventGroup, selects_any
from xprobe.analysis.measure.question import Question
from xprobe.capture.store import Capture
from xprobe.events import Header, Pair
from xprobe.selectors import Query
from xprobe.values import Condition, Value


def describe_in_headers(capture: Capture, asked: Question, paired: Question | None) -> None:
    """Notes the values, conditions and pair of a question in every header.

    `paired` is the question with what the headers added to it, if its pair was made.
    """
    query = asked.query
    values = {value.name: value.text for value in query.values_and_keys if value.attrs_path}
    where = [_as_recorded(condition, query) for condition in query.where]
    if not (values or where or query.spans or paired):
        return
    for source in capture.sources:
        header = source.header = source.header or Header()
        header.values = ((header.values or {}) | values) or None
        header.where = list(dict.fromkeys([*(header.where or ()), *where])) or None
        if paired:
            header.pair = _pair(paired)
            header.spans = [selector.text for selector in paired.query.spans] or None
        elif query.spans:
            header.pair = header.spans = None


def drop_selectors(capture: Capture, groups: Sequence[EventGroup], kept: Collection[int]) -> None:
    """Removes each selector from its header if none of its groups was `kept`.

    A reader would otherwise take it that such events were looked for, and did not happen.
    """
    for index, source in enumerate(capture.sources):
        if header := source.header:
            own = [group for group in groups if group.source == index]
            header.selectors = [text for text in header.selectors if _stays(text, own, kept)]


def _stays(selector: str, groups: Sequence[EventGroup], kept: Collection[int]) -> bool:
    selected = [group for group in groups if selects_any([selector], group)]
    return not selected or any(group.id in kept for group in selected)


def _pair(question: Question) -> Pair:
    assert question.query.pair
    start, end = question.query.pair
    pair = Pair(start=start.text, end=end.text, match=question.policy)
    pair.same_thread = question.same_thread or None
    if key := question.query.key:
        pair.key, pair.to_key = _stored_name(key.start), _stored_name(key.end)
        pair.across_processes = key.across_processes or None
    return pair


def _as_recorded(condition: Condition, query: Query) -> str:
    """Returns the text of a condition, with a name for its value that a reader will know."""
    for value in query.values:
        if value.name == condition.name:
            return _stored_name(value) + condition.text.removeprefix(condition.name)
    return condition.text


def _stored_name(value: Value) -> str:
    """Returns what leads to a value in a file. A new name for a recorded expression does not."""
    return value.name if value.attrs_path else value.text
