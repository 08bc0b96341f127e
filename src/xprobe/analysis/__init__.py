"""Turns captures into results. The events stay in DuckDB, and each folder has its SQL in sql/.

Every analysis takes the same steps. groups.py sorts the events into groups, pairing/ matches starts
with ends, and the other folders read those pairs. A step returns what it made as a `Relation`, and
its caller hands that to the next step.
"""
