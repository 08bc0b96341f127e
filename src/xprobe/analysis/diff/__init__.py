"""Compares two captures, and checks `--fail-if` limits on the change."""
