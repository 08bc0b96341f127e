-- Selects the sampled stack ids that several stacks of one capture have.
SELECT source, min(name) || ' with stack ' || stack, min(pid), min(ts_ns)
FROM {samples}
SEMI JOIN (SELECT source, stack FROM {stack_ids} GROUP BY ALL HAVING count(*) > 1) USING (source, stack)
GROUP BY source, stack
