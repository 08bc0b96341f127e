"""Finds out what a process has of Python and CUDA, without loading code into it."""
