-- Each start takes the end that follows it, whether or not another start has.
SELECT *, ends_so_far + 1 AS taken, NULL::BIGINT AS next_start_ns FROM {ranked} WHERE is_start
