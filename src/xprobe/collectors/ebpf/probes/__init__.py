"""Resolves each kind of selector to the probes that record it."""
