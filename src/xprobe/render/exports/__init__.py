"""Holds the formats of `export`.

Each is a module with a function `chunks(capture)`, which yields the bytes of the file. To add one,
write that module and name it in `_FORMATS` of cli/commands/export.py.
"""
