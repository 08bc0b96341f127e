"""Splits slow instances into parts, and says which part grew."""
