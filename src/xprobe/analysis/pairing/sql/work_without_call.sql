SELECT count(*)
FROM (FROM event_rows WHERE kind IN ('kernel', 'memcpy', 'memset') AND phase = '{phase}')
ANTI JOIN (FROM event_rows WHERE kind = 'gpu_api') USING (source, pid, correlation_id)
