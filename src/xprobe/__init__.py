"""xprobe: latencies from a running process. docs/python-api.md lists the public names."""
