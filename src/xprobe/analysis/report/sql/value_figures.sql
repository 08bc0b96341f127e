-- Selects the figures of each row for each outcome of each value. It keeps the outcomes with the
-- largest totals and those with the slowest instances.
WITH entries AS (
    SELECT place, latency_ns, unnest(map_entries(as_map(all_values::JSON)), recursive := true)
    FROM ({valued})
    WHERE all_values IS NOT NULL
),
figures AS (
    SELECT
        place, key, coalesce(value::VARCHAR, 'null') AS outcome, count(*) AS instances,
        quantile_disc(latency_ns, [0.5, 0.99]) AS quantiles, max(latency_ns) AS most_ns,
        sum(latency_ns) AS total_ns
    FROM entries
    GROUP BY ALL
)
SELECT place, key, count(*) OVER own, outcome, instances, quantiles[1], quantiles[2], most_ns, total_ns
FROM figures
WINDOW own AS (PARTITION BY place, key)
QUALIFY row_number() OVER (own ORDER BY total_ns DESC, outcome) <= {largest}
    OR row_number() OVER (own ORDER BY most_ns DESC, outcome) <= {slowest}
ORDER BY place, key, total_ns DESC, outcome
