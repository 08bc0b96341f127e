-- Selects the samples whose stack is not in their capture.
SELECT source, name || ' with stack ' || stack, pid, ts_ns
FROM {samples} ANTI JOIN {stack_ids} USING (source, stack)
WHERE stack IS NOT NULL
