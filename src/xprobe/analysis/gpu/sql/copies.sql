-- Adds up the copies in each direction.
-- A copy of unknown size is left out of the bandwidth, with its time.
WITH copies AS (
    SELECT facet, end_ns - start_ns AS duration_ns, try_cast(attrs ->> 'bytes' AS HUGEINT) AS bytes
    FROM {pairs}
    JOIN (SELECT line, facet, attrs FROM event_rows WHERE kind = 'memcpy') ON line = start_line
    WHERE end_ns IS NOT NULL
)
SELECT
    facet, count(*), count(*) - count(bytes), sum(bytes), sum(duration_ns) AS total_ns,
    sum(duration_ns) FILTER (bytes IS NOT NULL)
FROM copies
GROUP BY facet
ORDER BY total_ns DESC, facet
