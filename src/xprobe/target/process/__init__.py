"""Reads a process from /proc: its identity, environment and mapped files."""
