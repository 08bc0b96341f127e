-- Selects each start, with the number of the end that follows it. Several starts may take one end.
SELECT *, ends_so_far + 1 AS taken, NULL::BIGINT AS next_start_ns FROM {ranked} WHERE is_start
