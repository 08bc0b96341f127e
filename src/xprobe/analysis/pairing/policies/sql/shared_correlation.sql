-- Selects a row if any start has the correlation id of an end.
SELECT 1
FROM ({starts})
SEMI JOIN ({ends}) USING (source, pid, correlation_id)
WHERE correlation_id > 0
LIMIT 1
