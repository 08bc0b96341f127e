"""Holds the formats of `export`.

Each is a module with a function `chunks(capture, question)`, which yields the bytes of the file. It
may narrow the capture to what the question selects. To add one, write that module and name it in
`_FORMATS` of cli/commands/export.py.
"""

from xprobe.analysis.measure.question import Question
from xprobe.selectors import Query

# This asks for the whole capture, with the pair that it was recorded for.
EVERYTHING = Question(query=Query())
