"""Explains a capture that was recorded with no selector, for `explain` to find its unit of work.

choice.py picks the unit from the candidates that were recorded. If there is none, threads.py says
where each thread's time went. explaining.py runs the two.
"""
