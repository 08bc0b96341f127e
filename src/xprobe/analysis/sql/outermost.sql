-- Of nested API calls that share an id, the outermost: the first to begin, or the last to end.
SELECT shape, source, pid, tid, ts_ns, correlation_id
FROM ({events})
QUALIFY coalesce(correlation_id, 0) = 0 OR kind != 'gpu_api' OR 1 = row_number() OVER (
    PARTITION BY source, pid, kind, correlation_id
    ORDER BY if(phase = 'end', -ts_ns::HUGEINT, ts_ns), facet = 'driver', if(phase = 'end', -line, line)
)
