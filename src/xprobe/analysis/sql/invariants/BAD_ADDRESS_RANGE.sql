-- Selects the migrations whose address range does not ascend.
SELECT source, min(name), pid, min(ts_ns)
FROM event_rows
WHERE kind = 'page_migration' AND try_cast(attrs ->> 'bytes' AS HUGEINT) <= 0
GROUP BY source, pid, coalesce(span_id, line)
