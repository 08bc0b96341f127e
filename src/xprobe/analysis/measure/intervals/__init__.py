"""Makes the results of `measure --interval`. An instance counts in the interval in which it ends.

- results.py defines them.
- splitting.py makes them from a capture. While recording, they come from summaries.
- zeros.py gives a selector that had no instance a count of 0, and the reason.
- judging.py applies `--fail-if` to them.
"""
