-- Selects when each thread was first and last seen on a CPU, in each window, while its context was
-- being recorded. Only events that the thread itself causes show that: a plug-in's need not, py-spy
-- samples threads that sleep, a wait for a CPU begins while the thread has none, and a request begins
-- as it arrives.
SELECT source, pid, tid, window_of(source, ts_ns), min(ts_ns), max(ts_ns)
FROM event_rows
JOIN {context_times} USING (source)
WHERE ts_ns BETWEEN from_ns AND to_ns
    AND coalesce(clock, 'monotonic') = 'monotonic'
    AND NOT (kind = 'sched' AND name = 'run_queue' AND phase = 'begin')
    AND NOT (kind IN ({request_kinds}) AND phase = 'begin')
    AND (
        kind IN ({kernel_kinds})
        OR (NOT opened_late AND (kind IN ({agent_kinds}) OR (kind = 'sample' AND name = 'cpu')))
    )
GROUP BY ALL
