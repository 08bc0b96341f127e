"""Compares two captures, and judges `--fail-if` limits on the change."""
