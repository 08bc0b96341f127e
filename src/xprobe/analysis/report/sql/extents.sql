-- Numbers the hosts and clocks, and finds on each the first measured start and the time to the last.
SELECT
    host, clock, row_number() OVER (ORDER BY host, clock) AS clock_number,
    min(start_ns) AS first_ns, max(start_ns)::HUGEINT - min(start_ns) AS length_ns
FROM {latencies}
GROUP BY host, clock
