"""Gathers everything that the HTML report shows."""
