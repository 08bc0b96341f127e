-- Selects the fields of `Cost` for each measurement, from the readings at its instances' two ends.
-- An instance that ends on another thread has no reading `at_end`, and only its own cost is known.
WITH readings AS MATERIALIZED ({readings}),
costed AS (
    SELECT
        number,
        latency_ns,
        at_end.ts_ns IS NOT NULL AND {is_known} AS is_known,
        {has_totals} AS has_totals,
        greatest(if(has_totals, 1, 2) + {hits}, 1) AS hits,
        {cost} AS counted_ns,
        if(has_totals AND counted_ns > 0, 0, own_ns) + counted_ns AS cost_ns
    FROM (SELECT number, start_group, pid, tid, start_ns, end_ns, latency_ns FROM {instances}) AS pairs
    JOIN {own_costs} USING (number)
    JOIN {groups} AS origin ON origin.group_id = start_group
    LEFT JOIN readings AS at_start
        ON at_start.source = origin.source AND at_start.pid = pairs.pid
        AND at_start.tid = pairs.tid AND at_start.ts_ns = start_ns
    LEFT JOIN readings AS at_end
        ON at_end.source = origin.source AND at_end.pid = pairs.pid
        AND at_end.tid = pairs.tid AND at_end.ts_ns = end_ns
    WHERE latency_ns >= 0
)
SELECT
    number,
    quantile_disc(cost_ns, 0.5)::BIGINT,
    quantile_disc(hits, 0.5)::BIGINT,
    sum(least(cost_ns, latency_ns))::DOUBLE,
    count_if(is_known) >= {known_share} * count(*)
FROM costed
GROUP BY number
