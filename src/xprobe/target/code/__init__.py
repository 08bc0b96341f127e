"""Reads machine code, to find the instructions where a function can be probed."""
