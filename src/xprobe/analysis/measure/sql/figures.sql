-- Numbers the measurements, and computes the figures that `_measurement` in statistics.py reads.
-- With decimal fractions, quantile_disc is the exact nearest rank.
SELECT
    {numbers_taken} + row_number() OVER () AS number,
    *
FROM (
    SELECT
        measurement,
        count(latency_ns),
        count(*) - count(end_ns),
        count(*) - count(start_ns),
        count_if(ambiguous),
        coalesce(count_if(latency_ns < 0), 0),
        coalesce(count_if(outcome = 1 AND latency_ns IS NOT NULL), 0),
        coalesce(count_if(outcome = 2 AND latency_ns IS NOT NULL), 0),
        coalesce(sum(latency_ns), 0),
        min(latency_ns),
        quantile_disc(latency_ns, [{quantiles}]),
        max(latency_ns, {slowest}) AS largest
    FROM {keyed}
    GROUP BY measurement
)
