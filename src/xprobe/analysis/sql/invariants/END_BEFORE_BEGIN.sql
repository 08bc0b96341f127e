SELECT source, name, pid, start_ns
FROM samples JOIN shapes ON shape = start_shape
WHERE end_ns < start_ns
