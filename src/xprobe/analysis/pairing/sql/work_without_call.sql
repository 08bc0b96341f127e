-- Counts the GPU work whose launching call is not in the capture.
SELECT count(*)
FROM (FROM event_rows WHERE is_gpu_work(kind) AND phase = '{phase}')
ANTI JOIN (FROM event_rows WHERE kind = 'gpu_api') USING (source, pid, correlation_id)
