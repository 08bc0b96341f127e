-- Thins each measurement's latencies to slices of time, for the clocks with the highest spikes.
-- A timestamp is subtracted only from another of the same host and clock. Each slice keeps its
-- slowest latency, so thinning loses no spike.
WITH sliced AS (
    SELECT
        place, host, clock, length_ns,
        (
            arg_max(start_ns, latency_ns)::HUGEINT - any_value(first_ns),
            count(*), min(latency_ns), quantile_disc(latency_ns, 0.5), max(latency_ns)
        ) AS slice,
        max(latency_ns) AS spike_ns
    FROM {latencies}
    JOIN {extents} USING (host, clock)
    GROUP BY
        place, host, clock, length_ns,
        floor((start_ns::HUGEINT - first_ns)::DOUBLE * {slices} / (length_ns + 1))
)
SELECT place, count(*) OVER (PARTITION BY place), host, clock, length_ns, list(slice ORDER BY slice)
FROM sliced
GROUP BY place, host, clock, length_ns
QUALIFY row_number() OVER (PARTITION BY place ORDER BY max(spike_ns) DESC, host, clock) <= {timelines}
ORDER BY place, host, clock
