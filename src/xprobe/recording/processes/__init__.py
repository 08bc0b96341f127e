"""Launches the target, or follows running targets and their children."""
