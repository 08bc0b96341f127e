-- Selects the kernels that have no name.
SELECT source, name, pid, ts_ns
FROM event_rows
WHERE kind = 'kernel' AND phase = 'begin' AND (name = '' OR (attrs ->> 'no_symbol') = 'true')
