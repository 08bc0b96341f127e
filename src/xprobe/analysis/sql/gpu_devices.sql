SELECT
    period, device, count(*), max(end_ns) - min(start_ns),
    sum(greatest(end_ns - greatest(start_ns, busy_until_ns), 0))
FROM gpu_work
GROUP BY period, device, clock
ORDER BY period, device, clock
