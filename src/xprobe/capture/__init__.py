"""Writes captures as Event JSONL, and reads them and other profilers' files into DuckDB.

`reading.reader.read_captures` is the way in. It returns a `store.Capture`, which holds the events
of all the files, and a `source.Source` for what each file says about itself.
"""
