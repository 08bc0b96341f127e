"""Reads the values of events, spans and pairs out of a capture.

1. lookup.py finds where a capture keeps a value, and gives SQL for it.
2. joining.py puts a value beside events, spans or pairs, from whichever end has it.
3. conditions.py turns a condition of `--where` into SQL.
4. selection.py applies `--where`, and adds the columns that `--by` splits by.

In SQL a value is its JSON text. That is NULL where the event lacks the value, and `null` where the
value could not be read.
"""
