"""Pairs starts with ends: the two ends of each span, or `--from` with `--to`."""
