"""Opens files of any supported format, and reads Event JSONL."""
