"""Compiles and loads the eBPF programs, and reads and writes their maps."""
