"""Writing and reading Event JSONL."""
