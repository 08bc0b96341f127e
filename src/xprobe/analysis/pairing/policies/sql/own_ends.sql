-- Selects whole spans, with only those of their ends that --from and --to name.
SELECT * EXCLUDE (has_start, has_end) REPLACE (
    if(has_start, start_group, NULL) AS start_group,
    if(has_start, start_pid, NULL) AS start_pid,
    if(has_start, start_tid, NULL) AS start_tid,
    if(has_start, start_ns, NULL) AS start_ns,
    if(has_start, start_line, NULL) AS start_line,
    if(has_end, end_group, NULL) AS end_group,
    if(has_end, end_pid, NULL) AS end_pid,
    if(has_end, end_tid, NULL) AS end_tid,
    if(has_end, end_ns, NULL) AS end_ns,
    if(has_end, end_line, NULL) AS end_line
)
FROM (SELECT *, start_group IN ({starts}) AS has_start, end_group IN ({ends}) AS has_end FROM {pairs})
WHERE has_start OR has_end
