"""Turns pairs into the result of `measure`: statistics, warnings and limits."""
