-- Creates the view `pairs` of `xprobe query`. docs/query.md describes its columns.
CREATE VIEW pairs AS
SELECT
    shown.name, start_ns, end_ns, end_ns - start_ns AS duration_ns, start_pid AS pid,
    start_tid AS tid, end_pid, end_tid, starts.name AS start_name, ends.name AS end_name, key,
    all_values AS "values", starts.attrs, ends.attrs AS end_attrs, match, ambiguous,
    coalesce(shown.clock, 'monotonic') AS clock, rank, shown.source, file
FROM {pairs} AS shown
JOIN event_rows AS starts ON starts.line = start_line
JOIN event_rows AS ends ON ends.line = end_line
JOIN sources ON sources.source = shown.source
LEFT JOIN ranks ON ranks.source = shown.source AND ranks.pid = start_pid
