"""Has the eBPF programs read `--value` and apply `--where`.

`assignment` finds each point's recipes, `steps` and `conditions` turn them into the steps that
native/bpf/values.c takes, and `notices` says what could not be read.
"""
