"""Writes Event JSONL, and chooses the file that it goes to."""
