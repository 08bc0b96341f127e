"""Keeps uprobes in the recorded processes as they start, load code and end."""
