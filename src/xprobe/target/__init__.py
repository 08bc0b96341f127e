"""Reads a process and the binaries that it has mapped, without changing either."""
