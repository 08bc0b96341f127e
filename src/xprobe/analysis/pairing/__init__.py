"""Pairs starts with ends. Every way of doing so returns `Pairs` (pairs.py).

spans.py pairs the two ends of each span. choice.py pairs `--from` with `--to`, by one of the match
policies in policies/.
"""
