"""Feeds events that were written by hand to the aggregator, with no process to record."""

import json
from contextlib import closing

from xprobe.analysis.measure.aggregates import measure_summaries, under_row_names
from xprobe.capture.source import Source
from xprobe.cli import flags
from xprobe.cli.live_measuring import grouping_for
from xprobe.cli.questions import parse_question
from xprobe.cli.recording_flags import RecordingFlags
from xprobe.cli.value_flags import ValueFlags
from xprobe.collectors.batch import XP, BatchBuilder
from xprobe.collectors.bounded import merge_summaries
from xprobe.events import Event, Footer, Header
from xprobe.recording.instances.aggregator import Aggregator
from xprobe.recording.instances.bounds import Bounds
from xprobe.recording.options import Options


def question_of(*selectors, pair=(None, None), by=(), match=None, same_thread=False, **more):
    """Parses a question as the command line does. `more` has the other flags."""
    min_duration, slowest = more.pop("min_duration", None), more.pop("slowest", 5)
    query = flags.parse_query(list(selectors), *pair, match)
    query = ValueFlags(**more).added_to(query, by)
    return parse_question(query, match, same_thread, list(by), min_duration, slowest=slowest)


def batch_of(events):
    builder = BatchBuilder()
    for event in events:
        counted = 0 if event["phase"] == "begin" else XP.EVENT_IS_COUNTED
        builder.add(Event(**event), counted, event.get("span_id", 0))
    return builder.build()


def aggregator_for(question, **bounds):
    options = Options(
        query=question.query,
        min_duration_ns=question.min_duration_ns,
        same_thread=question.same_thread,
        grouping=grouping_for(question, RecordingFlags(), None),
    )
    return closing(Aggregator(options, list, Bounds(**bounds)))


def result_of(aggregator, question, ranks=None):
    """Finishes an aggregator, and returns the result of `measure` as JSON values."""
    found = aggregator.finish(ranks or {})
    summaries = merge_summaries(under_row_names(found.summaries, question.query.selectors))
    source = Source("the recording", Header(), Footer(warnings=found.warnings))
    return json.loads(measure_summaries(summaries, found.pair_counts, source, question).document())


def aggregated(events, question, **bounds):
    with aggregator_for(question, **bounds) as aggregator:
        aggregator.add(batch_of(events))
        return result_of(aggregator, question)
