-- Selects the `line` of each event that stays. With an event of a pair goes the other end of its span,
-- which may have its key or its values.
WITH of_pairs AS (SELECT unnest([start_line, end_line]) AS line FROM {pairs})
SELECT unnest([start_line, end_line]) AS line FROM {passing_spans}
UNION ALL
SELECT line FROM {passing_instants}
UNION ALL
FROM of_pairs
UNION ALL
SELECT end_line FROM {spans_of_pairs} WHERE start_line IN (FROM of_pairs)
UNION ALL
SELECT start_line FROM {spans_of_pairs} WHERE end_line IN (FROM of_pairs)
