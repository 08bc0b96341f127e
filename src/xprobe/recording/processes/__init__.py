"""Launches a command, and keeps track of the recorded processes and their children."""
