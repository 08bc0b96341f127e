-- A tool's own start-up may be among the API calls and markers that it reports.
SELECT source, name, pid, ts_ns
FROM event_rows JOIN declared USING (source)
WHERE (ts_ns < first_ns OR ts_ns > last_ns)
    AND if(is_imported, is_gpu_work(kind), coalesce(clock, 'monotonic') = 'monotonic')
