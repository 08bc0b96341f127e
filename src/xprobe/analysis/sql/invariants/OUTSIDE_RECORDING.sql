-- Selects the events that lie before the recording's start or after its end. Of an imported trace,
-- only GPU work is checked: the API calls and markers that a tool reports may include its own
-- start-up.
SELECT source, name, pid, ts_ns
FROM event_rows JOIN {declared} USING (source)
WHERE (ts_ns < first_ns OR ts_ns > last_ns)
    AND if(is_imported, is_gpu_work(kind), coalesce(clock, 'monotonic') = 'monotonic')
