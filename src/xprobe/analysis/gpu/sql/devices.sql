-- Selects each device's operations, extent and busy time in each period, summed over its windows.
SELECT period, device, sum(operations), sum(extent_ns), sum(busy_ns)
FROM (
    SELECT
        period, device, clock, count(*) AS operations, max(end_ns) - min(start_ns) AS extent_ns,
        sum(greatest(end_ns - greatest(start_ns, busy_until_ns), 0)) AS busy_ns
    FROM {work}
    GROUP BY period, opening, device, clock
)
GROUP BY period, device, clock
ORDER BY period, device, clock
