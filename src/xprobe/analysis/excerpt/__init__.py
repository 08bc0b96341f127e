"""Picks what `export` and `query` show of a capture.

excerpt.py finds the pair and leaves out the events that were not asked for. header.py makes the
headers say so, labels.py words the values of `--by` for the names of spans, and stacks.py applies
it all to flame graphs.
"""
