"""States the limits on values. docs/values.md repeats them."""

# An event has at most this many values. Each of `--key` and `--to-key` may be one of them.
MOST_VALUES = 8
# A longer string is cut here, and then ends with CUT. A list that was cut has CUT as its last item.
LONGEST_STRING_BYTES = 1024
CUT = "…"
# `--by` makes at most this many rows for values, and gathers the rest in one row for each span.
MOST_GROUPS = 10_000
