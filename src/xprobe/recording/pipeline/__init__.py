"""Carries events from the collectors' sessions, through filters, to the capture."""
