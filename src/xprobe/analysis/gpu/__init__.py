"""Summarises GPU work: device use, idle gaps and copies."""
