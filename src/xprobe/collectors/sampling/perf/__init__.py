"""`cpu:sample`. perf records; xprobe reads its stream and names the frames."""
