"""Reads the little of a binary's DWARF that values need: one function, and the types it uses.

pyelftools builds an object for each entry that it passes, and takes seconds for each megabyte.
These modules step over entries as bytes, and decode only those that are asked for.
"""
