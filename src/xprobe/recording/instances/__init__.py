"""Puts events together into spans and pairs while they are recorded, and reads their values.

The work for each event is native, in native/drain/instances. These modules say what it is to do:

- reading.py says where the fields are in a line, and answers for the conditions of `--where`.
- roles.py says which selectors take each sort of event.
- aggregator.py adds the instances up, for what no collector can aggregate at its source.
- bounds.py says how much it keeps, and words what happens past that.
- intervals.py takes its totals one interval at a time, for `--interval` and `top`.
- where_filter.py keeps the spans that fail `--where` out of a capture.
- pair_cutoff.py ends a recording once `--samples` keyed pairs have passed `--where`.
"""
