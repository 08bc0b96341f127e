"""Recalls the pair that captures were recorded for, so that it need not be typed again."""

from dataclasses import replace

from xprobe.analysis.measure.question import Question
from xprobe.analysis.pairing.policies import parse_policy
from xprobe.capture.store import Capture
from xprobe.selectors import Query


def as_recorded(capture: Capture, question: Question) -> Question:
    """Fills in `--from` and `--to` if every capture was recorded for the same ones.

    Such captures hold nothing else to measure.
    """
    pairs = [source.header.pair if source.header else None for source in capture.sources]
    if not (pair := pairs[0]) or any(other != pair for other in pairs):
        return question
    policy = question.policy or (parse_policy(pair.match) if pair.match else None)
    query = replace(question.query, pair=Query.between(pair.start, pair.end).pair)
    return replace(question, query=query, policy=policy)
