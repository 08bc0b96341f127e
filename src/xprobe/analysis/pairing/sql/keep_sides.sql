-- Of whole spans, keeps the ends that --from and --to name.
UPDATE samples SET start_shape = NULL, start_ns = NULL WHERE start_shape NOT IN ({starts});
UPDATE samples SET end_shape = NULL, end_ns = NULL WHERE end_shape NOT IN ({ends});
