"""Splits slow instances into parts, and says which part grew.

explain.py runs the steps in this order:

1. subjects.py chooses the instances to look at.
2. surroundings.py reads the events that overlap them, and causes.py gives each wait its part.
3. activity.py lays those out into one cause for each instant on a thread.
4. breakdown.py adds up the parts of each instance. context_gaps.py says what must stay unknown.
5. stalls.py tells stalls from jitter, and verdict.py and findings.py put the outcome into words.
"""
